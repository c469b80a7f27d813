"""What reservations keep from an ask.

Reservations have one total order, `Ask.rank`. A holder is bound only by those before it, so they
cannot deadlock. docs/reservations.md describes them for operators.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import accumulate
from reconciler.policy.order import is_under_guarantee
from reconciler.policy.plan import Plan
from reconciler.policy.verdict import Available
from reconciler.state.backlog import Ask, Tier
from reconciler.state.cache import Cache
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, NodeTable
from reconciler.state.queues import Meter
from reconciler.state.reservations import Reservation, Rooms


def blocking(state: LeaderState, ask: Ask) -> list[Reservation]:
    """The reservations that this ask must leave alone."""
    if not state.reservations or ask.tier is Tier.DAEMON:
        return []
    # Work with no firm reservation of its own comes after all others of its priority.
    rank = (Tier.RESERVED, -ask.priority, np.inf) if ask.tier is Tier.QUEUED else ask.rank
    owed, own = _is_owed(ask), state.reservations.get(ask.owner)

    def binds(other: Reservation) -> bool:
        if other.ask.rank > rank:
            # A preemptor keeps off the nodes that a later one is clearing for itself.
            rivals = ask.tier is other.ask.tier is Tier.PREEMPTOR
            return rivals and own is not None and own.rooms.keys().isdisjoint(other.rooms)
        if not (other.firm or (other.ask.line is not None and other.ask.line.parked)):
            return False
        return not owed or other.ask.tier < Tier.RESERVED or _is_owed(other.ask)

    return [each for each in state.reservations if each is not own and binds(each)]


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
    amounts = np.zeros_like(nodes.free)
    for reservation in reservations:
        for node, room in reservation.rooms.items():
            if nodes.get(node) is not None:
                for name in room.keys() & nodes.rows.keys():
                    amounts[nodes.rows[name], nodes.columns[node]] += room[name]
    return amounts


def quota_kept(reservations: Iterable[Reservation]) -> dict[Meter, dict[str, int]]:
    kept: dict[Meter, dict[str, int]] = {}
    for each in reservations:
        for meter in each.meters:
            accumulate(kept.setdefault(meter, {}), each.ask.requests)
    return kept


def _is_owed(ask: Ask) -> bool:
    return any(map(is_under_guarantee, ask.app.account.queue.lineage()))


def rooms_of(nodes: NodeTable, occupants: Sequence[Occupant], chosen: Plan) -> Rooms:
    rooms: dict[str, dict[str, int]] = {}
    for occupant, column in zip(occupants, chosen.columns, strict=True):
        if column is not None:
            room = rooms.setdefault(nodes.names[column], {})
            accumulate(room, occupant.shape.requests)
    return rooms
