"""What a waiting request should reserve, and from when on.

It counts only on capacity that is expected to come free within the horizon. Where the ends that it
waits for are known, it takes the nodes that will do soonest, and otherwise those on which it is
least short. Before an estimate takes a gang away from a domain or model where nodes are ready for
it, it weighs what overruns would cost in each place.

It does not count on trusted DaemonSet pods, static pods, services with no time limit, pods that
have outstayed their grace period, or opportunistic pods that a disruption budget keeps. It also
leaves out the request's own gang or driver, and what another gang holds while it lacks members. A
place under `maxapplications` is never reserved.
"""

import math
from collections.abc import Hashable, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from reconciler.model.resources import split_model, total
from reconciler.scheduler import order, overruns
from reconciler.scheduler.flavors import flavor_requests, flavors_of
from reconciler.scheduler.guarantees import cluster_size
from reconciler.scheduler.new_nodes import capacities_on_new_nodes, has_got_a_node
from reconciler.scheduler.placement.fit import has_capacity
from reconciler.scheduler.placement.plan import Plan, plan
from reconciler.scheduler.promises import drawn_on
from reconciler.scheduler.quota import APPLICATIONS, Shortage, shortages
from reconciler.scheduler.reservations import (
    capacities_of,
    capacity_kept,
    columns_of,
    is_owed_before,
    on_nodes,
    outside_its_own,
    usable_nodes,
)
from reconciler.scheduler.timeline import SOMETIME, Basis, Start, Timeline
from reconciler.state.backlog import Ask, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask, NodeTable
from reconciler.state.queues import QuotaUsage
from reconciler.state.reservations import ReadyNodes, Reservation

MAX_RIVALS = 32
"""Earlier reservations on the nodes that a pod or gang can use. Behind that many, it does not
reserve."""
MAX_ON_NODES = 512
"""Reservations on nodes in the whole cluster, since every decision looks at them all."""
MAX_AWAITING_NODES = 16
"""Gangs that have a reservation for new nodes at once."""


class Terms(NamedTuple):
    """What a request's earlier reservations allow its next one."""

    trusts_estimates: bool = True
    new_nodes_since: float = 0  # a node that joined before this was not bought for it
    weighs_overruns: bool = False


class Contest(NamedTuple):
    """A key that is equal for requests which wait for the same limits, or else nodes."""

    limits: frozenset[tuple[QuotaUsage, str]] = frozenset()  # each with its model, if any
    nodes: Hashable = None


class NoReservation(Enum):
    """Why nothing is reserved, from the most hopeful cause to the least."""

    BEHIND_OTHERS = auto()  # it would reserve, if less were reserved already
    NO_END_IN_SIGHT = auto()  # it would, if some running work ended within the horizon
    WAITING_CANNOT_HELP = auto()


class ReservationChoice(NamedTuple):
    outcome: Reservation | NoReservation
    stands_until: float = math.inf  # when time alone may change it


def choose(state: LeaderState, ask: Ask, now: float, terms: Terms) -> ReservationChoice:
    """Return the reservation for a request. Of several models it takes the one free soonest."""
    if ask.promise:  # an estimate must not move it to nodes that no limit proves
        choice = _on_any_model(state, ask, now, Basis.LIMITS, terms)
        if isinstance(choice.outcome, Reservation) and choice.outcome.proven:
            return choice
    choice = _on_any_model(state, ask, now, Basis.LIMITS_OR_ESTIMATES, terms)
    if _leaves_ready_nodes_on_estimates(state, choice.outcome):
        terms = terms._replace(weighs_overruns=True)
        return _on_any_model(state, ask, now, Basis.LIMITS_OR_ESTIMATES, terms)
    return choice


def fits_when_work_ends(state: LeaderState, ask: Ask, now: float) -> bool:
    """Return whether the request would fit once the running work has ended."""
    for flavor in flavors_of(state.cache, ask):
        timeline = Timeline(state, flavor, now, Basis.LIMITS_OR_ESTIMATES)
        short = [s for s in timeline.shortages() if s.resource != APPLICATIONS]
        if timeline.quota_at(short) < math.inf and timeline.plan_at(SOMETIME).whole:
            return True
    return False


