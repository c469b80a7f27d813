"""Telling the asks of a parked line why they wait, and which of them may ask for a node."""

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import accumulate, describe, excess
from reconciler.policy import fit
from reconciler.policy.plan import Plan
from reconciler.policy.quota import shortages
from reconciler.state.backlog import Ask, Line
from reconciler.state.board import Board
from reconciler.state.cache import Cache
from reconciler.state.nodes import Amounts
from reconciler.state.queues import Meter
from reconciler.state.reports import UNSCHEDULABLE, Wait


def lacking_nodes(board: Board, ask: Ask, room: Amounts, best: Plan) -> Wait:
    need = ask.needs[best.columns.index(None)]
    excluded = _exclusions_beside(board.cache, room, ask, best, need.occupant)
    if not ask.is_gang:
        return Wait(UNSCHEDULABLE, f"No node fits ({excluded.decisive})", excluded.text)
    nodes = board.cache.nodes
    short = excess(ask.requests, nodes.totals(room))
    return Wait(
        UNSCHEDULABLE,
        "The gang does not fit",
        f"{best.placed} of {len(ask.needs)} slots have room"
        + (f", and the cluster is short of {describe(short)}" if short else "")
        + f". For one more member of group {need.group}, {excluded.text}",
    )


def _exclusions_beside(
    cache: Cache, room: Amounts, ask: Ask, best: Plan, unplaced: Occupant
) -> fit.Exclusions:
    """Judges a slot as the planner did: with the slots that did find a node in place."""
    pairs = zip(ask.occupants, best.columns, strict=True)
    placed = [(occupant, column) for occupant, column in pairs if column is not None]
    own = np.zeros_like(room)
    for occupant, column in placed:
        cache.ledger.note_presence(occupant, column, 1)
        for name, amount in occupant.shape.requests.items():
            own[cache.nodes.rows[name], column] += amount
    try:
        return fit.exclusions(cache, room - own, unplaced, cache.nodes.free - own)
    finally:
        for occupant, column in placed:
            cache.ledger.note_presence(occupant, column, -1)


def refuse(board: Board, line: Line, wait: Wait) -> None:
    if not wait.repeats(line.wait):
        line.untold = dict.fromkeys(line.asks)
    line.wait = wait
    line.untold[line.head] = None
    tell_line(board, line)


def tell_line(board: Board, line: Line) -> None:
    if line.wait is None or not line.parked:
        return
    if _shares_quota(line):
        board.demand_changed = True
    else:
        for ask in line.untold:
            _tell(board, ask, line.wait)
    line.untold.clear()


def apportion_demand(board: Board) -> None:
    """Let only as many pods ask autoscalers for nodes as their quotas would let run."""
    claimed: dict[Meter, dict[str, int]] = {}
    lines = filter(_shares_quota, board.backlog.on_nodes)
    for line in sorted(lines, key=lambda line: line.head.rank):
        assert line.wait is not None
        over: Wait | None = None
        for ask in line.asks:
            if over is None and (short := shortages(ask.app, ask.requests, claimed)):
                over = short[0].wait
            if over is None:
                for meter in ask.app.account.meters:
                    accumulate(claimed.setdefault(meter, {}), ask.requests)
            _tell(board, ask, over or line.wait)


def _shares_quota(line: Line) -> bool:
    return not line.meters and line.head.app.account.limited


def _tell(board: Board, ask: Ask, wait: Wait) -> None:
    earlier, ask.wait = ask.wait, wait
    if isinstance(ask.owner, str):
        board.reports.wait(ask.owner, wait)
    elif not wait.repeats(earlier):
        board.to_admit.mark(ask.app)
