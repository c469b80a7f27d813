"""What we store in the cluster, so that a new leader can go on where the last one stopped.

Every later release reads these whole: a field is added with a default, and none changes its
meaning. Records are JSON. Their times are Unix seconds unless a field says otherwise, and a field
at its default may be left out. `NAME` is the scheduler's name. Whatever names no format has been
there since format 1.

Beside the records, the scheduler keeps:

- The Lease `NAME`. Its holder is `HOST_RANDOM@ADDRESS:PORT`, so that a standby can forward
  requests.
- The ConfigMap `NAME-last-good-config`. Its key `sources.json.gz` has the data of the last good
  ConfigMaps, by name.
- Since format 2, a ResourceClaim `POD-extended-resources-DIGEST` for a pod whose extended resources
  are devices. The pod owns it, and the digest is of its UID and requests.
- Since format 3, the annotation `gang-reconciler/yunikorn-routed` on the release's Deployment. It
  is `"false"` if YuniKorn had no admission controller. Only the chart writes and reads it.

It also writes in formats that are not its own: pods' conditions and `activeDeadlineSeconds`, the
annotations that bind claims, devices' allocations, PodGroups' status, ProvisioningRequests, and the
autoscalers' annotations on a rigid gang's members.
"""

from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reconciler.model.memo import remembered

MAX_TOP_JOBS = 100
"""Jobs that `reconciler top` has moved to the front. The newest are kept, so that they fit in a
ConfigMap."""
MAX_TOP_PODS = 200
"""Waiting pods of one job that `reconciler top` moves to the front."""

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
    """How many."""
    size: dict[str, Annotated[int, Field(ge=0, lt=2**63)]]
    """The requests of each."""
    rules: str | None = ""
    """A digest of the rules that choose their nodes. Null stands for any."""


class Attempt(Record):
    """One try at starting a gang. Of several copies, the highest `number` and then `revision`
    wins.

    An exclusive JobSet's Jobs, and a LeaderWorkerSet's subgroups past the first, are groups named
    `ROLE.N`. A RayJob's submitter is the group `submitter`.
    """

    number: Count = 1
    """Counts the gang's attempts."""
    revision: Count = 0
    """Counts the changes to this record."""
    clock: Time | None = None
    """When the timeout began to run."""
    outcome: Literal["failed", "released"] | None = None
    """Set when the timeout has ended the attempt."""
    ended: Time | None = None
    """When the timeout ended it."""
    failures: Count = 0
    """Hard timeouts in a row, this attempt's included."""
    not_before: Time = 0
    """The end of the back-off after the previous attempt."""
    used: dict[str, Count] = {}
    """By group: the slots in which a member has been bound."""
    promised: dict[str, Count] = {}
    """By group: the used slots, and those whose members are about to be bound."""
    newest_pod: Time = Field(0, alias="through")
    """The `creationTimestamp` of the last pod that the attempt covers."""
    holds: dict[str, dict[str, Count]] | None = None
    """By group and node: the slots that are held without placeholders."""
    idle: Time | None = None
    """Since when the gang has had no live pod."""
    short_since: Time | None = None
    """When its recovery timeout began to run. Since format 2."""
    survivors: Count = 0
    """How many members ran while it was below its minimum. Only format 2 writes it."""
    granted: dict[str, list[GrantedSlots]] | None = None
    """By group: what the gang was granted in its turn. A gang that has begun and has none is taken
    to have been granted all that it declares. Since format 3."""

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
    """A reservation's clocks. Its nodes are not stored: a new leader chooses them afresh."""

    deadline: Time
    """When it expires, unless it makes progress."""
    expiries: Count = 0
    """How often it has expired."""
    since: Time | None = None
    """When it began. Since format 2."""
    promised: Time | None = None
    """Its start, while that is promised. Since format 2."""
    idle: Time = 0
    """What earlier tries cost other work: seconds, times the share kept idle. Since format 3."""
    resumes: Time | None = None
    """After an expiry, when it may reserve again. Since format 3."""


class RunTime(Record):
    """How long a pod was allowed, and was expected, to run when it was bound. Since format 2."""

    limit: Count | None = None
    """Its time limit, in seconds."""
    expected: Count | None = None
    """Its estimated run time, in seconds."""
    borrowed: bool = False
    """Whether it took reserved capacity as an opportunistic pod."""
    spent: Count = 0
    """The seconds of the limit that earlier pods of its job had used. Since format 3."""


class BoundAs(Record):
    """The place in which a pod was bound, once it names another. Since format 3."""

    app: str | None = None
    """Its application's id."""
    group: str | None = None
    """Its group in the gang."""


class HeldSlot(Record):
    """The capacity that is held for the replacement of one moved pod."""

    node: str
    """Where it is held."""
    size: dict[str, Annotated[int, Field(ge=0, lt=2**63)]]
    """The replacement's requests."""


