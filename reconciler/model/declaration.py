"""What a pod's gang annotations declare, or exactly what is wrong with them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import count, islice
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from reconciler.model import keys
from reconciler.model.config.tree import TimeoutStyle
from reconciler.model.defaulting import as_stored
from reconciler.model.devices.needs import CLAIM_TEMPLATES, templates_of
from reconciler.model.json import Json
from reconciler.model.limits import past, too_many_values
from reconciler.model.memo import remembered
from reconciler.model.node import FEATURES, MAX_AMOUNT
from reconciler.model.quantity import INT64_MAX
from reconciler.model.resources import format_resources, largest, scaled, total
from reconciler.model.shape import PLACEMENT_FIELDS, Shape, make_shape, placement_of, shape_of
from reconciler.model.task_groups import MAX_ODDITIES, TaskGroupSpec, near_miss

DEFAULT_TIMEOUT = 900
_STYLES: dict[str, TimeoutStyle] = {"hard": "Hard", "soft": "Soft", "wait": "Wait"}
MAX_GROUPS = 256
"""Groups in a `task-groups` annotation. Also the roles, the resources and the topology constraints
of a PodGroup or an operator's workload."""
MAX_VALUES = 10_000
"""Values in a `task-groups` annotation."""
MAX_MEMBER_RULES = 10_000
"""A gang's members times their host ports and terms about other pods, such as 5,000 members with
two terms. Four requirements, or 100 labels, count as a term. Such members are placed one by one, in
a single step."""
MAX_MEMBER_MIB = 256
"""MiB for a gang's members times the size of their labels, annotations and rules. Each placeholder
has a copy of those."""
_MAX_SUSPECT_KEYS = 16
_SUSPECT_KEY = re.compile(r"yuni|korn|apache\.org")
_SURROGATE = re.compile("[\ud800-\udfff]")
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
    # How many members must exist before any starts; capacity is kept for the others.
    awaited: int = 0
    follows_members: bool = False  # its shape is worked out from its members, and not declared
    # Where it has more pods than slots: those that it cannot do without, by UID, and how many such
    # have yet to be made. No other pod takes their slots.
    vital: frozenset[str] = frozenset()
    vital_absent: int = 0
    # A node label and a key. Groups with one key share a domain, which those with another shun.
    own_domain: tuple[str, str] | None = None

    @property
    def rules_per_member(self) -> int:
        """Return how many terms and host ports a member has. Many labels count as a term too."""
        rules = self.shape.pod_rules
        own = max(len(rules.selectors) + len(rules.host_ports), rules.size // 4) if rules else 0
        return own + len(self.labels) // 100

    @property
    def bytes_per_member(self) -> int:
        return len(orjson.dumps((self.labels, self.annotations, self.shape.placement)))


@dataclass(frozen=True, eq=False)
class Declaration:
    """A pod's task groups and policy parameters. A faulty part has YuniKorn's default."""

    groups: Mapping[str, TaskGroup]
    style: TimeoutStyle | None  # None leaves it to the queue
    timeout: int
    groups_text: str
    parameters_text: str
    faults: tuple[str, ...]
    warnings: tuple[str, ...]
    default_style: TimeoutStyle = "Soft"  # if the queue does not say either

    @property
    def hard(self) -> bool:
        return self.style == "Hard"

    @cached_property
    def size(self) -> int:
        return sum(group.min_members for group in self.groups.values())

    @cached_property
    def excess(self) -> str | None:
        """Return why the gang would cost too much to place, though each member is within limits."""
        groups = [each for each in self.groups.values() if each.min_members]
        rules = sum(each.min_members * each.rules_per_member for each in groups)
        mib = sum(each.min_members * each.bytes_per_member for each in groups) >> 20
        excess = (
            next(filter(None, (each.shape.excess for each in groups)), None)
            or past(rules, "members times rules about other pods", MAX_MEMBER_RULES)
            or past(mib, "MiB of labels, annotations and rules in all its members", MAX_MEMBER_MIB)
        )
        return excess and f"it has {excess}"

    def asks_the_same_as(self, other: "Declaration") -> bool:
        """Return whether the groups are equal, however they are spelt."""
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
    """Return the declaration, or None if the annotations name no task groups or policy."""
    groups = annotations.get(keys.TASK_GROUPS, "")
    parameters = annotations.get(keys.POLICY_PARAMETERS, "")
    typos = _typos(tuple(islice(filter(_is_suspect, annotations), _MAX_SUSPECT_KEYS)))
    if not (groups.strip() or parameters.strip() or typos):
        return None
    faults: list[str] = []
    warnings: list[str] = []
    for key, meant in typos:
        # Ignoring this one would start a gang as if it were none.
        has_groups = meant == keys.TASK_GROUPS and "[" in annotations[key]
        notes = faults if has_groups and not groups.strip() else warnings
        notes.append(f"unknown annotation {key[:120]}; did you mean {meant}?")
    return _read(groups, parameters, tuple(faults), tuple(warnings))


@lru_cache(maxsize=4096)
def _is_suspect(key: str) -> bool:
    return _SUSPECT_KEY.search(key) is not None


@lru_cache(maxsize=1024)
def _typos(suspects: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(key, meant) for key in suspects if (meant := _meant_key(key))][:MAX_ODDITIES]


@lru_cache(maxsize=4096)
def _meant_key(key: str) -> str | None:
    prefix, _, name = key.rpartition("/")
    if key in _GANG_KEYS or not near_miss(prefix + "/", [keys.YUNIKORN_PREFIX]):
        return None
    if prefix.startswith("internal."):
        return None
    meant = near_miss(name, [each.removeprefix(keys.YUNIKORN_PREFIX) for each in _GANG_KEYS])
    return meant and keys.YUNIKORN_PREFIX + meant


@remembered(1024)
def _read(
    groups_text: str,
    parameters_text: str,
    key_faults: tuple[str, ...],
    key_warnings: tuple[str, ...],
) -> Declaration:
    groups_text, parameters_text = map(_with_plain_spaces, (groups_text, parameters_text))
    faults, warnings = list(key_faults), list(key_warnings)
    groups: dict[str, TaskGroup] = {}
    try:
        groups = _read_groups(groups_text, warnings)
    except ValueError as error:
        faults.append(f"{keys.TASK_GROUPS}: {error}")
    style, timeout = _read_parameters(parameters_text, warnings)
    texts = groups_text.strip(), parameters_text.strip()
    declared = Declaration(groups, style, timeout, *texts, tuple(faults), tuple(warnings))
    if declared.excess:
        faults.append(f"{keys.TASK_GROUPS}: {declared.excess}")
        return replace(declared, groups={}, faults=tuple(faults))
    return declared


def _with_plain_spaces(text: str) -> str:
    """Return the text without a saved file's byte order mark or a web page's no-break spaces."""
    return text.removeprefix("\ufeff").replace("\u00a0", " ")


def _read_groups(text: str, warnings: list[str]) -> dict[str, TaskGroup]:
    oddities: list[str] = []
    decoded = _decode(text, oddities) if text.strip() else None
    if decoded is None:
        return {}
    if not isinstance(decoded, list):
        raise ValueError('it must be a JSON array of groups, such as [{"name": ...}]')
    if len(decoded) > MAX_GROUPS:
        raise ValueError(f"it lists {len(decoded)} groups, and the limit is {MAX_GROUPS}")
    try:
        specs = _GROUPS.validate_python(decoded, context=oddities)
    except ValidationError as error:
        raise ValueError("; ".join(map(_explain, error.errors()[:5]))) from error
    specs = list(_one_for_each_name(specs, oddities))
    warnings += [f"{keys.TASK_GROUPS}: {oddity}" for oddity in oddities[:MAX_ODDITIES]]
    for name, amount in total(scaled(s.minResource, s.minMember) for s in specs).items():
        if amount > INT64_MAX:
            raise ValueError(f"minMember times minResource.{name} overflows a 64-bit integer")
    return {spec.name: _task_group(spec) for spec in specs}


def _one_for_each_name(specs: list[TaskGroupSpec], oddities: list[str]) -> Iterator[TaskGroupSpec]:
    """Yield one group for each name, merging those that share it.

    YuniKorn keeps capacity for every entry, and gives any of it to a pod of that name.
    """
    by_name = defaultdict[str, list[TaskGroupSpec]](list)
    for spec in specs:
        by_name[spec.name].append(spec)
    for name, same in by_name.items():
        if len(same) > 1:
            oddities.append(
                f"the name {name!r} is used by {len(same)} groups, which count as one with all "
                "their members, the largest of their sizes and the first one's placement"
            )
        members = sum(each.minMember for each in same)
        size = largest(each.minResource for each in same)
        yield same[0].model_copy(update={"minMember": members, "minResource": size})


def _decode(text: str, oddities: list[str]) -> Any:
    values = count(1)

    def tidy(value: Any) -> Any:
        """Return the value as Go reads it. An object comes as a tuple of pairs."""
        if next(values) > MAX_VALUES:
            raise ValueError(f"it has more than {MAX_VALUES} values, which is the limit")
        if isinstance(value, str):
            return _SURROGATE.sub("\ufffd", value)
        if isinstance(value, list):
            return [tidy(each) for each in value]
        if not isinstance(value, tuple):
            return value
        fields: dict[str, Any] = {}
        for written, each in value:
            key, item = _SURROGATE.sub("\ufffd", written), tidy(each)
            if key in fields:
                oddities.append(f"the key {key[:80]!r} is repeated, and the last is used")
            fields[key] = item
        return fields

    try:
        return tidy(
            json.loads(
                text,
                parse_float=Decimal,
                parse_int=lambda digits: int(digits) if len(digits) < 40 else Decimal(digits),
                object_pairs_hook=tuple,
            )
        )
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 15, 0) : error.pos + 15]
        hint = "; replace the curly quotes with straight ones" if set(near) & set("“”") else ""
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"invalid JSON at {place}: {error.msg}, near {near!r}{hint}") from error
    except RecursionError as error:
        raise ValueError("the JSON is nested too deeply") from error
    except ArithmeticError as error:
        raise ValueError("a number's exponent is too large") from error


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


