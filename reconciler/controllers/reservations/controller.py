"""The reservation controller: when a reservation is made, made firm and ended."""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.controllers.base import Controller, OwnedTable
from reconciler.controllers.outbox import Outbox
from reconciler.controllers.reservations import notices, repicking
from reconciler.controllers.reservations.clock import MOST_IDLE, ReservationClock
from reconciler.controllers.reservations.contests import Contests
from reconciler.controllers.reservations.nominations import follow_nominations
from reconciler.controllers.reservations.schedule import (
    REPICK_SECONDS,
    ChoiceSchedule,
    Round,
    Sweep,
)
from reconciler.controllers.writes import PatchPod, Write
from reconciler.model import keys
from reconciler.scheduler import idle, order, promises
from reconciler.scheduler.decide import Assign, Reserve, Wait, decide
from reconciler.scheduler.reservations import may_be_in_the_way, on_nodes, turned_away_by
from reconciler.scheduler.reserving import MAX_ON_NODES, Contest, NoReservation
from reconciler.state.allocations import Allocation
from reconciler.state.backlog import Ask, Owner, Promise, Tier
from reconciler.state.commitments import AnyCommitment, Purpose
from reconciler.state.contention import Contention
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import Preemption
from reconciler.state.reservations import Reservation, contention_of


class ReservationReview(NamedTuple):
    """The key for reviewing a reservation's deadline and record."""

    owner: Owner


class Chore(Enum):
    PASS_ON = auto()  # the turn of one that has ended


Key = Owner | ReservationReview | Round | Sweep | Chore


