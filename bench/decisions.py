"""The cache and the policy with no API server: the cost of a decision, and of a full cache."""

import gc
import os
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from cProfile import Profile
from dataclasses import dataclass

import anyio
import orjson

from bench import workloads
from bench.report import progress
from bench.stage import NAMESPACE, BenchError
from bench.stored import PodServer, stored, stored_pod
from bench.usage import peak_mib
from bench.workloads import Workload
from reconciler import garbage
from reconciler.controllers.base import Controller
from reconciler.engine.engine import Engine
from reconciler.kube.api import Json
from reconciler.kube.kinds import DEVICE_CLASSES, PODS, RESOURCE_CLAIMS, RESOURCE_SLICES
from reconciler.logs import configure_logs
from reconciler.loops.sending import Loop
from reconciler.loops.watches import reflectors_of
from reconciler.model.config.configmaps import read_data
from reconciler.model.tuning import Tuning
from reconciler.state.cache import Cache
from reconciler.state.journal import Journal
from reconciler.state.replica import Replica
from tests.support.manifests import manifest

_DECIDERS = ("intake", "placeholders", "preemption", "reservations", "scheduling")
_DEVICE_KINDS = {kind.name: kind for kind in (DEVICE_CLASSES, RESOURCE_SLICES, RESOURCE_CLAIMS)}
_TICK_SECONDS = 0.001
_WATCH_BATCH = 50
_GATHER_SECONDS = 60  # of virtual time


@dataclass
class Decisions:
    pods: int
    pod_bytes: float
    tries: int
    reading_seconds: float  # from JSON into the cache
    deciding_seconds: float  # from there until each pod has a seat: admission, order and placement
    planning_seconds: float  # the part of that which the scheduling controller took


@dataclass
class Ceiling:
    pods: int
    peak_mib: float
    stalls_ms: dict[str, float]  # the longest in each phase


def decide(workload: Workload, profile: Profile | None = None) -> Decisions:
    lines = [stored_pod(pod) for pod in workload.backlog]
    replica = _replica(workload.nodes, workload.config[0]["data"] if workload.config else {})
    now, spent = time.time(), Counter[str]()
    for each in workload.running:
        replica.cache.put_pod(orjson.loads(stored_pod(each)), now)
    engine = Engine(replica, NAMESPACE)
    deciders = [each for each in engine.lead(now) if each.name in _DECIDERS]
    gc.collect()
    garbage.tune_collector()
    try:
        began = time.perf_counter()
        for line in lines:
            replica.cache.put_pod(orjson.loads(line), now)
        read, give_up = time.perf_counter(), now + _GATHER_SECONDS
        with profile or nullcontext():
            while True:
                _run_until_idle(engine, deciders, now, spent)
                allocations = sum(1 for _ in replica.leading.allocations)
                deadline = min(
                    filter(None, (each.next_deadline for each in deciders)), default=None
                )
                if allocations == len(lines):
                    break
                if deadline is None or deadline > give_up:
                    raise BenchError(
                        f"Only {allocations} of {len(lines)} pods fit. Use more nodes."
                    )
                now = deadline
        decided = time.perf_counter()
    finally:
        gc.unfreeze()
    size = sum(map(len, lines)) / len(lines)
    times = read - began, decided - read, spent["scheduling"]
    return Decisions(len(lines), size, replica.tally["tries"], *times)


def _run_until_idle(
    engine: Engine, controllers: list[Controller], now: float, spent: Counter[str]
) -> None:
    busy = True
    while busy:
        busy = False
        for each in controllers:
            began = time.perf_counter()
            while (key := each.next_key(now)) is not None:
                engine.reconcile(each, key, now)
                busy = True
            spent[each.name] += time.perf_counter() - began


def fill(nodes: int, pods: int) -> Ceiling:
    """Call it in a new process, whose peak memory is then the cache's."""
    import reconciler.daemon  # noqa: F401  # so that its libraries are counted

    configure_logs("warning")
    garbage.tune_collector()
    return anyio.run(_fill, nodes, pods, backend_options={"use_uvloop": True})


