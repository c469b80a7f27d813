"""The job controller: resumes what we have suspended, and ends what has reached its time limit.

It works from what is on the workloads and on record, so a successor goes on where a leader died.

Only a workload with our `suspension` annotation is resumed. An owner who sets `suspend` while we
have it set changes nothing, and so goes unnoticed. A pod that never goes, as on an unreachable
node, keeps its workload suspended, and gets the warning NotResumed.

The next pod of a sweep's timed-out task waits, and so takes one place of the Job's `parallelism`.
With `backoffLimitPerIndex` it is failed instead, and the sweep keeps its width. The timeout itself
counts against the Job's `backoffLimit`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.controllers import filing
from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import EditWorkload, PatchPod
from reconciler.kube.errors import ApiError, is_final, is_outdated
from reconciler.model import events, keys
from reconciler.model.pod import Pod
from reconciler.model.time_limit import format_duration, parse_time_limit
from reconciler.model.wait_reasons import TIME_LIMIT_REACHED
from reconciler.model.workloads.base import Outcome, Suspending, Workload, WorkloadEdit
from reconciler.policy.backoff import backoff
from reconciler.scheduler import job_holds
from reconciler.scheduler.extension import object_to
from reconciler.scheduler.preemption.grace import OVERDUE_SECONDS
from reconciler.state.jobs import clock
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice

_TAKEOVER_SECONDS = 5.0  # in which a new leader restores the promises that an extension could break
_OUTDATED_SECONDS = 0.1  # for the watch to show the version that a write has missed
_UNSEEN_SECONDS = 1.0  # a write whose effect does not show is sent again, ever more rarely


@dataclass(slots=True)
class _Sent:
    version: str  # of the workload
    times: int
    again_at: float


class JobController(Controller[Job]):
    name, lane = "jobs", Lane.FEW

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state, self._jobs = state, state.cache.jobs
        self._sent: dict[Job, _Sent] = {}
        self._judged: dict[Job, set[str]] = {}  # the extensions that have been asked for
        self._inherited: dict[Job, float] = {}  # asked for before this term: when to judge them
        self._to_file_again: set[Job] = set()  # what stops their pods ends, or has ended
        self._reported_stuck: dict[Job, str] = {}  # the UID of the pod that it waits for
        state.cache.changes.job.subscribe(self._job_changed)
        state.cache.changes.job_pod.subscribe(self._pod_changed)
        for job in self._jobs:
            if any(pod.ours.extend for pod in job.live_pods()):
                self._inherited[job] = state.cache.now + _TAKEOVER_SECONDS
            self._look_after(job)

    def reconcile(self, key: Job, now: float) -> Sequence[EditWorkload | PatchPod]:
        job, workload = key, key.workload
        if not self._jobs.is_known(job):
            self._forget(job)
            return ()
        self._refile_stopped_pods(job, now)
        self._remember_what_is_met(job, now)
        if (spent := clock.to_record(job)) is not None:
            self._jobs.revise(job, now, spent=spent)
        self._judge_extensions(job, now)
        if workload is None or not job.is_wanted:
            self._sent.pop(job, None)
            self._reported_stuck.pop(job, None)
            return ()
        failures = self._wind_up_a_sweep(job, workload, now)
        edits = self._resume(job, workload, now)
        if edits is None:  # only then, as a suspended workload does not heed its deadline
            edits = self._end(job, workload, now)
        return [*failures, *self._paced(job, workload, edits, now)]

    def answered(
        self, key: Job, write: EditWorkload | PatchPod, error: ApiError | None, now: float
    ) -> None:
        if isinstance(write, PatchPod):
            if error is not None:
                self.work_queue.enqueue_at(key, now + _UNSEEN_SECONDS)
        elif error is not None and is_outdated(error):
            self.work_queue.enqueue_at(key, now + _OUTDATED_SECONDS)
        elif error is not None and is_final(error) and (pod := next(iter(key.pods.values()), None)):
            note = f"The scheduler cannot change {key.kind} {key.name}, and keeps trying: {error}"
            self._state.reports.notify(Notice(pod, *events.WORKLOAD_WRITE_REFUSED, note, True), now)

    def _paced(
        self, job: Job, workload: Workload, edits: Sequence[WorkloadEdit], now: float
    ) -> list[EditWorkload]:
        """Return the writes, unless they were only just made to this version of the workload."""
        sent = self._sent.get(job)
        if not edits:
            self._sent.pop(job, None)
            return []
        if sent is None or now >= sent.again_at or sent.version != workload.version:
            times = sent.times + 1 if sent else 1
            again_at = now + backoff(times, _UNSEEN_SECONDS, longest=60)
            sent = self._sent[job] = _Sent(workload.version, times, again_at)
        else:
            edits = ()
        self.work_queue.enqueue_at(job, sent.again_at)
        return [EditWorkload(job.namespace, edit) for edit in edits]

    def _resume(self, job: Job, workload: Workload, now: float) -> Sequence[WorkloadEdit] | None:
        """Return the next writes for a workload that we have suspended, or None for any other."""
        adapter, suspension = workload.adapter, workload.suspension
        if suspension is None or not isinstance(adapter, Suspending):
            return None
        # To resume it and suspend it again takes two changes, so after those it is somebody else's.
        is_ours = workload.status.suspended and workload.generation <= suspension.generation + 1
        if not is_ours or workload.under_kueue or workload.status.end is not None:
            self._reported_stuck.pop(job, None)
            return [adapter.let_go(workload)]
        if workload.generation > suspension.generation:  # so that no two other edits add up to that
            return [adapter.renew_suspension(workload, suspension)]
        # An operator that is resumed sooner counts the pods that are still stopping as failures.
        if job.running or job.pending:
            return ()
        if stopping := next((pod for pod in job.pods.values() if pod.deleting), None):
            self._warn_if_stuck(job, stopping, now)
            return ()
        self._reported_stuck.pop(job, None)
        return [adapter.resume(workload, suspension)] if workload.status.drained else ()

    def _warn_if_stuck(self, job: Job, pod: Pod, now: float) -> None:
        if now < (overdue := (pod.gone_by or now) + OVERDUE_SECONDS):
            self.work_queue.enqueue_at(job, overdue)
        elif self._reported_stuck.get(job) != pod.uid:
            self._reported_stuck[job] = pod.uid
            note = (
                f"{job.kind} {job.name} stays suspended until this pod is gone. If its node will "
                "not come back, delete the node, or the pod with --force"
            )
            self._state.reports.notify(Notice(pod, *events.NOT_RESUMED, note, True), now)

    def _end(self, job: Job, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        if not (job.record and job.record.timed_out):
            return ()
        if (end := workload.status.end) is None:
            awaited_until = self._jobs.records.awaited_until(job.key, job.record.timed_out)
            if now < awaited_until and not workload.adapter.shows_timeouts:
                self.work_queue.enqueue_at(job, now + _OUTDATED_SECONDS)
                return ()
            return workload.adapter.end(workload, now)
        if end.outcome is Outcome.TIMED_OUT and not job.running:  # its own object now says so
            self._jobs.revise(job, now, timed_out=None)
        return ()

    def _wind_up_a_sweep(self, job: Job, workload: Workload, now: float) -> list[PatchPod]:
        """End a sweep once only timed-out tasks are left or, if it retries by index, fail those."""
        state, cache = self._state, self._state.cache
        if job.end or job.is_suspended or not (job.record and job.record.timed_out_tasks):
            return []
        if not (job.pending and (workload.facts.get("retriesByIndex") or not job.running)):
            return []
        waiting = (pod for pod in job.live_pods() if pod.pending)
        spent = [pod for pod in waiting if job_holds.is_a_timed_out_task(cache, job, pod)]
        if workload.facts.get("retriesByIndex"):
            message = "Its task has reached its time limit, and is not started again"
            return [filing.fail(state, pod, TIME_LIMIT_REACHED, message, {}) for pod in spent]
        batch_job = cache.batch_jobs.get(workload.uid)
        if batch_job and 0 < batch_job.wanted <= len(spent):
            self._jobs.revise(job, now, timed_out=now)
        return []

    def _refile_stopped_pods(self, job: Job, now: float) -> None:
        if now < (until := job_holds.awaits_owner_until(job)):
            self.work_queue.enqueue_at(job, until)
        elif job in self._to_file_again:
            self._to_file_again.remove(job)
            self._file_again(job)

    def _remember_what_is_met(self, job: Job, now: float) -> None:
        """Record the dependencies that have completed, since they may be deleted later."""
        if _has_met_more(job):
            self._jobs.revise(job, now, met=tuple(sorted(job.met)))

    def _judge_extensions(self, job: Job, now: float) -> None:
        if now < self._inherited.get(job, now):
            self.work_queue.enqueue_at(job, self._inherited[job])
            return
        self._inherited.pop(job, None)
        judged = self._judged.pop(job, set())
        asked = {text: pod for pod in job.live_pods() if pod.node and (text := pod.ours.extend)}
        if asked:
            self._judged[job] = set(asked)
        for text, pod in asked.items():
            if text not in judged and (refusal := self._extend(job, pod, text, now)):
                note = f"Its time limit is not extended: {refusal}"
                self._state.reports.notify(Notice(pod, *events.NOT_EXTENDED, note, True), now)

    def _extend(self, job: Job, pod: Pod, text: str, now: float) -> str | None:
        """Extend the job's limit by `text` in all, or return why not."""
        try:
            total = parse_time_limit(text)
        except ValueError as error:
            return f"{keys.EXTEND}: {error}"
        if total <= job.extension:
            return None
        if objection := object_to(self._state, job, total - job.extension, now):
            return objection.cause
        self._jobs.revise(job, now, extension=total)
        note = f"Its time limit is extended by {format_duration(total)} in all"
        self._state.reports.notify(Notice(pod, *events.EXTENDED, note), now)
        return None

    def _job_changed(self, job: Job, has_new_terms: bool) -> None:
        if has_new_terms:
            self._file_again(job)
        self._look_after(job)

    def _pod_changed(self, job: Job, old: Pod | None, new: Pod | None) -> None:
        if (asked := _asks_to_extend(old)) != _asks_to_extend(new):
            if asked and new and new.live:  # it may be asked for again before the next turn
                self._judged.get(job, set()).discard(asked)
            self.work_queue.enqueue(job)
        self._look_after(job)
        if job.pending and old and old.node and old.live and not (new and new.live):
            if old.uid in job.parents:  # at once, or they would be given its capacity
                self._file_again(job)
            elif (clock.ends_at(job, old) or math.inf) <= self._state.cache.now:
                self._to_file_again.add(job)
                self.work_queue.enqueue(job)

    def _look_after(self, job: Job) -> None:
        # Noted here, since its pods may be stopped now, and the wait be over by its next turn.
        if self._state.cache.now < (until := job_holds.awaits_owner_until(job)):
            self._to_file_again.add(job)
            self.work_queue.enqueue_at(job, until)
        if _needs_care(job) or job in self._sent or job in self._inherited:
            self.work_queue.enqueue(job)

    def _file_again(self, job: Job) -> None:
        backlog, of_pod = self._state.backlog, self._state.cache.apps.of_pod
        apps = dict.fromkeys(of_pod[uid] for uid in job.pods if uid in of_pod)
        waiting = (pod.uid for pod in job.pods.values() if pod.pending) if job.pending else ()
        for owner in (*waiting, *(app for app in apps if app.is_gang)):
            backlog.outdate(owner)
            backlog.outdated.emit(owner)  # a pod that is not in the backlog has no ask to outdate

    def _forget(self, job: Job) -> None:
        self._sent.pop(job, None)
        self._judged.pop(job, None)
        self._inherited.pop(job, None)
        self._to_file_again.discard(job)
        self._reported_stuck.pop(job, None)


def _needs_care(job: Job) -> bool:
    workload, record = job.workload, job.record
    is_timed_out = record and (record.timed_out or record.timed_out_tasks)
    has_news = _has_met_more(job) or clock.to_record(job) is not None
    return bool(workload and (workload.suspension or is_timed_out)) or has_news


def _has_met_more(job: Job) -> bool:
    return (
        bool(job.met) and job.end is None and job.met != set(job.record.met if job.record else ())
    )


def _asks_to_extend(pod: Pod | None) -> str | None:
    return pod.ours.extend if pod and pod.node and pod.live else None
