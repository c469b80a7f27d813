"""The labels and annotations that only the scheduler writes: records and placeholder keys."""

from collections.abc import Mapping

from reconciler.model import keys
from reconciler.model.config.findings import clip
from reconciler.policy.webhooks.review import Denied
from reconciler.policy.webhooks.templates import PodTemplate

_PLACEHOLDER_KEYS = (keys.PLACEHOLDER, keys.YUNIKORN_PLACEHOLDER)


def is_placeholder(template: PodTemplate) -> bool:
    return any(map(_placeholder_keys, (template.labels, template.annotations)))


def refuse_new_placeholder(template: PodTemplate, before: PodTemplate | None) -> None:
    if is_placeholder(template) and not (before and is_placeholder(before)):
        found = _placeholder_keys(template.labels) + _placeholder_keys(template.annotations)
        raise Denied(f"only the scheduler makes placeholders. Remove {' and '.join(found)}")


def drop_records(pod: PodTemplate) -> list[str]:
    """Remove our records from a new pod, and return warnings.

    A manifest that is copied from another pod brings that pod's records.
    """
    dropped = []
    for part in (pod.labels, pod.annotations):
        for key in [*filter(_is_reserved, part)]:
            del part[key]
            dropped.append(clip(key))
    return [f"dropped what only the scheduler writes: {', '.join(dropped[:10])}"] if dropped else []


def changed_keys(pod: PodTemplate, before: PodTemplate) -> list[str]:
    """Return the keys that differ although they must not change, such as the user."""
    return sorted(
        key
        for new, old in ((pod.labels, before.labels), (pod.annotations, before.annotations))
        for key in new.keys() | old.keys()
        if _is_fixed(key) and new.get(key) != old.get(key)
    )


def restore_keys(pod: PodTemplate, before: PodTemplate) -> None:
    for new, old in ((pod.labels, before.labels), (pod.annotations, before.annotations)):
        for key in [*filter(_is_fixed, new)]:
            del new[key]
        new.update({key: value for key, value in old.items() if _is_fixed(key)})


def _placeholder_keys(part: Mapping[str, str]) -> list[str]:
    return [key for key in _PLACEHOLDER_KEYS if part.get(key, "").lower() in ("true", "t", "1")]


def _is_reserved(key: str) -> bool:
    is_ours = key.startswith(keys.PREFIX) and key not in keys.WRITTEN_BY_USERS
    return is_ours or key == keys.YUNIKORN_PLACEHOLDER


def _is_fixed(key: str) -> bool:
    return _is_reserved(key) or key in (keys.USER_INFO, keys.GANG)
