"""The scheduling controller: the only one that grants new room.

Nothing is awaited between a decision and its entry in the ledger. Nothing is granted while a
controller that it defers to has a key due, so gangs that have begun have asked for their seats, and
refused work has reserved, before other work can be given that room, also right after a takeover.
"""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import islice

from reconciler.controllers.base import Controller
from reconciler.controllers.filing import precedence
from reconciler.controllers.scheduling import telling
from reconciler.controllers.scheduling.deference import Deference
from reconciler.controllers.scheduling.net import NET_SECONDS, Net
from reconciler.controllers.scheduling.rescue import rescue
from reconciler.controllers.scheduling.waking import Waker
from reconciler.controllers.writes import Write
from reconciler.scheduler import order, reasons
from reconciler.scheduler.decide import Assign, Wait, decide
from reconciler.scheduler.reservations import Passing
from reconciler.scheduler.verdict import NoRoom, OverQuota
from reconciler.state.backlog import Ask, Line, Owner, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.queues import Meter
from reconciler.state.reports import WaitReason
from reconciler.state.seats import Seat

# What visits every parked line is done less often the more there are.
_DEMAND_SECONDS, _DEMAND_SECONDS_PER_LINE, _REVISION_SECONDS_PER_LINE = 0.25, 0.002, 0.02
_DEMAND_LINES_PER_STEP = 1000
_FEW_LINES, _RETRY_SECONDS_PER_LINE = 64, 0.05
_RECHECK_SECONDS, _RECHECK_SECONDS_PER_LINE = 5.0, 0.5
_FAULT = WaitReason("SchedulerError", "The scheduler has met a bug", "1 try failed; see its log")


class Chore(Enum):
    REFILE = auto()
    OFFER = auto()
    SORT = auto()
    WAKE_FOR_NEIGHBOURS = auto()
    WAKE_ALL = auto()  # a change of nodes can change reasons, and what is worth reserving
    TELL = auto()
    APPORTION_DEMAND = auto()
    GO_ON_APPORTIONING = auto()
    RECHECK_DOMAINS = auto()  # capacity has been taken, so a domain may not be all that is lacking
    NET = auto()  # try all that is parked, in case the sieve has missed a change
    PICK = auto()  # marked to have the backlog looked at