def fill_with_devices(nodes: int) -> float:
    """The MiB that 8 devices on each node add, once selectors have been tried on them all.

    Call it in a new process.
    """
    import reconciler.daemon  # noqa: F401  # so that only the libraries of devices are counted

    configure_logs("warning")
    garbage.tune_collector()
    replica, now = _replica(workloads.nodes(nodes), {}), time.time()
    engine, pods = Engine(replica, NAMESPACE), min(nodes, 1000)
    deciders = [each for each in engine.lead(now) if each.name in _DECIDERS]
    before = peak_mib(os.getpid())
    for obj in workloads.device_objects(nodes, pods):
        if obj["kind"] == RESOURCE_CLAIMS.name:
            obj["metadata"]["namespace"] = NAMESPACE
        engine.put(_DEVICE_KINDS[obj["kind"]], orjson.loads(orjson.dumps(stored(obj))), now)
    replica.cache.devices.set_listed(None)
    for index in range(pods):
        engine.put(PODS, orjson.loads(stored_pod(workloads.with_claim(index))), now)
    _run_until_idle(engine, deciders, now, Counter())
    if (allocations := sum(1 for _ in replica.leading.allocations)) != pods:
        raise BenchError(f"Only {allocations} of {pods} pods were given a device.")
    return peak_mib(os.getpid()) - before


async def _fill(nodes: int, pods: int) -> Ceiling:
    replica, server = _replica(workloads.nodes(nodes), {}), PodServer(nodes, pods)
    engine = Engine(replica, NAMESPACE)
    reflector = reflectors_of(engine, server)[PODS]
    stalls: dict[str, float] = {}
    async with anyio.create_task_group() as loops:
        async with _watching_stalls(stalls, "the first list"):
            loops.start_soon(reflector.run)
            await reflector.synced.wait()
        async with _watching_stalls(stalls, "taking the lead"):
            deciders = [each for each in engine.lead(time.time()) if each.name in _DECIDERS]
            for each in deciders:
                loops.start_soon(Loop(engine, each, server).run)
            while any(each.work_queue for each in deciders):  # noqa: ASYNC110
                await anyio.sleep(_TICK_SECONDS)
        async with _watching_stalls(stalls, "a relist"):
            await reflector.relist()
        async with _watching_stalls(stalls, "replacing every pod"):
            for first in range(0, pods, _WATCH_BATCH):
                await server.replace(range(first, min(first + _WATCH_BATCH, pods)))
            await reflector.reached(server.version)
        async with _watching_stalls(stalls, "a full garbage collection after that"):
            gc.collect()
        loops.cancel_scope.cancel()
    if faults := replica.tally["faults"]:
        raise BenchError(f"The scheduler met {faults} faults.")
    return Ceiling(len(replica.cache.pods), peak_mib(os.getpid()), stalls)


@asynccontextmanager
async def _watching_stalls(stalls: dict[str, float], phase: str) -> AsyncIterator[None]:
    longest, last = 0.0, time.perf_counter()

    def tick() -> None:
        nonlocal longest, last
        now = time.perf_counter()
        longest, last = max(longest, now - last), now

    async def keep_ticking() -> None:
        while True:
            await anyio.sleep(_TICK_SECONDS)
            tick()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(keep_ticking)
        yield
        tick()
        tasks.cancel_scope.cancel()
    stalls[phase] = 1000 * longest
    progress(f"{phase}: stalled {stalls[phase]:.0f} ms, peak {peak_mib(os.getpid()):.0f} MiB")


def _replica(nodes: list[Json], config: dict[str, str]) -> Replica:
    replica = Replica("bench", time.time(), Cache(Tuning()))
    Journal(replica, time.time)  # it hears of every change, as in the daemon
    replica.cache.configure(read_data(config).config)
    replica.cache.put_namespace(stored(manifest("v1", "Namespace", NAMESPACE)))
    for node in nodes:
        replica.cache.put_node(stored(node), time.time())
    return replica
