"""The events about a holder's reservation."""

from reconciler.model import events
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.resources import describe, total
from reconciler.state.cache import Cache
from reconciler.state.reports import Notice
from reconciler.state.reservations import Reservation

_MOST_NAMED = 5


def reserved(reservation: Reservation) -> Notice:
    ask, capacities, start = reservation.ask, reservation.capacities, reservation.start
    where = f"on {len(capacities)} node(s)" if capacities else "of its quota"
    when = f", from {format_time(start)}" if reservation.proven and start else ""
    note = f"Reserving {describe(total(capacities.values()) or ask.requests)} {where}{when}"
    return Notice(ask.lead, *events.RESERVED, note)


def expired(cache: Cache, reservation: Reservation, lead: Pod, resumes: float) -> Notice:
    cause = "no more nodes came" if reservation.for_new_nodes else "it kept other work waiting"
    note = f"Gave up its reservation, since {cause}. It reserves again at {format_time(resumes)}."
    if blockers := _blockers(cache, reservation):
        more = f" and {len(blockers) - _MOST_NAMED} more" if len(blockers) > _MOST_NAMED else ""
        note += f" In its way, with no time limit: {', '.join(blockers[:_MOST_NAMED])}{more}."
    return Notice(lead, *events.RESERVATION_EXPIRED, note, True)


def _blockers(cache: Cache, reservation: Reservation) -> list[str]:
    """Return the awaited pods that have no limit, in words.

    An event is read in the holder's namespace, so other namespaces' pods have no name in it.
    """
    names: dict[str, None] = {}
    for entry in filter(None, map(cache.ledger.entries.get, reservation.awaited)):
        if not isinstance(pod := entry.occupant, Pod) or pod.own_limit or pod.deleting:
            continue
        if pod.namespace == reservation.ask.lead.namespace:
            names[f"pod {pod.name}"] = None
        else:
            whose = f"queue {entry.app.account.queue.path}" if entry.app else "another scheduler"
            names[f"a pod of {whose} on node {entry.node}"] = None
    return list(names)
