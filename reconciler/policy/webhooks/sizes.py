"""Refusing a pod or template that the scheduler would set aside as too large."""

from contextlib import suppress

from reconciler.model.json import Unreadable, read
from reconciler.model.limits import pod_excess
from reconciler.model.shape import shape_of
from reconciler.policy.webhooks.review import Denied
from reconciler.policy.webhooks.templates import PodTemplate


def check_size(template: PodTemplate, before: PodTemplate | None) -> None:
    """Raise Denied if the pod or template becomes too large.

    One that is too large already may still be changed, or it could never be deleted.
    """
    if (excess := _excess(template)) and not (before and _excess(before)):
        raise Denied(f"the {'pod template' if template.path else 'pod'} has {excess}")


def _excess(template: PodTemplate) -> str | None:
    meta, spec = (template.stored.get(part) or {} for part in ("metadata", "spec"))
    with suppress(Unreadable):  # the API server validates it after us, and says what is wrong
        return read(pod_excess, meta, spec) or read(shape_of, spec, {}, template.labels).excess
    return None
