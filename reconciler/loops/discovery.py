"""Watching the kinds that a cluster may or may not serve, for as long as it does."""

from collections.abc import Iterable
from typing import NoReturn

import anyio
import structlog
from anyio.abc import TaskGroup, TaskStatus

from reconciler.engine.engine import Engine
from reconciler.engine.informers import OPTIONAL_KINDS, versions_of
from reconciler.engine.kind_groups import DEVICE_KINDS
from reconciler.kube.access import missing_permissions
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import DEVICE_CLASSES, RESOURCE_CLAIMS, RESOURCE_SLICES, Kind
from reconciler.kube.watch import Reflector
from reconciler.loops.running import named
from reconciler.loops.watches import EngineSink
from reconciler.permissions import optional_needs
from reconciler.state.devices.catalog import NOT_LISTED, NOT_SERVED

log = structlog.get_logger()

_PAUSE_SECONDS = 2.0  # between looks, while a pod refers to a kind that is not watched
_IDLE_PAUSES = 5  # or else
_FIRST_LISTS_SECONDS = 5.0


async def served_kinds(api: Api, kinds: Iterable[Kind]) -> dict[Kind, Kind]:
    """Return the kinds that the cluster serves, each with the version in which to ask for it."""
    groups = (await api.get("/apis"))["groups"]
    offered = {version["groupVersion"] for group in groups for version in group["versions"]}
    plurals: dict[str, set[str]] = {}
    served = {}
    for kind in kinds:
        for version in (f"{kind.group}/{each}" for each in versions_of(kind)):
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
        self._watches: dict[Kind, tuple[Kind, Reflector, anyio.CancelScope]] = {}
        self._forbidden: set[Kind] = set()
        self._looked = anyio.Event()
        self._served: dict[Kind, Kind] = {}
        self._discovered = False
        self._relists = 0  # of claims, under way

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

    async def relist_claims(self, *, task_status: TaskStatus[None]) -> None:
        """List the ResourceClaims again, for a new leader.

        It reports that it has started once that is done or, after a while, without devices.
        """
        watch = self._watches.get(RESOURCE_CLAIMS)
        self._relists += 1
        self._note_listed()
        try:
            with anyio.move_on_after(_FIRST_LISTS_SECONDS) as patience:
                await watch[1].relist() if watch else None
            if watch and patience.cancelled_caught:
                task_status.started()
                await watch[1].relist()
        finally:
            self._relists -= 1
            self._note_listed()
        if not patience.cancelled_caught:
            task_status.started()

    async def first_lists(self) -> None:
        """Wait for the first lists of the optional kinds.

        A leader that knew no groups would give up the capacity that is kept for their members.
        """
        with anyio.move_on_after(_FIRST_LISTS_SECONDS):
            await self._looked.wait()
            for _, reflector, _ in list(self._watches.values()):
                await reflector.synced.wait()
        self._note_listed()

    def _is_awaited(self) -> bool:
        unwatched = {kind.name for kind in OPTIONAL_KINDS if kind not in self._watches}
        cache = self._engine.cache
        return cache.devices.are_awaited or any(
            r.kind in unwatched for r in cache.sources.referrers
        )

    async def _look(self, tasks: TaskGroup) -> None:
        served = self._served = await served_kinds(self._api, OPTIONAL_KINDS)
        self._discovered = True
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
                reflector, scope = Reflector(self._api, version, sink), anyio.CancelScope()
                self._watches[kind] = version, reflector, scope
                tasks.start_soon(self._watch, kind, reflector, scope)
                tasks.start_soon(self._note_when_synced, reflector)
                self._note_listed()
        self._note_listed()

    async def _watch(self, kind: Kind, reflector: Reflector, scope: anyio.CancelScope) -> None:
        with scope:
            if kind is RESOURCE_SLICES and (classes := self._watches.get(DEVICE_CLASSES)):
                await classes[1].synced.wait()
            await named(f"{kind.name} watch", reflector.run)

    async def _note_when_synced(self, reflector: Reflector) -> None:
        await reflector.synced.wait()
        self._note_listed()

    def _note_listed(self) -> None:
        """Note whether all device kinds are listed. No device is allocated until they are."""
        kinds, why_not = [kind for kind in DEVICE_KINDS if kind in self._served], None
        unwatched = [kind for kind in kinds if kind not in self._watches]
        if RESOURCE_CLAIMS not in kinds:
            why_not = NOT_SERVED if self._discovered else NOT_LISTED
        elif denied := [kind.plural for kind in unwatched if self._served[kind] in self._forbidden]:
            why_not = f"the scheduler may not list and watch {', '.join(denied)}"
        elif (
            unwatched
            or self._relists
            or not all(self._watches[k][1].synced.is_set() for k in kinds)
        ):
            why_not = NOT_LISTED
        cache = self._engine.cache
        cache.follow_devices(cache.devices.set_listed(why_not))

    async def _may_watch(self, kind: Kind) -> bool:
        missing = await missing_permissions(self._api, optional_needs(kind))
        if missing and kind not in self._forbidden:
            self._forbidden.add(kind)
            log.warning(
                "permissions are missing for an optional kind", missing=list(map(str, missing))
            )
        return all(need.verb not in ("list", "watch") for need in missing)
