"""The deadline controller: stops pods at their time limits, and notes pods that are overdue.

A limit can be extended until it is reached, so the kubelet gets it only then. Overdue are
pods that outstay their grace, and other schedulers' pods for which capacity is kept in vain.

A pod is stopped by setting its `activeDeadlineSeconds`, or is deleted if that is refused. One that
still runs `preemption.max-grace` after its queue's `time-limit.max` is deleted at once.
"""

import math
from collections.abc import Sequence

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import PatchPod, Request
from reconciler.kube.errors import ApiError, is_final
from reconciler.kube.kinds import PODS
from reconciler.model import events, keys
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.time_limit import format_duration
from reconciler.model.workloads.batch import COMPLETION_INDEX
from reconciler.model.workloads.catalog import BY_TITLE
from reconciler.state.jobs import clock
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice
from reconciler.state.time_limits import LAST_GRACE_SECONDS, longest_stay

_STOPPING_SECONDS = 2.0  # that a kubelet may take to report a pod's end after its grace period
_RETRY_SECONDS = 2.0
_REFUSED_SECONDS = 60.0
_ROUNDING_SECONDS = 1.0  # the time of a Binding is cut to seconds, and no pod is stopped early
_OPERATOR_SECONDS = 0.5  # for a timeout to be stored, and for its workload to end
_RECHECK_SECONDS = 0.1
_LISTING_SECONDS = 30.0  # for which a new leader may not have listed a job's workload
_REPORTED_WITHIN_SECONDS = 2
_MOST_TIMED_OUT_TASKS = 200  # that go on record. With the next, the whole sweep has timed out.
_REACHED = events.LIMIT_REACHED, "It has reached its time limit, and is stopped"
_DELETED = (
    events.LIMIT_OUTLIVED,
    "It is deleted, having outlived its time limit by too long "
    "(time-limit.max and preemption.max-grace of its queue)",
)


