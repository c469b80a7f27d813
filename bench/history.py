"""What the history costs in CPU time and writes, with no API server.

Some jobs really run, on virtual time, and copies of their stories then fill the history.
"""

import asyncio
import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch
from uuid import uuid4

import anyio
import typer
from aiohttp.test_utils import TestServer
from msgspec import structs

from bench.report import Target, figure, progress, save, table
from reconciler.controllers.jobs.history import Historian
from reconciler.garbage import tune_collector
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.model.history import encode_story
from reconciler.quiet import without_logs
from reconciler.settings import Settings
from reconciler.state.history.archive import row_of
from reconciler.state.history.history import History
from reconciler.state.journal import Journal
from reconciler.web.app import web_app
from reconciler.web.metrics import Metrics
from reconciler.web.site import Site
from tests.support.commands import reconciler
from tests.support.manifests import gang, pod, pods, task_group
from tests.support.queues import submitted_by
from tests.support.world import World

Steps = dict[str, list[float]]  # CPU seconds of each call

_MEMBERS = 4
_HANDLERS = ("_pod_changed", "_job_changed", "_job_removed", "_wait_changed")


def run(
    jobs: Annotated[int, typer.Option(min=1, help="In the history.")] = 20_000,
    burst: Annotated[int, typer.Option(min=8, help="Pods that then end at once.")] = 2000,
    out: Annotated[Path, typer.Option(dir_okay=False)] = Path("build/bench/history.json"),
) -> None:
    """Measure `history` with so many jobs in it, and what keeping it costs the leader."""
    tune_collector()
    with without_logs(), _timed() as steps:
        world = World()
        figures = _run_gangs(world, steps, burst // 8)
        _fill(world, jobs)
        steps.clear()
        world.restart()
        figures["Reading it at a start, ms"] = 1000 * sum(steps["put"])
        figures["Stored, KiB"] = sum(len(str(each)) for each in world.all(CONFIG_MAPS)) * 3 / 4096
        targets = list(_run_burst(world, steps, burst, figures))
        targets += anyio.run(_ask, world, jobs)
    rows = [(name, figure(value)) for name, value in figures.items()]
    print(save(out, [table(("Figure", "Measured"), rows)], targets, figures=figures))


@contextmanager
def _timed() -> Iterator[Steps]:
    steps: Steps = defaultdict(list)

    def timed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            began = time.thread_time()
            result = method(*arguments)
            steps[name].append(time.thread_time() - began)
            return result

        return call

    methods = [(History, name) for name in _HANDLERS]
    methods += [(Historian, name) for name in ("put", "reconcile", "answered", "begin_term")]
    with ExitStack() as stack:
        for owner, name in methods:
            stack.enter_context(patch.object(owner, name, timed(name, getattr(owner, name))))
        yield steps


def _run_gangs(world: World, steps: Steps, count: int) -> dict[str, float]:
    """Half of them have to wait."""
    world.add_nodes(
        count * _MEMBERS // 2, cpu=64, gpus=8, labels={"nvidia.com/gpu.product": "H100"}
    )
    size = {"cpu": 32, "memory": "16Gi", "gpus": 8}
    fields = {"run_seconds": 60, "nodeSelector": {"nvidia.com/gpu.product": "H100"}, **size}
    began = time.thread_time()
    for number in range(count):
        marks = gang(task_group("workers", _MEMBERS, **size)) | submitted_by(
            f"u{number % 40}", "ml"
        )
        world.add(
            *pods(f"train-{number}", _MEMBERS, app=f"t-{number}", annotations=marks, **fields)
        )
    world.advance(150)
    whole, own = time.thread_time() - began, sum(map(sum, steps.values()))
    return {
        "For each pod of a gang of 4, µs": 1e6 * own / count / _MEMBERS,
        "That, in % of the engine's and the store's": 100 * own / whole,
    }


def _fill(world: World, jobs: int) -> None:
    archive = world.engine.replica.history.archive
    stories = [row.story for row in archive.rows.values()]
    for number, story in enumerate(islice(cycle(stories), max(jobs - len(stories), 0)), 1):
        submit = story.submit - timedelta(seconds=number)
        copy = structs.replace(story, name=f"copy-{number}", uid=str(uuid4()), submit=submit)
        archive.add(row_of(copy, encode_story(copy)))
    world.add(pod("last", run_seconds=1))
    world.advance(180)


def _run_burst(
    world: World, steps: Steps, count: int, figures: dict[str, float]
) -> Iterator[Target]:
    steps.clear()
    seen = len(world.history)
    world.add(*pods("lone", count, cpu="100m", run_seconds=20))
    world.advance(60)
    figures["For each lone pod, µs"] = 1e6 * sum(map(sum, steps.values())) / count
    figures["Of that, on a standby too, µs"] = (
        1e6 * sum(sum(steps[name]) for name in ("put", *_HANDLERS[:3])) / count
    )
    changes = zip(world.times[seen:], world.history[seen:], strict=True)
    writes = [at for at, (_, _, obj) in changes if "-history-" in obj["metadata"]["name"]]
    least = min((later - earlier for earlier, later in pairwise(writes)), default=60)
    yield Target("Writes a second, at most", 1 / least, 1)
    longest = max(max(each, default=0) for each in steps.values())
    yield Target("The longest step of keeping it, ms of CPU", 1000 * longest, 100)


async def _ask(world: World, jobs: int) -> list[Target]:
    replica, targets = world.engine.replica, []
    replica.ready = True
    site = Site(replica, Journal(replica, lambda: world.now), Settings(), clock=lambda: world.now)
    async with TestServer(web_app(site, Metrics(site), None)) as server:
        for form in ("table", "csv", "json"):
            options = "-A", "--since", "2000-01-01", "-o", form, "--url", str(server.make_url(""))
            turns, began = [0.0], _cpu_seconds()
            with patch.object(asyncio.Handle, "_run", _timed_turn(turns)):
                ran = await reconciler("history", *options)
            seconds, lines = _cpu_seconds() - began, ran.out.count("\n")
            progress(f"history -o {form}: {lines:,} lines, {sum(turns):.2f} s of the leader's CPU")
            if ran.code or lines < jobs:
                raise RuntimeError(f"`history -o {form}` has printed too little:\n{ran.err}")
            targets += [
                Target(f"history -o {form}: s of CPU, on both sides", seconds, 2),
                Target(f"history -o {form}: the leader's longest turn, ms", 1000 * max(turns), 100),
            ]
    return targets


def _timed_turn(turns: list[float]) -> Callable[[asyncio.Handle], None]:
    run_handle = asyncio.Handle._run

    def run(handle: asyncio.Handle) -> None:
        began = time.thread_time()
        run_handle(handle)
        turns.append(time.thread_time() - began)

    return run


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