class ReservationController(Controller[Key]):
    name = "reservations"

    def __init__(self, state: LeaderState, table: OwnedTable[Owner, Reservation]) -> None:
        super().__init__()
        self._state, self._table = state, table
        self._clocks: dict[Owner, ReservationClock] = {}
        self._contests = Contests(state)
        self._promised: dict[Owner, None] = {}
        self._resting: dict[Owner, Reservation] = {}  # given up, for they kept too much idle
        self._ended: list[Reservation] = []  # whose turn has not been passed on yet
        self._last_withdrawn: tuple[Owner, float] | None = None  # a grant withdraws the ask first
        self._outbox = Outbox("reservation records", state.reports)
        self.senders = [self._outbox]
        table.changed.subscribe(lambda owner, old, new: state.commitments.put(owner, new))
        follow_nominations(state)
        self._schedule = ChoiceSchedule(state, self.work_queue)
        state.backlog.unschedulable.subscribe(
            lambda eq_class: self.work_queue.enqueue(eq_class.head.owner)
        )
        state.backlog.filed.subscribe(self._filed)
        state.backlog.withdrawn.subscribe(self._withdrawn)
        state.backlog.reordered.subscribe(self._reordered)
        state.preemptions.changed.subscribe(self._preemption_changed)
        state.scale_ups.changed.subscribe(lambda owner, old, new: self.work_queue.enqueue(owner))
        state.allocations.granted.subscribe(self._granted)

    def reconcile(self, key: Key, now: float) -> Sequence[Write]:
        if isinstance(key, Round | Sweep):
            self._schedule.run(key, now)
        elif key is Chore.PASS_ON:
            contention, ended, self._ended = contention_of(self._ended), len(self._ended), []
            if len(self._state.reservations.on_nodes) + ended >= MAX_ON_NODES:  # anyone may be next
                contention = contention._replace(only_on=frozenset())
            self._enqueue_in_order(repicking.newly_first(self._state), contention)
        elif isinstance(key, ReservationReview):
            self._review(key.owner, now)
        else:
            self._judge(key, now)
        return ()

    def _judge(self, owner: Owner, now: float) -> None:
        ask, contest = self._state.backlog.asks.get(owner), self._contests.leave(owner)
        self._schedule.note_judged(owner, now)
        if ask and ask.eq_class and ask.eq_class.head is not ask:
            self._end(owner)
        elif ask and ask.eq_class and ask.eq_class.unschedulable:
            self._decide(ask, contest, now)
        if successor := self._contests.next_after(owner, contest):
            self.work_queue.enqueue(successor)

    def _decide(self, ask: Ask, contest: Contest | None, now: float) -> None:
        """Apply the decision about an unschedulable class's head, which led that contest."""
        state, current = self._state, self._table.get(ask.owner)
        preempts = ask.tier is Tier.PREEMPTOR or state.preemptions.get(ask.owner)
        may_reserve = not preempts and bool(current or self._may_begin(ask, now))
        if not (may_reserve or self._may_be_turned_away(ask)):
            self._settle(ask, None, preempts=bool(preempts))
            return
        clock = self._clocks.get(ask.owner) or self._new_clock(ask)
        if may_reserve:
            clock.follow(current, now)
        decision = decide(state, ask, now, reserve=clock.terms if may_reserve else None)
        if isinstance(decision, Assign):
            # It is about to be tried. If other work takes its place, it is not unschedulable anew.
            self.work_queue.enqueue_at(ask.owner, now + REPICK_SECONDS)
            if contest:  # or all behind it that fit the same capacity would be decided in turn
                self._contests.join(ask, contest)
            return
        wait = decision.meanwhile if isinstance(decision, Reserve) else decision
        assert isinstance(wait, Wait)
        blamed = turned_away_by(state, ask, wait.kept_ahead, _is_tentative)
        if isinstance(decision, Reserve):
            self._clocks[ask.owner] = clock
            self._reserve(decision.reservation, now)
        else:
            self._settle(ask, wait, preempts=bool(preempts))
        self.work_queue.enqueue_at(ask.owner, max(wait.stands_until, now + 1))
        for each in blamed:
            if isinstance(each, Reservation) and self._table.get(each.holder.owner) is each:
                self._put(each, now, firm=True)

    def _may_be_turned_away(self, ask: Ask) -> bool:
        """Return whether it is worth asking if a tentative reservation stops the request."""
        return may_be_in_the_way(self._state, ask) and not all(each.firm for each in self._table)

    def _may_begin(self, ask: Ask, now: float) -> bool:
        assert ask.eq_class is not None
        not_before = (self._clocks.get(ask.owner) or self._new_clock(ask)).rests_until(now)
        if ask.tier is Tier.QUEUED and not ask.eq_class.quotas:  # quota that is given away is gone
            delay = self._state.cache.tuning.reservation_delay_seconds
            not_before = max(not_before, ask.lead.waiting_since + delay)
        if now < not_before:
            self.work_queue.enqueue_at(ask.owner, not_before)
        return now >= not_before and not self._contests.join_if_behind(ask)

    def _settle(self, ask: Ask, wait: Wait | None, *, preempts: bool) -> None:
        """End the ask's reservation, and note what would make it worth another try."""
        refusal = wait.no_reservation if wait else None
        ask.in_vain = refusal in (NoReservation.NO_END_IN_SIGHT, NoReservation.WAITING_CANNOT_HELP)
        if refusal is NoReservation.BEHIND_OTHERS:
            self._contests.join(ask)
        elif refusal is NoReservation.NO_END_IN_SIGHT:
            self._schedule.note_no_end_in_sight(ask.owner)
        if not preempts:
            self._end(ask.owner)

    def _reserve(self, wanted: Reservation, now: float) -> None:
        ask = wanted.ask
        current, clock = self._table.get(ask.owner), self._clocks[ask.owner]
        self._resting.pop(ask.owner, None)
        if until := self._others_rest_until(wanted, now):
            self._end(ask.owner)
            self.work_queue.enqueue_at(ask.owner, until)
            return
        ask.in_vain = wanted.for_new_nodes
        self._schedule.note_chosen(wanted, now)
        if current is None or bool(current.capacities) != bool(wanted.capacities):
            clock.least_shortfall = None
        goes_first = ask.tier is not Tier.QUEUED or ask.unblocks_parent or ask.overdue
        self._put(wanted, now, firm=wanted.firm or goes_first or clock.is_starving(now))
        if current is None or current.capacities.keys() != wanted.capacities.keys():
            self._schedule.note_moved(wanted, now, is_new=current is None)

    def _others_rest_until(self, wanted: Reservation, now: float) -> float | None:
        """Return until when the reservation must wait for other holders' rests, or None.

        While one holder rests, the next must not keep as much of the same nodes idle.
        """
        if wanted.proven or wanted.ask.tier <= Tier.PREEMPTOR:
            return None
        rests = [
            self._clocks[owner].rests_until(now)
            for owner, each in self._resting.items()
            if not wanted.capacities.keys().isdisjoint(each.capacities)
            or not (wanted.capacities or set(wanted.quotas).isdisjoint(each.quotas))
        ]
        if (until := max(rests, default=0)) <= now:
            return None
        return until if idle.idle_share(self._state.cache.nodes, wanted) > MOST_IDLE else None

    def _put(self, reservation: Reservation, now: float, *, firm: bool) -> None:
        """Publish a reservation, with its promise and its expiry.

        Once it is firm its holder goes first, and a clock bounds what it costs others.
        """
        state, ask = self._state, reservation.ask
        current, clock, expires = self._table.get(ask.owner), self._clocks[ask.owner], None
        judged = promises.judge(state, reservation, now)
        firm = firm or promises.is_worth_precedence(state, ask, judged)
        self._promise(ask, judged if firm and isinstance(judged, Promise) else Promise.NONE)
        # A gang that has begun has its own clock, and a preemptor waits for its victims.
        if firm and (reservation.capacities or reservation.quotas) and ask.tier > Tier.PREEMPTOR:
            earlier, expires = clock.record, self._expiry(reservation, clock, now)
            if earlier is None or (earlier.deadline <= now and not (current and current.firm)):
                state.reports.notify(notices.reserved(reservation), now)
            if clock.record is not earlier or not (
                current and current.firm and current.expires == expires
            ):
                self.work_queue.enqueue(ReservationReview(ask.owner))
        else:
            clock.spend(0, now)
        if current and current.is_on_nodes and not reservation.is_on_nodes:
            self._pass_on(current)
        clock.first_start = clock.first_start or reservation.start
        self._table.set(ask.owner, replace(reservation, firm=firm, expires=expires))

    def _expiry(
        self, reservation: Reservation, clock: ReservationClock, now: float
    ) -> float | None:
        nodes = self._state.cache.nodes
        expires = clock.spend(0 if reservation.proven else idle.idle_share(nodes, reservation), now)
        if reservation.start is None or reservation.unestimated:
            short, doubles = idle.shortfall(nodes, reservation), not reservation.for_new_nodes
            expires = min(expires, clock.await_progress(short, now, doubles=doubles))
        else:
            clock.outlast(reservation.start, reservation.promised, now)
        return expires if expires < math.inf else None

    def _promise(self, ask: Ask, promise: Promise) -> None:
        if promise:
            self._promised[ask.owner] = None
        else:
            self._promised.pop(ask.owner, None)
        if ask.promise is not promise:
            self._state.backlog.set_promise(ask, promise)
            contention = Contention(on_nodes=True, quotas=frozenset(ask.app.account.quotas))
            self._state.backlog.reorder(None if promise is Promise.BY_LIMITS else contention)

    def _review(self, owner: Owner, now: float) -> None:
        """Expire a reservation that is overdue, and keep its clock on record."""
        state, current, clock = self._state, self._table.get(owner), self._clocks.get(owner)
        ask = current.ask if current else state.backlog.asks.get(owner)
        lead = state.cache.pods.get(ask.lead.uid) if ask else None
        if lead is None or clock is None or clock.record is None:
            self._outbox.post(owner, ())
            return
        expires = (current and current.expires) or math.inf
        if current and now >= expires:
            if clock.idle_share > MOST_IDLE:
                self._resting[owner] = current
            clock.expire(now)
            notice = notices.expired(state.cache, current, lead, clock.rests_until(now))
            state.reports.notify(notice, now)
            state.tally["reservations expired"] += 1
            self._end(owner)
            self.work_queue.enqueue(owner)
        elif lead.ours.reserved == clock.record:
            self._outbox.post(owner, ())
            self.work_queue.enqueue_at(ReservationReview(owner), expires)
        else:
            self._outbox.post(owner, [PatchPod(lead, {keys.RESERVATION: clock.record.text})])
            self.work_queue.enqueue_at(ReservationReview(owner), min(now + 0.5, expires))

    def _end(self, owner: Owner) -> None:
        current, now = self._table.get(owner), self._state.cache.now
        if ask := self._state.backlog.asks.get(owner):
            self._promise(ask, Promise.NONE)
        if current is not None:
            self._promised.pop(owner, None)
            self._schedule.note_ended(owner)
            if clock := self._clocks.get(owner):
                clock.spend(0, now)
                clock.note_promise(None)
            self.work_queue.enqueue(ReservationReview(owner))
            self._pass_on(current)
        self._table.set(owner, None)

    def _pass_on(self, ended: Reservation) -> None:
        self._ended.append(ended)
        self.work_queue.enqueue(Chore.PASS_ON)

    def _new_clock(self, ask: Ask) -> ReservationClock:
        return ReservationClock(
            ask.lead.ours.reserved, self._state.cache.tuning, ask.lead.waiting_since
        )

    def _enqueue_in_order(self, holders: Iterable[Ask], contention: Contention) -> None:
        """Enqueue these holders and the first of each contest that is concerned, in order.

        Whoever is judged first may be promised its start.
        """
        places = {ask.owner: order.position(ask) for ask in holders}
        places.update(self._contests.firsts(contention))
        for owner in sorted(places, key=places.__getitem__):
            self.work_queue.enqueue(owner)

    def _reordered(self, contention: Contention | None) -> None:
        self._contests.reorder()
        if contention:
            holders = self._state.reservations.concerned_by(contention)
            self._enqueue_in_order((each.ask for each in holders), contention)

    def _filed(self, ask: Ask) -> None:
        if (current := self._table.get(ask.owner)) is not None:
            self._table.set(ask.owner, replace(current, holder=ask))
        if ask.eq_class is None or ask.eq_class.head is not ask:
            return
        if len(ask.eq_class.asks) > 1:
            self.work_queue.enqueue(ask.eq_class.asks[1].owner)  # only a head reserves
        for owner in self._promised:  # a promise must not delay work that outranks it
            if (each := self._table.get(owner)) and order.outranks(ask, each.ask):
                self.work_queue.enqueue(owner)

    def _withdrawn(self, owner: Owner) -> None:
        if successor := self._contests.next_after(owner, self._contests.leave(owner)):
            self.work_queue.enqueue(successor)
        self._schedule.note_withdrawn(owner)
        self._resting.pop(owner, None)
        self.work_queue.forget(owner)
        clock = self._clocks.pop(owner, None)
        self._last_withdrawn = (owner, clock.first_start) if clock and clock.first_start else None
        if clock or self._table.get(owner):
            self._end(owner)
            self._outbox.post(owner, ())
            self.work_queue.forget(ReservationReview(owner))

    def _preemption_changed(
        self, owner: Owner, old: Preemption | None, new: Preemption | None
    ) -> None:
        if new is None:
            self._end(owner)
            return
        ask = self._state.backlog.asks[owner]
        self._promise(ask, Promise.NONE)
        if clock := self._clocks.get(owner):
            clock.spend(0, self._state.cache.now)
        cleared = on_nodes(self._state.cache, ask, new.capacities)
        self._table.set(owner, replace(cleared, purpose=Purpose.PREEMPTION, firm=True))

    def _granted(self, allocation: Allocation) -> None:
        if self._last_withdrawn and self._last_withdrawn[0] in (allocation.member, allocation.app):
            self._state.observe("estimate error", abs(allocation.granted - self._last_withdrawn[1]))
            self._last_withdrawn = None
        reservations = self._state.reservations
        if not reservations:
            return
        if overdue := self._contests.overdue.made_by(allocation):
            overdue.overdue = True
            self.work_queue.enqueue(overdue.owner)
        first = next((each for each in reservations.on_nodes.values() if each.first), None)
        on_node = [
            each for each in reservations.on_nodes.values() if allocation.node in each.capacities
        ]
        if on_node or (first and first.start):
            self._schedule.capacity_changed(allocation.node, allocation.app.account.quotas)
        in_quota = (reservations.by_quota.get(quota, {}) for quota in allocation.app.account.quotas)
        for each in (*on_node, *(r for of in in_quota for r in of.values() if not r.capacities)):
            if not (each.firm or allocation.backfilled) and each.ask.owner in self._clocks:
                self._clocks[each.ask.owner].overtaken += 1


def _is_tentative(kept: AnyCommitment) -> bool:
    return isinstance(kept, Reservation) and not kept.firm
