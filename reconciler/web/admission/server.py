from collections.abc import Mapping

from reconciler.kube.api import Api
from reconciler.model.json import Json
from reconciler.settings import Settings
from reconciler.state.replica import Replica


async def serve_webhooks(
    replica: Replica, settings: Settings, config_maps: Mapping[str, Json], api: Api
) -> None:
    raise NotImplementedError
