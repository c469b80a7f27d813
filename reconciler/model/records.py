"""What we store in annotations, so that the cluster alone tells a successor where things stand.

Later releases must read these whole: add fields with defaults, and never change one's meaning.
Times are Unix seconds.
"""

from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reconciler.model.memo import remembered

MAX_TOP_JOBS, MAX_TOP_PODS = 100, 200  # together they fit in a ConfigMap

EXTENSION_SUFFIX = ".extension"  # after a job's key, in the ConfigMap of records about jobs

Count = Annotated[int, Field(ge=0, le=2**31)]
Time = Annotated[float, Field(ge=0, le=2**36)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    @property
    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True, by_alias=True)


class Phase(StrEnum):
    WAITING = "Waiting"
    SECURING = "Securing"  # its clock runs
    STARTED = "Started"
    RELEASED = "Released"  # by a Soft timeout, or by one that only freed slots which were left over
    FAILED = "Failed"  # by a Hard timeout

    @property
    def has_ended(self) -> bool:
        return self in (Phase.RELEASED, Phase.FAILED)


class GrantedSlots(Record):
    """Equal slots that a gang was granted in its turn."""

    count: Count
    size: dict[str, Annotated[int, Field(ge=0, lt=2**63)]]  # the requests of each
    rules: str | None = ""  # a digest of what chooses their nodes. None stands for any.


class Attempt(Record):
    """One try at starting a gang. Of several copies, the highest (number, revision) holds."""

    number: Count = 1
    revision: Count = 0
    clock: Time | None = None  # when the timeout began to run
    outcome: Literal["failed", "released"] | None = None  # set when the timeout has ended it
    ended: Time | None = None
    failures: Count = 0  # Hard timeouts in a row, this attempt's included
    not_before: Time = 0  # the back-off after the previous attempt
    used: dict[str, Count] = {}  # by group: slots in which a member has been bound
    promised: dict[str, Count] = {}  # those, and the slots whose members are about to be
    newest_pod: Time = Field(0, alias="through")  # the creationTimestamp of the last that it covers
    holds: dict[str, dict[str, Count]] | None = None  # group, node, slots held without placeholders
    idle: Time | None = None  # since when the gang has had no live pod
    short_since: Time | None = None  # when its recovery timeout began to run
    survivors: Count = 0  # members that ran meanwhile. Only format 2 has it.
    granted: dict[str, list[GrantedSlots]] | None = None  # by group. Formats 1 and 2 have none.

    @property
    def phase(self) -> Phase:
        if self.outcome is not None:
            return Phase.FAILED if self.outcome == "failed" else Phase.RELEASED
        if self.used:
            return Phase.STARTED
        return Phase.WAITING if self.clock is None else Phase.SECURING

    def deadline(self, timeout: float) -> float | None:
        return None if self.clock is None or self.phase.has_ended else self.clock + timeout


class Reserved(Record):
    """When a reservation expires unless it makes progress. Its nodes are chosen afresh."""

    deadline: Time
    expiries: Count = 0
    since: Time | None = None  # when it began
    promised: Time | None = None  # its start, while that is promised
    idle: Time = 0  # what earlier tries cost other work: seconds, times the share kept idle
    resumes: Time | None = None  # after an expiry, when it may reserve again


class RunTime(Record):
    """How long a pod was allowed, and was expected, to run when it was bound. In seconds."""

    limit: Count | None = None
    expected: Count | None = None
    borrowed: bool = False  # it took reserved capacity as an opportunistic pod
    spent: Count = 0  # of the limit, by the pods of its job that came before it


class Requeue(Record):
    """We have taken running pods from a job. It is stored before the first of them goes."""

    at: Time
    count: Count = 1  # with the earlier ones
    reason: str = "Preempted"
    note: str = ""  # for its owner, so it names no other namespace's work
    by: str = ""  # NAMESPACE/NAME of the job that it made way for
    pods: Count = 1  # that go
    whole: bool = False  # those are all that run
    lost: bool = False  # it will not come back for nothing
    newest_pod: Time = 0  # when the last of the pods that go was created,
    last_bound: Time = 0  # and was bound
    age: Time = 0  # from when its next pods count as waiting


class JobRecord(Record):
    """What a job's own objects cannot tell. Of two copies, that with the later `at` holds."""

    namespace: str
    name: str
    at: Time
    requeue: Requeue | None = None
    earlier: Requeue | None = None  # takes the place of one that is called off
    timed_out: Time | None = None
    timed_out_tasks: tuple[str, ...] = ()  # of a sweep: their indexes, or else their pods' names
    extension: Count = 0  # seconds that its owner was granted
    met: tuple[str, ...] = ()  # its dependencies that had completed before they were deleted
    spent: dict[int, Count] = {}  # while it is suspended: the seconds on its clocks, by their limit


class Extension(Record):
    """The seconds by which an operator has extended a job's time limit, in all."""

    namespace: str
    name: str
    at: Time
    seconds: Count


class Suspension(Record):
    """On a workload that we have suspended in order to requeue it."""

    generation: int  # the workload's, with our change
    saved: dict[str, int | bool] = {}  # what its adapter needs in order to resume it


class RunTimeHistory(Record):
    """The last run times in seconds, by a digest of what kind of work it was. Oldest first."""

    runs: dict[str, list[Count]] = {}


class Topped(Record):
    """A job that an operator has moved to the front. No later pod can have one of these UIDs."""

    at: Time
    job: str = Field("", max_length=512)  # for people who read the ConfigMap
    pods: list[str] = Field(min_length=1, max_length=MAX_TOP_PODS)


class Preempting(Record):
    """The victims chosen for a pod or gang. Each inner list of UIDs goes whole or not at all."""

    victims: list[list[str]] = []
    until: Time


class StandsFor(Record):
    """What our own placement rules see of a placeholder, but other controllers must not."""

    size: str = ""  # a digest of the size that was asked for, before admission added to it
    labels: dict[str, str] = {}
    host_ports: list[tuple[str, str, Count]] = []
    rules: dict[str, Any] = {}  # the member's rules about other pods, where its own differ


R = TypeVar("R", bound=Record)


def read_record(kind: type[R], text: str | None) -> R | None:
    """None for a text that we cannot have written, so that one bad pod stops nothing."""
    if not text:
        return None
    record = _read(kind, text)
    return record if isinstance(record, kind) else None


@remembered(1024)
def _read(kind: type[Record], text: str) -> Record | None:
    try:
        return kind.model_validate_json(text)
    except ValidationError:
        return None
