"""The order that past usage gives to waiting work, and how it is shown."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from reconciler.model.json import Json
from reconciler.scheduler.order import cluster_size
from reconciler.state.backlog import Ask, Tier
from reconciler.state.cache import Cache
from reconciler.state.queues import Queue
from reconciler.state.ranking import SortKey
from reconciler.state.shares import Standing, part_of


def in_turn(cache: Cache, asks: Iterable[Ask]) -> Iterator[Ask]:
    """A leaf's asks, given in the order of `rank_ask`, as they would start: users take turns."""
    by_user: dict[Standing | None, list[Ask]] = {}
    for ask in asks:
        user = ask.app.account.user_meter if ask.tier is Tier.QUEUED else None
        by_user.setdefault(user.standing if user else None, []).append(ask)
    yield from by_user.pop(None, ())
    yield from _alternate(cache, by_user.items())


def in_rank(cache: Cache, runs: Iterable[Sequence[Ask]], depth: int = 0) -> Iterator[Ask]:
    """Lines of any queues, merged in the order in which their asks would come to reserve."""
    plain: list[Iterable[Ask]] = []
    rivals: dict[str, dict[Standing, list[Sequence[Ask]]]] = {}
    for run in runs:
        standings = run[0].app.account.standings
        if depth < len(standings) and run[0].tier >= Tier.RESERVED:
            own = standings[depth]
            rivals.setdefault(own.among, {}).setdefault(own, []).append(run)
        else:
            plain.append(run)
    for among in rivals.values():
        streams = [(each, in_rank(cache, its, depth + 1)) for each, its in among.items()]
        plain.append(_alternate(cache, streams))
    return heapq.merge(*plain, key=attrgetter("rank"))


def _alternate(
    cache: Cache, streams: Iterable[tuple[Standing | None, Iterable[Ask]]]
) -> Iterator[Ask]:
    """Each ask that is taken counts as having run, which may make it another's turn."""
    shares, cluster = cache.apps.shares, cluster_size(cache.nodes)

    def keyed(standing: Standing | None, asks: Iterable[Ask]) -> Iterator[tuple[SortKey, Ask]]:
        assert standing is not None
        claim, queue = shares.claim(standing, cache.now), cache.apps.tree.queues.get(standing.among)
        by_priority = queue is None or queue.spec.properties.sort_by_priority
        for ask in asks:
            yield (-ask.priority * by_priority, standing.turn[0], claim, *ask.order), ask
            seconds = ask.duration.expected or ask.duration.limit or shares.typical_run
            counted = 1 - 2 ** (-seconds / standing.half_life)
            claim += part_of(cluster, ask.requests) * counted / standing.weight

    merged = heapq.merge(*(keyed(*each) for each in streams), key=lambda pair: pair[0])
    return (ask for _, ask in merged)


def describe_standing(cache: Cache, queue: Queue) -> Json | None:
    """None unless its parent has a half-life. For many queues, use `describe_children`."""
    if queue.parent is None or queue.meter.standing is None:
        return None
    return describe_children(cache, queue.parent)[queue.spec.name]


def describe_children(cache: Cache, parent: Queue) -> dict[str, Json]:
    return _describe(cache, (each.meter.standing for each in parent.children.values()))


def describe_users(cache: Cache, leaf: Queue) -> dict[str, Json]:
    """Those that have work in it, or had lately."""
    if not (leaf.spec.leaf and leaf.spec.properties.half_life):
        return {}
    return _describe(cache, (each for each in cache.apps.shares if each.among == leaf.path))


def _describe(cache: Cache, standings: Iterable[Standing | None]) -> dict[str, Json]:
    usages = {each: each.usage_at(cache.now) for each in standings if each}
    used, weights = sum(usages.values()), sum(each.weight for each in usages)
    return {
        each.name: {
            "weight": each.weight,
            "halfLife": each.half_life,
            "usage": round(usage, 6),
            "share": round(usage / used, 6) if used else 0.0,
            "target": round(each.weight / weights, 6),
        }
        for each, usage in usages.items()
    }
