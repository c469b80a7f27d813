"""Refusing the writes by which someone with rights in one namespace could pass for the cluster.

The chart sends here only the requests of callers who lack the same right in all namespaces, and
who are no kubelet. Volume claims are the exception, since controllers copy tenants' templates.
"""

from reconciler.decoding.objects import UNREAD
from reconciler.model import keys
from reconciler.model.json import Json, read
from reconciler.model.records import read_record
from reconciler.model.storage import BindDeadline
from reconciler.policy.webhooks.review import AdmissionRequest, Denied
from reconciler.policy.webhooks.templates import PodTemplate

# What we read of a pod's status: its size, its clock, its devices, and whether it still runs.
_POD_STATUS = (
    "phase",
    "startTime",
    "nominatedNodeName",
    "containerStatuses",
    "initContainerStatuses",
    "resources",
    "allocatedResources",
    "resourceClaimStatuses",
    "extendedResourceClaimStatus",
)
_POD_CONDITIONS = ("PodScheduled", "PodResizePending")
_CLAIM_STATUS = ("allocation", "reservedFor")
_CONTAINERS = ("containers", "ephemeralContainers")
_WHO_MAY = "takes that right in all namespaces"


def guard(request: AdmissionRequest, now: float) -> None:
    """Raise Denied if the request changes what only the cluster's own components may."""
    new, old = request.object or {}, request.old_object or {}
    match request.kind.kind, request.sub_resource:
        case "Pod", _ if UNREAD in (new.get("metadata") or {}):
            changed = ["parts of this pod that are too large to compare"]
        case "Pod", "status":
            changed = _changed(new, old, "status", _POD_STATUS) + read(_conditions, new, old)
        case "Pod", _:  # a placeholder, which has no time limit and must run nothing
            changed = _changed(new, old, "spec", _CONTAINERS)
        case "ResourceClaim", _:
            changed = _changed(new, old, "status", _CLAIM_STATUS)
        case "Namespace", _:
            changed = _queue_settings(_annotations(new), _annotations(old))
        case "PersistentVolumeClaim", _:
            _refuse_new_bind_deadline(_annotations(new), _annotations(old), now)
            return
        case _:
            return
    if changed:
        raise Denied(f"scheduling relies on {', '.join(changed[:10])}, so a change {_WHO_MAY}")


def guard_binding(pod: Json | None, scheduler_names: frozenset[str]) -> None:
    """Raise Denied for a Binding of one of our pods.

    It would bypass the queues, and could write the scheduler's records on the pod.
    """
    if pod is None:
        raise Denied("the pod to bind does not exist")
    if (name := PodTemplate.within(pod, ()).scheduler) in scheduler_names:
        raise Denied(f"the scheduler {name} binds this pod, and to bind it instead {_WHO_MAY}")


def _changed(new: Json, old: Json, part: str, fields: tuple[str, ...]) -> list[str]:
    after, before = new.get(part) or {}, old.get(part) or {}
    return [f"{part}.{name}" for name in fields if after.get(name) != before.get(name)]


def _conditions(new: Json, old: Json) -> list[str]:
    def of_type(pod: Json, kind: str) -> list[Json]:
        conditions = (pod.get("status") or {}).get("conditions") or ()
        return [each for each in conditions if each["type"] == kind]

    changed = (kind for kind in _POD_CONDITIONS if of_type(new, kind) != of_type(old, kind))
    return [f"the condition {kind}" for kind in changed]


def _annotations(obj: Json) -> dict[str, str]:
    return PodTemplate.within(obj, ()).annotations


def _queue_settings(new: dict[str, str], old: dict[str, str]) -> list[str]:
    """Return the changed annotations that size or place a queue, or that stop routing."""
    opts_in = new.get(keys.ENABLE_YUNIKORN) == "true"
    harmless = {keys.GENERATE_APP_ID, *([keys.ENABLE_YUNIKORN] if opts_in else ())}
    return sorted(
        key
        for key in (new.keys() | old.keys()) - harmless
        if key.startswith(keys.YUNIKORN_PREFIX) and new.get(key) != old.get(key)
    )


def _refuse_new_bind_deadline(new: dict[str, str], old: dict[str, str], now: float) -> None:
    """Raise Denied if the request gives a volume claim a bind deadline in the future.

    Until the deadline, a pod with that claim goes first. A copied or restored deadline has passed.
    """
    text = new.get(keys.VOLUME_DEADLINE)
    record = read_record(BindDeadline, text) if text != old.get(keys.VOLUME_DEADLINE) else None
    if record and now < record.deadline:
        raise Denied(f"only the scheduler writes {keys.VOLUME_DEADLINE}. Remove it")
