"""How the past usage of queues and users is shown."""

from collections.abc import Iterable

from reconciler.model.json import Json
from reconciler.state.cache import Cache
from reconciler.state.queues import Queue
from reconciler.state.shares import DecayedUsage


def describe_children(cache: Cache, parent: Queue) -> dict[str, Json]:
    return _describe(cache, (each.quota.decayed_usage for each in parent.children.values()))


def describe_users(cache: Cache, leaf: Queue) -> dict[str, Json]:
    """Return the fair share of each user who has work in the leaf, or had lately."""
    if not (leaf.spec.leaf and leaf.spec.properties.half_life):
        return {}
    return _describe(cache, (each for each in cache.apps.shares if each.among == leaf.path))


def _describe(cache: Cache, decayed_usages: Iterable[DecayedUsage | None]) -> dict[str, Json]:
    usages = {each: each.usage_at(cache.now) for each in decayed_usages if each}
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
