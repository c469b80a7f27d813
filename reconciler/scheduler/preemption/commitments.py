"""What other waiting work has been given, and a preemptor must leave alone."""

from collections.abc import Container

import numpy as np

from reconciler.scheduler import order
from reconciler.scheduler.beside import victims_of
from reconciler.scheduler.guarantees import is_under_guarantee
from reconciler.scheduler.preemption import policy
from reconciler.scheduler.preemption.victims import PreemptionScope
from reconciler.scheduler.reservations import (
    available,
    capacity_kept,
    fixed_ahead_of,
    reserved_ahead_of,
)
from reconciler.scheduler.verdict import Available
from reconciler.state.backlog import Ask, Tier
from reconciler.state.commitments import AnyCommitment
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import MOVED
from reconciler.state.queues import Queue
from reconciler.state.reservations import Reservation


def open_to_preemptor(
    state: LeaderState, ask: Ask, *, evicts: bool, past: Container[AnyCommitment] = ()
) -> Available:
    """Return the capacity and quota that a plan may use.

    Evicting gets an ask past ordinary reservations. It does not get it past a promised start, or
    what earlier work of its own leaf has gathered. Without victims it gets past none, not even by
    backfill, since the capacity that it would keep has no end.
    """
    cache, in_force, earlier = state.cache, fixed_ahead_of(state, ask, state.cache.now), []
    if ask.own_tier is Tier.DAEMON:
        return available(cache, ask, in_force)
    ahead = set(reserved_ahead_of(state, ask))
    for each in state.reservations.concerning(ask):
        promised = each.promised and each.ask.tier >= Tier.RESERVED
        if _is_under_way(each) or (each in ahead and (promised or not evicts)):
            in_force.append(each)
        elif each in ahead and order.is_earlier_in_leaf(each.ask, ask):
            earlier.append(each)
    free, kept = available(cache, ask, [each for each in in_force if each not in past])
    # Once a victim has left, what is free may be the preemptor's own.
    if earlier and all(uid in cache.ledger.entries for uid in victims_of(state, ask)):
        free = free - np.minimum(capacity_kept(cache.nodes, earlier), free.clip(0))
    return Available(free, kept)


def open_after_plans(state: LeaderState, ask: Ask) -> Available:
    """Return what the preemptors and begun gangs that are ahead of the ask leave to it."""
    under_way = filter(_is_under_way, reserved_ahead_of(state, ask))
    return available(state.cache, ask, [*under_way, *fixed_ahead_of(state, ask, state.cache.now)])


def held_for_borrowers(state: LeaderState, ask: Ask) -> list[AnyCommitment]:
    """Return what moves hold for work that the ask could reclaim its capacity from, once it ran."""
    queues, held = state.cache.apps.tree.queues, dict[AnyCommitment, Queue | None]()
    for job, destinations in state.moves.destinations.items():
        held |= dict.fromkeys(destinations, queues.get(job.queue))
    for plan in state.preemptions:
        if plan.reason == MOVED and plan.ask and (own := state.reservations.get(plan.ask.owner)):
            held[own] = plan.ask.app.account.queue
    if not held:
        return []
    scope_of, found = policy.scopes_of(state, ask), []
    for kept, leaf in held.items():
        scope = scope_of(leaf) if leaf else None
        if isinstance(scope, PreemptionScope) and scope.reclaim:
            is_owed = any(is_under_guarantee(each, kept.charge) for each in scope.floors)
            found += [] if is_owed else [kept]
    return found


def _is_under_way(reservation: Reservation) -> bool:
    return reservation.ask.tier <= Tier.PREEMPTOR
