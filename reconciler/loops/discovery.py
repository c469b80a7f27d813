"""Watching the kinds that a cluster may or may not serve, for as long as it does."""

from collections.abc import Iterable
from typing import NoReturn

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.engine.engine import Engine
from reconciler.engine.feeds import OPTIONAL_KINDS
from reconciler.kube.access import missing_permissions
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import Kind
from reconciler.kube.watch import Mirror
from reconciler.loops.running import named
from reconciler.loops.watches import EngineSink
from reconciler.model.sources.catalog import APIS
from reconciler.permissions import optional_needs

log = structlog.get_logger()

_PAUSE_SECONDS = 2.0  # between looks, while a pod refers to a kind that is not watched
_IDLE_PAUSES = 5  # or else
_FIRST_LISTS_SECONDS = 5.0


async def served_kinds(api: Api, kinds: Iterable[Kind]) -> dict[Kind, Kind]:
    """Those of the kinds that the cluster has, each with the version in which to ask for it."""
    groups = (await api.get("/apis"))["groups"]
    offered = {version["groupVersion"] for group in groups for version in group["versions"]}
    plurals: dict[str, set[str]] = {}
    served = {}
    for kind in kinds:
        for version in (f"{kind.group}/{each}" for each in APIS[kind.name].versions):
            if version in offered and version not in plurals:
                listed = (await api.get(f"/apis/{version}"))["resources"]
                plurals[version] = {each["name"] for each in listed}
            if kind.plural in plurals.get(version, ()):
                served[kind] = Kind(version, kind.name, kind.plural)
                break
    return served


class Discovery:
    def __init__(self, engine: Engine, api: Api) -> None:
        self._engine, self._api = engine, api
        self._watches: dict[Kind, tuple[Kind, Mirror, anyio.CancelScope]] = {}
        self._forbidden: set[Kind] = set()
        self._looked = anyio.Event()

    async def run(self) -> NoReturn:
        async with anyio.create_task_group() as tasks:
            while True:
                try:
                    await self._look(tasks)
                    self._looked.set()
                except ApiError as error:
                    log.warning("cannot discover optional kinds", error=str(error))
                for _ in range(_IDLE_PAUSES):
                    await anyio.sleep(_PAUSE_SECONDS)
                    if not self._looked.is_set() or self._is_awaited():
                        break
        raise AssertionError("unreachable")

    async def first_lists(self) -> None:
        """A leader that knew no groups would give up the room that is held for their members."""
        with anyio.move_on_after(_FIRST_LISTS_SECONDS):
            await self._looked.wait()
            for _, mirror, _ in list(self._watches.values()):
                await mirror.synced.wait()

    def _is_awaited(self) -> bool:
        unwatched = {kind.name for kind in OPTIONAL_KINDS if kind not in self._watches}
        return any(ref.kind in unwatched for ref in self._engine.cache.sources.referrers)

    async def _look(self, tasks: TaskGroup) -> None:
        served = await served_kinds(self._api, OPTIONAL_KINDS)
        for kind, (watched, _, scope) in list(self._watches.items()):
            if served.get(kind) != watched:
                log.info("no longer watching", kind=kind.name, version=watched.api_version)
                scope.cancel()
                del self._watches[kind]
                if kind not in served:
                    await EngineSink(self._engine, kind).keep_only(set())
        for kind, version in served.items():
            if kind not in self._watches and await self._may_watch(version):
                log.info("watching", kind=kind.name, version=version.api_version)
                sink = EngineSink(self._engine, kind, version.api_version)
                mirror, scope = Mirror(self._api, version, sink), anyio.CancelScope()
                self._watches[kind] = version, mirror, scope
                tasks.start_soon(_watch, kind, mirror, scope)

    async def _may_watch(self, kind: Kind) -> bool:
        missing = await missing_permissions(self._api, optional_needs(kind))
        if missing and kind not in self._forbidden:
            self._forbidden.add(kind)
            log.warning(
                "permissions are missing for a source of gangs", missing=list(map(str, missing))
            )
        return all(need.verb == "patch" for need in missing)


async def _watch(kind: Kind, mirror: Mirror, scope: anyio.CancelScope) -> None:
    with scope:
        await named(f"{kind.name} watch", mirror.run)
