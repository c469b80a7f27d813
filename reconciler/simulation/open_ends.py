"""How long the jobs run whose ends a trace does not have."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from reconciler.simulation.jobs import Job, RealState


def with_likely_runs(jobs: Sequence[Job]) -> list[Job]:
    """Return the jobs, each open one with the median run of similar jobs that ran for longer.

    Were it to run until the trace ends, a job that the replay starts early would block all behind
    it for that long. It still does if nothing like it has ended, as with a service.
    """
    if all(job.real_state is RealState.ENDED for job in jobs):
        return list(jobs)
    runs = defaultdict[Hashable, list[float]](list)
    for job in sorted(jobs, key=lambda job: job.run):
        for kind in _kinds(job) if job.real_state is RealState.ENDED else ():
            runs[kind].append(job.run)

    def likely(job: Job) -> Job:
        for similar in (runs[kind] for kind in _kinds(job)):
            if (shorter := bisect_right(similar, job.run)) < len(similar):
                run = similar[(shorter + len(similar)) // 2]
                return replace(job, likely_run=max(min(run, job.limit or run), job.run))
        return job

    return [job if job.until is None or job.was_running else likely(job) for job in jobs]


def _kinds(job: Job) -> tuple[Hashable, ...]:
    """Return what similar jobs have in common, the closest first."""
    owner = job.namespace, job.user
    sized = (owner, job.members, *sorted(job.requests.items()))
    return (sized,) if job.is_unfinished else (sized, owner)
