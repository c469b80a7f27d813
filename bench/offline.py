"""Decisions, scaling and the ceiling with no API server, and the CPU of a real replica at rest."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from cProfile import Profile
from dataclasses import dataclass, field
from enum import StrEnum
from multiprocessing import get_context
from pathlib import Path
from pstats import Stats
from statistics import median
from typing import TypeVar

import anyio

from bench import workloads
from bench.decisions import Ceiling, Decisions, decide, fill, fill_with_devices
from bench.report import Target, figure, progress, save, spread, table
from bench.stage import PATIENCE_SECONDS, fresh_stage
from bench.usage import cpu_seconds
from bench.workloads import Name, Sizes, Workload

T = TypeVar("T")

_BACKLOGS = (Name.PLAIN, Name.SPREAD, Name.TOLERATIONS, Name.GANGS)
_LARGE_GANG, _BASE = "one large gang", "base"
_GANG_IN_LEVELS = "one large gang in three levels"
_PROFILE_LINES = 30
_SETTLE_SECONDS = 2


class Part(StrEnum):
    DECISIONS = "decisions"
    GANG = "gang"
    TOPOLOGY = "topology"
    DEVICES = "devices"
    SCALING = "scaling"
    CEILING = "ceiling"
    IDLE = "idle"


@dataclass(frozen=True)
class Scope:
    nodes: int
    pods: int
    members: int
    ceiling_pods: int
    idle_seconds: float
    repeats: int


@dataclass
class Result:
    decisions: dict[str, list[Decisions]] = field(default_factory=dict)
    ceiling: Ceiling | None = None
    devices_mib: float | None = None
    idle_percent: float | None = None


def measure(parts: Sequence[Part], scope: Scope, *, profile: bool = False) -> Result:
    result, cases = Result(), dict(_cases(parts, scope))
    for _ in range(scope.repeats):
        for name, workload in cases.items():
            run = decide(workload)
            result.decisions.setdefault(name, []).append(run)
            progress(f"{name}: {run.pods / run.deciding_seconds:,.0f} pods decided a second")
    if profile:  # in runs of its own, because it slows them
        for name, workload in cases.items():
            decide(workload, profiler := Profile())
            print(f"Profile of {name}")
            Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(_PROFILE_LINES)
    if Part.DEVICES in parts:
        result.devices_mib = _in_a_new_process(fill_with_devices, scope.nodes)
    if Part.CEILING in parts:
        result.ceiling = _in_a_new_process(fill, scope.nodes, scope.ceiling_pods)
    if Part.IDLE in parts:
        result.idle_percent = anyio.run(_idle_percent, scope)
    return result


def _in_a_new_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _cases(parts: Sequence[Part], scope: Scope) -> Iterator[tuple[str, Workload]]:
    cluster = workloads.nodes(scope.nodes)

    def mix(pods: int, apps: int, queues: int) -> Workload:
        backlog = [
            workloads.plain(n, app=f"app-{n % apps}", queue=f"root.q{n % apps % queues}")
            for n in range(pods)
        ]
        return Workload(cluster, backlog, config=[workloads.queues(queues)])

    if Part.DECISIONS in parts:
        for name in _BACKLOGS:
            yield name.value, workloads.build(name, Sizes(scope.nodes, scope.pods))
    if Part.GANG in parts:
        yield _LARGE_GANG, workloads.gangs(cluster, 1, scope.members)
    if Part.TOPOLOGY in parts:
        yield _GANG_IN_LEVELS, workloads.gang_in_levels(scope.nodes, scope.members)
    if Part.SCALING in parts:
        queues = max(scope.pods // 250, 1)
        base = {"pods": scope.pods, "apps": 10 * queues, "queues": queues}
        yield _BASE, mix(**base)
        for what, count in base.items():
            yield f"ten times the {what} ({10 * count:,})", mix(**base | {what: 10 * count})


async def _idle_percent(scope: Scope) -> float:
    progress("starting a replica to watch at rest")
    async with fresh_stage() as stage:
        await stage.create(workloads.nodes(scope.nodes))
        await stage.create(workloads.running(scope.pods, scope.nodes))
        replica = stage.start_replica()
        await replica.until_leader(PATIENCE_SECONDS)
        await anyio.sleep(min(_SETTLE_SECONDS, scope.idle_seconds))
        cpu, began = cpu_seconds(replica.pid), time.monotonic()
        await stage.until(lambda: False, replica, scope.idle_seconds)
        return 100 * (cpu_seconds(replica.pid) - cpu) / (time.monotonic() - began)


def report(result: Result, limit_rate: float | None, path: Path) -> str:
    head = ("Case", "Pods", "Bytes a pod", "Tries", "Pods decided a second")
    head += ("Deciding in all, ms", "Reading a pod, µs")
    rows = [
        (
            name,
            *map(figure, (runs[0].pods, runs[0].pod_bytes, runs[0].tries)),
            spread([run.pods / run.deciding_seconds for run in runs]),
            spread([1000 * run.deciding_seconds for run in runs]),
            spread([1e6 * run.reading_seconds / run.pods for run in runs]),
        )
        for name, runs in result.decisions.items()
    ]
    targets = list(_targets(result, limit_rate))
    tables = [table(head, rows)] if rows else []
    return save(path, tables, targets, result=result, limit_rate=limit_rate)


def _targets(result: Result, limit_rate: float | None) -> Iterator[Target]:
    costs = {
        name: median(run.deciding_seconds / run.pods for run in runs)
        for name, runs in result.decisions.items()
    }
    for name, cost in costs.items():
        if name == _LARGE_GANG:
            if limit_rate:
                binds = cost * result.decisions[name][0].pods * limit_rate
                yield Target(
                    f"{name}: admitted and planned in the time of so many binds", binds, 50
                )
        elif name == _GANG_IN_LEVELS:
            planning = median(run.planning_seconds for run in result.decisions[name])
            yield Target(f"{name}: planned in, ms", 1000 * planning, 100)
        elif name in _BACKLOGS:
            if limit_rate:
                yield Target(f"{name}: rate / the limit's", 1 / cost / limit_rate, 20, True)
        elif name != _BASE:
            yield Target(f"{name}: cost per decision / {_BASE}", cost / costs[_BASE], 1.5)
    if result.devices_mib is not None:
        yield Target("MiB that 8 devices on each node add", result.devices_mib, 200)
    if ceiling := result.ceiling:
        yield Target(f"Peak MiB with {ceiling.pods:,} pods", ceiling.peak_mib, 600)
        for phase, stall in ceiling.stalls_ms.items():
            yield Target(f"Longest stall, ms: {phase}", stall, 200)
    if result.idle_percent is not None:
        yield Target("Idle, % of a core", result.idle_percent, 1)
