"""Public logs replayed by the simulator, beside first-come-first-served and EASY backfilling."""

import csv
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from enum import StrEnum
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from bench import baselines, streams, windows
from bench.report import Target, figure, progress, save, table
from reconciler import garbage
from reconciler.kube.api import Json
from reconciler.model.resources import parse_resources
from reconciler.sandbox.nodes import GPU
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import GPU_SERVER, PROCESSOR, equal_nodes
from reconciler.simulation.replay import replay
from reconciler.simulation.summary import summarise
from reconciler.simulation.traces import read_trace
from tests.support.queues import queue, queues_yaml

KTH, PHILLY = "KTH-SP2.swf", "philly.csv"

_SERVER_GPUS = 8
_RESPONSIVE = queues_yaml(queue("default", properties={"application.sort.policy": "responsive"}))
_COLUMNS = {
    "meanBoundedSlowdown": "Mean bounded slowdown",
    "meanWait": "Mean wait, s",
    "largeJobsMeanWait": "Large jobs' mean wait, s",
    "longestWait": "Longest wait, s",
    "gangsStartedInPart": "Gangs started in part",
    "promises": "Promises",
    "brokenPromises": "Broken",
    "medianEstimateError": "Median error of estimates, s",
    "meanEstimateError": "Mean error, s",
}


class Policy(StrEnum):
    FCFS = "first-come-first-served"
    EASY = "EASY"
    DEFAULT = "default"
    RESPONSIVE = "responsive"
    NO_LIMITS = "no-limits"
    WINDOWS = "windows"


_OF_LIMITS = (Policy.EASY, Policy.NO_LIMITS, Policy.WINDOWS)  # Philly has none


class Row(NamedTuple):
    log: str
    policy: Policy
    summary: Json
    cpu_seconds: float


class Bound(NamedTuple):
    most: float
    times: Policy | None = None  # that policy's figure on the same log


_TARGETS = {
    (KTH, Policy.DEFAULT): {
        "meanBoundedSlowdown": Bound(67),
        "largeJobsMeanWait": Bound(1, Policy.EASY),
        "longestWait": Bound(1.25, Policy.EASY),
    },
    (KTH, Policy.RESPONSIVE): {
        "meanBoundedSlowdown": Bound(49.8),
        "largeJobsMeanWait": Bound(1, Policy.EASY),
        "longestWait": Bound(1.25, Policy.EASY),
    },
    (KTH, Policy.NO_LIMITS): {
        "meanBoundedSlowdown": Bound(1, Policy.EASY),
        "longestWait": Bound(1, Policy.FCFS),
    },
    (PHILLY, Policy.DEFAULT): {
        "meanBoundedSlowdown": Bound(250),
        "largeJobsMeanWait": Bound(1.2, Policy.FCFS),
        "longestWait": Bound(1.4, Policy.FCFS),
    },
}
_LEAST_WITH_AN_ESTIMATE = {KTH: 99, PHILLY: 90}  # percent of the jobs that waited


def measure(logs: Sequence[Path], policies: Sequence[Policy], most: int | None) -> Iterator[Row]:
    """They run on virtual time, so each core can take one. Philly's are the longest."""
    runs = [
        run for run in product(logs, policies) if run[0].name == KTH or run[1] not in _OF_LIMITS
    ]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        in_order = sorted(runs, key=lambda run: run[0].name != PHILLY)
        rows = {run: pool.submit(_replay, *run, most) for run in in_order}
        for path, policy in runs:
            yield rows[path, policy].result()
            progress(f"{path.name}, {policy}")


def _replay(path: Path, policy: Policy, most: int | None) -> Row:
    if path.name == PHILLY:
        jobs, nodes = read_philly(path)[:most], equal_nodes(56, GPU_SERVER)
    else:
        jobs, nodes = read_trace(path, most).jobs, equal_nodes(100, PROCESSOR)
    garbage.tune_collector()
    began, more = time.process_time(), {}
    if policy in (Policy.FCFS, Policy.EASY):
        replayed = baselines.replay(jobs, nodes, backfill=policy is Policy.EASY)
    elif policy is Policy.WINDOWS:
        replayed = replay(jobs, nodes, calendar=(window := windows.monthly(jobs),))
        more = windows.losses(replayed.results, window, len(nodes))
    else:
        queues = _RESPONSIVE if policy is Policy.RESPONSIVE else None
        replayed = replay(jobs, nodes, queues, limits=policy is not Policy.NO_LIMITS)
    return Row(path.name, policy, summarise(replayed) | more, time.process_time() - began)


def report(
    rows: Sequence[Row], of_streams: dict[str, list[Json]], path: Path, *, whole: bool
) -> str:
    cells = [
        (
            row.log,
            row.policy,
            *("" if row.summary[key] is None else figure(row.summary[key]) for key in _COLUMNS),
            figure(row.cpu_seconds),
        )
        for row in rows
    ]
    targets = list(_targets(rows)) if whole else []
    head = ("Log", "Policy", *_COLUMNS.values(), "CPU, s")
    tables = [table(head, cells)]
    if of_streams:
        stream_table, stream_targets = streams.report(of_streams)
        tables, targets = [*tables, stream_table], targets + stream_targets
    return save(path, tables, targets, rows=[row._asdict() for row in rows])


def _targets(rows: Sequence[Row]) -> Iterator[Target]:
    summaries = {(row.log, row.policy): row.summary for row in rows}
    for (log, policy), summary in summaries.items():
        for key, (most, times) in _TARGETS.get((log, policy), {}).items():
            if times is None or (log, times) in summaries:
                bound = most * (summaries[log, times][key] if times else 1)
                yield Target(f"{log}, {policy}: {key}", summary[key], bound)
        if policy is Policy.WINDOWS:
            name = f"{log}: processor-hours lost before windows, beside half of a cordon's"
            yield Target(name, summary["hoursLost"], summary["hoursLostToCordons"] / 2)
        if (log, policy) in _TARGETS:
            share = 100 * summary["estimates"] / summary["jobsThatWaited"]
            name = f"{log}, {policy}: % with an estimate"
            yield Target(name, share, _LEAST_WITH_AN_ESTIMATE[log], at_least=True)


def violations(rows: Sequence[Row]) -> list[str]:
    return [
        f"{row.log}, {row.policy}: {key} is {row.summary[key]}"
        for row in rows
        for key in (*baselines.MUST_BE_NONE, "jobsInWindows")
        if row.summary.get(key)
    ]


def read_philly(path: Path) -> list[Job]:
    """All teams share one queue, as they do under first-come-first-served."""
    jobs = []
    for number, row in enumerate(csv.DictReader(path.read_text("utf-8-sig").splitlines())):
        gpus = int(row["num_gpus"])
        each = gpus if gpus <= _SERVER_GPUS else math.gcd(gpus, _SERVER_GPUS)
        submit = datetime.fromisoformat(row["timestamp"] + "Z").timestamp()
        requests = parse_resources({GPU: str(each)})
        run, members = float(row["duration"]), gpus // each
        jobs.append(Job(str(number), submit, run, members, requests, user=row["cluster"]))
    return sorted(jobs, key=lambda job: job.submit)