def contest_of(state: LeaderState, ask: Ask) -> Contest:
    short = [shortages(ask.app, each) for each in flavor_requests(state.cache, ask)]
    if all(short):
        limits = ((each.quota, split_model(each.resource)[1]) for each in chain(*short))
        return Contest(limits=frozenset(limits))
    usable = np.packbits(usable_nodes(state.cache.nodes, ask)).tobytes()
    return _shared(Contest(nodes=(*sorted(ask.requests), usable)))


@lru_cache(maxsize=1024)
def _shared(contest: Contest) -> Contest:
    """Return one shared copy of a key, since each waiting request keeps one and most are equal."""
    return contest


def _leaves_ready_nodes_on_estimates(state: LeaderState, made: Reservation | NoReservation) -> bool:
    """Return whether an estimate takes a gang to a domain or model where less is ready."""
    if isinstance(made, NoReservation) or made.proven or made.start is None:
        return False
    current, nodes = state.reservations.get(made.ask.owner), state.cache.nodes
    if current is None or not (current.gathered and current.keeps_together):
        return False
    return len(_ready_nodes(nodes, made)) < len(_ready_nodes(nodes, current))


def _on_any_model(
    state: LeaderState, ask: Ask, now: float, basis: Basis, terms: Terms
) -> ReservationChoice:
    current, choices = state.reservations.get(ask.owner), []
    for flavor in flavors_of(state.cache, ask):
        timeline = Timeline(state, flavor, now, basis, state.cache.tuning.reservation_horizon)
        choice = _choose(state, timeline, terms)
        if flavor is not ask and isinstance(made := choice.outcome, Reservation):
            models = {n: a for n, a in flavor.requests.items() if n not in ask.requests}
            choice = choice._replace(outcome=replace(made, holder=ask, by_model=models))
        choices.append((choice, timeline))

    def badness(choice: ReservationChoice, timeline: Timeline) -> tuple[float, ...]:
        if isinstance(made := choice.outcome, NoReservation):
            return made.value, 1
        if made.for_new_nodes:
            return NoReservation.NO_END_IN_SIGHT.value, 0
        moves = current is None or current.by_model != made.by_model
        when = made.start or SOMETIME
        if terms.weighs_overruns and made.start and not made.proven:
            when = max(when, now + overruns.cost_of_waiting(timeline, made.awaited))
        return 0, when, moves, not made.capacities

    return min(choices, key=lambda each: badness(*each))[0]


def _choose(state: LeaderState, timeline: Timeline, terms: Terms) -> ReservationChoice:
    ask, nodes = timeline.ask, timeline.nodes
    ahead, usable = ahead_of(state, ask), usable_nodes(nodes, ask)
    short = timeline.shortages(ahead)
    beyond_a_limit = any(s.resource == APPLICATIONS or s.asked > s.limit for s in short)
    if beyond_a_limit or not (ask.is_gang or usable.any()):
        return ReservationChoice(NoReservation.WAITING_CANNOT_HELP)
    quota_at = timeline.quota_at(short)
    if short and not _is_back_in_time(state, timeline, quota_at):
        return _in_quota(state, timeline, terms, short, ahead)
    asked = state.scale_ups.get(ask.owner) if ask.is_gang and not ask.promise else None
    if asked and asked.awaits_nodes and has_got_a_node(nodes, ask, asked):
        return _on_new_nodes(state, timeline, terms, ahead)  # the rest will soon follow that one
    rivals = [each for each in ahead if each.capacities and usable[columns_of(nodes, each)].any()]
    if not _within_share(state, ask, rivals, usable):
        return ReservationChoice(NoReservation.BEHIND_OTHERS)
    beside, horizon = timeline.beside(rivals), state.cache.tuning.reservation_horizon
    if start := _start(state, beside, terms, quota_at):
        if timeline.now < (in_sight := start.time - horizon) and start.time < SOMETIME:
            # It is behind a window.
            return ReservationChoice(NoReservation.NO_END_IN_SIGHT, in_sight)
        made = on_nodes(state.cache, ask, capacities_of(nodes, ask.occupants, start.plan))
        return ReservationChoice(
            _timed(made, beside, start, short, capacity_kept(nodes, [made]), first=not rivals)
        )
    if rivals and timeline.plan_at(SOMETIME).whole:
        return ReservationChoice(NoReservation.BEHIND_OTHERS)
    return _on_new_nodes(state, timeline, terms, ahead)


