"""When a change is worth choosing a reservation again, which costs several times a grant."""

from collections.abc import Collection

from reconciler.scheduler.placement.fit import has_capacity
from reconciler.scheduler.timeline import Basis, Timeline
from reconciler.state.leader import LeaderState
from reconciler.state.reservations import Reservation

_SLACK_PER_SECOND_WAITED, _MOST_SLACK_SECONDS = 0.01, 3600.0


def is_affected(
    state: LeaderState, current: Reservation, nodes: Collection[str], now: float
) -> bool:
    """Return whether a change on these nodes calls for choosing the reservation again."""
    if any(node in current.capacities for node in nodes):
        return True
    if not current.first:
        return False
    if current.proven or current.start is None:
        return True
    # Nobody relies on a tentative one yet.
    return current.firm and _could_move_to(state, current, nodes, now)


def slack(current: Reservation, now: float) -> float:
    """Return the seconds for which a choice may be out of date, at little cost to its holder.

    A holder behind others has yet to be first, and then gets a new choice at once.
    """
    if current.first or current.ask.promise:
        return 0
    waited = now - current.ask.lead.waiting_since
    return min(_SLACK_PER_SECOND_WAITED * waited, _MOST_SLACK_SECONDS)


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
