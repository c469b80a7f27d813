"""An ask's place in line: behind the work that bypasses the queues, and then within its leaf.

Other leaves are left out: their turn depends on shares that each grant changes.
"""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice, takewhile

from reconciler.scheduler import fair_share
from reconciler.scheduler.order import rank_ask
from reconciler.state.backlog import Ask, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Queue
from reconciler.state.ranking import SortKey


def ahead_of(state: LeaderState, ask: Ask) -> tuple[int, Iterator[Ask]]:
    """How many go before it, and those in order. It takes a search of each line, and no sort."""
    count, runs, in_turns = 0, list[Iterator[Ask]](), list[Ask]()
    for line in state.backlog.lines():
        if not _counts_for(ask.app.account.queue, ask.priority, line.head):
            continue
        if line.user and line.tier is ask.tier is Tier.QUEUED:
            in_turns += line.asks
        elif before := bisect_left(line.asks, _turn(ask), key=_turn):
            count += before
            runs.append(islice(line.asks, before))
    in_turns = list(takewhile(lambda each: each is not ask, _in_order(state, in_turns)))
    return count + len(in_turns), chain(heapq.merge(*runs, key=_turn), in_turns)


def places(state: LeaderState) -> Iterator[tuple[Ask, int]]:
    """Those of all asks, from 1. It goes by a copy, so the caller may pause."""
    leaves = defaultdict[Queue | None, list[Ask]](list)
    for line in state.backlog.lines():
        leaves[line.queue if line.tier is Tier.QUEUED else None] += line.asks
    bypassing = sorted(leaves.pop(None, []), key=_turn)
    yield from ((ask, place) for place, ask in enumerate(bypassing, 1))

    @cache
    def passing(priority: int) -> int:
        return sum(_counts_for(None, priority, each) for each in bypassing)

    for asks in leaves.values():
        for place, ask in enumerate(_in_order(state, asks), 1):
            yield ask, passing(ask.priority) + place


def _counts_for(leaf: Queue | None, priority: int, other: Ask) -> bool:
    if other.tier is Tier.QUEUED:
        return other.app.account.queue is leaf
    return other.tier < Tier.RESERVED or other.priority >= priority


def _in_order(state: LeaderState, of_one_leaf: Iterable[Ask]) -> Iterator[Ask]:
    return fair_share.in_turn(state.cache, sorted(of_one_leaf, key=rank_ask))


def _turn(ask: Ask) -> tuple[Tier, SortKey]:
    return ask.tier, rank_ask(ask)
