"""What a loop has to look at: keys that are dirty now, and keys that will be at a deadline."""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import count
from typing import Generic, TypeVar

from reconciler.state.signals import Signal

K = TypeVar("K", bound=Hashable)

_DEADLINES_PER_STEP = 4000  # a whole backlog's can pass together
_NEVER = (math.inf,)


class WorkQueue(Generic[K]):
    """Keys to reconcile, now or at a deadline. A key enqueued many times is handed out once.

    Of a key's deadlines only the earliest is kept, so whoever handles the key enqueues it again if
    it still has one.
    """

    def __init__(self) -> None:
        self.wake: Callable[[], None] = lambda: None
        self.taken = 0  # keys handed out so far
        self.drained: Signal[[]] = Signal()
        self._dirty: OrderedDict[K, None] = OrderedDict()
        self._deadlines: dict[K, tuple[float, int, K]] = {}
        self._heap: list[tuple[float, int, K]] = []  # with outdated ones too
        self._ties = count()

    def __len__(self) -> int:
        return len(self._dirty)

    def enqueue(self, key: K) -> None:
        self._dirty[key] = None
        self.wake()

    def enqueue_at(self, key: K, when: float) -> None:
        if when < self._deadlines.get(key, _NEVER)[0]:
            deadline = self._deadlines[key] = when, next(self._ties), key
            heapq.heappush(self._heap, deadline)
            self._compact()
            self.wake()

    def dequeue(self, key: K) -> None:
        self._dirty.pop(key, None)

    def forget(self, key: K) -> None:
        self._dirty.pop(key, None)
        self._deadlines.pop(key, None)

    def pop(self, now: float) -> K | None:
        left = _DEADLINES_PER_STEP
        while left and self._heap and self._heap[0][0] <= now:
            deadline = heapq.heappop(self._heap)
            if self._deadlines.get(key := deadline[2]) is deadline:
                del self._deadlines[key]
                self._dirty[key] = None
                left -= 1
                self._compact()
        if not self._dirty:
            self._dirty.clear()  # or it would keep the table of its largest burst
            if not self._deadlines:
                self._deadlines.clear()
            self.drained.emit()
            return None
        self.taken += 1
        return self._dirty.popitem(last=False)[0]

    @property
    def next_deadline(self) -> float | None:
        while self._heap and self._deadlines.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def _compact(self) -> None:
        if len(self._heap) > 2 * len(self._deadlines) + 64:
            self._heap = list(self._deadlines.values())
            heapq.heapify(self._heap)
