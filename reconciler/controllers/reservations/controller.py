"""The reservation controller: when a reservation is made, chosen again, made firm and ended."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from reconciler.controllers.base import Controller, OwnedTable
from reconciler.controllers.outbox import Outbox
from reconciler.controllers.reservations.clock import Clock
from reconciler.controllers.reservations.overdue import Overdue
from reconciler.controllers.writes import PatchPod, Write
from reconciler.model import keys
from reconciler.model.meta import format_time
from reconciler.model.resources import describe, total
from reconciler.scheduler import promises, reserving
from reconciler.scheduler.forecast import Basis
from reconciler.scheduler.reservations import on_nodes
from reconciler.state.backlog import Ask, Owner, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.preemptions import Preemption
from reconciler.state.queues import Meter
from reconciler.state.ranking import Ranking
from reconciler.state.reports import Notice
from reconciler.state.reservations import Reservation
from reconciler.state.seats import Seat

# A choice looks at all running pods, so on a large cluster it is made less often.
_SMALL_LEDGER, _PAUSE_PER_ENTRY = 2000, 50e-6
_REPICK_SECONDS, _REPICK_SECONDS_PER_HOLDER, _REFRESH_SECONDS = 5.0, 0.5, 30.0


class Review(NamedTuple):
    """Of a reservation's deadline."""

    owner: Owner


class Chore(Enum):
    REPICK = auto()  # those that are first in line, and those whose room has changed
    REFRESH = auto()  # all others, and the asks for which waiting was in vain
    PASS_ON = auto()  # the turn of one that has ended