def ahead_of(state: LeaderState, ask: Ask) -> list[Reservation]:
    """Return the reservations that the ask has to reserve beside.

    Its own tier must not count, since reserving changes that and the answer could flip.
    """
    own, others = order.position(ask, with_promise=False), state.reservations.concerning(ask)
    ahead = [each for each in others if order.reserves_before(each.holder, ask, own)]
    ahead = outside_its_own(state, ask, ahead)
    owed = ahead and drawn_on(ask, ask.requests, promised=bool(ask.promise))
    return [r for r in ahead if not is_owed_before(ask, r)] if owed else ahead


def _start(state: LeaderState, timeline: Timeline, terms: Terms, since: float) -> Start | None:
    current, known = state.reservations.get(timeline.ask.owner), since < SOMETIME
    if known and (terms.trusts_estimates or timeline.ask.promise):
        if terms.weighs_overruns and (start := overruns.safest_start(timeline, since)):
            return start
        if start := timeline.earliest_start(since, current.start if current else None):
            return start
        if not (timeline.ends == SOMETIME).any():
            return None
    closest = timeline.closest_plan()
    return Start(SOMETIME, closest) if closest.whole else None


def _is_back_in_time(state: LeaderState, timeline: Timeline, quota_at: float) -> bool:
    """Return whether quota that a holder has lent is back by its start, so it keeps its nodes."""
    own, record = state.reservations.get(timeline.ask.owner), timeline.ask.lead.ours.reserved
    start = own.start if own and own.capacities else None
    if own is None and timeline.ask.promise and record and timeline.now < record.deadline:
        start = record.promised  # by an earlier leader
    return start is not None and quota_at <= max(start, timeline.now)


def _in_quota(
    state: LeaderState,
    timeline: Timeline,
    terms: Terms,
    short: Sequence[Shortage],
    ahead: Sequence[Reservation],
) -> ReservationChoice:
    """Reserve quota, if the request is first at those limits and that would let it run."""
    ask, quotas = timeline.ask, {each.quota for each in short}
    models = {each.resource for each in short if split_model(each.resource)[1]}
    only_models = len(models) == len({each.resource for each in short})
    rivals = (each for each in ahead if not (only_models and models.isdisjoint(each.by_model)))
    if any(not quotas.isdisjoint(each.quotas) for each in rivals):
        return ReservationChoice(NoReservation.BEHIND_OTHERS)
    quota_at = timeline.quota_at(short)
    start = _start(state, timeline, terms, quota_at) if quota_at < math.inf else None
    if start is None:
        return ReservationChoice(NoReservation.NO_END_IN_SIGHT, timeline.widens_at)
    current = state.reservations.get(ask.owner)
    quotas.update(current.quotas if current else ())
    made = Reservation(ask, quotas=tuple(m for m in ask.app.account.quotas if m in quotas))
    wanted = None
    if start.time > quota_at:  # the quota is of no use before the nodes are free too
        capacities = capacities_of(timeline.nodes, ask.occupants, start.plan)
        wanted = capacity_kept(timeline.nodes, [Reservation(ask, capacities=capacities)])
    return ReservationChoice(_timed(made, timeline, start, short, wanted, first=True))


def _on_new_nodes(
    state: LeaderState, timeline: Timeline, terms: Terms, ahead: Sequence[Reservation]
) -> ReservationChoice:
    """Reserve the nodes that have joined since, for a gang that is too big for the cluster."""
    ask, cache = timeline.ask, state.cache
    row = state.scale_ups.get(ask.owner)
    asked = row if row and row.awaits_nodes else None
    may_scatter = ask.layout and not ask.layout.is_exclusive and not asked
    gets_none = asked is None and cache.autoscaler.name
    if not ask.is_gang or gets_none or (may_scatter and _scattered(state, timeline).whole):
        # Nodes that join are not for a gang that is getting none, or lacks only a domain.
        return ReservationChoice(NoReservation.NO_END_IN_SIGHT, timeline.widens_at)
    if sum(each.for_new_nodes for each in ahead) >= MAX_AWAITING_NODES:
        return ReservationChoice(NoReservation.BEHIND_OTHERS)
    left = timeline.free_at(timeline.now if asked else SOMETIME) - capacity_kept(cache.nodes, ahead)
    capacities, warm_at = capacities_on_new_nodes(
        cache, ask, left, terms.new_nodes_since, timeline.now, asked
    )
    made = Reservation(ask, firm=True, capacities=capacities, for_new_nodes=True)
    return ReservationChoice(made, min(warm_at or math.inf, timeline.widens_at))


