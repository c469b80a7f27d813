"""A job as the API gives it, to the commands and the dashboard alike."""

import re

import msgspec
from msgspec import Struct

from reconciler.model.json import Json
from reconciler.model.meta import digest

_TAG_LENGTH = 6
_TAGGED = re.compile(rf"(.+)@([0-9a-f]{{{_TAG_LENGTH}}})", re.DOTALL)


class ReplyModel(Struct, rename="camel", gc=False):
    def as_json(self) -> Json:
        fields: Json = msgspec.to_builtins(self)
        return fields


class PodCounts(ReplyModel):
    """How many pods of a job are in each state."""

    bound: int = 0
    pending: int = 0
    placeholders: int = 0
    rejected: int = 0
    """These count among the `pending`."""
    terminating: int = 0
    """These count among the `bound`."""
    absent: int = 0
    """Members that its gang waits for, and that do not exist yet."""


class OtherJob(ReplyModel):
    """Both fields are null for a caller who may not see it."""

    namespace: str | None
    name: str | None


class RequeueReply(ReplyModel):
    """The last time that the scheduler took pods from a job."""

    at: float
    count: int
    """How often the job has been requeued."""
    reason: str
    message: str
    for_job: OtherJob | None
    """The job that it made way for."""
    lost: bool
    """Whether it could not be requeued."""


class JobName(ReplyModel):
    """A job, where a reply only names it."""

    namespace: str
    name: str
    kind: str
    uid: str
    ref: str
    """The shortest text that means only this job to a command."""

    @property
    def title(self) -> str:
        """KIND/NAME, with a tag if it needs one."""
        is_bare = self.ref == self.name
        return f"{self.kind.lower()}/{self.name}" if is_bare else self.ref


class JobReply(JobName):
    """A job, with its state."""

    state: str
    """`Waiting`, `Held`, `Suspended`, `Running`, `Completed`, `Failed`, `TimedOut` or
    `Cancelled`."""
    application: str | None
    """Its pods' application id, or null if the replica has seen no pod of it."""
    user: str
    queue: str
    gang: bool
    pods: PodCounts
    used: dict[str, int]
    """The requests of its bound pods and placeholders."""
    pending: dict[str, int]
    """The requests of its pending pods."""
    size: dict[str, int]
    """The requests of its bound, pending and absent pods."""
    nodes: list[str]
    submitted: float
    started: float | None
    finished: float | None
    time_limit: int | None
    """In seconds, with any extension."""
    ends_by: float | None
    """When its running pods reach their time limit."""
    requeue: RequeueReply | None
    reason: str | None
    """Why its oldest pending pod waits, why it has no pod, or why it did not complete."""
    message: str | None
    position: int | None = None
    """Its place in line. Only the route `jobs` fills it."""
    expected_start: float | None = None
    """An estimate. Only the route `jobs` fills it."""


def read_job(item: Json) -> JobReply:
    """Return the item as a JobReply, or raise TypeError if its version has other fields."""
    try:
        return msgspec.convert(item, JobReply)
    except msgspec.ValidationError as error:
        raise TypeError(error) from error


def tag_of(uid: str) -> str:
    """Return what follows the `@` in the name of a job that has namesakes of its own kind."""
    return digest(uid)[:_TAG_LENGTH]


def split_tag(text: str) -> tuple[str, str | None]:
    tagged = _TAGGED.fullmatch(text)
    return (tagged[1], tagged[2]) if tagged else (text, None)
