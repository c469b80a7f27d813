"""Writes that policy wants made. A loop delivers each one until it is no longer wanted."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.state.agenda import Agenda
from reconciler.state.reports import Notice


@dataclass(frozen=True, slots=True)
class PatchPod:
    """Lands only on this very version of the pod. It goes through the status subresource, which
    takes annotations too, so we need no permission to change a pod's spec."""

    pod: Pod
    annotations: Mapping[str, str] = field(default_factory=dict)
    status: Json = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()  # sent once it has landed

    @property
    def key(self) -> Hashable:
        return self.pod.uid, self.pod.version, *self.annotations.items(), *self.status

    @property
    def body(self) -> Json:
        meta: Json = {"uid": self.pod.uid, "resourceVersion": str(self.pod.version)}
        if self.annotations:
            # Records that came with a copied manifest must not become this pod's own.
            work = self.pod.ours
            records = {
                keys.ATTEMPT: work.attempt,
                keys.RESERVATION: work.reserved,
                keys.PREEMPTION: work.preempting,
            }
            copied = {key: None for key, record in records.items() if record is None}
            meta["annotations"] = {**copied, **self.annotations, keys.RECORDED_FOR: self.pod.uid}
        return {"metadata": meta, "status": self.status}


@dataclass(frozen=True, slots=True)
class CreatePlaceholder:
    namespace: str
    name: str
    manifest: Json  # shared by a group's placeholders, so it has no name

    @property
    def key(self) -> Hashable:
        return self.name

    @property
    def body(self) -> Json:
        return {**self.manifest, "metadata": {**self.manifest["metadata"], "name": self.name}}


@dataclass(frozen=True, slots=True)
class DeletePlaceholder:
    pod: Pod
    cause: str

    @property
    def key(self) -> Hashable:
        return self.pod.uid


Write = PatchPod | CreatePlaceholder | DeletePlaceholder


@dataclass(slots=True, eq=False)
class Order:
    owner: Hashable
    write: Write
    wanted: bool = True
    failures: int = 0


class Outbox:
    def __init__(self) -> None:
        self.due: Agenda[Order] = Agenda()
        self._orders: dict[Hashable, dict[Hashable, Order]] = {}

    def post(self, owner: Hashable, writes: Iterable[Write]) -> None:
        """Replace all that an owner wants. A write that it still wants is not started again."""
        earlier = self._orders.pop(owner, {})
        orders = {}
        for write in writes:
            order = earlier.pop(write.key, None)
            if order is None:
                order = Order(owner, write)
                self.due.mark(order)
            order.write = write
            orders[write.key] = order
        for order in earlier.values():
            order.wanted = False
            self.due.forget(order)
        if orders:
            self._orders[owner] = orders
