"""The order in which waiting requests would start, and one request's place in it.

A place counts the work that is ahead of the queues, and then that of its own leaf. Other leaves
are left out: their turn depends on shares that each grant changes.
"""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile

from reconciler.scheduler import order
from reconciler.scheduler.guarantees import cluster_size
from reconciler.state.backlog import Ask, Tier
from reconciler.state.cache import Cache
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Queue
from reconciler.state.ranking import SortKey
from reconciler.state.shares import DecayedUsage, part_of


def merged(
    cache: Cache,
    runs: Iterable[Sequence[Ask]],
    key: Callable[[Ask], SortKey] = order.position,
    depth: int = 0,
) -> Iterator[Ask]:
    """Merge sorted runs, each of one account. Where past usage decides, they take turns."""
    plain: list[Iterable[Ask]] = []
    rivals: dict[str, dict[DecayedUsage, list[Sequence[Ask]]]] = {}
    for run in runs:
        path = run[0].app.account.decayed_usages
        if depth < len(path) and run[0].tier >= Tier.RESERVED and not run[0].promise:
            own = path[depth]
            rivals.setdefault(own.among, {}).setdefault(own, []).append(run)
        else:
            plain.append(run)
    for among in rivals.values():
        turns = (
            _as_if_run(cache, each, merged(cache, its, key, depth + 1))
            for each, its in among.items()
        )
        plain.append(ask for _, ask in heapq.merge(*turns, key=lambda pair: pair[0]))
    return heapq.merge(*plain, key=key)


def place_of(state: LeaderState, ask: Ask) -> tuple[int, Iterator[Ask]]:
    """Return how many requests go before the ask, and those in order, without sorting them."""
    count, runs, in_turns = 0, list[Iterator[Ask]](), list[Ask]()
    for eq_class in state.backlog.classes():
        if eq_class.tier is not Tier.QUEUED:
            before = int(order.starts_before(eq_class.head, ask))
        elif ask.tier is not Tier.QUEUED or eq_class.queue is not ask.app.account.queue:
            continue
        elif eq_class.user:
            in_turns += eq_class.asks
            continue
        else:
            before = bisect_left(eq_class.asks, order.in_leaf(ask), key=order.in_leaf)
        if before:
            count += before
            runs.append(islice(eq_class.asks, before))
    in_turns = list(takewhile(lambda each: each is not ask, _in_order(state, in_turns)))
    in_order = heapq.merge(*runs, key=lambda each: (each.tier, order.trial_key(each)))
    return count + len(in_turns), chain(in_order, in_turns)


def places(state: LeaderState) -> Iterator[tuple[Ask, int]]:
    """Yield each request with its place, from 1. It goes by a copy, so the caller may pause."""
    leaves = defaultdict[Queue | None, list[Ask]](list)
    for eq_class in state.backlog.classes():
        leaves[eq_class.queue if eq_class.tier is Tier.QUEUED else None] += eq_class.asks
    bypassing = sorted(leaves.pop(None, []), key=order.position)
    yield from ((ask, place) for place, ask in enumerate(bypassing, 1))
    for asks in leaves.values():
        for place, ask in enumerate(_in_order(state, asks), 1):
            yield ask, sum(order.goes_before(each, ask) for each in bypassing) + place


def _in_order(state: LeaderState, of_one_leaf: Iterable[Ask]) -> Iterator[Ask]:
    by_user = defaultdict[object, list[Ask]](list)
    for ask in sorted(of_one_leaf, key=order.in_leaf):
        by_user[ask.app.account.user_quota].append(ask)
    return merged(state.cache, by_user.values(), order.in_leaf)


def _as_if_run(
    cache: Cache, share: DecayedUsage, asks: Iterable[Ask]
) -> Iterator[tuple[SortKey, Ask]]:
    """Key each request by the usage of its queue or user, with those before it counted as run."""
    shares, cluster = cache.apps.shares, cluster_size(cache.nodes)
    usage, among = (
        shares.score(share, cache.now),
        cache.apps.tree.queues.get(share.among),
    )
    for ask in asks:
        yield order.with_usage(among, ask, (share.turn[0], usage)), ask
        seconds = ask.duration.expected or ask.duration.limit or shares.typical_run
        counted = 1 - 2 ** (-seconds / share.half_life)
        usage += part_of(cluster, ask.requests) * counted / share.weight
