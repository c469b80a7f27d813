"""Which parked lines are worth trying again after a change."""

from collections.abc import Hashable

import numpy as np

from reconciler.model.shape import Shape
from reconciler.policy import fit, node_rules
from reconciler.state.backlog import Line, Tier
from reconciler.state.board import Board, Changes

_REPICK_SECONDS = 1.0


def wake_for_room(board: Board, now: float) -> None:
    changes, backlog = board.changes, board.backlog
    board.changes = Changes(neighbours=changes.neighbours)
    woken = [line for meter in changes.freed_meters for line in backlog.on_meter.get(meter, ())]
    if changes.nodes:
        # A new node can also change the reason, or make it worth gathering quota.
        woken += [line for line in backlog.lines() if line.parked]
    elif changes.freed_nodes and backlog.on_nodes:
        woken += _helped_by(board, changes.freed_nodes)
        for reservation in board.reservations:
            line = reservation.ask.line
            if reservation.firm and reservation.rooms and line and line.tier is not Tier.PREEMPTOR:
                # It may have made progress, or be closer to fitting somewhere else.
                board.to_retry.mark_at(line, now + _REPICK_SECONDS)
    for line in woken:
        backlog.wake(line)


def wake_for_neighbours(board: Board) -> None:
    """Pods came or went, which matters to lines that a rule about other pods holds back."""
    board.changes.neighbours = False
    for line in [line for line in board.backlog.on_nodes if line.minds_neighbours]:
        board.backlog.wake(line)


def _helped_by(board: Board, freed: set[str]) -> list[Line]:
    nodes = board.cache.nodes
    columns = np.array([nodes.columns[name] for name in freed if name in nodes.columns], np.intp)
    free, present = nodes.free[:, columns], nodes.present[columns]
    by_size: dict[Hashable, np.ndarray] = {}

    def fits_there(shape: Shape) -> bool:
        size = tuple(shape.requests.items())
        if size not in by_size:
            by_size[size] = columns[fit.with_room(nodes, free, shape.requests, present)]
        roomy = by_size[size]
        return len(roomy) > 0 and bool(node_rules.allowed(nodes, shape)[roomy].any())

    return [line for line in board.backlog.on_nodes if any(map(fits_there, line.shapes))]
