"""The virtual driver: one replica's loops, in one thread.

A loop that has no key sleeps until it is woken, or until the deadline that it had when it fell
asleep. So it does in the daemon, and a wake-up that is lost there is lost here.
"""

import math
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Computation, Event, Write, request_of
from reconciler.engine.engine import CacheFault, Engine
from reconciler.engine.informers import identity_of
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import PODS
from reconciler.model.json import Json
from reconciler.model.tuning import Tuning
from reconciler.sandbox.objects import Change, uid_of
from reconciler.simulation.claims import SimulatedClaimController
from reconciler.simulation.clock import VirtualClock
from reconciler.simulation.store import Store
from reconciler.state.cache import Cache
from reconciler.state.replica import Replica
from reconciler.state.signals import Signal

Answer = Callable[[ApiError | None], None]

EPOCH = 1_800_000_000.0
LATE = 0.001  # no timer fires on the dot


@dataclass(slots=True, eq=False)
class _Loop:
    controller: Controller[Any]
    asleep_until: float = -math.inf

    def wake(self) -> None:
        self.asleep_until = -math.inf


class Driver:
    engine: Engine

    def __init__(self, tuning: Tuning, *, reporting: bool = True, now: float = EPOCH) -> None:
        """Make an empty cluster.

        Without `reporting` no conditions or events are written, and the engine skips the versions
        of an object that last for no time.
        """
        self.tuning, self.clock = tuning, VirtualClock(now)
        self.store = Store(self.clock, "default")
        self.claim_controller = SimulatedClaimController(self.store)
        self.watch_lag = 0.0
        self.keys_per_turn = 1  # before the watch and the other loops get theirs; more is faster
        self.stalled: set[str] = set()  # loops that get no turn
        self.event_written: Signal[[Event]] = Signal()
        self._reporting = reporting
        self._suspects: set[str] = set()
        self._autoscaler: tuple[str, bool] | None = None
        self._loops: list[_Loop] = []
        self._running: _Loop | None = None
        self._keys_left = 0
        self._unseen: deque[tuple[float, str, Change, Json]] = deque()
        self.store.changed.subscribe(self._note_unseen)

    @property
    def now(self) -> float:
        return self.clock.now

    def start(self) -> None:
        """Start a new process, which lists every object."""
        replica = Replica("simulation", self.now, Cache(self.tuning))
        self.engine = Engine(replica, "default", suspects=self._suspects, reporting=self._reporting)
        self.engine.term_spoilt.subscribe(self._renew_term_at)
        self._kinds = {kind.name: kind for kind in self.engine.informers}
        self._unseen.clear()
        for kind in self.engine.informers:
            if kind is PODS:
                self._configure()
            for _, obj in sorted(self.store.objects[kind.name].items()):
                self.engine.put(kind, obj, self.now)
        self.engine.cache.devices.set_listed(None)
        if self._autoscaler:
            self.find_autoscaler(self._autoscaler[0], takes_requests=self._autoscaler[1])

    def find_autoscaler(self, name: str, *, takes_requests: bool = False) -> None:
        """Make an autoscaler known to this process, and to each that starts later."""
        self._autoscaler = name, takes_requests
        self.engine.cache.autoscaler.note_found(name, takes_requests=takes_requests)

    def lead(self) -> None:
        """Catch up, as a new leader does, and run the loops."""
        while self._watch(lag=0):
            pass
        self._configure()
        try:
            controllers = self.engine.lead(self.now)
        except CacheFault as fault:
            self._suspects.add(fault.uid)
            raise
        self._loops = [_Loop(each) for each in (self.engine.config, *controllers)]
        for loop in self._loops:
            loop.controller.work_queue.wake = loop.wake

    def resign(self) -> None:
        self.engine.resign()
        self._loops, self._keys_left = [], 0

    def controller(self, name: str) -> Controller[Any]:
        return next(loop.controller for loop in self._loops if loop.controller.name == name)

    def step(self) -> bool:
        """Do one small thing, such as reconcile one key. Return False if nothing is ready."""
        if not self._keys_left:
            # A config is in force as soon as it is seen, as one that is quick to read would be.
            reloading = (
                self.engine.config.work_queue and self.engine.config.name not in self.stalled
            )
            if self._loops and not reloading and self._watch(self.watch_lag):
                return True
            self._running, self._keys_left = self._next_awake(), self.keys_per_turn
        if (loop := self._running) is None:
            self._keys_left = 0
            return self.clock.fire()
        if (key := loop.controller.next_key(self.now)) is not None:
            self._keys_left -= 1
            self._reconcile(loop.controller, key)
        else:
            deadline = loop.controller.next_deadline
            loop.asleep_until, self._keys_left = math.inf if deadline is None else deadline, 0
        return True

    @property
    def next_deadline(self) -> float:
        loops = (each for each in self._loops if each.controller.name not in self.stalled)
        seen = self._unseen[0][0] + self.watch_lag if self._unseen and self._loops else math.inf
        return min(self.clock.next_deadline, seen, *(loop.asleep_until for loop in loops))

    def tick(self, end: float = math.inf) -> bool:
        """Move the clock to the next deadline, and return True.

        If that is past `end`, stop at `end` and return False.
        """
        deadline = self.next_deadline
        self.clock.now = max(self.now, end) if deadline > end else max(self.now, deadline) + LATE
        return deadline <= end

    def send(self, write: Write, answer: Answer) -> None:
        """Carry out a write, and answer it at once."""
        try:
            if isinstance(write, Computation):
                write.run()
            elif isinstance(write, Event):
                self.event_written.emit(write)
            else:
                self.store.serve(request_of(write))
        except ApiError as error:
            answer(error)
        else:
            answer(None)

    def _note_unseen(self, kind: str, change: Change, obj: Json) -> None:
        self._unseen.append((self.clock.now, kind, change, obj))

    def _next_awake(self) -> _Loop | None:
        now = self.clock.now
        for loop in self._loops:
            if loop.asleep_until <= now and loop.controller.name not in self.stalled:
                return loop
        return None

    def _configure(self) -> None:
        while (key := self.engine.config.next_key(self.now)) is not None:
            self._reconcile(self.engine.config, key)

    def _reconcile(self, controller: Controller[Any], key: Hashable) -> None:
        for write in self.engine.reconcile(controller, key, self.now):
            self.send(write, partial(self._answer, self._loops, controller, key, write))

    def _answer(
        self,
        term: list[_Loop],
        controller: Controller[Any],
        key: Hashable,
        write: Write,
        error: ApiError | None,
    ) -> None:
        if term is self._loops:
            self.engine.answered(controller, key, write, error, self.now)

    def _watch(self, lag: float) -> bool:
        if not self._unseen or self._unseen[0][0] + lag > self.now:
            return False
        if not self._reporting:
            self.clock.fire()
        _, name, change, obj = self._unseen.popleft()
        if not self._reporting and change == "put" and self.store.current(obj) is not obj:
            return True
        try:
            if (kind := self._kinds.get(name)) and change == "put":
                self.engine.put(kind, obj, self.now)
            elif kind:
                self.engine.drop(kind, identity_of(obj), uid_of(obj), self.now)
        except CacheFault as fault:
            self._suspects.add(fault.uid)  # for the next process that starts
            raise
        return True

    def _renew_term_at(self, when: float) -> None:
        term = self._loops

        def renew() -> None:
            if term and term is self._loops:
                self.resign()
                self.lead()

        self.clock.after(when - self.now, renew)
