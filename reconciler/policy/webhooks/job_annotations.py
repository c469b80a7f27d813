"""Admitting the annotations that say when a job may start and end, wherever they are written."""

from difflib import get_close_matches

from reconciler.model import keys
from reconciler.model.config.findings import clip
from reconciler.model.consent import read_consent
from reconciler.model.dependencies import after_fault, read_after
from reconciler.model.time_limit import parse_time_limit, read_time_limit
from reconciler.policy.webhooks.review import Denied
from reconciler.policy.webhooks.templates import PodTemplate

_KNOWN = {key for key in vars(keys).values() if isinstance(key, str)} - {keys.PREFIX}
_BY_NAME = {key.removeprefix(keys.PREFIX): key for key in keys.WRITTEN_BY_USERS}


def check_job_annotations(
    template: PodTemplate, before: PodTemplate | None, kind: str, name: str
) -> None:
    """Raise Denied for a faulty annotation that the request adds or changes on this object."""
    old = before.annotations if before else {}
    new = {key: text for key, text in template.annotations.items() if text != old.get(key)}
    if keys.EXTEND in new:
        try:
            parse_time_limit(new[keys.EXTEND])
        except ValueError as error:
            raise Denied(f"{keys.EXTEND}: {error}") from error
    is_copied = template.has_controller and before is None
    if not is_copied and (consent := read_consent(new.get(keys.MOVABLE))) and consent.fault:
        raise Denied(consent.fault)
    if template.has_controller:  # it is copied from a workload that was accepted
        return
    awaited = read_after(new.get(keys.AFTER))
    if fault := after_fault(awaited):
        raise Denied(fault)
    if {name, f"{kind.lower()}/{name}"}.intersection(each.lower() for each in awaited):
        raise Denied(
            f"{keys.AFTER} names {clip(name)} itself, so it would never start. For a job of "
            "another kind with that name, write KIND/NAME"
        )
    for key in new:
        if key.startswith(keys.PREFIX) and key not in _KNOWN and key not in old:
            close = get_close_matches(key.removeprefix(keys.PREFIX)[:80].lower(), _BY_NAME, n=1)
            hint = (
                f"did you mean {_BY_NAME[close[0]]}?"
                if close
                else f"ours are {', '.join(_BY_NAME)}"
            )
            raise Denied(f"the annotation {clip(key)} is unknown; {hint}")


def lifts_time_limit(template: PodTemplate, before: PodTemplate | None) -> bool:
    """Return whether the request raises or removes the object's time limit."""
    old, _ = read_time_limit(before.annotations.get(keys.TIME_LIMIT) if before else None)
    new, _ = read_time_limit(template.annotations.get(keys.TIME_LIMIT))
    return old is not None and (new is None or new > old)
