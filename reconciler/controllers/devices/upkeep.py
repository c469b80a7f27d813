"""Work on devices that writes nothing.

It continues long surveys, releases allocations that have lost their devices, and ends the time for
which a device is avoided.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Write
from reconciler.model.devices.selectors import Effort
from reconciler.model.pod import Pod
from reconciler.scheduler.placement import devices
from reconciler.state.allocations import Allocation
from reconciler.state.devices.survey import Survey
from reconciler.state.leader import LeaderState

_STEP_MICROSECONDS = 4000


@dataclass(frozen=True, slots=True)
class _Node:
    name: str


@dataclass(frozen=True, slots=True)
class _Avoided:
    device: str


class UpkeepController(Controller[str | Survey | _Node | _Avoided]):
    """A key is the UID of a pod that may wait for a survey, such a survey, a node or a device."""

    name = "device upkeep"

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state, self._cache = state, state.cache
        self._waiting: dict[Survey, set[str]] = {}
        state.cache.changes.long_survey.subscribe(self.work_queue.enqueue)
        state.cache.changes.allocated_devices.subscribe(
            lambda node: self.work_queue.enqueue(_Node(node))
        )
        state.cache.changes.claims.subscribe(lambda uid: self._enqueue(self._cache.pods.get(uid)))
        state.cache.changes.pod.subscribe(lambda old, new: self._enqueue(new))
        state.allocations.granted.subscribe(self._allocation_changed)
        state.allocations.changed.subscribe(self._allocation_changed)
        state.allocations.freed.subscribe(
            lambda allocation: self._enqueue(self._cache.pods.get(allocation.member or ""))
        )
        for pod in state.cache.pods.values():
            self._enqueue(pod)
        for device in state.cache.devices.avoided:  # in an earlier term
            self.work_queue.enqueue(_Avoided(device))

    def avoid(self, device: str, until: float) -> None:
        self._cache.follow_devices(self._cache.devices.avoid(device, True))
        self.work_queue.enqueue_at(_Avoided(device), until)

    def reconcile(self, key: str | Survey | _Node | _Avoided, now: float) -> Sequence[Write]:
        if isinstance(key, _Node):
            self._release_bare_allocations(key.name)
        elif isinstance(key, _Avoided):
            self._cache.follow_devices(self._cache.devices.avoid(key.device, False))
        elif isinstance(key, Survey):
            self._advance(key)
        elif (pod := self._cache.pods.get(key)) and self._is_unallocated(pod):
            wait = devices.obstacle(self._cache, pod, now)
            if wait is not None:
                self._cache.devices.listen(pod)
            if wait and wait.headline == devices.LOOKING:
                survey = devices.survey_for(self._cache, pod)
                self._waiting.setdefault(survey, set()).add(key)
                self.work_queue.enqueue(survey)
            elif (
                earlier := self._state.reports.waits.get(key)
            ) and earlier.headline == devices.LOOKING:
                self._wake(key)
                self.work_queue.dequeue(key)
        return ()

    def _advance(self, survey: Survey) -> None:
        if survey.is_unfinished:
            survey.advance(Effort(_STEP_MICROSECONDS))
            self.work_queue.enqueue(survey)
            return
        for uid in sorted(self._waiting.pop(survey, ())):
            self._wake(uid)
        self._cache.changes.devices.emit(None)

    def _wake(self, uid: str) -> None:
        if (pod := self._cache.pods.get(uid)) and pod.pending:
            self._cache.changes.claims.emit(uid)

    def _release_bare_allocations(self, node: str) -> None:
        """Release the node's vacant allocations that have lost their devices.

        Those with a member are left to the devices controller.
        """
        for allocation in self._state.allocations.on_node(node):
            needs_devices = (
                allocation.member is None and allocation.occupant.shape.devices is not None
            )
            if needs_devices and not devices.still_suits(self._cache, allocation.occupant, node):
                self._state.allocations.release(allocation)

    def _is_unallocated(self, pod: Pod) -> bool:
        waits = pod.work is not None and pod.pending and pod.shape.devices is not None
        return waits and pod.uid not in self._state.allocations.of_pod

    def _enqueue(self, pod: Pod | None) -> None:
        if pod is not None and self._is_unallocated(pod):
            self.work_queue.enqueue(pod.uid)

    def _allocation_changed(self, allocation: Allocation) -> None:
        if allocation.member is None and allocation.occupant.shape.devices is not None:
            self.work_queue.enqueue(_Node(allocation.node))
