"""Writes that a controller wants made. Each is sent again until it is no longer wanted."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import PatchPod, PodWrite
from reconciler.kube.errors import ApiError
from reconciler.policy.backoff import backoff
from reconciler.state.reports import Reports

_UNSEEN_SECONDS = 5.0  # a write whose effect the watch has not shown by then is sent again


@dataclass(slots=True, eq=False)
class Order:
    owner: Hashable
    write: PodWrite
    wanted: bool = True
    failures: int = 0


class Outbox(Controller[Order]):
    def __init__(self, name: str, reports: Reports, lane: Lane = Lane.RECORDS) -> None:
        super().__init__()
        self.name, self.lane, self._reports = name, lane, reports
        self.on_answer: Callable[[Order, ApiError | None], None] = lambda order, error: None
        self._orders: dict[Hashable, dict[Hashable, Order]] = {}

    def post(self, owner: Hashable, writes: Iterable[PodWrite]) -> None:
        """Replace all that an owner wants. A write that it still wants is not started again."""
        earlier = self._orders.pop(owner, {})
        orders = {}
        for write in writes:
            order = earlier.pop(write.key, None)
            if order is None:
                order = Order(owner, write)
                self.work_queue.enqueue(order)
            order.write = write
            orders[write.key] = order
        for order in earlier.values():
            order.wanted = False
            self.work_queue.forget(order)
        if orders:
            self._orders[owner] = orders

    def reconcile(self, key: Order, now: float) -> Sequence[PodWrite]:
        return [key.write] if key.wanted else []

    def answered(self, key: Order, write: PodWrite, error: ApiError | None, now: float) -> None:
        pause = _UNSEEN_SECONDS
        if error is not None:
            key.failures += 1
            pause = max(backoff(key.failures, first=0.1, longest=30), error.retry_after or 0)
        elif isinstance(write, PatchPod):
            for notice in write.notices:
                self._reports.notify(notice, now)
        self.on_answer(key, error)
        if key.wanted:
            self.work_queue.enqueue_at(key, now + pause)
