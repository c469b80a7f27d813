"""Capacity and quota that are kept for somebody, from a start to an end.

A commitment is not in the ledger, because whom it binds depends on who is asking: a request is
bound only by those whose holders go before it.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Hashable, Mapping, Sequence
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar, cast

from msgspec import Struct
from msgspec.structs import astuple

from reconciler.model.pod import Occupant
from reconciler.model.resources import Resources, accumulate
from reconciler.model.shape import Shape
from reconciler.state.backlog import Ask, Duration, Tier
from reconciler.state.contention import Contention
from reconciler.state.queues import Queue, QuotaUsage
from reconciler.state.signals import Table

CapacityByNode = Mapping[str, Resources]  # by node


class Purpose(Enum):
    RESERVATION = auto()  # for a request that does not fit yet
    PREEMPTION = auto()  # for a request whose victims are leaving
    REPLACEMENT = auto()  # for the pod that is to replace a gang's lost member
    MOVE = auto()  # for the next pods of a job that is being moved
    NOMINATION = auto()  # for a pod that another scheduler is about to bind
    MAINTENANCE = auto()  # for nobody: a window of the calendar
    BOOKING = auto()  # for some queues: likewise


class Holder(NamedTuple):
    """Whom a commitment is for, if that is no waiting request, and its place in the order."""

    owner: Hashable
    requests: Resources
    tier: Tier = Tier.DAEMON  # requests of an earlier tier go before it
    priority: float = math.inf  # and those of a higher priority
    yields_to_guarantees: bool = False  # and, if so, those within their queue's guarantee
    queues: tuple[str, ...] = ()  # and those of these queues
    name: str = ""  # if people know it by one
    examples: Collection[Occupant] = ()  # of its pods, whose ports and rules others must allow for

    @property
    def shapes(self) -> list[Shape]:
        return [each.shape for each in self.examples]

    def is_for(self, leaf: Queue) -> bool:
        return bool(self.queues) and any(each.path in self.queues for each in leaf.lineage())


H_co = TypeVar("H_co", bound=Ask | Holder, covariant=True)


class Commitment(Struct, Generic[H_co], frozen=True, eq=False, weakref=True):
    """Capacity and quota that are kept for one holder, against the requests behind it."""

    holder: H_co
    purpose: Purpose = Purpose.RESERVATION
    capacities: CapacityByNode = {}
    quotas: tuple[QuotaUsage, ...] = ()  # each keeps all that the holder requests
    by_model: Resources = {}  # and that, under the names of its models
    start: float | None = None  # work that is gone by then may use it meanwhile
    end: float = math.inf  # when it is free again. Its maker removes it then.
    lead: float = math.inf  # for how long before the start it keeps off work with no limit
    lent_until: float = -math.inf  # opportunistic work may use it, if it can be gone by then
    proven: bool = True  # the start rests on no estimate
    strict: bool = True  # only a limit gets work past it, and an estimate does not
    awaited: Sequence[Hashable] = ()  # what must end before the start, by its keys in the ledger

    @property
    def charge(self) -> Resources:
        requests = self.holder.requests
        return {**requests, **self.by_model} if self.by_model else requests

    @property
    def is_on_nodes(self) -> bool:
        """Whether it keeps some nodes' capacity or waits for new nodes, and not just quota."""
        return bool(self.capacities or not self.quotas)

    def last_backfill(self, duration: Duration) -> float:
        """Return the last time at which work of that duration may backfill this commitment."""
        estimate = None if self.strict else duration.trusted
        return (self.start or -math.inf) - (estimate or duration.limit or self.lead)


AnyCommitment = Commitment[Ask | Holder]
K = TypeVar("K", bound=Hashable)
C = TypeVar("C", bound=AnyCommitment)


class CommitmentTable(Table[K, C]):
    """Commitments by their holders' owners, indexed by the nodes and quotas that they keep."""

    def __init__(self) -> None:
        super().__init__()
        self.on_nodes: dict[Hashable, C] = {}  # or waiting for new ones
        self.by_quota: dict[QuotaUsage, dict[Hashable, C]] = {}
        self.in_quota: dict[QuotaUsage, dict[str, int]] = {}  # their sums
        self.changed.subscribe(self._index)

    def concerning(self, ask: Ask) -> list[C]:
        """Return others' commitments that are on any node, or in one of the ask's quotas."""
        found = dict(self.on_nodes)
        for quota in ask.app.account.quotas if self.by_quota else ():
            found.update(self.by_quota.get(quota, ()))
        found.pop(ask.owner, None)
        return list(found.values())

    def concerned_by(self, contention: Contention) -> list[C]:
        return [each for each in self if contention.concerns(each.is_on_nodes, each.quotas)]

    def _index(self, owner: K, old: C | None, new: C | None) -> None:
        self.on_nodes.pop(owner, None)
        for quota in old.quotas if old else ():
            accumulate(self.in_quota[quota], self.by_quota[quota].pop(owner).charge, -1)
            if not self.by_quota[quota]:
                del self.by_quota[quota], self.in_quota[quota]
        if new is not None:
            if new.is_on_nodes:
                self.on_nodes[owner] = new
            for quota in new.quotas:
                self.by_quota.setdefault(quota, {})[owner] = new
                accumulate(self.in_quota.setdefault(quota, {}), new.charge)


class Commitments(CommitmentTable[Hashable, AnyCommitment]):
    """All commitments. Any controller may make some, and changes only its own."""

    def __init__(self) -> None:
        super().__init__()
        self.for_queues: dict[Hashable, Commitment[Holder]] = {}
        self._fixed: dict[Hashable, Commitment[Holder]] = {}
        # Being strict, they close in one order for work with a limit, and in one for the rest.
        self._in_order: dict[bool, list[Commitment[Holder]]] = {}

    def fixed(self, duration: Duration, by: float = math.inf) -> list[Commitment[Holder]]:
        """Return the commitments, reservations aside, that work would meet if it began by then."""

        def closes(kept: AnyCommitment) -> float:
            return kept.last_backfill(duration)

        if (in_order := self._in_order.get(limited := bool(duration.limit))) is None:
            in_order = self._in_order[limited] = sorted(self._fixed.values(), key=closes)
        return in_order[: bisect_left(in_order, by, key=closes)]

    def kept_for(self, leaf: Queue) -> list[Commitment[Holder]]:
        """Return the commitments that the queue's work may use, such as its bookings."""
        return [each for each in self.for_queues.values() if each.holder.is_for(leaf)]

    def put(self, owner: Hashable, new: AnyCommitment | None) -> None:
        """Set, replace or (with None) remove what is kept for an owner."""
        old = self._rows.get(owner)
        if old is new or (old and new and type(new) is Commitment and astuple(old) == astuple(new)):
            return  # a loop may put the same one at each turn, and must not wake others by that
        if self._fixed.pop(owner, None):
            self.for_queues.pop(owner, None)
            self._in_order.clear()
        if new is not None and isinstance(new.holder, Holder):
            self._fixed[owner] = cast(Commitment[Holder], new)
            self._in_order.clear()
            if new.holder.queues:
                self.for_queues[owner] = self._fixed[owner]
        if new is None:
            del self._rows[owner]
        else:
            self._rows[owner] = new
        self.changed.emit(owner, old, new)
