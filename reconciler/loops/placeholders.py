"""The placeholder loop: creates and deletes placeholders, and writes gangs' records."""

from functools import partial

import structlog

from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError
from reconciler.loops.writes import deliver, is_final
from reconciler.state.applications import Application
from reconciler.state.board import Board
from reconciler.state.outbox import CreatePlaceholder, DeletePlaceholder, Order

log = structlog.get_logger()


async def keep_placeholders(board: Board, api: Api, workers: int) -> None:
    await deliver(board, board.gang_writes, api, workers, partial(note_answer, board))


def note_answer(board: Board, order: Order, error: ApiError | None) -> None:
    app, write = order.owner, order.write
    assert isinstance(app, Application)
    if isinstance(write, CreatePlaceholder):
        if error is None:
            board.tally["placeholders created"] += 1
            log.debug("placeholder created", gang=app.name, pod=write.name)
        elif is_final(error) and order.wanted and app in board.gangs:
            board.gangs[app].placeholder_refusal = str(error)
            board.to_admit.mark(app)
    elif isinstance(write, DeletePlaceholder) and error is None:
        board.tally[f"placeholders {write.cause}"] += 1
        log.debug("placeholder deleted", gang=app.name, pod=write.pod.name, cause=write.cause)
