"""The volume loop: marks the claims and volumes of seated pods, and ends holds that are overdue."""

import time
from functools import partial

import structlog

from reconciler.kube import kinds
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError, Refused
from reconciler.loops.running import serve
from reconciler.loops.writes import is_final
from reconciler.model.storage import Volume
from reconciler.policy import provisioning
from reconciler.state.board import Board
from reconciler.state.seats import Seat

log = structlog.get_logger()

WRITTEN_KINDS = (kinds.CLAIMS, kinds.VOLUMES)
STORAGE_KINDS = (
    *WRITTEN_KINDS,
    kinds.STORAGE_CLASSES,
    kinds.CSI_NODES,
    kinds.CSI_DRIVERS,
    kinds.CSI_CAPACITIES,
    kinds.VOLUME_ATTACHMENTS,
)

_WORKERS = 4  # few, because they share their connections with the binds


async def provision(board: Board, api: Api) -> None:
    await serve(board.to_provision, partial(_serve_seat, board, api), _WORKERS)


async def _serve_seat(board: Board, api: Api, seat: Seat) -> None:
    for mark in provisioning.next_marks(board, seat, time.time()):
        claim = "/".join(mark.claim.key)
        try:
            await api.patch(_path(mark), mark.body)
        except ApiError as error:
            expected = isinstance(error, Refused) and error.code in (404, 409)
            report = log.debug if expected else log.warning
            report("volume not requested", claim=claim, node=seat.node, error=str(error))
            final = is_final(error)
            provisioning.note_failed(board, seat, mark, str(error), time.time(), final=final)
        else:
            log.info("volume requested", claim=claim, node=seat.node)
            provisioning.note_landed(board, mark)


def _path(mark: provisioning.Mark) -> str:
    if isinstance(mark.target, Volume):
        return kinds.VOLUMES.path(name=mark.target.name)
    return kinds.CLAIMS.path(*mark.target.key)
