"""The queue tree with its usage.

Every limit, whether a queue's, a user's or a group's, is a meter. An account is the list of
meters that one user's work in one queue counts against. The tree is a function of the config
and the applications, and is built anew when either the config or a namespace's quota changes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from reconciler.model.config.placement import (
    NamespaceQuota,
    charged_group,
    dynamic_parent,
    queue_spec,
)
from reconciler.model.config.tree import ROOT, Limit, Partition, QueueSpec
from reconciler.model.config.user import User
from reconciler.model.resources import Resources, accumulate


@dataclass(slots=True, eq=False)
class Meter:
    name: str  # for messages: `queue root.ml`, `user ana in queue root.ml`
    limit: Limit
    used: dict[str, int] = field(default_factory=dict)
    applications: int = 0  # those that use anything
    accounts: int = 0

    @property
    def limited(self) -> bool:
        return bool(self.limit.resources or self.limit.max_applications)


@dataclass(slots=True, eq=False)
class Queue:
    spec: QueueSpec
    parent: "Queue | None"
    meter: Meter
    children: dict[str, "Queue"] = field(default_factory=dict)
    accounts: dict[User, "Account"] = field(default_factory=dict)
    limit_meters: dict[tuple[str, str], Meter] = field(default_factory=dict)
    quota_namespace: str | None = None  # whose annotations size this dynamic queue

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
    queue: Queue
    user: User
    group: str | None
    meters: tuple[Meter, ...]
    holders: int = 0

    @property
    def limited(self) -> bool:
        return any(meter.limited for meter in self.meters)

    @property
    def is_over_a_limit(self) -> bool:
        return any(
            0 < meter.limit.max_applications < meter.applications
            or any(meter.used.get(name, 0) > most for name, most in meter.limit.resources.items())
            for meter in self.meters
        )

    def charge(self, requests: Resources, sign: int, applications: int) -> None:
        for meter in self.meters:
            accumulate(meter.used, requests, sign)
            meter.applications += applications


class QueueTree:
    def __init__(self, partition: Partition) -> None:
        self.partition = partition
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
            account = queue.accounts[user] = _account(queue, user)
        account.holders += 1
        return account

    def close_account(self, account: Account) -> None:
        account.holders -= 1
        if account.holders:
            return
        queue = account.queue
        del queue.accounts[account.user]
        for meter in account.meters:
            meter.accounts -= 1
        for each in queue.lineage():
            for key in (("user", account.user.name), ("group", account.group or "")):
                if key in each.limit_meters and not each.limit_meters[key].accounts:
                    del each.limit_meters[key]
        while queue.parent and queue.spec.dynamic and not (queue.accounts or queue.children):
            del self.queues[queue.path], queue.parent.children[queue.path]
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
        queue.meter.limit = Limit(queue.spec.max, queue.spec.max_applications)

    def _add(self, spec: QueueSpec) -> Queue:
        parent = None
        if spec.parent is not None:
            parent = self.queues.get(spec.parent) or self._add(
                dynamic_parent(self.partition, spec.parent)
            )
        meter = Meter(f"queue {spec.path}", Limit(spec.max, spec.max_applications))
        queue = self.queues[spec.path] = Queue(spec, parent, meter)
        if parent:
            parent.children[spec.path] = queue
        return queue


def _account(leaf: Queue, user: User) -> Account:
    group = charged_group((queue.spec for queue in leaf.lineage()), user.groups)
    meters = []
    for queue in leaf.lineage():
        meters.append(queue.meter)
        for kind, name, limit in (
            ("user", user.name, queue.spec.user_limit(user.name)),
            ("group", group or "", queue.spec.group_limits.get(group or "")),
        ):
            if limit is not None:
                fresh = Meter(f"{kind} {name} in queue {queue.path}", limit)
                meters.append(queue.limit_meters.setdefault((kind, name), fresh))
    for meter in meters:
        meter.accounts += 1
    return Account(leaf, user, group, tuple(meters))
