"""Amounts kept, on nodes and in quotas, for work that does not fit yet.

A reservation is not in the ledger, because whom it binds depends on who is asking: each ask is
bound by those that rank before it. It is tentative until it has turned other work away. A
tentative one has no deadline and gives its owner no precedence, so among pods of one size the
queues' order stays exact.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reconciler.model.resources import Resources
from reconciler.state.backlog import Ask
from reconciler.state.queues import Meter

Rooms = Mapping[str, Resources]  # by node


@dataclass(frozen=True, slots=True, eq=False)
class Reservation:
    ask: Ask
    firm: bool = False
    rooms: Rooms = field(default_factory=dict)
    meters: tuple[Meter, ...] = ()  # each keeps all that the ask requests
    expires: float | None = None
