"""Fair share: what it does to each team of a public log, and what it costs."""

import gc
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Annotated

import typer
from typer import Argument, Option

from bench import workloads
from bench.full import Cluster
from bench.replays import PHILLY, read_philly
from bench.report import Target, figure, progress, save, spread, table
from reconciler import garbage
from reconciler.kube.api import Json
from reconciler.quiet import without_logs
from reconciler.sandbox.nodes import GPU
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import GPU_SERVER, equal_nodes
from reconciler.simulation.replay import replay
from reconciler.simulation.summary import by_queue, size_of, summarise
from tests.support.manifests import node
from tests.support.queues import queue, queues_yaml, submitted_by

Count = Annotated[int, Option(min=1)]
_RESULTS = Path("build/bench")
_DAY, _HOUR = 86_400, 3600
_PODS_PER_NODE = 50


def teams(
    log: Annotated[Path, Argument(exists=True, dir_okay=False, help=PHILLY)],
    since: Annotated[datetime, Option(formats=["%Y-%m-%d"])] = datetime(2017, 10, 30, tzinfo=UTC),
    days: Count = 7,
    nodes: Count = 56,
    half_life: str = "7d",
    out: Path = _RESULTS / "teams.json",
) -> None:
    """Replay a stretch of the Philly trace with a queue for each team, with memory and without."""
    jobs = stretch(read_philly(log), since.replace(tzinfo=UTC).timestamp(), days * _DAY)
    leaves = [queue(name) for name in sorted({job.user or "" for job in jobs})]
    runs = {}
    for name, properties in (("without", {}), ("with", {"fairshare.half-life": half_life})):
        progress(f"{len(jobs):,} jobs, {name} memory")
        began, config = time.process_time(), queues_yaml(*leaves, root={"properties": properties})
        replayed = replay(jobs, equal_nodes(nodes, GPU_SERVER), config)
        groups = {"all": replayed.results, **by_queue(replayed.results)}
        waits = {
            team: sorted(each.wait / _HOUR for each in group if each.start is not None)
            for team, group in groups.items()
        }
        runs[name] = waits, summarise(replayed), time.process_time() - began
    hours = {
        team: sum(size_of(each.job, GPU) * each.job.run for each in group) / _HOUR
        for team, group in groups.items()
    }
    rows = [
        [team, figure(len(groups[team])), figure(hours[team])]
        + [
            figure(pick(waits[team]))
            for pick in (median, _mean, max)
            for waits, _, _ in runs.values()
        ]
        for team in sorted(hours, key=hours.__getitem__)
    ]
    head = ["Team", "Jobs", "GPU-hours"]
    head += [f"{what} wait {name}, h" for what in ("Median", "Mean", "Longest") for name in runs]
    summaries = {name: summary | {"cpuSeconds": cpu} for name, (_, summary, cpu) in runs.items()}
    print(save(out, [table(head, rows)], [], summaries=summaries))
    broken = ("gangsStartedInPart", "brokenPromises", "engineFaults", "neverStarted")
    if any(summary[key] for summary in summaries.values() for key in broken):
        raise typer.Exit(1)


def stretch(jobs: Sequence[Job], start: float, seconds: float) -> list[Job]:
    """Jobs that would be running at its start come then, with the rest of their run."""
    return [
        replace(
            job,
            submit=max(job.submit, start),
            run=job.run - max(start - job.submit, 0),
            queue=f"root.{job.user}",
        )
        for job in jobs
        if job.submit < start + seconds and job.submit + job.run > start
    ]


def cost(
    queues: Count = 2000,
    users: Count = 10_000,
    repeats: Count = 3,
    out: Path = _RESULTS / "sharing.json",
) -> None:
    """Measure the CPU of a bind, and of a pod's end on a full cluster, with memory and without."""
    costs: dict[str, list[tuple[float, float]]] = {"without": [], "with": []}
    garbage.tune_collector()
    for _ in range(repeats):
        for name, runs in costs.items():
            with without_logs():
                runs.append(_bind_and_end(queues, users, remembers=name == "with"))
            gc.unfreeze()
            gc.collect()
            progress(f"{name} memory: {runs[-1][0]:.0f} µs a bind, {runs[-1][1]:.1f} ms an ending")
    rows = [[name, *map(spread, zip(*runs, strict=True))] for name, runs in costs.items()]
    without, with_memory = (min(bind for bind, _ in runs) for runs in costs.values())
    target = Target("A bind with memory / without, best runs", with_memory / without, 1.1)
    print(
        save(out, [table(("Memory", "A bind, µs", "An ending, ms"), rows)], [target], costs=costs)
    )


def _bind_and_end(queues: int, users: int, *, remembers: bool) -> tuple[float, float]:
    """Each user's first pod fills the cluster, and a second one waits."""
    properties = {"fairshare.half-life": "7d"} if remembers else {}
    leaves = (queue(f"q{number}", properties=properties) for number in range(queues))
    nodes = [node(f"node-{n}", cpu=_PODS_PER_NODE) for n in range(-(-users // _PODS_PER_NODE))]
    cluster = Cluster(nodes, queues_yaml(*leaves, root={"properties": properties}))

    def submit(first: int, count: int) -> list[Json]:
        return cluster.add(
            *(
                workloads.plain(
                    number,
                    memory=None,
                    app=f"app-{number}",
                    queue=f"root.q{number % users % queues}",
                    annotations=submitted_by(f"user-{number % users}"),
                )
                for number in range(first, first + count)
            )
        )

    running = submit(0, len(nodes) * _PODS_PER_NODE)
    gc.freeze()
    bind = 1000 * cluster.run(1) / len(running)
    assert cluster.count("pods bound") == len(running)
    submit(len(running), users)
    return bind, cluster.per_ending(random.Random(0).sample(running, min(len(running), 60)))


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)
