"""One contender on one workload, on a control plane of its own."""

import random
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import anyio
import numpy as np

from bench import workloads
from bench.report import progress
from bench.rivals import (
    Rivals,
    for_volcano,
    prepare_volcano,
    prepare_yunikorn,
    start_volcano,
    start_yunikorn,
)
from bench.stage import BenchError, Stage, fresh_stage
from bench.usage import cpu_seconds, peak_mib
from bench.workloads import Name, Sizes, Workload
from reconciler.kube.api import Json
from reconciler.sandbox.nodes import GPU
from reconciler.sandbox.process import Process
from reconciler.sandbox.replica import ReplicaProcess

ARRIVALS_PER_SECOND = 50
KUBE_SCHEDULER_QPS = 5000

_NO_RIVALS = Rivals()
_ENDINGS, _ENDINGS_PER_SECOND = 40, 2
_QUIET_SECONDS = 2.0
_BLOCKERS_SECONDS = 90.0  # to refuse them all, after which pods arrive regardless


class Contender(StrEnum):
    LIMIT = "limit"
    KUBE = "kube-scheduler"
    OURS = "ours"
    YUNIKORN = "yunikorn"
    VOLCANO = "volcano"


@dataclass
class Run:
    workload: Name
    contender: Contender
    bound: int = 0
    capped: bool = False  # the time ran out, and the figures are those of the work done by then
    figures: dict[str, float] = field(default_factory=dict)
    violations: list[str] | None = None  # None if not checked


async def race(
    name: Name,
    contender: Contender,
    sizes: Sizes,
    cap: float,
    check: bool,
    rivals: Rivals = _NO_RIVALS,
) -> Run:
    """`cap` limits each wait: for the binds, for the events, and for blockers to be refused."""
    workload, run = workloads.build(name, sizes), Run(name, contender)
    async with fresh_stage() as stage:
        await stage.create(workload.config + workload.nodes)
        if contender is Contender.YUNIKORN:
            await prepare_yunikorn(stage, rivals)
            run.figures["rate_limit"] = rivals.yunikorn_qps
        elif contender is Contender.VOLCANO:
            await prepare_volcano(stage, rivals, workload.backlog)
        await stage.create(_addressed(workload.running + workload.backlog, contender))
        await stage.record()
        progress(f"created {len(workload.nodes):,} nodes and {len(workload.backlog):,} pods")
        if workload.running:
            await _end_pods(stage, workload, run, cap)
        else:
            await _measure(stage, workload, run, cap, rivals)
    if check and contender is Contender.OURS:
        run.violations = stage.violations()
    return run


async def _measure(stage: Stage, workload: Workload, run: Run, cap: float, rivals: Rivals) -> None:
    figures, writes_before, launched = run.figures, await stage.writes(), time.monotonic()
    async with _started(stage, run.contender, rivals, follow=bool(workload.arrivals)) as scheduler:
        if workload.arrivals:
            await _warm_up(stage, scheduler, workload, run, min(cap, _BLOCKERS_SECONDS))
            writes_before, cpu_before = await stage.writes(), cpu_seconds(scheduler.pid)
            await _take_arrivals(stage, scheduler, workload, run, cap)
            writes_before["pods"] += len(workload.arrivals)
        else:
            await stage.require(lambda: stage.binds, scheduler, "first bind")
            cpu_before = cpu_seconds(scheduler.pid)
            await _take_backlog(stage, scheduler, workload, run, cap)
        last_event = None
        # One that was cut short is still binding, so its events would not end.
        if run.contender is not Contender.LIMIT and not run.capped:
            last_event = await stage.last_event(cap)
            run.capped = last_event is None
        rated = stage.submitted or stage.binds
        binds = [bind for name, bind in stage.binds.items() if name in rated]
        if last_event is not None:
            figures["last_event_s"] = last_event - binds[-1].seen
        if not workload.arrivals:
            figures["first_bind_s"] = binds[0].seen - launched
            began = min(binds[0].seen, stage.first_placeholder)
            figures["pods_per_s"] = (len(binds) - 1) / (binds[-1].seen - began)
        cpu, figures["peak_mib"] = cpu_seconds(scheduler.pid), peak_mib(scheduler.pid)
        run.bound = len(binds)
        if isinstance(scheduler, ReplicaProcess):
            for name in ("tries", "events_dropped"):
                figures[name] = await scheduler.metric(f"reconciler_{name}_total") or 0
    writes = await stage.writes() - writes_before
    if run.bound:
        figures["cpu_ms"] = 1000 * (cpu - cpu_before) / run.bound
        figures["pod_writes"] = writes["pods"] / run.bound
        figures["event_writes"] = writes["events"] / run.bound
        if writes["resourceclaims"]:
            figures["claim_writes"] = writes["resourceclaims"] / run.bound
        if not workload.arrivals:
            figures["whole_cpu_ms"] = 1000 * cpu / run.bound
    # The limit overfills nodes, so what it allocates means nothing.
    if run.contender is not Contender.LIMIT and (gpus := sum(_gpus(each.pod) for each in binds)):
        figures["gpus"] = gpus


