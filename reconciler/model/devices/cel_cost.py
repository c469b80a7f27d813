"""The most that one evaluation of a CEL expression can cost, worked out before it is run.

The library limits only iterations, and cannot be interrupted. Kubernetes' own estimate is no guard
either: it prices the joining of two lists at 1, while this library copies both.

Each value is replaced by a bound on its size. A unit of cost is about a nanosecond, and at least a
byte of memory, so one limit bounds both.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reconciler.model.config.patterns import PatternError, Patterns
from reconciler.model.devices.cel_syntax import (
    Call,
    Collection,
    Comprehension,
    Expression,
    Literal,
    Name,
    Select,
)

MAX_COST = 10_000_000
"""Nanoseconds, and bytes, that a device selector may take for one device. The CEL library cannot be
interrupted, so the worst case is worked out from the selector's syntax, for a device with 32
attributes of 64 characters. Comparisons, lists of hundreds of UUIDs and loops over attributes are
far within it. It refuses lists or strings that are multiplied by repeated joining, `replace` or
`format`; `map` or `filter` over more than about 700 items; `lists.range` of anything but literals,
`size()` and their sums; and a regular expression that is computed, or that compiles to over 256
KiB."""
MAX_ITERATIONS = 10_000
"""Iterations in one evaluation of a device selector."""
MAX_NESTING = 16
"""Levels of lists and maps in a device selector."""
_NODE, _SLOT, _PYTHON_CALL = 80, 32, 5000
_MOST_FIELDS, _LONGEST_TEXT = 32, 64  # of a device, as Kubernetes limits them


class Unusable(Exception):
    """An expression cannot be run. The text completes a sentence whose subject it is."""


@dataclass(slots=True)
class _Size:
    """A bound on a value. An optional counts as its content."""

    length: float = 0
    item: "_Size | None" = None  # of a list, or a map's value
    key: "_Size | None" = None  # what a loop over it is given
    magnitude: float = math.inf  # of a number
    texts: frozenset[bytes] | None = None  # if it is known to be one of these literals
    weight: float = field(init=False)  # to copy or compare all of it
    nesting: int = field(init=False)

    def __post_init__(self) -> None:
        parts = [each for each in (self.item, self.key) if each]
        each_part = max((_SLOT + each.weight for each in parts), default=1)
        self.weight = self.length and self.length * each_part
        self.nesting = max((each.nesting + 1 for each in parts), default=0)
        if self.nesting > MAX_NESTING:
            raise Unusable(f"nests lists or maps over {MAX_NESTING} deep, which is the limit")


_SCALAR, _TEXT = _Size(), _Size(_LONGEST_TEXT)
_NEVER = _Size(magnitude=0, texts=frozenset())  # the items of an empty list
_NAMESPACES = ("lists", "optional", "sets", "strings")
_TYPES = "bool bytes double dyn int list map null_type optional_type string type uint"

_FAMILIES = {
    "a cheap scalar": "_&&_ _||_ !_ -_ _*_ _/_ _%_ @not_strictly_false hasValue type optional.none",
    "a scan": "_<_ _<=_ _>_ _>=_ startsWith endsWith int uint double bool duration timestamp",
    "a search": "contains indexOf lastIndexOf",
    "a slow search": "sets.contains sets.equivalent sets.intersects",
    "slow scalar": "isQuantity isSemver sign isInteger asInteger asApproximateFloat major minor "
    "patch compareTo isGreaterThan isLessThan isSorted sum getFullYear getMonth getDayOfYear "
    "getDayOfMonth getDate getDayOfWeek getHours getMinutes getSeconds getMilliseconds",
    "slow text": "string bytes quantity semver add sub",
    "the same": "dyn value optional.of optional.ofNonZeroValue",
    "no longer": "lowerAscii upperAscii trim substring charAt reverse slice",
    "an item": "_[_] _[?_] _?._ first last",
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names.split()}


def cost_of(tree: Expression, domains: int) -> int:
    """Return the cost for any device that is given so many empty domains. Raises Unusable."""
    # `device[name]` may be a section or the driver's name, so this bounds both.
    section = _Size(_LONGEST_TEXT + domains, _Size(_MOST_FIELDS, _TEXT, _TEXT), _TEXT)
    estimate = _Estimate(_Size(4, section, _TEXT))
    estimate.size(tree, {"device": estimate.device}, 1)
    return math.ceil(estimate.cost)


class _Estimate:
    def __init__(self, device: _Size) -> None:
        self.device, self.cost = device, 0.0

    def size(self, node: Expression, scope: Mapping[str, _Size], times: float) -> _Size:
        """Return the size of the node's value, and add the cost of evaluating it so many times."""
        self._spend(_NODE * times)
        match node:
            case Literal(bytes(text)):
                return _Size(len(text), texts=frozenset([text]))
            case Literal(int(number)):
                return _Size(magnitude=number)
            case Name(name) if name in scope:
                return scope[name]
            case Name(name) if name not in _TYPES.split():
                raise _unknown(name)
            case Select(operand, name):
                whole = self.size(operand, scope, times)
                is_plain = whole is self.device and name not in ("attributes", "capacity")
                return _TEXT if is_plain else whole.item or _NEVER
            case Collection(keys, values):
                item = _either(self.size(each, scope, times) for each in values)
                key = _either(self.size(each, scope, times) for each in keys) if keys else item
                self._spend(len(keys or ()) * key.weight * times)  # they are hashed
                return _Size(len(values), item, replace(key, item=None, key=None) if keys else key)
            case Comprehension():
                return self._loop(node, scope, times)
            case Call(function, target, arguments):
                if isinstance(target, Name) and target.name in _NAMESPACES:
                    function, target = self._qualified(function, target, scope), None
                given = [self.size(each, scope, times) for each in (target, *arguments) if each]
                result, cost = _call(function, *given, *[_NEVER] * (3 - len(given)))
                self._spend(cost * times)
                return result
        return _SCALAR

    def _qualified(self, function: str, target: Name, scope: Mapping[str, _Size]) -> str:
        if target.name in scope:
            raise Unusable(f"has a variable named {target.name}, as a library is; rename it")
        return f"{target.name}.{function}"

    def _loop(self, loop: Comprehension, scope: Mapping[str, _Size], times: float) -> _Size:
        over, total = self.size(loop.over, scope, times), self.size(loop.start, scope, times)
        if over.length:
            rounds = min(times * over.length, MAX_ITERATIONS)
            inner = {**scope, loop.variable: over.key or _NEVER, loop.accumulator: total}
            self.size(loop.condition, inner, rounds)
            total = self.size(loop.step, inner, rounds)
            if total.item:  # `map` and `filter` copy their list at each step
                total = replace(total, length=total.length * over.length)
                self._spend(rounds * total.length * _SLOT / 2)
        return self.size(loop.result, {**scope, loop.accumulator: total}, times)

    def _spend(self, cost: float) -> None:
        self.cost += cost
        if not self.cost <= MAX_COST:
            raise Unusable(
                f"could take over {MAX_COST // 10**6} ms or {MAX_COST // 10**6} MB for one device, "
                "which is the limit; use fewer loops, and shorter lists and strings"
            )


