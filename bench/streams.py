"""Random streams of GPU gangs on a nearly full cluster, beside first-fit with no reservation."""

import random
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from statistics import mean

from bench import baselines
from bench.report import Target, figure, table
from reconciler.kube.api import Json
from reconciler.model.resources import parse_resources
from reconciler.sandbox.nodes import GPU
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import GPU_SERVER, equal_nodes
from reconciler.simulation.replay import replay
from reconciler.simulation.summary import summarise
from tests.support.queues import queue, queues_yaml

NODES, SERVER_GPUS, LOAD, JOBS = 16, 8, 0.95, 200
FIRST_FIT, POLICIES = "first-fit", ("fifo", "responsive")
# Most jobs are small and most GPU time goes to large ones, as in the public traces.
_WEIGHT_OF_SIZE = {1: 30, 2: 15, 4: 15, 8: 15, 16: 10, 32: 8, 64: 5, 96: 2}
_RUN_SECONDS, _USERS = (10, 60), 8
_FIGURES = {"meanWait": "Mean wait, s", "largeJobsMeanWait": "Large jobs' mean wait, s"}


def stream(seed: int) -> list[Job]:
    """Each job's limit is from one to two times its run."""
    chance = random.Random(seed)
    sizes = chance.choices(list(_WEIGHT_OF_SIZE), list(_WEIGHT_OF_SIZE.values()), k=JOBS)
    runs = [chance.randint(*_RUN_SECONDS) for _ in sizes]
    span = sum(gpus * run for gpus, run in zip(sizes, runs, strict=True))
    span /= LOAD * NODES * SERVER_GPUS
    submits = sorted(round(chance.uniform(0, span)) for _ in sizes)
    jobs = []
    for number, (gpus, run, submit) in enumerate(zip(sizes, runs, submits, strict=True)):
        each, limit = min(gpus, SERVER_GPUS), round(run * chance.uniform(1, 2)) + 1
        requests, user = parse_resources({GPU: str(each)}), f"user-{chance.randrange(_USERS)}"
        jobs.append(Job(str(number), submit, run, gpus // each, requests, limit, user))
    return jobs


def measure(seeds: int) -> dict[str, list[Json]]:
    runs = list(product((FIRST_FIT, *POLICIES), range(seeds)))
    summaries: dict[str, list[Json]] = {}
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for (policy, _), summary in zip(runs, pool.map(_replay, runs), strict=True):
            summaries.setdefault(policy, []).append(summary)
    return summaries


def _replay(run: tuple[str, int]) -> Json:
    (policy, seed), nodes = run, equal_nodes(NODES, GPU_SERVER)
    if policy == FIRST_FIT:
        return summarise(baselines.first_fit(stream(seed), nodes))
    queues = queues_yaml(queue("default", properties={"application.sort.policy": policy}))
    return summarise(replay(stream(seed), nodes, queues))


def report(summaries: dict[str, list[Json]]) -> tuple[str, list[Target]]:
    means = {
        policy: {key: mean(each[key] for each in its) for key in _FIGURES}
        for policy, its in summaries.items()
    }
    rows = [(policy, *map(figure, its.values())) for policy, its in means.items()]
    targets = [
        Target(f"streams, responsive: {key}", means["responsive"][key], means[FIRST_FIT][key])
        for key in _FIGURES
    ]
    return table(("Random streams", *_FIGURES.values()), rows), targets


def violations(summaries: dict[str, list[Json]]) -> Iterator[str]:
    for policy, its in summaries.items():
        for (seed, summary), key in product(enumerate(its), baselines.MUST_BE_NONE):
            if summary[key]:
                yield f"stream {seed}, {policy}: {key} is {summary[key]}"
