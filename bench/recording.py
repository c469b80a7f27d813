"""How far a recording and its replay can be trusted, measured on a real control plane."""

import re
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Annotated

import anyio
import orjson
import typer

from bench.recorded_run import AUDIT_LOG, QUEUES, RECORDER, RECORDING, Scheduler, record_run
from bench.report import Target, figure, save, table
from reconciler.model.json import Json
from reconciler.simulation.comparison import compare
from reconciler.simulation.replay import replay
from reconciler.simulation.traces import Trace, read_trace

_POD_OF_JOB = re.compile(r"(job-\d+)(-[a-z0-9]{5})?")
_STOPPING_SECONDS = 2  # in which a Binding may come too late for the recorder's last line


def run(
    scheduler: Annotated[list[Scheduler] | None, typer.Option(help="Default: both.")] = None,
    minutes: Annotated[float, typer.Option(min=2)] = 30,
    seed: int = 1,
    again: Annotated[bool, typer.Option(help="Only judge the files of an earlier run.")] = False,
    out: Annotated[Path, typer.Option(dir_okay=False)] = Path("build/bench/record.json"),
) -> None:
    """Record a busy period under each scheduler, and hold it against the API server's audit log.

    Each has a control plane of its own, and they run side by side.
    """
    folders = {each: out.parent.absolute() / each.value for each in scheduler or Scheduler}

    async def record_all() -> None:
        async with anyio.create_task_group() as tasks:
            for each, folder in folders.items():
                tasks.start_soon(record_run, each, 60 * minutes, seed, folder)

    if not again:
        anyio.run(record_all)
    found = {each.value: _judge(folder) for each, folder in folders.items()}
    targets = [
        Target(f"{name}: {what}", figures[what], bound)
        for name, figures in found.items()
        for what, bound in (
            ("Starts missing", 0),
            ("Largest error of a start, s", 1),
            ("Requests that were refused or not a read", 0),
        )
    ]
    if ours := found.get(Scheduler.OURS):
        error = abs(ours["Replayed mean wait, s"] / ours["Real mean wait, s"] - 1)
        targets.append(Target("Error of our replayed mean wait, %", 100 * error, 10))
    names = next(iter(found.values()))
    rows = ([name, *(figure(each[name]) for each in found.values())] for name in names)
    print(save(out, [table(("", *found), rows)], targets, figures=found))


def _judge(folder: Path) -> dict[str, float]:
    trace = read_trace(folder / RECORDING)
    recording = trace.recording
    assert recording is not None
    events = list(map(orjson.loads, (folder / AUDIT_LOG).read_text().splitlines()))
    errors, missing = _start_errors(trace, events, recording.ended - _STOPPING_SECONDS)
    queues = (folder / QUEUES).read_text()
    replayed = replay(trace.jobs, recording.nodes, queues, node_changes=recording.node_changes)
    comparison = compare(trace, replayed)
    assert comparison is not None
    return {
        "Starts": len(errors),
        "Starts missing": missing,
        "Largest error of a start, s": max(errors),
        "Seconds unseen": recording.unseen_seconds,
        "Changes of nodes": len(recording.node_changes),
        "Requests that were refused or not a read": sum(map(_is_more_than_a_read, events)),
        "Real mean wait, s": comparison["real"]["meanWait"],
        "Replayed mean wait, s": comparison["replayed"]["meanWait"],
        "Jobs that start within 10 s of when they did, %": 100
        * (1 - (comparison["sooner"] + comparison["later"]) / comparison["jobs"]),
    }


def _start_errors(trace: Trace, events: list[Json], end: float) -> tuple[list[float], int]:
    """Return how far each start is from its Binding, and how many bound jobs have no start.

    A gang starts with its last Binding, and each task of a sweep with its own. A Binding lasts from
    when the server has the request until it has answered.
    """
    bindings = defaultdict[str, list[tuple[float, float]]](list)
    for each in events:
        pod = _POD_OF_JOB.fullmatch(each.get("objectRef", {}).get("name", ""))
        if pod and each.get("responseStatus", {}).get("code") == 201:
            began, ended = (
                datetime.fromisoformat(each[field]).timestamp()
                for field in ("requestReceivedTimestamp", "stageTimestamp")
            )
            bindings[pod[1]].append((began, ended))
    starts = defaultdict[str, list[float]](list)
    for job in trace.jobs:
        starts[job.id.split("/")[1]] += [] if job.started is None else [job.started]
    errors = []
    for name, times in starts.items():
        bound = sorted(bindings[name])
        for index, at in enumerate(sorted(times), -len(times)):
            # kube-scheduler may run a gang in parts, of which each ends in some Binding.
            own = [bound[index]] if len(times) in (1, len(bound)) else bound
            errors.append(min(max(began - at, at - ended, 0) for began, ended in own))
    members = {job.id.split("/")[1]: job.members for job in trace.jobs}
    in_time = {name: sum(began < end for began, _ in each) for name, each in bindings.items()}
    return errors, sum(
        n >= members.get(name, 1) and not starts[name] for name, n in in_time.items()
    )


def _is_more_than_a_read(event: Json) -> bool:
    if event["user"]["username"] != RECORDER:
        return False
    is_question = event.get("objectRef", {}).get("resource") == "selfsubjectaccessreviews"
    is_refused = event.get("responseStatus", {}).get("code") == 403
    return is_refused or not (is_question or event["verb"] in ("get", "list", "watch"))
