"""A fresh control plane with no kubelet and no controllers, and a record of what happens on it."""

import gc
import math
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup
from prometheus_client.parser import text_string_to_metric_families

from bench.report import progress
from reconciler.kube import kinds
from reconciler.kube.api import Api, Json
from reconciler.kube.connection import connect
from reconciler.kube.watch import Reflector
from reconciler.model import keys
from reconciler.sandbox.control_plane import ControlPlane, control_plane
from reconciler.sandbox.objects import Change, Objects, annotations_of, name_of, version_of
from reconciler.sandbox.process import Process
from reconciler.sandbox.replica import ReplicaProcess
from tests.support.invariants import violations
from tests.support.manifests import manifest

NAMESPACE = "default"
PATIENCE_SECONDS = 180.0  # for what must happen before there is anything to measure

_CONNECTIONS = 32
_POLL_SECONDS = 0.02
_EVENT_POLL_SECONDS = 0.25
_EVENT_QUIET_SECONDS = 2.0
_NAMESPACED = {
    "Pod": kinds.PODS,
    "ConfigMap": kinds.CONFIG_MAPS,
    "ServiceAccount": kinds.Kind("v1", "ServiceAccount", "serviceaccounts"),
    "ResourceClaim": kinds.RESOURCE_CLAIMS,
    "PodGroup": kinds.Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"),
}
_CLUSTER_WIDE = {
    kind.name: kind for kind in (kinds.NODES, kinds.DEVICE_CLASSES, kinds.RESOURCE_SLICES)
}


class BenchError(Exception):
    """The run cannot give a figure that means anything."""


class Bind(NamedTuple):
    seen: float
    version: int
    pod: Json


