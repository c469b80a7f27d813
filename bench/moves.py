"""What moves gain on the Philly trace, and what planning them costs on a large cluster.

In the replays every job of under 8 GPUs is movable, and loses 5 minutes of work to a move. The
cluster has 56 nodes of 8 GPUs in 7 racks. With racks required, each gang that one rack can hold
asks for one. The bound is the same jobs on one node of 448 GPUs, where nothing is fragmented.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from enum import StrEnum
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Annotated, NamedTuple

import typer

from bench.replays import read_philly
from bench.report import Target, figure, progress, save, table
from bench.stage import BenchError
from bench.timed import Cluster
from reconciler import garbage
from reconciler.kube.api import Json
from reconciler.model import keys
from reconciler.model.quantity import format_amount
from reconciler.model.resources import parse_resources
from reconciler.sandbox.nodes import GPU, ready_node
from reconciler.simulation.jobs import Job
from reconciler.simulation.moving import owned_by
from reconciler.simulation.nodes import GPU_SERVER
from reconciler.simulation.replay import replay
from reconciler.simulation.summary import size_of
from tests.support.manifests import gang, job, node, pod, pods, task_group

_RACK, _RACKS, _NODES_IN_A_RACK = "example.com/rack", 7, 8
_NODES, _LARGE_GPUS, _MOVE_SECONDS = _RACKS * _NODES_IN_A_RACK, 8, 300
_MOVABLE, _IN_ONE_RACK = {keys.MOVABLE: "true"}, {keys.REQUIRED_TOPOLOGY: _RACK}
_HEAD = ("Replay", "Jobs", "Mean wait, s", "Of 8 GPUs or more", "Their mean wait, s", "Moves")


class Replay(StrEnum):
    PLAIN = "plain"
    MOVES = "moves"
    RACKS = "racks"
    RACKS_AND_MOVES = "racks-and-moves"
    BOUND = "no-fragments"


class Row(NamedTuple):
    replay: Replay
    jobs: int
    mean_wait: float
    large_jobs: int
    large_jobs_mean_wait: float
    moves: int
    cpu_seconds: float


def compare(
    trace: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="philly.csv")],
    only: Annotated[list[Replay] | None, typer.Option("--replay", help="Default: all.")] = None,
    skip: Annotated[int, typer.Option(min=0, help="Leave out the first so many jobs.")] = 0,
    jobs: Annotated[int | None, typer.Option(min=1, help="Only so many.")] = None,
    processes: Annotated[int | None, typer.Option(min=1, help="Default: one a core.")] = None,
    out: Path = Path("build/bench/moves.json"),
) -> None:
    """Replay the Philly trace with moves and without, and on a cluster with no fragments."""
    rows = dict[Replay, Row]()
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        for run in [pool.submit(_replay, trace, each, skip, jobs) for each in only or Replay]:
            row = rows[run.result().replay] = run.result()
            progress(f"{row.replay}: {row.large_jobs_mean_wait:,.0f} s, {row.moves:,} moves")
    cells = [(row.replay, *map(figure, row[1:])) for row in rows.values()]
    listed = [row._asdict() for row in rows.values()]
    print(save(out, [table((*_HEAD, "CPU, s"), cells)], _targets(rows), rows=listed))


def _replay(trace: Path, which: Replay, skip: int, most: int | None) -> Row:
    garbage.tune_collector()
    began, jobs = time.process_time(), [_as_in(which, j) for j in read_philly(trace)[skip:][:most]]
    replayed = replay(jobs, _nodes(which), estimates=False, move_cost=_MOVE_SECONDS)
    if replayed.faults or any(each.start is None for each in replayed.results):
        raise BenchError(f"{which}: the scheduler met a fault, or some job never started.")
    results = replayed.results
    large = [each.wait for each in results if size_of(each.job, GPU) >= _LARGE_GPUS]
    waits = len(results), fmean(each.wait for each in results), len(large), fmean(large or [0])
    return Row(which, *waits, sum(each.moves for each in results), time.process_time() - began)


def _as_in(which: Replay, traced: Job) -> Job:
    gpus = size_of(traced, GPU)
    if gpus < _LARGE_GPUS and which in (Replay.MOVES, Replay.RACKS_AND_MOVES):
        return replace(traced, annotations=_MOVABLE)
    fits_a_rack = traced.members > 1 and gpus <= _NODES_IN_A_RACK * _LARGE_GPUS
    if fits_a_rack and which in (Replay.RACKS, Replay.RACKS_AND_MOVES):
        return replace(traced, annotations=_IN_ONE_RACK)
    return traced


def _nodes(which: Replay) -> list[Json]:
    if which is Replay.BOUND:
        size = parse_resources({"pods": "110", **GPU_SERVER})
        return [ready_node("all", {n: format_amount(n, a * _NODES) for n, a in size.items()}, {})]
    has_racks = which in (Replay.RACKS, Replay.RACKS_AND_MOVES)
    return [
        ready_node(f"node-{n:02}", GPU_SERVER, {_RACK: f"rack-{n % _RACKS}"} if has_racks else {})
        for n in range(_NODES)
    ]


def _targets(rows: dict[Replay, Row]) -> list[Target]:
    targets = []
    for pair in ((Replay.PLAIN, Replay.MOVES), (Replay.RACKS, Replay.RACKS_AND_MOVES)):
        if not rows.keys() >= set(pair):
            continue
        before, after = (rows[each] for each in pair)
        wait = before.large_jobs_mean_wait
        gain, name = wait - after.large_jobs_mean_wait, after.replay
        targets.append(Target(f"{name}: % less wait", 100 * gain / max(wait, 1), 25, at_least=True))
        targets.append(Target(f"{name}: moves for 20 jobs", 20 * after.moves / after.jobs, 1))
        if Replay.BOUND in rows and (most := wait - rows[Replay.BOUND].large_jobs_mean_wait) > 0:
            share = 100 * gain / most
            targets.append(Target(f"{name}: % of the bound's gain", share, 0, at_least=True))
    return targets


def planning(count: int, *, in_racks: bool) -> tuple[Cluster, list[Target]]:
    """Each node runs 6 movable Jobs of one GPU. Whole nodes are asked for, alone and by a gang.

    Nothing makes the moved pods again, so their destinations stay held, which costs the most.
    """
    labels = ({_RACK: f"rack-{index // 16}"} for index in range(count))
    nodes = [node(f"node-{i}", cpu=64, gpus=8, labels=each) for i, each in enumerate(labels)]
    cluster = Cluster(nodes)
    for index, number in product(range(count), range(6)):
        (owner,) = cluster.add(job(name := f"small-{index}-{number}", 1))
        cluster.add(owned_by(owner, pod(name, node=f"node-{index}", gpus=1, annotations=_MOVABLE)))
    cluster.settle()
    cluster.run(600)  # in which the history records that each job has started
    cluster.longest_ms, idle = 0, cluster.run(600)
    members = min(16 if in_racks else 32, count // 8)
    declared = gang(task_group("workers", members, gpus=8)) | (_IN_ONE_RACK if in_racks else {})
    cluster.add(*pods("gang", members, app="gang", gpus=8, annotations=declared))
    cluster.add(*(pod(f"whole-{index}", gpus=8, cpu=index + 1) for index in range(count // 125)))
    spent = cluster.run(120)
    if cluster.count("pods bound") < members + count // 125:
        raise BenchError("Moves have not let the waiting work start.")
    name = f"Moving {(moves := cluster.count('moves'))} jobs on {count:,} nodes: ms a move"
    return cluster, [
        Target(name, spent / moves, 20),
        Target("Movable jobs, and no work waits: % of a core", idle / 600 / 10, 0.1),
    ]
