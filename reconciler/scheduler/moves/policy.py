"""Which running pods may be moved."""

import math
from collections import Counter
from collections.abc import Sequence
from enum import Enum

from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.scheduler.placement import fit, node_rules
from reconciler.scheduler.placement.obstacles import halt
from reconciler.state.applications import Application
from reconciler.state.cache import Cache
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts

SOON_SECONDS = 600.0  # work that can start within this time waits, and nothing is moved for it
MOST_MOVED = 256  # pods in one plan

_MOST_SHAPES = 512  # whose free nodes are counted. Any others are taken to have some.


class Immovable(Enum):
    """Why a job stays where it is."""

    NO_CONSENT = f'it has not consented with {keys.MOVABLE}: "true"'
    NOT_REQUEUED = "it cannot be requeued, so nothing would start it again"
    RECENT = "it was moved less than moves.min-interval ago"
    UNSETTLED = "it is starting, ending or being requeued"
    SHUT_OUT = "its queue's state or limits might not let it start again"
    NAMED_CLAIM = "it names a ResourceClaim, whose devices stay where they are"
    PROMISED = "a start that is promised to other work counts on the end of its time limit"


def is_paused(cache: Cache) -> bool:
    config = cache.config
    return config is None or halt(cache) is not None or config.service.pause_preemption


def consents(cache: Cache, pod: Pod) -> bool:
    """Return whether one of our pods runs, and may be moved by its own word or its queue's."""
    said = pod.ours.consent
    if not (pod.node and pod.live) or pod.is_placeholder or pod.resident:
        return False
    app = cache.apps.of_pod.get(pod.uid)
    return app is not None and (said.is_given if said else app.account.queue.spec.properties.moves)


def movable_from(cache: Cache, pod: Pod) -> float:
    """Return the time before which the pod's job may not be moved again."""
    requeue = cache.jobs.of_pod[pod.uid].last_requeue
    if requeue is None or requeue.moved_at is None:
        return -math.inf
    if requeue.move is not None and pod.uid in requeue.move.slots:
        return -math.inf  # that move is yet to take it
    queue = cache.apps.of_pod[pod.uid].account.queue
    return requeue.moved_at + queue.spec.properties.move_interval


def why_immovable(
    state: LeaderState, app: Application, pods: Sequence[Pod], now: float
) -> Immovable | None:
    """Return why these pods, which go together, may not be moved.

    Each must consent itself, so that no pod can speak for a job by joining it.
    """
    cache, jobs = state.cache, state.cache.jobs.of_pod
    if any(jobs[pod.uid].why_not_requeued(pod) for pod in pods):
        return Immovable.NOT_REQUEUED
    if not all(pod.uid in state.moves.consenting for pod in pods):
        return Immovable.NO_CONSENT
    if any(now < movable_from(cache, pod) for pod in pods):
        return Immovable.RECENT
    if any(pod.shape.devices and pod.shape.devices.named for pod in pods):
        return Immovable.NAMED_CLAIM
    counts = Counter(jobs[pod.uid] for pod in pods)
    vital = {jobs[pod.uid] for pod in pods if jobs[pod.uid].is_vital(pod)}
    if any(counts[job] < job.running + job.pending for job in vital) or not all(
        map(_is_settled, counts)
    ):
        return Immovable.UNSETTLED
    return None if _may_start_again(cache, app, pods) else Immovable.SHUT_OUT


class Vacancies:
    """Whether pods have a node to go to, by their size and their rules about nodes alone."""

    def __init__(self, cache: Cache, free: Amounts) -> None:
        self._nodes, self._free = cache.nodes, free
        self._first_two: dict[object, list[str]] = {}

    def exist_for(self, pod: Pod) -> bool:
        nodes, shape = self._nodes, pod.shape
        if (found := self._first_two.get(shape)) is None:
            if len(self._first_two) >= _MOST_SHAPES:
                return True
            allowed = node_rules.allowed(nodes, shape)
            (columns,) = fit.with_capacity(nodes, self._free, shape.requests, allowed).nonzero()
            found = self._first_two[shape] = [nodes.names[each] for each in columns[:2].tolist()]
        return bool(found) and found != [pod.node]


def _is_settled(job: Job) -> bool:
    is_deleted = job.workload is not None and not job.is_wanted
    # Tasks that an earlier leader had yet to move are moved by the next.
    is_half_moved = job.last_requeue and job.last_requeue.move and not job.is_suspended_by_us
    is_going = job.is_being_requeued and not is_half_moved
    return not (job.end or is_deleted or job.is_suspended or is_going or job.held)


def _may_start_again(cache: Cache, app: Application, pods: Sequence[Pod]) -> bool:
    account, properties = app.account, app.account.queue.spec.properties
    if app.refusal or properties.state != "open" or account.is_over_a_limit:
        return False
    if (most := properties.max_time_limit) and any(
        (cache.timing.asked_limit(pod) or 0) > most for pod in pods
    ):
        return False
    # A commitment keeps no place under maxapplications, and the work that waits takes one too.
    return len(pods) < app.usage.get("pods", 0) or not any(
        0 < quota.limit.max_applications <= quota.applications + 1 for quota in account.quotas
    )