class DeadlineController(Controller[str]):
    """A key is the UID of one of our bound pods, or of another scheduler's nominated pod."""

    name, lane = "deadlines", Lane.FEW

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state, self._jobs = state, state.cache.jobs
        self._refused: set[str] = set()  # pods whose activeDeadlineSeconds we may not set
        self._listed_by = state.cache.now + _LISTING_SECONDS
        changes = state.cache.changes
        changes.pod.subscribe(self._pod_changed)
        changes.config.subscribe(self._enqueue_all)
        changes.job.subscribe(self._job_changed)
        changes.nominated.subscribe(lambda pod: self.work_queue.enqueue(pod.uid))
        self._enqueue_all()

    def reconcile(self, key: str, now: float) -> Sequence[Request | PatchPod]:
        cache = self._state.cache
        if (pod := cache.pods.get(key)) is None or pod.terminal:
            return ()
        if pod.work is None:
            self._await(pod, now)
            return ()
        if self._may_have_an_unknown_extension(pod) and not self._is_ready(
            key, self._listed_by, now
        ):
            return ()
        if self._is_ready(key, self._cut_off(pod), now):
            options = {"preconditions": {"uid": key}, "gracePeriodSeconds": LAST_GRACE_SECONDS}
            return [Request("delete", PODS, pod.namespace, pod.name, options)]
        if pod.gone_by is not None:
            if self._is_ready(key, pod.gone_by + _STOPPING_SECONDS, now):
                cache.write_off(pod)
        elif job := self._jobs.of_pod.get(key):
            return self._enforce(job, pod, now)
        return ()

    def answered(
        self, key: str, write: Request | PatchPod, error: ApiError | None, now: float
    ) -> None:
        is_deadline = isinstance(write, Request) and write.verb == "patch"
        if error is not None and is_deadline and is_final(error):
            self._refused.add(key)
            self.work_queue.enqueue(key)
        elif error is not None:
            self.work_queue.enqueue_at(
                key, now + (_REFUSED_SECONDS if is_final(error) else _RETRY_SECONDS)
            )
        elif isinstance(write, Request) and (pod := self._state.cache.pods.get(key)):
            kind, note = _REACHED if is_deadline or key in self._refused else _DELETED
            if job := self._jobs.of_pod.get(key):
                limit = clock.limit_of(job, pod) or pod.deadline
                note += f". The limit is {format_duration(limit)}" if limit else ""
            self._state.reports.notify(Notice(pod, *kind, note, True), now)

    def _enforce(self, job: Job, pod: Pod, now: float) -> Sequence[Request | PatchPod]:
        end = clock.ends_at(job, pod)
        if end is not None and self._is_ready(pod.uid, end + _ROUNDING_SECONDS, now):
            self._note_timeout(job, pod, now)
        elif not (job.record and job.record.timed_out):
            if end is None or not _is_unreported(pod, end):
                return ()
            return [PatchPod(pod, {keys.ENDS_AT: format_time(end)})]
        if self._is_too_soon(job, now):
            self.work_queue.enqueue_at(pod.uid, now + _RECHECK_SECONDS)
            return ()
        if pod.uid in self._refused:
            options = {"preconditions": {"uid": pod.uid}}
            return [Request("delete", PODS, pod.namespace, pod.name, options)]
        ran = min(end or now, now - _ROUNDING_SECONDS) - (pod.started or now)
        if pod.deadline is not None and pod.deadline <= max(ran, 1):
            return ()
        body = {"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": max(int(ran), 1)}}
        return [Request("patch", PODS, pod.namespace, pod.name, body)]

    def _is_too_soon(self, job: Job, now: float) -> bool:
        """Return whether a pod that stopped now might be made again, and be started."""
        record, workload = job.record, job.workload
        if record is None or workload is None or workload.status.end is not None:
            return False
        if record.timed_out:
            return now < record.timed_out + _OPERATOR_SECONDS
        return now < self._jobs.records.awaited_until(job.key, record.at, _OPERATOR_SECONDS)

    def _may_have_an_unknown_extension(self, pod: Pod) -> bool:
        """Return whether the pod's `ends-at` shows an extension whose record is not found yet.

        A record is found by the job's workload, which a new leader may not have listed.
        """
        job = self._jobs.of_pod.get(pod.uid)
        if job is None or job.workload or job.kind not in BY_TITLE or not pod.live:
            return False
        end = clock.ends_at(job, pod)
        return bool(end and (pod.ours.ends_at or "") > format_time(end + _REPORTED_WITHIN_SECONDS))

    def _note_timeout(self, job: Job, pod: Pod, now: float) -> None:
        """Put on record that a batch job, or one task of a sweep, is not to start again."""
        if not job.is_batch or job.end is not None:
            return
        tasks = job.record.timed_out_tasks if job.record else ()
        task = pod.labels.get(COMPLETION_INDEX) or pod.name[-63:]
        is_task = clock.is_task(job, self._state.cache.apps.of_pod[pod.uid])
        if not is_task or (len(tasks) >= _MOST_TIMED_OUT_TASKS and task not in tasks):
            self._jobs.revise(job, now, timed_out=now)
        elif task not in tasks:
            self._jobs.revise(job, now, timed_out_tasks=(*tasks, task))

    def _is_ready(self, key: str, when: float, now: float) -> bool:
        if now < when < math.inf:
            self.work_queue.enqueue_at(key, when)
        return when <= now

    def _await(self, pod: Pod, now: float) -> None:
        awaited = self._state.cache.awaited
        end = awaited.credit.runs_out(pod.namespace)
        if (kept := awaited.nominated.get(pod.uid)) and self._is_ready(pod.uid, end, now):
            awaited.lapse(pod, now)
            self._state.tally["unfounded holds"] += 1
            note = (
                f"Room on node {kept.nominated} is no longer kept for this pod: its scheduler has "
                "not bound it in time, and its namespace is not in RECONCILER_TRUSTED_NAMESPACES"
            )
            self._state.reports.notify(Notice(pod, *events.NOT_AWAITED, note, True), now)

    def _cut_off(self, pod: Pod) -> float:
        """Return when to delete a pod that its kubelet would let run for too long."""
        job = self._jobs.of_pod.get(pod.uid)
        limits = list(filter(None, (clock.limit_of(job, pod) if job else None, pod.deadline)))
        if pod.started is None or not limits:
            return math.inf
        limit = min(limits)
        properties = self._state.cache.apps.of_pod[pod.uid].account.queue.spec.properties
        cut_off = pod.started + longest_stay(pod, properties, limit)
        stopped = pod.started + pod.deadline + pod.grace if pod.deadline else math.inf
        if pod.gone_by is not None:  # whoever deletes a pod may give it any grace period
            stopped = pod.gone_by
        return cut_off if stopped > cut_off + LAST_GRACE_SECONDS else math.inf

    def _enqueue_all(self) -> None:
        cache = self._state.cache
        for pod in cache.pods.values():
            if pod.work and pod.node:
                self._pod_changed(None, pod)
        for uid in cache.nominated:
            self.work_queue.enqueue(uid)

    def _job_changed(self, job: Job, has_new_terms: bool) -> None:
        if job.running and (has_new_terms or (job.record and job.record.timed_out)):
            for pod in job.live_pods():
                self._pod_changed(None, pod)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (estimate := old.ours.expected_seconds) and old.live and not (new and new.live):
            ran = self._state.cache.now - (old.started or old.ours.bound_at or 0)
            self._state.observe("guess error", abs(ran - estimate))
        if new and new.node and not new.terminal and (new.deleting or self._has_a_limit(new)):
            self.work_queue.enqueue(new.uid)
        elif old is not None and old.node:
            self.work_queue.forget(old.uid)
            self._refused.discard(old.uid)

    def _has_a_limit(self, pod: Pod) -> bool:
        job = self._jobs.of_pod.get(pod.uid)
        is_ours = pod.ours.time_limit or (job and (job.time_limit or job.record))
        return bool(is_ours or (pod.deadline and self._cut_off(pod) < math.inf))


def _is_unreported(pod: Pod, end: float) -> bool:
    """Return whether the pod's `ends-at` has to be written. The times sort as their texts do."""
    if pod.deadline and pod.started and pod.started + pod.deadline < end:
        return False
    earliest, latest = (format_time(end + s * _REPORTED_WITHIN_SECONDS) for s in (-1, 1))
    return not earliest <= (pod.ours.ends_at or "") <= latest
