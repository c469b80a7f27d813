"""What other waiting work has been given, and a preemptor must leave alone."""

from reconciler.scheduler.reservations import ahead_of, available, blocking
from reconciler.scheduler.verdict import Available
from reconciler.state.backlog import Ask, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.reservations import Reservation


def open_to_preemptor(state: LeaderState, ask: Ask, *, evicts: bool) -> Available:
    """Return the room and quota that a plan may use.

    Evicting gets an ask past ordinary reservations, but not past a promised start. Without victims
    it gets past none, not even by backfill, since the room that it would hold has no end.
    """
    if ask.own_tier is Tier.DAEMON:
        return available(state.cache, ask, [])
    held = [each for each in state.reservations.concerning(ask) if _is_under_way(each)]
    for each in ahead_of(state, ask):
        promised = each.promised and each.ask.tier >= Tier.RESERVED
        if not _is_under_way(each) and (promised or not evicts):
            held.append(each)
    return available(state.cache, ask, held)


def open_in_turn(state: LeaderState, ask: Ask, now: float) -> Available:
    """Return the room and quota that the ask could be granted."""
    return available(state.cache, ask, blocking(state, ask, now))


def open_after_plans(state: LeaderState, ask: Ask) -> Available:
    """Return what the preemptors and begun gangs that are ahead of the ask leave to it."""
    return available(state.cache, ask, list(filter(_is_under_way, ahead_of(state, ask))))


def _is_under_way(reservation: Reservation) -> bool:
    return reservation.ask.tier <= Tier.PREEMPTOR
