"""What every controller is to its driver.

A handler of a signal runs at once, so it only updates its own controller's state and enqueues its
own keys. A key is anything hashable but None. A controller that only reports belongs under
`_reporting` in the engine, so that simulations are spared it.
"""

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from reconciler.controllers.work_queue import WorkQueue
from reconciler.controllers.writes import Write
from reconciler.kube.errors import ApiError
from reconciler.state.signals import Table

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Lane(Enum):
    """How a controller's writes are sent, so that none waits behind a lesser one."""

    SERIAL = auto()  # one key at a time
    BULK = auto()  # as many at once as the settings allow
    FEW = auto()  # on the same connections
    RECORDS = auto()  # on connections of their own
    PACED = auto()  # on those, at a capped rate and behind BULK


class Controller(Generic[K]):
    """The logic of one control loop: it takes keys from its work queue, and returns writes.

    It enqueues only its own keys, on a signal or for a deadline.
    """

    name: str
    lane = Lane.SERIAL
    senders: Sequence["Controller[Any]"] = ()  # send what it has decided, so it never waits

    def __init__(self) -> None:
        self.work_queue: WorkQueue[K] = WorkQueue()

    def next_key(self, now: float) -> K | None:
        return self.work_queue.pop(now)

    @property
    def next_deadline(self) -> float | None:
        """Return when to call `next_key` again, if no key is enqueued meanwhile."""
        return self.work_queue.next_deadline

    def reconcile(self, key: K, now: float) -> Sequence[Write]:
        """Return the writes that the key needs, from the present state. Rerunning is harmless."""
        raise NotImplementedError

    def answered(self, key: K, write: Any, error: ApiError | None, now: float) -> None:
        """Handle the outcome of a write. It is called once for each that `reconcile` returned."""

    def set_aside(self, key: K, until: float) -> None:
        """Put off a key that has met a bug of ours."""
        self.work_queue.dequeue(key)
        self.work_queue.enqueue_at(key, until)


class OwnedTable(Table[K, V]):
    """A table as its one writer has it."""

    def set(self, key: K, value: V | None) -> None:
        """Set a row or, with None, remove it. Subscribers hear even if nothing changes."""
        old = self._rows.get(key)
        if value is None:
            self._rows.pop(key, None)
        else:
            self._rows[key] = value
        self.changed.emit(key, old, value)
