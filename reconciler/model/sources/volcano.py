"""Volcano's PodGroup.

A pod names its group in `scheduling.k8s.io/group-name`. Of the group, `minMember`, `minTaskMember`,
`minResources`, `queue` and `priorityClassName` are read. The queue `default` names none.
`minResources` is kept on nodes, and not only counted against the queue. `minSubGroups`, and
subgroups beyond `minMember`, get a warning.

- `scheduling.volcano.sh/queue-name`, `volcano.sh/queue-name`: the pod's queue, if it names the
  scheduler `volcano` or is in one of Volcano's groups.
- `scheduling.volcano.sh/group-min-member`, on a Job, Deployment or StatefulSet: the gang's minimum,
  by way of the group that Volcano's controller creates.
- `volcano.sh/network-topology-mode`, `volcano.sh/network-topology-highest-tier`: the gang's
  topology, in the same way.
- `volcano.sh/preemptable: "false"`: the same as `yunikorn.apache.org/allow-preemption: "false"`.
- The group's `networkTopology`, hard or soft, goes by node labels and not by HyperNodes. Tier 1 is
  the narrowest level, and a tier's name is a label. With neither, it asks for nothing. A
  `subGroupPolicy` with a `networkTopology` makes segments of `subGroupSize`.

Every group gets the phase `Inqueue` at once, so its pods are created and wait. It is `Running` once
`minMember` pods are bound, `Unknown` if fewer are and the rest cannot be, and then `Completed`.
"""

from reconciler.model.declaration import MAX_GROUPS
from reconciler.model.json import Json
from reconciler.model.sources.base import (
    MEMBERS,
    GangDemand,
    Membership,
    PodGroupCounts,
    PodMeta,
    SourceKind,
    Stored,
    group_reference,
    min_resources,
    queue_named,
    whole_number,
)
from reconciler.model.sources.ignored import ignored
from reconciler.model.topology_requests import (
    OWN_GROUP,
    TopologyRequest,
    TopologyRequests,
    label_in,
)

_GROUP_NAMES = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
_TASK = "volcano.sh/task-spec"
_QUEUE_NAMES = ("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")
_TOPOLOGY = ("volcano.sh/network-topology-mode", "volcano.sh/network-topology-highest-tier")
PREEMPTABLE, JOB_NAME = "volcano.sh/preemptable", "volcano.sh/job-name"
KEYS = (*_GROUP_NAMES, _TASK, *_QUEUE_NAMES, *_TOPOLOGY, PREEMPTABLE)
SCHEDULER = "volcano"
FIELD = "spec.schedulerName"  # is kept among the annotations of a pod that names Volcano

# Volcano's controller makes a group for each owner of pods that have none, and then names it on
# them. It takes the size from an annotation of these owners.
AUTOMATIC = "podgroup-"
_SIZED_OWNERS = ("Job", "ReplicaSet", "StatefulSet")


def membership_of(pod: PodMeta) -> Membership | None:
    name, owner = next(filter(None, map(pod.says, _GROUP_NAMES)), None), pod.owner
    automatic = owner and AUTOMATIC + owner.uid
    may_say_more = owner and (owner.kind in _SIZED_OWNERS or any(map(pod.says, _TOPOLOGY)))
    if not (group := name or (may_say_more and FIELD in pod.annotations and automatic)):
        return None
    return group_reference(pod, group, API.kind, "volcano")._replace(
        role=pod.says(_TASK) or MEMBERS, automatic=group == automatic, expected=name is None
    )


def is_for_volcano(pod: PodMeta) -> bool:
    return FIELD in pod.annotations or any(map(pod.says, _GROUP_NAMES))


def queue_of(pod: PodMeta) -> str | None:
    given = next(filter(None, map(pod.says, _QUEUE_NAMES)), None)
    return queue_named(given) if given and is_for_volcano(pod) else None


def unread(pod: PodMeta) -> tuple[str, ...]:
    """Return a warning for each key that counts only on a pod that was meant for Volcano."""
    keys = [key for key in (*_QUEUE_NAMES, *_TOPOLOGY) if pod.says(key) not in (None, "default")]
    if not keys or is_for_volcano(pod):
        return ()
    return tuple(f"{key} is ignored, since the pod does not name {SCHEDULER}" for key in keys)


def _read(spec: Json) -> GangDemand:
    quorum = whole_number(spec.get("minMember"), "minMember")
    minimums = {
        role: whole_number(count, f"minTaskMember.{role:.63}")
        for role, count in (spec.get("minTaskMember") or {}).items()
    }
    if sum(minimums.values()) > quorum:  # then Volcano goes by minMember alone, too
        minimums = {}
    meta = spec["metadata"]
    warnings = list(ignored(PodMeta.by(meta)))
    requests = _topology_requests("networkTopology", spec)
    for each in spec.get("subGroupPolicy") or ():
        task = ((each.get("labelSelector") or {}).get("matchLabels") or {}).get(_TASK)
        size = whole_number(each.get("subGroupSize"), "subGroupSize", 1)
        found = _topology_requests("subGroupPolicy", each) if size > 1 else []
        requests += [
            request._replace(size=size, scope=task and OWN_GROUP, group=task) for request in found
        ]
        if size > 1:
            warnings.append("pods beyond minMember start singly, and not by subGroupPolicy")
    return GangDemand(
        quorum=quorum,
        minimums=minimums,
        pooled=len(minimums) > MAX_GROUPS,  # as when TorchX makes a task of each replica
        resources=min_resources(spec),
        queue=queue_named(spec.get("queue")),
        priority=str(spec.get("priorityClassName") or "") or None,
        warnings=tuple(dict.fromkeys(warnings)),
        topology_requests=(TopologyRequests(tuple(requests)),) if requests else (),
    )


def _topology_requests(field: str, spec: Json) -> list[TopologyRequest]:
    """Return what `networkTopology` asks for. Tiers are our levels: HyperNodes are not read."""
    if not (topology := spec.get("networkTopology")):
        return []
    required = topology.get("mode") != "soft"
    if name := topology.get("highestTierName"):
        return [
            TopologyRequest(
                f"{field}'s highestTierName", label_in("highestTierName", name), required
            )
        ]
    if topology.get("highestTierAllowed") is None:
        return []
    tier = whole_number(topology["highestTierAllowed"], "highestTierAllowed")
    return [TopologyRequest(f"{field}'s highestTierAllowed", tier, required)]


def _status(group: Stored, pods: PodGroupCounts, now: str) -> Json:
    """Return a PodGroup's status.

    Operators make no pod before Inqueue. Waiting pods take no capacity, so every group gets it.
    """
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


API = SourceKind(
    "PodGroup.scheduling.volcano.sh",
    "podgroups",
    ("v1beta1",),
    _read,
    _status,
    status_subresource=None,
    scheduler=SCHEDULER,
)
