"""The replies about the cluster: its queues, nodes, usage and config."""

from typing import Any, Literal

from msgspec import UNSET, UnsetType

from manual.replies.jobs import PodDetail
from manual.replies.parts import Amounts, Reservation
from reconciler.model.accounts import AccountsState
from reconciler.model.job_reply import ReplyModel
from reconciler.web.calendar import WindowReply

QueueState = Literal["open", "held", "closed"]


class Caller(ReplyModel):
    """Who asks."""

    user: str | None
    """Null if the API needs no token."""
    namespaces: list[str] | None
    """Null for a caller who sees all."""


class Overview(ReplyModel):
    """The totals of the cluster."""

    version: str
    replica: str
    leading: bool
    """False if a standby had to answer."""
    leader: str | None
    now: float
    viewer: Caller
    config_valid: bool
    binding_paused: bool
    nodes: int
    capacity: Amounts
    used: Amounts
    """It includes the pods of other schedulers."""
    reserved: Amounts
    jobs: dict[str, int]
    """By state."""
    applications: dict[str, int]
    """The same jobs, by an application's states."""
    pods: dict[str, int]
    """How many are `bound`, `pending` and `placeholders`."""
    pending_by_reason: dict[str, int]


class FairShare(ReplyModel):
    """The past usage of a queue or user."""

    weight: float
    half_life: float
    usage: float
    """As a share of the cluster."""
    share: float
    """Its part of its own and its siblings' usage."""
    target: float
    """The part that its weight gives it."""


class QueueStatus(ReplyModel):
    """A queue, with those below it. A model's amounts are under `RESOURCE@MODEL`."""

    name: str
    state: QueueState
    standing: FairShare | None
    """Null unless its parent has a half-life."""
    users: dict[str, FairShare]
    used: Amounts
    guaranteed: Amounts
    max: Amounts
    pending: Amounts
    jobs: dict[str, int]
    """How many are `running` and `waiting`."""
    limited_by: str | None
    """The limit for which most of its jobs wait, or `Nodes`."""


class QueueList(ReplyModel):
    """All queues, each parent before its children."""

    now: float
    accelerators: list[str]
    items: list[QueueStatus]


class QueueFacts(ReplyModel):
    """What YuniKorn's reply about a queue lacks."""

    name: str
    order: Literal["fifo", "fair", "responsive"]
    jobs: dict[str, int]
    """How many are `running` and `waiting`."""


class ReachedLimit(ReplyModel):
    """A limit of a queue, user or group."""

    name: str
    resource: str
    max: int | None
    used: int
    blocking: bool
    """Whether work waits for it, which can be before it is used up."""


class LimitedQueue(ReplyModel):
    """A queue that is held, closed or at a limit."""

    queue: str
    state: QueueState
    reached: list[ReachedLimit]
    """At most 10."""


class Models(ReplyModel):
    """Accelerators, as `RESOURCE@MODEL`."""

    capacity: Amounts
    used: dict[str, Amounts]
    """By queue."""


class Taint(ReplyModel):
    """A taint of a node."""

    key: str
    value: str
    effect: str
    condition: str | None
    """What a taint of Kubernetes' own stands for."""


class TaintedNodes(Taint):
    """A taint, and where it is."""

    nodes: list[int]
    """Indexes into `names`."""


class UnusableNodes(ReplyModel):
    """Nodes whose idle capacity new work cannot use."""

    cause: str
    nodes: list[int]
    """Indexes into `names`."""


class Grouping(ReplyModel):
    """A label of model or place that some node has."""

    label: str
    meaning: str


class NodeColumns(ReplyModel):
    """All nodes. `used[r][n]` is the amount of `resources[r]` on `names[n]`."""

    names: list[str]
    all_resources: list[str]
    resources: list[str]
    capacity: list[list[int]]
    used: list[list[int]]
    """It includes the pods of other schedulers."""
    free: list[list[int]]
    """What is neither used, reserved nor unusable."""
    unusable: list[list[UnusableNodes]]
    cordoned: list[int]
    """Indexes into `names`."""
    taints: list[TaintedNodes]
    groupings: list[Grouping]
    label_values: list[str | None] | None
    reservations: list[Reservation]


class DeviceClaim(ReplyModel):
    """A ResourceClaim that has a device. The names of another tenant's are null."""

    namespace: str | None
    name: str | None
    admin_access: bool
    pods: list[str]


