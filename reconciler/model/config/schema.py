"""The keys of our YAML files, and their types. Decoding keeps lines, and goes on past faults.

Resources have their Kubernetes names and quantities, such as `memory: 1.5Gi` or `pods: 100`. CPU is
`vcore` or `cpu`, and is the only resource with fractions. `nvidia.com/gpu@NVIDIA-H100` is that
resource on the nodes of one model.

Names keep their spelling, so `no` and `010` need no quotes. The wildcard does: `"*"`. Anchors and
`<<` work. A repeated or unknown key is an error. Whether a queue file is valid never depends on the
size of the cluster.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from reconciler.model.config.document import YamlNode
from reconciler.model.config.findings import Findings, clip, quote
from reconciler.model.config.tree import ROOT
from reconciler.model.config.values import boolean
from reconciler.model.quantity import INT64_MAX


class Section(dict[str, Any]):
    """A decoded mapping. A key that is null, unknown or of the wrong type is left out."""

    __slots__ = ("line", "lines", "rejected")

    def __init__(self, line: int = 0) -> None:
        self.line = line
        self.lines: dict[str, int] = {}
        self.rejected: tuple[str, ...] = ()  # already reported, so not to be called missing too

    def at(self, key: str) -> int:
        return self.lines.get(key, self.line)

    def section(self, key: str) -> "Section":
        found: Section = self.get(key, _NOTHING)
        return found

    def sections(self, key: str) -> "list[Section]":
        found: list[Section] = self.get(key, [])
        return found


_NOTHING = Section()


@dataclass(frozen=True, slots=True)
class _ListOf:
    item: str


@dataclass(frozen=True, slots=True)
class _MapOf:
    value: str


_Type = str | _ListOf | _MapOf
_TEXTS = _MapOf("text")
_NAMES = _ListOf("text")
_SECTIONS: dict[str, dict[str, _Type]] = {
    #: The top level of `queues.yaml`. With no file, or an empty one, anyone may submit, and each
    #: namespace gets a queue with no limits.
    "file": {
        #: One must be named `default`, and only that one is used.
        "partitions": _ListOf("partition"),
        #: Accepted, with no effect.
        "checksum": "text",
    },
    #: The top level of `calendar.yaml`. A bad calendar leaves the last good one in force, and the
    #: rest of the ConfigMap is applied.
    "calendar": {
        #: The maintenance windows and bookings.
        "windows": _ListOf("window"),
    },
    #: Nodes that are set aside for some time: for nobody, which is maintenance, or for some queues,
    #: which is a booking.
    "window": {
        #: Required. Up to 63 letters, digits, `-`, `_` and `.`.
        "name": "text",
        #: Required. A date, a time and an offset, such as `2027-03-02T05:00:00Z` or
        #: `2027-03-02 06:00 +01:00`.
        "start": "text",
        #: Required. Such as `90m`, `4h` or `3d`, up to a year.
        "duration": "text",
        #: The time from one opening to the next. It is exact, and does not follow daylight saving.
        #: Up to 16 openings are planned. By default the window opens once.
        "every": "text",
        #: For how long before the window work with no time limit is kept off its nodes. The default
        #: is `24h`.
        "lead": "text",
        #: The labels of its nodes. Nodes that join later count too. By default it has all nodes.
        "nodes": _TEXTS,
        #: How much of those nodes a booking has. By default it has all of them.
        "resources": _TEXTS,
        #: The queues that it is booked for, with those below them. Leave it out for maintenance.
        "queues": _NAMES,
        #: With `true`, work that is in the way is requeued when the window opens.
        "evict": "flag",
    },
    #: The queue tree, and the rules that apply to all of it.
    "partition": {
        #: `default` if left out. Two partitions must differ in more than case.
        "name": "text",
        #: The tree. Unless this is a single `root`, a `root` with no ACL is put on top. `root` is
        #: written in lower case, and has no `max` or `guaranteed`.
        "queues": _ListOf("queue"),
        #: The rules that choose an application's queue. Without any, the one rule is `provided`.
        "placementrules": _ListOf("rule"),
        #: The same as `limits` on `root`. If both are set, they must be equal.
        "limits": _ListOf("limit"),
        #: Which kinds of preemption are on.
        "preemption": "preemption",
        #: How a node is chosen.
        "nodesortpolicy": "nodesortpolicy",
        #: Accepted, with no effect.
        "usergroupresolver": "usergroupresolver",
    },
    #: The switches for preemption.
    "preemption": {
        #: With `false`, nothing is preempted. The default is `true`.
        "enabled": "flag",
        #: With `true`, a queue that is above a lowered `max` loses pods after its
        #: `quota.preemption.delay`. The default is `false`.
        "quotapreemptionenabled": "flag",
    },
    #: How a node is chosen. `RECONCILER_NODE_SCORING` wins over its `type`.
    "nodesortpolicy": {
        #: `fair` spreads pods, and `binpacking` packs them.
        "type": "text",
        #: How much each resource counts in a node's load.
        "resourceweights": _MapOf("number"),
    },
    #: A user's groups always come from the pod's `user.info`.
    "usergroupresolver": {
        #: Accepted, with no effect.
        "type": "text",
    },
    #: One queue of the tree. Only leaves take applications.
    "queue": {
        #: 1 to 64 letters, digits or `_ : # / @ -`. Case does not count: `TeamA` is `root.teama`.
        "name": "text",
        #: `true` makes a queue with no children a parent, for dynamic queues.
        "parent": "flag",
        #: Its children.
        "queues": _ListOf("queue"),
        #: Its guarantee and its maximum.
        "resources": "resources",
        #: How many applications may run at once in the subtree. 0 is unlimited. Each batch job with
        #: no application id counts as one. If a parent sets it, each child must set it too, and no
        #: higher.
        "maxapplications": "count",
        #: See [Queue properties](#queue-properties).
        "properties": _TEXTS,
        #: Who may submit: users, one space, and then groups, as in `"ana,raj ops"`, or `" ops"` for
        #: groups alone. `"*"` is everyone. A match on any queue above is enough. Nothing can deny,
        #: so `"*"` on `root` opens every queue.
        "submitacl": "text",
        #: Has the same form and the same effect as `submitacl`.
        "adminacl": "text",
        #: What the dynamic queues below it start with.
        "childtemplate": "childtemplate",
        #: Limits for users and groups.
        "limits": _ListOf("limit"),
    },
    #: A queue's guarantee and maximum. Both cover its subtree.
    "resources": {
        #: The amount that the queue is served first for, and may preempt to get. It is no higher
        #: than its `max`. The children's sum must fit the parent's guarantee, and every `max`
        #: above.
        "guaranteed": _TEXTS,
        #: The most that it may use. An unlisted resource is unlimited, and 0 forbids one. It is no
        #: higher than any `max` above it.
        "max": _TEXTS,
    },
    #: A leaf that a rule creates takes these from the nearest template above it. The annotations of
    #: its namespace go before the template. Of its parent's own properties it inherits only `state`
    #: and, unless the template sets them, `preemption.max-grace` and `preemption.budget-patience`.
    "childtemplate": {
        #: As on a queue.
        "maxapplications": "count",
        #: As on a queue.
        "properties": _TEXTS,
        #: As on a queue. If the namespace sets either `max` or `guaranteed`, both of the template's
        #: are dropped.
        "resources": "resources",
    },
    #: A placement rule. Rules are tried in order, until one gives a leaf that the user may submit
    #: to. If none does, the application goes to `root.default`, provided that this leaf exists and
    #: admits the user. Otherwise it is rejected, with a message that says what each rule did. An
    #: invalid queue name, or a path below a configured leaf, rejects it without trying later rules.
    #:
    #: A name that begins with `root.` is a full path, except from the rule `user`. Any other name
    #: goes under the result of the `parent` rule, or under `root`. Its dots become `_dot_`, except
    #: in the rule `fixed`.
    #:
    #: If a pod names a queue and is placed in another, it runs there. It gets a Warning event with
    #: both queues, the cause and, for a likely typo, the nearest leaf's name.
    "rule": {
        #: Where the queue's name comes from. `provided` takes the queue that the pod names, and
        #: `user` the submitting user. `tag` and `fixed` need a `value`.
        "name": "text",
        #: With `true`, the rule may give a queue that is not in the file.
        "create": "flag",
        #: For `tag`: `namespace`, or `namespace.parentqueue` for the namespace's annotation
        #: `yunikorn.apache.org/parentqueue`. For `fixed`: a queue that exists or may be created,
        #: and is not below a leaf. That queue has `parent: true` exactly when this is the parent of
        #: another kind of rule.
        "value": "text",
        #: The rule that gives the parent queue. A `fixed` value that starts at `root` has none.
        "parent": "rule",
        #: Whom the rule is for. By default it is for everyone.
        "filter": "filter",
    },
    #: The users and groups of a rule. A list of one entry that has any of `^$*+?()[{}|` is an
    #: unanchored regular expression in Go's syntax.
    "filter": {
        #: With `deny`, the rule is for everyone else.
        "type": "text",
        #: Users' names.
        "users": _NAMES,
        #: Groups' names. A user with no groups is in one group of the same name.
        "groups": _NAMES,
    },
    #: What users or groups may use in the queue's subtree. Every limit on the path applies. A limit
    #: must name a user or group, and limit something. It must fit the queue's own `max` and
    #: `maxapplications`, and the limit above it for that name, or else for `*`. Each name appears
    #: once in a queue, with `*` last.
    "limit": {
        #: A description, for people.
        "limit": "text",
        #: Each of these gets the whole amount. `*` stands for each user who is not named on this
        #: queue.
        "users": _NAMES,
        #: A group's members share its amount. An application counts against one group: going up
        #: from its leaf, the first listed group that its user is in. `*` is one shared amount, and
        #: must follow a named group.
        "groups": _NAMES,
        #: The most that they may use.
        "maxresources": _TEXTS,
        #: How many of their applications may run at once.
        "maxapplications": "count",
    },
}
_OF_CALENDAR = ("calendar", "window")
_OCTAL = re.compile(r"0[0-7]{1,21}")
_PREFIXED = re.compile(r"0(?:x[0-9a-fA-F]{1,16}|o[0-7]{1,22}|b[01]{1,64})")


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{quote(text)} is not a number such as 1 or 0.5")
    return number


def _count(text: str) -> int:
    """Return a count as Go's YAML reads it, so that an existing file keeps its meaning."""
    if _OCTAL.fullmatch(text):
        return int(text, 8)
    try:
        count = int(text, 0) if _PREFIXED.fullmatch(text) else _number(text)
    except ValueError:
        count = -1
    if not 0 <= count <= 2**64:
        raise ValueError(f"{quote(text)} is not a whole number from 0 to 2^64")
    return min(int(count), INT64_MAX)


