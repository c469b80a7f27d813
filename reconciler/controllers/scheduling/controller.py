"""The scheduling controller: the only one that grants new capacity.

Nothing is awaited between a decision and its entry in the ledger. Nothing is granted while a
controller that it defers to has a key in its work queue, so gangs that have begun have asked for
their allocations, and refused work has reserved, before other work can be given that capacity, also
right after a takeover.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice

from reconciler.controllers.base import Controller
from reconciler.controllers.filing import precedence
from reconciler.controllers.scheduling import reporting
from reconciler.controllers.scheduling.deference import Deference
from reconciler.controllers.scheduling.net import NET_SECONDS, Net
from reconciler.controllers.scheduling.rescue import rescue
from reconciler.controllers.scheduling.waking import Waker
from reconciler.controllers.writes import Write
from reconciler.model.wait_reasons import SCHEDULER_ERROR
from reconciler.scheduler import order, reasons
from reconciler.scheduler.decide import Assign, Wait, decide
from reconciler.scheduler.durations import wait_kind
from reconciler.scheduler.reservations import Passing, untried_holders
from reconciler.scheduler.verdict import NoCapacity, OverQuota
from reconciler.state.allocations import Allocation
from reconciler.state.backlog import Ask, EquivalenceClass, Owner, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.queues import QuotaUsage
from reconciler.state.reports import WaitReason

# What visits every unschedulable class is done less often the more there are.
_DEMAND_SECONDS, _DEMAND_SECONDS_PER_CLASS, _REVISION_SECONDS_PER_CLASS = 0.25, 0.002, 0.02
_DEMAND_CLASSES_PER_STEP = 1000
_FEW_CLASSES, _RETRY_SECONDS_PER_CLASS = 64, 0.05
_RECHECK_SECONDS, _RECHECK_SECONDS_PER_CLASS = 5.0, 0.5
_FAULT = WaitReason(SCHEDULER_ERROR, "The scheduler has met a bug", "1 try failed; see its log")


class Chore(Enum):
    REFILE = auto()
    OFFER = auto()
    SORT = auto()
    WAKE_FOR_NEIGHBOURS = auto()
    WAKE_ALL = auto()  # a change of nodes can change reasons, and what is worth reserving
    REPORT = auto()
    APPORTION_DEMAND = auto()
    GO_ON_APPORTIONING = auto()
    RECHECK_DOMAINS = auto()  # capacity has been taken, so a domain may not be all that is lacking
    NET = auto()  # try all that is unschedulable, in case a hint was missed
    PICK = auto()  # enqueued to have the backlog looked at


class SchedulingController(Controller[EquivalenceClass | Chore]):
    name = "scheduling"

    def __init__(self, state: LeaderState, deference: Deference, *, net: bool = True) -> None:
        """With `net`, retry all classes now and then. That would be most of a simulation's work."""
        super().__init__()
        self._state, self._backlog, self._deference = state, state.backlog, deference
        self._waker = Waker(state, self._look)
        self._selector_epoch = state.cache.topology.selector_epoch
        self._distinguished_by = state.cache.topology.distinguished_by
        self._net = Net(state, self._waker.unschedulable) if net else None
        self._unreported: dict[EquivalenceClass, None] = {}
        # Unschedulable on nodes, under some limit.
        self._sharing_quota: dict[EquivalenceClass, None] = {}
        self._apportioned = 0.0
        self._apportioning: Iterator[EquivalenceClass] = iter(())
        self._nodes_changed = self._waking_all = False
        deference.ended.subscribe(self._look)
        state.backlog.filed.subscribe(self._filed)
        state.backlog.withdrawn.subscribe(self._withdrawn)
        state.backlog.activated.subscribe(lambda eq_class: self._sharing_quota.pop(eq_class, None))
        state.cache.changes.ledger.subscribe(self._ledger_changed)
        state.cache.changes.node.subscribe(self._node_changed)
        state.reservations.changed.subscribe(lambda owner, old, new: self._rank(owner))
        state.preemptions.changed.subscribe(lambda owner, old, new: self._rank(owner, wake=not new))

    def next_key(self, now: float) -> EquivalenceClass | Chore | None:
        if self._deference.must_wait(now):
            return None
        if self._selector_epoch != self._state.cache.topology.selector_epoch:
            return Chore.REFILE
        if self._nodes_changed:
            return Chore.WAKE_ALL
        if self._waker.must_offer:
            return Chore.OFFER
        if self._waker.neighbours_may_help:
            return Chore.WAKE_FOR_NEIGHBOURS
        if self._backlog.has_much_to_sort:
            return Chore.SORT
        if eq_class := order.next_to_try(self._state):
            return eq_class
        if self._waker.neighbours_changed:  # which can only change their reasons
            return Chore.WAKE_FOR_NEIGHBOURS
        return Chore.REPORT if self._unreported else self.work_queue.pop(now)

    @property
    def next_deadline(self) -> float | None:
        return self._deference.until or self.work_queue.next_deadline

    def reconcile(self, key: EquivalenceClass | Chore, now: float) -> Sequence[Write]:
        match key:
            case EquivalenceClass() if key.asks and not key.is_set_aside:
                self._try(self._yet_to_restore(key.head, now) or key, now)
            case EquivalenceClass():
                self._backlog.wake(key)
            case Chore.REFILE:
                self._refile()
            case Chore.NET if self._net:
                self.work_queue.enqueue_at(key, self._net.cast(now, counts=not self._waking_all))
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
                for eq_class in self._waker.unschedulable.classes[::-1]:
                    self._backlog.wake(eq_class)
            case Chore.REPORT:
                self._report(self._unreported.popitem()[0])
            case Chore.APPORTION_DEMAND:
                classes, self._apportioned = self._sharing_quota, now
                self._apportioning = reporting.apportion_demand(self._state.cache, classes)
                self._apportion_some()
            case Chore.GO_ON_APPORTIONING:
                self._apportion_some()
        return ()

    def set_aside(self, key: EquivalenceClass | Chore, until: float) -> None:
        if isinstance(key, EquivalenceClass) and key.asks:
            self._set_unschedulable(key, _FAULT)
        super().set_aside(key if isinstance(key, EquivalenceClass) else Chore.WAKE_ALL, until)

    def _yet_to_restore(self, ask: Ask, now: float) -> EquivalenceClass | None:
        """Return a class that has to get its reservation back before a preemptor is tried.

        After a failover the preemptor is first, but has no right to what earlier work of its own
        leaf had gathered. Such work that fits must still wait: the victims may have made the room.
        """
        state = self._state
        if ask.tier is not Tier.PREEMPTOR or state.preemptions.get(ask.owner):
            return None
        untried = (each.head for each in self._backlog.ahead() if each.wait is None)
        return self._first_to_wait(
            (each for each in untried if each.restored and order.is_earlier_in_leaf(each, ask)), now
        )

    def _first_to_wait(self, asks: Iterable[Ask], now: float) -> EquivalenceClass | None:
        """Return the class of the first of these requests that does not fit."""
        waiting = (each for each in asks if isinstance(decide(self._state, each, now), Wait))
        return next((each.eq_class for each in waiting), None)

    def _try(self, eq_class: EquivalenceClass, now: float) -> None:
        """Grant the class's head its capacity, or make the class unschedulable with the reason."""
        state, ask = self._state, eq_class.head
        state.tally["tries"] += 1
        self._backlog.wake(eq_class)
        self._waker.note_try()
        match decision := decide(state, ask, now, diagnose=True):
            case Assign() if overtaker := order.overtaker_of(self._backlog, eq_class):
                self._try(overtaker, now)  # only a holder that fits has a turn to give up
            case Assign(plan) if holder := self._first_to_wait(
                untried_holders(state, ask, plan, now), now
            ):
                self._try(holder, now)  # which puts its reservation in force
            case Assign():
                self._grant(ask, decision, now)
            case Wait(OverQuota(short)):
                quotas = dict.fromkeys(each.quota for each in short)
                self._set_unschedulable(eq_class, reasons.in_words(state, ask, decision), *quotas)
                self._waker.note_unschedulable(eq_class, None)
            case Wait(NoCapacity() as verdict):
                if not (ask.tier is Tier.BEGUN and rescue(state, ask, now)):
                    self._wait_for_nodes(eq_class, verdict, reasons.in_words(state, ask, decision))

    def _grant(self, ask: Ask, decision: Assign, now: float) -> None:
        state, names, (chosen, grounds) = self._state, self._state.cache.nodes.names, decision
        if ask.wait is not None:
            state.recent_waits.note(wait_kind(state.cache, ask), now - ask.lead.waiting_since)
        self._backlog.withdraw(ask.owner)
        for need, column in zip(ask.needs, chosen.columns, strict=True):
            assert column is not None
            allocation = Allocation(ask.app, names[column], need.occupant, now, need.group)
            if grounds:
                allocation.backfilled, allocation.borrowed = (
                    Passing.BACKFILL in grounds,
                    Passing.OPPORTUNISTIC in grounds,
                )
            state.allocations.grant(allocation)
        if isinstance(ask.owner, str):
            state.reports.clear(ask.owner)

    def _wait_for_nodes(
        self, eq_class: EquivalenceClass, verdict: NoCapacity, wait: WaitReason
    ) -> None:
        ask = eq_class.head
        if ask.minds_one_slot and verdict.plan.placed and not ask.some_slot_fits:
            ask.some_slot_fits = True
            self._backlog.reported.emit(ask)
        self._set_unschedulable(eq_class, wait)
        hardest = ask.needs[verdict.plan.columns.index(None)].occupant.shape
        self._waker.note_unschedulable(eq_class, hardest, lacks_a_domain=verdict.fits_scattered)

    def _set_unschedulable(
        self, eq_class: EquivalenceClass, wait: WaitReason, *quotas: QuotaUsage
    ) -> None:
        self._backlog.set_unschedulable(eq_class, quotas)
        if self._net:
            self.work_queue.enqueue_at(Chore.NET, self._state.cache.now + NET_SECONDS)
        is_new = eq_class.head.wait is None or eq_class.asks[-1].wait is None
        is_news = is_new or bool(eq_class.wait and eq_class.wait.reason != wait.reason)
        eq_class.wait, eq_class.unreported[eq_class.head] = wait, None
        if not quotas and eq_class.head.app.account.limited:
            self._sharing_quota[eq_class] = None
            self._demand_changed(is_news=is_news)
        else:
            reporting.divide(eq_class, len(eq_class.asks))
            self._report(eq_class)

    def _refile(self) -> None:
        """File afresh the requests that a newly seen selector distinguishes from their equals."""
        topology, (known, had_namespaces) = self._state.cache.topology, self._distinguished_by
        keys, has_namespaces = self._distinguished_by = topology.distinguished_by
        self._selector_epoch, new = topology.selector_epoch, keys ^ known
        for owner, ask in list(self._backlog.asks.items()):
            labelled = (not new.isdisjoint(need.occupant.labels) for need in ask.needs)
            if has_namespaces != had_namespaces or any(labelled):
                self._backlog.outdate(owner)

    def _apportion_some(self) -> None:
        classes = list(islice(self._apportioning, _DEMAND_CLASSES_PER_STEP))
        self._unreported.update((eq_class, None) for eq_class in classes if eq_class.unreported)
        if len(classes) == _DEMAND_CLASSES_PER_STEP:
            self.work_queue.enqueue(Chore.GO_ON_APPORTIONING)

    def _report(self, eq_class: EquivalenceClass) -> None:
        if eq_class.unschedulable:
            reporting.report_some(self._state, eq_class)
            if eq_class.unreported:
                self._unreported[eq_class] = None

    def _look(self) -> None:
        self.work_queue.enqueue(Chore.PICK)

    def _demand_changed(self, *, is_news: bool = False) -> None:
        """Enqueue the division of quota among waiting pods, sooner if some have no reason yet."""
        if classes := len(self._sharing_quota):
            pause = classes * (
                _DEMAND_SECONDS_PER_CLASS if is_news else _REVISION_SECONDS_PER_CLASS
            )
            self.work_queue.enqueue_at(
                Chore.APPORTION_DEMAND, self._apportioned + max(_DEMAND_SECONDS, pause)
            )

    def _filed(self, ask: Ask) -> None:
        if ask.eq_class in self._sharing_quota:
            self._demand_changed(is_news=True)
        elif ask.eq_class is not None and ask.eq_class.unschedulable and ask.eq_class.unreported:
            self._unreported[ask.eq_class] = None
        self._look()

    def _withdrawn(self, owner: Owner) -> None:
        self._look()
        self._demand_changed()

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if app := (new and new.app) or (old and old.app):
            self._backlog.usage_changed(app)
            self._demand_changed()
        if new is not None and (classes := len(self._waker.lacking_a_domain)):
            pause = _RECHECK_SECONDS + classes * _RECHECK_SECONDS_PER_CLASS
            self.work_queue.enqueue_at(Chore.RECHECK_DOMAINS, self._state.cache.now + pause)

    def _node_changed(self, name: str, replaced: bool) -> None:
        if (classes := len(self._waker.unschedulable.classes)) > _FEW_CLASSES:
            self._waking_all = True
            self.work_queue.enqueue_at(
                Chore.WAKE_ALL, self._state.cache.now + classes * _RETRY_SECONDS_PER_CLASS
            )
        elif classes:
            self._nodes_changed = True
            self._look()

    def _rank(self, owner: Owner, wake: bool = False) -> None:
        ask = self._backlog.asks.get(owner)
        if ask is not None and (wake or ask.tier is not precedence(self._state, ask)):
            self._backlog.move(ask, precedence(self._state, ask))
            if wake and ask.eq_class is not None:
                self._backlog.wake(ask.eq_class)
            self._filed(ask)
