"""The one question whether work fits: first its quotas, then the nodes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reconciler.model.pod import Occupant
from reconciler.model.resources import Resources
from reconciler.policy import fit
from reconciler.policy.plan import Plan, plan
from reconciler.policy.quota import Shortage, shortages
from reconciler.state.applications import Application
from reconciler.state.cache import Cache
from reconciler.state.nodes import Amounts
from reconciler.state.queues import Meter


class Available(NamedTuple):
    """What the asker may use."""

    room: Amounts
    kept: Mapping[Meter, Resources] | None = None  # of quotas, for others
    only_node: str | None = None


class Fits(NamedTuple):
    plan: Plan


class OverQuota(NamedTuple):
    shortages: list[Shortage]


class NoRoom(NamedTuple):
    plan: Plan  # the best effort
    room: Amounts


def does_it_fit(
    cache: Cache,
    app: Application,
    occupants: Sequence[Occupant],
    charge: Resources,
    available: Available,
) -> Fits | OverQuota | NoRoom:
    """`charge` is what the occupants would add to the application's usage."""
    if short := shortages(app, charge, available.kept):
        return OverQuota(short)
    if (node := available.only_node) is None:
        best = plan(cache, available.room, occupants)
    else:
        (occupant,) = occupants
        best = Plan([cache.nodes.columns[node] if fit.fits_on(cache, occupant, node) else None])
    return Fits(best) if best.whole else NoRoom(best, available.room)
