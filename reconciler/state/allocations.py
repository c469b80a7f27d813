"""Allocations: capacity granted on a node, until the watch shows a pod bound in it.

An allocation is for a pod, or for a gang member that does not exist yet. It may have a placeholder,
and then carries that pod's charge as well, so the capacity never looks free during a swap.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.model.pod import Occupant, Pod
from reconciler.model.resources import largest
from reconciler.state.applications import Application
from reconciler.state.cache import Cache
from reconciler.state.ledger import Entry
from reconciler.state.signals import Signal


class SentBinding(NamedTuple):
    """A Binding that has landed or still may. It cannot once the pod has another version."""

    uid: str
    version: int


@dataclass(slots=True, eq=False)
class Allocation:
    """Capacity granted on one node, like kube-scheduler's assumed pod."""

    app: Application
    node: str
    occupant: Occupant
    granted: float
    group: str | None = None  # set if the allocation is one of a gang's minMember slots
    placeholder: str | None = None  # a UID
    awaiting: tuple[str, ...] = ()  # pods that must leave the node before anything is bound
    backfilled: bool = False  # on reserved capacity, which it will have left in time
    limit: int | None = None  # if so, the time limit that it was granted for
    borrowed: bool = False  # on reserved capacity, from which it will be evicted
    # On a node that was bought as free capacity is reserved. An autoscaler would move it there.
    protected: bool = False
    sent: SentBinding | None = None
    in_doubt: bool = False  # `sent` got no clear answer
    recalled: bool = False  # given up, and kept only until `sent` is settled
    retries: int = 0
    retry_at: float = 0
    member: str | None = None  # the occupant's UID, if it is a pod, from the grant on


