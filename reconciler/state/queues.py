"""The queue tree with its usage.

Every limit, whether a queue's, a user's or a group's, is a `QuotaUsage`. An account is the list of
quotas that one user's work in one queue counts against. The tree is a function of the config and
the applications, and is built anew when either the config or a namespace's quota changes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.model.config.placement import (
    NamespaceQuota,
    charged_group,
    dynamic_parent,
    queue_spec,
)
from reconciler.model.config.tree import ROOT, Limit, Partition, QueueSpec
from reconciler.model.config.user import User
from reconciler.model.resources import Resources, accumulate
from reconciler.state.ranking import SortKey
from reconciler.state.shares import DecayedUsage, Shares


@dataclass(slots=True, eq=False)
class QuotaUsage:
    """One limit of a queue, user or group, with its usage."""

    name: str  # for messages: `queue root.ml`, `user ana in queue root.ml`
    limit: Limit
    used: dict[str, int] = field(default_factory=dict)
    applications: int = 0  # those that use anything
    accounts: int = 0
    decayed_usage: DecayedUsage | None = None  # if its queue or user is ordered by past usage

    @property
    def limited(self) -> bool:
        return bool(self.limit.resources or self.limit.max_applications)


class Front(NamedTuple):
    """The priority and age of the first waiting work in a queue."""

    priority: int
    age: SortKey


_NO_FRONT = Front(0, (math.inf, 0))


@dataclass(slots=True, eq=False)
class Queue:
    spec: QueueSpec
    parent: "Queue | None"
    quota: QuotaUsage
    children: dict[str, "Queue"] = field(default_factory=dict)
    accounts: dict[User, "Account"] = field(default_factory=dict)
    limit_quotas: dict[tuple[str, str], QuotaUsage] = field(default_factory=dict)
    quota_namespace: str | None = None  # whose annotations size this dynamic queue
    user_quotas: dict[str, QuotaUsage] = field(default_factory=dict)  # in a leaf with a half-life
    top_offset: float = -math.inf  # the highest `priority.offset` of its children
    front: Front = _NO_FRONT  # as of the last review, if it has an order of its own
    is_plain: bool = field(init=False)  # pods' priority and age order all from here to the root

    def __post_init__(self) -> None:
        own = self.spec.properties
        changes_order = own.priority_offset or own.priority_fence or not own.sort_by_priority
        plain_above = self.parent is None or self.parent.is_plain
        self.is_plain = plain_above and not (changes_order or own.half_life)

    @property
    def path(self) -> str:
        return self.spec.path

    def lineage(self) -> Iterator["Queue"]:
        queue: Queue | None = self
        while queue is not None:
            yield queue
            queue = queue.parent


@dataclass(slots=True, eq=False)
class Account:
    """The quotas that one user's work in one leaf queue counts against."""

    queue: Queue
    user: User
    group: str | None
    quotas: tuple[QuotaUsage, ...]
    holders: int = 0
    user_quota: QuotaUsage | None = None  # if its leaf orders users. It is one of `quotas`.
    decayed_usages: tuple[DecayedUsage, ...] = ()  # from the root down

    def is_rival_of(self, other: "Account") -> bool:
        """Return whether past usage decides which of the two accounts goes first."""
        for mine, theirs in zip(self.decayed_usages, other.decayed_usages, strict=False):
            if mine is not theirs:
                return mine.among == theirs.among
        return False

    @property
    def limited(self) -> bool:
        return any(quota.limited for quota in self.quotas)

    @property
    def is_over_a_limit(self) -> bool:
        return any(
            0 < quota.limit.max_applications < quota.applications
            or any(quota.used.get(name, 0) > most for name, most in quota.limit.resources.items())
            for quota in self.quotas
        )

    def charge(self, requests: Resources, sign: int, applications: int) -> None:
        for quota in self.quotas:
            accumulate(quota.used, requests, sign)
            quota.applications += applications


