"""What one caller may see: the work of some namespaces, and only sums and sizes of the rest.

A route takes its applications and pods through the Viewer, so that searches, counts and pages are
of the caller's own work. Every reply then passes `conceal`, which takes the names out of what that
work refers to, such as the job queued ahead of it, and out of whatever a route let slip.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from types import GeneratorType
from typing import Any

from aiohttp import web

from reconciler.model import keys
from reconciler.model.accounts import OTHERS, Totals, add
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.resources import total
from reconciler.state.app_records import AppRecord
from reconciler.state.cache import Cache

HIDDEN = "another namespace's work"
NAMESPACE_TAG = "kubernetes.io/meta/namespace"
# The fields that are kept of a record about hidden work. A new field is hidden until it is listed.
_NAMELESS = frozenset(
    (
        *("queue", "priority", "gang", "resources", "node", "nodes", "adminAccess"),
        *("firm", "proven", "start", "expires", "expectedEnd", "endsBy"),
    )
)
_MAPS_OF_TEXT = ("labels", "attributes", "properties")  # in which `namespace` is just a key
_QUALIFIED_NAME = re.compile(r"(?<![\w./-])([a-z0-9-]{1,63})/[\w.-]*\w")


@dataclass
class Viewer:
    """One caller, and the namespaces in which it may list pods.

    - Jobs, applications, pods, allocations, the history, and YuniKorn's usage by user and group are
      only those of the tenant's namespaces, in searches and page counts too. Naming another
      namespace gets 403, whether or not it exists.
    - Other work that its own refers to, such as what is ahead in line, has only its queue,
      priority, size, nodes and times. Its `namespace` and all other fields are null or empty.
    - On a node and in the timeline, other work is a sum under `others`.
    - It gets all events, so that their ids stay in step. Those of hidden work lack the
      application's id and the pod's UID.
    - In the accounts it sees its own user, and for each queue the rest as the user `(others)`.
    - It sees the limits and fair shares of all queues, and of the users and groups with pods in its
      namespaces.
    - It sees all queues, nodes, devices and totals, and the config. That includes a queue that is
      named after a namespace or a user, and the names in ACLs and limits.
    """

    user: str | None = None  # None if the caller has given no identity
    namespaces: frozenset[str] | None = None  # None for all
    _cache: Cache | None = None

    def sees(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    def records(self, records: Iterable[AppRecord]) -> Iterable[AppRecord]:
        if self.namespaces is None:
            return records
        return (each for each in records if each.app.key.namespace in self.namespaces)

    def split(self, pods: Iterable[Pod]) -> tuple[list[Pod], Json]:
        """Return the pods that the caller may see, and the sum of the others."""
        own, others = list[Pod](), list[Pod]()
        for pod in pods:
            (own if self.sees(pod.namespace) else others).append(pod)
        return own, {"pods": len(others), "resources": total(p.shape.requests for p in others)}

    def accounts(self, totals: Totals) -> Totals:
        """Return the totals, with those of other users added up in each queue for a tenant.

        Accounts have no namespace, so even a teammate's may be for work that is hidden.
        """
        if self.namespaces is None:
            return totals
        seen: Totals = {}
        for payer, seconds in totals.items():
            add(seen, payer if payer.user == self.user else payer._replace(user=OTHERS), seconds)
        return seen

    def knows(self, user: str) -> bool:
        """Return whether the user is the caller, or has pods in the caller's namespaces."""
        return self.namespaces is None or user == self.user or user in self._teammates

    @cached_property
    def _teammates(self) -> set[str]:
        apps = self._cache.apps if self._cache else ()
        return {app.account.user.name for app in apps if self.sees(app.key.namespace)}

    def conceal(self, value: Any) -> Any:
        """Return a reply without the names of hidden work. Its generators stay lazy."""
        if self.namespaces is None:
            return value
        if isinstance(value, dict):
            return self._conceal_record(value)
        if isinstance(value, list | tuple):
            return list(map(self.conceal, value))
        if isinstance(value, GeneratorType):
            return self._conceal_each(value)
        if isinstance(value, str) and " " in value and "/" in value:
            return _QUALIFIED_NAME.sub(self._conceal_name, value)
        return value

    def _conceal_each(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            yield self.conceal(item)

    def _conceal_record(self, record: Json) -> Json:
        namespace = record.get("allocationTags", {}).get(NAMESPACE_TAG, record.get("namespace"))
        if not isinstance(namespace, str) or self.sees(namespace):
            return {k: v if k in _MAPS_OF_TEXT else self.conceal(v) for k, v in record.items()}
        return {
            key: each if key in _NAMELESS else [] if isinstance(each, list) else None
            for key, each in record.items()
        }

    def _conceal_name(self, match: re.Match[str]) -> str:
        namespace = match[1]
        exists = self._cache is not None and namespace in self._cache.namespace_meta
        is_hidden = exists and not self.sees(namespace) and match[0] not in keys.WRITTEN_BY_USERS
        return HIDDEN if is_hidden else match[0]


VIEWER = web.RequestKey("viewer", Viewer)
