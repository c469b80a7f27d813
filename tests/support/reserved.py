"""What the scheduler has reserved. The checker is told nothing else of its state."""

from reconciler.scheduler import windows
from tests.support.invariants.fitting import Kept


def reserved(world):
    return [
        Kept(
            holder=each.ask.lead.uid,
            capacities={node: _thousandths(free) for node, free in each.capacities.items()},
            quota={
                quota.name.replace(" in queue ", " in "): _thousandths(each.charge)
                for quota in each.quotas
            },
            start=each.start,
            is_strict=each.strict,
            is_ordinary=each.ask.tier.name in ("RESERVED", "QUEUED"),
        )
        for each in world.board.reservations
    ] + [
        Kept(
            opening, {node: _thousandths(r) for node, r in each.capacities.items()}, {}, each.start
        )
        for opening, each in windows.openings(world.board)
    ]


class ReservationLog:
    def __init__(self):
        self.changes = []  # each as the length of the history then, and all that was reserved
        self._last = ()

    def look_at(self, world):
        if (present := tuple(world.board.commitments)) != self._last:
            self._last = present
            self.changes.append((len(world.history), reserved(world)))


def _thousandths(amounts):
    return {name: n if name.partition("@")[0] == "cpu" else n * 1000 for name, n in amounts.items()}
