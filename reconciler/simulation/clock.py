"""Virtual time."""

import heapq
import math
from collections.abc import Callable
from itertools import count


class VirtualClock:
    def __init__(self, now: float) -> None:
        self.now = now
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._ties = count()

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        self.at(self.now + seconds, action)

    def at(self, when: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (when, next(self._ties), action))

    def fire(self) -> bool:
        """Run the timers that have expired, and return whether there were any."""
        fired = False
        while self._timers and self._timers[0][0] <= self.now:
            heapq.heappop(self._timers)[2]()
            fired = True
        return fired

    @property
    def next_deadline(self) -> float:
        return self._timers[0][0] if self._timers else math.inf
