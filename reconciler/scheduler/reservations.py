"""What the commitments ahead of a request keep from it, and on what grounds it may pass them.

A request is bound only by those that go before it, so reservations cannot deadlock.

A reservation keeps more than an amount, and so does a moved job's destination. A pod stays off its
nodes, or their domain, if the pod's host ports, labels or anti-affinity would stop the holder
there. If the holder selects particular devices, other pods with devices stay off too.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache, partial
from itertools import product
from typing import cast
from weakref import WeakKeyDictionary, ref

import numpy as np
from msgspec.structs import replace

from reconciler.model.pod import Occupant
from reconciler.model.resources import accumulate
from reconciler.model.shape import Shape
from reconciler.scheduler import order
from reconciler.scheduler.beside import in_shared_quotas, on_shared_nodes, victims_of
from reconciler.scheduler.flavors import by_model
from reconciler.scheduler.guarantees import is_under_guarantee
from reconciler.scheduler.moves.returning import held_by_a_move
from reconciler.scheduler.placement.conflicts import can_conflict, harmful_nodes, most_particular
from reconciler.scheduler.placement.domains.supply import bounds_of
from reconciler.scheduler.placement.fit import some_node_has_capacity, with_capacity
from reconciler.scheduler.placement.node_rules import allowed
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.scheduler.placement.plan import Plan
from reconciler.scheduler.quota import shortages
from reconciler.scheduler.verdict import Available, Fits, does_it_fit
from reconciler.state.backlog import Ask, Promise, Tier
from reconciler.state.cache import Cache
from reconciler.state.commitments import AnyCommitment, CapacityByNode, Commitment, Holder, Purpose
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask, NodeTable
from reconciler.state.queues import QuotaUsage
from reconciler.state.reservations import Reservation

_NEAR_SECONDS = 3600.0  # work that ends longer before a window does not count as backfill
_YIELDING = (Tier.REPLACEMENT, Tier.RESERVED, Tier.QUEUED)  # to a guarantee
# Memos refer to commitments weakly, or they would keep every pod of gangs that are long gone.
_gathered_parts = WeakKeyDictionary[Reservation, Reservation]()


class Passing(Enum):
    BACKFILL = auto()  # it will be gone before the holder could start
    DEPENDENT = auto()  # the holder waits for work that waits for it
    OPPORTUNISTIC = auto()  # it will be evicted


def blocking(state: LeaderState, ask: Ask, now: float) -> list[AnyCommitment]:
    """Return the commitments that this request must leave alone."""
    return [each for each in ahead_of(state, ask, now) if passing(state, ask, each, now) is None]


def may_be_in_the_way(state: LeaderState, ask: Ask) -> bool:
    """Return whether commitments could change the verdict on a request.

    Not if it has quota beside them all, and none of it fits as it is.
    """
    if not state.commitments:
        return False
    if ask.app.account.limited and (
        not state.cache.ledger.named_by_model.isdisjoint(ask.requests)
        or shortages(ask.app, ask.requests, state.commitments.in_quota)
    ):
        return True
    return some_node_has_capacity(state.cache.nodes, ask.shapes)


def ahead_of(state: LeaderState, ask: Ask, now: float) -> list[AnyCommitment]:
    """Return the commitments in force that go before this request, except distant windows."""
    reserved = kept_from(state, ask)
    lent = (each for each in reserved if each.gathered and now <= each.last_backfill(ask.duration))
    not_lent = [gathered_part(each) for each in lent if _would_break_up(ask, each)]
    return [*reserved, *not_lent, *fixed_ahead_of(state, ask, now + _NEAR_SECONDS)]


def kept_from(state: LeaderState, ask: Ask, *, only_firm: bool = False) -> list[Reservation]:
    """Return what the reservations ahead of the request keep from it."""
    reserved = reserved_ahead_of(state, ask, only_firm=only_firm)
    if reserved and (own := state.reservations.get(ask.owner)) and own.firm:
        reserved = on_shared_nodes(state, own, reserved)
    if reserved and ask.tier is Tier.PREEMPTOR:
        reserved = in_shared_quotas(state, ask, reserved)
    return reserved


def _would_break_up(ask: Ask, reservation: Reservation) -> bool:
    """Return whether the request is too small to borrow, on an estimate, what a gang has gathered.

    Small pods would follow one another there until one of them far outlived its estimate. That one
    would spoil the node for every large job, and leave the rest of it to more small pods.
    """
    if ask.duration.limit or not (reservation.firm and (gathered := reservation.gathered)):
        return False
    return any(each.requests.get(gathered.resource, 0) <= gathered.fragment for each in ask.shapes)


def gathered_part(reservation: Reservation) -> Reservation:
    """Return the part of a reservation that is ready, as one that no estimate gets work past."""
    if (part := _gathered_parts.get(reservation)) is None:
        ready = reservation.gathered.nodes if reservation.gathered else ()
        kept = {node: there for node, there in reservation.capacities.items() if node in ready}
        part = replace(reservation, capacities=kept, quotas=(), strict=True, gathered=None)
        _gathered_parts[reservation] = part
    return part


def fixed_ahead_of(state: LeaderState, ask: Ask, by: float = math.inf) -> list[AnyCommitment]:
    """Return the commitments ahead of the request, other than reservations.

    Only those count that it would meet if it started by then. They stay, whatever it does.
    """
    quotas = ask.app.account.quotas
    return [
        each
        for each in state.commitments.fixed(ask.duration, by)
        if (each.is_on_nodes or any(quota in quotas for quota in each.quotas))
        and each.holder.owner != ask.owner
        and each.holder.owner not in ask.destinations
        and order.keeps_from(each.holder, ask)
    ]


def reserved_ahead_of(
    state: LeaderState, ask: Ask, *, only_firm: bool = False
) -> list[Reservation]:
    """Return the reservations in force that go before this request."""
    if not state.reservations or ask.tier is Tier.DAEMON:
        return []
    may_be_owed = any(each.spec.guaranteed for each in ask.app.account.queue.lineage())

    found, own = [], order.position(ask, with_promise=False)
    moving = held_by_a_move(state, ask) if ask.tier < Tier.RESERVED else None
    for other in state.reservations.concerning(ask):
        if only_firm and not other.firm:
            continue
        if order.goes_before(other.holder, ask, own):
            # A tentative one is not in force while its holder may fit: the queues' order decides.
            in_force = other.firm or ((eq_class := other.holder.eq_class) and eq_class.is_set_aside)
            if in_force and not (may_be_owed and is_owed_before(ask, other)):
                found.append(other)
        elif moving is not None and ask.tier is not Tier.BEGUN:
            found.append(_without(other, moving))  # a move gives it a right to those nodes alone
        elif ask.tier is Tier.PREEMPTOR and (part := _kept_from_preemptor(state, other, ask)):
            found.append(part)
    return outside_its_own(state, ask, found)


def outside_its_own(state: LeaderState, ask: Ask, ahead: list[Reservation]) -> list[Reservation]:
    """Return the reservations without the nodes that are now kept for the request's queue.

    On those nodes it goes first, except against other queues that they are also kept for.
    """
    for own in state.commitments.kept_for(ask.app.account.queue) if ahead else ():
        if (own.start or 0) <= state.cache.now:
            ahead = [
                each if _is_apart(each, own) else _without(each, own.capacities) for each in ahead
            ]
    return ahead


def _is_apart(reservation: Reservation, own: Commitment[Holder]) -> bool:
    is_fellow = own.holder.is_for(reservation.ask.app.account.queue)
    return is_fellow or own.capacities.keys().isdisjoint(reservation.capacities)


def _without(reservation: Reservation, nodes: CapacityByNode) -> Reservation:
    capacities = {
        node: there for node, there in reservation.capacities.items() if node not in nodes
    }
    return replace(reservation, capacities=capacities, quotas=())


def _kept_from_preemptor(state: LeaderState, other: Reservation, ask: Ask) -> Reservation | None:
    """Return the part that a preemptor leaves alone of a reservation that it goes before.

    It keeps off the nodes that a later preemptor clears. Its guarantee also gives it no right to
    the turn of earlier work in its own leaf, but what its victims have left is its own.
    """
    own = state.reservations.get(ask.owner)
    if other.holder.tier is Tier.PREEMPTOR:
        return other if own and own.capacities.keys().isdisjoint(other.capacities) else None
    if not order.is_earlier_in_leaf(other.holder, ask):
        return None
    if any(uid in state.cache.ledger.entries for uid in victims_of(state, ask)):
        return other
    return own and replace(
        other, capacities={n: r for n, r in other.capacities.items() if n not in own.capacities}
    )


def victims_on_record(state: LeaderState) -> Iterator[str]:
    """Yield the victims of the preemptors that, after a failover, have yet to plan again."""
    for eq_class in state.backlog.ahead():
        if eq_class.tier is Tier.PREEMPTOR and not state.preemptions.get(eq_class.head.owner):
            yield from victims_of(state, eq_class.head)


def is_owed_before(ask: Ask, reservation: Reservation) -> bool:
    """Return whether a guarantee lets the request take what is reserved for another queue.

    It does if, below where their queues part, only the request's side is under a guarantee.
    """
    holder = reservation.ask
    if holder.tier not in _YIELDING or holder.promise is Promise.BY_GUARANTEE:
        return False
    mine, theirs, _ = order.sides(ask.app.account.queue, holder.app.account.queue)
    models = reservation.models
    return any(is_under_guarantee(each, models=models) for each in mine) and not any(
        is_under_guarantee(each, reservation.charge, models) for each in theirs
    )


def passing(state: LeaderState, ask: Ask, kept: AnyCommitment, now: float) -> Passing | None:
    """Return the ground on which the request may use what is kept for a holder ahead of it."""
    start, duration = kept.start, ask.duration
    if now <= kept.last_backfill(duration):
        return Passing.BACKFILL
    if ask.parent is not None and _is_waited_for(state, ask, kept):
        return Passing.DEPENDENT
    if duration.grace is None or switched_off(state.cache):
        return None
    lent_until = (start or math.inf) if kept.awaited else kept.lent_until
    return Passing.OPPORTUNISTIC if now + duration.grace < lent_until else None


def _is_waited_for(state: LeaderState, ask: Ask, kept: AnyCommitment) -> bool:
    """Return whether the holder waits for pods that cannot end before this one has run."""
    parent, entries = state.cache.pods.get(ask.parent or ""), state.cache.ledger.entries
    if parent is None or not parent.live:
        return False
    if kept.proven and not ask.lead.depends_on(parent):
        return False  # limits will end them anyway
    apps = (entries[key].app for key in kept.awaited if key in entries)
    return parent.uid in kept.awaited or (not ask.app.implicit and ask.app in apps)


def available(
    cache: Cache,
    ask: Ask,
    blocking: Sequence[AnyCommitment],
    barring: Sequence[AnyCommitment] | None = None,
) -> Available:
    """Return the capacity and quota that these commitments leave to the request.

    It also keeps off nodes where its ports or rules would stop those `barring` it, by default all.
    """
    if not blocking:
        return Available(cache.nodes.free)
    free = cache.nodes.free - capacity_kept(cache.nodes, blocking)
    for _, barred in _barred(cache, ask, blocking if barring is None else barring):
        free[:, barred] -= cache.nodes.allocatable[:, barred]  # so that no victim makes up for it
    # Those that a preemptor goes before keep only their nodes from it.
    own = set(ask.app.account.quotas)
    rivals = (each for each in blocking if not own.isdisjoint(each.quotas))
    ahead = (e for e in rivals if isinstance(e.holder, Holder) or order.goes_before(e.holder, ask))
    return Available(free, quota_kept_from(ask, ahead))


def on_planned_nodes(
    state: LeaderState, ask: Ask, blocking: Sequence[AnyCommitment]
) -> Fits | None:
    """Return the plan for a party to a move on the nodes that are held for it, if it fits.

    The parties' rules about each other were checked when they were planned together. Rules as
    destinations apply them, to whole domains, would have each wait for the others.
    """
    if (planned := held_by_a_move(state, ask)) is None:
        return None
    cache, held = state.cache, np.zeros(state.cache.nodes.width, np.bool_)
    held[[cache.nodes.columns[name] for name in planned if cache.nodes.get(name)]] = True
    others = [each for each in blocking if each.purpose is not Purpose.MOVE]
    left = available(cache, ask, blocking, barring=others)
    verdict = does_it_fit(cache, ask, left._replace(free=left.free * held))
    return verdict if isinstance(verdict, Fits) else None


def in_the_way(
    state: LeaderState, ask: Ask, chosen: Plan, among: Sequence[AnyCommitment]
) -> list[AnyCommitment]:
    """Return those of the commitments whose capacity or quota a plan would use."""
    nodes, left = state.cache.nodes, available(state.cache, ask, among)
    own = on_nodes(state.cache, ask, capacities_of(nodes, ask.occupants, chosen))
    taken = capacity_kept(nodes, [own])
    lacking = np.logical_or.reduce((taken > 0) & (taken > left.free))
    quotas = {each.quota for each in shortages(ask.app, own.charge, left.kept)}
    barring = {each for each, barred in _barred(state.cache, ask, among) if lacking[barred].any()}
    return [
        each
        for each in among
        if lacking[columns_of(nodes, each)].any()
        or not quotas.isdisjoint(each.quotas)
        or each in barring
    ]


def untried_holders(state: LeaderState, ask: Ask, chosen: Plan, now: float) -> Iterator[Ask]:
    """Yield the earlier holders in the ask's leaf that may fit, and whose share it would take.

    Their reservations are not in force until they have been tried, and short work goes before that.
    """
    for each in state.reservations.concerning(ask) if ask.tier is Tier.QUEUED else ():
        eq_class = each.ask.eq_class
        if each.firm or not eq_class or eq_class.is_set_aside:
            continue
        names = (state.cache.nodes.names[column] for column in chosen.columns if column is not None)
        overlaps = each.quotas or not each.capacities.keys().isdisjoint(names)
        is_earlier = overlaps and order.is_earlier_in_leaf(each.ask, ask)
        if is_earlier and eq_class.head is each.ask and not passing(state, ask, each, now):
            yield each.ask


def turned_away_by(
    state: LeaderState,
    ask: Ask,
    blocking: Sequence[AnyCommitment],
    among: Callable[[AnyCommitment], bool],
) -> list[AnyCommitment]:
    """Return the commitments, of those that `among` accepts, that alone stop a request."""
    cache, others = state.cache, [each for each in blocking if not among(each)]
    if len(others) == len(blocking):
        return []
    if not isinstance(verdict := does_it_fit(cache, ask, available(cache, ask, others)), Fits):
        return []
    return list(filter(among, in_the_way(state, ask, verdict.plan, blocking)))


def _barred(
    cache: Cache, ask: Ask, commitments: Iterable[AnyCommitment]
) -> Iterable[tuple[AnyCommitment, Mask]]:
    """Yield the nodes on which the request's ports, labels or devices would stop a holder."""
    own, has_rules = most_particular(ask.examples), any(each.pod_rules for each in ask.shapes)
    for each in commitments:
        if not each.capacities:
            continue
        holder = each.holder
        is_ordinary = (
            isinstance(holder, Ask) and holder.tier >= Tier.RESERVED and not holder.promise
        )
        if ask.tier is Tier.PREEMPTOR and is_ordinary:
            continue  # the holder keeps out of the preemptor's way, and both cannot wait
        if has_rules or any(s.pod_rules or s.devices for s in holder.shapes):
            columns = columns_of(cache.nodes, each)
            for theirs, pod in product(most_particular(holder.examples), own):
                if can_conflict(theirs) or can_conflict(pod):
                    yield each, harmful_nodes(cache, theirs, columns, pod)


