"""What a reservation costs others while it waits, and how far it has to go."""

import numpy as np

from reconciler.model.resources import accumulate
from reconciler.scheduler.reservations import capacity_kept, columns_of, usable_nodes
from reconciler.state.nodes import NodeTable
from reconciler.state.reservations import Reservation


def idle_share(nodes: NodeTable, reservation: Reservation) -> float:
    """Return the largest share of any resource that it keeps idle.

    That is a share of the nodes that its holder can use or, if it has no nodes, of a limit.
    """
    if not reservation.capacities:
        shares = (
            min(reservation.charge.get(name, 0), most - quota.used.get(name, 0)) / most
            for quota in reservation.quotas
            for name, most in quota.limit.resources.items()
            if most
        )
        return max(0.0, *shares, 0.0)
    among = usable_nodes(nodes, reservation.ask).copy()
    among[columns_of(nodes, reservation)] = True
    sizes = nodes.allocatable.sum(axis=1, where=among, dtype=float)
    idle = _gathered(nodes, reservation).sum(axis=1, dtype=float)
    return float((idle / np.maximum(sizes, 1)).max())


def shortfall(nodes: NodeTable, reservation: Reservation) -> float:
    """Return what is still missing, as a sum of parts of the whole request."""
    requests = reservation.charge
    missing = dict(reservation.ask.requests) if reservation.capacities else {}
    accumulate(missing, nodes.totals(_gathered(nodes, reservation)), -1)
    for quota in reservation.quotas:
        for name, most in quota.limit.resources.items():
            over = quota.used.get(name, 0) + requests.get(name, 0) - most
            accumulate(missing, {name: max(over, 0)})
    return sum(amount / requests[name] for name, amount in missing.items() if name in requests)


def _gathered(nodes: NodeTable, reservation: Reservation) -> np.ndarray:
    return np.asarray(np.minimum(capacity_kept(nodes, [reservation]), np.maximum(nodes.free, 0)))
