"""For how long an ask would use its capacity, and what that and its parent mean for its turn.

A pod with a volume claim needs the longest wait for that claim on top of its limit.
"""

import heapq
import math
from collections.abc import Hashable, Sequence

from reconciler.model.pod import Occupant, Pod
from reconciler.model.resources import Resources
from reconciler.scheduler.guarantees import cluster_size
from reconciler.scheduler.placement.devices import ATTACH_SECONDS
from reconciler.scheduler.preemption.budgets import Budgets
from reconciler.scheduler.preemption.grace import max_grace
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Duration
from reconciler.state.cache import Cache
from reconciler.state.shares import part_of

STARTING_SECONDS = 2.0  # from a grant until the kubelet's clock runs, and its end is reported
_ESTIMATES_PER_DOUBLING = 8  # asks with nearly the same estimate share a class
_LONGEST_PENALTY_SECONDS = 86_400.0
_FULL_PENALTY_SECONDS = 1800.0  # of the whole cluster
# So that where all jobs are short, so are the waits. A run's first minutes count twice.
_MOST_RUNS_OF_PENALTY, _FIRST_SECONDS = 15, 120.0
_MOST_TIMES_PARENT = 4
_UNKNOWN_SECONDS = 60.0
_UNKNOWN = Duration()


def duration_of(cache: Cache, app: Application, occupants: Sequence[Occupant]) -> Duration:
    """Return the members' longest limit, estimate and grace. If one does not exist yet, none."""
    limits, estimates, graces = [], [], []
    for pod in occupants:
        if not isinstance(pod, Pod):
            return _UNKNOWN
        limit, expected = cache.timing.run_time(pod, app)
        before = cache.tuning.volume_bind_timeout_seconds if pod.claims else 0
        if pod.shape.devices and cache.devices.inventory.attaching:
            before = max(before, ATTACH_SECONDS)
        after = (
            cache.timing.grace_after_limit(pod, app, limit) + STARTING_SECONDS
            if limit
            else math.inf
        )
        limits.append(before + (limit or 0) + after)
        estimates.append(expected or math.inf)
        # A pod that a disruption budget could keep is lent nothing.
        evictable = pod.ours.opportunistic and not Budgets(cache).matching(pod)
        graces.append(min(pod.grace, max_grace(cache, pod)) if evictable else math.inf)
    known = [None if each == math.inf else each for each in map(max, (limits, estimates, graces))]
    if known == [None] * 3:
        return _UNKNOWN
    longest, estimate, grace = known
    is_trusted = bool(longest) or not any(_has_several_accelerators(cache, e) for e in occupants)
    return Duration(longest, estimate and _rounded(estimate), grace, is_trusted)


def _has_several_accelerators(cache: Cache, pod: Occupant) -> bool:
    """Return whether the pod is too large to backfill on an estimate alone.

    Training runs of one user last from minutes to weeks. One large borrower after another would
    overrun on the nodes that a gang gathers, and the gang would start only by luck.
    """
    return any(n > 1 and cache.nodes.is_accelerator(name) for name, n in pod.shape.charge.items())


def size_penalty_of(
    cache: Cache, app: Application, requests: Resources, duration: Duration
) -> float:
    """Return how much later work counts as submitted, in a responsive queue.

    So small work goes first, and nothing is overtaken by what has come over a day after it.
    """
    if app.account.queue.spec.properties.order != "responsive":
        return 0
    size = cluster_size(cache.nodes)
    share = max(
        (amount / size[name] for name, amount in requests.items() if name in size), default=1
    )
    seconds = duration.length or _UNKNOWN_SECONDS
    by_size = _LONGEST_PENALTY_SECONDS * math.sqrt(min(share * seconds / _FULL_PENALTY_SECONDS, 1))
    return min(by_size, _MOST_RUNS_OF_PENALTY * (seconds + min(seconds, _FIRST_SECONDS)))


def wait_kind(cache: Cache, ask: Ask) -> Hashable:
    """Return a key that is equal for requests which the same gaps would take, in the same turn.

    Their sizes agree within a factor of two, and their run times within a factor of four.
    """
    account, share = ask.app.account, part_of(cluster_size(cache.nodes), ask.requests)
    user = account.user.name if account.user_quota else ""  # if the leaf orders users
    turn = account.queue.path, user, ask.own_tier, ask.priority
    where = frozenset(ask.requests), frozenset(each.node_rules for each in ask.shapes)
    return turn, where, math.frexp(share)[1], math.frexp(ask.duration.length or 0)[1] // 2


def parent_of(cache: Cache, app: Application, pod: Pod) -> str | None:
    """Return the running pod that made this one, or began its application and is no sibling."""
    parent = cache.pods.get(pod.owner.uid) if pod.owner else None
    if parent is None and not app.implicit and app.founder is not None:
        parent = app.pods.get(app.founder.uid)
        if parent is not None and parent.owner and parent.owner == pod.owner and not parent.is_head:
            return None
    if parent is None or not (parent.node and parent.live and parent.namespace == pod.namespace):
        return None
    # Any pod can name any owner, and must not pass reservations that wait for another queue's.
    theirs = cache.apps.of_pod.get(parent.uid)
    return parent.uid if theirs is None or theirs.account.queue is app.account.queue else None


def is_in_proportion(pod: Pod, parent: Pod) -> bool:
    """Return whether the pod is small enough, beside its idle parent, to go first.

    Otherwise anyone could skip the queue by putting a tiny pod in front of each large one.
    """
    idle = parent.shape.requests
    return all(
        n <= _MOST_TIMES_PARENT * idle.get(name, 0) for name, n in pod.shape.requests.items()
    )


def is_first_dependent(app: Application, pod: Pod, parent: Pod) -> bool:
    """Return whether the pod is its application's oldest after a parent that waits for it."""
    first_two = heapq.nsmallest(2, app.by_age[:3])
    return pod.depends_on(parent) and [each.uid for each in first_two] == [parent.uid, pod.uid]


def _rounded(seconds: float) -> float:
    return math.ceil(
        2 ** (round(math.log2(seconds) * _ESTIMATES_PER_DOUBLING) / _ESTIMATES_PER_DOUBLING)
    )
