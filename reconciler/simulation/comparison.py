"""What really happened to a trace's jobs, beside what happens to them in the replay."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from reconciler.model.json import Json
from reconciler.model.time_limit import format_duration
from reconciler.simulation.jobs import Job, RealState
from reconciler.simulation.replay import JobResult, Replayed
from reconciler.simulation.summary import main_resource, size_of
from reconciler.simulation.traces import Trace

K = TypeVar("K", int, str)

FIELDS = {
    "jobs": "The jobs that are compared: those that started within the trace, and in the replay.",
    "real, replayed": "Their `meanWait`, `medianWait`, `p95Wait` and `longestWait`, in seconds "
    "from submission until a gang's last member was bound.",
    "sooner, later": "How many of them start over 10 s sooner or later in the replay.",
    "queues, sizes": "The same by the replay's queue, and by the GPUs of all a job's members, or "
    "its CPUs if no job has GPUs.",
    "refused": "Each job that really ran and that the replay does not start: its `id`, its `line` "
    "and the `reason`.",
    "cutShort": "Each job that a queue's time limit ends sooner than it really did.",
    "unfinished": "How many jobs were still running when the trace ended.",
    "alreadyRunning": "How many were running when it began. Their waits are not compared.",
    "neverRan": "How many waited until the trace ended or they were deleted, as `jobs`, and how "
    "many of those the replay starts, as `started`.",
    "startedAfterTheEnd": "How many of the compared jobs still wait in the replay when the trace "
    "ends. Their waits may be too short, since no more work arrives.",
    "unknowns": "What the replay cannot know, in sentences.",
}
"""The fields under `comparison` in the summary of a trace that has real starts."""

WAITS = {
    "meanWait": "Mean wait",
    "medianWait": "Median",
    "p95Wait": "95th percentile",
    "longestWait": "Longest",
}

_SAME_SECONDS = 10
_OF_EVERY_TRACE = (
    "Each job comes when it really did and runs as long as it really did, whatever its wait, its "
    "nodes and its neighbours. People and pipelines would have reacted to other waits.",
    "A run that was really preempted or that failed counts as a job of that length. A run that the "
    "replay preempts starts again from nothing.",
    "Volumes, DRA devices, ResourceQuotas, disruption budgets and past usage are not in the trace.",
)
_OF_SLURM = (
    "Slurm's priorities, QOS limits, reservations, array throttles, GPU types, and which nodes a "
    "partition has, are not in the trace. Two members of a job may share a node."
)


def compare(trace: Trace, replayed: Replayed) -> Json | None:
    """Return the `FIELDS`, or None if the trace does not say when its jobs started."""
    everything = [*replayed.results, *replayed.oversized]
    really_ran = [each for each in everything if each.job.started is not None]
    if not really_ran:
        return None
    pairs, resource = compared(replayed), main_resource(replayed)
    sizes = _grouped(pairs, lambda each: size_class(each.job, resource))
    ends = (job.until for job in trace.jobs if job.is_unfinished and job.until)
    end = trace.recording.ended if trace.recording else max(ends, default=math.inf)
    return {
        **_both(pairs),
        "queues": {name: _both(each) for name, each in _grouped(pairs, lambda r: r.queue).items()},
        "sizes": {size_label(most): _both(each) for most, each in sizes.items()},
        "refused": [_named(each.job, each.why_not) for each in really_ran if each.start is None],
        "cutShort": [_named(each.job, why) for each in really_ran if (why := _cut_short(each))],
        "unfinished": sum(each.job.is_unfinished for each in really_ran),
        "alreadyRunning": sum(each.job.was_running for each in really_ran),
        "neverRan": {
            "jobs": len(replayed.never_ran),
            "started": sum(bool(each.runs) for each in replayed.never_ran),
        },
        "startedAfterTheEnd": sum((each.start or 0) > end for each in pairs),
        "unknowns": _unknowns(trace, replayed),
    }


def compared(replayed: Replayed) -> list[JobResult]:
    return [
        each
        for each in replayed.results
        if not (each.start is None or each.job.started is None or each.job.was_running)
    ]


def real_wait(job: Job) -> float:
    assert job.started is not None
    return max(job.started - job.submit, 0)


def size_class(job: Job, resource: str) -> int:
    """Return the power of two that the job's size is at most, or 0."""
    size = math.ceil(size_of(job, resource) / (1000 if resource == "cpu" else 1))
    return size and 1 << (size - 1).bit_length()


