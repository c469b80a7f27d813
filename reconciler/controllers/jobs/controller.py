"""The job controller: resumes what we have suspended, and ends what has reached its time limit.

It works from what is on the workloads and on record, so a successor goes on where a leader died.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.controllers import filing
from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import EditWorkload, PatchPod
from reconciler.kube.errors import ApiError, is_final
from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.model.time_limit import format_duration, parse_time_limit
from reconciler.model.workloads.base import Edit, Outcome, Suspending, Workload
from reconciler.policy.backoff import backoff
from reconciler.scheduler import job_holds
from reconciler.scheduler.extension import object_to
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice

_GIVEN_UP_SECONDS = 600.0  # a requeue that has not removed its pods by then is called off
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
        self._state, self._jobs = state, state.cache.all_jobs
        self._sent: dict[Job, _Sent] = {}
        self._judged: dict[Job, set[str]] = {}  # the extensions that have been asked for
        self._without_owner: set[Job] = set()
        state.cache.changes.job.subscribe(self._job_changed)
        state.cache.changes.job_pod.subscribe(self._pod_changed)
        for job in self._jobs:
            if _needs_care(job) or any(pod.ours.extend for pod in job.pods.values()):
                self.due.mark(job)

    def reconcile(self, key: Job, now: float) -> Sequence[EditWorkload | PatchPod]:
        job, workload = key, key.workload
        if not self._jobs.is_known(job):
            self._forget(job)
            return ()
        self._await_owner(job, now)
        self._call_off_a_stale_requeue(job, now)
        self._remember_what_is_met(job, now)
        self._judge_extensions(job, now)
        if workload is None or not job.is_wanted:
            return ()
        failures = self._wind_up_a_sweep(job, workload, now)
        edits = self._end(job, workload, now) or _resume(job, workload)
        return [*failures, *self._paced(job, workload, edits, now)]

    def answered(
        self, key: Job, write: EditWorkload | PatchPod, error: ApiError | None, now: float
    ) -> None:
        if isinstance(write, PatchPod):
            if error is not None:
                self.due.mark_at(key, now + _UNSEEN_SECONDS)
        elif error is not None and is_final(error) and (pod := next(iter(key.pods.values()), None)):
            note = f"The scheduler cannot change {key.kind} {key.name}, and keeps trying: {error}"
            self._state.reports.notify(Notice(pod, "JobControl", "Refused", note, True), now)

    def _paced(
        self, job: Job, workload: Workload, edits: Sequence[Edit], now: float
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
        self.due.mark_at(job, sent.again_at)
        return [EditWorkload(job.namespace, edit) for edit in edits]

    def _end(self, job: Job, workload: Workload, now: float) -> Sequence[Edit]:
        if not (job.record and job.record.timed_out):
            return ()
        if (end := workload.status.end) is None:
            return workload.adapter.end(workload, now)
        if end.outcome is Outcome.TIMED_OUT and not job.running:  # its own object now says so
            self._jobs.revise(job, now, timed_out=None)
        return ()

    def _wind_up_a_sweep(self, job: Job, workload: Workload, now: float) -> list[PatchPod]:
        """End it once only timed-out tasks are left. Where it counts by index, fail those."""
        state, cache = self._state, self._state.cache
        if job.end or not (job.record and job.record.timed_out_tasks):
            return []
        waiting = (pod for pod in job.live_pods() if pod.pending)
        spent = [pod for pod in waiting if job_holds.is_a_timed_out_task(cache, job, pod)]
        if workload.facts.get("retriesByIndex"):
            message = "Its task has reached its time limit, and is not started again"
            return [filing.fail(state, pod, job_holds.TIMED_OUT, message, {}) for pod in spent]
        batch_job = cache.jobs.get(workload.uid)
        if spent and batch_job and len(spent) >= batch_job.wanted and not job.running:
            self._jobs.revise(job, now, timed_out=now)
        return []

    def _await_owner(self, job: Job, now: float) -> None:
        if now < (until := job_holds.awaits_owner_until(job)):
            self._without_owner.add(job)
            self.due.mark_at(job, until)
        elif job in self._without_owner:
            self._without_owner.remove(job)
            self._file_again(job)

    def _call_off_a_stale_requeue(self, job: Job, now: float) -> None:
        if job.doomed and job.record and (requeue := job.last_requeue):
            if now < requeue.at + _GIVEN_UP_SECONDS:
                self.due.mark_at(job, requeue.at + _GIVEN_UP_SECONDS)
            else:
                self._jobs.revise(job, now, requeue=job.record.earlier, earlier=None)

    def _remember_what_is_met(self, job: Job, now: float) -> None:
        """A dependency that has completed may be deleted while the job still waits for room."""
        recorded = job.record.met if job.record else ()
        unrecorded = (name for name in job.dependencies if name in job.met and name not in recorded)
        if any(self._jobs.is_gone(job.namespace, name) for name in unrecorded):
            self._jobs.revise(job, now, met=tuple(sorted(job.met)))

    def _judge_extensions(self, job: Job, now: float) -> None:
        for pod in job.live_pods() if job.running else ():
            if (text := pod.ours.extend) and text not in self._judged.setdefault(job, set()):
                self._judged[job].add(text)
                if refusal := self._extend(job, text, now):
                    note = f"Its time limit is not extended: {refusal}"
                    notice = Notice(pod, "TimeLimit", "NotExtended", note, True)
                    self._state.reports.notify(notice, now)

    def _extend(self, job: Job, text: str, now: float) -> str | None:
        """Grant an extension of so much in all, or return why not."""
        try:
            total = parse_time_limit(text)
        except ValueError as error:
            return f"{keys.EXTEND}: {error}"
        if total <= job.extension:
            return None
        if objection := object_to(self._state, job, total - job.extension, now):
            return objection.cause
        self._jobs.revise(job, now, extension=total)
        pod = next(pod for pod in job.live_pods() if pod.node)
        note = f"Its time limit is extended by {format_duration(total)} in all"
        self._state.reports.notify(Notice(pod, "TimeLimit", "Extended", note), now)
        return None

    def _job_changed(self, job: Job, has_new_terms: bool) -> None:
        if has_new_terms:
            self._file_again(job)
        if _needs_care(job):
            self.due.mark(job)
        elif job.end is not None:
            self._forget(job)

    def _pod_changed(self, job: Job, old: Pod | None, new: Pod | None) -> None:
        if old and old.ours.extend and old.ours.extend != (new and new.ours.extend):
            self._judged.get(job, set()).discard(old.ours.extend)
        if _needs_care(job) or (new and new.ours.extend):
            self.due.mark(job)
        if job.pending and old and old.node and old.live and not (new and new.live):
            was_awaited = new and new.ours.expired and not job.running
            if was_awaited or (job.parents and old.uid in job.parents):
                self._file_again(job)

    def _file_again(self, job: Job) -> None:
        backlog, of_pod = self._state.backlog, self._state.cache.apps.of_pod
        apps = dict.fromkeys(of_pod[uid] for uid in job.pods if uid in of_pod)
        waiting = (pod.uid for pod in job.pods.values() if pod.pending) if job.pending else ()
        for owner in (*waiting, *(app for app in apps if app.is_gang)):
            backlog.outdate(owner)
            backlog.outdated.emit(owner)  # what is held back has no request to outdate

    def _forget(self, job: Job) -> None:
        self._sent.pop(job, None)
        self._judged.pop(job, None)
        self._without_owner.discard(job)


def _needs_care(job: Job) -> bool:
    workload, record = job.workload, job.record
    if job.doomed or (job.met and not job.started):
        return True
    if workload is None:
        return bool(job_holds.awaits_owner_until(job))
    return bool(workload.suspension or (record and (record.timed_out or record.timed_out_tasks)))


def _resume(job: Job, workload: Workload) -> Sequence[Edit]:
    """Return the next write for a workload that we have suspended, if that is due."""
    adapter, suspension = workload.adapter, workload.suspension
    if suspension is None or not isinstance(adapter, Suspending):
        return ()
    # To resume it and suspend it again takes two changes, so after those it is somebody else's.
    is_ours = workload.status.suspended and workload.generation <= suspension.generation + 1
    if not is_ours or job.end is not None:
        return [adapter.let_go(workload)]
    # An operator that is resumed sooner counts the pods that are still stopping as failures.
    is_empty = not any(pod.live or pod.deleting for pod in job.pods.values())
    return [adapter.resume(workload, suspension)] if is_empty and workload.status.drained else ()
