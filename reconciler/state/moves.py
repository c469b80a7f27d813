"""What the leader knows of moves: who has consented, and what is kept for the jobs that move."""

from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.model.pod import Pod
from reconciler.state.commitments import Commitment, Holder
from reconciler.state.jobs.job import Job
from reconciler.state.signals import Signal

RETURN_SECONDS = 300.0  # after its grace period, in which a moved job's new pods are to come
_SKEW_SECONDS = 5.0  # between the API server's clock and ours


class DestinationKey(NamedTuple):
    """The owner of the commitment for a moved job's pods of one size."""

    job: Job
    size: frozenset[tuple[str, int]]


@dataclass(slots=True)
class Moves:
    """The state of moves. Only the controllers of `controllers/preemption/` change it."""

    consenting: dict[str, None] = field(default_factory=dict)  # the UIDs of running pods
    destinations: dict[Job, list[Commitment[Holder]]] = field(default_factory=dict)
    # The UIDs of the waiting pods for which an earlier leader had begun to move jobs.
    inherited: set[str] = field(default_factory=set)
    revoked: Signal[[Job]] = field(default_factory=Signal)  # a guarantee needs its destination


def replaces_a_moved_pod(job: Job, pod: Pod) -> bool:
    """Return whether the pod was made after its job's move began, and so may take its place."""
    requeue = job.last_requeue
    if requeue is None or requeue.move is None or pod.uid in requeue.move.slots:
        return False
    return pod.created >= max(requeue.at - _SKEW_SECONDS, requeue.newest_pod)
