"""The preemption controller: asks for plans as delays end, and has their victims evicted.

The capacity is kept by a reservation that ranks above ordinary ones. A successor does not simply
trust the victims on record, which whoever can edit a pod could forge. It plans again under the same
policy, with those victims first.

A search that finds nothing is repeated only after a change. The delay for a lowered max is kept in
memory, so a new leader starts it again.
"""

import math
from collections.abc import Hashable, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from reconciler.controllers.base import Controller
from reconciler.controllers.preemption.plans import Plans
from reconciler.controllers.writes import Write
from reconciler.model import events
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.resources import describe
from reconciler.scheduler.decide import Wait, decide
from reconciler.scheduler.moves.returning import is_party_to_a_move
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.scheduler.preemption import explain, policy
from reconciler.scheduler.preemption.opportunistic import clear_for
from reconciler.scheduler.preemption.outcomes import (
    BehindMoves,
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
    eligible_flavors,
    is_resuming,
)
from reconciler.state.backlog import Ask, EquivalenceClass, Owner, Tier
from reconciler.state.commitments import AnyCommitment
from reconciler.state.leader import LeaderState
from reconciler.state.moves import DestinationKey
from reconciler.state.preemptions import MOVED, Preemption
from reconciler.state.reports import Notice
from reconciler.state.reservations import Reservation

_RETRY_SECONDS_PER_CLASS, _RETRY_SECONDS_PER_POD = 0.02, 0.002  # so that retries cost about 1%
_REVIEW_SECONDS = 10.0
_REVOKING_SECONDS = 0.1


class Borrowers(NamedTuple):
    """The opportunistic pods that a reservation waits for."""

    owner: Owner


class Chore(Enum):
    RETRY = auto()  # the searches that have failed, because something has changed
    REVIEW = auto()  # which queues still wait for disruption budgets


