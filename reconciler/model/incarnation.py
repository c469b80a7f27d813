"""Which of a gang's running pods are left over from an earlier run of its workload.

Where pods say which run they are of, as a JobSet's do, that is part of the gang's id. Other
workloads give a new run the old names, and its first pods can come before the last run's have gone.
Those are no replacements: the new run waits whole.
"""

from collections.abc import Mapping, Sequence

from reconciler.model.pod import Pod
from reconciler.model.sources import leader_worker_set
from reconciler.model.sources.base import Membership, Ref, Stored


def left_over(
    running: Sequence[Pod], pending: Sequence[Pod], objects: Mapping[Ref, Stored]
) -> set[str]:
    """Return the UIDs of the running pods that will go because what they belong to has gone."""
    workload = _workload(running[0])
    if workload is None or workload.ref is None:
        return set()
    if workload.ref.kind == leader_worker_set.API.kind:
        # Workers are made for one leader, after it, and are deleted with it.
        born = max(
            (pod.created for pod in (*running, *pending) if _leads(pod, workload)), default=0
        )
        return {pod.uid for pod in running if pod.created < born and _is_of(pod, workload)}
    if (stored := objects.get(workload.ref)) is None:
        return set()
    made_by = workload.ref.kind.partition(".")[0], workload.ref.name
    return {
        pod.uid
        for pod in running
        if pod.owner and pod.owner[:2] == made_by and pod.owner.uid != stored.uid
    }


def _workload(pod: Pod) -> Membership | None:
    return pod.ours.member.workload if pod.ours.member else None


def _is_of(pod: Pod, workload: Membership) -> bool:
    own = _workload(pod)
    return own is not None and own.gang == workload.gang


def _leads(pod: Pod, workload: Membership) -> bool:
    own = _workload(pod)
    return own is not None and (own.gang, own.role) == (workload.gang, leader_worker_set.LEADER)
