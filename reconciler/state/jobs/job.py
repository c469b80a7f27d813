"""One job, and its state.

    Waiting ⇄ Held, Suspended    Waiting ⇄ Running → Completed | Failed | TimedOut | Cancelled

Where a workload gives the state, its pods are not asked. The result does not depend on the order
in which objects are seen, so a replica that starts agrees with one that has watched all along.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from enum import StrEnum

from msgspec import Struct

from reconciler.model.meta import digest
from reconciler.model.pod import Pod
from reconciler.model.records import JobRecord, Requeue
from reconciler.model.workloads.base import End, Outcome, Workload
from reconciler.state.applications import AppKey
from reconciler.state.jobs.identity import POD, SPARK, Origin

_REPLACING_SECONDS = 900.0  # a pod that is made so soon after a requeue is taken for a replacement


class JobState(StrEnum):
    WAITING = "Waiting"
    HELD = "Held"
    SUSPENDED = "Suspended"
    RUNNING = "Running"
    COMPLETED = "Completed"
    FAILED = "Failed"
    TIMED_OUT = "TimedOut"
    CANCELLED = "Cancelled"


class JobClock(Struct, gc=False):
    """The running time that some pods share. It stands still while none of them is bound."""

    began: float  # as if it had run without a break
    pods: int = 0
    stopped: float = 0


class Job(Struct, eq=False, gc=False):
    """What an owner submitted, with its pods and its state.

    Only `Jobs` changes it. The cycle collector skips it, so nothing here may lead back to it.
    """

    namespace: str
    origin: Origin
    uid: str  # distinguishes it from namesakes: its origin's, or else its first pod's
    submitted: float
    workload: Workload | None = None  # the last version, also once it is deleted
    deleted: float | None = None  # when we saw its workload go
    record: JobRecord | None = None
    forced_extension: int = 0  # an operator's, in seconds
    queue: str = ""
    user_info: str = ""
    pods: dict[str, Pod] = {}  # ended ones too, and no placeholders
    pending: int = 0
    held: int = 0  # of the pending
    running: int = 0  # bound, and neither ended nor being deleted
    doomed: int = 0  # of the running: those that a requeue of the whole job is to remove
    started: float | None = None  # when a pod of it was first bound
    end: End | None = None
    time_limit: int | None = None  # its workload's, which only tightens while it runs
    parents: frozenset[str] = frozenset()  # the UIDs of the pods that have made pods of it
    clocks: dict[Hashable, JobClock] | None = None
    after: Counter[tuple[str, ...]] | None = None  # what its waiting pods name, and how many do
    met: frozenset[str] = frozenset()  # those of its dependencies that have completed
    # Of the last of its pods to be removed, for when it has none:
    last_application: AppKey | None = None
    was_gang: bool = False
    last_limit: int | None = None
    # What its pods show, for want of a workload:
    failure: End | None = None  # the last. A pod that is made at its time or later makes up for it.
    succeeded: bool = False
    newest_pod: float = 0
    last_end: float = 0
    last_timeout: float = 0  # when a pod of it last ended at its limit
    last_summary: tuple[object, ...] = ()  # what its last signal was for

    @property
    def kind(self) -> str:
        return self.origin.kind

    @property
    def name(self) -> str:
        name, part = self.origin.name, self.origin.part
        return f"{name}-{part}" if part else name

    @property
    def key(self) -> str:
        """Return a key that every process agrees on. Runs of bare pods under one id share it."""
        return digest(self.namespace, *self.origin)

    @property
    def state(self) -> JobState:
        if self.end is not None:
            return JobState(self.end.outcome)
        if self.is_suspended:
            return JobState.SUSPENDED
        if self.running and not self.is_being_requeued:
            return JobState.RUNNING
        return JobState.HELD if self.held else JobState.WAITING

    @property
    def is_suspended(self) -> bool:
        """Return whether its owner or Kueue has suspended it. Ours is part of a requeue."""
        workload = self.workload
        return workload is not None and workload.status.suspended and not workload.suspension

    @property
    def is_suspended_by_us(self) -> bool:
        workload = self.workload
        return bool(workload and workload.status.suspended and workload.suspension)

    @property
    def is_batch(self) -> bool:
        """Return whether it has a workload that runs to an end, and that we can end."""
        return self.workload is not None and not self.workload.adapter.is_service

    @property
    def is_sweep(self) -> bool:
        """Return whether it is a Job of several pods, which are tasks unless they are a gang."""
        return self.workload is not None and bool(self.workload.facts.get("sweep"))

    @property
    def last_requeue(self) -> Requeue | None:
        return self.record.requeue if self.record else None

    @property
    def extension(self) -> int:
        return max(self.record.extension if self.record else 0, self.forced_extension)

    @property
    def is_being_requeued(self) -> bool:
        """Return whether it is being requeued whole, and not all of its pods have gone yet."""
        if self.workload is not None and self.workload.suspension:
            return self.workload.status.suspended
        requeue = self.last_requeue
        return requeue is not None and 0 < self.doomed < requeue.pods

    @property
    def is_wanted(self) -> bool:
        """Return whether it has a workload that still asks for it."""
        workload, part = self.workload, self.origin.part
        if workload is None or workload.deleting or self.deleted:
            return False
        return not part.isdecimal() or int(part) < workload.facts.get("groups", 0)

    @property
    def dependencies(self) -> tuple[str, ...]:
        """Return the names of the jobs that it must wait for, or none once it has started."""
        own = self.workload.after if self.workload else ()
        if not (own or self.after) or self.started or self.last_requeue or self.end:
            return ()
        return tuple(dict.fromkeys((*own, *(name for each in self.after or () for name in each))))

    def was_taken(self, pod: Pod) -> bool:
        """Return whether the bound pod is one that the last requeue has removed, or is to."""
        requeue = self.last_requeue
        if requeue is None or pod.created > requeue.newest_pod:
            return False
        is_leaving = pod.deleting or pod.uid not in self.pods
        was_running = (pod.ours.bound_at or math.inf) <= requeue.last_bound
        return was_running and (requeue.whole or is_leaving)

    def age_of(self, pod: Pod, usual: float) -> float:
        """Return since when a pod counts as waiting. `usual` is the answer for a new job."""
        requeue = self.last_requeue
        if self.last_timeout and not self.is_batch:  # a service's next pod is new work
            usual = max(usual, min(pod.created, self.last_timeout))
        if requeue is None or requeue.at < self.last_timeout:
            return usual
        is_one_piece = self.is_batch and requeue.whole
        replaces = is_one_piece or pod.created < requeue.at + _REPLACING_SECONDS
        if replaces and requeue.age >= requeue.at:  # it was sent to the back
            return max(usual, requeue.age)
        return min(usual, requeue.age) if replaces else usual

    def is_vital(self, pod: Pod) -> bool:
        """Return whether the whole job is lost with this pod."""
        if self.workload is None:
            return self.kind == SPARK and pod.is_head
        return self.end is None and self.workload.adapter.is_vital(self.workload, pod.labels)

    def why_not_requeued(self, pod: Pod) -> str | None:
        """Return why evicting the pod would end the job, or spend one of its retries."""
        workload, owner = self.workload, pod.owner
        if workload is not None:
            goes_alone = not (workload.adapter.is_built_in or self.is_vital(pod))
            return None if goes_alone or self.end else workload.adapter.why_not_requeued(workload)
        if owner is None:
            return "nothing makes its pod again"
        if pod.restarts_always or (owner.kind == POD and not pod.is_head):
            return None
        return f"the scheduler knows no way to requeue this {self.kind}"

    def live_pods(self) -> Iterator[Pod]:
        return (pod for pod in self.pods.values() if pod.live)

    def judge(self, now: float) -> End | None:
        """Return how the job has ended, or None if it has not."""
        workload, record = self.workload, self.record
        timed_out = record.timed_out if record else None
        if workload is None:
            end = None if self.pending or self.running else self._end_by_pods()
        elif workload.status.end is not None:
            end = workload.status.end
        elif not self.is_wanted:
            end = End(Outcome.CANCELLED, self.deleted, "It was deleted")
        else:
            end = End(Outcome.TIMED_OUT, timed_out) if timed_out else None
        if end is None:
            return None
        # An operator that we have made give up reports that in its own words.
        if timed_out or (record and record.timed_out_tasks and end.outcome is Outcome.FAILED):
            end = End(Outcome.TIMED_OUT, timed_out or end.at, "It has reached its time limit")
        return end if end.at else end._replace(at=self.end.at if self.end else now)

    def note_end(self, pod: Pod, at: float) -> None:
        """Record that a pod has ended, has begun to be deleted, or is gone."""
        self.last_end = max(self.last_end, at)
        if pod.ours.expired:
            self.last_timeout = max(self.last_timeout, at)
        if self.workload is not None or (pod.owner and pod.owner.kind == POD and not pod.is_head):
            return  # its driver judges whether that matters
        if pod.phase == "Succeeded":
            self.succeeded = True
        elif failure := self._failure_of(pod):
            at = max(at // 1, pod.created + 1)
            earlier = self.failure
            if (
                earlier is None
                or (earlier.at or 0) <= self.newest_pod
                or _is_graver(failure, earlier)
            ):
                self.failure = failure._replace(at=max(at, (earlier and earlier.at) or 0))

    def _failure_of(self, pod: Pod) -> End | None:
        work, requeue = pod.ours, self.last_requeue
        if requeue is not None and self.was_taken(pod):
            return End(Outcome.CANCELLED, None, requeue.note)
        if pod.deleting or not pod.terminal:
            return None  # operators delete the workers of a job that has succeeded
        if work.expired:
            return End(Outcome.TIMED_OUT, None, "It has reached its time limit")
        if pod.node is None and work.condition is not None:
            return End(Outcome.FAILED, None, work.condition.message)
        return End(Outcome.FAILED, None, f"Pod {pod.name} failed on node {pod.node}")

    def _end_by_pods(self) -> End:
        failure = self.failure
        if failure is not None and self.newest_pod < (failure.at or 0):
            return failure._replace(at=self.last_end)
        if self.succeeded:
            return End(Outcome.COMPLETED, self.last_end)
        return End(Outcome.CANCELLED, self.last_end, "Its pods were deleted before they finished")


def _is_graver(one: End, other: End) -> bool:
    """Return whether, of two pods that ran together, the first's end likelier caused the other."""
    causes = (Outcome.FAILED, Outcome.CANCELLED, Outcome.TIMED_OUT)
    return causes.index(one.outcome) > causes.index(other.outcome)
