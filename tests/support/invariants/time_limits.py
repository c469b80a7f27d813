"""Whether a pod has reached a time limit, by what it, its workload and its queue say.

What the scheduler has written on the pod counts only where the history lacks the limit's source.
"""

import math

from tests.support.invariants.marks import is_marked_as_gang
from tests.support.invariants.pods import OURS, json_object, seconds

_INDEX = "batch.kubernetes.io/job-completion-index"
_ROUNDING_SECONDS = 1  # objects are dated in whole seconds


def may_be_stopped(world, pod, at):
    """Whether by that time it has reached its limit, or the batch job that it is a part of has."""
    is_part = pod.job.is_batch and not _is_task(pod)
    return has_run_out(world, pod, at) or (is_part and has_timed_out(world, pod.job))


def has_timed_out(world, job):
    """Whether some pod of the job has reached its limit."""
    now = world.time.latest[world.time.now]
    return any(has_run_out(world, pod, now) for pod in reversed(job.pods) if pod.node)


def has_run_out(world, pod, at):
    if (limit := limit_of(world, pod)) == math.inf:
        return False
    at = min(at, _seen_to_leave(world, pod))
    return (
        _seconds_run(world, [pod], at) >= limit
        or _seconds_run(world, _on_its_clock(world, pod), at) >= limit
    )


def limit_of(world, pod):
    """The least that the scheduler may take for the pod's limit, with its extensions."""
    job, configs = pod.job, [*pod.configs_when_bound, *filter(None, world.config.believable())]

    def of_queue(name):
        given = (seconds(each.inherited(pod.queue or "", name)) for each in configs)
        return min(filter(None, given), default=math.inf)

    asked = min(pod.lowest_limit, job.workload.lowest_limit if job.workload else math.inf)
    most = of_queue("time-limit.max")
    limit = min(asked, most, math.inf if pod.asked_a_limit else of_queue("time-limit.default"))
    is_made_up = any(pod.queue not in each.queues for each in configs if each.has_templates())
    if job.is_hidden or is_made_up or not pod.bound_by_us:
        recorded = json_object(pod.annotations.get(OURS + "run-time")).get("limit")
        limit = min(limit, recorded or math.inf)
    granted, forced = (_extension(world, job, field) for field in ("extension", "seconds"))
    return min(limit + max(granted, forced), most + forced)


def _extension(world, job, field):
    """The seconds that the scheduler surely knows to be on record."""
    jobs = world.jobs
    return min(
        max((each.get(field, 0) for each in jobs.records_of(job, entries)), default=0)
        for entries in [*jobs.records.believable()] or [None]
    )


def _is_task(pod):
    return pod.job.workload.is_sweep and not (pod.group or is_marked_as_gang(pod))


def _on_its_clock(world, pod):
    """The pods whose running time counts with its own. A preemption starts the clock afresh."""
    job = pod.job
    if job.is_batch and _is_task(pod):
        index = pod.labels.get(_INDEX)
        pods = [each for each in job.pods if index and each.labels.get(_INDEX) == index] or [pod]
    elif job.is_batch or pod.group or is_marked_as_gang(pod) or job.workload is None:
        pods = job.pods
    else:
        pods = job.pods if job.workload.kind == "LeaderWorkerSet" else [pod]
    pods = [each for each in pods if each.node]
    earlier = [each for each in pods if each.was_taken and each.left < pod.bound]
    for last in sorted(earlier, key=lambda each: -each.left):
        is_last = not any(each.bound < last.left < (each.left or math.inf) for each in pods)
        if last.uid in world.jobs.preempted and is_last:
            return [each for each in pods if each.bound > last.left]
    return pods


def _seen_to_leave(world, pod):
    time = world.time
    return math.inf if pod.live else time.latest[pod.left] + time.lag + time.patience


def _seconds_run(world, pods, until):
    """The most for which any of them may have seemed to run."""
    time, total, covered = world.time, 0, -math.inf
    for pod in sorted(pods, key=lambda each: each.bound):
        start = time.earliest[pod.bound] - _ROUNDING_SECONDS
        end = min(_seen_to_leave(world, pod), until)
        total, covered = total + max(end - max(start, covered), 0), max(covered, end)
    return total