class SchedulingController(Controller[Line | Chore]):
    name = "scheduling"

    def __init__(self, state: LeaderState, deference: Deference, *, net: bool = True) -> None:
        """A simulation goes without the `net`, which would be most of its work."""
        super().__init__()
        self._state, self._backlog, self._deference = state, state.backlog, deference
        self._waker = Waker(state, self._look)
        self._selector_epoch = state.cache.topology.selector_epoch
        self._told_apart_by = state.cache.topology.told_apart_by
        self._net = Net(state, self._waker.parked) if net else None
        self._untold: dict[Line, None] = {}
        self._sharing_quota: dict[Line, None] = {}  # parked on nodes, under some limit
        self._apportioned = 0.0
        self._apportioning: Iterator[Line] = iter(())
        self._nodes_changed = self._waking_all = False
        deference.ended.subscribe(self._look)
        state.backlog.filed.subscribe(self._filed)
        state.backlog.withdrawn.subscribe(self._withdrawn)
        state.backlog.unparked.subscribe(lambda line: self._sharing_quota.pop(line, None))
        state.cache.changes.ledger.subscribe(self._ledger_changed)
        state.cache.changes.node.subscribe(self._node_changed)
        state.reservations.changed.subscribe(lambda owner, old, new: self._rank(owner))
        state.preemptions.changed.subscribe(lambda owner, old, new: self._rank(owner, wake=not new))

    def next_key(self, now: float) -> Line | Chore | None:
        if self._deference.must_wait(now):
            return None
        if self._selector_epoch != self._state.cache.topology.selector_epoch:
            return Chore.REFILE
        if self._nodes_changed:
            return Chore.WAKE_ALL
        if self._waker.must_offer:
            return Chore.OFFER
        if self._backlog.has_much_to_sort:
            return Chore.SORT
        if line := order.next_to_try(self._state):
            return line
        if self._waker.neighbours_changed:
            return Chore.WAKE_FOR_NEIGHBOURS
        return Chore.TELL if self._untold else self.due.pop(now)

    @property
    def next_deadline(self) -> float | None:
        return self._deference.until or self.due.next_deadline

    def reconcile(self, key: Line | Chore, now: float) -> Sequence[Write]:
        match key:
            case Line() if key.asks and not key.is_set_aside:
                self._try(key, now)
            case Line():
                self._backlog.wake(key)
            case Chore.REFILE:
                self._refile()
            case Chore.NET if self._net:
                self.due.mark_at(key, self._net.cast(now, counts=not self._waking_all))
            case Chore.RECHECK_DOMAINS:
                self._waker.wake_those_lacking_a_domain()
            case Chore.OFFER:
                self._waker.offer(now)
            case Chore.SORT:
                self._backlog.sort_some()
            case Chore.WAKE_FOR_NEIGHBOURS:
                self._waker.wake_for_neighbours()
            case Chore.WAKE_ALL:
                self._nodes_changed = self._waking_all = False
                for line in self._waker.parked.lines[::-1]:
                    self._backlog.wake(line)
            case Chore.TELL:
                self._tell(self._untold.popitem()[0])
            case Chore.APPORTION_DEMAND:
                lines, self._apportioned = self._sharing_quota, now
                self._apportioning = telling.apportion_demand(self._state.cache, lines)
                self._apportion_some()
            case Chore.GO_ON_APPORTIONING:
                self._apportion_some()
        return ()

    def set_aside(self, key: Line | Chore, until: float) -> None:
        if isinstance(key, Line) and key.asks:
            self._park(key, _FAULT)
        super().set_aside(key if isinstance(key, Line) else Chore.WAKE_ALL, until)

    def _try(self, line: Line, now: float) -> None:
        """Grant the line's head its room, or park the line with the reason."""
        state, ask = self._state, line.head
        state.tally["tries"] += 1
        self._backlog.wake(line)
        self._waker.note_try()
        match decision := decide(state, ask, now, diagnose=True):
            case Assign() if overtaker := order.overtaker_of(self._backlog, line):
                self._try(overtaker, now)  # only a holder that fits has a turn to give up
            case Assign():
                self._grant(ask, decision, now)
            case Wait(OverQuota(short)):
                meters = dict.fromkeys(each.meter for each in short)
                self._park(line, reasons.in_words(state, ask, decision), *meters)
                self._waker.note_parked(line, None)
            case Wait(NoRoom() as verdict):
                if not (ask.tier is Tier.BEGUN and rescue(state, ask, now)):
                    self._park_on_nodes(line, verdict, reasons.in_words(state, ask, decision))

    def _grant(self, ask: Ask, decision: Assign, now: float) -> None:
        state, names, (chosen, grounds) = self._state, self._state.cache.nodes.names, decision
        self._backlog.withdraw(ask.owner)
        for need, column in zip(ask.needs, chosen.columns, strict=True):
            assert column is not None
            seat = Seat(ask.app, names[column], need.occupant, now, need.group)
            if grounds:
                seat.backfilled, seat.borrowed = (
                    Passing.BACKFILL in grounds,
                    Passing.OPPORTUNISTIC in grounds,
                )
            state.seats.grant(seat)
        if isinstance(ask.owner, str):
            state.reports.clear(ask.owner)

    def _park_on_nodes(self, line: Line, verdict: NoRoom, told: WaitReason) -> None:
        ask = line.head
        if ask.minds_one_slot and verdict.plan.placed and not ask.some_slot_fits:
            ask.some_slot_fits = True
            self._backlog.told.emit(ask)
        self._park(line, told)
        hardest = ask.needs[verdict.plan.columns.index(None)].occupant.shape
        self._waker.note_parked(line, hardest, lacks_a_domain=verdict.fits_scattered)

    def _park(self, line: Line, wait: WaitReason, *meters: Meter) -> None:
        self._backlog.park(line, meters)
        if self._net:
            self.due.mark_at(Chore.NET, self._state.cache.now + NET_SECONDS)
        is_new = line.head.wait is None or line.asks[-1].wait is None
        is_news = is_new or bool(line.wait and line.wait.reason != wait.reason)
        line.wait, line.untold[line.head] = wait, None
        if not meters and line.head.app.account.limited:
            self._sharing_quota[line] = None
            self._demand_changed(is_news=is_news)
        else:
            telling.divide(line, len(line.asks))
            self._tell(line)

    def _refile(self) -> None:
        """File afresh the requests that a newly seen selector can tell from their equals."""
        topology, (known, had_namespaces) = self._state.cache.topology, self._told_apart_by
        keys, has_namespaces = self._told_apart_by = topology.told_apart_by
        self._selector_epoch, new = topology.selector_epoch, keys ^ known
        for owner, ask in list(self._backlog.asks.items()):
            labelled = (not new.isdisjoint(need.occupant.labels) for need in ask.needs)
            if has_namespaces != had_namespaces or any(labelled):
                self._backlog.outdate(owner)

    def _refile_for_a_guess(self, user: str) -> None:
        """File afresh the requests of a user whose first run has just ended."""
        peers = self._backlog.peers.values()
        own = (each for each in peers if next(iter(each)).head.app.account.user.name == user)
        for ask in [ask for lines in own for line in lines for ask in line.asks]:
            if ask.duration.expected is None:
                self._backlog.outdate(ask.owner)

    def _apportion_some(self) -> None:
        lines = list(islice(self._apportioning, _DEMAND_LINES_PER_STEP))
        self._untold.update((line, None) for line in lines if line.untold)
        if len(lines) == _DEMAND_LINES_PER_STEP:
            self.due.mark(Chore.GO_ON_APPORTIONING)

    def _tell(self, line: Line) -> None:
        if line.parked:
            telling.tell_some(self._state, line)
            if line.untold:
                self._untold[line] = None

    def _look(self) -> None:
        self.due.mark(Chore.PICK)

    def _demand_changed(self, *, is_news: bool = False) -> None:
        """Pods that have been told nothing yet are not kept waiting as long as the others."""
        if lines := len(self._sharing_quota):
            pause = lines * (_DEMAND_SECONDS_PER_LINE if is_news else _REVISION_SECONDS_PER_LINE)
            self.due.mark_at(
                Chore.APPORTION_DEMAND, self._apportioned + max(_DEMAND_SECONDS, pause)
            )

    def _filed(self, ask: Ask) -> None:
        if ask.line in self._sharing_quota:
            self._demand_changed(is_news=True)
        elif ask.line is not None and ask.line.parked and ask.line.untold:
            self._untold[ask.line] = None
        self._look()

    def _withdrawn(self, owner: Owner) -> None:
        self._look()
        self._demand_changed()

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if app := (new and new.app) or (old and old.app):
            self._backlog.usage_changed(app)
            self._demand_changed()
            if app is (run_times := self._state.cache.run_times).first_of_its_user:
                run_times.first_of_its_user = None
                self._refile_for_a_guess(app.account.user.name)
        if new is not None and (lines := len(self._waker.lacking_a_domain)):
            pause = _RECHECK_SECONDS + lines * _RECHECK_SECONDS_PER_LINE
            self.due.mark_at(Chore.RECHECK_DOMAINS, self._state.cache.now + pause)

    def _node_changed(self, name: str, replaced: bool) -> None:
        if (lines := len(self._waker.parked.lines)) > _FEW_LINES:
            self._waking_all = True
            self.due.mark_at(
                Chore.WAKE_ALL, self._state.cache.now + lines * _RETRY_SECONDS_PER_LINE
            )
        elif lines:
            self._nodes_changed = True
            self._look()

    def _rank(self, owner: Owner, wake: bool = False) -> None:
        ask = self._backlog.asks.get(owner)
        if ask is not None and (wake or ask.tier is not precedence(self._state, ask)):
            self._backlog.move(ask, precedence(self._state, ask))
            if wake and ask.line is not None:
                self._backlog.wake(ask.line)
            self._filed(ask)