def on_nodes(cache: Cache, ask: Ask, capacities: CapacityByNode) -> Reservation:
    """Return a reservation of these amounts, and of the quota without which they are no use."""
    quotas = tuple(quota for quota in ask.app.account.quotas if quota.limit.resources)
    models = cache.ledger.models if cache.ledger.named_by_model else {}
    parts = ((models[node], there) for node, there in capacities.items() if node in models)
    return Reservation(ask, capacities=capacities, quotas=quotas, by_model=by_model(cache, parts))


def usable_nodes(nodes: NodeTable, ask: Ask) -> Mask:
    """Return the nodes on which some member could run if they were empty. Do not change it."""
    masks = [nodes.memo(("usable", each), partial(_usable, nodes, each)) for each in ask.shapes]
    usable: Mask = masks[0] if len(masks) == 1 else np.logical_or.reduce(masks)
    for colocation in ask.layout.colocations if ask.layout else ():
        if len(colocation.slots) == len(ask.needs) and (bounds := bounds_of(nodes, colocation)):
            usable = usable & bounds.mask
    return usable


def can_use_any(nodes: NodeTable, ask: Ask, names: Iterable[str]) -> bool:
    """Return whether one of these nodes is usable, or is gone and may have been."""
    usable = usable_nodes(nodes, ask)
    return any(not nodes.get(name) or usable[nodes.columns[name]] for name in names)


