"""What reservations keep from an ask, and who may pass them.

Reservations have one total order, `Ask.rank`. A holder is bound only by those before it, so they
cannot deadlock. docs/reservations.md describes them for operators.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import accumulate, split_model
from reconciler.scheduler.flavors import by_model
from reconciler.scheduler.order import is_under_guarantee
from reconciler.scheduler.placement.domains.supply import fence_of
from reconciler.scheduler.placement.fit import with_room
from reconciler.scheduler.placement.node_rules import allowed
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.scheduler.placement.plan import Plan
from reconciler.scheduler.quota import shortages
from reconciler.scheduler.verdict import Available
from reconciler.state.backlog import Ask, Tier, takes_turns
from reconciler.state.cache import Cache
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask, NodeTable, add_at
from reconciler.state.queues import Meter, Queue
from reconciler.state.reservations import Reservation, Rooms


class Passing(Enum):
    BACKFILL = auto()  # it will be gone before the holder could start
    DEPENDENT = auto()  # the holder waits for work that waits for it
    OPPORTUNISTIC = auto()  # it will be evicted


def blocking(state: LeaderState, ask: Ask, now: float) -> list[Reservation]:
    """The reservations that this ask must leave alone."""
    return [each for each in ahead_of(state, ask) if passing(state, ask, each, now) is None]


def may_be_in_the_way(state: LeaderState, ask: Ask) -> bool:
    """Whether reservations could change the ask's verdict. Not if it has quota beside them all,
    and none of it fits as it is."""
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
    if not state.reservations or ask.tier is Tier.DAEMON:
        return []
    own, rank, leaf = state.reservations.get(ask.owner), ask.rank, ask.app.account.queue

    may_be_owed = any(each.spec.guaranteed for each in leaf.lineage())

    def is_ahead(other: Reservation) -> bool:
        holder = other.ask
        if outranks_by_promise(own, holder) and not outranks_by_promise(other, ask):
            return False
        if holder.rank > rank and not _holds_against_older(other, ask):
            # A preemptor keeps off the nodes that a later one is clearing for itself.
            rivals = ask.tier is holder.tier is Tier.PREEMPTOR
            return rivals and own is not None and own.rooms.keys().isdisjoint(other.rooms)
        if not _is_in_force(other):
            return False
        return holder.tier < Tier.RESERVED or not (may_be_owed and is_owed_before(leaf, other))

    return list(filter(is_ahead, state.reservations.concerning(ask)))


def _is_in_force(reservation: Reservation) -> bool:
    """A tentative one does not hold while its holder may fit: the queues' order decides then."""
    line = reservation.ask.line
    return reservation.firm or (line is not None and line.is_set_aside)


def passing(state: LeaderState, ask: Ask, reservation: Reservation, now: float) -> Passing | None:
    """On what ground the ask may use what is reserved for work ahead of it."""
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


def outranks_by_promise(reservation: Reservation | None, ask: Ask) -> bool:
    """Once a start is promised, not even older work of its priority goes ahead of it."""
    if reservation is None or not reservation.promised:
        return False
    return ask.tier >= Tier.RESERVED and ask.priority <= reservation.ask.priority


def grounds_needed(
    cache: Cache, ask: Ask, chosen: Plan, ahead: Mapping[Reservation, Passing | None]
) -> set[Passing]:
    """Those on which a plan does use room or quota that is reserved."""
    nodes, everything = cache.nodes, available(cache, ask, list(ahead))
    own = on_nodes(cache, ask, rooms_of(nodes, ask.occupants, chosen))
    taken = room_kept(nodes, [own])
    lacking = {
        nodes.names[c]
        for c in np.flatnonzero(((taken > 0) & (taken > everything.room)).any(axis=0))
    }
    meters = {each.meter for each in shortages(ask.app, own.charge, everything.kept)}
    used = (
        each
        for each in ahead
        if not (lacking.isdisjoint(each.rooms) and meters.isdisjoint(each.meters))
    )
    return set(filter(None, map(ahead.get, used)))


def on_nodes(cache: Cache, ask: Ask, rooms: Rooms) -> Reservation:
    """Room is no use without quota, so that is kept too."""
    meters = tuple(meter for meter in ask.app.account.meters if meter.limit.resources)
    models = cache.ledger.models if cache.ledger.named_by_model else {}
    parts = ((models[node], room) for node, room in rooms.items() if node in models)
    return Reservation(ask, rooms=rooms, meters=meters, by_model=by_model(cache, parts))


def is_owed_before(leaf: Queue, reservation: Reservation) -> bool:
    """Whether, below where their queues part, only the leaf's side has a guarantee to draw on."""
    holder, models = reservation.ask, {split_model(name)[1] for name in reservation.by_model}
    if leaf is holder.app.account.queue:
        return False
    mine, theirs = set(leaf.lineage()), set(holder.app.account.queue.lineage())
    if not any(is_under_guarantee(each, models=models) for each in mine - theirs):
        return False
    return not any(is_under_guarantee(each, reservation.charge, models) for each in theirs - mine)


def _holds_against_older(reservation: Reservation, ask: Ask) -> bool:
    """Work with no firm reservation of its own comes after all holders of its priority."""
    holder = reservation.ask
    queued = ask.tier is Tier.QUEUED and holder.priority >= ask.priority
    return (queued and not takes_turns(ask, holder)) or outranks_by_promise(reservation, ask)


def _is_waited_for(state: LeaderState, ask: Ask, reservation: Reservation) -> bool:
    """Whether the holder waits for pods that cannot end before this one has run."""
    parent, entries = state.cache.pods.get(ask.parent or ""), state.cache.ledger.entries
    if parent is None or not parent.live:
        return False
    if reservation.proven and not ask.lead.depends_on(parent):
        return False  # limits will end them anyway
    apps = (entries[key].app for key in reservation.awaited if key in entries)
    return parent.uid in reservation.awaited or (not ask.app.implicit and ask.app in apps)


def usable_nodes(nodes: NodeTable, ask: Ask) -> Mask:
    """Those on which some member could run if they were empty."""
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


def available(cache: Cache, ask: Ask, blocking: Sequence[Reservation]) -> Available:
    free = cache.nodes.free - nominated_room(cache, ask) if cache.nominated else cache.nodes.free
    if not blocking:
        return Available(free)
    # Later preemptors keep only their nodes from an ask.
    ahead = (each for each in blocking if ask.tier is Tier.QUEUED or each.ask.rank < ask.rank)
    return Available(free - room_kept(cache.nodes, blocking), quota_kept(ahead))


def nominated_room(cache: Cache, ask: Ask) -> Amounts:
    """What other schedulers are clearing for pods that the ask does not outrank."""
    nodes, kept = cache.nodes, np.zeros_like(cache.nodes.free)
    for pod in cache.nominated.values():
        if pod.priority >= ask.priority and pod.nominated and nodes.get(pod.nominated):
            for name in pod.shape.requests.keys() & nodes.rows.keys():
                kept[nodes.rows[name], nodes.columns[pod.nominated]] += pod.shape.requests[name]
    return kept


def room_kept(nodes: NodeTable, reservations: Iterable[Reservation]) -> Amounts:
    """Their sum, laid out like the node table. It is shared: do not change it."""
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


def quota_kept(reservations: Iterable[Reservation]) -> dict[Meter, dict[str, int]]:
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
