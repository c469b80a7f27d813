"""What is done before victims are evicted, so that their jobs come back and spend no retry.

In this order: the requeue goes on record; an operator that can remove the pods itself is asked to;
and pods that the Job controller counts are untracked. No step can delay a preemption for long,
since a victim's owner could arrange for it to fail.

If the workload may not be changed, its writes keep failing, or its operator deletes nothing, the
pods are evicted anyway, with the warning NotRequeued.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from reconciler.controllers.preemption.recording import RequeueRecorder
from reconciler.controllers.preemption.steps import Tracking
from reconciler.controllers.writes import EditWorkload
from reconciler.kube.errors import ApiError, Refused, is_final
from reconciler.model import events
from reconciler.model.pod import Pod
from reconciler.model.workloads.base import WorkloadEdit
from reconciler.policy.backoff import backoff
from reconciler.state.jobs.job import Job
from reconciler.state.jobs.records import STORING_SECONDS
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import Preemption
from reconciler.state.reports import Notice

_TRYING_SECONDS = 30.0  # for a write that keeps failing, as while an operator's webhook restarts


@dataclass(slots=True)
class Requeueing:
    """The progress of one preemption in preparing its victims' jobs."""

    state: LeaderState
    recorder: RequeueRecorder
    is_optional: bool = False  # it is called off rather than cost a job anything
    job_of: dict[str, Job] = field(default_factory=dict)  # by UID, also of pods that have gone
    recorded: list[Job] | None = None
    recorded_at: float = 0
    unanswered: dict[Job, int] = field(default_factory=dict)  # of what its operator is asked
    edited: dict[Job, set[str | None]] = field(default_factory=dict)  # the objects' names
    asked: set[Job] = field(default_factory=set)  # all its edits are made
    untracked: set[str] = field(default_factory=set)
    failing: dict[Job | str, tuple[float, int]] = field(default_factory=dict)  # since, how often
    given_up: set[Job | str] = field(default_factory=set)

    def record(self, preemption: Preemption, pods: Iterable[Pod], now: float) -> float | None:
        """Put the requeue of these pods' jobs on record. Returns until when to wait for that."""
        if self.recorded is None:
            by_job = self._by_job(pods)
            self.recorded, self.recorded_at = list(by_job), now
            for job, victims in by_job.items():
                going = _running(job) if _edits(job, victims) else victims
                self.recorder.record(preemption, job, going, now)
        patience = _TRYING_SECONDS if self.is_optional else STORING_SECONDS
        for job in self.recorded:
            until = self.state.cache.jobs.records.awaited_until(job.key, self.recorded_at, patience)
            if now < until:
                return until
        self.recorded.clear()
        return None

    def to_rehearse(self, group: Sequence[Pod]) -> Iterator[tuple[Pod, Pod]]:
        """Yield each pod whose eviction is tried as a dry run, with the victim that it goes with.

        Half a gang is the worst outcome, and an operator's deletions pass disruption budgets by.
        """
        asked = {job: pods for job, pods in self._by_job(group).items() if _edits(job, pods)}
        is_tracked = group[0].live and group[0].ours.tracked
        if asked or len(group) > 1 or is_tracked or self.is_optional:
            yield from zip(group, group, strict=True)
        chosen = {pod.uid for pod in group} if asked else ()
        for job, victims in asked.items():
            yield from ((pod, victims[0]) for pod in _running(job) if pod.uid not in chosen)

    def left_to_operators(self, group: Sequence[Pod]) -> list[Pod]:
        """Return those of the pods that an operator has been asked to remove."""
        return [
            pod
            for job, pods in self._by_job(group).items()
            for pod in pods
            if job in self.asked or job.is_suspended_by_us or pod.name in self.edited.get(job, ())
        ]

    def has_begun(self, group: Sequence[Pod]) -> bool:
        """Return whether an operator has been asked to remove any pod of these pods' jobs."""
        return any(job in self.edited or job.is_suspended_by_us for job in self._by_job(group))

    def operators_writes(self, group: Sequence[Pod]) -> list[EditWorkload]:
        """Return the next edits. With one for each pod, that of the last comes after the others.

        That pod has the record from which the next leader would finish the gang.
        """
        for job, pods in self._by_job(group).items():
            is_ready = job not in self.asked and job not in self.given_up
            if is_ready and (edits := _edits(job, pods, self.edited.get(job, ()))):
                self.unanswered[job] = len(edits)
                return [EditWorkload(job.namespace, edit, job) for edit in edits[:-1] or edits]
        return []

    def untracking_writes(self, group: Sequence[Pod]) -> list[Tracking]:
        """Return the writes that untrack a whole group, as one eviction may fail the others.

        A pod that seems untracked is included, since its finalizer may be on its way back.
        """
        return [
            Tracking(pod, on=False)
            for pod in group
            if pod.live and (pod.ours.tracked or pod.ours.untracked)
            if pod.uid not in self.untracked and pod.uid not in self.given_up
        ]

    def untracking_of_all(self, pods: Sequence[Pod]) -> list[Tracking]:
        """Return the writes that untrack all the pods which no operator is to remove."""
        evicted = (own for job, own in self._by_job(pods).items() if not _edits(job, own))
        return self.untracking_writes([pod for own in evicted for pod in own])

    def unprepared(self, pods: Sequence[Pod]) -> Pod | None:
        """Return a pod whose requeue is not stored, or whose job could not be prepared for it."""
        for job, own in self._by_job(pods).items():
            stored = self.state.cache.jobs.records.stored.get(job.key)
            if job in self.given_up or not (stored and stored.requeue and stored.requeue.move):
                return own[0]
        return next((pod for pod in pods if pod.uid in self.given_up), None)

    def answered(self, write: EditWorkload | Tracking, error: ApiError | None, now: float) -> float:
        """Note a write's outcome, and return the seconds to wait before the next."""
        subject = write.pod.uid if isinstance(write, Tracking) else write.job
        assert subject is not None
        if error is None or (isinstance(error, Refused) and error.code == 404):
            if isinstance(subject, str):
                self.untracked.add(subject)
            elif isinstance(write, EditWorkload):
                self.edited.setdefault(subject, set()).add(write.edit.name)
                self.unanswered[subject] -= 1
                self.asked.update(() if self.unanswered[subject] else [subject])
            return 0
        since, failures = self.failing.get(subject, (now, 0))
        self.failing[subject] = since, failures + 1
        if not is_final(error) and now < since + _TRYING_SECONDS:
            return backoff(failures + 1, first=0.1, longest=2)
        pods = self.state.cache.pods
        pod = pods.get(subject) if isinstance(subject, str) else next(subject.live_pods(), None)
        if pod is not None and subject not in self.given_up and not self.is_optional:
            self.warn(pod, f"The scheduler could not prepare its job for that: {error}", now)
        self.given_up.add(subject)
        return 0

    def warn(self, pod: Pod, cause: str, now: float) -> None:
        note = f"It is evicted, which may cost its job a retry. {cause}"
        self.state.reports.notify(Notice(pod, *events.NOT_REQUEUED, note, True), now)

    def _by_job(self, pods: Iterable[Pod]) -> dict[Job, list[Pod]]:
        of_pod, by_job = self.state.cache.jobs.of_pod, defaultdict[Job, list[Pod]](list)
        for pod in pods:
            if pod.live and (job := of_pod.get(pod.uid)) and job.end is None:
                by_job[job].append(pod)
                self.job_of[pod.uid] = job
        return by_job


def _running(job: Job) -> list[Pod]:
    return [pod for pod in job.live_pods() if pod.node]


def _edits(
    job: Job, victims: Sequence[Pod], edited: Collection[str | None] = ()
) -> Sequence[WorkloadEdit]:
    """Return the edits still to make for an operator to remove all its pods, if all are to go."""
    workload = job.workload
    if workload is None or not job.is_wanted or workload.adapter.why_not_requeued(workload):
        return ()
    if len(victims) < job.running and not (edited or any(map(job.is_vital, victims))):
        return ()
    pods = sorted(job.live_pods(), key=lambda pod: pod.uid == victims[-1].uid)
    return workload.adapter.requeue(workload, [p.name for p in pods if p.name not in edited])
