"""Amounts kept, on nodes and in quotas, for work that does not fit yet.

A reservation is not in the ledger, because whom it binds depends on who is asking: each ask is
bound by those that rank before it. It is tentative until it has turned other work away. A
tentative one has no deadline and gives its owner no precedence, so among pods of one size the
queues' order stays exact.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from reconciler.model.resources import Resources
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask
from reconciler.state.nodes import Amounts, NodeTable
from reconciler.state.queues import Meter


@dataclass(slots=True, eq=False)
class Reservation:
    ask: Ask
    firm: bool = False
    rooms: dict[str, Resources] = field(default_factory=dict)  # by node
    meters: tuple[Meter, ...] = ()  # each keeps all that the ask requests
    least_shortfall: float | None = None


class Reservations:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._by_owner: dict[str | Application, Reservation] = {}
        self._sums: dict[Hashable, Amounts] = {}

    def __len__(self) -> int:
        return len(self._by_owner)

    def __iter__(self) -> Iterator[Reservation]:
        return iter(self._by_owner.values())

    def of(self, owner: str | Application) -> Reservation | None:
        return self._by_owner.get(owner)

    def put(self, reservation: Reservation) -> None:
        self._by_owner[reservation.ask.owner] = reservation
        self._sums.clear()

    def pop(self, owner: str | Application) -> Reservation | None:
        reservation = self._by_owner.pop(owner, None)
        if reservation is not None:
            self._sums.clear()
        return reservation

    def amounts(self, reservations: Sequence[Reservation]) -> Amounts:
        """Their sum, laid out like the node table. It is shared: do not change it."""
        nodes = self._nodes
        key = (nodes.epoch, *reservations)
        amounts = self._sums.get(key)
        if amounts is None:
            if len(self._sums) > 64:
                self._sums.clear()
            amounts = self._sums[key] = np.zeros_like(nodes.free)
            for reservation in reservations:
                for node, room in reservation.rooms.items():
                    if nodes.get(node) is not None:
                        for name in room.keys() & nodes.rows.keys():
                            amounts[nodes.rows[name], nodes.columns[node]] += room[name]
        return amounts
