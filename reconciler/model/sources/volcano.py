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
from reconciler.model.wishes import OWN_GROUP, Wish, Wishes, label_in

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
    wishes = _wishes("networkTopology", spec)
    for each in spec.get("subGroupPolicy") or ():
        task = ((each.get("labelSelector") or {}).get("matchLabels") or {}).get(_TASK)
        size = whole_number(each.get("subGroupSize"), "subGroupSize", 1)
        found = _wishes("subGroupPolicy", each) if size > 1 else []
        wishes += [wish._replace(size=size, scope=task and OWN_GROUP, group=task) for wish in found]
        warnings.append("pods beyond minMember start singly, and not by subGroupPolicy")
    queue = spec.get("queue")
    return Demand(
        quorum=quorum,
        minimums=minimums,
        resources=min_resources(spec),
        queue=str(queue) if queue and queue != "default" else None,  # the API server's default
        priority=str(spec.get("priorityClassName") or "") or None,
        warnings=tuple(dict.fromkeys(warnings)),
        wishes=(Wishes(tuple(wishes)),) if wishes else (),
    )


def _wishes(field: str, spec: Json) -> list[Wish]:
    """Tiers are counted on our levels, as HyperNodes are not read."""
    if not (topology := spec.get("networkTopology")):
        return []
    required = topology.get("mode") != "soft"
    if name := topology.get("highestTierName"):
        return [Wish(f"{field}'s highestTierName", label_in("highestTierName", name), required)]
    tier = whole_number(topology.get("highestTierAllowed"), "highestTierAllowed", 1)
    return [Wish(f"{field}'s highestTierAllowed", tier, required)]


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
