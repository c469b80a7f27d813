"""What a waiting ask should reserve."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import accumulate, total
from reconciler.model.shape import Template, make_shape
from reconciler.policy.order import cluster_size
from reconciler.policy.plan import plan
from reconciler.policy.quota import APPLICATIONS, Shortage, shortages
from reconciler.policy.reservations import available, blocking, quota_kept, room_kept, rooms_of
from reconciler.policy.verdict import Available, Fits, does_it_fit
from reconciler.state.backlog import Ask, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Scores
from reconciler.state.reservations import Reservation, Rooms

MAX_ON_NODES = 32
MAX_AWAITING_NODES = 16


class Choice(NamedTuple):
    reservation: Reservation | None = None
    capped: bool = False  # it would reserve, if less were reserved already
    stands_until: float | None = None


def choose(state: LeaderState, ask: Ask, now: float) -> Choice:
    ahead = [each for each in state.reservations if each.ask.rank < ask.rank]
    # Judged by rank alone. If its own tier counted, what it reserves could flip without end.
    if short := shortages(ask.app, ask.requests, quota_kept(ahead)):
        return Choice(_in_quota(state, ask, short, ahead, state.reservations.get(ask.owner)))
    return _choose_nodes(state, ask, ahead, now)


def tentative_blockers(state: LeaderState, ask: Ask) -> list[Reservation]:
    """The tentative reservations without which a refused ask would have fitted."""
    cache, ahead = state.cache, blocking(state, ask)
    if not (tentative := [each for each in ahead if not each.firm]):
        return []
    unhindered = Available(cache.nodes.free)
    if short := shortages(ask.app, ask.requests, available(cache, ask, ahead).kept):
        meters = {each.meter for each in short}
        in_the_way = [each for each in tentative if not meters.isdisjoint(each.meters)]
        return [] if shortages(ask.app, ask.requests) else in_the_way
    verdict = does_it_fit(cache, ask.app, ask.occupants, {}, unhindered)
    wanted = rooms_of(cache.nodes, ask.occupants, verdict.plan) if isinstance(verdict, Fits) else {}
    return [each for each in tentative if not wanted.keys().isdisjoint(each.rooms)]


def on_nodes(ask: Ask, rooms: Rooms) -> Reservation:
    """Room is no use without quota, so that is kept too."""
    meters = tuple(meter for meter in ask.app.account.meters if meter.limit.resources)
    return Reservation(ask, rooms=rooms, meters=meters)


def shortfall(state: LeaderState, reservation: Reservation) -> float:
    """What is still missing, as a sum of parts of the whole request."""
    nodes, requests = state.cache.nodes, reservation.ask.requests
    missing = dict(requests) if reservation.rooms else {}
    for node, room in reservation.rooms.items():
        free = nodes.amounts(nodes.free, nodes.columns[node])
        accumulate(missing, {n: min(a, max(free.get(n, 0), 0)) for n, a in room.items()}, -1)
    for meter in reservation.meters:
        for name, most in meter.limit.resources.items():
            over = meter.used.get(name, 0) + requests.get(name, 0) - most
            accumulate(missing, {name: max(over, 0)})
    return sum(amount / requests[name] for name, amount in missing.items() if name in requests)


def _in_quota(
    state: LeaderState,
    ask: Ask,
    short: Sequence[Shortage],
    ahead: list[Reservation],
    held: Reservation | None,
) -> Reservation | None:
    """Only the first in line at a limit gathers quota, and only if that would let it run."""
    meters = {each.meter for each in short}
    if any(each.resource == APPLICATIONS or each.asked > each.limit for each in short):
        return None
    if any(not meters.isdisjoint(each.meters) for each in ahead):
        return None
    if not plan(state.cache, _potential(state, ask), ask.occupants).whole:
        return None
    meters.update(held.meters if held else ())
    return Reservation(ask, meters=tuple(m for m in ask.app.account.meters if m in meters))


def _choose_nodes(state: LeaderState, ask: Ask, ahead: list[Reservation], now: float) -> Choice:
    cache = state.cache
    before = [each for each in ahead if each.rooms]
    potential, occupants = _potential(state, ask), ask.occupants
    left = potential - room_kept(cache.nodes, before)
    busy = potential - cache.nodes.free

    def by_shortfall(occupant: Occupant, room: Amounts) -> tuple[Scores, float]:
        rows, requests = cache.nodes.rows, occupant.shape.requests
        parts = [1 - (room[rows[n]] - busy[rows[n]]) / amount for n, amount in requests.items()]
        return np.maximum.reduce(parts), 1.0

    if _within_share(state, ask, before):
        best = plan(cache, left, occupants, by_shortfall)
        if best.whole:
            return Choice(on_nodes(ask, rooms_of(cache.nodes, occupants, best)))
        if not (before and plan(cache, potential, occupants).whole):
            awaiting = sum(not each.rooms and not each.meters for each in ahead)
            if not ask.is_gang:
                return Choice()
            if awaiting < MAX_AWAITING_NODES:
                return _on_new_nodes(state, ask, left, now)
    return Choice(capped=True)


def _within_share(state: LeaderState, ask: Ask, before: list[Reservation]) -> bool:
    """Whoever is first in line for a resource may reserve any amount of it."""
    if ask.tier < Tier.RESERVED or not before:
        return True
    reserved = total(each.ask.requests for each in before)
    size, share = cluster_size(state.cache.nodes), state.cache.tuning.reservation_max_share
    return len(before) < MAX_ON_NODES and all(
        reserved[name] + ask.requests[name] <= share * size.get(name, 0)
        for name in reserved.keys() & ask.requests.keys()
    )


def _on_new_nodes(state: LeaderState, ask: Ask, left: Amounts, now: float) -> Choice:
    """For a gang too big for the cluster: what it can use of the nodes that joined as it waited."""
    cache, lead, occupants = state.cache, ask.lead, ask.occupants
    nodes = cache.nodes
    new = [node for node in nodes if (node.created, node.seen) > (lead.created, lead.seen)]
    if not new:
        return Choice(Reservation(ask, firm=True))

    def only(names: Iterable[str]) -> Amounts:
        room = np.zeros_like(left)
        columns = [nodes.columns[name] for name in names]
        room[:, columns] = left[:, columns]
        return room

    first = plan(cache, only(node.name for node in new), occupants)
    rooms, warm_at = dict(rooms_of(nodes, occupants, first)), None
    # A node registers its GPUs some time after it joins. Until then the rest of it is kept.
    rest = [each for each, column in zip(occupants, first.columns, strict=True) if column is None]
    devices = {name for each in rest for name in each.shape.requests if "/" in name}
    warmup = cache.tuning.node_warmup_seconds
    warming = [
        node
        for node in new
        if node.name not in rooms
        and now < node.created + warmup
        and not all(map(node.allocatable.get, devices))
    ]
    if warming:
        rest = [each for each in rest if not devices.isdisjoint(each.shape.requests)]
        plain = {each: _without(each, devices) for each in set(rest)}
        second = plan(cache, only(node.name for node in warming), [plain[each] for each in rest])
        rooms |= rooms_of(nodes, rest, second)
        warm_at = min(node.created for node in warming) + warmup
    return Choice(Reservation(ask, firm=True, rooms=rooms), stands_until=warm_at)


def _without(occupant: Occupant, resources: set[str]) -> Template:
    shape = occupant.shape
    requests = {name: a for name, a in shape.requests.items() if name not in resources}
    plain = make_shape(requests, {}, shape.placement, shape.host_ports)
    return Template(occupant.namespace, occupant.labels, plain)


def _potential(state: LeaderState, ask: Ask) -> Amounts:
    """The room that waiting can bring: not what never ends, nor what the gang itself holds."""
    nodes = state.cache.nodes
    potential = nodes.allocatable - nodes.permanent
    if ask.is_gang and (gang := state.gangs.get(ask.app)):
        for key in (*ask.app.pods, *gang.seats):
            entry = state.cache.ledger.entries.get(key)
            if entry is not None and entry.node is not None and not entry.terminating:
                for name, amount in entry.requests.items():
                    potential[nodes.rows[name], nodes.columns[entry.node]] -= amount
    return potential
