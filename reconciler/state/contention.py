"""Whom it can concern that some commitments have ended, or changed places in the order."""

from collections.abc import Iterable
from typing import NamedTuple

from reconciler.state.queues import QuotaUsage


class Contention(NamedTuple):
    """What those commitments keep. Tenants that wait for limits of their own are not concerned."""

    on_nodes: bool
    quotas: frozenset[QuotaUsage]
    only_on: frozenset[str] = frozenset()  # these nodes, if it is known which

    def concerns(self, on_nodes: bool, quotas: Iterable[QuotaUsage]) -> bool:
        return (self.on_nodes and on_nodes) or not self.quotas.isdisjoint(quotas)
