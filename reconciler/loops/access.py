"""Noticing that the scheduler has lost permissions while it runs, and that it has them back."""

from collections.abc import Sequence
from typing import NoReturn

import anyio
import structlog

from reconciler.kube.access import Permission, missing_permissions
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError, Refused
from reconciler.state.replica import Replica

log = structlog.get_logger()

_PAUSE_SECONDS = 5.0  # at least, between checks
_IDLE_SECONDS = 300.0  # at most: a watch that is open outlasts the permission for it


class AccessCheck:
    """Checks the permissions now and then, and soon after any request has been refused."""

    def __init__(self, replica: Replica, needs: Sequence[Permission]) -> None:
        self._replica, self._needs = replica, needs
        self._suspected = anyio.Event()

    def suspect(self) -> None:
        self._suspected.set()

    async def run(self, api: Api) -> NoReturn:
        while True:
            with anyio.move_on_after(0 if self._replica.denied else _IDLE_SECONDS):
                await self._suspected.wait()
            self._suspected = anyio.Event()
            await self._check(api)
            await anyio.sleep(_PAUSE_SECONDS)

    async def _check(self, api: Api) -> None:
        try:
            missing = ", ".join(map(str, await missing_permissions(api, self._needs)))
            denied = f"permissions are missing: {missing}" if missing else None
        except ApiError as error:
            if not (isinstance(error, Refused) and error.code in (401, 403)):
                return  # an outage says nothing about permissions
            denied = f"the API server refuses our credentials: {error}"
        if denied != self._replica.denied:
            self._replica.denied = denied
            if denied:
                log.error("not ready", cause=denied)
            else:
                log.info("permissions are back")
