"""A job's story: its record in the history, in the log and in a trace. docs/history.md has it all.

Nothing in it is particular to the scheduler that ran the job. Later releases must read it whole:
add fields with defaults, and never change one's meaning. Of two records with one namespace and
`uid`, that with the higher `revision`, and then the later `asOf`, wins.
"""

import base64
import gzip
import io
import zlib
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

MAX_PARTS = 64  # ConfigMaps
PART_BYTES = 900_000  # of the records in one, before they are compressed
MAX_RECORD_BYTES = 32_000
MAX_COUNT = 2**31 - 1
PART_KEY = "jobs.jsonl.gz"
# While a job waits for one of these, no scheduler could start it.
NOT_ELIGIBLE = ("Held", "Suspended", "Dependency", "SchedulingGated", "VolumeNotReady")

Moment = Annotated[datetime, Meta(tz=True)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Quantities = dict[str, Annotated[str, Meta(max_length=200)]]


class _Record(Struct, gc=False, omit_defaults=True, rename="camel"):
    pass


class Tasks(_Record, array_like=True):
    """Pods that start singly, and that came, waited and ran alike. Times are in seconds."""

    after: Count  # the job's submission
    waited: Count
    ran: Count | None  # None while they run
    count: Count


class RoleRecord(_Record):
    """Equal pods of a job."""

    requests: Quantities  # of each
    name: str = ""  # of their group in a gang
    minimum: Count = 0  # that start together
    members: Count = 0  # the most that were bound at once
    waiting: Count = 0  # now, or at the job's end
    placement: dict[str, Any] = {}  # selectors, affinity, tolerations and spread, as in a pod
    labels: dict[str, str] = {}  # only if they have rules about other pods
    host_ports: tuple[tuple[str, str, Count], ...] = ()
    tasks: tuple[Tasks, ...] = ()  # of a job that is more than one pod at a time, and no gang


class Run(_Record):
    """A wait, and the time after it in which some pod of the job was bound."""

    waited: dict[str, Count] = {}  # seconds, by reason
    submit: Moment | None = None  # when its first pod was made
    eligible: Moment | None = None  # when a hold, a gate or a dependency last let it go
    start: Moment | None = None
    end: Moment | None = None
    members: tuple[Count, ...] = ()  # the most that were bound at once, for each role
    nodes: tuple[str, ...] = ()  # the first few
    node_count: Count = 0
    models: tuple[str, ...] = ()
    assembly: Count = 0  # seconds for which a gang ran in part. Only a recording has it.


class JobRef(_Record):
    """A tenant gets neither field for the work of a namespace that is hidden from it."""

    namespace: str | None
    name: str | None


class Requeued(_Record):
    number: Count
    at: Moment
    reason: str
    note: str = ""
    by: JobRef | None = None  # the job that it made way for
    pods: Count = 0
    whole: bool = False  # those were all that ran
    lost: bool = False  # they could not be made again for nothing


class Story(_Record):
    namespace: str
    name: str
    uid: str
    user: str
    queue: str
    submit: Moment
    start: Moment | None
    end: Moment | None
    outcome: str | None
    members: Count  # the most pods that were bound at once
    resources: Quantities  # their sum
    limit: Annotated[int, Meta(gt=0, le=MAX_COUNT)] | None
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None
    kind: str = ""
    state: str = ""
    reason: str = ""  # for which it waits now
    message: str = ""  # about its end
    groups: tuple[str, ...] = ()  # its user's
    application: str = ""  # the id, if its pods have one
    sequence: int = 0  # orders the jobs that came in one second
    grace: Count = 0
    preempts: bool = True
    annotations: dict[str, str] = {}  # what else its scheduling depended on, in our spelling
    roles: tuple[RoleRecord, ...] = ()
    runs: tuple[Run, ...] = ()  # of too many, the nearest are joined
    requeues: tuple[Requeued, ...] = ()  # the last few
    gated: bool = False  # Kueue or Volcano admitted it before it had pods. Only a recording has it.
    partial: bool = False  # something was left out or not seen
    key: str = ""  # finds it again, if no object gives it a UID
    revision: Count = 0
    as_of: Moment | None = None


class HistoryReply(_Record):
    now: Moment
    total: int  # that match, on all pages
    kept_since: Moment | None  # jobs that ended before have been dropped
    problem: str | None
    accelerators: list[str]
    items: list[Story]


class Header(_Record):
    """The first line of a part."""

    parts: Annotated[int, Meta(ge=1, le=MAX_PARTS)]  # how many there were when it was written
    horizon: Annotated[float, Meta(ge=0)] = 0  # the last end of a job that has been dropped


read_story = msgspec.json.Decoder(Story).decode


def moment(seconds: float) -> datetime:
    """Return the time in whole seconds, as the API server has them."""
    return datetime.fromtimestamp(seconds // 1, UTC)


def seconds_of(time: datetime | None) -> float | None:
    return time.timestamp() if time else None


def encode_story(story: Story) -> bytes:
    """Return one line of JSON. A story that is too long loses its details."""
    if len(text := msgspec.json.encode(story)) <= MAX_RECORD_BYTES:
        return text
    short = structs.replace(
        story,
        resources=dict(list(story.resources.items())[:16]),
        groups=(),
        annotations={},
        roles=(),
        runs=tuple(structs.replace(run, members=(), nodes=(), models=()) for run in story.runs),
        requeues=story.requeues[-3:],
        partial=True,
    )
    return msgspec.json.encode(short)


def part_name(scheduler_name: str, number: int) -> str:
    return f"{scheduler_name}-history-{number}"


def pack_part(header: Header, lines: Iterable[bytes]) -> str:
    content = b"\n".join((msgspec.json.encode(header), *lines))
    return base64.b64encode(gzip.compress(content, 3, mtime=0)).decode()


def unpack_part(text: str) -> tuple[Header, list[bytes]]:
    """Return a part's header and its lines. Raises ValueError."""
    try:
        with gzip.open(io.BytesIO(base64.b64decode(text))) as file:
            first, *lines = file.read(2 * PART_BYTES).split(b"\n")
        return msgspec.json.decode(first, type=Header), lines
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from error
