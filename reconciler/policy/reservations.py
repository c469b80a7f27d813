"""Reservations: what they keep from an ask, and how one is made, moved and ended.

Reservations have one total order, `Ask.rank`. A holder is bound only by those before it, so they
cannot deadlock. docs/reservations.md describes them for operators.
"""

import heapq
from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np

from reconciler.model import keys
from reconciler.model.pod import Occupant
from reconciler.model.records import Reserved
from reconciler.model.resources import Resources, accumulate, describe, total
from reconciler.model.shape import Template, make_shape
from reconciler.policy.order import cluster_size, is_under_guarantee
from reconciler.policy.plan import Plan, plan
from reconciler.policy.quota import APPLICATIONS, Shortage, shortages
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Line, Tier
from reconciler.state.board import Board
from reconciler.state.nodes import Amounts, Scores
from reconciler.state.outbox import PatchPod
from reconciler.state.queues import Meter
from reconciler.state.reports import Notice
from reconciler.state.reservations import Reservation

MAX_ON_NODES = 32
MAX_AWAITING_NODES = 16
_REST = 0.2  # of the timeout: how long an expired reservation stays away

Rooms = dict[str, Resources]


def blocking(board: Board, ask: Ask) -> list[Reservation]:
    """The reservations that this ask must leave alone."""
    if not board.reservations or ask.tier is Tier.DAEMON:
        return []
    # Work with no firm reservation of its own comes after all others of its priority.
    rank = (Tier.RESERVED, -ask.priority, np.inf) if ask.tier is Tier.QUEUED else ask.rank
    owed, own = _is_owed(ask), board.reservations.of(ask.owner)

    def binds(other: Reservation) -> bool:
        if other.ask.rank > rank:
            # A preemptor keeps off the nodes that a later one is clearing for itself.
            rivals = ask.tier is other.ask.tier is Tier.PREEMPTOR
            return rivals and own is not None and own.rooms.keys().isdisjoint(other.rooms)
        if not (other.firm or (other.ask.line is not None and other.ask.line.parked)):
            return False
        return not owed or other.ask.tier < Tier.RESERVED or _is_owed(other.ask)

    return [each for each in board.reservations if each is not own and binds(each)]


def room_left(board: Board, reservations: Sequence[Reservation]) -> Amounts:
    free = board.cache.nodes.free
    with_rooms = [each for each in reservations if each.rooms]
    return free - board.reservations.amounts(with_rooms) if with_rooms else free


def quota_kept(reservations: Iterable[Reservation]) -> dict[Meter, dict[str, int]]:
    kept: dict[Meter, dict[str, int]] = {}
    for each in reservations:
        for meter in each.meters:
            accumulate(kept.setdefault(meter, {}), each.ask.requests)
    return kept


def quota_kept_from(ask: Ask, ahead: Iterable[Reservation]) -> dict[Meter, dict[str, int]]:
    """Of the reservations that bind it, later preemptors keep only their nodes from an ask."""
    return quota_kept(r for r in ahead if ask.tier is Tier.QUEUED or r.ask.rank < ask.rank)


def make_firm(board: Board, reservation: Reservation, now: float) -> None:
    """It has turned work away: from now on its owner goes first, and it must make progress."""
    if reservation.firm:
        return
    reservation.firm = True
    ask = reservation.ask
    board.backlog.move(ask, min(ask.tier, Tier.RESERVED))
    _keep_time(board, reservation, now)


def reserve(board: Board, line: Line, now: float) -> None:
    """Keep quota or room for the head of a line that has just been refused, if it may have any."""
    ask = line.head
    held = board.reservations.of(ask.owner)
    board.denied.pop(line, None)
    wanted = None
    if held is not None or _may_begin(board, line, now):
        ahead = [each for each in board.reservations if each.ask.rank < ask.rank]
        # Judged by rank alone. If its own tier counted, what it reserves could flip without end.
        if short := shortages(ask.app, ask.requests, quota_kept(ahead)):
            wanted = _in_quota(board, ask, short, ahead, held)
        else:
            wanted = _choose_nodes(board, line, ahead, now)
    if wanted is None:
        _end(board, ask)
        return
    if held is not None:
        wanted.least_shortfall = (
            held.least_shortfall if bool(held.rooms) == bool(wanted.rooms) else None
        )
        if (held.rooms, held.meters) != (wanted.rooms, wanted.meters):
            board.note_unreserved(held)
    firm = wanted.firm or ask.tier is not Tier.QUEUED
    wanted.firm = False
    board.reservations.put(wanted)
    if firm:
        make_firm(board, wanted, now)


