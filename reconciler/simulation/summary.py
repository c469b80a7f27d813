"""The figures of a replay, and its rows."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, median
from typing import NamedTuple, TextIO

from reconciler.model.json import Json
from reconciler.sandbox.nodes import GPU
from reconciler.simulation.jobs import Job
from reconciler.simulation.replay import JobResult, Replayed

SLOWDOWN_BOUND_SECONDS = 10
LARGE_SHARE = 0.25


class Figure(NamedTuple):
    column: str
    title: str
    format: str = "{:,}"


FIGURES = {
    "jobs": Figure("JOBS", "Jobs"),
    "utilisation": Figure("UTILISATION", "Utilisation", "{:.1%}"),
    "meanBoundedSlowdown": Figure("SLOWDOWN", "Mean bounded slowdown", "{:,.1f}"),
    "meanWait": Figure("MEAN WAIT", "Mean wait", "{:,.0f}s"),
    "longestWait": Figure("LONGEST WAIT", "Longest wait", "{:,.0f}s"),
    "largeJobsMeanWait": Figure("LARGE JOBS' WAIT", "Large jobs' mean wait", "{:,.0f}s"),
    "gangsStartedInPart": Figure("IN PART", "Gangs started in part"),
    "preemptions": Figure("PREEMPTIONS", "Preemptions"),
    "moves": Figure("MOVES", "Moves"),
}


def summarise(replayed: Replayed) -> Json:
    results, (first, last) = replayed.results, span_of(replayed)
    resource = main_resource(replayed)
    offered = replayed.capacity.get(resource, 0) * (last - first)
    if replayed.supply is not None:
        offered = replayed.supply.offered(resource, first, last)

    def is_large(job: Job) -> bool:
        return any(
            job.members * amount >= LARGE_SHARE * replayed.capacity[name]
            for name, amount in job.requests.items()
        )

    def figures(group: Sequence[JobResult]) -> Json:
        ran = [each for each in group if each.start is not None and not each.job.was_running]
        used = sum(
            size_of(each.job, resource) * (end - start)
            for each in group
            for start, end in each.runs
        )
        return {
            "jobs": len(group),
            "utilisation": round(used / offered, 4) if offered else None,
            "meanBoundedSlowdown": _mean(
                _bounded_slowdown(each) for each in ran if not each.job.is_unfinished
            ),
            "meanWait": _mean(each.wait for each in ran),
            "longestWait": max((round(each.wait, 3) for each in ran), default=None),
            "largeJobsMeanWait": _mean(each.wait for each in ran if is_large(each.job)),
            "gangsStartedInPart": sum(each.started_in_part for each in group),
            "preemptions": sum(len(each.preempted) for each in group),
            "moves": sum(each.moves for each in group),
            "spread": _spread(ran),
            **_foresight(group),
        }

    return {
        "nodes": replayed.nodes,
        "resource": resource,
        "seconds": round(last - first, 3),
        **figures(results),
        "queues": {queue: figures(group) for queue, group in by_queue(results).items()},
        "nodeGroups": {
            name: {
                "nodesBought": each.bought,
                "nodeHours": round(each.hours, 3),
                "idleNodeHours": round(each.idle_hours, 3),
                "cost": round(each.cost, 2),
            }
            for name, each in replayed.bills.items()
        },
        "skipped": [each._asdict() for each in replayed.skipped],
        "neverStarted": [
            {"id": each.job.id, "line": each.job.line, "reason": each.why_not}
            for each in results
            if each.start is None
        ],
        "engineFaults": replayed.faults.total(),
    }


def _spread(results: Sequence[JobResult]) -> Json:
    """Return how many domains the gangs took at each level, if they took several nodes."""
    counts = defaultdict(list)
    for each in results:
        for label, domains in each.spread.items() if len(set(each.nodes)) > 1 else ():
            counts[label].append(domains)
    return {
        label: {"gangs": len(each), "inOne": each.count(1), "meanDomains": _mean(each)}
        for label, each in counts.items()
    }


def _foresight(results: Sequence[JobResult]) -> Json:
    """Return how well promises were kept and starts were estimated.

    A job that starts at once has an estimate that cannot be wrong, so it is left out.
    """
    starts = [(each, math.inf if not each.runs else each.runs[0][0]) for each in results]
    kept = [start <= each.starts_by for each, start in starts if each.starts_by is not None]
    waited = [(each, start) for each, start in starts if each.job.submit + 1 <= start < math.inf]
    errors = [abs(start - each.estimate) for each, start in waited if each.estimate is not None]
    return {
        "promises": len(kept),
        "brokenPromises": kept.count(False),
        "jobsThatWaited": len(waited),
        "estimates": len(errors),
        "meanEstimateError": _mean(errors),
        "medianEstimateError": round(median(errors), 3) if errors else None,
    }


def show(name: str, figure: float | None) -> str:
    """Format one of `FIGURES` for people."""
    return "-" if figure is None else FIGURES[name].format.format(figure)


def headline(summary: Json) -> str:
    skipped, never = len(summary["skipped"]), len(summary["neverStarted"])
    unit, units = (86_400, "days") if summary["seconds"] >= 86_400 else (3600, "hours")
    errors = (
        f", off by {summary['medianEstimateError']:,.0f}s at the median and "
        f"{summary['meanEstimateError']:,.0f}s on average"
        if summary["estimates"]
        else ""
    )
    spreads = (
        f"\n{each['inOne']:,} of {each['gangs']:,} gang(s) on several nodes lay in one {label}, "
        f"and the mean was {each['meanDomains']:.2f}."
        for label, each in summary["spread"].items()
    )
    bills = (
        f"\nNode group {name} bought {each['nodesBought']:,} node(s) for {each['nodeHours']:,.1f} "
        f"node-hours, {each['idleNodeHours']:,.1f} of them idle, and cost {each['cost']:,.2f}."
        for name, each in summary["nodeGroups"].items()
    )
    return (
        f"{summary['jobs'] - never:,} job(s) ran on {summary['nodes']:,} node(s) in "
        f"{summary['seconds'] / unit:,.1f} {units}; {skipped:,} skipped, {never:,} never started. "
        f"Utilisation is of {summary['resource']}.\n"
        f"{summary['estimates']:,} of the {summary['jobsThatWaited']:,} that waited had an "
        f"expected start{errors}. "
        f"{summary['brokenPromises']:,} of {summary['promises']:,} promised start(s) were missed."
    ) + "".join((*spreads, *bills))


def span_of(replayed: Replayed) -> tuple[float, float]:
    """Return the times of the first submission and the last end."""
    first = replayed.results[0].job.submit if replayed.results else 0
    return first, max((end for each in replayed.results for _, end in each.runs), default=first)


def main_resource(replayed: Replayed) -> str:
    return GPU if any(GPU in each.job.requests for each in replayed.results) else "cpu"


def size_of(job: Job, resource: str) -> int:
    return job.members * job.requests.get(resource, 0)


def by_queue(results: Iterable[JobResult]) -> dict[str, list[JobResult]]:
    groups = defaultdict(list)
    for each in results:
        groups[each.queue].append(each)
    return dict(sorted(groups.items()))


def write_rows(results: Iterable[JobResult], file: TextIO) -> None:
    rows = csv.writer(file, lineterminator="\n")
    rows.writerow(["id", "submit", "start", "end", "estimate", "nodes"])
    for each in results:
        times = map(_plain, (each.job.submit, each.start, each.end, each.estimate))
        rows.writerow([_as_text(each.job.id), *times, _as_text(" ".join(each.nodes))])


def _bounded_slowdown(result: JobResult) -> float:
    start, end = result.runs[-1]
    return max(1, (end - result.job.submit) / max(end - start, SLOWDOWN_BOUND_SECONDS))


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return round(fmean(listed), 3) if listed else None


def _plain(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.3f}".rstrip("0").removesuffix(".")


def _as_text(cell: str) -> str:
    """Return the cell, quoted if a spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
