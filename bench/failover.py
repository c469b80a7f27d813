"""From a signal to the leader, to its successor's first bind, while pods keep arriving."""

import itertools
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import anyio

from bench import workloads
from bench.report import Target, progress, save, spread, table
from bench.stage import PATIENCE_SECONDS, BenchError, Stage, fresh_stage
from reconciler.kube.api import Json
from reconciler.sandbox.replica import ReplicaProcess

ARRIVALS_PER_SECOND = 25


@dataclass
class Result:
    nodes: int
    pods: int
    lease_seconds: int
    seconds: dict[str, list[float]]  # by signal
    violations: list[str]


async def measure(nodes: int, pods: int, repeats: int, lease_seconds: int) -> Result:
    seconds: dict[str, list[float]] = {"SIGTERM": [], "SIGKILL": []}
    arrivals = map(workloads.plain, itertools.count(pods))
    async with fresh_stage() as stage:
        progress(f"creating {nodes:,} nodes and {pods:,} bound pods")
        await stage.create(workloads.nodes(nodes))
        await stage.create(workloads.running(pods, nodes))
        await stage.record()
        leader = stage.start_replica(lease_seconds=lease_seconds)
        await leader.until_leader(PATIENCE_SECONDS)
        for _, signal in itertools.product(range(repeats), seconds):
            standby = stage.start_replica(lease_seconds=lease_seconds)
            await standby.until_ready(PATIENCE_SECONDS)
            # A kill costs more just after a renewal, so it falls anywhere between two.
            delay = random.uniform(0, lease_seconds / 3)
            seconds[signal].append(
                await _fail_over(stage, leader, standby, signal, delay, arrivals)
            )
            progress(f"{signal}: {seconds[signal][-1]:.2f} s")
            leader = standby
    return Result(nodes, pods, lease_seconds, seconds, stage.violations())


async def _fail_over(
    stage: Stage,
    leader: ReplicaProcess,
    standby: ReplicaProcess,
    signal: str,
    delay: float,
    arrivals: Iterator[Json],
) -> float:
    term, earlier = len(stage.terms), len(stage.binds)

    def successors_binds() -> list[float]:
        """The old leader may still bind after the signal, but not after the Lease has moved."""
        if len(stage.terms) == term:
            return []
        recent = itertools.islice(reversed(stage.binds.values()), len(stage.binds) - earlier)
        return [bind.seen for bind in recent if bind.version > stage.terms[term]]

    async with anyio.create_task_group() as tasks:
        until_taken_over = itertools.takewhile(lambda _: not successors_binds(), arrivals)
        tasks.start_soon(stage.trickle, until_taken_over, ARRIVALS_PER_SECOND)
        await stage.require(lambda: len(stage.binds) > earlier, leader, "bind by the leader")
        await anyio.sleep(delay)
        if len(stage.terms) != term:
            raise BenchError(f"The Lease moved before the signal:\n{leader.log_tail()}")
        signalled = time.monotonic()
        if signal == "SIGTERM":
            await leader.terminate()
        else:
            leader.kill()
        await stage.require(successors_binds, standby, "bind by the successor")
    await stage.require(lambda: stage.submitted.keys() <= stage.binds.keys(), standby, "catch-up")
    return min(successors_binds()) - signalled


def report(result: Result, path: Path) -> str:
    heading = (
        f"{result.nodes:,} nodes, {result.pods:,} bound pods, {ARRIVALS_PER_SECOND} more a second, "
        f"a Lease of {result.lease_seconds} s. Invariants broken: {len(result.violations)}."
    )
    rows = [(name, str(len(each)), spread(each)) for name, each in result.seconds.items()]
    bounds = {"SIGTERM": 1, "SIGKILL": result.lease_seconds + 2}
    targets = [
        Target(f"{name}: the slowest, in seconds", max(each), bounds[name])
        for name, each in result.seconds.items()
    ]
    times = table(("Signal", "Runs", "Seconds to the successor's first bind"), rows)
    return save(path, [heading, times], targets, result=result)