def _call(
    function: str, first: _Size, second: _Size, third: _Size, *_: _Size
) -> tuple[_Size, float]:
    """Return the size of a function's result, and its cost."""
    item, weight = first.item or _NEVER, first.weight + second.weight
    in_python = _PYTHON_CALL + 20 * weight
    match _FAMILY_OF.get(function, function):
        case "a cheap scalar":
            return _SCALAR, 0
        case "a scan":
            return _SCALAR, weight
        case "a search":
            return _SCALAR, (1 + first.weight) * (1 + second.weight)
        case "a slow search":
            return _SCALAR, in_python + (1 + first.weight) * (1 + second.weight)
        case "slow scalar":
            return _SCALAR, in_python
        case "the same":
            return first, 0
        case "an item":
            return item, second.weight
        case "no longer":
            return replace(first, texts=None), 10 * first.weight
        case "slow text":
            return _Size(first.length + _LONGEST_TEXT), in_python
        case "size":
            return _Size(magnitude=first.length), first.length
        case "_==_" | "_!=_":
            return _SCALAR, min(first.weight, second.weight)
        case "@in":
            return _SCALAR, second.length * (_SLOT + first.weight)
        case "_?_:_":
            return _either([second, third]), 0
        case "or" | "orValue":
            return _either([first, second]), 0
        case "_+_" | "_-_":
            length, magnitude = first.length + second.length, first.magnitude + second.magnitude
            both = replace(_either([first, second]), length=length, magnitude=magnitude, texts=None)
            return both, length * (_SLOT if both.item else 1)
        case "min" | "max":
            return replace(item, texts=None), in_python
        case "sort" | "distinct" | "@sortByAssociatedKeys":
            return first, first.length * weight
        case "matches":
            return _SCALAR, _matching(second, first.length)
        case "find" | "findAll":  # each match may be sought to the end of the text
            found = _Size(first.length)
            cost = _matching(second, first.length**2) + 2 * in_python * (first.length + 1)
            return found if function == "find" else _list(first.length + 1, found), cost
        case "lists.range":
            made = _list(first.magnitude, _Size(magnitude=first.magnitude))
        case "flatten" | "optional.unwrap" | "unwrapOpt":
            made = _list(first.weight / _SLOT, _either(_levels(item)))
        case "split":
            made = _list(first.length + 1, _Size(first.length))
        case "join":
            made = _Size(first.weight + first.length * second.length)
        case "replace":
            made = _Size(first.length + (first.length + 1) * third.length)
        case "format" | "strings.quote":  # a number can be given 1,000 decimals
            made = _Size(2 + 10 * weight + 1400 * second.length)
        case _:
            raise _unknown(function)
    return made, 10 * made.weight + first.length * second.length


def _matching(pattern: _Size, characters: float) -> float:
    """Return the cost of matching a regular expression, which is compiled at each call."""
    if pattern.texts is None:
        raise Unusable("computes a regular expression; only literal ones have a bounded cost")
    try:
        compiled = Patterns.compile(*(each.decode(errors="replace") for each in pattern.texts))
    except PatternError as error:
        raise Unusable(f"has a regular expression that cannot be used: {error}") from error
    return 2 * _PYTHON_CALL + 300 * pattern.length + compiled.size * (500 + 10 * characters)


def _list(length: float, item: _Size) -> _Size:
    return _Size(length, item, item)


def _levels(size: _Size | None) -> Iterable[_Size]:
    while size:
        yield size
        size = size.item


def _either(sizes: Iterable[_Size]) -> _Size:
    """Return a bound on a value that may be any of these."""
    given: Sequence[_Size] = list({id(each): each for each in sizes}.values())
    if len(given) < 2:
        return given[0] if given else _NEVER
    items = [each.item for each in given if each.item]
    keys = [each.key for each in given if each.key]
    item = _either(items) if items else None
    are_lists = all(each.key is each.item for each in given)
    texts = [each.texts for each in given if each.texts is not None]
    return _Size(
        length=max(each.length for each in given),
        item=item,
        key=item if are_lists else _either(keys),
        magnitude=max(each.magnitude for each in given),
        texts=frozenset[bytes]().union(*texts) if len(texts) == len(given) else None,
    )


def _unknown(name: str) -> Unusable:
    return Unusable(f"uses {name[:80]}, which this scheduler cannot evaluate")
