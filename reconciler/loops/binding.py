"""The binding loop: binds the pods of seats that are ready, and settles doubtful outcomes."""

import time
from contextlib import suppress
from functools import partial

import structlog

from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError, Refused, Unknown
from reconciler.kube.kinds import PODS
from reconciler.loops.running import serve
from reconciler.loops.writes import is_final, patch_pod
from reconciler.policy import binding
from reconciler.state.board import Board
from reconciler.state.outbox import PatchPod
from reconciler.state.seats import Seat

log = structlog.get_logger()

_FENCE_RETRY_SECONDS = 1.0


async def bind(board: Board, api: Api, workers: int) -> None:
    await serve(board.to_bind, partial(_serve_seat, board, api), workers)


async def _serve_seat(board: Board, api: Api, seat: Seat) -> None:
    write = binding.next_write(board, seat, time.time())
    if isinstance(write, PatchPod):
        with suppress(ApiError):
            await patch_pod(api, write)
        board.to_bind.mark_at(seat, time.time() + _FENCE_RETRY_SECONDS)
    elif write is not None:
        await _send(board, api, seat, write)


async def _send(board: Board, api: Api, seat: Seat, write: binding.Binding) -> None:
    pod = write.pod
    try:
        await api.create(PODS.path(pod.namespace, pod.name, "binding"), write.body)
    except ApiError as error:
        expected = isinstance(error, Refused) and error.code in (404, 409)
        report = log.debug if expected else log.warning
        report("bind failed", pod=f"{pod.namespace}/{pod.name}", node=write.node, error=str(error))
        if is_final(error):
            binding.note_refused(board, seat, write, str(error), time.time())
        else:
            may_land = isinstance(error, Unknown)
            binding.note_retry(board, seat, write, str(error), time.time(), may_land=may_land)
    else:
        binding.note_landed(seat, write)
