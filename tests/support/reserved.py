"""What the scheduler has reserved. The checker is told nothing else of its state."""

from reconciler.scheduler import windows
from tests.support.invariants.fitting import Kept


def reserved(world):
    state = world.board
    of_waiting_work = [
        Kept(
            holder=each.ask.lead.uid,
            capacities=_by_node(each),
            quota=_by_limit(each),
            start=each.start,
            is_strict=each.strict,
            is_ordinary=each.ask.tier.name in ("RESERVED", "QUEUED"),
        )
        for each in state.reservations
    ]
    # The checker reads the other destinations from the jobs' records.
    unrecorded_destinations = [
        Kept(each.holder.owner, _by_node(each), _by_limit(each), is_ordinary=False)
        for job, destinations in state.moves.destinations.items()
        if not (job.last_requeue and job.last_requeue.move)
        for each in destinations
    ]
    openings = [Kept(key, _by_node(each), {}, each.start) for key, each in windows.openings(state)]
    return of_waiting_work + unrecorded_destinations + openings


class ReservationLog:
    def __init__(self):
        self.changes = []  # each as the length of the history then, and all that was reserved
        self._last = ()

    def look_at(self, world):
        if (present := tuple(world.board.commitments)) != self._last:
            self._last = present
            self.changes.append((len(world.history), reserved(world)))


def _by_node(commitment):
    return {node: _thousandths(amounts) for node, amounts in commitment.capacities.items()}


def _by_limit(commitment):
    names = (quota.name.replace(" in queue ", " in ") for quota in commitment.quotas)
    return {name: _thousandths(commitment.charge) for name in names}


def _thousandths(amounts):
    return {name: n if name.partition("@")[0] == "cpu" else n * 1000 for name, n in amounts.items()}