class Stage:
    """Times are this process's monotonic clock, read when a watch brings the change."""

    def __init__(self, plane: ControlPlane, api: Api, tasks: TaskGroup) -> None:
        self.plane, self.api, self._tasks = plane, api, tasks
        self.binds: dict[str, Bind] = {}  # by pod name, oldest first
        self.first_placeholder = math.inf  # when one was first bound. They are not among the binds.
        self.submitted: dict[str, float] = {}  # when each arriving pod's creation was sent
        self.refused: set[str] = set()  # unbound pods whose condition says why
        self.terms: list[int] = []  # the version at which each leader took the Lease
        self._holder: str | None = None
        self._history: list[tuple[str, Change, Json]] = []
        self._replicas: list[ReplicaProcess] = []
        self._watched = {kinds.PODS: self._note_pod, kinds.LEASES: self._note_lease}

    async def create(self, objects: Iterable[Json]) -> None:
        remaining = iter(objects)

        async def work() -> None:
            for obj in remaining:
                kind = _NAMESPACED.get(obj["kind"])
                path = kind.path(NAMESPACE) if kind else _CLUSTER_WIDE[obj["kind"]].path()
                stored = await self.api.create(path, obj)
                if kind is kinds.RESOURCE_CLAIMS:
                    self._watched.setdefault(kind, lambda _claim: None)
                if kind not in self._watched:  # nothing changes these
                    self._history.append((obj["kind"], "put", stored))

        async with anyio.create_task_group() as workers:
            for _ in range(_CONNECTIONS):
                workers.start_soon(work)

    async def trickle(self, pods: Iterable[Json], per_second: float) -> None:
        """Create pods on a fixed beat, however slowly the server answers."""
        due = time.monotonic()
        async with anyio.create_task_group() as requests:
            for pod in pods:
                await anyio.sleep(max(due - time.monotonic(), 0))
                self.submitted[name_of(pod)] = time.monotonic()
                requests.start_soon(self.api.create, kinds.PODS.path(NAMESPACE), pod)
                due += 1 / per_second

    async def finish(self, pod: Json) -> None:
        path = f"{kinds.PODS.path(NAMESPACE)}/{name_of(pod)}/status"
        await self.api.patch(path, {"status": {"phase": "Succeeded"}})

    async def record(self) -> None:
        """Begin to watch. Set-up is quicker if this comes after it."""
        for kind, note in self._watched.items():
            sink = Objects(partial(self._note, kind.name, note))
            reflector = Reflector(self.api, kind, sink, namespace=NAMESPACE)
            self._tasks.start_soon(reflector.run)
            await reflector.synced.wait()

    def start_replica(self, **settings: object) -> ReplicaProcess:
        name, plane = f"replica-{len(self._replicas)}", self.plane
        replica = ReplicaProcess(
            name, plane.kubeconfig, plane.directory, namespace=NAMESPACE, **settings
        )
        self._replicas.append(replica)
        return replica

    def stop_replicas(self) -> None:
        for replica in self._replicas:
            replica.kill()

    async def until(self, done: Callable[[], object], scheduler: Process, seconds: float) -> bool:
        """Returns False if the time ran out first."""
        with anyio.move_on_after(seconds):
            async with anyio.create_task_group() as reporting:
                reporting.start_soon(self._report_progress)
                while not done() and scheduler.exit_code is None:  # noqa: ASYNC110
                    await anyio.sleep(_POLL_SECONDS)
                reporting.cancel_scope.cancel()
        if scheduler.exit_code is not None:
            raise BenchError(f"{scheduler.name} has exited:\n{scheduler.log_tail()}")
        return bool(done())

    async def require(self, done: Callable[[], object], scheduler: Process, what: str) -> None:
        if not await self.until(done, scheduler, PATIENCE_SECONDS):
            raise BenchError(f"No {what} in {PATIENCE_SECONDS:g} s:\n{scheduler.log_tail()}")

    async def last_event(self, seconds: float) -> float | None:
        """When events stopped coming, or None if they have not within so many seconds.

        It polls, because a watch on events would burden only those who write them.
        """
        count, changed = None, time.monotonic()
        with anyio.move_on_after(seconds):
            while True:
                asked = time.monotonic()
                page = await self.api.get(kinds.EVENTS.path(NAMESPACE), {"limit": 1})
                total = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
                if total != count:
                    count, changed = total, asked
                elif asked - changed > _EVENT_QUIET_SECONDS:
                    return changed
                await anyio.sleep(_EVENT_POLL_SECONDS)
        return None

    async def writes(self) -> Counter[str]:
        """The API server's own count of write requests, refused ones too, by resource."""
        page = await self.plane.kubectl("get", "--raw", "/metrics")
        lines = [line for line in page.splitlines() if line.startswith("apiserver_request_total{")]
        counts: Counter[str] = Counter()
        for family in text_string_to_metric_families("\n".join(lines)):
            for sample in family.samples:
                if sample.labels["verb"] in ("POST", "PUT", "PATCH", "APPLY", "DELETE"):
                    counts[sample.labels["resource"]] += int(sample.value)
        return counts

    def violations(self) -> list[str]:
        progress("checking the invariants")
        history = sorted(self._history, key=lambda change: version_of(change[2]))
        return violations(history, namespace=NAMESPACE, deleted_by_others=set())

    def _note(self, kind: str, note: Callable[[Json], None], change: Change, obj: Json) -> None:
        self._history.append((kind, change, obj))
        note(obj)

    def _note_pod(self, pod: Json) -> None:
        name = name_of(pod)
        if keys.YUNIKORN_PLACEHOLDER in annotations_of(pod):
            if pod["spec"].get("nodeName"):
                self.first_placeholder = min(self.first_placeholder, time.monotonic())
        elif pod["spec"].get("nodeName"):
            self.binds.setdefault(name, Bind(time.monotonic(), version_of(pod), pod))
            self.refused.discard(name)
        elif pod["status"].get("conditions"):
            self.refused.add(name)

    def _note_lease(self, lease: Json) -> None:
        holder = lease["spec"].get("holderIdentity")
        if holder and holder != self._holder:
            self.terms.append(version_of(lease))
        self._holder = holder

    async def _report_progress(self) -> None:
        while True:
            await anyio.sleep(10)
            progress(f"{len(self.binds):,} bound, {len(self.refused):,} refused")


@asynccontextmanager
async def fresh_stage() -> AsyncIterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="gang-reconciler-bench-") as directory:
        async with (
            control_plane(Path(directory), controllers=False, device_gates=False) as plane,
            connect(plane.kubeconfig) as connection,
            connection.client(connections=_CONNECTIONS) as api,
            anyio.create_task_group() as watches,
        ):
            stage = Stage(plane, api, watches)
            gc.disable()  # a pause of ours would be read as the scheduler's
            try:
                await stage.create([manifest("v1", "ServiceAccount", "default")])
                yield stage
            finally:
                gc.enable()
                stage.stop_replicas()
            watches.cancel_scope.cancel()
