"""The replies about why work waits, and until when."""

from typing import Literal

from manual.replies.parts import Amounts, ApplicationName, GangTimeout, Holder, Reservation
from reconciler.model.job_reply import JobName, JobReply, ReplyModel


class ExplainedApplication(ReplyModel):
    """The application of a pod that is explained."""

    id: str
    variant: str
    queue: str
    user: str


class Shortage(ReplyModel):
    """A limit that is too low."""

    name: str
    resource: str
    """It is `applications` for `maxapplications`."""
    max: int
    used: int
    kept: int
    """For work ahead in line."""
    asked: int
    short: int


class Exclusion(ReplyModel):
    """How many nodes a rule excludes. A node counts under the first rule that it fails."""

    rule: str
    nodes: int


class NodeCounts(ReplyModel):
    """How many nodes fit the pod or, for a gang, a slot that found no node."""

    total: int
    fitting: int
    excluded: list[Exclusion]


class SlotCounts(ReplyModel):
    """The slots of a gang."""

    total: int
    owed: int
    """Those in which no member has been bound yet."""
    placed: int
    """Of those, how many have a node."""
    fitting: int
    """How many more would find a node now."""


class WorkAhead(Holder):
    """Work that is ahead in line."""

    queue: str
    priority: int


class QueuePosition(ReplyModel):
    """A place among the work of one queue, and the work that goes before all queues."""

    position: int
    ahead: list[WorkAhead]
    """The first 10."""


class NodeRequest(ReplyModel):
    """What work asks of an autoscaler."""

    stage: str
    message: str
    since: str | None
    until: str | None
    labels: list[dict[str, str]]
    """The node labels that it asks for."""
    members: int
    lacking: int
    """Members that have no node."""
    atomic: bool
    """Whether it asks with ProvisioningRequests."""


class JobToMove(ReplyModel):
    """A running job whose pods would move. A tenant gets only the queue, size and nodes of another
    namespace's."""

    namespace: str | None
    name: str | None
    kind: str | None
    queue: str
    resources: Amounts
    """Of the pods that would move."""
    nodes: list[str]
    """Where those run."""
    to: list[str]
    """Where they would go."""
    why_not: str | None
    """Why the job may not be moved."""


class MoveVerdict(ReplyModel):
    """What moving running jobs would do for waiting work."""

    stage: Literal["moving", "possible", "blocked", "none", "returning"]
    """With `blocked`, some of the `jobs` may not be moved. With `none`, no moves were found or
    are needed. With `returning`, the work is itself a moved job."""
    message: str
    jobs: list[JobToMove]
    """The first 20."""


class MoveGain(ReplyModel):
    """A waiting job that moves would let start."""

    namespace: str
    name: str
    asks: Amounts
    moves: MoveVerdict


class MoveGains(ReplyModel):
    """In the order in which the work waits."""

    items: list[MoveGain]


class AwaitedPod(ReplyModel):
    """A running pod that work waits for."""

    namespace: str | None
    pod: str | None
    node: str
    expected_end: str | None
    """An estimate."""
    ends_by: str | None
    """Its time limit, with its grace period."""


class Explanation(ReplyModel):
    """Why a pod waits."""

    namespace: str
    pod: str
    state: Literal["waiting", "binding", "bound", "ended", "foreign"]
    """A pod that is `binding` has its `node`, and the write is on its way. A `foreign` one is
    another scheduler's."""
    node: str | None
    job: JobReply | None
    application: ExplainedApplication | None
    reason: str | None
    message: str | None
    asks: Amounts
    """The requests of the pod, or of all the slots that its gang still needs."""
    limits: list[Shortage]
    nodes: NodeCounts | None
    slots: SlotCounts | None
    spread: dict[str, int] | None
    """By node label: in how many domains its gang's running pods are."""
    line: QueuePosition | None
    """Null if something other than capacity or quota stops it."""
    reservation: Reservation | None
    """Its own."""
    kept_for_others: list[Reservation]
    """The reservations that it must leave alone."""
    preemption: str | None
    """Why no pod is being evicted for it, or that some are."""
    moves: MoveVerdict | None
    """Null if it lacks quota, or all the free capacity would be too little."""
    scale_up: NodeRequest | None
    timeout: GangTimeout | None
    expected_start: str | None
    """An estimate."""
    starts_by: str | None
    """A promise."""
    start_rests_on: Literal["limits", "guesses"] | None
    """Whether `expectedStart` follows from time limits alone, or from estimated run times."""
    start_unknown: str | None
    """Why `expectedStart`, or else `startsBy`, is null."""
    backfill_by: str | None
    """By when its time limit would have to end for it to start now."""
    waits_for: list[AwaitedPod]


class JobExplanation(Explanation):
    """Why a job waits, by its pod that has waited longest."""

    pods: dict[str, int]
    """How many are `waiting`, `bound` and `ended`."""
    namesakes: list[JobName]
    """Up to 10 other jobs that the name can mean."""


class JobWithNoPod(ReplyModel):
    """The explanation of a job that has no pod."""

    namespace: str
    pod: None
    job: JobReply
    pods: dict[str, int]
    namesakes: list[JobName]


class TimelineWork(ReplyModel):
    """Work in the timeline, by one of its pods. All is null for another tenant's."""

    namespace: str | None
    pod: str | None
    application: ApplicationName | None
    job: JobReply | None


class RunningWork(TimelineWork):
    """The bound pods of a job, from their first start to their last end."""

    pods: int
    resources: Amounts
    started: float
    expected_end: float | None
    ends_by: float | None
    awaited: bool
    """Whether a reservation waits for it."""
    backfilled_before: TimelineWork | None
    """The holder of a reservation that came earlier and could use its node, if this work is
    expected to be gone in time or will be evicted."""


class WaitingWork(TimelineWork):
    """A gang or a single pod that waits."""

    gang: bool
    pods: int
    resources: Amounts
    submitted: float
    reserved: bool
    expected_start: float | None
    starts_by: float | None
    start_unknown: str | None
    expected_seconds: float | None
    """Its estimated run time."""
    limit_seconds: float | None
    """The longest that it can keep its capacity."""


class HiddenWork(ReplyModel):
    """The sum of work that the caller may not see."""

    count: int
    resources: Amounts


class Timeline(ReplyModel):
    """Work in time."""

    now: float
    running_count: int
    running: list[RunningWork]
    """Up to 50: first those that are awaited or were backfilled, then those that end soonest."""
    waiting_count: int
    waiting: list[WaitingWork]
    """Up to 30: those with a reservation, then the first in line. The list ends early once
    estimating has taken 0.3 s."""
    others: dict[str, HiddenWork]
    """Under `running` and `waiting`. The other fields leave this work out."""
