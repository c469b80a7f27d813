"""Whose running time a pod's limit counts, and when that limit is reached.

A pod carries its limit, and the time that was on its clock when it was bound. So its end can be
read from the pod, and a clock is needed only to work out what is left for the next pod.

A sweep's tasks have their clocks only on their pods. So if its owner suspends it and the scheduler
then restarts, they have their whole limit again.
"""

from collections.abc import Hashable

from reconciler.model.pod import Pod
from reconciler.model.workloads.batch import COMPLETION_INDEX
from reconciler.state.applications import Application
from reconciler.state.jobs.identity import SPARK
from reconciler.state.jobs.job import Job, JobClock


def is_task(job: Job, app: Application) -> bool:
    """Return whether the job's pods in that application are the separate tasks of a sweep."""
    return job.is_sweep and not app.is_gang


def has_one_clock(job: Job, app: Application) -> bool:
    whole = job.is_batch or job.kind == SPARK or bool(job.origin.part)
    return app.is_gang or (whole and not job.is_sweep)


def spent(job: Job, app: Application, pod: Pod, limit: int, now: float) -> int:
    """Return the seconds that are on the clock of a pod which is about to be bound."""
    clock = job.clocks.get(_key(job, app, pod, limit)) if job.clocks else None
    if clock is None:
        return job.record.spent.get(limit, 0) if job.record else 0
    return max(int((now if clock.pods else clock.stopped) - clock.began), 0)


def to_record(job: Job) -> dict[int, int] | None:
    """Return the spent seconds to store in the job's record, or None if that is up to date.

    They are stored while the job is suspended, since it then has no pods to carry them.
    """
    wanted = recorded = job.record.spent if job.record else {}
    if job.is_suspended and job.clocks:
        stopped = ((key, each) for key, each in job.clocks.items() if not each.pods)
        shared = ((key, each) for key, each in stopped if isinstance(key, int))
        wanted = recorded | {limit: max(int(c.stopped - c.began), 0) for limit, c in shared}
    elif recorded and job.running:
        wanted = {}
    return None if wanted == recorded else wanted


def limit_of(job: Job, pod: Pod) -> int | None:
    """Return a bound pod's limit, with its extension. The kubelet's own deadline is apart."""
    own, shared = pod.ours.time_limit, None if pod.permanent else job.time_limit
    limit = min(own, shared) if own and shared else own or shared
    return limit and limit + job.extension


def ends_at(job: Job, pod: Pod) -> float | None:
    """Return when a bound pod reaches the limit that we enforce."""
    work, limit = pod.ours, limit_of(job, pod)
    return (work.bound_at or pod.created) - work.spent + limit if limit else None


def count(job: Job, app: Application, pod: Pod, sign: int, now: float) -> None:
    """Start (1) or stop (-1) a bound pod's part in its clock. With 0, it had stopped by `now`."""
    work = pod.ours
    if not work.recorded_limit or not (key := _key(job, app, pod, work.recorded_limit)):
        return
    clocks, began = job.clocks or {}, (work.bound_at or pod.created) - work.spent
    clock = clocks.get(key) or JobClock(began)
    if sign > 0:
        clock.began = min(clock.began, began) if clock.pods else began
    clock.pods = max(clock.pods + sign, 0)
    if clock.pods:
        clocks[key] = clock
    elif _carries_over(job, app, pod, now):
        clocks[key] = clock if now < clock.stopped else JobClock(began, 0, now)
    elif sign:
        clocks.pop(key, None)
    job.clocks = clocks or None


def has_run_out(job: Job, app: Application, pod: Pod, limit: int, now: float) -> bool:
    """Return whether a waiting pod would join pods that are past their limit, and yet to stop."""
    clock = job.clocks.get(_key(job, app, pod, limit)) if job.clocks else None
    return bool(clock and clock.pods and now >= clock.began + limit + job.extension)


def _carries_over(job: Job, app: Application, last: Pod, now: float) -> bool:
    """Return whether the job's next pod gets only what the last one left of the limit.

    What we preempted may have to do its work again, and a service's next pod is new work, so those
    start afresh. A gang that has stalled does not, since its owner can make it stall.
    """
    requeue = job.last_requeue
    is_preempted = requeue and requeue.reason != "Stalled" and job.was_taken(last)
    is_done = last.phase == "Succeeded" and is_task(job, app)
    is_left = now < (ends_at(job, last) or now)
    return job.is_batch and is_left and not (is_done or is_preempted)


def _key(job: Job, app: Application, pod: Pod, limit: int) -> Hashable:
    """Return the key of the clock that the pod shares, if it shares one.

    Roles with different limits have different clocks, or a short last stage would get no time.
    """
    if has_one_clock(job, app):
        return limit if job.is_batch else (limit, app.key)
    index = pod.labels.get(COMPLETION_INDEX) if job.is_sweep else None
    return index and (limit, index)