def review(board: Board, owner: str | Application, now: float) -> None:
    """Expire a reservation that is overdue, keep its record, and pass on the turn of one ended."""
    reservation = board.reservations.of(owner)
    if reservation is None:
        board.pod_writes.post(("reservation", owner), ())
        lines = (line for line in board.denied if line.asks)
        for line in heapq.nsmallest(MAX_ON_NODES, lines, key=attrgetter("head.rank")):
            board.to_retry.mark(line)
        board.denied = {line: None for line in board.denied if line.asks}
        return
    ask = reservation.ask
    record, lead = ask.reserved, board.cache.pods.get(ask.lead.uid)
    if record is None or lead is None or not reservation.firm or not _expires(reservation):
        return
    if now >= record.deadline:
        note = "Gave up its reservation, which made no progress; it will reserve again later"
        board.reports.notify(Notice(lead, "Reservation", "ReservationExpired", note, True), now)
        board.tally["reservations expired"] += 1
        _end(board, ask)
        if ask.line is not None:
            board.to_retry.mark(ask.line)
    elif lead.ours.reserved == record:
        board.pod_writes.post(("reservation", owner), ())
        board.to_review.mark_at(owner, record.deadline)
    else:
        write = PatchPod(lead, {keys.RESERVATION: record.text})
        board.pod_writes.post(("reservation", owner), [write])
        board.to_review.mark_at(owner, min(now + 0.5, record.deadline))


def on_nodes(ask: Ask, rooms: Rooms) -> Reservation:
    """Room is no use without quota, so that is kept too."""
    meters = tuple(meter for meter in ask.app.account.meters if meter.limit.resources)
    return Reservation(ask, rooms=rooms, meters=meters)


def _is_owed(ask: Ask) -> bool:
    return any(map(is_under_guarantee, ask.app.account.queue.lineage()))


def _expires(reservation: Reservation) -> bool:
    """A gang that has begun has its own clock, and a preemptor waits for its victims."""
    holds = bool(reservation.rooms or reservation.meters)
    return holds and reservation.ask.tier > Tier.PREEMPTOR


def _end(board: Board, ask: Ask) -> None:
    board.end_reservation(ask.owner)
    if ask.line is not None:
        board.backlog.move(ask, ask.own_tier)


def _may_begin(board: Board, line: Line, now: float) -> bool:
    ask, tuning = line.head, board.cache.tuning
    due = 0.0
    if ask.tier is Tier.QUEUED:
        due = ask.lead.waiting_since + tuning.reservation_delay_seconds
    if ask.reserved is not None and ask.reserved.deadline <= now:
        due = max(due, ask.reserved.deadline + _REST * tuning.reservation_timeout_seconds)
    if now < due:
        board.to_retry.mark_at(line, due)
    return now >= due


def _keep_time(board: Board, reservation: Reservation, now: float) -> None:
    """Start the deadline, or push it back for progress. Each expiry doubles the patience, so
    that work which waits behind long jobs gets its turn in the end."""
    if not _expires(reservation):
        return
    ask, shortfall = reservation.ask, _shortfall(board, reservation)
    record, least = ask.reserved, reservation.least_shortfall
    reservation.least_shortfall = shortfall if least is None else min(shortfall, least)
    rest = _REST * board.cache.tuning.reservation_timeout_seconds
    fresh = record is None or record.deadline + rest <= now
    expiries = 0 if record is None else record.expiries + fresh
    patience = board.cache.tuning.reservation_timeout_seconds * 2 ** min(expiries, 10)
    progressed = least is not None and shortfall < least - 1e-9
    # A small extension is not worth a write.
    if fresh or (record and progressed and now + 0.9 * patience > record.deadline):
        ask.reserved = Reserved(deadline=round(now + patience, 3), expiries=expiries)
    if fresh:
        where = f"on {len(reservation.rooms)} node(s)" if reservation.rooms else "of its quota"
        note = f"Reserving {describe(total(reservation.rooms.values()) or ask.requests)} {where}"
        board.reports.notify(Notice(ask.lead, "Reservation", "Reserved", note), now)
    board.to_review.mark(ask.owner)