def task_group_like(spec: Json, labels: Mapping[str, str]) -> TaskGroup:
    """Return a group of the pods that a template makes. Raises ValueError if it is faulty."""
    own = shape_of(as_stored(spec), {}, {})
    size = format_resources({name: each for name, each in own.requests.items() if name != "pods"})
    fields = {name: spec.get(name) for name in PLACEMENT_FIELDS}
    if excess := too_many_values([fields, labels, size], "its rules and labels", MAX_VALUES):
        raise ValueError(f"a pod template has {excess}")
    group = {"name": "template", "minMember": 0, "minResource": size, "labels": labels, **fields}
    try:
        like = _task_group(TaskGroupSpec.model_validate(group))
    except ValidationError as error:
        raise ValueError(f"a pod template's {_explain(error.errors()[0]).lstrip('.')}") from error
    more = {CLAIM_TEMPLATES: templates_of(spec), FEATURES: own.placement.get(FEATURES)}
    placement = like.shape.placement | {name: each for name, each in more.items() if each}
    shape = make_shape(like.shape.requests, like.shape.limits, placement, own.host_ports)
    return replace(like, shape=shape)


def _read_parameters(text: str, warnings: list[str]) -> tuple[TimeoutStyle | None, int]:
    """Return the style and the timeout. A bad one only warns, as YuniKorn uses the default."""
    given, problems = dict[str, str](), list[str]()
    for token in text.split():
        key, equals, value = token.partition("=")
        is_pair = key and equals and "=" not in value
        if is_pair and key in (_STYLE, _TIMEOUT):
            given[key] = value
        elif len(problems) >= MAX_ODDITIES:
            continue
        elif is_pair:
            meant = near_miss(key, [_STYLE, _TIMEOUT])
            hint = f"; did you mean {meant!r}?" if meant else ""
            problems.append(f"unknown key {key[:80]!r} is ignored{hint}")
        else:
            problems.append(
                f"{token[:80]!r} is not key=value, and is ignored; separate the pairs with spaces"
            )
    style, timeout = given.get(_STYLE, "Soft"), given.get(_TIMEOUT, str(DEFAULT_TIMEOUT))
    if style.lower() not in _STYLES:
        problems.append(
            f"{_STYLE} is {style[:80]!r}, and must be Hard, Soft or Wait; it is ignored"
        )
    seconds = int(timeout) if re.fullmatch(r"\+?[0-9]{1,19}", timeout) else 0
    if not seconds:
        problems.append(
            f"{_TIMEOUT} is {timeout[:80]!r}, and must be a whole number above 0; "
            f"{DEFAULT_TIMEOUT} is used"
        )
    warnings += [f"{keys.POLICY_PARAMETERS}: {problem}" for problem in problems]
    return _STYLES.get(style.lower()) if _STYLE in given else None, min(
        seconds, 2**31
    ) or DEFAULT_TIMEOUT
