"""The preemption controller: checks the laws, plans, and has the victims evicted.

The room is held by a reservation that ranks above ordinary ones. A successor does not simply trust
the victims on record, which whoever can edit a pod could forge. It plans again under the same
laws, with those victims first.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple
from weakref import WeakKeyDictionary

from reconciler.controllers.base import Controller, OwnedTable
from reconciler.controllers.preemption.evictions import Evictor
from reconciler.controllers.writes import Write
from reconciler.model.pod import Pod
from reconciler.model.records import Preempting
from reconciler.model.resources import accumulate, describe, excess
from reconciler.scheduler.flavors import variants
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.scheduler.preemption import laws
from reconciler.scheduler.preemption.over_max import excess_of, victims_over_max
from reconciler.scheduler.preemption.search import Search
from reconciler.scheduler.preemption.victim_set import MAX_VICTIMS, VictimSet, leaving_pods
from reconciler.scheduler.preemption.victims import Harm, Unit, Victims, borrowers
from reconciler.scheduler.reservations import available, blocking, rooms_of
from reconciler.scheduler.verdict import Fits, does_it_fit
from reconciler.state.backlog import Ask, Line, Owner, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import Preemption
from reconciler.state.reports import Notice
from reconciler.state.reservations import Reservation, Rooms
from reconciler.state.trial import Trial

MAX_PREEMPTORS = 128
RECORD_SECONDS = 3600.0
_FRESH_SECONDS = 0.2  # a plan is not questioned before its evictions have had a chance
_RETRY_SECONDS_PER_LINE, _RETRY_SECONDS_PER_POD = 0.02, 0.002  # so that retries cost about 1%


class Borrowers(NamedTuple):
    """The opportunistic pods that a reservation waits for."""

    owner: Owner


class Chore(Enum):
    RETRY = auto()  # the searches that have failed, because something has changed


class PreemptionController(Controller[Line | Borrowers | Chore | str]):
    """A Line is a parked one, and a str the path of a queue whose max is enforced."""

    name = "preemption"

    def __init__(
        self,
        state: LeaderState,
        table: OwnedTable[Owner, Preemption],
        failed: WeakKeyDictionary[Line, str],
    ) -> None:
        super().__init__()
        self._state, self._table, self._failed = state, table, failed
        self._over_max_since: dict[str, float] = {}
        self._awaiting_change: WeakKeyDictionary[Line, None] = WeakKeyDictionary()
        self._retry_at = 0.0
        self._victims: Victims | None = None
        self._evictor = Evictor(state, on_refusal=self._plan_again)
        self.senders = [self._evictor]
        state.backlog.parked.subscribe(self._parked)
        state.backlog.withdrawn.subscribe(
            lambda owner: self._end(owner) if table.get(owner) else None
        )
        state.cache.changes.config.subscribe(self._mark_queues)
        state.cache.changes.ledger.subscribe(lambda old, new: self._changed())
        state.cache.changes.node.subscribe(lambda name, replaced: self._changed())
        state.cache.changes.protection.subscribe(self._changed)
        state.seats.filled.subscribe(lambda seat, pod: self._changed())
        state.reservations.changed.subscribe(self._reservation_changed)
        self._mark_queues()

    def reconcile(self, key: Line | Borrowers | Chore | str, now: float) -> Sequence[Write]:
        if key is Chore.RETRY:
            for line in list(self._awaiting_change):
                self.due.mark(line)
            self._awaiting_change.clear()
        elif isinstance(key, Borrowers):
            self._evict_borrowers(key, now)
        elif isinstance(key, str):
            self._enforce_max(key, now)
        elif key.parked and key.asks:
            self._reclaim(key, now)
        return ()

    def _reclaim(self, line: Line, now: float) -> None:
        state, ask = self._state, line.head
        current, retry = self._table.get(ask.owner), state.cache.tuning.preemption_retry_seconds
        if current is not None and self._still_holds(ask, current, now):
            self.due.mark_at(line, now + retry)
            return
        resuming = current is not None or ask.tier is Tier.PREEMPTOR
        if current is not None:
            self._evictor.call_off(current)
            self._victims = None
        if laws.never(state, ask) is None and (resuming or line not in self._awaiting_change):
            if not resuming and now < laws.earliest(ask):
                self.due.mark_at(line, laws.earliest(ask))
            elif cause := self._preempt_on_some_model(ask, now):
                self._note_failure(line, cause, now)
            else:
                self._failed.pop(line, None)
                self.due.mark_at(ask.line or line, now + retry)
                return
        if resuming:
            self._end(ask.owner)

    def _note_failure(self, line: Line, cause: str, now: float) -> None:
        """The search is not repeated until something has changed."""
        cache, self._failed[line], self._awaiting_change[line] = self._state.cache, cause, None
        work = len(self._awaiting_change) * _RETRY_SECONDS_PER_LINE
        work += len(cache.ledger.entries) * _RETRY_SECONDS_PER_POD
        self._retry_at = now + max(cache.tuning.preemption_retry_seconds, work)
        if self._victims is not None and self._victims.stand_until < math.inf:
            self.due.mark_at(Chore.RETRY, max(self._victims.stand_until, self._retry_at))

    def _preempt_on_some_model(self, ask: Ask, now: float) -> str | None:
        causes = []
        for each in variants(self._state.cache, ask):
            if not (cause := laws.not_now(self._state, each) or self._preempt(each, now)):
                return None
            causes.append(cause)
        return causes[0]

    def _preempt(self, ask: Ask, now: float) -> str | None:
        """Returns why not, if there is no plan."""
        state = self._state
        if len(self._table) >= MAX_PREEMPTORS and not self._table.get(ask.owner):
            return f"{MAX_PREEMPTORS} other preemptions are under way"
        held = [] if ask.own_tier is Tier.DAEMON else _plans(state, ask)
        ordinary = [each for each in blocking(state, ask, now) if each not in held]
        if ordinary and _needs_no_victim(
            state, ask, held, leaving_pods(state.cache, self._evictor.condemned(), now)
        ):
            held += ordinary
        state.tally["victim searches"] += 1
        wanted = laws.wanted_by(state.cache, ask, available(state.cache, ask, held))
        if self._victims is None or now >= self._victims.stand_until:
            self._victims = Victims(state, self._evictor.spared(now), now)
        with VictimSet(state.cache, wanted, self._evictor.condemned(), now) as trial:
            reach_of = laws.reach_of(state, ask)
            units, count = self._victims.within(reach_of, ask.app, trial.leaving, trial.may_take)
            recorded = _recorded(ask, units)
            chosen = Search(state, ask, trial, recorded, held).run()
            taken = list(trial.taken)
        if chosen is None:
            protected = "".join(
                f"; some are protected by {each}" for each in sorted(trial.refusals)
            )
            return (
                f"evicting any of the {count} pods that it may preempt would not make room"
                + protected
            )
        pods = [pod for unit in taken for pod in unit.pods]
        if len(pods) > MAX_VICTIMS:
            return f"it would need {len(pods)} victims, and the limit is {MAX_VICTIMS}"
        lead, queue = ask.lead, ask.app.account.queue
        cause = f"for {_name(ask)} in queue {queue.path}, {_ground(ask, taken)}"
        rooms = rooms_of(state.cache.nodes, ask.occupants, chosen)
        self._table.set(ask.owner, self._begin(taken, cause, now, lead, rooms))
        if taken:
            queues = ", ".join(sorted({unit.app.account.queue.path for unit in taken}))
            names = (
                ", ".join(f"{pod.namespace}/{pod.name}" for pod in pods[:10]) or "only placeholders"
            )
            note = (
                f"Preempting {len(pods)} pod(s) of {queues} to get {describe(ask.requests)} "
                f"{cause}: {names}"
            )
            state.reports.notify(Notice(lead, "Preempting", "Preempting", note), now)
        return None

    def _evict_borrowers(self, key: Borrowers, now: float) -> None:
        state, held = self._state, self._state.reservations.get(key.owner)
        if held is None or not held.borrowers or switched_off(state.cache):
            return
        with VictimSet(state.cache, laws.Wanted(set()), self._evictor.condemned(), now) as trial:
            units = borrowers(state, held.borrowers, trial.leaving, self._evictor.spared(now), now)
            ready = now if len(held.borrowers) == len(held.awaited) else math.inf
            if units and held.proven and held.start is not None:  # they have to be gone by then
                ready = min(
                    ready, held.start - max(pod.grace for unit in units for pod in unit.pods)
                )
            taken = [unit for unit in units if now >= ready and trial.take(unit)]
        if taken:
            self._begin(
                taken,
                f"as opportunistic, for {_name(held.ask)}, whose reserved room it used",
                now,
                None,
                {},
            )
        self.due.mark_at(
            key, ready if ready > now else now + state.cache.tuning.preemption_retry_seconds
        )

    def _enforce_max(self, path: str, now: float) -> None:
        state, since, evictor = self._state, self._over_max_since, self._evictor
        tree = state.cache.apps.tree
        queue = tree.queues.get(path)
        delay = queue.spec.properties.quota_preemption_delay if queue else 0
        if queue is None or not (delay and tree.partition.quota_preemption_enabled):
            since.pop(path, None)
            return
        # A resize can pass the max too, with no change of config.
        self.due.mark_at(path, now + state.cache.tuning.preemption_retry_seconds)
        if not excess_of(queue):
            since.pop(path, None)
        elif now < (due := since.setdefault(path, now) + delay):
            self.due.mark_at(path, due)
        elif not switched_off(state.cache) and (
            units := victims_over_max(state, queue, evictor.condemned(), evictor.spared(now), now)
        ):
            cause = f"because queue {path} is over its max by {describe(excess_of(queue))}"
            self._begin(units, cause, now, None, {})

    def _begin(
        self, units: list[Unit], cause: str, now: float, lead: Pod | None, rooms: Rooms
    ) -> Preemption:
        state, preemption = self._state, Preemption(_record_of(units, now), cause, now, lead, rooms)
        for unit in units:
            state.victim_chosen.emit(unit.app)
            for seat in unit.seats:  # placeholders are ours to delete: their gang waits again
                state.seats.release(seat, "preempted")
            if unit.harm is Harm.PLACEHOLDERS and (pod := unit.app.originator) is not None:
                note = f"The gang's {len(unit.seats)} held slots were preempted {cause}"
                state.reports.notify(Notice(pod, "Preempted", "Preempting", note, True), now)
        self._evictor.begin(preemption)
        self._victims = None
        return preemption

    def _end(self, owner: Owner) -> None:
        if (preemption := self._table.get(owner)) is not None:
            self._evictor.call_off(preemption)
        self._table.set(owner, None)

    def _still_holds(self, ask: Ask, preemption: Preemption, now: float) -> bool:
        """Whether waiting is all that the plan still needs."""
        state, cache = self._state, self._state.cache
        if not self._evictor.is_wanted(preemption) or switched_off(state.cache):
            return False
        if now < preemption.planned + _FRESH_SECONDS:
            return True
        leaving = leaving_pods(cache, self._evictor.condemned(), now)
        victims = (uid for unit in preemption.record.victims for uid in unit)
        awaited = any(uid in leaving and uid in cache.ledger.entries for uid in victims)
        ahead = [each for each in _plans(state, ask) if each.ask.rank < ask.rank]
        for node, room in preemption.rooms.items():
            if cache.nodes.get(node) is None:
                return False
            coming = cache.nodes.amounts(cache.nodes.free, cache.nodes.columns[node])
            for key in leaving.intersection(cache.ledger.on_node.get(node, ())):
                accumulate(coming, cache.ledger.entries[key].requests)
                awaited = True
            for other in ahead:
                accumulate(coming, other.rooms.get(node, {}), -1)
            if excess(room, coming):
                return False
        # With nobody left to wait for, it is looked at afresh, but not at every turn.
        return awaited or now < preemption.planned + cache.tuning.preemption_retry_seconds

    def _changed(self) -> None:
        self._victims = None
        if self._awaiting_change:
            self.due.mark_at(Chore.RETRY, self._retry_at)

    def _reservation_changed(
        self, owner: Owner, old: Reservation | None, new: Reservation | None
    ) -> None:
        if new is not None and new.borrowers:
            self.due.mark(Borrowers(owner))
        elif old is not None and new is None:
            self._changed()

    def _parked(self, line: Line) -> None:
        if line.tier is not Tier.QUEUED or laws.never(self._state, line.head) is None:
            self.due.mark(line)

    def _plan_again(self, lead: Pod) -> None:
        for owner in (lead.uid, self._state.cache.apps.of_pod.get(lead.uid, "")):
            if (ask := self._state.backlog.asks.get(owner)) is not None and ask.line is not None:
                self._victims = None
                self.due.mark(ask.line)

    def _mark_queues(self) -> None:
        self._victims = None
        for path, spec in self._state.cache.apps.tree.partition.queues.items():
            if spec.max and spec.properties.quota_preemption_delay:
                self.due.mark(path)


def _record_of(units: Iterable[Unit], now: float) -> Preempting:
    victims = [
        [pod.uid for pod in unit.pods] + [s.placeholder for s in unit.seats if s.placeholder]
        for unit in units
    ]
    return Preempting(victims=victims, until=round(now + RECORD_SECONDS))


def _name(ask: Ask) -> str:
    return f"gang {ask.app.name}" if ask.is_gang else f"pod {ask.lead.namespace}/{ask.lead.name}"


def _ground(ask: Ask, taken: list[Unit]) -> str:
    if ask.own_tier is Tier.DAEMON:
        return "which must run on this node"
    if all(unit.app.account.queue is ask.app.account.queue for unit in taken):
        return f"which has a higher priority ({ask.priority})"
    return "which is under its guarantee"


def _plans(state: LeaderState, ask: Ask) -> list[Reservation]:
    """The reservations that a preemptor does not override."""
    return [each for each in state.reservations.concerning(ask) if each.ask.tier <= Tier.PREEMPTOR]


def _needs_no_victim(
    state: LeaderState, ask: Ask, plans: list[Reservation], leaving: set[Hashable]
) -> bool:
    """Then only a reservation is in its way, and a guarantee is no way past one."""
    with Trial(state.cache.ledger, without=leaving):
        room = available(state.cache, ask, plans)
        return isinstance(does_it_fit(state.cache, ask, room), Fits)


def _recorded(ask: Ask, units: list[Unit]) -> list[Unit]:
    """With the victims that an earlier leader chose first."""
    if (record := ask.lead.ours.preempting) is None:
        return units
    listed = {uid for unit in record.victims for uid in unit}
    chosen = (bool(unit.pods) and all(pod.uid in listed for pod in unit.pods) for unit in units)
    return [
        replace(unit, recorded=True) if each else unit
        for unit, each in zip(units, chosen, strict=True)
    ]
