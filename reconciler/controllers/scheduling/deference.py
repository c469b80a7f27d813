"""Letting other controllers go first, unless they have stalled."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from reconciler.controllers.work_queue import WorkQueue
from reconciler.state.signals import Signal

PATIENCE_SECONDS = 2.0  # a loop that has keys, and takes none for this long, has stalled


class Deference:
    def __init__(self, work_queues: Sequence[WorkQueue[Any]]) -> None:
        self.until: float | None = None  # set while it waits
        self.ended: Signal[[]] = Signal()  # it may have
        self._work_queues = work_queues
        self._seen: dict[WorkQueue[Any], tuple[int, float]] = {}  # keys taken, and since when
        for work_queue in work_queues:
            work_queue.drained.subscribe(partial(self._drained, work_queue))

    def must_wait(self, now: float) -> bool:
        self.until = None
        for work_queue in filter(None, self._work_queues):
            taken, since = self._seen.get(work_queue, (-1, now))
            if taken != work_queue.taken:
                _, since = self._seen[work_queue] = work_queue.taken, now
            if now < since + PATIENCE_SECONDS:
                self.until = min(self.until or float("inf"), since + PATIENCE_SECONDS)
        return self.until is not None

    def _drained(self, work_queue: WorkQueue[Any]) -> None:
        if self._seen.pop(work_queue, None) is not None:
            self.ended.emit()
