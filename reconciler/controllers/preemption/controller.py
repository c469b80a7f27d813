"""The preemption controller: asks for plans as delays end, and has their victims evicted.

The capacity is kept by a reservation that ranks above ordinary ones. A successor does not simply
trust the victims on record, which whoever can edit a pod could forge. It plans again under the same
policy, with those victims first.

A search that finds nothing is repeated only after a change. The delay for a lowered max is kept in
memory, so a new leader starts it again.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from reconciler.controllers.base import Controller, OwnedTable
from reconciler.controllers.preemption.evictions import Evictor, record_of
from reconciler.controllers.preemption.patience import Patience
from reconciler.controllers.writes import Write
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.resources import describe
from reconciler.scheduler.decide import Wait, decide
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.scheduler.preemption import explain, policy
from reconciler.scheduler.preemption.opportunistic import clear_for
from reconciler.scheduler.preemption.outcomes import (
    BudgetDelay,
    Delayed,
    Ineligible,
    NoVictims,
    Preempt,
    Refusal,
)
from reconciler.scheduler.preemption.over_max import excess_of, victims_over_max
from reconciler.scheduler.preemption.plan import (
    Preemptor,
    awaits_its_capacity,
    eligible_flavors,
    is_resuming,
)
from reconciler.scheduler.preemption.victims import Candidates, Loss, VictimGroup
from reconciler.state.backlog import Ask, EquivalenceClass, Owner, Tier
from reconciler.state.commitments import AnyCommitment
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import Preemption
from reconciler.state.reports import Notice
from reconciler.state.reservations import Reservation

RECORD_SECONDS = 3600.0
_FRESH_SECONDS = 0.2  # a plan is not questioned before its evictions have had a chance
_RETRY_SECONDS_PER_CLASS, _RETRY_SECONDS_PER_POD = 0.02, 0.002  # so that retries cost about 1%
_REVIEW_SECONDS = 10.0


class Borrowers(NamedTuple):
    """The opportunistic pods that a reservation waits for."""

    owner: Owner


class Chore(Enum):
    RETRY = auto()  # the searches that have failed, because something has changed
    REVIEW = auto()  # which queues still wait for disruption budgets


class PreemptionController(Controller[EquivalenceClass | Borrowers | Chore | str]):
    """A key is an unschedulable class, or as a str the path of a queue whose max is enforced."""

    name = "preemption"

    def __init__(
        self,
        state: LeaderState,
        table: OwnedTable[Owner, Preemption],
        patience: Patience,
    ) -> None:
        super().__init__()
        self._state, self._table, self._patience = state, table, patience
        self._over_max_since: dict[str, float] = {}
        self._awaiting_change: WeakKeyDictionary[EquivalenceClass, None] = WeakKeyDictionary()
        self._awaiting_budgets: WeakKeyDictionary[EquivalenceClass, None] = WeakKeyDictionary()
        self._retry_at = 0.0
        self._known: Candidates | None = None
        self._evictor = Evictor(state, on_refusal=self._eviction_refused)
        self.senders = [self._evictor, patience]
        patience.begin_term(state.cache.now)
        state.backlog.unschedulable.subscribe(self._unschedulable)
        state.backlog.withdrawn.subscribe(
            lambda owner: self._end(owner) if table.get(owner) else None
        )
        state.cache.changes.config.subscribe(self._enqueue_queues)
        state.cache.changes.ledger.subscribe(lambda old, new: self._changed())
        state.cache.changes.node.subscribe(lambda name, replaced: self._changed())
        state.cache.changes.protection.subscribe(self._changed)
        state.allocations.filled.subscribe(lambda allocation, pod: self._changed())
        state.commitments.changed.subscribe(self._commitment_changed)
        self._enqueue_queues()
        if patience.since:
            self.work_queue.enqueue(Chore.REVIEW)

    def reconcile(
        self, key: EquivalenceClass | Borrowers | Chore | str, now: float
    ) -> Sequence[Write]:
        if key is Chore.RETRY:
            for eq_class in list(self._awaiting_change):
                self.work_queue.enqueue(eq_class)
            self._awaiting_change.clear()
        elif key is Chore.REVIEW:
            self._review_patience(now)
        elif isinstance(key, Borrowers):
            self._evict_borrowers(key, now)
        elif isinstance(key, str):
            self._enforce_max(key, now)
        elif key.unschedulable and key.asks:
            self._preempt_for(key, now)
        return ()

    def _candidates(self, now: float) -> Candidates:
        if self._known is None or now >= self._known.expires:
            underway = self._evictor.underway(now)._replace(blocked_since=self._patience.since)
            self._known = Candidates(self._state, underway, now)
        return self._known

    def _preempt_for(self, eq_class: EquivalenceClass, now: float) -> None:
        state, ask = self._state, eq_class.head
        current, retry = self._table.get(ask.owner), state.cache.tuning.preemption_retry_seconds
        if current is not None and self._is_still_valid(ask, current, now):
            self.work_queue.enqueue_at(eq_class, now + retry)
            return
        if not (resuming := is_resuming(state, ask)) and eq_class in self._awaiting_change:
            return
        if current is not None:
            self._call_off(current)
        self._awaiting_budgets.pop(eq_class, None)
        if (outcome := self._decide(ask, now)) is None:
            self.work_queue.enqueue_at(eq_class, now + retry)  # it keeps its turn until it is tried
            return
        state.tally["victim searches"] += isinstance(outcome, Preempt | NoVictims | BudgetDelay)
        if isinstance(outcome, Preempt):
            eq_class.no_victims = None
            self._apply(outcome, now)
            self.work_queue.enqueue_at(ask.eq_class or eq_class, now + retry)
            return
        if isinstance(outcome, Delayed):
            self.work_queue.enqueue_at(eq_class, outcome.until)
        elif not isinstance(outcome, Ineligible):
            self._wait_for_a_change(eq_class, outcome, now)
        if resuming:
            self._end(ask.owner)

    def _decide(self, ask: Ask, now: float) -> Preempt | Refusal | None:
        """Return the plan, or why there is none. None if the request fits as it is."""
        if not isinstance(flavors := eligible_flavors(self._state, ask, now), list):
            return flavors
        decision = decide(self._state, ask, now, preempt=Preemptor(flavors, self._candidates(now)))
        if isinstance(decision, Wait):
            return decision.no_preemption
        return decision if isinstance(decision, Preempt) else None

    def _wait_for_a_change(self, eq_class: EquivalenceClass, refusal: Refusal, now: float) -> None:
        cache, expires = self._state.cache, self._candidates(now).expires
        eq_class.no_victims, self._awaiting_change[eq_class] = refusal, None
        work = len(self._awaiting_change) * _RETRY_SECONDS_PER_CLASS
        work += len(cache.ledger.entries) * _RETRY_SECONDS_PER_POD
        self._retry_at = now + max(cache.tuning.preemption_retry_seconds, work)
        if isinstance(refusal, BudgetDelay):
            self._awaiting_budgets[eq_class], expires = None, min(expires, refusal.review_at)
            when = f"at {format_time(refusal.until)}"
            self._be_patient(eq_class.head, refusal.guarded, when, now)
        if expires < math.inf:
            self.work_queue.enqueue_at(Chore.RETRY, max(expires, self._retry_at))

    def _be_patient(self, ask: Ask, guarded: Sequence[Pod], when: str, now: float) -> None:
        """Run the budget patience of the ask's queue, and warn the pods that go when it is up."""
        path, notify = ask.app.account.queue.path, self._state.reports.notify
        self.work_queue.enqueue_at(Chore.REVIEW, now + _REVIEW_SECONDS)
        if unwarned := self._patience.run(path, guarded, now):
            note = f"Disruption budgets delay its reclaim. {len(guarded)} pod(s) go {when}"
            notify(Notice(ask.lead, "Preempting", "BudgetDelay", note, True), now)
        for pod in unwarned:
            note = (
                f"Queue {path} is under its guarantee, and needs this pod's room. "
                f"It will be preempted {when}, whatever disruption budgets allow"
            )
            notify(Notice(pod, "PreemptionPending", "BudgetDelay", note, True), now)

    def _review_patience(self, now: float) -> None:
        delayed = (eq_class.head for eq_class in self._awaiting_budgets if eq_class.asks)
        asks = (*delayed, *(each.ask for each in self._table if each.ask))
        self._patience.review({ask.app.account.queue.path for ask in asks}, now)
        if self._patience.since:
            self.work_queue.enqueue_at(Chore.REVIEW, now + _REVIEW_SECONDS)

    def _apply(self, plan: Preempt, now: float) -> None:
        ask, cause = plan.ask, partial(explain.cause_of, self._state.cache, plan)
        self._table.set(ask.owner, self._begin(plan.victims, cause, now, plan))
        if plan.victims:
            pods, reader = [pod for group in plan.victims for pod in group.pods], ask.lead.namespace
            queues = ", ".join(sorted({group.app.account.queue.path for group in plan.victims}))
            note = (
                f"Preempting {len(pods)} pod(s) of {queues} to get {describe(ask.requests)} "
                f"{cause(reader)}: {explain.names_of(pods, reader) or 'only placeholders'}"
            )
            self._state.reports.notify(Notice(ask.lead, "Preempting", "Preempting", note), now)

    def _evict_borrowers(self, key: Borrowers, now: float) -> None:
        state, reservation = self._state, self._state.reservations.get(key.owner)
        if reservation is None or not reservation.borrowers or switched_off(state.cache):
            return
        victims, not_before = clear_for(self._candidates(now), reservation, now)
        if victims:
            cause = "as opportunistic, for {}, whose reserved room it used".format
            name = partial(explain.name_of, state.cache, reservation.ask)
            self._begin(victims, lambda reader: cause(name(reader)), now)
        self.work_queue.enqueue_at(
            key, not_before or now + state.cache.tuning.preemption_retry_seconds
        )

    def _enforce_max(self, path: str, now: float) -> None:
        state, since, tree = self._state, self._over_max_since, self._state.cache.apps.tree
        queue = tree.queues.get(path)
        delay = queue.spec.properties.quota_preemption_delay if queue else 0
        if queue is None or not (delay and tree.partition.quota_preemption_enabled):
            since.pop(path, None)
            return
        # A resize can pass the max too, with no change of config.
        self.work_queue.enqueue_at(path, now + state.cache.tuning.preemption_retry_seconds)
        if not excess_of(queue):
            since.pop(path, None)
        elif now < (deadline := since.setdefault(path, now) + delay):
            self.work_queue.enqueue_at(path, deadline)
        elif not switched_off(state.cache) and (
            victims := victims_over_max(self._candidates(now), queue)
        ):
            cause = f"because queue {path} is over its max by {describe(excess_of(queue))}"
            self._begin(victims, lambda reader: cause, now)

    def _begin(
        self,
        groups: list[VictimGroup],
        cause: Callable[[str], str],
        now: float,
        plan: Preempt | None = None,
    ) -> Preemption:
        state = self._state
        uids = [
            [pod.uid for pod in each.pods]
            + [s.placeholder for s in each.allocations if s.placeholder]
            for each in groups
        ]
        record = record_of(uids, now + RECORD_SECONDS)
        preemptor = (plan.ask, plan.ask.lead, plan.capacities, plan.overdue) if plan else ()
        preemption = Preemption(uids, record, cause, now, *preemptor)
        for group in groups:
            if group.cost.loss is not Loss.GRACE:
                state.victim_chosen.emit(group.app)
            # Placeholders are ours to delete: their gang waits again.
            for allocation in group.allocations:
                state.allocations.release(allocation, "preempted")
            if group.cost.loss is Loss.PLACEHOLDERS and (pod := group.app.originator) is not None:
                note = f"The gang's {len(group.allocations)} held slots were preempted "
                note += cause(pod.namespace)
                state.reports.notify(Notice(pod, "Preempted", "Preempting", note, True), now)
        self._evictor.begin(preemption)
        self._known = None
        return preemption

    def _call_off(self, preemption: Preemption) -> None:
        self._evictor.call_off(preemption)
        self._known = None

    def _end(self, owner: Owner) -> None:
        if (preemption := self._table.get(owner)) is not None:
            self._call_off(preemption)
        self._table.set(owner, None)

    def _is_still_valid(self, ask: Ask, preemption: Preemption, now: float) -> bool:
        """Return whether waiting is all that the plan still needs."""
        cache, age = self._state.cache, now - preemption.planned
        if not self._evictor.is_wanted(preemption) or switched_off(cache):
            return False
        if age < _FRESH_SECONDS:
            return True
        awaits = awaits_its_capacity(self._candidates(now), ask, preemption)
        # With nobody left to wait for, it is looked at afresh, but not at every turn.
        return awaits is not None and (awaits or age < cache.tuning.preemption_retry_seconds)

    def _changed(self) -> None:
        self._known = None
        if self._awaiting_change:
            self.work_queue.enqueue_at(Chore.RETRY, self._retry_at)

    def _commitment_changed(
        self, owner: Hashable, old: AnyCommitment | None, new: AnyCommitment | None
    ) -> None:
        if isinstance(new, Reservation) and new.borrowers:
            self.work_queue.enqueue(Borrowers(new.holder.owner))
        elif old is not None and new is None:
            self._changed()

    def _unschedulable(self, eq_class: EquivalenceClass) -> None:
        if (
            eq_class.tier is not Tier.QUEUED
            or policy.ineligible(self._state, eq_class.head) is None
        ):
            self.work_queue.enqueue(eq_class)

    def _eviction_refused(self, preemption: Preemption, guarded: Pod | None, now: float) -> None:
        """Plan again after a refused eviction.

        A budget that appears only when its pods are chosen starts the clock like any other.
        """
        self._changed()
        ask = self._state.backlog.asks.get(preemption.ask.owner) if preemption.ask else None
        if ask is None or ask.eq_class is None:
            return
        self.work_queue.enqueue(ask.eq_class)
        app = guarded and self._state.cache.apps.of_pod.get(guarded.uid)
        if guarded and app and policy.may_wait_out(ask, app.account.queue):
            self._be_patient(ask, [guarded], "within preemption.budget-patience", now)

    def _enqueue_queues(self) -> None:
        self._changed()
        for path, spec in self._state.cache.apps.tree.partition.queues.items():
            if spec.max and spec.properties.quota_preemption_delay:
                self.work_queue.enqueue(path)
