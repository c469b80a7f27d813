import anyio

from reconciler.kube import kinds
from reconciler.kube.api import Api
from reconciler.state.board import Board

WRITTEN_KINDS = (kinds.CLAIMS, kinds.VOLUMES)
STORAGE_KINDS = (
    *WRITTEN_KINDS,
    kinds.STORAGE_CLASSES,
    kinds.CSI_NODES,
    kinds.CSI_DRIVERS,
    kinds.CSI_CAPACITIES,
    kinds.VOLUME_ATTACHMENTS,
)


async def provision(board: Board, api: Api) -> None:
    await anyio.sleep_forever()
