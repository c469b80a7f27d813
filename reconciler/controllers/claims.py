"""What the controller of any kind of claim does: write, wait, and give up."""

import math
from collections.abc import Sequence

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import Write
from reconciler.model.pod import Pod, with_claims
from reconciler.scheduler.placement.claims import ClaimRules
from reconciler.scheduler.placement.obstacles import halt
from reconciler.state.allocations import Allocation
from reconciler.state.applications import Application
from reconciler.state.gangs import GangStatus
from reconciler.state.leader import LeaderState

_BRIEF_WAIT_SECONDS = 1.0  # a wait that is often over by then is not written before


class ClaimController(Controller[str]):
    """Gets one kind of claim bound for allocated pods. A key is a pod's UID."""

    lane = Lane.FEW
    rules: ClaimRules
    noun: str  # for metrics

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state, self._cache = state, state.cache
        self._deadlines: dict[str, float] = {}
        self.awaited_since: dict[str, float] = {}  # allocated pods whose claims are being bound
        state.cache.changes.claims.subscribe(lambda uid: self._enqueue(self._cache.pods.get(uid)))
        state.cache.changes.pod.subscribe(self._pod_changed)
        state.allocations.granted.subscribe(self._enqueue_allocation)
        state.allocations.changed.subscribe(self._enqueue_allocation)
        state.gangs.changed.subscribe(self._gang_changed)
        for pod in state.cache.pods.values():
            self._enqueue(pod if pod.work and pod.pending else None)

    def concerns(self, pod: Pod) -> bool:
        """Return whether the pod has claims of this kind."""
        raise NotImplementedError

    def deadlines(self, pod: Pod, now: float) -> list[float]:
        """Return the times at which the rules' answers for the pod change with no other event."""
        raise NotImplementedError

    def has_timed_out(self, pod: Pod, now: float) -> bool:
        raise NotImplementedError

    def writes_for(self, pod: Pod, now: float) -> Sequence[Write]:
        """Return the writes that get an allocated pod's claims bound. They count as sent."""
        raise NotImplementedError

    def reconcile(self, key: str, now: float) -> Sequence[Write]:
        state, cache, pod = self._state, self._cache, self._cache.pods.get(key)
        pod = pod if pod and self.concerns(pod) else None
        if pod and key in self.awaited_since and (pod.node or self.rules.are_bound(cache, pod)):
            state.observe(f"{self.noun} wait", now - self.awaited_since.pop(key))
            if key in state.allocations.of_pod:
                state.reports.clear(key)
        if pod is None or not pod.pending:
            self._deadlines.pop(key, None)
            self.awaited_since.pop(key, None)
            return ()
        self._keep_time(pod, now)
        stopped, allocation = (
            self.rules.obstacle(cache, pod, now),
            state.allocations.of_pod.get(key),
        )
        if stopped and self.awaited_since.pop(key, None) is not None:
            state.tally[f"{self.noun} timeouts"] += self.has_timed_out(pod, now)
        if allocation is None or allocation.recalled or not self._is_placed(allocation):
            return ()
        if stopped:
            if allocation.group is None:  # whether a slot keeps its capacity is the gang's affair
                state.allocations.release(allocation)
        elif not self.rules.still_suits(cache, pod, allocation.node):
            self.awaited_since.pop(key, None)
            state.allocations.release(allocation)
        elif not (self.rules.are_bound(cache, pod) or halt(cache)):
            self.awaited_since.setdefault(key, now)
            if allocation.group is None and (
                wait := self.rules.progress(cache, pod, allocation.node)
            ):
                state.reports.wait(key, wait, now + _BRIEF_WAIT_SECONDS)
            return self.writes_for(pod, now)
        return ()

    def _keep_time(self, pod: Pod, now: float) -> None:
        passed = now >= self._deadlines.pop(pod.uid, math.inf)
        if coming := [each for each in self.deadlines(pod, now) if each > now]:
            self._deadlines[pod.uid] = min(coming)
            self.work_queue.enqueue_at(pod.uid, min(coming))
        if passed:
            self._cache.changes.claims.emit(pod.uid)

    def _is_placed(self, allocation: Allocation) -> bool:
        """Return whether the allocation's claims may be bound: in a gang, once it is whole."""
        gang = self._state.gangs.get(allocation.app) if allocation.group else None
        return gang is None or gang.whole

    def _enqueue(self, pod: Pod | None) -> None:
        if pod is not None and self.concerns(pod):
            self.work_queue.enqueue(pod.uid)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod in (old, new):
            if pod is not None and pod.pending:
                self._enqueue(pod)

    def _enqueue_allocation(self, allocation: Allocation) -> None:
        self._enqueue(with_claims(allocation.occupant))

    def _gang_changed(
        self, app: Application, old: GangStatus | None, new: GangStatus | None
    ) -> None:
        for allocation in new.allocations if new and new.whole else ():
            self._enqueue_allocation(allocation)