async def _end_pods(stage: Stage, workload: Workload, run: Run, cap: float) -> None:
    """Once every waiting pod has its reason, running ones end on a fixed beat."""
    async with _started(stage, run.contender, _NO_RIVALS, follow=False) as scheduler:
        run.capped = not await stage.until(
            lambda: len(stage.refused) == len(workload.backlog), scheduler, cap
        )
        run.capped |= await stage.last_event(cap) is None
        ending = random.Random(0).sample(workload.running, min(_ENDINGS, len(workload.running)))
        cpu_before = cpu_seconds(scheduler.pid)
        for pod in ending:
            await stage.finish(pod)
            await anyio.sleep(1 / _ENDINGS_PER_SECOND)
        run.figures["ending_ms"] = 1000 * (cpu_seconds(scheduler.pid) - cpu_before) / len(ending)
        run.figures["peak_mib"] = peak_mib(scheduler.pid)
        run.bound = len(stage.binds) - len(workload.running)


async def _take_backlog(
    stage: Stage, scheduler: Process, workload: Workload, run: Run, cap: float
) -> None:
    def done() -> bool:
        refused = 0 if workload.all_fit else len(stage.refused)
        return len(stage.binds) + refused == len(workload.backlog)

    run.capped = not await stage.until(done, scheduler, cap)
    if len(stage.binds) < 2:
        raise BenchError(f"One bind gives no rate. {scheduler.name} said:\n{scheduler.log_tail()}")


async def _warm_up(
    stage: Stage, scheduler: Process, workload: Workload, run: Run, cap: float
) -> None:
    """Wait until it has bound a pod, and has said of each blocker why it waits."""
    await stage.create(_addressed([workloads.plain(len(workload.arrivals))], run.contender))
    await stage.require(lambda: stage.binds or stage.refused, scheduler, "sign of life")
    settled = await stage.until(
        lambda: stage.binds and len(stage.refused) == len(workload.backlog), scheduler, cap
    )
    run.capped = not settled or bool(workload.backlog and await stage.last_event(cap) is None)


async def _take_arrivals(
    stage: Stage, scheduler: Process, workload: Workload, run: Run, cap: float
) -> None:
    await stage.trickle(_addressed(workload.arrivals, run.contender), ARRIVALS_PER_SECOND)
    submitted, binds = stage.submitted, stage.binds
    # One that has not got through the blockers has had its time.
    patience = _QUIET_SECONDS if run.capped else cap
    run.capped |= not await stage.until(
        lambda: submitted.keys() <= binds.keys(), scheduler, patience
    )
    now = time.monotonic()  # a pod that is still unbound has waited at least until now
    waits = [(binds[name].seen if name in binds else now) - at for name, at in submitted.items()]
    run.figures["median_ms"], run.figures["p99_ms"] = (
        1000 * np.percentile(waits, [50, 99])
    ).tolist()


@asynccontextmanager
async def _started(
    stage: Stage, contender: Contender, rivals: Rivals, *, follow: bool
) -> AsyncIterator[Process]:
    plane = stage.plane
    if contender is Contender.KUBE:
        async with plane.kube_scheduler(qps=KUBE_SCHEDULER_QPS) as process:
            yield process
        return
    if contender is Contender.OURS:
        process = stage.start_replica()
    elif contender is Contender.YUNIKORN:
        process = start_yunikorn(stage, rivals)
    elif contender is Contender.VOLCANO:
        process = start_volcano(stage, rivals)
    else:
        process = Process(
            "the limit",
            [sys.executable, "-m", "bench.limit", plane.kubeconfig, "follow" if follow else "once"],
            plane.directory / "limit.log",
            {"PYTHONPATH": str(Path(__file__).parent.parent)},
        )
    try:
        yield process
    finally:
        process.kill()


def _addressed(pods: list[Json], contender: Contender) -> list[Json]:
    if contender is Contender.VOLCANO:
        return [*map(for_volcano, pods)]
    if contender is not Contender.KUBE:
        return pods
    return [pod | {"spec": pod["spec"] | {"schedulerName": "default-scheduler"}} for pod in pods]


def _gpus(pod: Json) -> int:
    return int(pod["spec"]["containers"][0]["resources"].get("requests", {}).get(GPU, 0))
