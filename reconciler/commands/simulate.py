"""`reconciler simulate`: replay a trace through the scheduler, on virtual time."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.commands.output import as_data, duration, fail, table, warn
from reconciler.model.json import Json
from reconciler.model.resources import describe, parse_resources

if TYPE_CHECKING:
    from reconciler.simulation.traces import Trace

_DEFAULT_SERVERS = 4
_NAMED_JOBS = 20
_PROGRESS_SECONDS = 30  # between lines, where there is no terminal for a bar


class SummaryFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


def simulate(
    trace: Annotated[
        Path,
        typer.Argument(
            metavar="TRACE",
            help="What `record` or Slurm's `sacct -P` wrote, the .json of `history`, the "
            "scheduler's .log, or a .swf or .csv. Gzipped or not.",
        ),
    ],
    nodes: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|COUNT",
            help="What `kubectl get nodes -o yaml` prints. Or a number of nodes: of one CPU for "
            "SWF, and of 64 CPU, 512Gi and 8 GPUs otherwise.",
            show_default=f"a recording's own, MaxProcs for SWF, {_DEFAULT_SERVERS} otherwise",
        ),
    ] = None,
    node_groups: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Nodes that an autoscaler buys, with their prices."),
    ] = None,
    queues: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A queues.yaml, or its ConfigMap.")
    ] = None,
    calendar: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A calendar.yaml, on the trace's clock.")
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N.")] = None,
    no_limits: Annotated[
        bool, typer.Option("--no-limits", help="Hide the time limits from the scheduler.")
    ] = False,
    move_cost: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="The work that a job loses when it is moved, such as 90s or 5m. Jobs consent by "
            "their annotations in the trace, or by `moves: enabled` in --queues.",
        ),
    ] = "5m",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write a row for each job.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page of charts.")
    ] = None,
    output: Annotated[
        SummaryFormat, typer.Option("--output", "-o", help="The format of the summary.")
    ] = SummaryFormat.TABLE,
) -> None:
    """Replay a trace of jobs through the scheduler, with no cluster, and say how they fared.

    Where the trace has real starts, what happened stands beside what we would have done.
    """
    # Imported here, so that the other commands start without NumPy.
    from reconciler.garbage import tune_collector
    from reconciler.settings import BadSettings, read_settings
    from reconciler.simulation.calendar import outside
    from reconciler.simulation.comparison import compare
    from reconciler.simulation.jobs import BadInput
    from reconciler.simulation.manifests import read_calendar, read_queues
    from reconciler.simulation.nodes import read_node_groups
    from reconciler.simulation.replay import replay
    from reconciler.simulation.report import render
    from reconciler.simulation.summary import summarise, write_rows
    from reconciler.simulation.traces import read_trace

    lost_seconds = _seconds_of(move_cost)
    _check_outputs(
        [out, report], [trace, queues, calendar, node_groups, Path(nodes) if nodes else None]
    )
    try:
        tuning = read_settings()
        config, warnings = read_queues(queues) if queues else (None, [])
        workload = read_trace(trace, jobs)
        groups = read_node_groups(node_groups) if node_groups else []
        cluster = _nodes(nodes, trace, workload) if nodes or not groups else []
        recording = workload.recording
        warnings += (f"{trace}: {each}" for each in workload.warnings)
        if queues and recording and recording.is_anonymous:
            warnings.append(f"{trace} is anonymized, so only its own names can match {queues}")
        _, windows, remarks = read_calendar(calendar) if calendar else (None, (), [])
        for each in (*warnings, *remarks, *outside(windows, workload.jobs)):
            warn(each)
        tune_collector()
        with _progress_bar() as progress:
            replayed = replay(
                workload.jobs,
                cluster,
                config,
                limits=not no_limits,
                move_cost=lost_seconds,
                tuning=tuning,
                calendar=windows,
                groups=groups,
                node_changes=recording.node_changes if recording and not (nodes or groups) else (),
                namespaces=recording.namespaces if recording else (),
                progress=progress,
            )
    except (BadInput, BadSettings) as error:
        fail(error)
    replayed.skipped = sorted(workload.skipped + replayed.skipped, key=lambda row: row.line or 0)
    summary = summarise(replayed)
    summary["comparison"] = compare(workload, replayed)
    if not (groups or replayed.supply) and (closed := len(cluster) - replayed.nodes):
        warn(f"{closed} of {len(cluster)} nodes are cordoned or tainted, and take no job")
    _name_jobs(trace, summary["skipped"], "is skipped")
    _name_jobs(trace, summary["neverStarted"], "never started")
    if not replayed.results:
        fail(f"{trace}: it has no job that can run")
    typer.echo(_as_table(summary) if output is SummaryFormat.TABLE else as_data(summary, output))
    try:
        if out:
            with out.open("w", encoding="utf-8", newline="") as file:
                write_rows(replayed.results, file)
        if report:
            report.write_text(render(trace.name, replayed, summary), encoding="utf-8")
    except OSError as error:
        fail(error)
    if not (replayed.faults or any(each.start is not None for each in replayed.results)):
        fail(f"{trace}: no job started; check that --queues and --nodes are meant for this trace")
    if replayed.faults:
        fail(
            f"the scheduler met {replayed.faults.total()} fault(s) of its own, so these figures "
            f"may be wrong. Please report the first:\n{next(iter(replayed.faults))}"
        )


def _seconds_of(move_cost: str) -> float:
    from reconciler.model.time_limit import parse_time_limit

    try:
        return 0 if move_cost.strip() in ("0", "0s", "0m") else parse_time_limit(move_cost)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--move-cost") from error


def _check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Fail if an output cannot be written, before a replay that can take minutes."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            fail(f"{path} is given twice, and would be overwritten; choose another name")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            fail(f"cannot write {path}; name a file in a folder that exists and is writable")
        taken.add(path.resolve())


def _nodes(given: str | None, path: Path, trace: "Trace") -> list[Json]:
    from reconciler.simulation.nodes import GPU_SERVER, PROCESSOR, equal_nodes, read_nodes

    if given and not (given.isdecimal() and len(given) < 20):
        return read_nodes(Path(given))
    if given:
        return equal_nodes(int(given), PROCESSOR if trace.format == "swf" else GPU_SERVER)
    if trace.recording:
        return trace.recording.nodes
    if trace.format != "swf":
        size = describe(parse_resources(GPU_SERVER))
        warn(f"with no --nodes, the cluster is {_DEFAULT_SERVERS} nodes of {size}")
        return equal_nodes(_DEFAULT_SERVERS, GPU_SERVER)
    if not trace.processors:
        fail(f"{path}: its header has no `; MaxProcs: N`; give the cluster's size with --nodes")
    return equal_nodes(trace.processors, PROCESSOR)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    if not sys.stderr.isatty():
        yield _progress_lines()
        return
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("Jobs", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _progress_lines() -> Callable[[int, int], None]:
    began = last = time.monotonic()

    def say(done: int, total: int) -> None:
        nonlocal last
        if (now := time.monotonic()) - last >= _PROGRESS_SECONDS:
            last = now
            typer.echo(f"{done:,} of {total:,} jobs replayed in {duration(now - began)}", err=True)

    return say


def _name_jobs(trace: Path, jobs: list[Json], fate: str) -> None:
    for job in jobs[:_NAMED_JOBS]:
        warn(f"{trace}: line {job['line']}: job {job['id']} {fate}: {job['reason']}")
    if len(jobs) > _NAMED_JOBS:
        warn(f"and {len(jobs) - _NAMED_JOBS:,} more; `-o json` names them all")


def _as_table(summary: Json) -> str:
    from reconciler.simulation.summary import FIGURES, headline, show

    groups = [("all", summary), *summary["queues"].items()]
    rows = [[queue, *(show(name, each[name]) for name in FIGURES)] for queue, each in groups]
    header = ["QUEUE", *(figure.column for figure in FIGURES.values())]
    parts = [headline(summary), table([header, *rows])]
    if summary["comparison"]:
        parts += _comparison_parts(summary["comparison"], summary["resource"])
    return "\n\n".join(parts)


def _comparison_parts(comparison: Json, resource: str) -> Iterator[str]:
    from reconciler.simulation.comparison import WAITS, verdict

    def waits(title: str, groups: Json) -> str:
        def both(each: Json, name: str) -> str:
            return " -> ".join(duration(each[side][name]) for side in ("real", "replayed"))

        rows = (
            [group, f"{each['jobs']:,}", *(both(each, name) for name in WAITS)]
            for group, each in groups.items()
        )
        return table([[title, "JOBS", *(each.upper() for each in WAITS.values())], *rows])

    yield "\n".join(["What happened -> what we would have done", *verdict(comparison)])
    if comparison["jobs"]:
        yield waits("QUEUE", {"all": comparison} | comparison["queues"])
        yield waits(f"SIZE ({resource})", comparison["sizes"])
    for key, title in (("refused", "WOULD BE REFUSED"), ("cutShort", "WOULD BE CUT SHORT")):
        if jobs := comparison[key]:
            rows = [[job["id"], str(job["line"]), job["reason"]] for job in jobs[:_NAMED_JOBS]]
            more = len(jobs) - len(rows)
            rest = f"\nand {more:,} more; `-o json` names them all" if more else ""
            yield table([[title, "LINE", "REASON"], *rows]) + rest
    notes = (
        fill(each, 100, initial_indent="- ", subsequent_indent="  ")
        for each in comparison["unknowns"]
    )
    yield "\n".join(["What a replay cannot know:", *notes])
