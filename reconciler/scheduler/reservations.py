"""What the reservations ahead of a request keep from it, and on what grounds it may pass them.

A request is bound only by those that go before it, so reservations cannot deadlock.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import product

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import accumulate, split_model
from reconciler.scheduler import order
from reconciler.scheduler.flavors import by_model
from reconciler.scheduler.guarantees import is_under_guarantee
from reconciler.scheduler.placement.conflicts import can_conflict, harmful_nodes, most_particular
from reconciler.scheduler.placement.domains.supply import fence_of
from reconciler.scheduler.placement.fit import with_room
from reconciler.scheduler.placement.node_rules import allowed
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.scheduler.placement.plan import Plan, capacity
from reconciler.scheduler.quota import shortages
from reconciler.scheduler.timeline import free_for
from reconciler.scheduler.verdict import Available, Fits, does_it_fit
from reconciler.state.backlog import Ask, Promise, Tier
from reconciler.state.cache import Cache
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask, NodeTable, add_at
from reconciler.state.queues import Meter
from reconciler.state.reservations import Reservation, Rooms

_YIELDING = (Tier.REPLACEMENT, Tier.RESERVED, Tier.QUEUED)  # to a guarantee


class Passing(Enum):
    BACKFILL = auto()  # it will be gone before the holder could start
    DEPENDENT = auto()  # the holder waits for work that waits for it
    OPPORTUNISTIC = auto()  # it will be evicted


def blocking(state: LeaderState, ask: Ask, now: float) -> list[Reservation]:
    """Return the reservations that this request must leave alone."""
    return [each for each in ahead_of(state, ask) if passing(state, ask, each, now) is None]


def may_be_in_the_way(state: LeaderState, ask: Ask) -> bool:
    """Whether reservations could change the verdict on a request.

    Not if it has quota beside them all, and none of it fits as it is.
    """
    if not state.reservations:
        return False
    nodes = state.cache.nodes
    if ask.app.account.limited and (
        not state.cache.ledger.named_by_model.isdisjoint(ask.requests)
        or shortages(ask.app, ask.requests, state.reservations.in_quota)
    ):
        return True
    return any(
        with_room(nodes, nodes.free, each.requests, nodes.present).any() for each in ask.shapes
    )


def ahead_of(state: LeaderState, ask: Ask) -> list[Reservation]:
    """Return the reservations in force whose holders go before this request."""
    if not state.reservations or ask.tier is Tier.DAEMON:
        return []
    own = state.reservations.get(ask.owner)
    may_be_owed = any(each.spec.guaranteed for each in ask.app.account.queue.lineage())

    def is_ahead(other: Reservation) -> bool:
        if not order.goes_before(other.ask, ask):
            # A preemptor keeps off the nodes that a later one is clearing for itself.
            rivals = ask.tier is other.ask.tier is Tier.PREEMPTOR
            return rivals and own is not None and own.rooms.keys().isdisjoint(other.rooms)
        return _is_in_force(other) and not (may_be_owed and is_owed_before(ask, other))

    return list(filter(is_ahead, state.reservations.concerning(ask)))


def _is_in_force(reservation: Reservation) -> bool:
    """A tentative one does not hold while its holder may fit: the queues' order decides then."""
    line = reservation.ask.line
    return reservation.firm or (line is not None and line.is_set_aside)


def is_owed_before(ask: Ask, reservation: Reservation) -> bool:
    """Whether a guarantee lets the request take what is reserved for another queue.

    It does if, below where their queues part, only the request's side has one to draw on.
    """
    holder = reservation.ask
    if holder.tier not in _YIELDING or holder.promise is Promise.BY_GUARANTEE:
        return False
    mine, theirs, _ = order.sides(ask.app.account.queue, holder.app.account.queue)
    models = {split_model(name)[1] for name in reservation.by_model}
    return any(is_under_guarantee(each, models=models) for each in mine) and not any(
        is_under_guarantee(each, reservation.charge, models) for each in theirs
    )


def passing(state: LeaderState, ask: Ask, reservation: Reservation, now: float) -> Passing | None:
    """Return the ground on which the request may use what is reserved for work ahead of it."""
    start, duration = reservation.start, ask.duration
    if start is not None:
        seconds = duration.limit if reservation.proven else duration.limit or duration.expected
        if seconds is not None and now + seconds <= start:
            return Passing.BACKFILL
    if ask.parent is not None and _is_waited_for(state, ask, reservation):
        return Passing.DEPENDENT
    if duration.grace is None or not reservation.awaited or switched_off(state.cache):
        return None
    return Passing.OPPORTUNISTIC if start is None or now + duration.grace < start else None


def _is_waited_for(state: LeaderState, ask: Ask, reservation: Reservation) -> bool:
    """Whether the holder waits for pods that cannot end before this one has run."""
    parent, entries = state.cache.pods.get(ask.parent or ""), state.cache.ledger.entries
    if parent is None or not parent.live:
        return False
    if reservation.proven and not ask.lead.depends_on(parent):
        return False  # limits will end them anyway
    apps = (entries[key].app for key in reservation.awaited if key in entries)
    return parent.uid in reservation.awaited or (not ask.app.implicit and ask.app in apps)


def available(cache: Cache, ask: Ask, blocking: Sequence[Reservation]) -> Available:
    """Return the capacity and quota that these reservations leave to the request."""
    free = free_for(cache, ask)
    if not blocking:
        return Available(free)
    free = free - room_kept(cache.nodes, blocking)
    for _, barred in _barred(cache, ask, blocking):
        free[:, barred] = 0
    # Later preemptors keep only their nodes from a request.
    ahead = (each for each in blocking if order.goes_before(each.ask, ask))
    return Available(free, quota_kept_from(ask, ahead))


