"""YAML as a tree of text with line numbers.

Scalars are never converted, so `no`, `010` and `1.10` keep their spelling. The tree is built from
libyaml's events and not by its composer, which recurses in C before a depth could be checked.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from reconciler.model.config.findings import Findings, quote

MAX_BYTES = 8 * 2**20
"""The text, also after gunzip or with aliases expanded."""
MAX_NESTING = 100
"""Levels of nesting in the YAML."""
MAX_VALUES = 500_000
"""Keys and values in the YAML, with aliases expanded."""
TOO_LARGE = f"the text is larger than {MAX_BYTES // 2**20} MiB"

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # as YAML counts lines
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))


@dataclass(slots=True)
class YamlNode:
    value: "str | list[YamlNode] | dict[str, YamlNode] | None"
    line: int  # for a value in a mapping, the line of its key
    style: str = ""  # of a scalar: empty if plain, else its quote or block indicator
    start: int = 0  # the line on which the value itself begins

    def describe(self) -> str:
        if isinstance(self.value, str):
            return quote(self.value)
        if self.value is None:
            return "nothing"
        return "a list" if isinstance(self.value, list) else "a mapping"


class _Refusal(Exception):
    def __init__(self, line: int | None, message: str) -> None:
        self.line, self.message = line, message


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not been read yet."""

    children: list[YamlNode]
    event: Any
    values_before: int
    characters_before: int
    height: int = 1


@dataclass(frozen=True, slots=True)
class _Anchor:
    node: YamlNode
    values: int
    characters: int
    height: int


def read_documents(text: str, findings: Findings) -> list[YamlNode] | None:
    """Return the documents that are not empty, or None if the text cannot be read at all."""
    builder = _Builder(findings)
    try:
        if len(text) > MAX_BYTES:
            raise _Refusal(None, TOO_LARGE)
        documents = builder.build(yaml.CBaseLoader(text))
        return [document for document in documents if document.value is not None]
    except _Refusal as refusal:
        findings.error(refusal.line, "", refusal.message)
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        findings.error(line, "", f"not valid YAML: {error.reason} (U+{error.character:04X})")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if unclosed := _unclosed(error, text, line, builder.long_quote):
            findings.error(unclosed[0], "", f"not valid YAML: {unclosed[1]}")
        else:
            findings.error(line, "", _syntax_message(error, text, line))
    return None


def _unclosed(
    error: yaml.MarkedYAMLError, text: str, line: int, long_quote: Any
) -> tuple[int, str] | None:
    """Return the line and cause of an unclosed quote or bracket, which the parser sees late."""
    if long_quote is not None and long_quote.end_mark.line + 1 == line:
        cause = f"the quote that opens here is not closed until line {line}; is one missing?"
        return long_quote.start_mark.line + 1, cause
    if error.context_mark is None or (start := error.context_mark.line + 1) == line:
        return None
    context, lines = error.context or "", _LINE_BREAK.split(text)
    if "quoted scalar" in context and "escape" not in (error.problem or ""):
        return start, "the quote that opens here is never closed"
    if "simple key" in context:
        return (
            start,
            f"a key needs a colon and a space; the line is {quote(lines[start - 1].strip())}",
        )
    opened, reached = lines[start - 1], "".join(lines[line - 1 : line])
    if context.endswith(("flow mapping", "flow sequence")) and _indent(reached) <= _indent(opened):
        return start, f"the {'{' if 'mapping' in context else '['} that opens here is never closed"
    return None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip()) if line.strip() else 0


