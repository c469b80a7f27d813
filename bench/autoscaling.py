"""What the Philly trace costs in three zones that scale from zero, if each gang requires a zone.

The nodes have 8 GPUs, and the stand-in autoscaler has its default times and no
ProvisioningRequests. Only 11 of Philly's first 1,000 jobs are gangs. The ideal's idle hours are no
strict bound: a node with one GPU in use is not idle, so looser packing shows in the node-hours
instead.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Annotated, NamedTuple

import typer

from bench.replays import read_philly
from bench.report import Target, figure, save, table
from reconciler import garbage
from reconciler.model import keys
from reconciler.model.tuning import Tuning
from reconciler.sandbox.cloud import ZONE, NodeGroup
from reconciler.sandbox.nodes import GPU
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import GPU_SERVER
from reconciler.simulation.replay import replay

GROUP = NodeGroup(name="gpu", allocatable=GPU_SERVER, max=1000, zones=("a", "b", "c"))

_OVERHEAD = GROUP.boot_seconds + GROUP.idle_seconds  # for which each node that is bought is idle
_SETTINGS = {"Requests are decided": "auto", "Every pod asks (autoscaler: none)": "none"}
_HEAD = (
    *("", "Nodes bought", "Node-hours", "Idle node-hours", "Mean wait, s", "Gangs' mean wait, s"),
    *("Never started", "Faults", "CPU, s"),
)


class Costs(NamedTuple):
    bought: int
    hours: float
    idle_hours: float
    mean_wait: float = 0
    gangs_mean_wait: float = 0
    never_started: int = 0
    faults: int = 0
    cpu_seconds: float = 0


def compare(
    trace: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="philly.csv")],
    skip: Annotated[int, typer.Option(min=0, help="Leave out the first so many jobs.")] = 0,
    jobs: Annotated[int | None, typer.Option(min=1, help="Only so many.")] = None,
    out: Path = Path("build/bench/autoscaling.json"),
) -> None:
    """Replay the Philly trace on nodes that an autoscaler buys, and compare the bills."""
    chosen = [
        replace(job, annotations={keys.REQUIRED_TOPOLOGY: ZONE}) if job.members > 1 else job
        for job in read_philly(trace)[skip:][:jobs]
    ]
    if not chosen:
        raise typer.BadParameter("no job is left", param_hint="--skip")
    with ProcessPoolExecutor(len(_SETTINGS), get_context("spawn")) as pool:
        ours, undecided = pool.map(partial(costs_of, chosen), _SETTINGS.values())
    least = ideal(chosen)
    unavoidable = ours.bought * _OVERHEAD / 3600
    rows = dict(zip((*_SETTINGS, "Ideal"), (ours, undecided, least), strict=True))
    targets = [
        Target("Jobs that never started", ours.never_started, 0),
        Target("Idle node-hours, times the ideal's", ours.idle_hours / least.idle_hours, 1.25),
        # Looser packing leaves fewer nodes empty, so the ideal is no lower bound. This is one.
        Target("Times the least for the nodes bought", ours.idle_hours / unavoidable, 1.25),
    ]
    cells = ((name, *map(figure, costs)) for name, costs in rows.items())
    data = {name: costs._asdict() for name, costs in rows.items()}
    print(save(out, [table(_HEAD, cells)], targets, jobs=len(chosen), rows=data))
    if ours.faults or undecided.faults:
        raise typer.Exit(1)


def costs_of(jobs: Sequence[Job], autoscaler: str) -> Costs:
    garbage.tune_collector()
    began = time.process_time()
    replayed = replay(
        jobs, [], estimates=False, groups=[GROUP], tuning=Tuning(autoscaler=autoscaler)
    )
    started = [each for each in replayed.results if each.start is not None]
    return Costs(
        *replayed.bills[GROUP.name][:3],
        fmean([each.wait for each in started] or [0]),
        fmean([each.wait for each in started if each.job.members > 1] or [0]),
        len(jobs) - len(started),
        replayed.faults.total(),
        time.process_time() - began,
    )


def ideal(jobs: Sequence[Job]) -> Costs:
    """Return the costs if no job waited, and GPUs were packed with no gap.

    A node is then ordered one boot before it is needed, and stays for the delay after that. It is
    kept over a shorter gap than those two.
    """
    changes = Counter[float]()
    for job in jobs:
        changes[job.submit] += (gpus := job.members * job.requests.get(GPU, 0))
        changes[job.submit + job.run] -= gpus
    in_use, bought, busy, idle = 0, 0, 0.0, 0.0
    last_needed: dict[int, float] = {}  # each node
    for start, end in pairwise(sorted(changes)):
        in_use += changes[start]
        for node in range(math.ceil(in_use / int(GPU_SERVER[GPU]))):
            gap = start - last_needed.get(node, -math.inf)
            bought, idle = bought + (gap > _OVERHEAD), idle + min(gap, _OVERHEAD)
            busy, last_needed[node] = busy + end - start, end
    return Costs(bought, (busy + idle) / 3600, idle / 3600)
