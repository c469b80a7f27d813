"""For how long a pod has waited, may run and is expected to run.

A change of a queue's limits applies to the pods that are bound from then on. It never applies to
trusted DaemonSet pods or static pods.
"""

import math
from collections.abc import Callable, Mapping

from reconciler.model.batch_job import BatchJob
from reconciler.model.pod import Pod
from reconciler.model.time_limit import LONGEST_SECONDS
from reconciler.state.applications import Application
from reconciler.state.endings import Ending
from reconciler.state.jobs import clock
from reconciler.state.jobs.registry import Jobs
from reconciler.state.ledger import Entry
from reconciler.state.run_times import RunTimes
from reconciler.state.time_limits import grace_after, limit_in_queue


class Timing:
    def __init__(
        self,
        jobs: Jobs,
        batch_jobs: Mapping[str, BatchJob],
        run_times: RunTimes,
        now: Callable[[], float],
    ) -> None:
        self._jobs, self._batch_jobs, self._run_times, self._now = jobs, batch_jobs, run_times, now

    def run_time(self, pod: Pod, app: Application) -> tuple[int | None, int | None]:
        """Return what is left of its limit, and the estimate, for a waiting pod that is bound
        now."""
        job, limit = self._jobs.of_pod.get(pod.uid), self.time_limit(pod, app)
        if job and limit and limit != pod.deadline:
            limit += job.extension - clock.spent(job, app, pod, limit, self._now())
            limit = min(max(limit, 1), pod.deadline or LONGEST_SECONDS)
        endless = limit is None and pod.restarts_always
        expected = None if endless else self._run_times.expected(app, pod)
        # A Job's own deadline can be raised at any time, so it proves nothing.
        batch_job = self._batch_jobs.get(pod.owner.uid) if pod.owner else None
        if batch_job and (left := batch_job.seconds_left(self._now())):
            expected = min(expected or left, left)
        return limit, min(expected, limit) if expected and limit else expected

    def time_limit(self, pod: Pod, app: Application) -> int | None:
        """Return the whole limit that a waiting pod would be bound with, before any extension."""
        properties, asked = app.account.queue.spec.properties, self.asked_limit(pod)
        batch_job = self._batch_jobs.get(pod.owner.uid) if pod.owner else None
        if asked is None and batch_job and batch_job.deadline:  # the queue's default is not for it
            return None if pod.permanent else properties.max_time_limit
        return limit_in_queue(pod, properties, asked)

    def waits_since(self, pod: Pod, app: Application) -> float:
        """Return the time from which a pod counts as waiting, for its place in the queue."""
        since = pod.created if app.implicit else app.submitted
        job = self._jobs.of_pod.get(pod.uid)
        return job.age_of(pod, since) if job and (job.record or job.last_timeout) else since

    def asked_limit(self, pod: Pod) -> int | None:
        """Return the tightest limit that the pod or its workload asks for."""
        job, own = self._jobs.of_pod.get(pod.uid), pod.own_limit
        shared = job.time_limit if job else None
        return min(own, shared) if own and shared else own or shared

    def grace_after_limit(self, pod: Pod, app: Application | None, limit: int) -> float:
        """Return the seconds for which the pod can outlive that limit, which may be infinite."""
        return grace_after(pod, app.account.queue.spec.properties if app else None, limit)

    def ending(self, entry: Entry) -> Ending:
        """Return when a bound pod or an allocation began, and when it will end or is expected
        to."""
        pod = entry.occupant
        if not isinstance(pod, Pod):
            return Ending(self._now())
        work, started, enforced = pod.work, self._now(), None
        if pod.node is None and entry.app is not None:
            limit, expected = self.run_time(pod, entry.app)
        else:
            limit, expected = pod.deadline, work.expected_seconds if work else None
            started = pod.started or (work and work.bound_at) or self._now()
            if job := self._jobs.of_pod.get(pod.uid):
                enforced = clock.ends_at(job, pod)
        if enforced is not None:
            left = max(math.ceil(enforced - started), 1)
            limit = min(limit or left, left)
        stay = limit + self.grace_after_limit(pod, entry.app, limit) if limit else math.inf
        by = min(started + stay, pod.gone_by or math.inf)
        if pod.permanent or (pod.restarts_always and by == math.inf):
            return Ending(started, by, math.inf)
        return Ending(started, by, expected or math.nan, bool(work and work.borrowed and pod.live))

    def learn(self, old: Pod, new: Pod | None, app: Application) -> None:
        """Note the run time of a pod that has just stopped, if it ended by itself."""
        began = old.started or old.ours.bound_at
        ran_its_course = new is not None and new.terminal and not new.deleting
        if began and ran_its_course and not (old.is_placeholder or old.restarts_always):
            self._run_times.note(app, old, max(self._now() - began, 0))