_SCALARS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "text": ("text", str),
    "flag": ("true or false", boolean),
    "count": ("a whole number", _count),
    "number": ("a number", _number),
}


def decode(document: YamlNode, findings: Findings, kind: str = "file") -> Section | None:
    decoded: Section | None = _Decoder(findings).value(document, kind, "", "")
    return decoded


def child_path(parent: str, name: str) -> str:
    """Return a queue's path for messages, also when its name is missing or far too long."""
    name = clip(name).lower() or "(unnamed)"
    return f"{parent}.{name}" if parent else name


class _Decoder:
    """Decodes YAML nodes by the schema.

    `path` is the queue that a value belongs to, and `field` is where it sits in that queue.
    """

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def value(self, node: YamlNode, kind: _Type, path: str, field: str) -> Any:
        """Return the decoded value, or None after a fault."""
        value = node.value
        if isinstance(kind, _ListOf):
            if isinstance(value, list):
                return self._list(value, kind.item, path, field)
            wanted = "a list, with - before each item"
        elif isinstance(kind, _MapOf):
            if isinstance(value, dict):
                return self._map(node.line, value, kind.value, path, field)
            wanted = "a mapping of names to values"
        elif kind in _SECTIONS:
            if isinstance(value, dict):
                return self._section(node.line, value, kind, path, field)
            wanted = f"a mapping with the keys {', '.join(_SECTIONS[kind])}"
        elif isinstance(value, str):
            return value if kind == "text" else self._scalar(node.line, value, kind, path, field)
        else:
            wanted = _SCALARS[kind][0]
        message = f"{field or 'the ' + str(kind)} must be {wanted}, not {node.describe()}"
        self._findings.error(node.line, path, message)
        return None

    def _scalar(self, line: int, text: str, kind: str, path: str, field: str) -> Any:
        try:
            value = _SCALARS[kind][1](text)
        except ValueError as error:
            self._findings.error(line, path, f"{field}: {error}")
            return None
        if kind == "count" and text != str(value):
            self._findings.warn(line, path, f"{field}: {quote(text)} is read as {value}")
        return value

    def _list(self, nodes: list[YamlNode], kind: str, path: str, field: str) -> list[Any]:
        nodes = [node for node in nodes if node.value is not None]
        if kind == "queue" and not path and [_name(node).lower() for node in nodes] != [ROOT]:
            path = ROOT
        items = []
        for index, node in enumerate(nodes):
            if kind == "queue" and isinstance(node.value, dict):
                item = self.value(node, kind, child_path(path, _name(node)), "")
            else:
                item = self.value(
                    node, kind, path, "" if kind == "partition" else f"{field}[{index}]"
                )
            if item is not None:
                items.append(item)
        return items

    def _map(
        self, line: int, nodes: dict[str, YamlNode], kind: str, path: str, field: str
    ) -> Section:
        section = Section(line)
        for key, node in nodes.items():
            section.lines[key] = node.line
            if node.value is None:
                section[key] = "" if kind == "text" else 0.0
            elif (value := self.value(node, kind, path, f"{field}.{clip(key)}")) is not None:
                section[key] = value
        return section

    def _section(
        self, line: int, nodes: dict[str, YamlNode], kind: str, path: str, field: str
    ) -> Section:
        section, types = Section(line), _SECTIONS[kind]
        for key, node in nodes.items():
            if key not in types:
                self._unknown(node.line, key, kind, path, field)
            elif node.value is not None:
                section.lines[key] = node.line
                value = self.value(node, types[key], path, f"{field}.{key}" if field else key)
                if value is None:
                    section.rejected += (key,)
                else:
                    section[key] = value
        return section

    def _unknown(self, line: int, key: str, kind: str, path: str, field: str) -> None:
        kin = (home for home in _SECTIONS if (home in _OF_CALENDAR) == (kind in _OF_CALENDAR))
        homes = [home for home in kin if key in _SECTIONS[home] and home != "file"]
        hint = self._findings.suggest(key, _SECTIONS[kind])
        if homes:
            hint = f"; it is a key of {' or '.join(homes)}, so check the indentation{hint}"
        place = f" in {field}" if field else ""
        allowed = ", ".join(_SECTIONS[kind])
        self._findings.error(
            line, path, f"unknown key {quote(key)}{place} (allowed: {allowed}){hint}"
        )


def _name(queue: YamlNode) -> str:
    name = queue.value.get("name") if isinstance(queue.value, dict) else None
    return name.value if name and isinstance(name.value, str) else ""