class Device(ReplyModel):
    """A device as its driver publishes it, and who has it."""

    driver: str
    pool: str
    name: str
    attributes: dict[str, Any]
    capacity: dict[str, str]
    taints: list[dict[str, Any]]
    """With those of DeviceTaintRules."""
    shareable: bool
    classes: list[str]
    """The classes that select it."""
    local: bool
    """Whether only this node can use it."""
    state: Literal["free", "held", "allocated", "unusable"]
    """It is `held` for a pod or slot that has a node, and `unusable` because of its `fault`."""
    usable: bool
    """Whether a claim with no toleration could have it."""
    fault: str | None
    consumed: dict[str, str]
    """What is taken of a shareable device's capacity."""
    claims: list[DeviceClaim]


class HiddenPods(ReplyModel):
    """The sum of the pods that the caller may not see."""

    pods: int
    resources: Amounts


class NodeDetail(ReplyModel):
    """One node."""

    name: str
    labels: dict[str, str]
    taints: list[Taint]
    capacity: Amounts
    used: Amounts
    reservations: list[Reservation]
    pods: list[PodDetail]
    others: HiddenPods
    devices: list[Device]
    """Those that it can use."""


class LargestGang(ReplyModel):
    """No node has more than `each` free, and `members` nodes have that much."""

    members: int
    each: int


class NodeGroup(ReplyModel):
    """One resource on the nodes with these labels."""

    labels: dict[str, str]
    nodes: list[str]
    total: int
    used: int
    free: int
    reserved: int
    unusable: int
    largest_gang: LargestGang
    largest_in_rack: LargestGang | None


class Capacity(ReplyModel):
    """Where one resource is free."""

    resource: str
    by: list[str]
    """The labels that nodes are grouped by."""
    rack: str | None
    """The label that means a rack."""
    items: list[NodeGroup]
    across_racks: list[NodeGroup]
    """The same, without the rack's label."""


class Calendar(ReplyModel):
    """The windows, in order of their present or next opening."""

    now: float
    items: list[WindowReply]


class UsageRow(ReplyModel):
    """What one user has used in one queue on one day. Rows do not overlap."""

    day: str
    queue: str
    user: str
    model: str | None
    """A row with a model has only what was counted by that model."""
    seconds: dict[str, float]
    """Each amount, times seconds."""
    namespace: str | UnsetType | None = UNSET
    """Only with `by=namespace`. It is null for one that the caller may not see, and for what a
    release before 0.3.0 counted."""


class Usage(ReplyModel):
    """The accounts."""

    now: float
    kept_since: str | None
    """The oldest day."""
    accelerators: list[str]
    problem: str | None
    """Set for a day after their ConfigMap was found damaged or deleted."""
    items: list[UsageRow]


class Finding(ReplyModel):
    """An error or a warning about the config."""

    source: str
    """The ConfigMap key that `line` counts in."""
    line: int | None
    path: str
    message: str
    text: str
    """The whole finding, on one line."""


class ConfigInForce(ReplyModel):
    """The last good config."""

    checksum: str
    data: dict[str, str]
    """The merged keys of both ConfigMaps."""
    queues: str
    """The queue file, which may be the default one."""


class RefusedConfig(ReplyModel):
    """ConfigMaps that have errors."""

    data: dict[str, dict[str, str]]
    """By ConfigMap, with gzipped keys unpacked."""
    errors: list[Finding]


class ConfigStatus(ReplyModel):
    """The config of one replica."""

    in_force: ConfigInForce | None
    """Null if there has never been a valid one."""
    refused: RefusedConfig | None
    warnings: list[Finding]
    """They include limits on what no node has."""
    vanished: list[str]
    """Deleted ConfigMaps whose last good content still applies."""


class SchedulerSettings(ReplyModel):
    """What the scheduler decides by. For a tenant, the last three fields are empty."""

    now: float
    namespace: str
    scheduler_name: str
    tuning: dict[str, Any]
    """The settings for scheduling that are set."""
    webhooks: bool
    route_all_namespaces: bool
    run_times: dict[str, list[int]]
    past_usage: AccountsState | None
    topped: dict[str, float]
    """When each pod was moved to the front, by its UID."""


class StandInNamespace(ReplyModel):
    """A made-up namespace with the stand-ins for hidden work."""

    namespace: str
    queue: str | None
    run_times: dict[str, list[float]]


class Snapshot(ReplyModel):
    """The cluster, with hidden work under the names of its stand-ins."""

    namespaces: list[str]
    """Those that the caller is to list itself."""
    objects: list[dict[str, Any]]
    """All other Kubernetes objects."""
    stand_ins: list[StandInNamespace]
    run_times: dict[str, list[int]]
    past_usage: AccountsState
    topped: dict[str, float]
