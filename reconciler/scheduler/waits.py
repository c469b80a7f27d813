"""Why work that does not fit the nodes waits, in words and figures."""

from functools import lru_cache
from sys import intern

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import describe, excess
from reconciler.scheduler.placement import fit
from reconciler.scheduler.placement.domains.reasons import lacking_a_domain
from reconciler.scheduler.placement.plan import Plan
from reconciler.scheduler.verdict import NoRoom
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.nodes import Amounts
from reconciler.state.reports import UNSCHEDULABLE, Wait
from reconciler.state.trial import Trial


def lacking_nodes(cache: Cache, ask: Ask, verdict: NoRoom) -> Wait:
    if verdict.misfit is not None:
        return lacking_a_domain(cache, ask, verdict)
    best, room = verdict.plan, verdict.room
    need = ask.needs[best.columns.index(None)]
    excluded = _exclusions_beside(cache, room, ask, best, need.occupant)
    if not ask.is_gang:
        return _no_node_fits(excluded.decisive, excluded.text)
    nodes = cache.nodes
    short = excess(ask.requests, nodes.totals(room))
    return Wait(
        UNSCHEDULABLE,
        "The gang does not fit",
        f"{best.placed} of {len(ask.needs)} slots have room"
        + (f", and the cluster is short of {describe(short)}" if short else "")
        + f". For one more member of group {need.group}, {excluded.text}",
    )


@lru_cache(maxsize=4096)
def _no_node_fits(decisive: str, detail: str) -> Wait:
    """Each waiting pod keeps its own, and many are told the same."""
    return Wait(UNSCHEDULABLE, intern(f"No node fits ({decisive})"), detail)


def _exclusions_beside(
    cache: Cache, room: Amounts, ask: Ask, best: Plan, unplaced: Occupant
) -> fit.Exclusions:
    """Judges a slot as the planner did: with the slots that did find a node in place."""
    pairs = zip(ask.occupants, best.columns, strict=True)
    placed = [(occupant, column) for occupant, column in pairs if column is not None]
    if not placed:
        return fit.exclusions(cache, room, unplaced)
    own = np.zeros_like(room)
    with Trial(cache.ledger) as trial:
        for occupant, column in placed:
            trial.assume(occupant, column)
            for name, amount in occupant.shape.requests.items():
                own[cache.nodes.rows[name], column] += amount
        return fit.exclusions(cache, room - own, unplaced, cache.nodes.free - own)
