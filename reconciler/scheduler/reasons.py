"""The message for a decision to wait. No code reads it back."""

from collections.abc import Sequence
from functools import lru_cache
from sys import intern

import numpy as np

from reconciler.model.meta import format_time
from reconciler.model.pod import Occupant, Pod
from reconciler.model.resources import describe, excess
from reconciler.model.wait_reasons import UNSCHEDULABLE
from reconciler.scheduler.decide import Wait
from reconciler.scheduler.durations import STARTING_SECONDS
from reconciler.scheduler.placement import fit
from reconciler.scheduler.placement.domains.reasons import lacking_a_domain
from reconciler.scheduler.placement.plan import Plan
from reconciler.scheduler.reservations import available, turned_away_by
from reconciler.scheduler.verdict import NoCapacity, OverQuota
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.commitments import AnyCommitment, Holder, Purpose
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts
from reconciler.state.reports import WaitReason
from reconciler.state.trial import Trial

_RESERVED = "reserved for work ahead in line"
_KEPT_FOR = {
    Purpose.MAINTENANCE: "kept for the maintenance window {}",
    Purpose.BOOKING: "kept for the booking {}",
    Purpose.NOMINATION: "kept for a pod that another scheduler is placing",
    Purpose.REPLACEMENT: "kept for a gang's lost member",
    Purpose.MOVE: "kept for a job that is being moved",
    Purpose.PREEMPTION: _RESERVED,
    Purpose.RESERVATION: _RESERVED,
}


def in_words(state: LeaderState, ask: Ask, wait: Wait) -> WaitReason:
    """Return the reason and message for the request's pods."""
    if isinstance(wait.reason, OverQuota):
        reason = wait.reason.shortages[0].wait
    else:
        reason = _lacking_nodes(state.cache, ask, wait.reason, wait.kept_ahead)
    if (by := backfill_deadline(state, ask, wait)) is None:
        return reason
    hint = f". It would run now with a time limit that ends by {format_time(by)}"
    return reason._replace(detail=reason.detail + hint)


def backfill_deadline(state: LeaderState, ask: Ask, wait: Wait) -> float | None:
    """Return by when a time limit would have to end for the request to start now, or None."""
    if not wait.kept_ahead or not all(isinstance(each, Pod) for each in ask.examples):
        return None
    passable = turned_away_by(state, ask, wait.kept_ahead, lambda each: each.start is not None)
    if not passable:
        return None
    grace = max(each.grace for each in ask.examples if isinstance(each, Pod))
    by = min(each.start or 0 for each in passable) - grace - STARTING_SECONDS
    return by // 1 if by > state.cache.now + 1 else None


def left_by(cache: Cache, ask: Ask, ahead: Sequence[AnyCommitment]) -> dict[str, Amounts]:
    """Return the free resources left after each purpose's commitments, by that purpose's words."""
    left, so_far = {}, list[AnyCommitment]()
    for words in dict.fromkeys(_KEPT_FOR.values()) if ahead else ():
        if more := [each for each in ahead if _KEPT_FOR[each.purpose] == words]:
            so_far += more
            first = min(more, key=lambda each: each.start or 0).holder
            name = first.name if isinstance(first, Holder) else ""
            left[words.format(name)] = available(cache, ask, so_far).free
    return left


def _lacking_nodes(
    cache: Cache, ask: Ask, verdict: NoCapacity, ahead: Sequence[AnyCommitment]
) -> WaitReason:
    if verdict.misfit is not None:
        return lacking_a_domain(cache, ask, verdict)
    best, free = verdict.plan, verdict.free
    need = ask.needs[best.columns.index(None)]
    excluded = _exclusions_beside(cache, left_by(cache, ask, ahead), ask, best, need.occupant)
    if not ask.is_gang:
        return _no_node_fits(excluded.decisive, excluded.text)
    nodes = cache.nodes
    short = excess(ask.requests, nodes.totals(free))
    return WaitReason(
        UNSCHEDULABLE,
        "The gang does not fit",
        f"{best.placed} of {len(ask.needs)} slots have room"
        + (f", and the cluster is short of {describe(short)}" if short else "")
        + f". For one more member of group {need.group}, {excluded.text}",
    )


@lru_cache(maxsize=4096)
def _no_node_fits(decisive: str, detail: str) -> WaitReason:
    """Return the reason for a pod that fits no node. It is cached, since many pods share it."""
    return WaitReason(UNSCHEDULABLE, intern(f"No node fits ({decisive})"), detail)


def _exclusions_beside(
    cache: Cache, left: dict[str, Amounts], ask: Ask, best: Plan, unplaced: Occupant
) -> fit.Exclusions:
    """Count a slot's exclusions as the planner met them: with the placed slots on their nodes."""
    pairs = zip(ask.occupants, best.columns, strict=True)
    placed = [(occupant, column) for occupant, column in pairs if column is not None]
    if not placed:
        return fit.exclusions(cache, left, unplaced)
    own = np.zeros_like(cache.nodes.free)
    with Trial(cache.ledger) as trial:
        for occupant, column in placed:
            trial.assume(occupant, column)
            for name, amount in occupant.shape.requests.items():
                own[cache.nodes.rows[name], column] += amount
        left = {words: free - own for words, free in left.items()}
        return fit.exclusions(cache, left, unplaced, cache.nodes.free - own)
