"""Why a job's state stops a waiting pod. Such a pod keeps no capacity and no reservation."""

import math
from collections.abc import Sequence
from itertools import islice

from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.model.wait_reasons import (
    DEPENDENCY,
    INVALID_TIME_LIMIT,
    JOB_ENDED,
    REQUEUED,
    SUSPENDED,
    TIME_LIMIT_REACHED,
    WAITING_FOR_OWNER,
)
from reconciler.model.workloads.batch import COMPLETION_INDEX
from reconciler.model.workloads.catalog import BY_TITLE
from reconciler.state.cache import Cache
from reconciler.state.jobs import clock
from reconciler.state.jobs.dependencies import Cause, Unmet
from reconciler.state.jobs.job import Job
from reconciler.state.reports import WaitReason

OWNER_SECONDS = 2.0  # by which the watch of a workload may lag behind that of its pods
_MOST_NAMED = 5


def stopped(cache: Cache, pod: Pod, now: float) -> WaitReason | None:
    """Return why the pod may not start, even as a member of a gang that has started."""
    if (job := cache.jobs.of_pod.get(pod.uid)) is None:
        return None
    if job.workload is not None and job.end is not None:
        detail = f"{job.kind} {job.name} is {job.end.outcome}, and gets no room"
        return WaitReason(JOB_ENDED, "Its job has ended", detail, False, exact=True)
    if job.is_suspended:
        detail = f"{job.kind} {job.name} gets no room until it is resumed"
        return WaitReason(SUSPENDED, "Its job is suspended", detail, False, exact=True)
    if job.is_being_requeued:
        detail = "its next pods start together, once the last of the old ones has stopped"
        return WaitReason(REQUEUED, "Its job is being requeued", detail, False, exact=True)
    if pod.owner is not None and pod.owner.kind == "Pod" and _has_lost_its_owner(cache, pod, now):
        detail = f"pod {pod.owner.name}, which made it, has ended or is being stopped"
        return WaitReason(JOB_ENDED, "Its job has ended", detail, False, exact=True)
    if job.clocks and _is_past_its_limit(cache, job, pod, now):
        detail = "it waits its turn as new work, once the pods before it have stopped"
        return WaitReason(
            TIME_LIMIT_REACHED, "Its job has reached its limit", detail, False, exact=True
        )
    return None


def obstacle(cache: Cache, pod: Pod, now: float) -> WaitReason | None:
    """Return why the pod's job keeps it from waiting for capacity."""
    jobs = cache.jobs
    if (job := jobs.of_pod.get(pod.uid)) is None:
        return None
    if wait := stopped(cache, pod, now):
        return wait
    if job.workload and (fault := job.workload.bad_time_limit):
        detail = f"{job.kind} {job.name}: {fault}"
        return WaitReason(INVALID_TIME_LIMIT, "Its time limit cannot be read", detail, exact=True)
    if jobs.unmet and (unmet := jobs.unmet.get(job)):
        return _dependency(unmet, job.namespace)
    if job.record and job.record.timed_out_tasks and is_a_timed_out_task(cache, job, pod):
        detail = "its task is not started again, and its Job ends when the others have"
        return WaitReason(
            TIME_LIMIT_REACHED, "Its task has reached its time limit", detail, exact=True
        )
    if now < awaits_owner_until(job):
        detail = f"{job.kind} {job.name} may say whose it is, and what it waits for"
        return WaitReason(WAITING_FOR_OWNER, "Its workload is not known yet", detail, False)
    return None


def awaits_owner_until(job: Job) -> float:
    adapter = None if job.workload else BY_TITLE.get(job.kind)
    return job.submitted + OWNER_SECONDS if adapter and not adapter.is_service else 0


def is_a_timed_out_task(cache: Cache, job: Job, pod: Pod) -> bool:
    """Return whether a sweep's waiting pod would rerun a task that has reached its limit.

    Tasks with no index are all alike, so the newest pods stand for those that timed out.
    """
    tasks = job.record.timed_out_tasks if job.record else ()
    if (index := pod.labels.get(COMPLETION_INDEX)) is not None:
        return index in tasks
    if not tasks or (batch_job := cache.batch_jobs.get(job.origin.uid)) is None:
        return False
    # From the newest on, so that most pods are told apart after a few steps.
    places = max(job.pending + job.running - batch_job.wanted + len(tasks), 0)
    younger = (p for p in reversed(job.pods.values()) if p.live and p.age_order > pod.age_order)
    return len(list(islice(younger, places))) < places


def _has_lost_its_owner(cache: Cache, pod: Pod, now: float) -> bool:
    """Return whether the pod that made this one is gone, has ended or is past its time limit.

    A pod that only launches others may well succeed before they start. A driver may not.
    """
    assert pod.owner is not None
    owner = cache.pods.get(pod.owner.uid)
    if owner is None or not owner.live:
        return owner is None or owner.phase != "Succeeded" or owner.is_head
    job = cache.jobs.of_pod.get(owner.uid) if owner.node else None
    return job is not None and now >= (clock.ends_at(job, owner) or math.inf)


def _is_past_its_limit(cache: Cache, job: Job, pod: Pod, now: float) -> bool:
    app = cache.apps.of_pod[pod.uid]
    limit = cache.timing.time_limit(pod, app)
    return limit is not None and clock.has_run_out(job, app, pod, limit, now)


def _dependency(unmet: Unmet, namespace: str) -> WaitReason:
    names, is_fault = _listed(unmet.names), True
    match unmet.cause:
        case Cause.INVALID:
            headline, detail = "Its dependencies cannot be read", unmet.detail
        case Cause.CIRCLE:
            headline, detail = "Its dependencies form a circle", _listed(unmet.names, " after ")
        case Cause.UNSUCCESSFUL:
            headline = "A job that it is to follow did not complete"
            detail = f"{unmet.names[0]} is {unmet.detail}. Run that again, or remove {keys.AFTER}"
        case Cause.MISSING:
            headline = "A job that it is to follow does not exist"
            detail = f"there is no job {names} in namespace {namespace}"
        case Cause.UNFINISHED:
            headline, detail, is_fault = (
                "It starts after other jobs",
                f"it waits for {names}",
                False,
            )
    return WaitReason(DEPENDENCY, headline, detail, is_fault, exact=True)


def _listed(names: Sequence[str], joint: str = ", ") -> str:
    shown = [*names[: _MOST_NAMED - 1], "…", names[-1]] if len(names) > _MOST_NAMED + 1 else names
    return joint.join(shown)
