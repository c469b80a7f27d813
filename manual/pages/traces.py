from collections.abc import Iterator, Mapping

from manual.fields import model_sections
from manual.markdown import code, table
from manual.source import details
from reconciler.model import recording
from reconciler.simulation import comparison, sacct, traces

SUMMARY = {
    "nodes, resource, seconds": "The most nodes that take jobs, the resource that utilisation is "
    "of, and the time from the first submission to the last end.",
    "queues": "For each queue, the figures from `jobs` to `brokenPromises`.",
    "jobs": "Those that were replayed, but for those that never really started.",
    "utilisation": "The share of the cluster's GPUs, or of its CPUs if no job asks for GPUs, that "
    "running jobs held. Preempted runs count. With `--node-groups` it is of the largest cluster.",
    "meanBoundedSlowdown": "The mean of `max(1, (wait + run) / max(run, 10))`, over the jobs that "
    "had ended when the trace did.",
    "meanWait, longestWait": "Seconds from submission to the start of the run that was not "
    "preempted.",
    "largeJobsMeanWait": "Of the jobs that ask for a quarter or more of any of the cluster's "
    "resources.",
    "gangsStartedInPart": "Gangs of which some members were bound while others still waited.",
    "preemptions, moves": "Runs that were lost to a preemption, and to a move.",
    "spread": "By topology level, and by any label that a job names: the `gangs` that took several "
    "nodes, how many lay `inOne` domain, and their `meanDomains`.",
    "jobsThatWaited, estimates": "Jobs that waited a second or more, and how many of them had an "
    "expected start at submission.",
    "meanEstimateError, medianEstimateError": "How far those were from the first start, early or "
    "late.",
    "promises, brokenPromises": "Jobs that were ever promised a start, and those that started "
    "after the earliest promise, even if a higher priority excuses it.",
    "nodeGroups": "By group: `nodesBought`, `nodeHours` from order to removal, the `idleNodeHours` "
    "in which a node had no pod, and the `cost`.",
    "skipped, neverStarted": "Each such job's `id`, `line` and `reason`.",
    "engineFaults": "Bugs that the scheduler met.",
    "comparison": "See below. It is null if the trace has no real starts.",
}


def blocks() -> Iterator[str]:
    yield "# Traces and replays"
    yield (
        "What [`reconciler simulate`](commands.md#simulate) reads and prints. "
        "[Simulation](../concepts/simulation.md) explains the model."
    )
    yield "## The summary"
    yield _described("Field", SUMMARY)
    yield (
        "`--out` writes `id,submit,start,end,estimate,nodes` for each job. Times are seconds on "
        "the trace's clock, whose second 0 is 1970-01-01T00:00:00Z, and empty if unknown. "
        "`estimate` is the start that was expected at submission. `nodes` is in rank order."
    )
    yield "## The comparison"
    yield _described("Field of `comparison`", comparison.FIELDS)
    yield "## Slurm's sacct"
    yield f"```sh\n{sacct.COMMAND}\n```"
    yield details(sacct)
    yield _described("Column", sacct.COLUMNS)
    yield "## CSV and SWF"
    yield details(traces)
    yield _described("Column", traces.COLUMNS)
    yield "## A recording"
    yield details(recording)
    yield "A job's record is the history's [Story](stored.md#story). These are the other lines."
    lines = [recording.Heartbeat, *recording.ObjectRecord.__args__]
    yield from model_sections(lines, 3, every_field=True)


def _described(heading: str, fields: Mapping[str, str]) -> str:
    rows = ((code(*names.split(", ")), text) for names, text in fields.items())
    return table((heading, "Meaning"), rows)