def in_the_way(
    state: LeaderState, ask: Ask, chosen: Plan, among: Sequence[Reservation]
) -> list[Reservation]:
    """Return those of the reservations whose capacity or quota a plan would use."""
    nodes, left = state.cache.nodes, available(state.cache, ask, among)
    own = on_nodes(state.cache, ask, rooms_of(nodes, ask.occupants, chosen))
    taken = room_kept(nodes, [own])
    lacking = np.logical_or.reduce((taken > 0) & (taken > left.room))
    meters = {each.meter for each in shortages(ask.app, own.charge, left.kept)}
    barring = {each for each, barred in _barred(state.cache, ask, among) if lacking[barred].any()}
    return [
        each
        for each in among
        if lacking[columns_of(nodes, each)].any()
        or not meters.isdisjoint(each.meters)
        or each in barring
    ]


def turned_away_by(
    state: LeaderState,
    ask: Ask,
    blocking: Sequence[Reservation],
    among: Callable[[Reservation], bool],
) -> list[Reservation]:
    """Return those of some reservations but for which a refused request would have fitted."""
    cache, others = state.cache, [each for each in blocking if not among(each)]
    if len(others) == len(blocking):
        return []
    left = available(cache, ask, others)
    for shape, count in Counter(need.occupant.shape for need in ask.needs).items():
        if capacity(cache.nodes, left.room, shape.requests, cache.nodes.present).sum() < count:
            return []
    if not isinstance(verdict := does_it_fit(cache, ask, left), Fits):
        return []
    return list(filter(among, in_the_way(state, ask, verdict.plan, blocking)))


def _barred(
    cache: Cache, ask: Ask, reservations: Iterable[Reservation]
) -> Iterable[tuple[Reservation, Mask]]:
    """Yield the nodes on which the request's ports, labels or devices would stop a holder."""
    own, has_rules = most_particular(ask.examples), any(each.pod_rules for each in ask.shapes)
    for each in reservations:
        if each.rooms and (has_rules or any(s.pod_rules or s.devices for s in each.ask.shapes)):
            columns = columns_of(cache.nodes, each)
            for held, pod in product(most_particular(each.ask.examples), own):
                if can_conflict(held) or can_conflict(pod):
                    yield each, harmful_nodes(cache, held, columns, pod)


def on_nodes(cache: Cache, ask: Ask, rooms: Rooms) -> Reservation:
    """Return a reservation of these amounts. They are no use without quota, so it has that too."""
    meters = tuple(meter for meter in ask.app.account.meters if meter.limit.resources)
    models = cache.ledger.models if cache.ledger.named_by_model else {}
    parts = ((models[node], room) for node, room in rooms.items() if node in models)
    return Reservation(ask, rooms=rooms, meters=meters, by_model=by_model(cache, parts))


def usable_nodes(nodes: NodeTable, ask: Ask) -> Mask:
    """Return the nodes on which some member could run if they were empty."""
    masks = [
        with_room(nodes, nodes.allocatable, each.requests, allowed(nodes, each))
        for each in ask.shapes
    ]
    usable: Mask = masks[0] if len(masks) == 1 else np.logical_or.reduce(masks)
    for bundle in ask.layout.bundles if ask.layout else ():
        if len(bundle.slots) == len(ask.needs) and (fence := fence_of(nodes, bundle)):
            usable = usable & fence.mask
    return usable


def columns_of(nodes: NodeTable, reservation: Reservation) -> np.ndarray:
    return _as_arrays(nodes, nodes.epoch, reservation)[0]


def room_kept(nodes: NodeTable, reservations: Iterable[Reservation]) -> Amounts:
    """Return their sum, laid out like the node table. It is shared: do not change it."""
    return _sum(nodes, nodes.epoch, tuple(each for each in reservations if each.rooms))


@lru_cache(maxsize=64)
def _sum(nodes: NodeTable, epoch: int, reservations: tuple[Reservation, ...]) -> Amounts:
    amounts = np.zeros(nodes.free.shape, np.int64)
    if parts := [_as_arrays(nodes, epoch, each) for each in reservations]:
        columns, rooms = zip(*parts, strict=True)
        add_at(amounts, np.concatenate(columns), np.concatenate(rooms, axis=1))
    return amounts


@lru_cache(maxsize=1024)
def _as_arrays(
    nodes: NodeTable, epoch: int, reservation: Reservation
) -> tuple[np.ndarray, Amounts]:
    rooms = {
        nodes.columns[node]: room for node, room in reservation.rooms.items() if nodes.get(node)
    }
    amounts = [[room.get(name, 0) for room in rooms.values()] for name in nodes.rows]
    return np.array(list(rooms), np.intp), np.array(amounts, np.int64)


def quota_kept_from(ask: Ask, ahead: Iterable[Reservation]) -> Mapping[Meter, dict[str, int]]:
    return quota_kept(each for each in ahead if not order.was_promised_after(each.ask, ask))


def quota_kept(reservations: Iterable[Reservation]) -> Mapping[Meter, dict[str, int]]:
    kept: dict[Meter, dict[str, int]] = {}
    for each in reservations:
        for meter in each.meters:
            accumulate(kept.setdefault(meter, {}), each.charge)
    return kept


def rooms_of(nodes: NodeTable, occupants: Sequence[Occupant], chosen: Plan) -> Rooms:
    rooms: dict[str, dict[str, int]] = {}
    for occupant, column in zip(occupants, chosen.columns, strict=True):
        if column is not None:
            room = rooms.setdefault(nodes.names[column], {})
            accumulate(room, occupant.shape.requests)
    return rooms
