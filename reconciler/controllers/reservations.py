"""The reservation controller: who holds what, and until when."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from reconciler.controllers.base import Controller, OwnedTable
from reconciler.controllers.outbox import Outbox
from reconciler.controllers.writes import PatchPod, Write
from reconciler.model import keys
from reconciler.model.records import Reserved
from reconciler.model.resources import describe, total
from reconciler.policy import reserving
from reconciler.state.backlog import Ask, Owner, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.preemptions import Preemption
from reconciler.state.reports import Notice
from reconciler.state.reservations import Reservation

_REST = 0.2  # of the timeout: how long an expired reservation stays away
_REPICK_SECONDS = 1.0


class Review(NamedTuple):
    """Of a reservation's deadline."""

    owner: Owner


class Chore(Enum):
    REPICK = auto()  # each may have made progress, or be closer to fitting somewhere else
    PASS_ON = auto()  # the turn of one that has ended


@dataclass(slots=True)
class _Clock:
    record: Reserved | None
    least_shortfall: float | None = None


class ReservationController(Controller[Owner | Review | Chore]):
    name = "reservations"

    def __init__(self, state: LeaderState, table: OwnedTable[Owner, Reservation]) -> None:
        super().__init__()
        self._state, self._table = state, table
        self._clocks: dict[Owner, _Clock] = {}
        self._capped: dict[Owner, None] = {}  # would reserve, if less were reserved already
        self._outbox = Outbox("reservation records", state.reports)
        self.senders = [self._outbox]
        state.backlog.parked.subscribe(lambda line: self.due.mark(line.head.owner))
        state.backlog.filed.subscribe(self._filed)
        state.backlog.withdrawn.subscribe(self._withdrawn)
        state.preemptions.changed.subscribe(self._preemption_changed)
        state.cache.changes.ledger.subscribe(self._ledger_changed)

    def reconcile(self, key: Owner | Review | Chore, now: float) -> Sequence[Write]:
        asks = self._state.backlog.asks
        if key is Chore.REPICK:
            for each in self._table:
                if each.firm and each.rooms:
                    self.due.mark(each.ask.owner)
        elif key is Chore.PASS_ON:
            capped = (asks[owner] for owner in self._capped if owner in asks)
            for each_ask in heapq.nsmallest(reserving.MAX_ON_NODES, capped, key=lambda a: a.rank):
                self.due.mark(each_ask.owner)
        elif isinstance(key, Review):
            self._review(key.owner, now)
        elif (ask := asks.get(key)) and ask.line and ask.line.parked and ask.line.head is ask:
            blamed = reserving.tentative_blockers(self._state, ask)
            if not (ask.tier is Tier.PREEMPTOR or self._state.preemptions.get(key)):
                self._reserve(ask, now)
            for each in blamed:
                self._make_firm(each, now)
        return ()

    def _reserve(self, ask: Ask, now: float) -> None:
        """Keep quota or room for the head of a parked line, if it may have any."""
        held, choice = self._table.get(ask.owner), reserving.Choice()
        self._capped.pop(ask.owner, None)
        if held is not None or self._may_begin(ask, now):
            choice = reserving.choose(self._state, ask, now)
        if choice.capped:
            self._capped[ask.owner] = None
        if choice.stands_until is not None:
            self.due.mark_at(ask.owner, choice.stands_until)
        wanted = choice.reservation
        if wanted is None:
            self._end(ask.owner)
            return
        if held is None or bool(held.rooms) != bool(wanted.rooms):
            self._clock(ask).least_shortfall = None
        if wanted.firm or ask.tier is not Tier.QUEUED:
            self._make_firm(wanted, now)
        else:
            self._table.set(ask.owner, wanted)

    def _may_begin(self, ask: Ask, now: float) -> bool:
        tuning, record = self._state.cache.tuning, self._clock(ask).record
        due = 0.0
        if ask.tier is Tier.QUEUED:
            due = ask.lead.waiting_since + tuning.reservation_delay_seconds
        if record is not None and record.deadline <= now:
            due = max(due, record.deadline + _REST * tuning.reservation_timeout_seconds)
        if now < due:
            self.due.mark_at(ask.owner, due)
        return now >= due

    def _make_firm(self, reservation: Reservation, now: float) -> None:
        """It has turned work away: from now on its owner goes first, and it must make progress."""
        ask, expires = reservation.ask, None
        # A gang that has begun has its own clock, and a preemptor waits for its victims.
        if (reservation.rooms or reservation.meters) and ask.tier > Tier.PREEMPTOR:
            expires = self._keep_time(reservation, now).deadline
            self.due.mark(Review(ask.owner))
        self._table.set(ask.owner, replace(reservation, firm=True, expires=expires))

    def _keep_time(self, reservation: Reservation, now: float) -> Reserved:
        """Start the deadline, or push it back for progress. Each expiry doubles the patience, so
        that work which waits behind long jobs gets its turn in the end."""
        ask, shortfall = reservation.ask, reserving.shortfall(self._state, reservation)
        clock, timeout = self._clock(ask), self._state.cache.tuning.reservation_timeout_seconds
        record, least = clock.record, clock.least_shortfall
        clock.least_shortfall = shortfall if least is None else min(shortfall, least)
        fresh = record is None or record.deadline + _REST * timeout <= now
        expiries = 0 if record is None else record.expiries + fresh
        patience = timeout * 2 ** min(expiries, 10)
        progressed = least is not None and shortfall < least - 1e-9
        # A small extension is not worth a write.
        if record is None or fresh or (progressed and now + 0.9 * patience > record.deadline):
            record = clock.record = Reserved(deadline=round(now + patience, 3), expiries=expiries)
        if fresh:
            where = f"on {len(reservation.rooms)} node(s)" if reservation.rooms else "of its quota"
            note = (
                f"Reserving {describe(total(reservation.rooms.values()) or ask.requests)} {where}"
            )
            self._state.reports.notify(Notice(ask.lead, "Reservation", "Reserved", note), now)
        return record

    def _review(self, owner: Owner, now: float) -> None:
        """Expire a reservation that is overdue, or else keep its deadline on record."""
        state, held = self._state, self._table.get(owner)
        if held is None or held.expires is None:
            return
        record, lead = self._clock(held.ask).record, state.cache.pods.get(held.ask.lead.uid)
        if record is None or lead is None:
            return
        if now >= record.deadline:
            note = "Gave up its reservation, which made no progress; it will reserve again later"
            state.reports.notify(Notice(lead, "Reservation", "ReservationExpired", note, True), now)
            state.tally["reservations expired"] += 1
            self._end(owner)
            self.due.mark(owner)
        elif lead.ours.reserved == record:
            self._outbox.post(owner, ())
            self.due.mark_at(Review(owner), record.deadline)
        else:
            self._outbox.post(owner, [PatchPod(lead, {keys.RESERVATION: record.text})])
            self.due.mark_at(Review(owner), min(now + 0.5, record.deadline))

    def _clock(self, ask: Ask) -> _Clock:
        return self._clocks.setdefault(ask.owner, _Clock(ask.lead.ours.reserved))

    def _end(self, owner: Owner) -> None:
        if self._table.get(owner) is not None:
            self._outbox.post(owner, ())
            self.due.forget(Review(owner))
            if self._capped:
                self.due.mark(Chore.PASS_ON)
        self._table.set(owner, None)

    def _filed(self, ask: Ask) -> None:
        if (held := self._table.get(ask.owner)) is not None:
            self._table.set(ask.owner, replace(held, ask=ask))

    def _withdrawn(self, owner: Owner) -> None:
        if self._clocks.pop(owner, None) or self._table.get(owner):
            self._capped.pop(owner, None)
            self.due.forget(owner)
            self._end(owner)

    def _preemption_changed(
        self, owner: Owner, old: Preemption | None, new: Preemption | None
    ) -> None:
        if new is not None:
            hold = reserving.on_nodes(self._state.backlog.asks[owner], new.rooms)
            self._table.set(owner, replace(hold, firm=True))
        else:
            self._end(owner)

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if old is not None and self._table:
            self.due.mark_at(Chore.REPICK, self._state.cache.now + _REPICK_SECONDS)
