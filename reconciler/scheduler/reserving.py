"""What a waiting ask should reserve, and from when on.

It counts only on room that is expected to come free. Where the ends that it waits for are known,
it takes the nodes that will do soonest, and otherwise those on which it is least short.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import accumulate, split_model, total
from reconciler.scheduler.flavors import variants
from reconciler.scheduler.forecast import SOMETIME, Basis, Forecast
from reconciler.scheduler.new_nodes import rooms_on_new_nodes
from reconciler.scheduler.placement.domains.search import place
from reconciler.scheduler.placement.plan import Plan, plan
from reconciler.scheduler.quota import APPLICATIONS, Shortage, shortages
from reconciler.scheduler.reservations import (
    available,
    blocking,
    columns_of,
    may_be_in_the_way,
    on_nodes,
    outranks_by_promise,
    quota_kept,
    room_kept,
    rooms_of,
    usable_nodes,
)
from reconciler.scheduler.verdict import Available, Fits, does_it_fit
from reconciler.state.backlog import Ask, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask, Scores
from reconciler.state.reservations import Reservation

MAX_RIVALS = 32  # reservations on the nodes that one ask can use
MAX_ON_NODES = 512  # in the whole cluster, since every decision looks at them
MAX_AWAITING_NODES = 16


class Choice(NamedTuple):
    reservation: Reservation | None = None
    capped: bool = False  # it would reserve, if less were reserved already
    in_vain: bool = False  # it would, if some running work were expected to end
    stands_until: float | None = None


def line_for(state: LeaderState, ask: Ask) -> Hashable:
    """Equal for asks that compete for the same limits or, within theirs, for the same nodes."""
    short = [shortages(ask.app, each.requests) for each in variants(state.cache, ask)]
    if all(short):
        return frozenset((each.meter, split_model(each.resource)[1]) for each in chain(*short))
    return _shared(
        (*sorted(ask.requests), np.packbits(usable_nodes(state.cache.nodes, ask)).tobytes())
    )


@lru_cache(maxsize=1024)
def _shared(line: Hashable) -> Hashable:
    """Each waiting ask keeps its line, and most have the same."""
    return line


def choose(state: LeaderState, ask: Ask, now: float, basis: Basis | None) -> Choice:
    """With no basis, ends are not looked at. Of several models it takes the one free soonest."""
    if (options := variants(state.cache, ask))[0] is ask:
        return _choose(state, ask, now, basis)
    held, choices = state.reservations.get(ask.owner), []
    for variant in options:
        choice = _choose(state, variant, now, basis)
        if made := choice.reservation:
            models = {n: a for n, a in variant.requests.items() if n not in ask.requests}
            choice = choice._replace(reservation=replace(made, ask=ask, by_model=models))
        choices.append(choice)

    def badness(choice: Choice) -> tuple[object, ...]:
        if (made := choice.reservation) is None or choice.in_vain:
            return True, not choice.capped, made is None
        moves = held is None or held.by_model != made.by_model
        return False, made.start or SOMETIME, moves, not made.rooms

    return min(choices, key=badness)


def _choose(state: LeaderState, ask: Ask, now: float, basis: Basis | None) -> Choice:
    nodes, others = state.cache.nodes, state.reservations.concerning(ask)
    own, rank = state.reservations.get(ask.owner), ask.rank
    ahead = [
        each
        for each in others
        if outranks_by_promise(each, ask)
        or (each.ask.rank < rank and not outranks_by_promise(own, each.ask))
    ]
    # Judged by rank alone. If its own tier counted, what it reserves could flip without end.
    short = shortages(ask.app, ask.requests, quota_kept(ahead))
    quota_at = _lent_until(state, ask, short, now, basis) if short else now
    if quota_at is None:
        return _in_quota(state, ask, short, ahead, now, basis)
    usable = usable_nodes(nodes, ask)
    if not (ask.is_gang or usable.any()):
        return Choice()
    rivals = [each for each in ahead if each.rooms and usable[columns_of(nodes, each)].any()]
    if not _within_share(state, ask, rivals, usable):
        return Choice(capped=True)
    forecast = Forecast(state, ask, now, basis or Basis.LIMITS_OR_GUESSES)
    kept = room_kept(nodes, rivals)
    if found := (basis and _soonest(state, ask, forecast, kept, quota_at)) or _closest(
        state, ask, forecast, kept
    ):
        start, best = found
        made = on_nodes(state.cache, ask, rooms_of(nodes, ask.occupants, best))
        awaited = forecast.awaited(start, room_kept(nodes, [made]) + kept, short)
        return Choice(_timed(made, forecast, start, awaited, first=not rivals))
    if rivals and place(state.cache, forecast.room_at(SOMETIME), ask).whole:
        return Choice(capped=True)
    if not ask.is_gang or (
        ask.layout and plan(state.cache, forecast.room_at(SOMETIME), ask.occupants).whole
    ):
        return Choice(in_vain=True)  # a gang that lacks only a domain has no use for new nodes
    if sum(not each.rooms and not each.meters for each in ahead) >= MAX_AWAITING_NODES:
        return Choice(capped=True)
    rooms, warm_at = rooms_on_new_nodes(state.cache, ask, forecast.room_at(SOMETIME) - kept, now)
    return Choice(Reservation(ask, firm=True, rooms=rooms), in_vain=True, stands_until=warm_at)


def fits_when_work_ends(state: LeaderState, ask: Ask, now: float) -> bool:
    """Whether waiting in line is all that it needs."""
    forecast = Forecast(state, ask, now, Basis.LIMITS_OR_GUESSES)
    for variant in variants(state.cache, ask):
        short = [s for s in shortages(ask.app, variant.requests) if s.resource != APPLICATIONS]
        has_quota = forecast.quota_at(short) < math.inf
        with state.cache.devices.foreseen():
            if has_quota and place(state.cache, forecast.room_at(SOMETIME), variant).whole:
                return True
    return False


def tentative_blockers(state: LeaderState, ask: Ask, now: float) -> list[Reservation]:
    """The tentative reservations without which a refused ask would have fitted."""
    cache, ahead = state.cache, blocking(state, ask, now) if may_be_in_the_way(state, ask) else []
    if not (tentative := [each for each in ahead if not each.firm]):
        return []
    kept = available(cache, ask, ahead).kept
    within = [each for each in variants(cache, ask) if not shortages(ask.app, each.requests)]
    if not within:
        return []
    if short := shortages(ask.app, within[0].requests, kept):
        meters = {each.meter for each in short}
        return [each for each in tentative if not meters.isdisjoint(each.meters)]
    firm = room_kept(cache.nodes, (each for each in ahead if each.firm))
    verdict = does_it_fit(cache, ask, Available(cache.nodes.free - firm))
    wanted = rooms_of(cache.nodes, ask.occupants, verdict.plan) if isinstance(verdict, Fits) else {}
    return [each for each in tentative if not wanted.keys().isdisjoint(each.rooms)]


def shortfall(state: LeaderState, reservation: Reservation) -> float:
    """What is still missing, as a sum of parts of the whole request."""
    nodes, requests = state.cache.nodes, reservation.charge
    missing = dict(reservation.ask.requests) if reservation.rooms else {}
    there = np.minimum(room_kept(nodes, [reservation]), nodes.free.clip(0))
    accumulate(missing, nodes.totals(there), -1)
    for meter in reservation.meters:
        for name, most in meter.limit.resources.items():
            over = meter.used.get(name, 0) + requests.get(name, 0) - most
            accumulate(missing, {name: max(over, 0)})
    return sum(amount / requests[name] for name, amount in missing.items() if name in requests)


def _lent_until(
    state: LeaderState, ask: Ask, short: Sequence[Shortage], now: float, basis: Basis | None
) -> float | None:
    """When the quota is back, if that is by a holder's start: it then keeps its nodes too."""
    own, record = state.reservations.get(ask.owner), ask.lead.ours.reserved
    start = own.start if own and own.rooms else None
    if own is None and record is not None and now < record.deadline:
        start = record.promised  # by an earlier leader
    if start is None or basis is None:
        return None
    back = Forecast(state, ask, now, basis).quota_at(short)
    return back if back <= max(start, now) else None


