"""Volcano's PodGroup."""

from reconciler.model.json import Json
from reconciler.model.sources.base import (
    MEMBERS,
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

_GROUP_NAMES = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_TASK = "volcano.sh/task-spec"
KEYS = (*_GROUP_NAMES, _TASK)


def mark_of(pod: Marked) -> Mark | None:
    if name := next(filter(None, map(pod.says, _GROUP_NAMES)), None):
        mark = group_reference(pod, name, API.kind, "volcano")
        return mark._replace(role=pod.says(_TASK) or MEMBERS)
    return None


def _read(spec: Json) -> Demand:
    quorum = whole_number(spec.get("minMember"), "minMember")
    minimums = {
        role: whole_number(count, f"minTaskMember.{role:.63}")
        for role, count in (spec.get("minTaskMember") or {}).items()
    }
    warnings = []
    if sum(minimums.values()) > quorum:
        minimums = {}
        warnings.append("minTaskMember adds up to more than minMember, and is ignored")
    if topology := spec.get("networkTopology"):
        if topology.get("mode") != "soft":
            raise ValueError("this scheduler cannot honour a hard networkTopology")
        warnings.append("networkTopology is ignored")
    if spec.get("subGroupPolicy"):
        warnings.append("subGroupPolicy is ignored: pods beyond minMember start singly")
    queue = spec.get("queue")
    return Demand(
        quorum=quorum,
        minimums=minimums,
        resources=min_resources(spec),
        queue=str(queue) if queue and queue != "default" else None,  # the API server's default
        priority=str(spec.get("priorityClassName") or "") or None,
        warnings=tuple(warnings),
    )


def _status(group: Stored, pods: Tally, now: str) -> Json:
    """Operators make no pod before Inqueue. Pods hold nothing while they wait, so all get it."""
    quorum, placed = max(group.demand.quorum or 0, 1), pods.bound + pods.succeeded
    if pods.succeeded >= quorum and not (pods.pending or pods.bound):
        phase = "Completed"
    elif placed >= quorum:
        phase = "Running"
    else:
        phase = "Unknown" if pods.bound and pods.why else "Inqueue"
    conditions = []
    if placed >= quorum:
        conditions = [{"type": "Scheduled", "reason": "tasks in gang are ready to be scheduled"}]
    elif pods.why:
        short = "Tasks" if placed + pods.pending < quorum else "Resources"
        conditions = [{"type": "Unschedulable", "reason": f"NotEnough{short}", "message": pods.why}]
    since = {c.get("type"): c.get("lastTransitionTime") for c in group.status.get("conditions", ())}
    return {
        "phase": phase,
        "running": pods.running,
        "succeeded": pods.succeeded,
        "failed": pods.failed,
        "conditions": [
            {**each, "status": "True", "lastTransitionTime": since.get(each["type"]) or now}
            for each in conditions
        ],
    }


API = Api(
    "PodGroup.scheduling.volcano.sh",
    "podgroups",
    ("v1beta1",),
    _read,
    _status,
    status_subresource=None,
    scheduler="volcano",
)
