"""The one way to ask whether running jobs should be moved, and where to. It changes nothing.

A request has no more right to capacity for having jobs moved. So neither it nor they use what is
kept for work ahead of it.
"""

import math
from collections.abc import Iterable, Iterator
from copy import copy
from typing import NamedTuple

from reconciler.model.resources import Resources, excess, split_model
from reconciler.scheduler import order, reserving, windows
from reconciler.scheduler.flavors import flavors_of
from reconciler.scheduler.moves import policy
from reconciler.scheduler.moves.destinations import DestinationSearch
from reconciler.scheduler.moves.groups import MovableGroups
from reconciler.scheduler.moves.outcomes import Hindrance, Move, NoMove, Relocation
from reconciler.scheduler.moves.policy import MOST_MOVED, SOON_SECONDS
from reconciler.scheduler.moves.search import search_moves
from reconciler.scheduler.preemption.floors import WantedResources
from reconciler.scheduler.preemption.grace import grace_of
from reconciler.scheduler.preemption.policy import earliest
from reconciler.scheduler.preemption.victim_set import VictimSet
from reconciler.scheduler.preemption.victims import Candidates, is_opportunistic
from reconciler.scheduler.quota import shortages
from reconciler.scheduler.reservations import available, capacity_kept, fixed_ahead_of, usable_nodes
from reconciler.scheduler.timeline import SOMETIME, Basis, Timeline
from reconciler.state.backlog import Ask, Tier
from reconciler.state.commitments import Commitment, Holder
from reconciler.state.leader import LeaderState
from reconciler.state.reservations import Reservation
from reconciler.state.trial import Trial

_SEARCHING_SECONDS = 3.0  # from the end of its delay until it has been searched for
_STARTING_SECONDS = 10.0  # from the end of the last grace period until the request is granted


class Mover(NamedTuple):
    """What a search for moves starts from."""

    candidates: Candidates
    resuming: bool = False  # jobs may have left for the request already, so it is seen through
    any_job: bool = False  # as if all might be moved, to find those that are in its way


class WindowMoves(NamedTuple):
    relocations: list[Relocation]
    stands_until: float = math.inf  # when time alone may change that


def plan_move(mover: Mover, ask: Ask, now: float) -> Move | NoMove:
    """Return the moves with which all of some flavor would fit, or why there are none."""
    state = mover.candidates.state
    if policy.is_paused(state.cache):
        return NoMove(Hindrance.PAUSED)
    if not ask.lead.ours.may_preempt:
        return NoMove(Hindrance.NEVER_PREEMPTS)
    ahead, flavors = reserved_before(state, ask), flavors_of(state.cache, ask)
    hopeless = [None if mover.resuming else _why_hopeless(state, each, ahead) for each in flavors]
    if all(hopeless):
        return NoMove(min(filter(None, hopeless), key=list(Hindrance).index))
    # Estimates can be wrong again and again, so they keep it waiting only once.
    trusted_until = ask.lead.waiting_since + SOON_SECONDS
    basis = Basis.LIMITS_OR_ESTIMATES if now < trusted_until else Basis.LIMITS
    stands_until = trusted_until if now < trusted_until else math.inf
    timelines = [_timeline(state, each, now, basis).beside(ahead) for each in flavors]
    if not mover.resuming and any(_starts_soon(each, ahead) for each in timelines):
        return NoMove(Hindrance.STARTS_SOON, min(stands_until, now + SOON_SECONDS))
    groups = MovableGroups(mover.candidates, now, sparing=ask, any_job=mover.any_job)
    for timeline, hindrance in zip(timelines, hopeless, strict=True):
        if hindrance is None and (move := _plan(mover, groups, timeline, ahead)):
            return move
    return NoMove(
        Hindrance.NO_PLAN, min(stands_until, groups.stands_until, mover.candidates.expires)
    )


def reserved_before(state: LeaderState, ask: Ask) -> list[Reservation]:
    """Return the reservations that go before the request in its own turn, or are under way."""
    in_turn = copy(ask)
    in_turn.tier = ask.own_tier
    others = state.reservations.concerning(ask)
    binding = (each for each in others if each.promised or each.ask.tier <= Tier.PREEMPTOR)
    by_owner = {each.ask.owner: each for each in (*reserving.ahead_of(state, in_turn), *binding)}
    return list(by_owner.values())


def lacks_capacity(ask: Ask, free: Resources) -> bool:
    """Return whether all that is free is too little for the request. Moves only gather it."""
    return any(not split_model(name)[1] for name in excess(ask.requests, free))


def with_enough_free(state: LeaderState, asks: Iterable[Ask]) -> list[Ask]:
    """Return in order the requests for which enough is free beside the reservations ahead of them.

    It is far cheaper than a plan for each, and on a full cluster it leaves none.
    """
    nodes, found = state.cache.nodes, list[Ask]()
    left, free = nodes.free, nodes.totals(nodes.free)
    if not (waiting := {ask for ask in asks if not lacks_capacity(ask, free)}):
        return []
    holders = (each.ask for each in state.reservations)
    for ask in sorted(dict.fromkeys((*holders, *waiting)), key=order.position):
        if ask in waiting:
            waiting.remove(ask)
            found.append(ask)
        if own := state.reservations.get(ask.owner):
            left = left - capacity_kept(nodes, [own])
            free = nodes.totals(left)
            waiting = {a for a in waiting if not lacks_capacity(a, free) or _may_pass(state, a)}
        if not waiting:
            break
    return found


