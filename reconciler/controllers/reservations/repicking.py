"""When a change is worth choosing a reservation again, which costs several times a grant."""

from collections.abc import Collection, Iterator, Set

import numpy as np

from reconciler.scheduler import order
from reconciler.scheduler.placement.fit import has_capacity, minds_neighbours
from reconciler.scheduler.reservations import can_use_any, columns_of, usable_nodes
from reconciler.scheduler.timeline import Basis, Timeline
from reconciler.state.backlog import Ask
from reconciler.state.leader import LeaderState
from reconciler.state.queues import QuotaUsage
from reconciler.state.reservations import Reservation

_SLACK_PER_SECOND_WAITED, _MOST_SLACK_SECONDS = 0.01, 3600.0


def affected(
    state: LeaderState, nodes: Collection[str], quotas: Set[QuotaUsage], now: float
) -> list[Reservation]:
    """Return, in order, the reservations to choose again after these nodes and quotas changed."""
    table = state.reservations
    found = [r for r in table.on_nodes.values() if _is_affected(state, r, nodes, quotas, now)]
    found += [r for q in quotas for r in table.by_quota.get(q, {}).values() if not r.capacities]
    return sorted(found, key=lambda each: order.position(each.ask))


def newly_first(state: LeaderState) -> Iterator[Ask]:
    """Yield the holders that had rivals, and on whose nodes nothing ahead is reserved now."""
    nodes, holders = state.cache.nodes, state.reservations.on_nodes.values()
    taken = np.zeros(nodes.width, np.bool_)
    for each in sorted(holders, key=lambda each: order.position(each.ask)):
        if not (each.first or (taken & usable_nodes(nodes, each.ask)).any()):
            yield each.ask
        taken[columns_of(nodes, each)] = True


def is_a_new_rival(state: LeaderState, new: Reservation, later: Reservation) -> bool:
    """Return whether a new reservation matters to a later one that is on other nodes."""
    if not set(later.quotas).isdisjoint(new.ask.app.account.quotas):
        return True
    return later.first and can_use_any(state.cache.nodes, later.ask, new.capacities)


def slack(current: Reservation, now: float) -> float:
    """Return the seconds for which a choice may be out of date, at little cost to its holder.

    A holder behind others has yet to be first, and then gets a new choice at once.
    """
    if current.first or current.ask.promise:
        return 0
    waited = now - current.ask.lead.waiting_since
    return min(_SLACK_PER_SECOND_WAITED * waited, _MOST_SLACK_SECONDS)


def _is_affected(
    state: LeaderState,
    current: Reservation,
    nodes: Collection[str],
    quotas: Set[QuotaUsage],
    now: float,
) -> bool:
    if any(node in current.capacities for node in nodes):
        return True
    if not current.first or _is_elsewhere(state, current, nodes, quotas):
        return False
    if current.proven or current.start is None:
        return True
    # Nobody relies on a tentative one yet.
    return current.firm and _could_move_to(state, current, nodes, now)


def _is_elsewhere(
    state: LeaderState, current: Reservation, names: Collection[str], quotas: Set[QuotaUsage]
) -> bool:
    ask, cache = current.ask, state.cache
    if can_use_any(cache.nodes, ask, names) or not quotas.isdisjoint(current.quotas):
        return False
    return not any(minds_neighbours(cache, each) for each in ask.examples)


def _could_move_to(
    state: LeaderState, current: Reservation, names: Collection[str], now: float
) -> bool:
    """Return whether one of these nodes may take a member by the start, or True if unsure."""
    ask, nodes = current.ask, state.cache.nodes
    if ask.app.account.limited or any(each.pod_rules for each in ask.shapes):
        return True
    if not all(map(nodes.get, names)) or (current.start or 0) <= now:
        return True
    free = Timeline(state, ask, now, Basis.LIMITS_OR_ESTIMATES).free_at(current.start or now)
    return any(
        has_capacity(nodes, free, shape.requests, nodes.columns[name])
        for name in names
        for shape in ask.shapes
    )
