"""When a start can be promised: limits prove it, and no work that waits now can overtake it."""

from collections.abc import Iterator
from enum import Enum

from reconciler.model.pod import with_claims
from reconciler.model.resources import Resources, split_model
from reconciler.scheduler import order
from reconciler.scheduler.guarantees import is_under_guarantee
from reconciler.scheduler.placement import fit
from reconciler.scheduler.reservations import columns_of, usable_nodes
from reconciler.state.backlog import Ask, Promise, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Queue
from reconciler.state.reservations import Reservation

MARGIN_SECONDS = 10.0  # for kubelets to report the ends, and for the binds


class Doubt(Enum):
    """Why a start is not promised."""

    NO_RESERVATION = "nothing is reserved for it yet"
    TENTATIVE = "another queue may go first"
    NO_LIMIT = "not all of the work that it waits for has a time limit"
    NO_NODES = "it waits for quota, and has no nodes reserved"
    WORK_AHEAD = "other work goes ahead of it"
    LIGHTER_USERS = "a queue or user that has used less may go ahead of it"
    SMALLER_WORK = "smaller work may still go ahead of it"
    MAX_APPLICATIONS = "other applications may reach a maxapplications first"
    OTHER_PODS = "its volumes, its devices, or rules about other pods, may stop it"
    DRIVER = "it waits for a driver, whose executors may go ahead of it"
    BOOKING = "work of a booking on its nodes may outlast that booking"
    GUARANTEE = "it does not fit an unused guarantee, and a queue with one may go ahead of it"


def starts_by(reservation: Reservation | None) -> float | None:
    if reservation and reservation.promised and reservation.start:
        return reservation.start + MARGIN_SECONDS
    return None


def judge(state: LeaderState, reservation: Reservation, now: float) -> Promise | Doubt:
    """Return the promise that the reservation would allow if it were firm, or why there is none."""
    ask, cache = reservation.ask, state.cache
    if not reservation.proven:
        return Doubt.NO_LIMIT
    if not reservation.capacities:
        return Doubt.NO_NODES
    if not (reservation.first or ask.promise):
        return Doubt.WORK_AHEAD
    if order.age(ask)[0] > now:
        return Doubt.SMALLER_WORK
    if any(quota.limit.max_applications for quota in ask.app.account.quotas):
        return Doubt.MAX_APPLICATIONS
    if any(with_claims(each) or fit.changing_rules(cache, each) for each in ask.examples):
        return Doubt.OTHER_PODS
    awaited = (cache.pods.get(key) for key in reservation.awaited if isinstance(key, str))
    if any(pod and pod.is_head for pod in awaited):
        return Doubt.DRIVER
    for booking in state.commitments.for_queues.values():
        is_before = (booking.start or 0) <= (reservation.start or 0)
        shares = is_before and not booking.capacities.keys().isdisjoint(reservation.capacities)
        if shares and not booking.holder.is_for(ask.app.account.queue):
            return Doubt.BOOKING
    owed_to = drawn_on(ask, reservation.charge, promised=bool(ask.promise))
    own = set(ask.app.account.queue.lineage())
    for queue in cache.apps.tree.queues.values():
        if queue.spec.guaranteed and queue not in own and not _is_outside(queue, owed_to):
            return Doubt.GUARANTEE
    doubt = next(_overtakers(state, reservation, owed_to), None)
    return doubt or (Promise.BY_GUARANTEE if owed_to else Promise.BY_LIMITS)


def is_worth_precedence(state: LeaderState, ask: Ask, promise: Promise | Doubt) -> bool:
    """Return whether to make a reservation firm for its promise, at no cost to another's turn."""
    own = ask.app.account.queue.spec.properties
    alone = len(state.backlog.classes_in) == 1 or promise is Promise.BY_GUARANTEE
    return isinstance(promise, Promise) and alone and not (own.fair or own.half_life)


def drawn_on(ask: Ask, asked: Resources, *, promised: bool) -> Queue | None:
    """Return the ask's lowest queue whose unused guarantee covers all that is asked, or None.

    What the queue starts after a promise does not void that, so then all of the guarantee counts.
    """
    models = {split_model(name)[1] for name in asked}
    for queue in ask.app.account.queue.lineage():
        named = queue.spec.guaranteed.keys() & asked.keys()
        if named and (
            all(asked[name] <= queue.spec.guaranteed[name] for name in named)
            if promised
            else is_under_guarantee(queue, asked, models)
        ):
            return queue
    return None


def _is_outside(queue: Queue, owed_to: Queue | None) -> bool:
    return owed_to is not None and owed_to not in queue.lineage()


def _overtakers(
    state: LeaderState, reservation: Reservation, owed_to: Queue | None
) -> Iterator[Doubt]:
    """Yield a doubt for the waiting work that goes first, and could take what is reserved."""
    ask = reservation.ask
    for classes in state.backlog.peers.values():
        peer = next(iter(classes)).head
        if peer.own_tier < Tier.RESERVED:
            doubt = Doubt.WORK_AHEAD
        elif _is_outside(peer.app.account.queue, owed_to):
            continue
        elif order.outranks(peer, ask):
            doubt = Doubt.WORK_AHEAD
        elif order.by_past_usage(peer, ask) and order.position(peer) < order.position(ask):
            doubt = Doubt.LIGHTER_USERS
        else:
            continue
        if any(_competes(state, eq_class.head, reservation) for eq_class in classes):
            yield doubt


def _competes(state: LeaderState, other: Ask, reservation: Reservation) -> bool:
    if other.owner == reservation.ask.owner or (other.in_vain and other.tier >= Tier.RESERVED):
        return False
    if other.destinations:  # it keeps off what is reserved
        return False
    nodes = state.cache.nodes
    usable = usable_nodes(nodes, other)
    shares_quota = not set(reservation.quotas).isdisjoint(other.app.account.quotas)
    return bool(usable.any() if shares_quota else usable[columns_of(nodes, reservation)].any())
