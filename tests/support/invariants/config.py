"""The limits that the scheduler's ConfigMaps set.

Validation is not repeated here. A config that the scheduler must ignore for any reason but being
unreadable needs the annotation KNOWN_INVALID.
"""

import base64
import gzip
import math
import re
import zlib
from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import yaml

from tests.support.invariants.amounts import amounts
from tests.support.invariants.pods import YUNIKORN, json_object, seconds

KNOWN_INVALID = "test.example.com/known-invalid"
_NAMES = ("yunikorn-defaults", "yunikorn-configs")
_UNREADABLE = (yaml.YAMLError, zlib.error, OSError, EOFError, RecursionError)
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError)


class _Loader(yaml.CSafeLoader):
    """A queue may be called `no` or `010`, so only null and `<<` mean anything but text."""

    yaml_implicit_resolvers: ClassVar = {
        first: [each for each in resolvers if each[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


class Limit(NamedTuple):
    resources: Counter
    applications: int  # 0 is unlimited


def _limit(resources, applications):
    named = {re.sub("^vcore(?=@|$)", "cpu", name): n for name, n in (resources or {}).items()}
    return Limit(amounts(named), int(applications or 0))


def _queue_limit(entry):
    return _limit((entry.get("resources") or {}).get("max"), entry.get("maxapplications"))


@dataclass
class Queue:
    limit: Limit
    template: Limit | None
    acls: list
    is_leaf: bool
    guaranteed: Counter
    properties: dict
    users: dict = field(default_factory=dict)
    groups: dict = field(default_factory=dict)


def lineage(path):
    """From the queue up to root."""
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


@dataclass
class Config:
    queues: dict = field(default_factory=dict)
    takes_provided: bool = False  # the queue that a pod names is tried first
    paused: bool = False
    preempts: bool = True

    def group_of(self, path, groups):
        """The one group that an application counts against."""
        for queue in filter(None, map(self.queues.get, lineage(path))):
            for name in queue.groups:
                if name == "*" or name in groups:
                    return name
        return None

    def limits_on(self, leaf, user, groups):
        """Each as its name, its queue, itself, and whether it covers a leaf, user and groups."""
        group = self.group_of(leaf, groups)
        for path in lineage(leaf):
            if (queue := self.queues.get(path)) is None:
                continue
            yield f"queue {path}", path, queue.limit, lambda *_: True
            if limit := queue.users.get(user, queue.users.get("*")):
                yield f"user {user} in {path}", path, limit, lambda _, other, __: other == user
            if limit := queue.groups.get(group):
                yield (
                    f"group {group} in {path}",
                    path,
                    limit,
                    lambda leaf, _, groups: self.group_of(leaf, groups) == group,
                )

    def has_templates(self):
        return any(queue.template for queue in self.queues.values())

    def holds(self, path):
        return any(self.property(each, "state") == "held" for each in lineage(path))

    def property(self, path, name):
        """As the queue itself sets it, or empty."""
        return self.queues[path].properties.get(name, "") if path in self.queues else ""

    def inherited(self, path, name):
        return next(filter(None, (self.property(each, name) for each in lineage(path))), "")

    def max_grace(self, path):
        return seconds(self.inherited(path, "preemption.max-grace") or "10m")

    def budget_patience(self, path):
        given = self.inherited(path, "preemption.budget-patience") or "30m"
        return math.inf if given == "never" else seconds(given)

    def priority_against(self, path, priority, other):
        """What the queues make of a pod's priority, up to where its path parts from another."""
        for each in (each for each in lineage(path) if each not in lineage(other)):
            offset = self.property(each, "priority.offset")
            priority *= self.property(each, "priority.policy") != "fence"
            priority += int(offset) if re.fullmatch(r"[+-]?\d+", offset) else 0
        return priority

    def surely_places(self, path, user, groups):
        """Whether a pod that names this queue goes there."""
        if not (self.takes_provided and path in self.queues and self.queues[path].is_leaf):
            return False
        for acl in (acl for each in lineage(path) for acl in self.queues[each].acls):
            users, _, listed = acl.partition(" ")
            if {"*", user} & set(users.split(",")) or {"*", *groups} & set(listed.split(",")):
                return True
        return False

    def dynamic_limit(self, path, namespace):
        """For a leaf that is not in the file, given the metadata of the namespace that made it."""
        above = filter(None, map(self.queues.get, lineage(path)))
        limit = next((q.template for q in above if q.template), Limit(Counter(), 0))
        prefix = YUNIKORN + "namespace."
        annotations = (namespace or {}).get("annotations") or {}
        given = {k.removeprefix(prefix): v for k, v in annotations.items() if k.startswith(prefix)}
        resources = {n: given[f"max.{n}"] for n in ("cpu", "memory") if f"max.{n}" in given}
        if "quota" in given:
            resources = json_object(given["quota"])
        try:
            own = _limit(resources, given.get("maxApps"))
        except _MISSHAPEN:
            return Limit(Counter(), 0)
        return Limit(
            own.resources if resources or "guaranteed" in given else limit.resources,
            max(own.applications, 0) if "maxApps" in given else limit.applications,
        )


class ConfigMaps:
    def __init__(self):
        self._maps = {}

    def apply(self, obj, exists):
        """The config that comes into force, or None if the last one stays."""
        name = obj["metadata"]["name"]
        if name not in _NAMES:
            return None
        if not exists:
            self._maps.pop(name, None)
            return None
        self._maps[name] = obj
        maps = [self._maps[name] for name in _NAMES if name in self._maps]
        if any(KNOWN_INVALID in (each["metadata"].get("annotations") or {}) for each in maps):
            return None
        try:
            return read_config({key: text for each in maps for key, text in entries_of(each)})
        except _UNREADABLE + _MISSHAPEN:
            return None


def entries_of(config_map):
    yield from (config_map.get("data") or {}).items()
    for key, packed in (config_map.get("binaryData") or {}).items():
        if key.lower().endswith(".gz"):
            yield key[:-3], gzip.decompress(base64.b64decode(packed)).decode()


def read_config(data):
    config = Config(paused=data.get("reconciler.pauseBinding", "").strip().lower() == "true")
    document = yaml.load(data.get(data.get("service.policyGroup", "queues") + ".yaml", ""), _Loader)
    if document is None:
        return config
    partitions = {(p.get("name") or "default").lower(): p for p in document["partitions"]}
    partition = partitions["default"]
    switched_off = str((partition.get("preemption") or {}).get("enabled")).lower() == "false"
    paused = data.get("reconciler.pausePreemption", "").strip().lower() == "true"
    config.preempts = not (switched_off or paused)
    rule = (partition.get("placementrules") or [{"name": "provided"}])[0]
    config.takes_provided = rule["name"].lower() == "provided" and not rule.get("filter")
    top = partition.get("queues") or []
    is_root = len(top) == 1 and top[0]["name"].lower() == "root"
    root = top[0] if is_root else {"queues": top}
    _add(config, "root", root | {"limits": root.get("limits") or partition.get("limits")})
    return config


def _add(config, path, entry):
    template, children = entry.get("childtemplate"), entry.get("queues") or ()
    queue = config.queues[path] = Queue(
        _queue_limit(entry),
        _queue_limit(template) if template else None,
        [entry[key] for key in ("submitacl", "adminacl") if entry.get(key)],
        is_leaf=not children and str(entry.get("parent")).lower() != "true",
        guaranteed=_limit((entry.get("resources") or {}).get("guaranteed"), 0).resources,
        properties={
            key: str(value).strip().lower()
            for key, value in (entry.get("properties") or {}).items()
        },
    )
    for each in entry.get("limits") or ():
        limit = _limit(each.get("maxresources"), each.get("maxapplications"))
        queue.users.update(dict.fromkeys(each.get("users") or (), limit))
        queue.groups.update(dict.fromkeys(each.get("groups") or (), limit))
    for child in children:
        _add(config, f"{path}.{child['name'].lower()}", child)
