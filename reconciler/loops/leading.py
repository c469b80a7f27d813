"""One term as leader: catch up with the predecessor, and run the controllers."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.clock import CLOCK
from reconciler.controllers.base import Lane
from reconciler.engine.engine import Engine
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError
from reconciler.kube.events import EventWriter
from reconciler.kube.kinds import CLAIMS, PODS, VOLUMES, Kind
from reconciler.kube.watch import Reflector
from reconciler.loops.discovery import Discovery
from reconciler.loops.running import named
from reconciler.loops.sending import Loop, Pacer
from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.settings import Settings
from reconciler.state.signals import Signal

log = structlog.get_logger()

_BARRIER_SECONDS = 5.0  # after which the pods are listed again instead


@dataclass(frozen=True)
class Leader:
    engine: Engine
    settings: Settings
    reflectors: Mapping[Kind, Reflector]
    writes: Api  # each client has its own connections, so no write waits behind a lesser one
    status: Api
    discovery: Discovery

    async def lead(self) -> None:
        while True:  # with new controllers, after a bug has made one miss a change
            async with anyio.create_task_group() as term:
                await self._catch_up(term)
                self.engine.term_spoilt = Signal()
                self.engine.term_spoilt.subscribe(partial(_cancel_at, term.cancel_scope))
                await self._run_controllers()

    async def _catch_up(self, tasks: TaskGroup) -> None:
        async with anyio.create_task_group() as barrier:
            barrier.start_soon(tasks.start, self.discovery.relist_claims)
            barrier.start_soon(self._catch_up_on_pods)
            for kind in (CLAIMS, VOLUMES):  # a quiet kind sends nothing that could prove it current
                barrier.start_soon(self.reflectors[kind].relist)

    async def _run_controllers(self) -> None:
        engine, settings, identity = self.engine, self.settings, self.engine.replica.identity
        controllers = engine.lead(CLOCK.now())
        bulk = [each.work_queue for each in controllers if each.lane is Lane.BULK]
        pacer = Pacer(settings.status_writes_per_second, lambda: any(bulk))
        events = EventWriter(self.status, settings.scheduler_name, identity)
        lanes = {
            Lane.SERIAL: (self.status, 1, events, None),
            Lane.BULK: (self.writes, settings.concurrent_writes, events, None),
            Lane.FEW: (self.writes, 8, events, None),
            Lane.RECORDS: (self.status, 4, events, None),
            Lane.PACED: (self.status, 8, events, pacer),
        }
        log.info("leading", identity=identity)
        try:
            async with anyio.create_task_group() as loops:
                for each in controllers:
                    loops.start_soon(named, each.name, Loop(engine, each, *lanes[each.lane]).run)
        finally:
            engine.resign()
            log.info("no longer leading", identity=identity)

    async def _catch_up_on_pods(self) -> None:
        """Prove that the cache has all that earlier leaders wrote: write, and see that write."""
        pods = self.reflectors[PODS]
        if (pod := self._pod_to_touch()) is not None:
            touch = {keys.FENCE: f"{self.engine.replica.identity} {CLOCK.now():.3f}"}
            patch = {"metadata": {"uid": pod.uid, "annotations": touch}}
            try:
                with anyio.fail_after(_BARRIER_SECONDS):
                    path = PODS.path(pod.namespace, pod.name, "status")
                    touched = await self.writes.patch(path, patch)
                    return await pods.reached(int(touched["metadata"]["resourceVersion"]))
            except (ApiError, TimeoutError) as error:
                log.info("catching up by listing all pods", cause=str(error) or "the watch lags")
        return await pods.relist()

    def _pod_to_touch(self) -> Pod | None:
        """Return our own pod if we run in the cluster, or else one that we schedule."""
        own, fallback = (self.settings.namespace, socket.gethostname()), None
        for pod in self.engine.replica.cache.pods.values():
            if (pod.namespace, pod.name) == own:
                return pod
            if fallback is None and pod.work and not (pod.deleting or pod.is_placeholder):
                fallback = pod
        return fallback


def _cancel_at(scope: anyio.CancelScope, when: float) -> None:
    scope.deadline = anyio.current_time() + when - CLOCK.now()
