"""The keys of our YAML files, and their types. Decoding keeps lines, and goes on past faults."""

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
    "file": {"partitions": _ListOf("partition"), "checksum": "text"},
    "calendar": {"windows": _ListOf("window")},
    "window": {
        **dict.fromkeys(("name", "start", "duration", "every", "lead"), "text"),
        "nodes": _TEXTS,
        "resources": _TEXTS,
        "queues": _NAMES,
        "evict": "flag",
    },
    "partition": {
        "name": "text",
        "queues": _ListOf("queue"),
        "placementrules": _ListOf("rule"),
        "limits": _ListOf("limit"),
        "preemption": "preemption",
        "nodesortpolicy": "nodesortpolicy",
        "usergroupresolver": "usergroupresolver",
    },
    "preemption": {"enabled": "flag", "quotapreemptionenabled": "flag"},
    "nodesortpolicy": {"type": "text", "resourceweights": _MapOf("number")},
    "usergroupresolver": {"type": "text"},
    "queue": {
        "name": "text",
        "parent": "flag",
        "queues": _ListOf("queue"),
        "resources": "resources",
        "maxapplications": "count",
        "properties": _TEXTS,
        "submitacl": "text",
        "adminacl": "text",
        "childtemplate": "childtemplate",
        "limits": _ListOf("limit"),
    },
    "resources": {"guaranteed": _TEXTS, "max": _TEXTS},
    "childtemplate": {"maxapplications": "count", "properties": _TEXTS, "resources": "resources"},
    "rule": {
        "name": "text",
        "create": "flag",
        "value": "text",
        "parent": "rule",
        "filter": "filter",
    },
    "filter": {"type": "text", "users": _NAMES, "groups": _NAMES},
    "limit": {
        "limit": "text",
        "users": _NAMES,
        "groups": _NAMES,
        "maxresources": _TEXTS,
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
    """Read as Go's YAML reads it, so that an existing file keeps its meaning."""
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
    """A queue's path for messages, also when its name is missing or far too long."""
    name = clip(name).lower() or "(unnamed)"
    return f"{parent}.{name}" if parent else name


class _Decoder:
    """`path` is the queue that a value belongs to, and `field` is where it sits in that queue."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def value(self, node: YamlNode, kind: _Type, path: str, field: str) -> Any:
        """The decoded value, or None after a fault."""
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
