"""The replies about jobs and their pods."""

from typing import Literal

from msgspec import UNSET, UnsetType

from manual.replies.parts import Amounts, ApplicationName, GangTimeout, Reservation
from reconciler.model.job_reply import JobName, JobReply, ReplyModel


class PodName(ReplyModel):
    """A pod in its job's namespace."""

    name: str
    uid: str


class ListedJob(JobReply):
    """A job in the command line's list."""

    waiting_pods: list[PodName] | UnsetType = UNSET
    """Oldest first. It is there only if the request has a `name`."""


class JobList(ReplyModel):
    """The jobs that match."""

    now: float
    accelerators: list[str]
    """The resources that count as accelerators."""
    items: list[ListedJob]


class _Page(ReplyModel):
    total: int
    """How many match, on all pages."""
    offset: int
    namespaces: list[str]
    """Those in which the caller sees a job, whatever the filters."""


class JobPage(_Page):
    """A page of jobs."""

    items: list[JobReply]


class Application(JobReply, kw_only=True):
    """A job whose `state` is in the words for an application's states."""

    id: str
    variant: str
    workload: str


class ApplicationPage(_Page):
    """A page of jobs as applications."""

    items: list[Application]


class _Pod(ReplyModel):
    namespace: str
    name: str
    uid: str
    state: Literal["waiting", "bound", "ended"]
    status: str
    """`waiting`, `rejected`, `bound`, `terminating`, `succeeded`, `failed`, `deleted`,
    `placeholder` or `unbound placeholder`."""
    placeholder: bool
    group: str | None
    """Its group in a gang."""
    node: str | None
    created: float
    priority: int
    resources: Amounts
    reason: str | None
    message: str | None
    warnings: list[str]
    """About faulty or misspelt annotations."""
    tags: dict[str, str]
    """As in YuniKorn's allocations."""


class Member(_Pod):
    """A pod or placeholder of a job."""

    earlier: bool
    """Whether it did not succeed, and a later pod has followed it."""


class PodDetail(_Pod):
    """A pod. That of another scheduler has no job and no application."""

    job: JobName | None
    application: ApplicationName | None


class Slot(ReplyModel):
    """The place of one member in a gang."""

    state: Literal["bound", "done", "placeholder", "held", "waiting", "released"]
    """A member runs in a `bound` slot, and has ended in one that is `done`. A bound `placeholder`
    can keep it. A `held` slot has a node and no pod there yet, and a `waiting` one has no node.
    Nothing is kept for a `released` one."""
    pod: str | None
    node: str | None
    ending: str | None
    """The `status` of the member that has ended in it, or `deleted`."""


class Group(ReplyModel):
    """Equal slots of a gang."""

    name: str
    min_member: int
    resources: Amounts
    """Of one member."""
    counts: dict[str, int]
    """Of its slots, by state."""
    slots: list[Slot]


class Step(ReplyModel):
    """Something that has happened to a job."""

    time: float
    step: str
    """`Submitted`, `Started`, `PodFailed`, the reason of a requeue, `Resumed`, or how it ended."""
    message: str | None


class PodWarning(ReplyModel):
    """A warning, with the first pod that it is about."""

    pod: str
    message: str


class JobDetail(JobReply, kw_only=True):
    """A job in full."""

    waiting_pod: str | None
    """The pod to ask `explain` about."""
    warnings: list[PodWarning]
    groups: list[Group]
    """Empty outside a gang, and for a rejected one."""
    timeout: GangTimeout | None
    """Also null for a job with no live pod, unless the timeout has passed."""
    spread: dict[str, int]
    """By node label: in how many domains a gang's running pods are."""
    reservation: Reservation | None
    steps: list[Step]
    """They include the last 10 failed pods and the last two requeues."""
    member_count: int
    members: list[Member]
    """Waiting pods come first, then bound ones, placeholders and ended pods."""


class StateChange(ReplyModel):
    """An application has entered a state."""

    time: float
    state: str


class ApplicationDetail(JobDetail, kw_only=True):
    """A job in full, whose `state` is in the words for an application's states."""

    id: str
    variant: str
    workload: str
    state_log: list[StateChange]


class ExtendedPod(PodName):
    """The running pod on which an owner asks for an extension."""

    asks: int | None
    """The seconds that it asks for now."""


class ExtensionRecord(ReplyModel):
    """Where an operator forces an extension, in the ConfigMap `NAME-jobs`."""

    key: str
    name: str
    forced: str | None
    """The record that is there now."""


class ExtensionVerdict(ReplyModel):
    """Whether a job can be extended."""

    now: float
    job: JobReply
    total: int
    """The sum of extensions to ask for, in seconds."""
    granted: bool
    objection: str | None
    """Why its owner cannot have it."""
    can_be_forced: bool
    pod: ExtendedPod | None
    record: ExtensionRecord
