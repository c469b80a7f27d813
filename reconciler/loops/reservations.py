"""The reservation loop: expires reservations, and keeps their deadlines on record."""

import time

from reconciler.loops.running import serve
from reconciler.policy.reservations import review
from reconciler.state.applications import Application
from reconciler.state.board import Board


async def review_reservations(board: Board) -> None:
    async def handle(owner: str | Application) -> None:
        review(board, owner, time.time())

    await serve(board.to_review, handle, workers=1)
