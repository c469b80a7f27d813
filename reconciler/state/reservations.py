"""Amounts kept, on nodes and in quotas, from some time on, for work that does not fit yet.

A reservation is not in the ledger, because whom it binds depends on who is asking: each ask is
bound by those that rank before it. It is tentative until it has turned other work away. A
tentative one has no deadline and gives its owner no precedence, so among pods of one size the
queues' order stays exact.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.model.resources import Resources, accumulate
from reconciler.state.backlog import Ask, Owner, Promise
from reconciler.state.queues import Meter
from reconciler.state.signals import Table

Rooms = Mapping[str, Resources]  # by node


@dataclass(frozen=True, slots=True, eq=False)
class Reservation:
    ask: Ask
    firm: bool = False
    rooms: Rooms = field(default_factory=dict)
    meters: tuple[Meter, ...] = ()  # each keeps all that the ask requests
    by_model: Resources = field(default_factory=dict)  # and that, under the names of its models
    expires: float | None = None
    first: bool = False  # no reservation ahead of it competes with it
    start: float | None = None  # work that is gone by then may use it meanwhile
    proven: bool = False  # by limits. Then only work with a limit may.
    for_new_nodes: bool = False  # its gang is too big for the cluster as it is
    unguessed: bool = True  # nothing is known of the end of some work that it waits for
    awaited: Sequence[Hashable] = ()  # that work, by its keys in the ledger
    borrowers: Sequence[Hashable] = ()  # those of them that are evicted when it is ready
    awaited_since: float = 0  # when the oldest of it started

    @property
    def promised(self) -> bool:
        return self.proven and self.ask.promise is not Promise.NONE

    @property
    def charge(self) -> Resources:
        return {**self.ask.requests, **self.by_model} if self.by_model else self.ask.requests


class Reservations(Table[Owner, Reservation]):
    def __init__(self) -> None:
        super().__init__()
        self.on_nodes: dict[Owner, Reservation] = {}  # or waiting for new ones
        self.by_meter: dict[Meter, dict[Owner, Reservation]] = {}
        self.in_quota: dict[Meter, dict[str, int]] = {}  # their sums
        self.changed.subscribe(self._index)

    def concerning(self, ask: Ask) -> list[Reservation]:
        """Others' reservations on any node, or in a quota of the ask's."""
        found = dict(self.on_nodes)
        for meter in ask.app.account.meters if self.by_meter else ():
            found.update(self.by_meter.get(meter, ()))
        found.pop(ask.owner, None)
        return list(found.values())

    def _index(self, owner: Owner, old: Reservation | None, new: Reservation | None) -> None:
        self.on_nodes.pop(owner, None)
        for meter in old.meters if old else ():
            accumulate(self.in_quota[meter], self.by_meter[meter].pop(owner).charge, -1)
            if not self.by_meter[meter]:
                del self.by_meter[meter], self.in_quota[meter]
        if new is not None:
            if new.rooms or not new.meters:
                self.on_nodes[owner] = new
            for meter in new.meters:
                self.by_meter.setdefault(meter, {})[owner] = new
                accumulate(self.in_quota.setdefault(meter, {}), new.charge)