class Allocations:
    """The leader's allocations, kept in step with the ledger and with their pods and nodes."""

    def __init__(self, cache: Cache) -> None:
        self.of_pod: dict[str, Allocation] = {}  # by member and by placeholder
        self._on_node: dict[str, dict[Allocation, None]] = {}
        self._cache = cache
        self.granted: Signal[[Allocation]] = Signal()
        self.changed: Signal[[Allocation]] = Signal()  # or its pod did
        # A gang's member left the allocation, or no longer suits it.
        self.deserted: Signal[[Allocation]] = Signal()
        # An allocation is given up. The text says why its placeholder has to go.
        self.released: Signal[[Allocation, str | None]] = Signal()
        # It has left the ledger, some time after its release.
        self.freed: Signal[[Allocation]] = Signal()
        self.filled: Signal[[Allocation, Pod]] = Signal()  # its member is bound
        # An allocation's placeholder may not be bound. The text says why.
        self.refused: Signal[[Allocation, str]] = Signal()
        cache.changes.pod.subscribe(self._follow_pod)
        cache.changes.node.subscribe(self._follow_node)
        cache.changes.config.subscribe(self._follow_config)

    def __iter__(self) -> Iterator[Allocation]:
        return (allocation for allocations in self._on_node.values() for allocation in allocations)

    def __contains__(self, allocation: Allocation) -> bool:
        return allocation in self._on_node.get(allocation.node, ())

    def on_node(self, node: str) -> list[Allocation]:
        return list(self._on_node.get(node, ()))

    def is_taken(self, allocation: Allocation) -> bool:
        """Return whether a Binding, a bound placeholder or a nominated member is using it."""
        placeholder = self._cache.pods.get(allocation.placeholder or "")
        member = self._cache.pods.get(allocation.member or "")
        return bool(
            allocation.sent or (placeholder and placeholder.node) or (member and member.nominated)
        )

    def grant(self, allocation: Allocation) -> None:
        if allocation.backfilled and isinstance(allocation.occupant, Pod):
            allocation.limit = self._cache.timing.run_time(allocation.occupant, allocation.app)[0]
        self._on_node.setdefault(allocation.node, {})[allocation] = None
        self._occupy(allocation, allocation.occupant)
        self.granted.emit(allocation)

    def release(self, allocation: Allocation, cause: str | None = None) -> None:
        """Give an allocation up.

        It stays in the ledger while a Binding into it could still land.
        """
        self.released.emit(allocation, cause)
        if allocation not in self:
            return
        if allocation.sent is not None:
            allocation.recalled = True
            self.changed.emit(allocation)
        else:
            self.remove(allocation)
            self.freed.emit(allocation)

    def occupy(self, allocation: Allocation, occupant: Occupant) -> None:
        self._occupy(allocation, occupant)
        self.changed.emit(allocation)

    def _occupy(self, allocation: Allocation, occupant: Occupant) -> None:
        self.of_pod.pop(allocation.member or "", None)
        real = self._cache.devices.real
        if allocation in self._cache.ledger.entries and (
            assumed := real.assumed_claims(allocation.occupant, allocation.node)
        ):
            real.unplan(assumed)  # its devices pass to the next occupant
        allocation.occupant, allocation.member = (
            occupant,
            occupant.uid if isinstance(occupant, Pod) else None,
        )
        if allocation.member:
            self.of_pod[allocation.member] = allocation
        self.recharge(allocation)

    def attach(self, allocation: Allocation, placeholder: Pod) -> None:
        allocation.placeholder = placeholder.uid
        self.of_pod[placeholder.uid] = allocation
        self._cache.carried.add(placeholder.uid)
        self.recharge(allocation)
        self._cache.charge(placeholder)
        self.changed.emit(allocation)

    def detach(self, allocation: Allocation) -> None:
        if (uid := allocation.placeholder) is None:
            return
        allocation.placeholder = None
        del self.of_pod[uid]
        self._cache.carried.remove(uid)
        if placeholder := self._cache.pods.get(uid):
            self._cache.charge(placeholder)
        self.recharge(allocation)

    def recharge(self, allocation: Allocation) -> None:
        requests = allocation.occupant.shape.requests
        placeholder = self._cache.pods.get(allocation.placeholder or "")
        if placeholder is not None and placeholder.node is not None:
            requests = largest([requests, placeholder.shape.requests])
        self._cache.ledger.enter(
            allocation, Entry(allocation.node, allocation.occupant, requests, allocation.app)
        )
        devices = self._cache.devices
        if allocation.occupant.shape.most and (
            assumed := devices.real.assumed_claims(allocation.occupant, allocation.node)
        ):
            requests = largest([requests, devices.charging.charge_of(assumed)])
            self._cache.ledger.enter(
                allocation, Entry(allocation.node, allocation.occupant, requests, allocation.app)
            )

    def remove(self, allocation: Allocation, heir: str | None = None) -> None:
        """End an allocation. Its capacity passes to `heir`, the pod now bound in it, or else is
        freed."""
        self.detach(allocation)
        self.of_pod.pop(allocation.member or "", None)
        del self._on_node[allocation.node][allocation]
        if not self._on_node[allocation.node]:
            del self._on_node[allocation.node]
        if heir is None:
            self._cache.ledger.enter(allocation, None)
        else:
            self._cache.ledger.hand_over(allocation, heir)

    def _follow_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or (allocation := self.of_pod.get(pod.uid)) is None:
            return
        if (
            allocation.sent
            and allocation.sent.uid == pod.uid
            and not (new and new.version == allocation.sent.version)
        ):
            allocation.sent, allocation.in_doubt = None, False
        if pod.uid == allocation.placeholder:
            if new is None or new.terminal or new.node not in (None, allocation.node):
                self.detach(allocation)
            else:
                self.recharge(allocation)
        elif new is not None and new.node is not None:
            self.remove(allocation, heir=new.uid)
            self.filled.emit(allocation, new)
            return
        elif new is None or not new.pending or not self._still_suits(allocation, new):
            if allocation.group is None:
                allocation.recalled = True
            else:
                self.deserted.emit(allocation)
        if allocation.recalled:
            self.release(allocation)
        else:
            self.changed.emit(allocation)

    def _still_suits(self, allocation: Allocation, pod: Pod) -> bool:
        return (
            pod.shape is allocation.occupant.shape
            and pod.labels == allocation.occupant.labels
            and self._cache.apps.of_pod[pod.uid] is allocation.app
        )

    def _follow_node(self, name: str, replaced: bool) -> None:
        for allocation in self.on_node(name) if replaced else ():
            self.release(allocation)

    def _follow_config(self) -> None:
        """Release allocations that are not taken yet, since they have to fit the new limits."""
        allocations = list(self)
        over = {
            app
            for app in {allocation.app for allocation in allocations}
            if app.account.is_over_a_limit
        }
        for allocation in allocations:
            if (allocation.group is None or allocation.app in over) and not self.is_taken(
                allocation
            ):
                self.release(allocation)
            else:
                self.changed.emit(allocation)
