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
    sent: Sent | None = None
    in_doubt: bool = False  # `sent` got no clear answer
    recalled: bool = False  # given up, and kept only until `sent` is settled
    retries: int = 0
    retry_at: float = 0

    @property
    def member(self) -> str | None:
        return self.occupant.uid if isinstance(self.occupant, Pod) else None


class Seats:
    def __init__(self, cache: Cache) -> None:
        self.of_pod: dict[str, Seat] = {}  # by member and by placeholder
        self._on_node: dict[str, dict[Seat, None]] = {}
        self._cache = cache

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
            seat.sent or (placeholder and placeholder.node) or (member and member.ours.nominated)
        )

    def grant(self, seat: Seat) -> None:
        self._on_node.setdefault(seat.node, {})[seat] = None
        self.occupy(seat, seat.occupant)

    def occupy(self, seat: Seat, occupant: Occupant) -> None:
        self.of_pod.pop(seat.member or "", None)
        seat.occupant = occupant
        if seat.member:
            self.of_pod[seat.member] = seat
        self.recharge(seat)

    def attach(self, seat: Seat, placeholder: Pod) -> None:
        seat.placeholder = placeholder.uid
        self.of_pod[placeholder.uid] = seat
        self._cache.carried.add(placeholder.uid)
        self.recharge(seat)
        self._cache.charge(placeholder)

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