def _soonest(
    state: LeaderState, ask: Ask, forecast: Forecast, kept: Amounts, since: float
) -> tuple[float, Plan] | None:
    """Of the nodes that will do by then it takes the busiest, so that free room stays of use."""
    rows, free = forecast.nodes.rows, forecast.nodes.free

    def by_idle_room(occupant: Occupant, room: Amounts) -> tuple[Scores, float]:
        parts = [free[rows[n]] / amount for n, amount in occupant.shape.requests.items()]
        return np.minimum(reduce(np.minimum, parts), 1.0), 0.0

    def plan_at(time: float) -> Plan:
        return place(state.cache, forecast.room_at(time) - kept, ask, by_idle_room)

    likely = held.start if (held := state.reservations.get(ask.owner)) else None
    start = forecast.earliest(forecast.has_room(state, ask, kept), since, likely)
    if start is not None and (best := plan_at(start)).whole:
        return start, best
    start = start and forecast.earliest(lambda time: plan_at(time).whole, since=start)
    return None if start is None else (start, plan_at(start))


def _closest(
    state: LeaderState, ask: Ask, forecast: Forecast, kept: Amounts
) -> tuple[float, Plan] | None:
    rows, potential = forecast.nodes.rows, forecast.room_at(SOMETIME)
    busy = potential - forecast.nodes.free

    def by_shortfall(occupant: Occupant, room: Amounts) -> tuple[Scores, float]:
        requests = occupant.shape.requests
        parts = [1 - (room[rows[n]] - busy[rows[n]]) / amount for n, amount in requests.items()]
        return reduce(np.maximum, parts), 1.0

    best = place(state.cache, potential - kept, ask, by_shortfall)
    return (SOMETIME, best) if best.whole else None