class ReservationController(Controller[Owner | Review | Chore]):
    name = "reservations"

    def __init__(self, state: LeaderState, table: OwnedTable[Owner, Reservation]) -> None:
        super().__init__()
        self._state, self._table = state, table
        self._clocks: dict[Owner, Clock] = {}
        self._lines: dict[Hashable, Ranking[Owner]] = {}  # would reserve, if less were reserved
        self._line_of: dict[Owner, Hashable] = {}
        self._overdue = Overdue(state)
        self._in_vain: dict[Owner, None] = {}
        self._changed_nodes: set[str] = set()
        self._changed_meters: set[Meter] = set()
        self._repick_due = 0.0
        self._last_withdrawn: tuple[Owner, float] | None = None  # a grant withdraws the ask first
        self._outbox = Outbox("reservation records", state.reports)
        self.senders = [self._outbox]
        state.backlog.parked.subscribe(lambda line: self.due.mark(line.head.owner))
        state.backlog.filed.subscribe(self._filed)
        state.backlog.withdrawn.subscribe(self._withdrawn)
        state.backlog.reordered.subscribe(self._reordered)
        state.preemptions.changed.subscribe(self._preemption_changed)
        state.seats.granted.subscribe(self._granted)
        state.cache.changes.ledger.subscribe(self._ledger_changed)
        state.cache.changes.node.subscribe(lambda name, replaced: self._room_changed(name, ()))
        state.cache.changes.limit.subscribe(
            lambda pod: self._room_changed(pod.node, self._meters_of(pod.uid))
        )

    def reconcile(self, key: Owner | Review | Chore, now: float) -> Sequence[Write]:
        if key is Chore.REPICK:
            self._mark_affected(now)
        elif key is Chore.REFRESH:
            for owner in (
                *(each.ask.owner for each in self._table if not each.first),
                *self._in_vain,
            ):
                self.due.mark(owner)
        elif key is Chore.PASS_ON:
            self._pass_on()
        elif isinstance(key, Review):
            self._review(key.owner, now)
        else:
            self._judge(key, now)
        return ()

    def _judge(self, owner: Owner, now: float) -> None:
        state, left = self._state, self._leave_line(owner)
        self._in_vain.pop(owner, None)
        ask = state.backlog.asks.get(owner)
        if ask and ask.line and ask.line.head is not ask:
            self._end(owner)
        elif ask and ask.line and ask.line.parked:
            blamed = reserving.tentative_blockers(state, ask, now)
            if not (ask.tier is Tier.PREEMPTOR or state.preemptions.get(owner)):
                self._reserve(ask, now)
            for each in blamed:
                if self._table.get(each.ask.owner) is each:
                    self._put(each, now, firm=True)
        self._pass_turn(left, owner)

    def _pass_turn(self, left: Hashable, owner: Owner) -> None:
        """If it was first in its line and has left that, it is the next one's turn."""
        if left in self._lines and self._line_of.get(owner) != left:
            self.due.mark(self._lines[left].first or owner)

    def _reserve(self, ask: Ask, now: float) -> None:
        """Keep quota or room for the head of a parked line, if it may have any."""
        owner, held = ask.owner, self._table.get(ask.owner)
        line = reserving.line_for(self._state, ask) if self._lines and not held else None
        if line in self._lines and self._lines[line].least < ask.rank and ask.tier is Tier.QUEUED:
            choice: reserving.Choice | None = reserving.Choice(capped=True)
        else:
            with self._state.cache.devices.foreseen():
                choice = self._choose(ask, held, now) if held or self._may_begin(ask, now) else None
        wanted = choice and choice.reservation
        if choice and choice.capped:
            line = self._line_of[owner] = line or reserving.line_for(self._state, ask)
            self._lines.setdefault(line, Ranking()).put(owner, ask.rank)
            self._overdue.watch(ask)
        if choice and choice.in_vain:
            self._in_vain[owner] = None
        if choice and choice.stands_until is not None:
            self.due.mark_at(owner, choice.stands_until)
        if wanted is None:
            self._end(owner)
            return
        if held is None or bool(held.rooms) != bool(wanted.rooms):
            self._clock(ask, now).least_shortfall = None
        if wanted.start is not None:  # by then a guess may have been outlived
            soon = 1 if wanted.first and wanted.start > now else _REFRESH_SECONDS
            self.due.mark_at(owner, max(wanted.start, now + soon))
        firm = (
            wanted.firm
            or ask.tier is not Tier.QUEUED
            or ask.unblocks_parent
            or ask.overdue
            or promises.costs_no_one(self._state, wanted)
        )
        timeout = self._state.cache.tuning.reservation_timeout_seconds
        self._put(wanted, now, firm=firm or self._clock(ask, now).is_starving(timeout, now))
        moved = held is None or held.rooms.keys() != wanted.rooms.keys()
        for other in self._state.reservations.concerning(ask) if moved else ():
            if other.ask.rank > ask.rank and held is None:
                self._mark_from(other.ask.owner, 0 if other.first else self._after_pause(now))
            elif other.ask.rank > ask.rank and not wanted.rooms.keys().isdisjoint(other.rooms):
                self._repick(other, now)

    def _repick(self, reservation: Reservation, now: float) -> None:
        """Only the first in line is worth a choice at every change."""
        if reservation.first:
            self.due.mark(reservation.ask.owner)
        else:
            pause = max(_REPICK_SECONDS, _REPICK_SECONDS_PER_HOLDER * len(self._table))
            self.due.mark_at(reservation.ask.owner, now + min(pause, _REFRESH_SECONDS))

    def _after_pause(self, now: float) -> float:
        entries = len(self._state.cache.ledger.entries)
        return now + entries * _PAUSE_PER_ENTRY if entries > _SMALL_LEDGER else 0

    def _mark_from(self, key: Owner | Chore, when: float) -> None:
        if when <= self._state.cache.now:
            self.due.mark(key)
        else:
            self.due.mark_at(key, when)

    def _choose(self, ask: Ask, held: Reservation | None, now: float) -> reserving.Choice:
        state, clock = self._state, self._clocks.get(ask.owner)
        if clock is not None:
            clock.follow(held, now)
        if held is not None and held.promised:
            choice = reserving.choose(state, ask, now, Basis.LIMITS)
            if choice.reservation and choice.reservation.proven:
                return choice
        trusting = clock is None or clock.trusts_guesses
        return reserving.choose(state, ask, now, Basis.LIMITS_OR_GUESSES if trusting else None)

    def _may_begin(self, ask: Ask, now: float) -> bool:
        tuning = self._state.cache.tuning
        clock = self._clocks.get(ask.owner) or Clock(ask.lead.ours.reserved)
        due = clock.rests_until(tuning.reservation_timeout_seconds, now)
        if ask.tier is Tier.QUEUED:
            due = max(due, ask.lead.waiting_since + tuning.reservation_delay_seconds)
        if now < due:
            self.due.mark_at(ask.owner, due)
        return now >= due

    def _put(self, reservation: Reservation, now: float, *, firm: bool) -> None:
        """Once it is firm its owner goes first, and it must know its start or make progress."""
        state, ask = self._state, reservation.ask
        held, clock, expires = self._table.get(ask.owner), self._clock(ask, now), None
        promised = firm and promises.why_not(state, reservation, now) is None
        # A gang that has begun has its own clock, and a preemptor waits for its victims.
        if firm and (reservation.rooms or reservation.meters) and ask.tier > Tier.PREEMPTOR:
            timeout, earlier = state.cache.tuning.reservation_timeout_seconds, clock.record
            if reservation.start is None or reservation.unguessed:
                clock.note_shortfall(reserving.shortfall(state, reservation), timeout, now)
                expires = clock.record.deadline if clock.record else None
            else:
                clock.extend_past(reservation.start, timeout)
                clock.least_shortfall = None
                if promised and (reservation.meters or ask.app.account.standings):
                    clock.note_promise(reservation.start)
            if earlier is None or (earlier.deadline <= now and not (held and held.firm)):
                self._announce(reservation, now)
            if (
                clock.record is not earlier
                or held is None
                or held.expires != expires
                or not held.firm
            ):
                self.due.mark(Review(ask.owner))
        clock.first_start = clock.first_start or reservation.start
        self._table.set(
            ask.owner, replace(reservation, firm=firm, expires=expires, promised=promised)
        )

    def _announce(self, reservation: Reservation, now: float) -> None:
        ask, rooms = reservation.ask, reservation.rooms
        where = f"on {len(rooms)} node(s)" if rooms else "of its quota"
        when = (
            f", from {format_time(reservation.start)}"
            if reservation.proven and reservation.start
            else ""
        )
        note = f"Reserving {describe(total(rooms.values()) or ask.requests)} {where}{when}"
        self._state.reports.notify(Notice(ask.lead, "Reservation", "Reserved", note), now)

    def _review(self, owner: Owner, now: float) -> None:
        """Expire a reservation that is overdue, or else keep its deadline on record."""
        state, held, clock = self._state, self._table.get(owner), self._clocks.get(owner)
        if held is None or not held.firm or clock is None or clock.record is None:
            return
        record, lead = clock.record, state.cache.pods.get(held.ask.lead.uid)
        if lead is None or held.ask.tier <= Tier.PREEMPTOR:
            return
        if held.expires is not None and now >= held.expires:
            note = "Gave up its reservation, which made no progress; it will reserve again later"
            state.reports.notify(Notice(lead, "Reservation", "ReservationExpired", note, True), now)
            state.tally["reservations expired"] += 1
            self._end(owner)
            self.due.mark(owner)
        elif lead.ours.reserved == record:
            self._outbox.post(owner, ())
            if held.expires is not None:
                self.due.mark_at(Review(owner), held.expires)
        else:
            self._outbox.post(owner, [PatchPod(lead, {keys.RESERVATION: record.text})])
            self.due.mark_at(Review(owner), min(now + 0.5, held.expires or now + 0.5))

    def _mark_affected(self, now: float) -> None:
        nodes, meters, reservations = (
            self._changed_nodes,
            self._changed_meters,
            self._state.reservations,
        )
        self._changed_nodes, self._changed_meters = set(), set()
        self._repick_due = self._after_pause(now)
        affected = [
            r for r in reservations.on_nodes.values() if r.first or not nodes.isdisjoint(r.rooms)
        ]
        affected += [
            r for m in meters for r in reservations.by_meter.get(m, {}).values() if not r.rooms
        ]
        for each in sorted(affected, key=lambda each: each.ask.rank):
            self._repick(each, now)

    def _pass_on(self) -> None:
        behind = [each.ask for each in self._state.reservations.on_nodes.values() if not each.first]
        self._mark_in_order([min(behind, key=lambda ask: ask.rank)] if behind else [])

    def _mark_in_order(self, holders: Iterable[Ask]) -> None:
        """With the first of each line. Whoever is judged first may be promised its start."""
        ranks = {ask.owner: ask.rank for ask in holders}
        ranks |= {line.first: line.least for line in self._lines.values() if line.first}
        for owner in sorted(ranks, key=ranks.__getitem__):
            self.due.mark(owner)

    def _reordered(self, changed: bool) -> None:
        asks = self._state.backlog.asks
        for owner, line in self._line_of.items():
            if (ask := asks.get(owner)) and ask.app.account.standings:
                self._lines[line].put(owner, ask.rank)
        if changed:
            self._mark_in_order(each.ask for each in self._table)

    def _leave_line(self, owner: Owner) -> Hashable:
        """Returns the line, if it was first there."""
        if (line := self._line_of.pop(owner, None)) is None:
            return None
        self._overdue.forget(owner)
        was_first = self._lines[line].first == owner
        self._lines[line].discard(owner)
        if self._lines[line].first is None:
            del self._lines[line]
        return line if was_first else None

    def _clock(self, ask: Ask, now: float) -> Clock:
        if ask.owner not in self._clocks:
            self._clocks[ask.owner] = Clock(ask.lead.ours.reserved)
            self._clocks[ask.owner].follow(None, now)
        return self._clocks[ask.owner]

    def _end(self, owner: Owner) -> None:
        if self._table.get(owner) is not None:
            self._outbox.post(owner, ())
            self.due.forget(Review(owner))
            self.due.mark(Chore.PASS_ON)
        self._table.set(owner, None)

    def _filed(self, ask: Ask) -> None:
        if (held := self._table.get(ask.owner)) is not None:
            self._table.set(ask.owner, replace(held, ask=ask))
        if ask.line is not None and ask.line.head is ask and len(ask.line.asks) > 1:
            self.due.mark(ask.line.asks[1].owner)  # only a head reserves

    def _withdrawn(self, owner: Owner) -> None:
        self._pass_turn(self._leave_line(owner), owner)
        self._in_vain.pop(owner, None)
        self.due.forget(owner)
        clock = self._clocks.pop(owner, None)
        self._last_withdrawn = (owner, clock.first_start) if clock and clock.first_start else None
        if clock or self._table.get(owner):
            self._end(owner)

    def _preemption_changed(
        self, owner: Owner, old: Preemption | None, new: Preemption | None
    ) -> None:
        if new is not None:
            hold = on_nodes(self._state.cache, self._state.backlog.asks[owner], new.rooms)
            self._table.set(owner, replace(hold, firm=True))
        else:
            self._end(owner)

    def _granted(self, seat: Seat) -> None:
        if self._last_withdrawn and self._last_withdrawn[0] in (seat.member, seat.app):
            self._state.observe("estimate error", abs(seat.granted - self._last_withdrawn[1]))
            self._last_withdrawn = None
        reservations = self._state.reservations
        if not reservations:
            return
        if overdue := self._overdue.made_by(seat):
            overdue.overdue = True
            self.due.mark(overdue.owner)
        first = next((each for each in reservations.on_nodes.values() if each.first), None)
        on_node = [each for each in reservations.on_nodes.values() if seat.node in each.rooms]
        if on_node or (first and first.start):
            self._room_changed(seat.node, ())
        in_quota = (reservations.by_meter.get(meter, {}) for meter in seat.app.account.meters)
        for each in (*on_node, *(r for of in in_quota for r in of.values() if not r.rooms)):
            if not (each.firm or seat.backfilled) and each.ask.owner in self._clocks:
                self._clocks[each.ask.owner].overtaken += 1

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if old is not None or (new is not None and new.app is None):
            entry = old or new
            assert entry is not None
            self._room_changed(entry.node, entry.app.account.meters if entry.app else ())

    def _meters_of(self, uid: str) -> Sequence[Meter]:
        app = self._state.cache.apps.of_pod.get(uid)
        return app.account.meters if app else ()

    def _room_changed(self, node: str | None, meters: Sequence[Meter]) -> None:
        now = self._state.cache.now
        if self._table:
            self._changed_nodes.add(node or "")
            self._changed_meters.update(meters)
            self._mark_from(Chore.REPICK, self._repick_due)
        if self._in_vain or len(self._table) > 1:
            self.due.mark_at(Chore.REFRESH, now + _REFRESH_SECONDS + 0.05 * len(self._in_vain))
