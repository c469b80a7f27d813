"""Reports why the asks of an unschedulable class wait, and which of them may ask for a node.

Only as many pods ask autoscalers for nodes as their quotas would let run. So the front of a class
reports a lack of nodes and the back a lack of quota. Only the asks that change sides, or are new,
are visited.
"""

import heapq
import sys
from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import islice

from reconciler.model.resources import Resources, accumulate
from reconciler.scheduler.flavors import flavor_requests
from reconciler.scheduler.order import position
from reconciler.scheduler.quota import shortages
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, EquivalenceClass
from reconciler.state.cache import Cache
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Queue, QuotaUsage
from reconciler.state.reports import WaitReason

_ASKS_PER_STEP = 2000
_FINEST_PART = 64  # of the asks so far is the shortest turn, so that long classes cost little


def divide(eq_class: EquivalenceClass, front: int, over_quota: WaitReason | None = None) -> None:
    """Have the first `front` asks report the class's own reason, and the rest `over_quota`."""
    asks, front = eq_class.asks, min(front, len(eq_class.asks))
    eq_class.over_quota = (
        (asks[front].order, over_quota) if over_quota and front < len(asks) else None
    )
    for side, wait in (
        (range(front - 1, -1, -1), eq_class.wait),
        (range(front, len(asks)), over_quota),
    ):
        for ask in map(asks.__getitem__, side):
            if ask not in eq_class.unreported and wait and wait.repeats(ask.wait):
                break
            eq_class.unreported[ask] = None


def apportion_demand(
    cache: Cache, classes: Collection[EquivalenceClass]
) -> Iterator[EquivalenceClass]:
    """Divide quota among classes that wait for nodes, and yield each when it is done."""
    rivals: dict[Queue | None, list[EquivalenceClass]] = {}
    highest = {
        queue: _highest_with_limits(queue) for queue in {eq_class.queue for eq_class in classes}
    }
    for eq_class in classes:
        rivals.setdefault(highest[eq_class.queue], []).append(eq_class)
    for each in rivals.values():
        yield from _in_turns(cache, each, classes)


def _highest_with_limits(leaf: Queue) -> Queue | None:
    limited = [each for each in leaf.lineage() if each.quota.limited or each.limit_quotas]
    return limited[-1] if limited else None


def _in_turns(
    cache: Cache, classes: list[EquivalenceClass], waiting: Collection[EquivalenceClass]
) -> Iterator[EquivalenceClass]:
    """Divide quota ask by ask, in order.

    If whole classes took turns, all their asks would change sides with the heads.
    """
    set_aside: dict[QuotaUsage, dict[str, int]] = {}
    turns = [(position(eq_class.head), tie, 0) for tie, eq_class in enumerate(classes)]
    heapq.heapify(turns)
    taken = 0
    while turns:
        _, tie, front = heapq.heappop(turns)
        if (eq_class := classes[tie]) not in waiting:
            continue
        asks, options, end = (
            eq_class.asks,
            flavor_requests(cache, eq_class.head),
            len(eq_class.asks),
        )
        if turns and (least := front + 1 + taken // _FINEST_PART) < end:
            end = bisect_left(asks, turns[0][0], least, key=position)
        taken -= front
        for each in options:
            front += _set_quota_aside(eq_class.head.app, each, max(end - front, 0), set_aside)
        taken += front
        if front == end < len(asks):
            heapq.heappush(turns, (position(asks[front]), tie, front))
            continue
        short = shortages(eq_class.head.app, options[0], set_aside) if front < end else []
        divide(eq_class, front if short else sys.maxsize, short[0].wait if short else None)
        yield eq_class


def _set_quota_aside(
    app: Application, requests: Resources, count: int, set_aside: dict[QuotaUsage, dict[str, int]]
) -> int:
    """Set quota aside for up to so many such requests, and return for how many there was."""
    if not count or shortages(app, requests, set_aside):
        return 0
    quotas = [quota for quota in app.account.quotas if quota.limit.resources]
    for quota in quotas if count > 1 else ():
        for name, most in quota.limit.resources.items():
            left = most - quota.used.get(name, 0) - set_aside.get(quota, {}).get(name, 0)
            if asked := requests.get(name):
                count = min(count, left // asked)
    for quota in quotas:
        accumulate(set_aside.setdefault(quota, {}), requests, count)
    return count


def report_some(state: LeaderState, eq_class: EquivalenceClass) -> None:
    for ask in list(islice(eq_class.unreported, _ASKS_PER_STEP)):
        del eq_class.unreported[ask]
        if wait := eq_class.over_quota_for(ask) or eq_class.wait:
            _report(state, ask, wait)
    if not eq_class.unreported:
        eq_class.unreported.clear()  # or it would keep its table, of 160 bytes or more


def _report(state: LeaderState, ask: Ask, wait: WaitReason) -> None:
    earlier, ask.wait = ask.wait, wait
    if isinstance(ask.owner, str):
        state.reports.wait(ask.owner, wait)
    elif not wait.repeats(earlier):
        state.backlog.reported.emit(ask)