class QueueTree:
    def __init__(self, partition: Partition, shares: Shares) -> None:
        self.partition, self._shares = partition, shares
        shares.detach_all()
        self.queues: dict[str, Queue] = {}
        for spec in partition.queues.values():
            self._add(spec)
        self.root = self.queues[ROOT]

    def open_account(
        self, path: str, user: User, namespace: str, quota: NamespaceQuota | None
    ) -> Account:
        queue = self.queues.get(path) or self._add(queue_spec(self.partition, path))
        if queue.spec.dynamic:
            self._size_dynamic_leaf(queue, namespace, quota)
        account = queue.accounts.get(user)
        if account is None:
            account = queue.accounts[user] = _account(queue, user, self._shares)
        account.holders += 1
        return account

    def close_account(self, account: Account) -> None:
        account.holders -= 1
        if account.holders:
            return
        queue = account.queue
        del queue.accounts[account.user]
        for quota in account.quotas:
            quota.accounts -= 1
        if account.user_quota and not account.user_quota.accounts:
            _detach(queue.user_quotas.pop(account.user.name))
        for each in queue.lineage():
            for key in (("user", account.user.name), ("group", account.group or "")):
                if key in each.limit_quotas and not each.limit_quotas[key].accounts:
                    del each.limit_quotas[key]
        while queue.parent and queue.spec.dynamic and not (queue.accounts or queue.children):
            del self.queues[queue.path], queue.parent.children[queue.path]
            _detach(queue.quota)
            queue = queue.parent

    def _size_dynamic_leaf(
        self, queue: Queue, namespace: str, quota: NamespaceQuota | None
    ) -> None:
        # Where namespaces share a queue, the first by name counts, whatever order pods came in.
        asks = quota is not None and (quota.max or quota.guaranteed or quota.max_applications)
        if asks and (queue.quota_namespace is None or namespace < queue.quota_namespace):
            queue.quota_namespace = namespace
            queue.spec = queue_spec(self.partition, queue.path, quota)
        elif not queue.spec.leaf:
            queue.spec = queue_spec(self.partition, queue.path)
        else:
            return
        queue.quota.limit = Limit(queue.spec.max, queue.spec.max_applications)

    def _add(self, spec: QueueSpec) -> Queue:
        parent = None
        if spec.parent is not None:
            parent = self.queues.get(spec.parent) or self._add(
                dynamic_parent(self.partition, spec.parent)
            )
        quota = QuotaUsage(f"queue {spec.path}", Limit(spec.max, spec.max_applications))
        queue = self.queues[spec.path] = Queue(spec, parent, quota)
        if parent:
            parent.children[spec.path] = queue
            parent.top_offset = max(parent.top_offset, spec.properties.priority_offset)
            if not parent.spec.leaf and (half_life := parent.spec.properties.half_life):
                quota.decayed_usage = self._shares.attach(
                    parent.path, spec.name, half_life, spec.properties.weight, quota.used
                )
        return queue


def _detach(quota: QuotaUsage) -> None:
    if quota.decayed_usage:
        quota.decayed_usage.used = None


def _account(leaf: Queue, user: User, shares: Shares) -> Account:
    group = charged_group((queue.spec for queue in leaf.lineage()), user.groups)
    quotas = []
    for queue in leaf.lineage():
        quotas.append(queue.quota)
        for kind, name, limit in (
            ("user", user.name, queue.spec.user_limit(user.name)),
            ("group", group or "", queue.spec.group_limits.get(group or "")),
        ):
            if limit is not None:
                fresh = QuotaUsage(f"{kind} {name} in queue {queue.path}", limit)
                quotas.append(queue.limit_quotas.setdefault((kind, name), fresh))
    own = None
    if leaf.spec.leaf and (half_life := leaf.spec.properties.half_life):
        fresh = QuotaUsage(f"user {user.name} in queue {leaf.path}", Limit())
        own = leaf.user_quotas.setdefault(user.name, fresh)
        own.decayed_usage = shares.attach(leaf.path, user.name, half_life, 1, own.used)
        quotas.insert(0, own)
    for quota in quotas:
        quota.accounts += 1
    decayed_usages = tuple(quota.decayed_usage for quota in reversed(quotas) if quota.decayed_usage)
    return Account(leaf, user, group, tuple(quotas), user_quota=own, decayed_usages=decayed_usages)
