"""The plans to evict that are under way, whether they preempt or move."""

from collections.abc import Callable, Mapping, Sequence

from reconciler.controllers.base import OwnedTable
from reconciler.controllers.preemption.evictions import Evictor, record_of
from reconciler.controllers.preemption.patience import Patience
from reconciler.model import events
from reconciler.model.pod import Pod
from reconciler.model.records import MoveRecord
from reconciler.scheduler.moves.outcomes import Move
from reconciler.scheduler.preemption.outcomes import Preempt
from reconciler.scheduler.preemption.plan import awaits_its_capacity
from reconciler.scheduler.preemption.victims import Candidates, Loss, VictimGroup
from reconciler.state.backlog import Ask, Owner
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import MOVED, PREEMPTED, Preemption
from reconciler.state.reports import Notice
from reconciler.state.signals import Signal

RECORD_SECONDS = 3600.0
_FRESH_SECONDS = 0.2  # a plan is not questioned before its evictions have had a chance


class Plans:
    """The plans under way, and the only writer of the table `preemptions`."""

    def __init__(
        self, state: LeaderState, table: OwnedTable[Owner, Preemption], patience: Patience
    ) -> None:
        self.patience, self._state, self._table = patience, state, table
        self.changed: Signal[[]] = Signal()  # something that a failed search may have lacked
        # An eviction was; with the victim, if a disruption budget refused.
        self.refused: Signal[[Preemption, Pod | None, float]] = Signal()
        self.evictor = Evictor(state, on_refusal=self.refused.emit)
        self._known: Candidates | None = None
        changes = state.cache.changes
        self.refused.subscribe(lambda preemption, guarded, now: self.note_change())
        state.backlog.withdrawn.subscribe(
            lambda owner: self.end(owner) if table.get(owner) else None
        )
        changes.config.subscribe(self.note_change)
        changes.ledger.subscribe(lambda old, new: self.note_change())
        changes.node.subscribe(lambda name, replaced: self.note_change())
        changes.protection.subscribe(self.note_change)
        state.allocations.filled.subscribe(lambda allocation, pod: self.note_change())
        state.commitments.changed.subscribe(
            lambda owner, old, new: self.note_change() if old and new is None else None
        )

    def candidates(self, now: float) -> Candidates:
        if self._known is None or now >= self._known.expires:
            underway = self.evictor.underway(now)._replace(blocked_since=self.patience.since)
            self._known = Candidates(self._state, underway, now)
        return self._known

    def note_change(self) -> None:
        self._known = None
        self.changed.emit()

    def begin(
        self,
        groups: Sequence[VictimGroup],
        cause: Callable[[str], str],
        now: float,
        plan: Preempt | Move | None = None,
        moves: Mapping[Job, MoveRecord] | None = None,
    ) -> None:
        """Commit the plan's capacity, and have the groups evicted, or with `moves` moved."""
        state = self._state
        uids = [
            [pod.uid for pod in each.pods]
            + [s.placeholder for s in each.allocations if s.placeholder]
            for each in groups
        ]
        preemption = Preemption(
            uids,
            record_of(uids, now + RECORD_SECONDS),
            cause,
            now,
            ask=plan.ask if plan else None,
            lead=plan.ask.lead if plan else None,
            capacities=plan.capacities if plan else {},
            overdue=plan.overdue if isinstance(plan, Preempt) else frozenset(),
            reason=PREEMPTED if moves is None else MOVED,
            moves=moves or {},
        )
        for group in groups:
            if group.cost.loss is not Loss.GRACE:
                state.victim_chosen.emit(group.app)
            # Placeholders are ours to delete: their gang waits again.
            for allocation in group.allocations:
                state.allocations.release(allocation, "preempted")
            if group.cost.loss is Loss.PLACEHOLDERS and (pod := group.app.originator) is not None:
                note = f"The gang's {len(group.allocations)} held slots were preempted "
                note += cause(pod.namespace)
                state.reports.notify(Notice(pod, *events.PREEMPTED, note, True), now)
        self.evictor.begin(preemption)
        self._known = None
        if plan is not None:
            self._table.set(plan.ask.owner, preemption)

    def call_off(self, preemption: Preemption) -> None:
        self.evictor.call_off(preemption)
        self._known = None

    def end(self, owner: Owner) -> None:
        if (preemption := self._table.get(owner)) is not None:
            self.call_off(preemption)
        self._table.set(owner, None)

    def is_still_valid(self, ask: Ask, preemption: Preemption, now: float) -> bool:
        """Return whether waiting is all that the plan still needs."""
        cache, age = self._state.cache, now - preemption.planned
        if not self.evictor.is_wanted(preemption) or self.evictor.is_switched_off(preemption):
            return False
        if age < _FRESH_SECONDS:
            return True
        awaits = awaits_its_capacity(self.candidates(now), ask, preemption)
        # With nobody left to wait for, it is looked at afresh, but not at every turn.
        return awaits is not None and (awaits or age < cache.tuning.preemption_retry_seconds)
