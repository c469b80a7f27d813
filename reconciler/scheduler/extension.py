"""Whether a running job's time limit can be extended."""

from typing import NamedTuple

from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.time_limit import LONGEST_SECONDS, format_duration
from reconciler.scheduler import windows
from reconciler.state.jobs import clock
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState


class Objection(NamedTuple):
    cause: str
    binds_operators: bool = True  # or else only the job's owner


def object_to(state: LeaderState, job: Job, seconds: int, now: float) -> Objection | None:
    """Return what stands in the way of giving the job so much more time."""
    bound = [pod for pod in job.live_pods() if pod.node] if job.end is None else []
    ends = {pod: end for pod in bound if (end := clock.ends_at(job, pod))}
    if not bound:
        return Objection(f"it is {job.state}, and only a job that runs can be extended")
    for pod in bound:
        end = ends.get(pod, 0) + seconds
        if pod.deadline and (pod not in ends or (pod.started or now) + pod.deadline < end):
            return Objection(f"pod {pod.name} has activeDeadlineSeconds, which cannot be raised")
    if not ends:
        return Objection("it has no time limit")
    if min(ends.values()) <= now:
        return Objection("it has reached its time limit")
    if job.extension + seconds > LONGEST_SECONDS // 2:
        return Objection(f"the most is {format_duration(LONGEST_SECONDS // 2)} in all")
    cause = (
        _past_the_maximum(state, job, list(ends), seconds)
        or _into_a_window(state, ends, seconds)
        or _in_the_way(state, ends, seconds)
    )
    return Objection(cause, binds_operators=False) if cause else None


def _past_the_maximum(state: LeaderState, job: Job, pods: list[Pod], seconds: int) -> str | None:
    for pod in pods:
        queue = state.cache.apps.of_pod[pod.uid].account.queue
        most, limit = queue.spec.properties.max_time_limit, clock.limit_of(job, pod) or 0
        if most and limit + seconds > most:
            return (
                f"its limit would be {format_duration(limit + seconds)}, and time-limit.max of "
                f"queue {queue.path} is {format_duration(most)}"
            )
    return None


def _into_a_window(state: LeaderState, ends: dict[Pod, float], seconds: int) -> str | None:
    cache = state.cache
    for opening, kept in sorted(windows.openings(state), key=lambda pair: pair[0].start):
        for pod, end in ends.items():
            app = cache.apps.of_pod[pod.uid]
            gone = end + cache.timing.grace_after_limit(pod, app, pod.own_limit or 1)
            reaches = (
                pod.node in kept.capacities and opening.start < gone + seconds and end < opening.end
            )
            if reaches and not kept.holder.is_for(app.account.queue):
                when = format_time(opening.start)
                return f"the window {opening.window.name} takes its nodes from {when}"
    return None


def _in_the_way(state: LeaderState, ends: dict[Pod, float], seconds: int) -> str | None:
    """Return the objection if the extension would break a promised start.

    A promise counts on the pods that end before it, and on no others.
    """
    cache, broken = state.cache, list[float]()
    for kept in state.reservations:
        if not kept.promised or kept.start is None:
            continue
        awaited = set(kept.awaited)
        for pod, end in ends.items():
            app = cache.apps.of_pod[pod.uid]
            shares = pod.node in kept.capacities or not set(kept.quotas).isdisjoint(
                app.account.quotas
            )
            gone = end + cache.timing.grace_after_limit(pod, app, pod.own_limit or 1)
            if (
                pod.uid in awaited or (shares and gone <= kept.start)
            ) and gone + seconds > kept.start:
                broken.append(kept.start)
    if not broken:
        return None
    return f"other work is promised a start in its room at {format_time(min(broken))}"
