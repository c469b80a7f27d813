"""What the stand-ins share: one task for each object, and writes that outlast an outage."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.kube.errors import ApiError, Refused
from reconciler.model.json import Json

RETRY_SECONDS = 0.5
_OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
_MAY_PASS = (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)  # a quota's refusal is a 403

log = structlog.get_logger()


async def persist(call: Callable[[], Awaitable[Json]]) -> Json | None:
    """Repeat a call until it succeeds. Return None if it never can, as when its object is gone."""
    while True:
        try:
            return await call()
        except Refused as refusal:
            if refusal.code in _OVERTAKEN:
                return None
            if refusal.code not in _MAY_PASS:
                log.warning("the sandbox's write was refused", cause=refusal.message)
                return None
        except ApiError:
            pass
        await anyio.sleep(RETRY_SECONDS)


class Actors:
    """At most one task for each object, which is replaced when the object's goal changes."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._current: dict[str, tuple[object, anyio.CancelScope]] = {}

    def pursue(self, uid: str, goal: object, act: Callable[[], Awaitable[object]]) -> None:
        if uid in self._current and self._current[uid][0] == goal:
            return
        self.dismiss(uid)
        scope = anyio.CancelScope()
        self._current[uid] = goal, scope

        async def run() -> None:
            with scope:
                await act()

        self._tasks.start_soon(run)

    def dismiss(self, uid: str) -> None:
        if current := self._current.pop(uid, None):
            current[1].cancel()
