"""When a change is worth choosing a reservation again, which costs several times a grant."""

from collections.abc import Collection

from reconciler.scheduler.placement.fit import has_capacity
from reconciler.scheduler.timeline import Basis, Timeline
from reconciler.state.leader import LeaderState
from reconciler.state.reservations import Reservation

_SLACK_PER_SECOND_WAITED, _MOST_SLACK_SECONDS = 0.01, 3600.0


def is_affected(state: LeaderState, held: Reservation, nodes: Collection[str], now: float) -> bool:
    """Whether a change on these nodes calls for a new choice."""
    if any(node in held.capacities for node in nodes):
        return True
    if not held.first:
        return False
    if held.proven or held.start is None:
        return True
    # Nobody relies on a tentative one yet.
    return held.firm and _could_move_to(state, held, nodes, now)


def slack(held: Reservation, now: float) -> float:
    """Return the seconds for which a choice may be out of date, at little cost to its holder.

    A holder behind others has yet to be first, and then gets a new choice at once.
    """
    if held.first or held.ask.promise:
        return 0
    waited = now - held.ask.lead.waiting_since
    return min(_SLACK_PER_SECOND_WAITED * waited, _MOST_SLACK_SECONDS)


def _could_move_to(
    state: LeaderState, held: Reservation, names: Collection[str], now: float
) -> bool:
    """Whether one of these nodes may take a member by the start, or has more to do with it."""
    ask, nodes = held.ask, state.cache.nodes
    if ask.app.account.limited or any(each.pod_rules for each in ask.shapes):
        return True
    if not all(map(nodes.get, names)) or (held.start or 0) <= now:
        return True
    free = Timeline(state, ask, now, Basis.LIMITS_OR_ESTIMATES).free_at(held.start or now)
    return any(
        has_capacity(nodes, free, shape.requests, nodes.columns[name])
        for name in names
        for shape in ask.shapes
    )
