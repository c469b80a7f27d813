"""The scheduling loop: takes in changes, and grants room."""

import time

import anyio.lowlevel
import structlog

from reconciler.loops.running import SLICE_SECONDS, Wakeup
from reconciler.policy.scheduler import WorkFault, next_deadline, step
from reconciler.state.board import Board

log = structlog.get_logger()


async def schedule(board: Board) -> None:
    wakeup = Wakeup(board.to_admit, board.to_retry, board.to_reclaim, board.to_tell)
    while True:
        began = time.monotonic()
        more = _work_a_slice(board)
        board.observe("scheduling", time.monotonic() - began)
        if more:
            await anyio.lowlevel.checkpoint()
        else:
            await wakeup.wait(next_deadline(board))


def _work_a_slice(board: Board) -> bool:
    """Returns whether there is more to do."""
    tally = board.tally
    began = time.monotonic()
    yield_at = began + SLICE_SECONDS
    while began < yield_at:
        tries, searches = tally["tries"], tally["victim searches"]
        try:
            if not step(board, time.time()):
                return False
        except WorkFault as fault:
            tally["faults"] += 1
            log.exception("cannot schedule this work; trying it again later", work=str(fault))
        ended = time.monotonic()
        if tally["victim searches"] != searches:
            board.observe("preemption", ended - began)
        elif tally["tries"] != tries:
            board.observe("try", ended - began)
        began = ended
    return True
