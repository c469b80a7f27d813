"""A validated partition: the queue tree and its placement rules.

Resources have their Kubernetes names, with cpu in millicores. Paths are in lower case.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from reconciler.model.config.patterns import Patterns
from reconciler.model.json import Json
from reconciler.model.resources import Resources

ROOT = "root"
WILDCARD = "*"
MAX_QUEUE_DEPTH = 32
"""Levels of queues, with `root`."""
QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
QUEUE_NAME_RULE = "1 to 64 letters, digits or _ : # / @ -"

PreemptionPolicy = Literal["default", "fence", "disabled"]
GangStyle = Literal["elastic", "rigid"]
TimeoutStyle = Literal["Soft", "Hard", "Wait"]


@dataclass(frozen=True, slots=True)
class Properties:
    """A queue's properties, with inheritance applied. Durations are in seconds."""

    order: Literal["fifo", "fair", "responsive"] = "fifo"
    sort_by_priority: bool = True
    priority_fence: bool = False
    priority_offset: int = 0
    preemption_policy: PreemptionPolicy = "default"
    preemption_delay: float = 30.0
    quota_preemption_delay: float = 0.0  # 0 is off
    preempt_within: bool = False
    min_runtime: float = 0.0
    max_grace: int = 600  # the most of its grace period that a victim gets
    budget_patience: float = 1800.0  # how long its disruption budgets delay a reclaim; may be inf
    moves: bool = False  # its jobs may be moved, unless they decline
    move_interval: float = 3600.0
    gang_style: GangStyle | None = None
    timeout_style: TimeoutStyle | None = None  # of gangs that do not say
    infer_gangs: bool = False
    recovery_timeout: float | None = None  # may be inf; None leaves the default
    default_time_limit: int | None = None
    max_time_limit: int | None = None  # a pod that asks for more waits
    half_life: float | None = None  # of past usage, by which it orders its children or users
    weight: float = 1.0
    held_by: str | None = None  # the path of this queue, or of one above it, with that `state`
    closed_by: str | None = None

    @property
    def state(self) -> Literal["open", "held", "closed"]:
        return "closed" if self.closed_by else "held" if self.held_by else "open"

    @property
    def fair(self) -> bool:
        return self.order == "fair"


@dataclass(frozen=True, slots=True)
class Limit:
    """What one user or one group may use in a queue's subtree."""

    resources: Resources = field(default_factory=dict)  # an absent type is unlimited
    max_applications: int = 0  # 0 is unlimited


@dataclass(frozen=True, slots=True)
class Acl:
    everyone: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def allows(self, user: str, groups: Collection[str]) -> bool:
        return self.everyone or user in self.users or not self.groups.isdisjoint(groups)


@dataclass(frozen=True, slots=True)
class ChildTemplate:
    """What a dynamic leaf starts with."""

    max: Resources = field(default_factory=dict)
    guaranteed: Resources = field(default_factory=dict)
    max_applications: int = 0
    properties: Properties = Properties()
    raw_properties: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class QueueSpec:
    path: str
    parent: str | None
    leaf: bool
    dynamic: bool = False
    max: Resources = field(default_factory=dict)  # an absent type is unlimited; zero forbids
    guaranteed: Resources = field(default_factory=dict)  # never has a zero
    max_applications: int = 0  # 0 is unlimited
    properties: Properties = Properties()
    user_limits: Mapping[str, Limit] = field(default_factory=dict)  # config order, with "*"
    group_limits: Mapping[str, Limit] = field(default_factory=dict)
    submit_acl: Acl = Acl()
    admin_acl: Acl = Acl()
    template: ChildTemplate | None = None  # a parent's own, else the nearest one above it
    raw_properties: Mapping[str, str] = field(default_factory=dict)  # as written on this queue

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def user_limit(self, user: str) -> Limit | None:
        return self.user_limits.get(user) or self.user_limits.get(WILDCARD)


@dataclass(frozen=True, slots=True)
class Filter:
    """Whom a placement rule is for."""

    deny: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    user_pattern: Patterns = field(default_factory=Patterns)
    group_pattern: Patterns = field(default_factory=Patterns)

    def admits(self, user: str, groups: Collection[str]) -> bool:
        matched = (
            not (self.users or self.groups or self.user_pattern or self.group_pattern)
            or user in self.users
            or not self.groups.isdisjoint(groups)
            or self.user_pattern.matches(user)
            or any(map(self.group_pattern.matches, groups))
        )
        return matched != self.deny


@dataclass(frozen=True, slots=True)
class PlacementRule:
    name: str  # provided, user, tag, fixed, or test, which yields nothing
    create: bool = False
    value: str = ""  # in lower case
    parent: "PlacementRule | None" = None
    filter: Filter = Filter()


@dataclass(frozen=True, slots=True)
class Partition:
    queues: Mapping[str, QueueSpec]  # by path, each parent before its children
    rules: tuple[PlacementRule, ...] = (PlacementRule("provided"),)
    binpacking: bool | None = None  # None if the file does not say
    weights: Mapping[str, float] = field(default_factory=dict)
    preemption_enabled: bool = True
    quota_preemption_enabled: bool = False
    checksum: str = ""
    text: str = field(default="", repr=False)
    document: Json = field(default_factory=dict, repr=False)  # the whole file, as JSON


def lineage(path: str) -> Iterator[str]:
    """Yield the path and each one above it, ending with root."""
    while path:
        yield path
        path = path.rpartition(".")[0]


def is_absolute(name: str) -> bool:
    return name.partition(".")[0] == ROOT
