"""How long users' commands take on a large full cluster, and how long they stall its leader."""

import time
from pathlib import Path
from statistics import median

import anyio
import yaml

from bench import workloads
from bench.report import Target, progress
from bench.stage import NAMESPACE, PATIENCE_SECONDS, BenchError, fresh_stage
from reconciler.sandbox.replica import ReplicaProcess
from tests.support.commands import reconciler
from tests.support.manifests import gang_job

_PROBE_SECONDS = 0.01


async def measure(nodes: int, jobs: int, repeats: int) -> list[Target]:
    work = workloads.with_time_limits(nodes, jobs)
    async with fresh_stage() as stage:
        progress(f"creating {nodes:,} nodes, {2 * nodes:,} running pods and {jobs:,} waiting ones")
        for objects in (work.config, work.nodes, work.running, work.backlog):
            await stage.create(objects)
        await stage.record()
        leader = stage.start_replica()
        await stage.require(lambda: len(stage.refused) == jobs, leader, "reason for each job")
        await stage.last_event(PATIENCE_SECONDS)
        manifest = stage.plane.directory / "job.yaml"
        manifest.write_text(yaml.safe_dump(gang_job("new", 4, cpu=64, queue="root.q0")))
        commands = {
            ("jobs", "-A"): 2,
            ("queues",): 2,
            ("nodes",): 2,
            ("what-if", "-n", NAMESPACE, "-f", str(manifest)): 30,
        }
        targets = []
        for command, bound in commands.items():
            runs = [await _time(command, leader, stage.plane.kubeconfig) for _ in range(repeats)]
            seconds, stall = median(each for each, _ in runs), max(each for _, each in runs)
            targets += [
                Target(f"{command[0]}: s", seconds, bound),
                Target(f"{command[0]}: the leader's longest stall, ms", 1000 * stall, 100),
            ]
        return targets


async def _time(
    command: tuple[str, ...], leader: ReplicaProcess, kubeconfig: Path
) -> tuple[float, float]:
    """From the command's launch to its exit, and the slowest answer to a probe meanwhile."""
    answers = [0.0]

    async def probe() -> None:
        while True:
            asked = time.monotonic()
            await leader.is_ready()
            answers.append(time.monotonic() - asked)
            await anyio.sleep(_PROBE_SECONDS)

    async with anyio.create_task_group() as probing:
        probing.start_soon(probe)
        began = time.monotonic()
        ran = await reconciler(*command, "--url", leader.url, kubeconfig=kubeconfig)
        seconds = time.monotonic() - began
        probing.cancel_scope.cancel()
    if ran.code:
        raise BenchError(f"`{' '.join(command)}` has failed:\n{ran.err}")
    lines = ran.out.splitlines()
    progress(f"{command[0]}: {seconds:.2f} s, {len(lines):,} lines, the first {lines[0][:80]!r}")
    return seconds, max(answers)
