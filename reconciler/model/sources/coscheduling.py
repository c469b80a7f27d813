"""The PodGroup of the coscheduling plugin."""

from reconciler.model.json import Json
from reconciler.model.sources.base import (
    Api,
    Demand,
    Mark,
    Marked,
    Stored,
    Tally,
    group_reference,
    min_resources,
    whole_number,
)

_LABEL = "scheduling.x-k8s.io/pod-group"
KEYS = (_LABEL,)
SUFFIX = "coscheduling"


def mark_of(pod: Marked) -> Mark | None:
    name = pod.says(_LABEL)
    return group_reference(pod, name, API.kind, SUFFIX) if name else None


def _read(spec: Json) -> Demand:
    quorum = whole_number(spec.get("minMember"), "minMember")
    return Demand(quorum=quorum, resources=min_resources(spec))


def _status(group: Stored, pods: Tally, now: str) -> Json:
    quorum, live = max(group.demand.quorum or 0, 1), pods.pending + pods.bound
    if not live and pods.succeeded >= quorum:
        phase = "Finished"
    elif not live and pods.failed:
        phase = "Failed"
    elif pods.running + pods.succeeded >= quorum:
        phase = "Running"
    else:
        phase = "Scheduling" if live + pods.succeeded >= quorum else "Pending"
    counts = {"running": pods.running, "succeeded": pods.succeeded, "failed": pods.failed}
    return {"phase": phase, **counts}


API = Api("PodGroup.scheduling.x-k8s.io", "podgroups", ("v1alpha1",), _read, _status)