def _shortfall(board: Board, reservation: Reservation) -> float:
    """What is still missing, as a sum of parts of the whole request."""
    nodes, requests = board.cache.nodes, reservation.ask.requests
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
    board: Board,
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
    if not plan(board.cache, _potential(board, ask), ask.occupants).whole:
        return None
    meters.update(held.meters if held else ())
    return Reservation(ask, meters=tuple(m for m in ask.app.account.meters if m in meters))


def _choose_nodes(
    board: Board, line: Line, ahead: list[Reservation], now: float
) -> Reservation | None:
    ask, cache = line.head, board.cache
    before = [each for each in ahead if each.rooms]
    potential, occupants = _potential(board, ask), ask.occupants
    left = potential - board.reservations.amounts(before)
    busy = potential - cache.nodes.free

    def by_shortfall(occupant: Occupant, room: Amounts) -> tuple[Scores, float]:
        rows, requests = cache.nodes.rows, occupant.shape.requests
        parts = [1 - (room[rows[n]] - busy[rows[n]]) / amount for n, amount in requests.items()]
        return np.maximum.reduce(parts), 1.0

    if _within_share(board, ask, before):
        best = plan(cache, left, occupants, by_shortfall)
        if best.whole:
            return on_nodes(ask, rooms_of(board, occupants, best))
        if not (before and plan(cache, potential, occupants).whole):
            awaiting = sum(not each.rooms and not each.meters for each in ahead)
            if not ask.is_gang:
                return None
            if awaiting < MAX_AWAITING_NODES:
                return Reservation(ask, firm=True, rooms=_on_new_nodes(board, line, left, now))
    board.denied[line] = None
    return None


def _within_share(board: Board, ask: Ask, before: list[Reservation]) -> bool:
    """Whoever is first in line for a resource may reserve any amount of it."""
    if ask.tier < Tier.RESERVED or not before:
        return True
    reserved = total(each.ask.requests for each in before)
    size, share = cluster_size(board.cache.nodes), board.cache.tuning.reservation_max_share
    return len(before) < MAX_ON_NODES and all(
        reserved[name] + ask.requests[name] <= share * size.get(name, 0)
        for name in reserved.keys() & ask.requests.keys()
    )


def _on_new_nodes(board: Board, line: Line, left: Amounts, now: float) -> Rooms:
    """For a gang too big for the cluster: what it can use of the nodes that joined as it waited."""
    cache, lead, occupants = board.cache, line.head.lead, line.head.occupants
    nodes = cache.nodes
    new = [node for node in nodes if (node.created, node.seen) > (lead.created, lead.seen)]
    if not new:
        return {}

    def only(names: Iterable[str]) -> Amounts:
        room = np.zeros_like(left)
        columns = [nodes.columns[name] for name in names]
        room[:, columns] = left[:, columns]
        return room

    first = plan(cache, only(node.name for node in new), occupants)
    rooms = rooms_of(board, occupants, first)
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
        rooms |= rooms_of(board, rest, second)
        board.to_retry.mark_at(line, min(node.created for node in warming) + warmup)
    return rooms


def _without(occupant: Occupant, resources: set[str]) -> Template:
    shape = occupant.shape
    requests = {name: a for name, a in shape.requests.items() if name not in resources}
    plain = make_shape(requests, {}, shape.placement, shape.host_ports)
    return Template(occupant.namespace, occupant.labels, plain)


def _potential(board: Board, ask: Ask) -> Amounts:
    """The room that waiting can bring: not what never ends, nor what the gang itself holds."""
    nodes = board.cache.nodes
    potential = nodes.allocatable - nodes.permanent
    if ask.is_gang:
        for key in (*ask.app.pods, *board.gangs[ask.app].seats):
            entry = board.cache.ledger.entries.get(key)
            if entry is not None and entry.node is not None and not entry.terminating:
                for name, amount in entry.requests.items():
                    potential[nodes.rows[name], nodes.columns[entry.node]] -= amount
    return potential


def rooms_of(board: Board, occupants: Sequence[Occupant], chosen: Plan) -> Rooms:
    rooms: dict[str, dict[str, int]] = {}
    for occupant, column in zip(occupants, chosen.columns, strict=True):
        if column is not None:
            room = rooms.setdefault(board.cache.nodes.names[column], {})
            accumulate(room, occupant.shape.requests)
    return dict(rooms)
