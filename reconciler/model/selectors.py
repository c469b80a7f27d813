"""Label selectors and node selector terms, as hashable values."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from reconciler.model.json import Json
from reconciler.model.meta import is_label_value, is_qualified_name

NODE_NAME_FIELD = "\0metadata.name"  # no label has this key, so a field can sit among labels
MAX_SELECTOR_LENGTH = 4096
"""Characters in a label selector that is given as text."""
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_REQUIREMENT = re.compile(r"(!?)\s*([^\s=!]+)(?:\s*(==|=|!=)\s*(\S*)|\s+(in|notin)\s*\((.*)\))?")
_OPERATORS = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    "!": "DoesNotExist",
    None: "Exists",
}


class Requirement(NamedTuple):
    key: str
    operator: str
    values: frozenset[str]

    def accepts(self, value: str | None) -> bool:
        """Return whether a label with this value, or a missing one, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                (bound,) = self.values
                if _INTEGER.fullmatch(value) and _INTEGER.fullmatch(bound):
                    difference = int(value) - int(bound)
                    return difference > 0 if self.operator == "Gt" else difference < 0
        return False


Selector = tuple[Requirement, ...]
"""All must hold. The empty selector matches everything."""

NOTHING: Selector = (Requirement("", "In", frozenset()),)


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(each.accepts(labels.get(each.key)) for each in selector)


def equalities(labels: Mapping[str, str] | None) -> Selector:
    pairs = sorted((labels or {}).items())
    return tuple(Requirement(key, "In", frozenset((value,))) for key, value in pairs)


def requirements(expressions: Iterable[Json] | None) -> Selector:
    return tuple(
        Requirement(each["key"], each["operator"], frozenset(each.get("values") or ()))
        for each in expressions or ()
    )


def parse_label_selector(selector: Json | None) -> Selector:
    """Return the selector. A null one matches nothing, and an empty one everything."""
    if selector is None:
        return NOTHING
    return equalities(selector.get("matchLabels")) + requirements(selector.get("matchExpressions"))


def parse_selector_text(text: str) -> Selector:
    """Parse a selector as kubectl takes it: `pool=gpu,zone in (a,b),!spot`."""
    if len(text) > MAX_SELECTOR_LENGTH:
        raise ValueError(f"it has {len(text)} characters; the most is {MAX_SELECTOR_LENGTH}")
    parts = re.split(r",(?![^(]*\))", text) if text.strip() else []
    return tuple(map(_parse_requirement_text, parts))


def _parse_requirement_text(text: str) -> Requirement:
    if match := _REQUIREMENT.fullmatch(text.strip()):
        absent, key, sign, value, word, listed = match.groups()
        values = [value] if sign else [each.strip() for each in listed.split(",")] if word else []
        if is_qualified_name(key) and all(map(is_label_value, values)) and not (absent and values):
            operator = _OPERATORS[absent or sign or word]
            return Requirement(key, operator, frozenset(values))
    raise ValueError(f"{text.strip()[:80]!r} is not a rule such as a=b, a!=b, a in (b,c), a or !a")


def parse_node_term(term: Json) -> Selector:
    """Return a node selector term as a selector. An empty one matches nothing."""
    fields = requirements(term.get("matchFields"))
    by_name = tuple(each._replace(key=NODE_NAME_FIELD) for each in fields)
    return requirements(term.get("matchExpressions")) + by_name or NOTHING
