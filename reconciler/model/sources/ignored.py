"""Other schedulers' labels and annotations that do nothing here, and what to use instead."""

from reconciler.model import keys
from reconciler.model.sources.base import PodMeta

_NAME_THE_QUEUE = f"name the queue with the label {keys.QUEUE}"
_USE_A_BUDGET = "use a PodDisruptionBudget"
_USE_AFFINITY = "use pod affinity"
_RESERVES = "work that has waited long reserves room by itself"
_INSTEAD = {
    "volcano.sh/cooldown-time": "use the queue property preemption.min-runtime",
    "volcano.sh/revocable-zone": f"use {keys.OPPORTUNISTIC}",
    "volcano.sh/jdb-min-available": _USE_A_BUDGET,
    "volcano.sh/jdb-max-unavailable": _USE_A_BUDGET,
    "volcano.sh/numa-topology-policy": "select nodes whose kubelet has that policy",
    "volcano.sh/task-priority": "use a PriorityClass",
    "volcano.sh/task-topology-affinity": _USE_AFFINITY,
    "volcano.sh/task-topology-anti-affinity": _USE_AFFINITY,
    "volcano.sh/task-topology-task-order": _USE_AFFINITY,
    "volcano.sh/resource-strategy-scoring-type": "use the partition's nodesortpolicy",
    "volcano.sh/sla-waiting-time": _RESERVES,
    "sla-waiting-time": _RESERVES,
    "kai.scheduler/queue": _NAME_THE_QUEUE,
    "kai.scheduler/preemptibility": f"use {keys.ALLOW_PREEMPTION}",
    "runai/queue": _NAME_THE_QUEUE,
    "gpu-fraction": "claim a share of a device",
    "quota.scheduling.koordinator.sh/name": _NAME_THE_QUEUE,
}
KEYS = frozenset(_INSTEAD)
_NO_EFFECT = (None, "none")


def ignored(meta: PodMeta) -> tuple[str, ...]:
    """Return a warning for each such key on a pod or a pod group."""
    if KEYS.isdisjoint(meta.annotations) and KEYS.isdisjoint(meta.labels):
        return ()
    return tuple(
        f"{key} is ignored; {instead}"
        for key, instead in _INSTEAD.items()
        if meta.says(key) not in _NO_EFFECT
    )
