"""A job's story: its record in the history, in the log and in a trace.

Nothing in it is particular to the scheduler that ran the job. Later releases must read it whole:
add fields with defaults, and never change one's meaning. Of two records with one namespace and
`uid`, that with the higher `revision`, and then the later `asOf`, wins.
"""

import base64
import gzip
import zlib
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

MAX_PARTS = 64
"""ConfigMaps of the history. Each has up to 900 kB of records, before compression."""
PART_BYTES = 900_000  # of the records in one, before they are compressed
MAX_RECORD_BYTES = 32_000
"""One record of the history. A larger one loses its roles, groups and nodes."""
MAX_COUNT = 2**31 - 1
"""Any count, or time in seconds, in a record of the history."""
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

    after: Count
    """From the job's submission to their creation."""
    waited: Count
    """How long they waited."""
    ran: Count | None
    """How long they ran, or null while they run."""
    count: Count
    """How many they are."""


class RoleRecord(_Record):
    """Equal pods of a job."""

    requests: Quantities
    """The requests of each."""
    name: str = ""
    """The name of their group in a gang."""
    minimum: Count = 0
    """How many start together."""
    members: Count = 0
    """The most that were bound at once."""
    waiting: Count = 0
    """How many wait now, or waited at the job's end."""
    placement: dict[str, Any] = {}
    """Their selectors, affinity, tolerations and spread, as in a pod."""
    labels: dict[str, str] = {}
    """Their labels, if they have rules about other pods."""
    host_ports: tuple[tuple[str, str, Count], ...] = ()
    """Their host ports."""
    tasks: tuple[Tasks, ...] = ()
    """The single pods of a job that runs several at a time, and is no gang."""


class Run(_Record):
    """A wait, and the time after it in which some pod of the job was bound."""

    waited: dict[str, Count] = {}
    """The seconds that it waited before this run, by reason."""
    submit: Moment | None = None
    """When its first pod was created."""
    eligible: Moment | None = None
    """When a hold, a suspension, a gate, a missing volume or a dependency last let it go."""
    start: Moment | None = None
    """When its first pod was bound. A last wait has no start."""
    end: Moment | None = None
    """When its last pod ended."""
    members: tuple[Count, ...] = ()
    """For each role, the most pods that were bound at once."""
    nodes: tuple[str, ...] = ()
    """The first few of its nodes."""
    node_count: Count = 0
    """How many nodes it had."""
    models: tuple[str, ...] = ()
    """The models of its accelerators."""
    assembly: Count = 0
    """The seconds for which a gang ran in part. Only a recording has it."""


class JobRef(_Record):
    """Another job. Both fields are null for a caller who may not see its namespace."""

    namespace: str | None
    """Its namespace."""
    name: str | None
    """Its name."""


class Requeued(_Record):
    """One time that the scheduler took running pods from the job."""

    number: Count
    """Counts the job's requeues."""
    at: Moment
    """When."""
    reason: str
    """The reason of the event that its pods got."""
    note: str = ""
    """The message of that event."""
    by: JobRef | None = None
    """The job that it made way for."""
    pods: Count = 0
    """How many pods went."""
    whole: bool = False
    """Whether those were all that ran."""
    lost: bool = False
    """Whether the job could not be requeued, and so lost them."""
    moves: Count = 0
    """How many of the job's requeues were moves, this one included."""


class Story(_Record):
    """One job's record, in the history, in the log and in a trace.

    Its times are RFC 3339, in whole seconds. It has no command, image or environment variable.
    """

    namespace: str
    """The job's namespace."""
    name: str
    """The job's name."""
    uid: str
    """Distinguishes jobs with the same name."""
    user: str
    """Its user."""
    queue: str
    """The path of its queue."""
    submit: Moment
    """When it was submitted."""
    start: Moment | None
    """Its first start, or null."""
    end: Moment | None
    """Its end, or null."""
    outcome: str | None
    """`Succeeded`, `Failed`, `TimedOut`, `Cancelled`, `Rejected`, or null until it has ended."""
    members: Count
    """The most pods that were bound at once."""
    resources: Quantities
    """The sum of those pods' requests."""
    limit: Annotated[int, Meta(gt=0, le=MAX_COUNT)] | None
    """Its time limit in seconds, with any extension."""
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None
    """Its pods' priority."""
    kind: str = ""
    """The kind of its workload."""
    state: str = ""
    """Its state."""
    reason: str = ""
    """Why it waits now."""
    message: str = ""
    """How it ended."""
    groups: tuple[str, ...] = ()
    """Its user's groups."""
    application: str = ""
    """The application id, if its pods have one."""
    sequence: int = 0
    """Orders the jobs that were submitted in one second."""
    grace: Count = 0
    """Its pods' grace period, in seconds."""
    preempts: bool = True
    """Whether it may preempt. It is left out when true."""
    annotations: dict[str, str] = {}
    """What else its scheduling depended on, as our annotations spell it."""
    roles: tuple[RoleRecord, ...] = ()
    """Its kinds of pod."""
    runs: tuple[Run, ...] = ()
    """Its waits and runs. If there are too many, the nearest are joined."""
    requeues: tuple[Requeued, ...] = ()
    """Its last requeues."""
    gated: bool = False
    """Whether Kueue or Volcano admitted it before it had pods. Only a recording has it."""
    partial: bool = False
    """Whether details were left out or not seen."""
    key: str = ""
    """The scheduler's own key for a job whose objects give it no UID."""
    revision: Count = 0
    """Of two records with one `namespace` and `uid`, the higher revision holds."""
    as_of: Moment | None = None
    """When the record was made. Of two with one revision, the later holds."""


class HistoryReply(_Record):
    """A page of the history. Times are RFC 3339."""

    now: Moment
    total: int
    """How many jobs match, on all pages."""
    kept_since: Moment | None
    """Jobs that ended before this time have been dropped."""
    problem: str | None
    """Set for a day after a ConfigMap of the history was found damaged or deleted."""
    accelerators: list[str]
    items: list[Story]


class Header(_Record):
    """The first line of one part of the history. Each other line is a [Story](#story).

    The parts are the ConfigMaps `NAME-history-0` and so on, each with the gzipped `jobs.jsonl.gz`
    in its `binaryData`. A job may be in several parts. Since format 3.
    """

    parts: Annotated[int, Meta(ge=1, le=MAX_PARTS)]
    """How many parts there were when it was written."""
    horizon: Annotated[float, Meta(ge=0)] = 0
    """The last end of a job that has been dropped."""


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
        inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)  # which selects the gzip format
        first, *lines = inflater.decompress(base64.b64decode(text), 2 * PART_BYTES).split(b"\n")
        if not (inflater.eof or inflater.unconsumed_tail):
            raise ValueError("it is cut short")
        return msgspec.json.decode(first, type=Header), lines
    except (zlib.error, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from error
