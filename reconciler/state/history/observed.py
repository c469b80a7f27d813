"""What has been seen of a job since its story was last written, and its objects will not show."""

from msgspec import Struct

from reconciler.model.declaration import Declaration
from reconciler.model.pod import Pod
from reconciler.model.records import Requeue
from reconciler.state.jobs.job import Job

_SKEW_SECONDS = 60.0


class Stay(Struct, gc=False):
    """One pod's time in its job, from its creation or its start to its end."""

    pod: Pod
    start: float | None
    end: float | None = None
    seen: float = 0  # when we saw its end


class Waiting(Struct, gc=False):
    """The reason for which a job waited from this time on. It is empty if the job did not wait."""

    since: float
    reason: str


class Observed(Struct, eq=False, gc=False):
    """The notes on one job. The cycle collector skips it, so nothing here may lead back to it."""

    job: Job
    id: str  # of its story
    application: str = ""
    declared: Declaration | None = None
    ended: list[Stay] | None = None
    waits: tuple[Waiting, ...] = ()
    reason: str | None = None  # the last of those, kept after the story is written
    speaker: str = ""  # the UID of the pod whose reason is the job's
    requeues: tuple[Requeue, ...] = ()
    is_matched: bool = False  # a story that another process has begun was looked for

    @property
    def is_plain(self) -> bool:
        """Return whether the job's objects show all that has happened since its last story."""
        return not (self.waits or self.ended or self.requeues)


def is_over(pod: Pod) -> bool:
    """Return whether the pod neither waits nor uses capacity. One being stopped still uses it."""
    return pod.terminal or (pod.deleting and pod.node is None)


def start_of(pod: Pod, now: float) -> float | None:
    """Return when the pod was bound, within plausible bounds: a status can say anything."""
    if pod.node is None:
        return None
    said = pod.ours.bound_at or pod.created
    return said if pod.created <= said <= now + _SKEW_SECONDS else pod.created


def end_of(job: Job, now: float) -> float | None:
    """Return when the job ended, no earlier than its submission and no later than now."""
    return None if job.end is None else max(min(job.end.at or now, now), job.submitted) // 1
