"""What is done before victims are evicted, so that their jobs come back and spend no retry.

In this order: the requeue goes on record; an operator that can remove the pods itself is asked to;
and pods that the Job controller counts are untracked. No step can hold a preemption up for long,
since a victim's owner could arrange for it to fail.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from reconciler.controllers.preemption.steps import Tracking
from reconciler.controllers.writes import EditWorkload
from reconciler.kube.errors import ApiError, Refused, is_final
from reconciler.model.pod import Pod
from reconciler.model.records import Requeue
from reconciler.model.workloads.base import Edit
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import Preemption
from reconciler.state.reports import Notice

_STORING_SECONDS = 2.0
_TRYING_SECONDS = 5.0  # for a write that keeps failing
_NOTE_CHARACTERS = 400


@dataclass(slots=True)
class Requeueing:
    """Of one preemption."""

    state: LeaderState
    job_of: dict[str, Job] = field(default_factory=dict)  # by UID, also of pods that have gone
    recorded: dict[Job, Requeue | None] = field(default_factory=dict)  # None: it was already
    recorded_at: float = 0
    unanswered: dict[Job, int] = field(default_factory=dict)  # of what its operator is asked
    asked: set[Job] = field(default_factory=set)
    untracked: set[str] = field(default_factory=set)
    trying_since: dict[Job | str, float] = field(default_factory=dict)
    given_up: set[Job | str] = field(default_factory=set)

    def record(self, preemption: Preemption, pods: Iterable[Pod], now: float) -> float | None:
        """Put the requeue of these pods' jobs on record. Returns until when to wait for that."""
        jobs = self.state.cache.all_jobs
        for job, victims in self._by_job(pods).items():
            if job not in self.recorded:
                self.recorded_at, self.recorded[job] = now, None
                if not job.doomed:
                    self.recorded[job] = requeue = self._requeue_of(preemption, job, victims, now)
                    jobs.revise(job, now, requeue=requeue, earlier=job.last_requeue)
        is_stored = all(jobs.records.is_stored(job.key) for job in self.recorded)
        until = self.recorded_at + _STORING_SECONDS
        return None if is_stored or now >= until else until

    def withdraw(self, gone: Iterable[Job | None], now: float) -> None:
        """Take the requeues off the record again, but for those of these jobs."""
        for job in self.recorded.keys() - set(gone):
            if (own := self.recorded.pop(job)) and job.record and job.record.requeue == own:
                self.state.cache.all_jobs.revise(job, now, requeue=job.record.earlier, earlier=None)

    def is_needed_for(self, pod: Pod) -> bool:
        job = self.state.cache.all_jobs.of_pod.get(pod.uid)
        return pod.live and (pod.ours.tracked or bool(job and self._edits(job, [pod])))

    def left_to_operators(self, group: Sequence[Pod]) -> list[Pod]:
        """Return those of the pods that an operator has been told to remove."""
        return [
            pod
            for job, pods in self._by_job(group).items()
            if job in self.asked or (job.workload and job.workload.suspension)
            for pod in pods
        ]

    def operators_writes(self, group: Sequence[Pod]) -> list[EditWorkload]:
        for job, pods in self._by_job(group).items():
            is_due = job not in self.asked and job not in self.given_up
            if is_due and (edits := self._edits(job, pods)):
                self.unanswered[job] = len(edits)
                return [EditWorkload(job.namespace, edit, job) for edit in edits]
        return []

    def untracking_writes(self, group: Sequence[Pod]) -> list[Tracking]:
        """All of a group, as the first eviction may well make the other members fail."""
        done = self.untracked | self.given_up
        tracked = (pod for pod in group if pod.live and pod.ours.tracked and pod.uid not in done)
        return [Tracking(pod, on=False) for pod in tracked]

    def answered(self, write: EditWorkload | Tracking, error: ApiError | None, now: float) -> bool:
        """Returns whether the write is to be tried again."""
        subject = write.pod.uid if isinstance(write, Tracking) else write.job
        assert subject is not None
        if error is None or (isinstance(error, Refused) and error.code == 404):
            if isinstance(subject, str):
                self.untracked.add(subject)
            else:
                self.unanswered[subject] -= 1
                self.asked.update(() if self.unanswered[subject] else [subject])
            return False
        if (
            not is_final(error)
            and now < self.trying_since.setdefault(subject, now) + _TRYING_SECONDS
        ):
            return True
        pods = self.state.cache.pods
        uid = subject if isinstance(subject, str) else next(iter(subject.pods), "")
        if subject not in self.given_up and (pod := pods.get(uid)):
            self.warn(pod, f"The scheduler could not prepare its job for that: {error}", now)
        self.given_up.add(subject)
        return False

    def warn(self, pod: Pod, cause: str, now: float) -> None:
        note = f"It is evicted, which may cost its job a retry. {cause}"
        self.state.reports.notify(Notice(pod, "Preempted", "NotRequeued", note, True), now)

    def _by_job(self, pods: Iterable[Pod]) -> dict[Job, list[Pod]]:
        of_pod, by_job = self.state.cache.all_jobs.of_pod, defaultdict[Job, list[Pod]](list)
        for pod in pods:
            if pod.live and (job := of_pod.get(pod.uid)) and job.end is None:
                by_job[job].append(pod)
                self.job_of[pod.uid] = job
        return by_job

    def _edits(self, job: Job, victims: Sequence[Pod]) -> Sequence[Edit]:
        """Return what has the operator remove all the job's pods, if the victims amount to that."""
        workload = job.workload
        if workload is None or not job.is_wanted or workload.adapter.why_not_requeued(workload):
            return ()
        if len(victims) < job.running and not any(map(job.is_vital, victims)):
            return ()
        return workload.adapter.requeue(workload, [pod.name for pod in job.live_pods()])

    def _requeue_of(
        self, preemption: Preemption, job: Job, victims: Sequence[Pod], now: float
    ) -> Requeue:
        cache, earlier = self.state.cache, job.last_requeue
        is_whole = len(victims) >= job.running or bool(self._edits(job, victims))
        going = [pod for pod in job.live_pods() if pod.node] if is_whole else victims
        why_not = next(filter(None, map(job.why_not_requeued, victims)), None)
        note = f"{preemption.reason} {preemption.cause(job.namespace)}"[:_NOTE_CHARACTERS]
        other = cache.all_jobs.of_pod.get(preemption.lead.uid) if preemption.lead else None
        return Requeue(
            at=now,
            count=earlier.count + 1 if earlier else 1,
            reason=preemption.reason,
            note=f"{note}. It is not requeued: {why_not}" if why_not else note,
            by=f"{other.namespace}/{other.name}" if other else "",
            pods=len(going),
            whole=is_whole,
            lost=why_not is not None,
            newest_pod=max(pod.created for pod in going),
            last_bound=max(pod.ours.bound_at or now for pod in going),
            age=min(cache.waits_since(pod, cache.apps.of_pod[pod.uid]) for pod in going),
        )