def _usable(nodes: NodeTable, shape: Shape) -> Mask:
    return with_capacity(nodes, nodes.allocatable, shape.requests, allowed(nodes, shape))


def columns_of(nodes: NodeTable, kept: AnyCommitment) -> np.ndarray:
    return _as_arrays(nodes, nodes.epoch, ref(kept))[0]


def capacity_kept(nodes: NodeTable, commitments: Iterable[AnyCommitment]) -> Amounts:
    """Return the commitments' sum, laid out like the node table. It is shared: do not change it."""
    placed = [each for each in commitments if each.capacities]  # which keeps them for the call
    return _sum(nodes, nodes.epoch, tuple(map(ref, placed)))


@lru_cache(maxsize=64)
def _sum(nodes: NodeTable, epoch: int, commitments: tuple[ref[AnyCommitment], ...]) -> Amounts:
    amounts = np.zeros(nodes.free.shape, np.int64)
    if parts := [_as_arrays(nodes, epoch, each)[1] for each in commitments]:
        np.add.at(amounts.reshape(-1), *np.concatenate(parts).T)
    return amounts


@lru_cache(maxsize=1024)
def _as_arrays(nodes: NodeTable, epoch: int, of: ref[AnyCommitment]) -> tuple[np.ndarray, Amounts]:
    """Return its nodes' columns, and pairs of a cell of the flattened node table and an amount."""
    kept = cast(AnyCommitment, of())
    capacities = {
        nodes.columns[node]: there for node, there in kept.capacities.items() if nodes.get(node)
    }
    rows, width = nodes.rows, nodes.width
    pairs = [
        number
        for column, there in capacities.items()
        for name, amount in there.items()
        if name in rows
        for number in (rows[name] * width + column, amount)
    ]
    return np.array(list(capacities), np.intp), np.array(pairs, np.int64).reshape(-1, 2)


def quota_kept_from(
    ask: Ask, ahead: Iterable[AnyCommitment]
) -> Mapping[QuotaUsage, dict[str, int]]:
    return quota_kept(each for each in ahead if not order.was_promised_after(each.holder, ask))


def quota_kept(commitments: Iterable[AnyCommitment]) -> Mapping[QuotaUsage, dict[str, int]]:
    kept: dict[QuotaUsage, dict[str, int]] = {}
    for each in commitments:
        for quota in each.quotas:
            accumulate(kept.setdefault(quota, {}), each.charge)
    return kept


def capacities_of(nodes: NodeTable, occupants: Sequence[Occupant], chosen: Plan) -> CapacityByNode:
    capacities: dict[str, dict[str, int]] = {}
    for occupant, column in zip(occupants, chosen.columns, strict=True):
        if column is not None:
            there = capacities.setdefault(nodes.names[column], {})
            accumulate(there, occupant.shape.requests)
    return capacities
