"""A job as the API gives it, to the commands and the dashboard alike. docs/commands.md has it."""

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
    bound: int = 0
    pending: int = 0
    placeholders: int = 0
    rejected: int = 0  # of the pending
    terminating: int = 0  # of the bound
    absent: int = 0  # members that its gang waits for, and that do not exist yet


class OtherJob(ReplyModel):
    """Both fields are null for a caller who may not see it."""

    namespace: str | None
    name: str | None


class RequeueReply(ReplyModel):
    """The last time that the scheduler took pods from a job."""

    at: float
    count: int
    reason: str
    message: str
    for_job: OtherJob | None
    lost: bool  # it could not be requeued


class JobName(ReplyModel):
    namespace: str
    name: str
    kind: str
    uid: str
    ref: str  # the shortest text that means it, and none of its namesakes, to a command

    @property
    def title(self) -> str:
        """KIND/NAME, with a tag if it needs one."""
        is_bare = self.ref == self.name
        return f"{self.kind.lower()}/{self.name}" if is_bare else self.ref


class JobReply(JobName):
    state: str
    application: str | None  # the id. A job that has never had a pod has none.
    user: str
    queue: str
    gang: bool
    pods: PodCounts
    used: dict[str, int]
    pending: dict[str, int]
    size: dict[str, int]  # of its bound, pending and absent pods
    nodes: list[str]
    submitted: float
    started: float | None
    finished: float | None
    time_limit: int | None  # with its extension
    ends_by: float | None
    requeue: RequeueReply | None
    reason: str | None
    message: str | None
    position: int | None = None
    expected_start: float | None = None


def read_job(item: Json) -> JobReply:
    """Raises TypeError for the reply of a version that has other fields."""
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
