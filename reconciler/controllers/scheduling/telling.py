"""Telling the asks of a parked line why they wait, and which of them may ask for a node.

Only as many pods ask autoscalers for nodes as their quotas would let run. So a line has a front
that is told of nodes and a back that is told of quota, and only the asks that change sides, or
are new, are visited.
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
from reconciler.state.backlog import Ask, Line
from reconciler.state.cache import Cache
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Meter, Queue
from reconciler.state.reports import WaitReason

_ASKS_PER_STEP = 2000
_FINEST_PART = 64  # of the asks so far is the shortest turn, so that long lines cost little


def divide(line: Line, front: int, over_quota: WaitReason | None = None) -> None:
    """Have the first so many asks told the line's own wait, and the rest `over_quota`."""
    asks, front = line.asks, min(front, len(line.asks))
    line.over_quota = (asks[front].order, over_quota) if over_quota and front < len(asks) else None
    for side, wait in (
        (range(front - 1, -1, -1), line.wait),
        (range(front, len(asks)), over_quota),
    ):
        for ask in map(asks.__getitem__, side):
            if ask not in line.untold and wait and wait.repeats(ask.wait):
                break
            line.untold[ask] = None


def apportion_demand(cache: Cache, lines: Collection[Line]) -> Iterator[Line]:
    """Divide quota among lines that wait for nodes, and yield each when it is done."""
    rivals: dict[Queue | None, list[Line]] = {}
    highest = {queue: _highest_with_limits(queue) for queue in {line.queue for line in lines}}
    for line in lines:
        rivals.setdefault(highest[line.queue], []).append(line)
    for each in rivals.values():
        yield from _in_turns(cache, each, lines)


def _highest_with_limits(leaf: Queue) -> Queue | None:
    limited = [each for each in leaf.lineage() if each.meter.limited or each.limit_meters]
    return limited[-1] if limited else None


def _in_turns(cache: Cache, lines: list[Line], waiting: Collection[Line]) -> Iterator[Line]:
    """Divide it ask by ask. If whole lines took turns, all would change sides with the heads."""
    claimed: dict[Meter, dict[str, int]] = {}
    turns = [(position(line.head), tie, 0) for tie, line in enumerate(lines)]
    heapq.heapify(turns)
    taken = 0
    while turns:
        _, tie, front = heapq.heappop(turns)
        if (line := lines[tie]) not in waiting:
            continue
        asks, options, end = line.asks, flavor_requests(cache, line.head), len(line.asks)
        if turns and (least := front + 1 + taken // _FINEST_PART) < end:
            end = bisect_left(asks, turns[0][0], least, key=position)
        taken -= front
        for each in options:
            front += _claim(line.head.app, each, max(end - front, 0), claimed)
        taken += front
        if front == end < len(asks):
            heapq.heappush(turns, (position(asks[front]), tie, front))
            continue
        short = shortages(line.head.app, options[0], claimed) if front < end else []
        divide(line, front if short else sys.maxsize, short[0].wait if short else None)
        yield line


def _claim(
    app: Application, requests: Resources, count: int, claimed: dict[Meter, dict[str, int]]
) -> int:
    """Set quota aside for up to so many such requests, and return for how many there was."""
    if not count or shortages(app, requests, claimed):
        return 0
    meters = [meter for meter in app.account.meters if meter.limit.resources]
    for meter in meters if count > 1 else ():
        for name, most in meter.limit.resources.items():
            left = most - meter.used.get(name, 0) - claimed.get(meter, {}).get(name, 0)
            if asked := requests.get(name):
                count = min(count, left // asked)
    for meter in meters:
        accumulate(claimed.setdefault(meter, {}), requests, count)
    return count


def tell_some(state: LeaderState, line: Line) -> None:
    for ask in list(islice(line.untold, _ASKS_PER_STEP)):
        del line.untold[ask]
        if wait := line.over_quota_for(ask) or line.wait:
            _tell(state, ask, wait)
    if not line.untold:
        line.untold.clear()  # or it would keep its table, of 160 bytes or more


def _tell(state: LeaderState, ask: Ask, wait: WaitReason) -> None:
    earlier, ask.wait = ask.wait, wait
    if isinstance(ask.owner, str):
        state.reports.wait(ask.owner, wait)
    elif not wait.repeats(earlier):
        state.backlog.told.emit(ask)
