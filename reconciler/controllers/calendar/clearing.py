"""Requeues the work that is in a window's way, if the window or that work allows it."""

import heapq
import math
from collections.abc import Hashable, Sequence
from itertools import chain, islice
from typing import NamedTuple

from reconciler.model.config.calendar import Opening
from reconciler.model.pod import Pod
from reconciler.scheduler import order, windows
from reconciler.scheduler.preemption.grace import grace_of
from reconciler.scheduler.preemption.victims import is_opportunistic
from reconciler.scheduler.reservations import available, fixed_ahead_of
from reconciler.scheduler.verdict import Fits, does_it_fit
from reconciler.state.backlog import Ask
from reconciler.state.commitments import Commitment, Holder
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import CLEARED
from reconciler.state.trial import Trial

_RETRY_SECONDS = 30.0  # for work whose eviction was refused
_MOST_TRIED = 16  # kinds of a booking's waiting work
_MOST_SPARED = 64  # groups of borrowers that are tried back in


class Cleared(NamedTuple):
    again_at: float = math.inf
    is_recalled: bool = False  # a booking's own work waits for the capacity that it has lent


def clear(state: LeaderState, opening: Opening, kept: Commitment[Holder], now: float) -> Cleared:
    window, pods = opening.window, windows.in_the_way(state, kept)
    if now >= opening.start:
        _release_unused_allocations(state, kept)
    borrowers = windows.going_together(state, list(filter(is_opportunistic, pods)))
    is_recalled = False
    if window.queues:
        needed = _needed_back(state, opening, kept, borrowers, now)
        borrowers, is_recalled = needed or [], needed is not None
    # Opportunistic work has agreed to be gone by then. The rest runs until the window opens.
    evictions = [
        (opening.start - max(grace_of(state.cache, p) for p in each), each) for each in borrowers
    ]
    others = [pod for pod in pods if not is_opportunistic(pod)]
    if window.evict:
        evictions += ((opening.start, each) for each in windows.going_together(state, others))
    config = state.cache.config
    for when, group in evictions:
        if now >= when and not (config and config.service.pause_preemption):
            _requeue(state, group, f"for the window {window.name} of the calendar")
    times = (when if now < when else now + _RETRY_SECONDS for when, _ in evictions)
    return Cleared(min(times, default=math.inf), is_recalled)


def _requeue(state: LeaderState, group: Sequence[Pod], cause: str) -> None:
    for app in dict.fromkeys(state.cache.apps.of_pod[pod.uid] for pod in group):
        state.victim_chosen.emit(app)
    state.requeue_wanted.emit(group, CLEARED, cause)


def _release_unused_allocations(state: LeaderState, kept: Commitment[Holder]) -> None:
    """Release unused allocations on a window's nodes, so that no late member starts there."""
    nodes, now = state.cache.nodes, state.cache.now
    whole = (name for name, free in kept.capacities.items() if windows.is_whole(nodes, name, free))
    for allocation in [
        allocation for name in whole for allocation in state.allocations.on_node(name)
    ]:
        is_daemon = isinstance(allocation.occupant, Pod) and allocation.occupant.permanent
        may_stay = is_daemon or kept.holder.is_for(allocation.app.account.queue)
        if not (allocation.sent or may_stay or (allocation.borrowed and now < kept.lent_until)):
            state.allocations.release(allocation, "unneeded")


def _needed_back(
    state: LeaderState,
    opening: Opening,
    kept: Commitment[Holder],
    borrowers: list[list[Pod]],
    now: float,
) -> list[list[Pod]] | None:
    """Return the borrowers to evict so that a booking's work fits, or None if none can fit."""
    cache = state.cache
    classes = chain.from_iterable(state.backlog.peers.values())
    heads = (each.head for each in classes if kept.holder.is_for(each.queue))
    asks = heapq.nsmallest(_MOST_TRIED, heads, key=order.position)
    if not asks:
        return None
    opens, ends = max(opening.start, now), cache.endings.current()[3][1]
    gone: list[Hashable] = [
        *cache.ledger.terminating,
        *(cache.endings.keys[row] for row in (ends <= opens).nonzero()[0].tolist()),
    ]

    def fits(ask: Ask) -> bool:
        others = [each for each in fixed_ahead_of(state, ask, opens) if opens < each.end]
        return isinstance(does_it_fit(cache, ask, available(cache, ask, others)), Fits)

    with Trial(cache.ledger, without=gone) as trial:
        for pod in (pod for group in borrowers for pod in group):
            trial.remove(pod.uid)
        if (ask := next(filter(fits, asks), None)) is None:
            return None
        needed = borrowers[_MOST_SPARED:]
        for group in islice(borrowers, _MOST_SPARED):
            uids = [pod.uid for pod in group if pod.uid in trial.removed]
            for uid in uids:
                trial.restore(uid)
            if not fits(ask):
                needed.append(group)
                for uid in uids:
                    trial.remove(uid)
        return needed