def size_label(most: int) -> str:
    return f"{most // 2 + 1} to {most}" if most > 2 else str(most)


def verdict(comparison: Json) -> list[str]:
    """Return the comparison in a few sentences."""
    real, ours, never = comparison["real"], comparison["replayed"], comparison["neverRan"]
    said = [
        comparison["jobs"]
        and f"{comparison['jobs']:,} job(s) really waited {real['meanWait']:,.0f}s on average, and "
        f"would have waited {ours['meanWait']:,.0f}s: {comparison['sooner']:,} start sooner, and "
        f"{comparison['later']:,} later.",
        f"{len(comparison['refused']):,} job(s) that really ran would be refused, and "
        f"{len(comparison['cutShort']):,} cut short.",
    ]
    apart = {
        "were running when the trace began, and are not compared": comparison["alreadyRunning"],
        "had not ended, so their run times are estimates": comparison["unfinished"],
        f"never really started, and the replay starts {never['started']:,} of them": never["jobs"],
        "would still wait at the trace's end, and may wait longer than is counted": comparison[
            "startedAfterTheEnd"
        ],
    }
    said += (f"{count:,} job(s) {what}." for what, count in apart.items() if count)
    return list(filter(None, said))


def _grouped(
    results: Iterable[JobResult], key: Callable[[JobResult], K]
) -> dict[K, list[JobResult]]:
    groups = defaultdict[K, list[JobResult]](list)
    for each in results:
        groups[key(each)].append(each)
    return {name: groups[name] for name in sorted(groups)}


def _both(results: Sequence[JobResult]) -> Json:
    real = np.array([real_wait(each.job) for each in results])
    ours = np.array([each.wait for each in results])
    return {
        "jobs": len(results),
        "real": _waits(real),
        "replayed": _waits(ours),
        "sooner": int((ours < real - _SAME_SECONDS).sum()),
        "later": int((ours > real + _SAME_SECONDS).sum()),
    }


def _waits(waits: np.ndarray) -> Json:
    if not len(waits):
        return dict.fromkeys(WAITS)
    figures = (waits.mean(), *np.percentile(waits, (50, 95, 100)))
    return {name: round(float(each), 3) for name, each in zip(WAITS, figures, strict=True)}


def _named(job: Job, reason: str | None) -> Json:
    return {"id": job.id, "line": job.line, "reason": reason}


def _cut_short(result: JobResult) -> str | None:
    if result.start is None or result.end is None:
        return None
    ran, needed = result.end - result.start, min(result.job.run, result.job.limit or math.inf)
    if ran >= needed - _SAME_SECONDS:
        return None
    return f"it ran {format_duration(needed)}, and is stopped after {format_duration(ran)}"


def _unknowns(trace: Trace, replayed: Replayed) -> list[str]:
    unknowns, recording = list(_OF_EVERY_TRACE), trace.recording
    if any(each.job.real_state is RealState.WAITING for each in replayed.never_ran):
        unknowns.append(
            "Jobs that were still waiting at the end take capacity in the replay, but their waits "
            "are not compared. A long backlog therefore makes what happened look better."
        )
    if trace.format == "sacct":
        unknowns.append(_OF_SLURM)
    if replayed.supply is None:
        unknowns.append("The nodes are the same throughout, whatever was really down or added.")
    else:
        unknowns.append(
            "Nodes come and go when they really did, though an autoscaler would have followed our "
            "decisions. A node that goes keeps its jobs until they end."
        )
    if recording and recording.unseen_seconds:
        unknowns.append(
            f"The recorder missed up to {format_duration(recording.unseen_seconds)}. A pod that "
            "was deleted in that time has an inexact end, or is missing."
        )
    return unknowns
