"""Seats: room that the leader has granted on a node, until the watch shows a pod bound in it.

A seat is for a pod, or for a gang member that does not exist yet. It may have a placeholder, and
then carries that pod's charge as well, so the room never looks free during a swap.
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


class Sent(NamedTuple):
    """A Binding that has landed or still may. It cannot once the pod has another version."""

    uid: str
    version: int


@dataclass(slots=True, eq=False)
class Seat:
    app: Application
    node: str
    occupant: Occupant
    granted: float
    group: str | None = None  # set if the seat is one of a gang's minMember slots
    placeholder: str | None = None  # a UID
    awaiting: tuple[str, ...] = ()  # pods that must leave the node before anything is bound
    backfilled: bool = False  # on reserved room, which it will have left in time
    limit: int | None = None  # if so, the time limit that it was granted for
    borrowed: bool = False  # on reserved room, from which it will be evicted
    sent: Sent | None = None
    in_doubt: bool = False  # `sent` got no clear answer
    recalled: bool = False  # given up, and kept only until `sent` is settled
    retries: int = 0
    retry_at: float = 0
    member: str | None = None  # the occupant's UID, if it is a pod, from the grant on


class Seats:
    def __init__(self, cache: Cache) -> None:
        self.of_pod: dict[str, Seat] = {}  # by member and by placeholder
        self._on_node: dict[str, dict[Seat, None]] = {}
        self._cache = cache
        self.granted: Signal[[Seat]] = Signal()
        self.changed: Signal[[Seat]] = Signal()  # or its pod did
        self.deserted: Signal[[Seat]] = Signal()  # a gang's member left it, or no longer suits it
        self.released: Signal[[Seat, str | None]] = Signal()  # and why its placeholder has to go
        self.freed: Signal[[Seat]] = Signal()  # some time after that
        self.filled: Signal[[Seat, Pod]] = Signal()  # its member is bound
        self.refused: Signal[[Seat, str]] = Signal()  # its placeholder may not be bound, and why
        cache.changes.pod.subscribe(self._follow_pod)
        cache.changes.node.subscribe(self._follow_node)
        cache.changes.config.subscribe(self._follow_config)

    def __iter__(self) -> Iterator[Seat]:
        return (seat for seats in self._on_node.values() for seat in seats)

    def __contains__(self, seat: Seat) -> bool:
        return seat in self._on_node.get(seat.node, ())

    def on_node(self, node: str) -> list[Seat]:
        return list(self._on_node.get(node, ()))

    def is_taken(self, seat: Seat) -> bool:
        """By a Binding on its way, a bound placeholder, or a member that is replacing one."""
        placeholder = self._cache.pods.get(seat.placeholder or "")
        member = self._cache.pods.get(seat.member or "")
        return bool(
            seat.sent or (placeholder and placeholder.node) or (member and member.nominated)
        )

    def grant(self, seat: Seat) -> None:
        if seat.backfilled and isinstance(seat.occupant, Pod):
            seat.limit = self._cache.timing.run_time(seat.occupant, seat.app)[0]
        self._on_node.setdefault(seat.node, {})[seat] = None
        self._occupy(seat, seat.occupant)
        self.granted.emit(seat)

    def release(self, seat: Seat, cause: str | None = None) -> None:
        """Give a seat up. Its room stays held while a Binding into it could still land."""
        self.released.emit(seat, cause)
        if seat not in self:
            return
        if seat.sent is not None:
            seat.recalled = True
            self.changed.emit(seat)
        else:
            self.remove(seat)
            self.freed.emit(seat)

    def occupy(self, seat: Seat, occupant: Occupant) -> None:
        self._occupy(seat, occupant)
        self.changed.emit(seat)

    def _occupy(self, seat: Seat, occupant: Occupant) -> None:
        self.of_pod.pop(seat.member or "", None)
        real = self._cache.devices.real
        if seat in self._cache.ledger.entries and (hold := real.hold_of(seat.occupant, seat.node)):
            real.unplan(hold)  # its devices pass to the next occupant
        seat.occupant, seat.member = occupant, occupant.uid if isinstance(occupant, Pod) else None
        if seat.member:
            self.of_pod[seat.member] = seat
        self.recharge(seat)

    def attach(self, seat: Seat, placeholder: Pod) -> None:
        seat.placeholder = placeholder.uid
        self.of_pod[placeholder.uid] = seat
        self._cache.carried.add(placeholder.uid)
        self.recharge(seat)
        self._cache.charge(placeholder)
        self.changed.emit(seat)

    def detach(self, seat: Seat) -> None:
        if (uid := seat.placeholder) is None:
            return
        seat.placeholder = None
        del self.of_pod[uid]
        self._cache.carried.remove(uid)
        if placeholder := self._cache.pods.get(uid):
            self._cache.charge(placeholder)
        self.recharge(seat)

    def recharge(self, seat: Seat) -> None:
        requests = seat.occupant.shape.requests
        placeholder = self._cache.pods.get(seat.placeholder or "")
        if placeholder is not None and placeholder.node is not None:
            requests = largest([requests, placeholder.shape.requests])
        self._cache.ledger.enter(seat, Entry(seat.node, seat.occupant, requests, seat.app))
        devices = self._cache.devices
        if seat.occupant.shape.most and (hold := devices.real.hold_of(seat.occupant, seat.node)):
            requests = largest([requests, devices.charging.held(hold)])
            self._cache.ledger.enter(seat, Entry(seat.node, seat.occupant, requests, seat.app))

    def remove(self, seat: Seat, heir: str | None = None) -> None:
        """End a seat. Its room passes to `heir`, the pod now bound in it, or else is freed."""
        self.detach(seat)
        self.of_pod.pop(seat.member or "", None)
        del self._on_node[seat.node][seat]
        if not self._on_node[seat.node]:
            del self._on_node[seat.node]
        if heir is None:
            self._cache.ledger.enter(seat, None)
        else:
            self._cache.ledger.hand_over(seat, heir)

    def _follow_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or (seat := self.of_pod.get(pod.uid)) is None:
            return
        if (
            seat.sent
            and seat.sent.uid == pod.uid
            and not (new and new.version == seat.sent.version)
        ):
            seat.sent, seat.in_doubt = None, False
        if pod.uid == seat.placeholder:
            if new is None or new.terminal or new.node not in (None, seat.node):
                self.detach(seat)
            else:
                self.recharge(seat)
        elif new is not None and new.node is not None:
            self.remove(seat, heir=new.uid)
            self.filled.emit(seat, new)
            return
        elif new is None or not new.pending or not self._still_suits(seat, new):
            if seat.group is None:
                seat.recalled = True
            else:
                self.deserted.emit(seat)
        if seat.recalled:
            self.release(seat)
        else:
            self.changed.emit(seat)

    def _still_suits(self, seat: Seat, pod: Pod) -> bool:
        return (
            pod.shape is seat.occupant.shape
            and pod.labels == seat.occupant.labels
            and self._cache.apps.of_pod[pod.uid] is seat.app
        )

    def _follow_node(self, name: str, replaced: bool) -> None:
        for seat in self.on_node(name) if replaced else ():
            self.release(seat)

    def _follow_config(self) -> None:
        """Room that was only granted, and not yet taken, has to fit the new limits."""
        seats = list(self)
        over = {app for app in {seat.app for seat in seats} if app.account.is_over_a_limit}
        for seat in seats:
            if (seat.group is None or seat.app in over) and not self.is_taken(seat):
                self.release(seat)
            else:
                self.changed.emit(seat)
