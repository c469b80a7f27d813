"""When a start can be promised: limits prove it, and nothing of equal priority can overtake."""

from reconciler.model.pod import with_claims
from reconciler.scheduler.placement import fit
from reconciler.state.leader import LeaderState
from reconciler.state.reservations import Reservation

MARGIN_SECONDS = 10.0  # for kubelets to report the ends, and for the binds


def starts_by(reservation: Reservation | None) -> float | None:
    promised = reservation is not None and reservation.promised
    return (
        reservation.start + MARGIN_SECONDS
        if reservation and promised and reservation.start
        else None
    )


def costs_no_one(state: LeaderState, reservation: Reservation) -> bool:
    """Whether it can be made firm for the sake of a promise, with no queue's turn lost by that."""
    leaf = reservation.ask.app.account.queue
    takes_turns = leaf.spec.properties.fair or leaf.spec.properties.half_life
    alone = len(state.backlog.lines_in) == 1 and not takes_turns
    return alone and why_not(state, reservation, state.cache.now) is None


def why_not(state: LeaderState, reservation: Reservation, now: float) -> str | None:
    ask, cache = reservation.ask, state.cache
    if not reservation.proven:
        return "not all of the work that it waits for has a time limit"
    if not reservation.rooms:
        return "it waits for quota, and has no nodes reserved"
    if (
        not reservation.first
        or max(state.backlog.priorities, default=0) > ask.priority
        or any(each is not ask for each in state.backlog.incomplete)
    ):
        return "other work goes ahead of it"
    held, foremost = state.reservations.get(ask.owner), state.backlog.foremost_turn
    stands = ask.was_promised or (held and held.promised)
    if foremost and ask.app.account.turn > foremost and not stands:
        return "a queue or user that has used less may go ahead of it"
    if ask.lead.created + ask.handicap > now:
        return "smaller work may still go ahead of it"
    if any(meter.limit.max_applications for meter in ask.app.account.meters):
        return "other applications may reach a maxapplications first"
    examples = {each.shape: each for each in ask.occupants}.values()
    if any(with_claims(each) or fit.changing_rules(cache, each) for each in examples):
        return "its volumes, its devices, or rules about other pods, may stop it"
    if any(
        pod.is_head
        for key in reservation.awaited
        if isinstance(key, str) and (pod := cache.pods.get(key))
    ):
        return "it waits for a driver, whose executors may go ahead of it"
    guaranteed = {each for each in cache.apps.tree.queues.values() if each.spec.guaranteed}
    if not guaranteed.issubset(ask.app.account.queue.lineage()):
        return "a queue with a guarantee may go ahead of it"
    if guaranteed and reservation.meters:
        return "work that preempts for its queue's guarantee may take its quota"
    return None