def _may_pass(state: LeaderState, ask: Ask) -> bool:
    """Return whether a guarantee or a booking may get the request past reservations."""
    leaf = ask.app.account.queue
    return bool(state.commitments.kept_for(leaf)) or any(q.spec.guaranteed for q in leaf.lineage())


def may_be_moved_for(state: LeaderState, ask: Ask, now: float, by: float) -> bool:
    """Return whether the first search for moves is to come by then, and has a chance."""
    cache, first = state.cache, earliest(ask)
    if not state.moves.consenting or not (first <= by and now < first + _SEARCHING_SECONDS):
        return False
    is_allowed = ask.lead.ours.may_preempt and not policy.is_paused(cache)
    return is_allowed and not lacks_capacity(ask, cache.nodes.totals(cache.nodes.free))


def plan_for_window(candidates: Candidates, kept: Commitment[Holder], now: float) -> WindowMoves:
    """Return the moves that take jobs out of a window's way, shortly before it opens or after.

    The window opens whoever stays, so each job is judged alone. None takes what is reserved.
    """
    state, cache, opens = candidates.state, candidates.state.cache, kept.start or now
    if policy.is_paused(cache):
        return WindowMoves([])
    ready_at = {
        pod: max(opens - SOON_SECONDS - grace_of(cache, pod), policy.movable_from(cache, pod))
        for pod in windows.in_the_way(state, kept)
        if pod.uid in state.moves.consenting and not is_opportunistic(pod)
    }
    pods = [pod for pod, at in ready_at.items() if at <= now][:MOST_MOVED]
    groups = MovableGroups(candidates, now, sparing=None).of(pods)
    in_the_way, found = {pod.uid for pod in pods}, list[Relocation]()
    # A whole gang is tried only if its members cannot go alone.
    cheapest_first = sorted(groups, key=lambda each: len(each.pods))
    with VictimSet(candidates, WantedResources()) as trial, Trial(cache.ledger) as placed:
        destinations = DestinationSearch(state, placed, list(state.reservations), max(opens, now))
        for group in cheapest_first:
            is_new = trial.removed.keys().isdisjoint(group.keys)
            if is_new and not in_the_way.isdisjoint(group.keys) and trial.try_take(group):
                if relocation := destinations.relocate(group):
                    found.append(relocation)
                else:
                    trial.give_back(group)
    later = (at for at in ready_at.values() if at > now)
    return WindowMoves(found, min([*later, candidates.expires]))


def _why_hopeless(state: LeaderState, ask: Ask, ahead: list[Reservation]) -> Hindrance | None:
    cache = state.cache
    left = available(cache, ask, [*ahead, *_fixed(state, ask, cache.now)])
    if shortages(ask.app, ask.requests, left.kept):
        return Hindrance.OVER_QUOTA
    if not usable_nodes(cache.nodes, ask).any():
        return Hindrance.FITS_NO_NODE
    unreserved = cache.nodes.totals(cache.nodes.free - capacity_kept(cache.nodes, ahead))
    return Hindrance.TOO_LITTLE_FREE if lacks_capacity(ask, unreserved) else None


def _timeline(state: LeaderState, ask: Ask, now: float, basis: Basis) -> Timeline:
    """Return one on which a pod with no limit and no estimate does not end by its age alone."""
    timeline = Timeline(state, ask, now, basis)
    timeline.ends[timeline.unestimated & (timeline.ends < SOMETIME)] = SOMETIME
    return timeline


def _starts_soon(timeline: Timeline, ahead: list[Reservation]) -> bool:
    soon = timeline.now + SOON_SECONDS
    return timeline.quota_at(timeline.shortages(ahead)) <= soon and timeline.plan_at(soon).whole


def _plan(
    mover: Mover, movable: MovableGroups, timeline: Timeline, ahead: list[Reservation]
) -> Move | None:
    state, ask, now = mover.candidates.state, timeline.ask, timeline.now
    cache = state.cache
    ending = () if mover.resuming else set(timeline.keys(timeline.ends <= now + SOON_SECONDS))
    with VictimSet(mover.candidates, WantedResources()) as trial:
        usable = available(cache, ask, [*ahead, *_fixed(state, ask, now)])
        unreserved = cache.nodes.free - capacity_kept(cache.nodes, ahead)
        groups = movable.in_the_way_of(ask, usable.free, unreserved, ending)
        if not (groups or (mover.resuming and trial.removed)):
            return None
        grace = max((grace_of(cache, pod) for each in groups for pod in each.pods), default=0)
        usable = available(
            cache, ask, [*ahead, *_fixed(state, ask, now + grace + _STARTING_SECONDS)]
        )
        if shortages(ask.app, ask.requests, usable.kept):
            return None
        move = search_moves(state, ask, trial, groups, usable, ahead)
        return move if move and (move.relocations or (mover.resuming and trial.removed)) else None


def _fixed(state: LeaderState, ask: Ask, by: float) -> Iterator[Commitment[Ask | Holder]]:
    """Yield the windows and destinations that it would meet, whatever its tier lets it pass."""
    queued = copy(ask)
    queued.tier = Tier.QUEUED
    yield from fixed_ahead_of(state, queued, by)
