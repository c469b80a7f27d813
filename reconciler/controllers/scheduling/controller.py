"""The scheduling controller: the only one that grants room.

Nothing is awaited between a decision and its entry in the ledger. Nothing is granted while a
controller that it defers to has a key due, so gangs that have begun have asked for their seats, and
refused work has reserved, before other work can be given that room, also right after a takeover.
"""

from collections.abc import Sequence
from enum import Enum, auto

from reconciler.controllers.base import Controller
from reconciler.controllers.filing import precedence
from reconciler.controllers.scheduling import telling
from reconciler.controllers.scheduling.deference import Deference
from reconciler.controllers.scheduling.rescue import rescue
from reconciler.controllers.scheduling.waking import Waker
from reconciler.controllers.writes import Write
from reconciler.policy import fit, reservations, waits
from reconciler.policy.plan import Plan
from reconciler.policy.verdict import Fits, NoRoom, OverQuota, does_it_fit
from reconciler.state.backlog import Ask, Line, Owner, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.queues import Meter
from reconciler.state.reports import Wait
from reconciler.state.seats import Seat

_DEMAND_SECONDS = 0.25
_FAULT = Wait("SchedulerError", "The scheduler has met a bug", "1 try failed; see its log")


class Chore(Enum):
    REFILE = auto()
    WAKE_FOR_ROOM = auto()
    WAKE_FOR_NEIGHBOURS = auto()
    TELL = auto()
    APPORTION_DEMAND = auto()
    PICK = auto()  # marked to have the backlog looked at


class SchedulingController(Controller[Line | Chore]):
    name = "scheduling"

    def __init__(self, state: LeaderState, deference: Deference) -> None:
        super().__init__()
        self._state, self._backlog, self._deference = state, state.backlog, deference
        self._waker = Waker(state, self._look)
        self._selector_epoch = state.cache.topology.selector_epoch
        self._untold: dict[Line, None] = {}
        self._demand_due = 0.0  # when it may next be worked out which pods ask for nodes
        deference.ended.subscribe(self._look)
        state.backlog.filed.subscribe(self._filed)
        state.backlog.withdrawn.subscribe(self._withdrawn)
        state.cache.changes.ledger.subscribe(self._ledger_changed)
        state.reservations.changed.subscribe(lambda owner, old, new: self._rank(owner))
        state.preemptions.changed.subscribe(lambda owner, old, new: self._rank(owner, wake=not new))

    def next_key(self, now: float) -> Line | Chore | None:
        if self._deference.must_wait(now):
            return None
        if self._selector_epoch != self._state.cache.topology.selector_epoch:
            return Chore.REFILE
        if self._waker.room_changed:
            return Chore.WAKE_FOR_ROOM
        if line := self._backlog.pick(self._state.cache.apps.tree.root):
            return line
        if self._waker.neighbours_changed:
            return Chore.WAKE_FOR_NEIGHBOURS
        return Chore.TELL if self._untold else self.due.pop(now)

    @property
    def next_deadline(self) -> float | None:
        return self._deference.until or self.due.next_deadline

    def reconcile(self, key: Line | Chore, now: float) -> Sequence[Write]:
        match key:
            case Line(parked=False) if key.asks:
                self._try(key, now)
            case Line():
                self._backlog.wake(key)
            case Chore.REFILE:
                self._selector_epoch = self._state.cache.topology.selector_epoch
                for owner in list(self._backlog.asks):
                    self._backlog.outdate(owner)
            case Chore.WAKE_FOR_ROOM:
                self._waker.wake_for_room()
            case Chore.WAKE_FOR_NEIGHBOURS:
                self._waker.wake_for_neighbours()
            case Chore.TELL:
                self._tell(self._untold.popitem()[0])
            case Chore.APPORTION_DEMAND:
                self._demand_due = now + _DEMAND_SECONDS
                telling.apportion_demand(self._state)
        return ()

    def set_aside(self, key: Line | Chore, until: float) -> None:
        if isinstance(key, Line) and key.asks:
            key.shapes = ()
            self._park(key, _FAULT)
        super().set_aside(key if isinstance(key, Line) else Chore.REFILE, until)

    def _try(self, line: Line, now: float) -> None:
        """Grant the line's head its room, or park the line with the reason."""
        state, ask = self._state, line.head
        state.tally["tries"] += 1
        available = reservations.available(state.cache, ask, reservations.blocking(state, ask))
        match verdict := does_it_fit(state.cache, ask.app, ask.occupants, ask.requests, available):
            case Fits(plan):
                self._grant(ask, plan, now)
            case OverQuota(short):
                self._park(line, short[0].wait, *dict.fromkeys(each.meter for each in short))
            case NoRoom():
                if not (ask.tier is Tier.BEGUN and rescue(state, ask, now)):
                    self._park_on_nodes(line, verdict)

    def _grant(self, ask: Ask, chosen: Plan, now: float) -> None:
        self._backlog.withdraw(ask.owner)
        names = self._state.cache.nodes.names
        for need, column in zip(ask.needs, chosen.columns, strict=True):
            assert column is not None
            self._state.seats.grant(Seat(ask.app, names[column], need.occupant, now, need.group))
        self._state.reports.clear(ask.owner if isinstance(ask.owner, str) else "")

    def _park_on_nodes(self, line: Line, verdict: NoRoom) -> None:
        ask, cache = line.head, self._state.cache
        if ask.is_gang and verdict.plan.placed and not ask.some_slot_fits:
            ask.some_slot_fits = True
            self._backlog.told.emit(ask)
        kinds = {fit.kind_of(cache, each): each for each in ask.occupants}.values()
        line.shapes = {each.shape for each in kinds}
        line.minds_neighbours = any(fit.changing_rules(cache, each) for each in kinds)
        self._park(line, waits.lacking_nodes(cache, ask, verdict))

    def _park(self, line: Line, wait: Wait, *meters: Meter) -> None:
        self._backlog.park(line, meters)
        telling.note_refusal(line, wait)
        self._tell(line)

    def _tell(self, line: Line) -> None:
        if not telling.tell_line(self._state, line):
            self._demand_changed()

    def _look(self) -> None:
        self.due.mark(Chore.PICK)

    def _demand_changed(self) -> None:
        self.due.mark_at(Chore.APPORTION_DEMAND, self._demand_due)

    def _filed(self, ask: Ask) -> None:
        if ask.line is not None and ask.line.parked:
            self._untold[ask.line] = None
        self._look()

    def _withdrawn(self, owner: Owner) -> None:
        self._look()
        self._demand_changed()

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if app := (new and new.app) or (old and old.app):
            self._backlog.usage_changed(app)
            self._demand_changed()

    def _rank(self, owner: Owner, wake: bool = False) -> None:
        if (ask := self._backlog.asks.get(owner)) is not None:
            self._backlog.move(ask, precedence(self._state, ask))
            if wake and ask.line is not None:
                self._backlog.wake(ask.line)
            self._filed(ask)
