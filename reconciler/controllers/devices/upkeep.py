"""Work on devices that writes nothing: long surveys, seats that have lost their devices, and
devices that are avoided for a while."""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Write
from reconciler.model.devices.selectors import Effort
from reconciler.model.pod import Pod
from reconciler.scheduler.placement import devices
from reconciler.state.devices.survey import Survey
from reconciler.state.leader import LeaderState
from reconciler.state.seats import Seat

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
        state.cache.changes.long_survey.subscribe(self.due.mark)
        state.cache.changes.seated_devices.subscribe(lambda node: self.due.mark(_Node(node)))
        state.cache.changes.claims.subscribe(lambda uid: self._mark(self._cache.pods.get(uid)))
        state.cache.changes.pod.subscribe(lambda old, new: self._mark(new))
        state.seats.granted.subscribe(self._seat_changed)
        state.seats.changed.subscribe(self._seat_changed)
        state.seats.freed.subscribe(
            lambda seat: self._mark(self._cache.pods.get(seat.member or ""))
        )
        for pod in state.cache.pods.values():
            self._mark(pod)
        for device in state.cache.devices.avoided:  # in an earlier term
            self.due.mark(_Avoided(device))

    def avoid(self, device: str, until: float) -> None:
        self._cache.follow_devices(self._cache.devices.avoid(device, True))
        self.due.mark_at(_Avoided(device), until)

    def reconcile(self, key: str | Survey | _Node | _Avoided, now: float) -> Sequence[Write]:
        if isinstance(key, _Node):
            self._release_bare_seats(key.name)
        elif isinstance(key, _Avoided):
            self._cache.follow_devices(self._cache.devices.avoid(key.device, False))
        elif isinstance(key, Survey):
            self._advance(key)
        elif (pod := self._cache.pods.get(key)) and self._is_unseated(pod):
            wait = devices.obstacle(self._cache, pod, now)
            if wait is not None:
                self._cache.devices.listen(pod)
            if wait and wait.headline == devices.LOOKING:
                survey = devices.survey_for(self._cache, pod)
                self._waiting.setdefault(survey, set()).add(key)
                self.due.mark(survey)
            elif (told := self._state.reports.waits.get(key)) and told.headline == devices.LOOKING:
                self._wake(key)
                self.due.unmark(key)
        return ()

    def _advance(self, survey: Survey) -> None:
        if survey.is_unfinished:
            survey.advance(Effort(_STEP_MICROSECONDS))
            self.due.mark(survey)
            return
        for uid in sorted(self._waiting.pop(survey, ())):
            self._wake(uid)
        self._cache.changes.devices.emit(None)

    def _wake(self, uid: str) -> None:
        if (pod := self._cache.pods.get(uid)) and pod.pending:
            self._cache.changes.claims.emit(uid)

    def _release_bare_seats(self, node: str) -> None:
        """Those with no member. A member's seat is the affair of the devices controller."""
        for seat in self._state.seats.on_node(node):
            needs_devices = seat.member is None and seat.occupant.shape.devices is not None
            if needs_devices and not devices.still_suits(self._cache, seat.occupant, node):
                self._state.seats.release(seat)

    def _is_unseated(self, pod: Pod) -> bool:
        waits = pod.work is not None and pod.pending and pod.shape.devices is not None
        return waits and pod.uid not in self._state.seats.of_pod

    def _mark(self, pod: Pod | None) -> None:
        if pod is not None and self._is_unseated(pod):
            self.due.mark(pod.uid)

    def _seat_changed(self, seat: Seat) -> None:
        if seat.member is None and seat.occupant.shape.devices is not None:
            self.due.mark(_Node(seat.node))