def _scattered(state: LeaderState, timeline: Timeline) -> Plan:
    with timeline.cluster_at(SOMETIME):
        return plan(state.cache, timeline.free_at(SOMETIME), timeline.ask.occupants)


def _timed(
    made: Reservation,
    timeline: Timeline,
    start: Start,
    short: Sequence[Shortage],
    wanted: Amounts | None,
    *,
    first: bool,
) -> Reservation:
    known = start.time < SOMETIME
    awaited = timeline.awaited(start.time, short, wanted, None if wanted is None else start.plan)
    proven = known and bool((timeline.limited | timeline.evictable)[awaited].all())
    # While smaller work may still go first, it is not worth keeping out what is probably gone.
    ask, turn = timeline.ask, order.age(timeline.ask)[0]
    is_ready = turn <= timeline.now or ask.tier < Tier.RESERVED
    return replace(
        made,
        first=first,
        turn=turn,
        gathered=_gathered(timeline.nodes, made) if first and known and not proven else None,
        strict=proven and (is_ready or bool(ask.promise)),
        start=start.time if known else None,
        end=start.time + (ask.duration.limit or math.inf) if proven else math.inf,
        lent_until=start.time if known and timeline.is_reopening(start.time) else -math.inf,
        proven=proven,
        unestimated=bool(timeline.unestimated[awaited].any()),
        awaited=timeline.keys(awaited),
        borrowers=timeline.keys(awaited & timeline.evictable),
        awaited_since=float(timeline.started[awaited].min(initial=timeline.now)),
    )


def _ready_nodes(nodes: NodeTable, reservation: Reservation) -> frozenset[str]:
    return frozenset(
        node
        for node, there in reservation.capacities.items()
        if nodes.get(node) and has_capacity(nodes, nodes.free, there, nodes.columns[node])
    )


def _gathered(nodes: NodeTable, made: Reservation) -> ReadyNodes | None:
    if not (ready := _ready_nodes(nodes, made)):
        return None
    ask, size = made.ask, cluster_size(nodes)
    name = max(ask.requests, key=lambda each: ask.requests[each] / size.get(each, math.inf))
    fragment = max(each.requests.get(name, 0) for each in ask.shapes) // 2
    return ReadyNodes(ready, name, fragment) if fragment else None


def _within_share(state: LeaderState, ask: Ask, rivals: list[Reservation], usable: Mask) -> bool:
    """Return whether the ask may reserve beside these. The first may reserve any amount.

    Many estimated starts do not come true, and small pods keep every node that is not
    reserved. So such reservations count half, unless they keep more than that idle.
    """
    # What a preemptor clears was in use, so it adds nothing to what lies idle.
    rivals = [each for each in rivals if each.holder.tier is not Tier.PREEMPTOR]
    if ask.tier < Tier.RESERVED or ask.promise or not rivals:
        on_nodes = state.reservations.on_nodes
        return len(on_nodes) < MAX_ON_NODES or ask.owner in on_nodes
    if len(rivals) >= MAX_RIVALS:
        return False
    nodes, share = state.cache.nodes, state.cache.tuning.reservation_max_share
    reserved = total(each.ask.requests for each in rivals)
    kept = capacity_kept(nodes, (each for each in rivals if each.rests_on_estimates))
    estimated, idle = nodes.totals(kept), nodes.totals(np.minimum(kept, nodes.free.clip(0)))

    def counted(name: str) -> float:
        asked, unsure = ask.requests[name], estimated.get(name, 0)
        return reserved[name] + asked - min((unsure + asked) / 2, unsure - idle.get(name, 0))

    return all(
        counted(name) <= share * nodes.allocatable[nodes.rows[name]].sum(where=usable, dtype=float)
        for name in reserved.keys() & ask.requests.keys() & nodes.rows.keys()
    )
