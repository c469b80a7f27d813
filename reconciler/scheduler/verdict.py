"""The one question whether work fits: first its quotas, then the nodes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reconciler.model.resources import Resources
from reconciler.scheduler.flavors import flavors_of
from reconciler.scheduler.placement.domains.search import Misfit, misfit, place
from reconciler.scheduler.placement.plan import Plan, has_slots, plan
from reconciler.scheduler.quota import Shortage, shortages
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.layout import Tie
from reconciler.state.nodes import Amounts
from reconciler.state.queues import QuotaUsage


class Available(NamedTuple):
    """The free resources and the quota that one request may use."""

    free: Amounts
    kept: Mapping[QuotaUsage, Resources] | None = None  # of quotas, for others


class Fits(NamedTuple):
    plan: Plan


class OverQuota(NamedTuple):
    shortages: list[Shortage]


class NoCapacity(NamedTuple):
    plan: Plan  # the best effort
    free: Amounts
    misfit: Misfit | None = None
    fits_scattered: bool = False  # only its layout stops it
    shortages: Sequence[Shortage] = ()  # of the models on which it would fit


def does_it_fit(
    cache: Cache, ask: Ask, available: Available, *, quotas: bool = True, diagnose: bool = False
) -> Fits | OverQuota | NoCapacity:
    """Return a plan for the ask, or the quota or capacity that it lacks.

    Only `diagnose` finds the best effort and the domain that is lacking, which costs several plans.
    """
    free, kept = available
    if quotas and (short := shortages(ask.app, ask.requests, kept)):
        return OverQuota(short)
    if not (diagnose or has_slots(cache.nodes, free, ask.members)):
        return NoCapacity(Plan([None] * len(ask.needs)), free)
    refused, short = [], []
    for each in flavors_of(cache, ask) if quotas else [ask]:
        if each is not ask and (lacking := shortages(ask.app, each.requests, kept)):
            short += lacking
        elif (best := place(cache, free, each, best=True)).whole:
            return Fits(best)
        else:
            refused.append(each)
    if not refused:
        return OverQuota(list(dict.fromkeys(short)))
    if not diagnose and (refused[0] is not ask or (ask.layout and ask.layout.colocations)):
        return NoCapacity(best, free)
    if refused[0] is ask or not (best := place(cache, free, ask)).whole:
        return _on_nodes(cache, ask, free, best)
    verdict = _on_nodes(cache, refused[0], free, best)
    return verdict._replace(shortages=short) if isinstance(verdict, NoCapacity) else verdict


def _on_nodes(cache: Cache, ask: Ask, free: Amounts, best: Plan) -> Fits | NoCapacity:
    """Return why the nodes refused an ask, given the plan with which it was refused."""
    if ask.layout is None:
        return NoCapacity(best, free)
    loose = best if ask.layout.is_exclusive else plan(cache, free, ask.occupants)
    if not ask.layout.colocations:
        return Fits(loose) if loose.whole else NoCapacity(loose, free)
    if not loose.whole and all(each.tie is Tie.MODEL for each in ask.layout.colocations):
        return NoCapacity(loose, free)
    found = misfit(cache, free, ask)
    return NoCapacity(found.plan, free, found, loose.whole)
