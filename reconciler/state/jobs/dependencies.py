"""What a job that is to start after others still waits for.

A name means the newest such job in the namespace, under any scheduler. One that has completed stays
met, even if it is then deleted. One that was deleted before the waiting job was created is missing.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from reconciler.model.dependencies import after_fault
from reconciler.model.workloads.base import Outcome, Workload
from reconciler.state.jobs.job import Job

_MOST_VISITED = 2000  # in the search for a circle

Find = Callable[[str, str], Job | Workload | None]
"""Given a namespace and NAME or KIND/NAME, the newest job there, of any scheduler."""


class Cause(Enum):
    """Why a dependency is not met, with the gravest cause first."""

    INVALID = auto()
    CIRCLE = auto()
    UNSUCCESSFUL = auto()
    MISSING = auto()
    UNFINISHED = auto()


class Unmet(NamedTuple):
    cause: Cause
    names: tuple[str, ...]  # of a circle: each in turn, from this job round to this job
    detail: str = ""  # the fault, or how the first has ended


def outcome_of(found: Job | Workload | None) -> Outcome | None:
    end = found and (found.end if isinstance(found, Job) else found.status.end)
    return end.outcome if end else None


def unmet(job: Job, find: Find) -> Unmet | None:
    if fault := after_fault(job.dependencies):
        return Unmet(Cause.INVALID, (), fault)
    left = {name: find(job.namespace, name) for name in job.dependencies if name not in job.met}
    if not left:
        return None
    if circle := _circle(job, find):
        return Unmet(Cause.CIRCLE, circle)
    if failed := {name: end for name, found in left.items() if (end := outcome_of(found))}:
        return Unmet(Cause.UNSUCCESSFUL, tuple(failed), next(iter(failed.values())))
    if missing := tuple(name for name, found in left.items() if found is None):
        return Unmet(Cause.MISSING, missing)
    return Unmet(Cause.UNFINISHED, tuple(left))


def _circle(job: Job, find: Find) -> tuple[str, ...]:
    reached_from, frontier = dict[Job, Job](), [job]
    while frontier and len(reached_from) < _MOST_VISITED and job not in reached_from:
        each = frontier.pop()
        for name in each.dependencies:
            found = None if name in each.met else find(job.namespace, name)
            if isinstance(found, Job) and found not in reached_from:
                reached_from[found] = each
                frontier.append(found)
    if job not in reached_from:
        return ()
    back = [job]
    while (earlier := reached_from[back[-1]]) is not job:
        back.append(earlier)
    return tuple(each.name for each in (job, *reversed(back)))