class MoveRecord(Record):
    """A move that is under way. It is removed once the job's new pods have their nodes."""

    slots: dict[str, HeldSlot]
    """The destinations, by the UID of the pod that goes."""
    for_pod: str = ""
    """The UID of the waiting pod that it makes way for, or of a gang's first. A window has none."""
    until: Time
    """When the destinations are given up."""


class Requeue(Record):
    """The scheduler has taken running pods from a job. This is stored before the first of them
    goes."""

    at: Time
    """When."""
    count: Count = 1
    """The job's requeues, this one included."""
    reason: str = "Preempted"
    """The reason of the event that its pods got."""
    note: str = ""
    """The message for its owner. It names no other namespace's work."""
    by: str = ""
    """`NAMESPACE/NAME` of the job that it made way for."""
    pods: Count = 1
    """How many pods go."""
    whole: bool = False
    """Whether those are all that run."""
    lost: bool = False
    """Whether the job cannot be requeued, and so loses those pods."""
    newest_pod: Time = 0
    """When the last of those pods was created."""
    last_bound: Time = 0
    """When the last of those pods was bound."""
    age: Time = 0
    """From when its next pods count as waiting."""
    move: MoveRecord | None = None
    """Where the pods are moving to, while they are."""
    moves: Count = 0
    """How many of the job's requeues were moves, this one included."""
    moved_at: Time | None = None
    """When the job was last moved, by this requeue or an earlier one."""


class JobRecord(Record):
    """What a job's own objects cannot show. Of two copies, that with the later `at` wins.

    It is in the ConfigMap `NAME-jobs`, under a digest of the job's namespace, kind, name and UID.
    Since format 3.
    """

    namespace: str
    """The job's namespace."""
    name: str
    """The job's name."""
    at: Time
    """When the record was last changed."""
    requeue: Requeue | None = None
    """Its last requeue."""
    earlier: Requeue | None = None
    """The requeue before that. It takes the place of one that is called off."""
    timed_out: Time | None = None
    """When it reached its time limit."""
    timed_out_tasks: tuple[str, ...] = ()
    """The tasks of a sweep that have reached theirs: their indexes, or else their pods' names."""
    extension: Count = 0
    """The seconds of extension that its owner was granted."""
    met: tuple[str, ...] = ()
    """Its dependencies that had completed before they were deleted."""
    spent: dict[int, Count] = {}
    """While it is suspended: the seconds on its clocks, by their limit."""


class Extension(Record):
    """An extension of a job's time limit that an operator has forced.

    It is in the ConfigMap `NAME-jobs`, under the job's key plus `.extension`. Since format 3.
    """

    namespace: str
    """The job's namespace."""
    name: str
    """The job's name."""
    at: Time
    """When it was written."""
    seconds: Count
    """The sum of the forced extensions."""


class Suspension(Record):
    """On a workload that the scheduler has suspended in order to requeue it. Since format 3."""

    generation: int
    """The workload's generation, with that change."""
    saved: dict[str, int | bool] = {}
    """The values that are put back when it is resumed."""


class RunTimeHistory(Record):
    """The run times that estimates come from.

    It is `run-times.json` in the ConfigMap `NAME-run-times`. If it is lost or unreadable, estimates
    are learned afresh. Since format 2.
    """

    runs: dict[str, list[Count]] = {}
    """The last eight run times in seconds, oldest first, by a digest of the kind of work."""


class Topped(Record):
    """A job that an operator has moved to the front.

    `reconciler top` writes it under any key of the ConfigMap `NAME-top`. Since format 2.
    """

    at: Time
    """When. The latest is foremost."""
    job: str = Field("", max_length=512)
    """The job's name, which only people read."""
    pods: list[str] = Field(min_length=1, max_length=MAX_TOP_PODS)
    """The UIDs of its waiting pods, which no later pod can have."""


class Preempting(Record):
    """The victims that were chosen for a pod or gang."""

    victims: list[list[str]] = []
    """Their UIDs, up to 5,000. Each inner list goes whole or not at all."""
    until: Time
    """When the preemptor stops waiting for them."""


class StandsFor(Record):
    """What the scheduler's placement rules see of a placeholder, and other controllers must not."""

    size: str = ""
    """A digest of the size that was asked for, before admission added to it."""
    labels: dict[str, str] = {}
    """The member's labels."""
    host_ports: list[tuple[str, str, Count]] = []
    """The member's host ports."""
    rules: dict[str, Any] = {}
    """The member's rules about other pods, where the placeholder's own differ. Since format 2."""


R = TypeVar("R", bound=Record)


def read_record(kind: type[R], text: str | None) -> R | None:
    """Return the record, or None for a text that we cannot have written.

    So one bad pod stops nothing.
    """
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