def _syntax_message(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    message = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        distance = line - 1 - error.context_mark.line
        since = f" that begins {distance} line{'s' * (distance > 1)} above" if distance else ""
        message += f", {error.context}{since}"
    written = "".join(_LINE_BREAK.split(text, line)[line - 1 : line])
    if "alias" in (error.context or ""):
        return f'{message}; write a wildcard in quotes: "*"'
    if "\t" in written:
        return f"{message}; this line has a tab, and YAML is indented with spaces"
    if "\N{NO-BREAK SPACE}" in text:
        return f"{message}; the text has no-break spaces, which YAML does not take for spaces"
    return f"{message}; the line is {quote(written.strip())}" if written.strip() else message


class _Builder:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._anchors: dict[str, _Anchor] = {}
        # Both count an alias as a copy of what it names, since readers of the tree walk it so.
        self._values = 0
        self._characters = 0
        self.long_quote: Any = None  # the latest quoted scalar that spans lines

    def build(self, parser: Any) -> list[YamlNode]:
        top = _Open([], None, 0, 0)
        stack = [top]
        for event in iter(parser.get_event, None):
            kind, line = type(event), event.start_mark.line + 1
            if kind is yaml.ScalarEvent:
                node = self._scalar(event, line)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                _check_nesting(len(stack), line)
                stack.append(top := _Open([], event, self._values, self._characters))
                self._values += 1
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                closed, top = stack.pop(), stack[-1]
                node = self._close(closed)
                top.height = max(top.height, closed.height + 1)
            elif kind is yaml.AliasEvent:
                anchor = self._alias(event.anchor, line)
                _check_nesting(len(stack) - 1 + anchor.height, line)
                node = YamlNode(anchor.node.value, line, anchor.node.style, anchor.node.start)
                top.height = max(top.height, anchor.height + 1)
            else:
                continue
            if self._values > MAX_VALUES:
                raise _Refusal(line, f"there are over {MAX_VALUES:,} values, with aliases expanded")
            top.children.append(node)
        return top.children

    def _scalar(self, event: Any, line: int) -> YamlNode:
        text, style = event.value, event.style or ('"' if event.tag else "")
        node = YamlNode(None if not style and text in _NULLS else text, line, style, line)
        self._values += 1
        self._characters += len(text)
        if event.style in ("'", '"') and event.end_mark.line >= line:
            self.long_quote = event
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(node, 1, len(text), 0)
        return node

    def _alias(self, name: str, line: int) -> _Anchor:
        if (anchor := self._anchors.get(name)) is None:
            raise _Refusal(line, f"the alias {quote('*' + name)} names no finished anchor above it")
        self._values += anchor.values
        self._characters += anchor.characters
        if self._characters > MAX_BYTES:
            raise _Refusal(line, f"{TOO_LARGE}, with aliases expanded")
        return anchor

    def _close(self, closed: _Open) -> YamlNode:
        line = closed.event.start_mark.line + 1
        is_list = type(closed.event) is yaml.SequenceStartEvent
        node = YamlNode(closed.children if is_list else self._pair(closed.children), line, "", line)
        if closed.event.anchor:
            self._anchors[closed.event.anchor] = _Anchor(
                node,
                self._values - closed.values_before,
                self._characters - closed.characters_before,
                closed.height,
            )
        return node

    def _pair(self, children: list[YamlNode]) -> dict[str, YamlNode]:
        entries: dict[str, YamlNode] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                hint = "; is this a template?" if isinstance(key.value, dict) else ""
                self._findings.error(key.line, "", f"a key cannot be {key.describe()}{hint}")
            elif key.value in entries:
                message = f"the key {quote(key.value)} is repeated; keep one"
                self._findings.error(key.line, "", message)
            else:
                value.line = key.line
                entries[key.value] = value
        if (merge := entries.pop("<<", None)) is not None:
            for source in merge.value if isinstance(merge.value, list) else [merge]:
                if isinstance(source.value, dict):
                    for name, value in source.value.items():
                        entries.setdefault(name, value)
                else:
                    message = f"<< merges mappings, not {source.describe()}"
                    self._findings.error(merge.line, "", message)
        return entries


def _check_nesting(depth: int, line: int) -> None:
    if depth > MAX_NESTING:
        raise _Refusal(line, f"lists and mappings are nested over {MAX_NESTING} deep")