def _timed(
    made: Reservation, forecast: Forecast, start: float, awaited: Mask, *, first: bool
) -> Reservation:
    known = start < SOMETIME
    return replace(
        made,
        first=first,
        start=start if known else None,
        proven=known and bool((forecast.limited | forecast.evictable)[awaited].all()),
        unguessed=bool(forecast.unguessed[awaited].any()),
        awaited=forecast.keys(awaited),
        borrowers=forecast.keys(awaited & forecast.evictable),
        awaited_since=float(forecast.started[awaited].min(initial=forecast.now)),
    )


def _in_quota(
    state: LeaderState,
    ask: Ask,
    short: Sequence[Shortage],
    ahead: Iterable[Reservation],
    now: float,
    basis: Basis | None,
) -> Choice:
    """Only the first in line at a limit gathers quota, and only if that would let it run."""
    meters = {each.meter for each in short}
    if any(each.resource == APPLICATIONS or each.asked > each.limit for each in short):
        return Choice()
    models = {each.resource for each in short if split_model(each.resource)[1]}
    only_models = len(models) == len({each.resource for each in short})
    rivals = (each for each in ahead if not (only_models and models.isdisjoint(each.by_model)))
    if any(not meters.isdisjoint(each.meters) for each in rivals):
        return Choice(capped=True)
    forecast = Forecast(state, ask, now, basis or Basis.LIMITS_OR_GUESSES)
    start = forecast.quota_at(short)
    if start == math.inf or not place(state.cache, forecast.room_at(SOMETIME), ask).whole:
        return Choice(in_vain=True)
    start = start if basis else SOMETIME
    held = state.reservations.get(ask.owner)
    meters.update(held.meters if held else ())
    made = Reservation(ask, meters=tuple(m for m in ask.app.account.meters if m in meters))
    awaited = forecast.awaited(start, None, short)
    return Choice(_timed(made, forecast, start, awaited, first=True))


def _within_share(state: LeaderState, ask: Ask, rivals: list[Reservation], usable: Mask) -> bool:
    """Whoever is first in line for a resource on some nodes may reserve any amount of it."""
    if ask.tier < Tier.RESERVED or not rivals:
        return (
            len(state.reservations.on_nodes) < MAX_ON_NODES
            or ask.owner in state.reservations.on_nodes
        )
    nodes, share = state.cache.nodes, state.cache.tuning.reservation_max_share
    reserved = total(each.ask.requests for each in rivals)
    return len(rivals) < MAX_RIVALS and all(
        reserved[name] + ask.requests[name]
        <= share * nodes.allocatable[nodes.rows[name]].sum(where=usable, dtype=float)
        for name in reserved.keys() & ask.requests.keys() & nodes.rows.keys()
    )
