"""Running the virtual driver for a user: quickly, and with the engine's faults noted."""

import traceback
from collections import Counter

from reconciler.model.tuning import Tuning
from reconciler.simulation.driver import EPOCH, LATE, Driver
from reconciler.state.leader import LeaderState


class Simulator(Driver):
    def __init__(self, tuning: Tuning, now: float = EPOCH) -> None:
        """It has no autoscaler, whatever the live cluster has, until `find_autoscaler`."""
        tuning = tuning.model_copy(update={"autoscaler": "none"})
        super().__init__(tuning, reporting=False, now=now)
        self.keys_per_turn = 10_000
        self.faults = Counter[str]()  # by traceback

    def start(self) -> None:
        super().start()
        self.engine.faulted.subscribe(self._note_fault)

    @property
    def state(self) -> LeaderState:
        assert self.engine.replica.leading is not None
        return self.engine.replica.leading

    def settle(self) -> None:
        """Run until nothing is ready at the present time."""
        step = self.step
        while step():
            pass

    def move_to(self, deadline: float) -> None:
        """Move the clock to the deadline, or to an earlier timer.

        Timers fire on the dot, or waits would creep along a trace.
        """
        self.clock.now = min(self.clock.next_deadline, max(self.now, deadline) + LATE)

    def _note_fault(self, fault: Exception) -> None:
        self.faults["".join(traceback.format_exception(fault))] += 1
