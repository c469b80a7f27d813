"""Puts each requeue on its job's record, and corrects the record if some victims stay after all.

A plan can be called off, replaced by another or lost with its leader at any moment. So a requeue
stays open while any preemption still means to evict one of its pods, and is then judged by what
has become of them.
"""

from collections.abc import Callable, Sequence

from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Write
from reconciler.model.pod import Pod
from reconciler.model.records import Requeue
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import STALLED, Preemption

TAKEOVER_SECONDS = 5.0  # in which a new leader plans its predecessor's preemptions again
RECHECK_SECONDS = 1.0
_NOTE_CHARACTERS = 400


class RequeueRecorder(Controller[Job]):
    name = "requeue records"

    def __init__(self, state: LeaderState, is_to_go: Callable[[str], bool]) -> None:
        super().__init__()
        self._cache, self._jobs, self._is_to_go = state.cache, state.cache.jobs, is_to_go
        self._open: dict[Job, list[str]] = {}  # the UIDs of the victims of its last requeue
        state.cache.changes.job.subscribe(self._job_changed)
        for job in self._jobs:
            move = job.last_requeue.move if job.last_requeue else None
            if job.doomed or (move and any(job.pods[u].live for u in move.slots if u in job.pods)):
                taken = (p.uid for p in job.live_pods() if p.node and job.was_taken(p))
                self._open[job] = list(move.slots if move else taken)
                self.work_queue.enqueue_at(job, state.cache.now + TAKEOVER_SECONDS)

    def record(self, preemption: Preemption, job: Job, victims: Sequence[Pod], now: float) -> None:
        """Put on record that these pods are to go, in place of an open requeue that took none."""
        if job.is_being_requeued and job in self._open:
            return
        earlier = job.last_requeue
        if job.record and job in self._open and not self._count_taken(job):
            earlier = job.record.earlier
        others = (pod for pod in self._spared(job) if pod.live and self._is_to_go(pod.uid))
        going = list({pod.uid: pod for pod in (*victims, *others)}.values())
        self._open[job] = [pod.uid for pod in going]
        requeue = self._requeue_of(preemption, job, going, earlier, now)
        self._jobs.revise(job, now, requeue=requeue, earlier=earlier)
        self.work_queue.enqueue_at(job, now + RECHECK_SECONDS)

    def reconcile(self, key: Job, now: float) -> Sequence[Write]:
        job, spared = key, self._spared(key)
        if not (job.record and job.record.requeue and self._jobs.is_known(job)):
            self._open.pop(job, None)
            return ()
        if (job.doomed and job.is_suspended_by_us) or any(self._is_to_go(p.uid) for p in spared):
            self.work_queue.enqueue_at(job, now + RECHECK_SECONDS)
            return ()
        taken = self._count_taken(job)
        self._open.pop(job, None)
        if not taken:
            self._jobs.revise(job, now, requeue=job.record.earlier, earlier=None)
        elif spared or job.doomed:  # or its next pods would wait for these to stop
            in_part = job.record.requeue.model_copy(update={"pods": taken, "whole": False})
            self._jobs.revise(job, now, requeue=in_part)
        return ()

    def _spared(self, job: Job) -> list[Pod]:
        """Return the victims of its open requeue that run, or that have finished their work."""
        pods = filter(None, map(job.pods.get, self._open.get(job, ())))
        return [pod for pod in pods if pod.live or (pod.phase == "Succeeded" and not pod.deleting)]

    def _count_taken(self, job: Job) -> int:
        return max(job.last_requeue.pods - len(self._spared(job)), 0) if job.last_requeue else 0

    def _job_changed(self, job: Job, has_new_terms: bool) -> None:
        """Review a job that seems to have victims left, with no open requeue.

        Pods are dated in whole seconds, so a prompt replacement can pass for a victim.
        """
        if job.doomed and job not in self._open:
            self.work_queue.enqueue_at(job, self._cache.now + RECHECK_SECONDS)

    def _requeue_of(
        self, preemption: Preemption, job: Job, going: list[Pod], last: Requeue | None, now: float
    ) -> Requeue:
        cache, lead, move = self._cache, preemption.lead, preemption.moves.get(job)
        why_not = next(filter(None, map(job.why_not_requeued, going)), None)
        note = f"{preemption.reason} {preemption.cause(job.namespace)}"[:_NOTE_CHARACTERS]
        other = self._jobs.of_pod.get(lead.uid) if lead else None
        # If it kept its place, a gang whose pods do not start would take the capacity back at once.
        is_at_fault = preemption.reason == STALLED and any(p.phase == "Pending" for p in going)
        ages = (cache.timing.waits_since(pod, cache.apps.of_pod[pod.uid]) for pod in going)
        # The run that ends with a whole job includes the pods that had left before these.
        is_whole = len(going) >= job.running
        left = [pod for pod in job.pods.values() if pod.node and not pod.live] if is_whole else []
        return Requeue(
            at=now,
            count=last.count + 1 if last else 1,
            reason=preemption.reason,
            note=f"{note}. It is not requeued: {why_not}" if why_not else note,
            by=f"{other.namespace}/{other.name}" if other else "",
            pods=len(going),
            whole=is_whole,
            lost=why_not is not None,
            newest_pod=max(pod.created for pod in (*going, *left)),
            last_bound=max(pod.ours.bound_at or now for pod in (*going, *left)),
            age=now if is_at_fault else min(ages),
            move=move,
            moves=(last.moves if last else 0) + (move is not None),
            moved_at=now if move else last.moved_at if last else None,
        )