class PreemptionController(Controller[EquivalenceClass | Borrowers | Chore | str]):
    """A key is an unschedulable class, or as a str the path of a queue whose max is enforced."""

    name = "preemption"

    def __init__(self, state: LeaderState, plans: Plans) -> None:
        super().__init__()
        self._state, self._plans, self._patience = state, plans, plans.patience
        self._over_max_since: dict[str, float] = {}
        self._awaiting_change: WeakKeyDictionary[EquivalenceClass, None] = WeakKeyDictionary()
        self._awaiting_budgets: WeakKeyDictionary[EquivalenceClass, None] = WeakKeyDictionary()
        self._retry_at = 0.0
        self.senders = [plans.evictor, plans.patience]
        plans.patience.begin_term(state.cache.now)
        plans.changed.subscribe(self._changed)
        plans.refused.subscribe(self._eviction_refused)
        state.backlog.unschedulable.subscribe(self._unschedulable)
        state.cache.changes.config.subscribe(self._enqueue_queues)
        state.commitments.changed.subscribe(self._commitment_changed)
        self._enqueue_queues()
        if plans.patience.since:
            self.work_queue.enqueue(Chore.REVIEW)

    def reconcile(
        self, key: EquivalenceClass | Borrowers | Chore | str, now: float
    ) -> Sequence[Write]:
        if key is Chore.RETRY:
            self._retry(now)
        elif key is Chore.REVIEW:
            self._review_patience(now)
        elif isinstance(key, Borrowers):
            self._evict_borrowers(key, now)
        elif isinstance(key, str):
            self._enforce_max(key, now)
        elif key.unschedulable and key.asks:
            self._preempt_for(key, now)
        return ()

    def _retry(self, now: float) -> None:
        self._put_off_retries(now)
        for eq_class in list(self._awaiting_change):
            if not (eq_class.asks and policy.is_still_past_guarantee(eq_class)):
                del self._awaiting_change[eq_class]
                self.work_queue.enqueue(eq_class)

    def _put_off_retries(self, now: float) -> None:
        cache = self._state.cache
        work = len(self._awaiting_change) * _RETRY_SECONDS_PER_CLASS
        work += len(cache.ledger.entries) * _RETRY_SECONDS_PER_POD
        self._retry_at = now + max(cache.tuning.preemption_retry_seconds, work)

    def _preempt_for(self, eq_class: EquivalenceClass, now: float) -> None:
        state, ask = self._state, eq_class.head
        current, retry = (
            state.preemptions.get(ask.owner),
            state.cache.tuning.preemption_retry_seconds,
        )
        if is_party_to_a_move(state, ask):
            return
        if current is not None and self._plans.is_still_valid(ask, current, now):
            self.work_queue.enqueue_at(eq_class, now + retry)
            return
        if not (resuming := is_resuming(state, ask)) and eq_class in self._awaiting_change:
            return
        if current is not None:
            self._plans.call_off(current)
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
        if isinstance(outcome, BehindMoves):
            self._revoke(outcome.commitments)
            self.work_queue.enqueue_at(eq_class, now + _REVOKING_SECONDS)
            return
        if isinstance(outcome, Delayed):
            self.work_queue.enqueue_at(eq_class, outcome.until)
        elif not isinstance(outcome, Ineligible):
            self._wait_for_a_change(eq_class, outcome, now)
        if resuming:
            self._plans.end(ask.owner)

    def _decide(self, ask: Ask, now: float) -> Preempt | Refusal | None:
        """Return the plan, or why there is none. None if the request fits as it is."""
        if not isinstance(flavors := eligible_flavors(self._state, ask, now), list):
            return flavors
        decision = decide(
            self._state, ask, now, preempt=Preemptor(flavors, self._plans.candidates(now))
        )
        if isinstance(decision, Wait):
            return decision.no_preemption
        return decision if isinstance(decision, Preempt) else None

    def _revoke(self, commitments: Sequence[AnyCommitment]) -> None:
        """Take from moves what they keep. Their jobs and their requests then wait as any other."""
        for holder in (each.holder for each in commitments):
            if isinstance(holder, Ask):
                self._plans.end(holder.owner)
            elif isinstance(holder.owner, DestinationKey):
                self._state.moves.revoked.emit(holder.owner.job)

    def _wait_for_a_change(self, eq_class: EquivalenceClass, refusal: Refusal, now: float) -> None:
        expires = self._plans.candidates(now).expires
        eq_class.no_victims, self._awaiting_change[eq_class] = refusal, None
        self._put_off_retries(now)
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
            notify(Notice(ask.lead, *events.DELAYED_BY_BUDGET, note, True), now)
        for pod in unwarned:
            note = (
                f"Queue {path} is under its guarantee, and needs this pod's room. "
                f"It will be preempted {when}, whatever disruption budgets allow"
            )
            notify(Notice(pod, *events.PREEMPTION_PENDING, note, True), now)

    def _review_patience(self, now: float) -> None:
        delayed = (eq_class.head for eq_class in self._awaiting_budgets if eq_class.asks)
        plans = (each for each in self._state.preemptions if each.reason != MOVED)
        asks = (*delayed, *(each.ask for each in plans if each.ask))
        self._patience.review({ask.app.account.queue.path for ask in asks}, now)
        if self._patience.since:
            self.work_queue.enqueue_at(Chore.REVIEW, now + _REVIEW_SECONDS)

    def _apply(self, plan: Preempt, now: float) -> None:
        ask, cause = plan.ask, partial(explain.cause_of, self._state.cache, plan)
        self._plans.begin(plan.victims, cause, now, plan)
        if plan.victims:
            pods, reader = [pod for group in plan.victims for pod in group.pods], ask.lead.namespace
            queues = ", ".join(sorted({group.app.account.queue.path for group in plan.victims}))
            note = (
                f"Preempting {len(pods)} pod(s) of {queues} to get {describe(ask.requests)} "
                f"{cause(reader)}: {explain.names_of(pods, reader) or 'only placeholders'}"
            )
            self._state.reports.notify(Notice(ask.lead, *events.PREEMPTING, note), now)

    def _evict_borrowers(self, key: Borrowers, now: float) -> None:
        state, reservation = self._state, self._state.reservations.get(key.owner)
        if reservation is None or not reservation.borrowers or switched_off(state.cache):
            return
        victims, not_before = clear_for(self._plans.candidates(now), reservation, now)
        if victims:
            cause = "as opportunistic, for {}, whose reserved room it used".format
            name = partial(explain.name_of, state.cache, reservation.ask)
            self._plans.begin(victims, lambda reader: cause(name(reader)), now)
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
            victims := victims_over_max(self._plans.candidates(now), queue)
        ):
            cause = f"because queue {path} is over its max by {describe(excess_of(queue))}"
            self._plans.begin(victims, lambda reader: cause, now)

    def _changed(self) -> None:
        if self._awaiting_change:
            self.work_queue.enqueue_at(Chore.RETRY, self._retry_at)

    def _commitment_changed(
        self, owner: Hashable, old: AnyCommitment | None, new: AnyCommitment | None
    ) -> None:
        if isinstance(new, Reservation) and new.borrowers:
            self.work_queue.enqueue(Borrowers(new.holder.owner))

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
        ask = self._state.backlog.asks.get(preemption.ask.owner) if preemption.ask else None
        if ask is None or ask.eq_class is None or preemption.reason == MOVED:
            return
        self.work_queue.enqueue(ask.eq_class)
        app = guarded and self._state.cache.apps.of_pod.get(guarded.uid)
        if guarded and app and policy.may_wait_out(ask, app.account.queue):
            self._be_patient(ask, [guarded], "within preemption.budget-patience", now)

    def _enqueue_queues(self) -> None:
        for path, spec in self._state.cache.apps.tree.partition.queues.items():
            if spec.max and spec.properties.quota_preemption_delay:
                self.work_queue.enqueue(path)
