"""The parts that several replies have."""

from typing import Literal

from reconciler.model.job_reply import JobName, ReplyModel

Amounts = dict[str, int]


class Holder(ReplyModel):
    """A pod or gang that waits. The names of another tenant's work are null."""

    namespace: str | None
    application: str | None
    variant: str | None
    """Distinguishes applications that have one id."""
    pod: str | None
    """The pod, or the gang's first."""
    gang: bool
    job: JobName | None
    """The job of a gang."""


class Reservation(Holder):
    """Capacity and quota that are kept for work that waits."""

    firm: bool
    """Whether it has turned other work away."""
    expires: float | None
    start: float | None
    """When its capacity is needed, if that is known. Work that is gone by then may backfill."""
    proven: bool
    """Whether `start` follows from time limits alone."""
    resources: Amounts
    nodes: dict[str, Amounts]
    """What it keeps on each node."""
    limits: list[str]
    """The quotas in which it keeps `resources`."""


class GangTimeout(ReplyModel):
    """The clock of a gang's attempt to start."""

    style: Literal["Soft", "Hard", "Wait"]
    seconds: float
    attempt: int
    ends: float | None
    """Null unless the clock runs and a slot has had no member."""
    outcome: Literal["failed", "released"] | None
    """Set after a timeout."""


class ApplicationName(ReplyModel):
    """The application of a pod."""

    namespace: str
    id: str
    variant: str
    """Distinguishes applications that have one id."""
    workload: str
    """`KIND/NAME`, where a whole namespace shares the id."""
    name: str
    queue: str
    user: str
