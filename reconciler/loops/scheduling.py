"""The scheduling loop: takes in changes, and grants room."""

import time

import anyio.lowlevel
import structlog

from reconciler.loops.running import SLICE_SECONDS, Bell
from reconciler.policy.scheduler import WorkFault, next_deadline, step
from reconciler.state.board import Board

log = structlog.get_logger()


async def schedule(board: Board) -> None:
    bell = Bell(board.to_admit, board.to_retry, board.to_reclaim, board.to_tell)
    while True:
        began = time.monotonic()
        more = _work_a_slice(board)
        board.observe("scheduling", time.monotonic() - began)
        if more:
            await anyio.lowlevel.checkpoint()
        else:
            await bell.wait(next_deadline(board))


def _work_a_slice(board: Board) -> bool:
    """Returns whether there is more to do."""
    yield_at = time.monotonic() + SLICE_SECONDS
    while time.monotonic() < yield_at:
        try:
            if not step(board, time.time()):
                return False
        except WorkFault as fault:
            board.tally["faults"] += 1
            log.exception("cannot schedule this work; trying it again later", work=str(fault))
    return True
