"""What a pod's gang annotations declare, or exactly what is wrong with them."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from reconciler.model import keys
from reconciler.model.node import MAX_AMOUNT
from reconciler.model.quantity import INT64_MAX
from reconciler.model.resources import scaled, total
from reconciler.model.shape import PLACEMENT_FIELDS, Shape, make_shape, placement_of
from reconciler.model.task_groups import TaskGroupSpec, near_miss

DEFAULT_TIMEOUT = 900
MAX_GROUPS = 256
_TIMEOUT = "placeholderTimeoutInSeconds"
_STYLE = "gangSchedulingStyle"
_GANG_KEYS = [keys.TASK_GROUPS, keys.TASK_GROUP_NAME, keys.POLICY_PARAMETERS]
_GROUPS = TypeAdapter(list[TaskGroupSpec])


@dataclass(frozen=True, slots=True, eq=False)
class TaskGroup:
    name: str
    min_members: int
    shape: Shape
    labels: Mapping[str, str]
    annotations: Mapping[str, str]


@dataclass(frozen=True, slots=True, eq=False)
class Declaration:
    """A pod's task groups and policy parameters. A faulty part has YuniKorn's default."""

    groups: Mapping[str, TaskGroup]
    hard: bool
    timeout: int
    groups_text: str
    parameters_text: str
    faults: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(group.min_members for group in self.groups.values())

    def asks_the_same_as(self, other: "Declaration") -> bool:
        """Whether the groups are equal, however they are spelt."""
        return self is other or _slots(self) == _slots(other)

    def fault(self, max_members: int) -> str | None:
        if self.size > max_members:
            return (
                f"{keys.TASK_GROUPS}: minMember adds up to {self.size}, and the limit is "
                f"{max_members} (RECONCILER_MAX_GANG_MEMBERS)"
            )
        return "; ".join(self.faults) or None


def _slots(declaration: Declaration) -> dict[str, tuple[int, Shape]]:
    return {name: (each.min_members, each.shape) for name, each in declaration.groups.items()}


def read_declaration(annotations: Mapping[str, str]) -> Declaration | None:
    """None if the annotations say nothing about task groups or policy."""
    groups = annotations.get(keys.TASK_GROUPS, "")
    parameters = annotations.get(keys.POLICY_PARAMETERS, "")
    typos = tuple(filter(None, map(_misspelt_key, annotations)))
    said = groups.strip() or parameters.strip() or typos
    return _read(groups, parameters, typos) if said else None


@lru_cache(maxsize=4096)
def _misspelt_key(key: str) -> str | None:
    prefix, _, name = key.rpartition("/")
    if key in _GANG_KEYS or not near_miss(prefix + "/", [keys.YUNIKORN_PREFIX]):
        return None
    if prefix.startswith("internal."):
        return None
    meant = near_miss(name, [each.removeprefix(keys.YUNIKORN_PREFIX) for each in _GANG_KEYS])
    return meant and f"unknown annotation {key}; did you mean {keys.YUNIKORN_PREFIX}{meant}?"


@lru_cache(maxsize=1024)
def _read(groups_text: str, parameters_text: str, typos: tuple[str, ...]) -> Declaration:
    groups_text, parameters_text = map(_with_plain_spaces, (groups_text, parameters_text))
    faults, warnings = list(typos), list[str]()
    groups: dict[str, TaskGroup] = {}
    try:
        groups = _read_groups(groups_text, warnings)
    except ValueError as error:
        faults.append(f"{keys.TASK_GROUPS}: {error}")
    hard, timeout = _read_parameters(parameters_text, faults, warnings)
    texts = groups_text.strip(), parameters_text.strip()
    return Declaration(groups, hard, timeout, *texts, tuple(faults), tuple(warnings))


def _with_plain_spaces(text: str) -> str:
    """Without the byte order mark of a saved file, or the no-break spaces of a web page."""
    return text.removeprefix("\ufeff").replace("\u00a0", " ")


def _read_groups(text: str, warnings: list[str]) -> dict[str, TaskGroup]:
    decoded = _decode(text) if text.strip() else None
    if decoded is None:
        return {}
    if not isinstance(decoded, list):
        raise ValueError('it must be a JSON array of groups, such as [{"name": ...}]')
    if len(decoded) > MAX_GROUPS:
        raise ValueError(f"it lists {len(decoded)} groups, and the limit is {MAX_GROUPS}")
    oddities: list[str] = []
    try:
        specs = _GROUPS.validate_python(decoded, context=oddities)
    except ValidationError as error:
        raise ValueError("; ".join(map(_explain, error.errors()[:5]))) from error
    warnings += [f"{keys.TASK_GROUPS}: {oddity}" for oddity in oddities[:5]]
    for name, count in Counter(spec.name for spec in specs).items():
        if count > 1:
            raise ValueError(f"the name {name!r} is used by {count} groups")
    for name, amount in total(scaled(s.minResource, s.minMember) for s in specs).items():
        if amount > INT64_MAX:
            raise ValueError(f"minMember times minResource.{name} overflows a 64-bit integer")
    return {spec.name: _task_group(spec) for spec in specs}


def _decode(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ValueError(f"the key {key[:80]!r} is repeated in one object")
        return dict(pairs)

    try:
        decoded = json.loads(
            text,
            parse_float=Decimal,
            parse_int=lambda digits: int(digits) if len(digits) < 40 else Decimal(digits),
            object_pairs_hook=without_repeats,
        )
        json.dumps(decoded, ensure_ascii=False, default=str).encode()  # as a placeholder must be
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 15, 0) : error.pos + 15]
        hint = "; replace the curly quotes with straight ones" if set(near) & set("“”") else ""
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"invalid JSON at {place}: {error.msg}, near {near!r}{hint}") from error
    except UnicodeEncodeError as error:
        raise ValueError("a \\u escape is half of a surrogate pair") from error
    except RecursionError as error:
        raise ValueError("the JSON is nested too deeply") from error
    except ArithmeticError as error:
        raise ValueError("a number's exponent is too large") from error
    return decoded


def _explain(error: ErrorDetails) -> str:
    steps = [step for step in error["loc"] if step != "[key]"]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in steps)
    if error["type"] == "missing":
        return f"{path} is required"
    if error["type"] == "value_error":
        return f"{path}: {error['ctx']['error']}"
    given = error["input"]
    shown = str(given) if isinstance(given, Decimal) else json.dumps(given, default=str)
    rule = re.sub(r"^\w+ should", "should", error["msg"]).replace("dictionary", "JSON object")
    return f"{path} is {shown[:80]}, and {rule}"


def _task_group(spec: TaskGroupSpec) -> TaskGroup:
    fields = spec.model_dump(include=set(PLACEMENT_FIELDS), exclude_defaults=True)
    amounts = {name: min(amount, MAX_AMOUNT) for name, amount in spec.minResource.items()}
    shape = make_shape({**amounts, "pods": 1}, amounts, placement_of(fields, spec.labels))
    return TaskGroup(spec.name, spec.minMember, shape, spec.labels, spec.annotations)


def _read_parameters(text: str, faults: list[str], warnings: list[str]) -> tuple[bool, int]:
    hard, timeout = False, DEFAULT_TIMEOUT
    problems = []
    for token in text.split():
        key, equals, value = token.partition("=")
        if not key or not equals or "=" in value:
            problems.append(f"{token[:80]!r} is not key=value; separate the pairs with spaces")
        elif key == _STYLE and value.lower() in ("hard", "soft"):
            hard = value.lower() == "hard"
        elif key == _STYLE:
            problems.append(f"{key} is {value[:80]!r}, and must be Hard or Soft")
        elif key == _TIMEOUT and re.fullmatch(r"\+?[0-9]{1,18}", value) and int(value):
            timeout = min(int(value), 2**31)
        elif key == _TIMEOUT:
            problems.append(f"{key} is {value[:80]!r}, and must be a whole number above 0")
        elif meant := near_miss(key, [_STYLE, _TIMEOUT]):
            problems.append(f"unknown key {key!r}; did you mean {meant!r}?")
        elif len(warnings) < 10:
            warnings.append(f"{keys.POLICY_PARAMETERS}: unknown key {key[:80]!r} is ignored")
    faults += [f"{keys.POLICY_PARAMETERS}: {problem}" for problem in problems[:5]]
    return hard, timeout
