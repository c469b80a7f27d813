"""The CEL library, with the `device` variable and the functions that Kubernetes adds.

The library takes no Python objects as values. So a quantity or a version is bytes with a tag, in a
canonical form, which makes `==` compare values.

Quantities are exact to a thousandth. `==` between a version and a string is false, where Kubernetes
gives an error.
"""

import operator
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import Any, Protocol

from cel_expr_python import cel  # type: ignore[import-untyped]
from cel_expr_python.ext import (  # type: ignore[import-untyped]
    ext_bindings,
    ext_lists,
    ext_optional,
    ext_strings,
)

from reconciler.model.config.patterns import compile_pattern
from reconciler.model.devices.cel_cost import MAX_ITERATIONS, Unusable, cost_of
from reconciler.model.devices.cel_syntax import parse_tree
from reconciler.model.quantity import INT64_MAX, parse_millis

_QUANTITY, _VERSION = b"quantity ", b"version "
_NUMBER = "(0|[1-9][0-9]{0,18})"
_PART = "(?:0|[1-9][0-9]*|[0-9]*[-A-Za-z][-0-9A-Za-z]*)"
_SEMVER = re.compile(
    rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_PART}(?:\.{_PART})*)?)(?:\+[-0-9A-Za-z.]+)?"
)
_LOOSE_SEMVER = re.compile(r"v?([0-9]{1,19})(?:\.([0-9]{1,19})(?:\.([0-9]{1,19})([-+].*)?)?)?")
_DOMAIN = re.compile(r"[A-Za-z0-9][-\w.]*")
_TWO_VARIABLES = re.compile(r"\.(all|exists|existsOne|transform\w+)\(\s*\w+\s*,\s*\w+\s*,")


class _ValueKind(Protocol):
    driver: str
    shareable: bool


class Program:
    def __init__(self, expression: str) -> None:
        self.fault: str | None = None
        self.microseconds = 0  # at most, for one device
        # A domain that a device lacks is an empty map, and the library has no map with a default.
        literals = re.findall(r"""["']([^"'\s]*)["']""", expression)
        selected = re.findall(r"\.(?:attributes|capacity)\.(\w+)", expression)
        self._domains = list(filter(_DOMAIN.fullmatch, {*literals, *selected}))
        self._tests_domains = bool(re.search(r"\bin\s+device\.\w++(?![\w\s]*+[.\[])", expression))
        try:
            # The API server has checked the types, which can take exponential time and memory.
            self._compiled = _environment().compile(expression, disable_check=True)
            tree = parse_tree(self._compiled.serialize())
            self.microseconds = cost_of(tree, len(self._domains)) // 1000
        except Unusable as error:
            self.fault = _two_variables(expression) or str(error)
        except RuntimeError as error:
            self.fault = _two_variables(expression) or f"does not compile: {_brief(str(error))}"
        except UnicodeDecodeError:  # the library has cut a character in two in its own message
            self.fault = "does not compile: it has a syntax error"

    def run(self, kind: _ValueKind, fields: Iterable[tuple[tuple[str, ...], Any]]) -> bool | str:
        """Return the verdict on one device, or what went wrong."""
        if self.fault:
            return self.fault
        device: dict[str, Any] = {"driver": kind.driver, "allowMultipleAllocations": kind.shareable}
        for section in ("attributes", "capacity"):
            device[section] = {} if self._tests_domains else {each: {} for each in self._domains}
        try:
            for (section, domain, name, type_name), value in fields:
                encode = _ENCODERS.get(type_name)
                device[section].setdefault(domain, {})[name] = encode(value) if encode else value
            result = self._compiled.eval(data={"device": device})
        except (RuntimeError, ValueError) as error:
            if "Iteration budget" in str(error):
                return f"takes more than {MAX_ITERATIONS} iterations"
            return f"fails: {_brief(str(error))}"
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        if result.type() == cel.Type.ERROR:
            # An optional has that type too, and an error's text may end in half a character.
            with suppress(RuntimeError, UnicodeDecodeError):
                return f"fails: {_brief(result.value())}"
        return "gives no boolean"


def _two_variables(expression: str) -> str | None:
    if macro := _TWO_VARIABLES.search(expression):
        return f"uses {macro[1]}() with two variables, which this scheduler cannot evaluate"
    return None


def _brief(error: str) -> str:
    return re.sub(r"^[A-Z_]+: ", "", error).partition("\n")[0][:200]


def _quantity(millis: int) -> bytes:
    return _QUANTITY + b"%d" % millis


def _millis(value: bytes | int) -> int:
    if isinstance(value, int):
        return value * 1000
    if not value.startswith(_QUANTITY):
        raise ValueError("a quantity is needed")
    return int(value.removeprefix(_QUANTITY))


def _is_integer(value: bytes) -> bool:
    return _millis(value) % 1000 == 0 and abs(_millis(value)) // 1000 <= INT64_MAX


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is no integer")
    return _millis(value) // 1000


def _version(text: str, normalize: bool = False) -> bytes:
    if normalize and (loose := _LOOSE_SEMVER.fullmatch(text)):
        text = ".".join(str(int(each or 0)) for each in loose.groups()[:3]) + (loose[4] or "")
    if (match := _SEMVER.fullmatch(text)) is None:
        raise ValueError(f"{text[:80]!r} is not a semantic version")
    return _VERSION + match[1].encode()


def _precedence(value: bytes) -> tuple[Any, ...]:
    if not value.startswith(_VERSION):
        raise ValueError("a version is needed")
    core, _, early = value.removeprefix(_VERSION).partition(b"-")
    parts = [(0, int(each)) if each.isdigit() else (1, each) for each in early.split(b".")]
    return *map(int, core.split(b".")), not early, parts


def _compare(one: bytes, other: bytes) -> int:
    key: Callable[[bytes], Any] = _millis if one.startswith(_QUANTITY) else _precedence
    return int(key(one) > key(other)) - int(key(one) < key(other))


def _reads(parse: Callable[..., object], *arguments: object) -> bool:
    try:
        parse(*arguments)
    except ValueError:
        return False
    return True


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    found = (each.group() for each in compile_pattern(pattern).finditer(text))
    return list(islice(found, None if most < 0 else most))


def _contains(whole: list[Any], part: list[Any]) -> bool:
    return all(each in whole for each in part)


def _sum(sign: Callable[[int, int], int], one: bytes, other: bytes | int) -> bytes:
    return _quantity(sign(_millis(one), _millis(other)))


_ENCODERS: dict[str, Callable[[Any], bytes]] = {"quantity": _quantity, "version": _version}
# A leading dot makes a method, whose receiver is the first parameter.
_FUNCTIONS: tuple[tuple[str, str, str, Callable[..., Any]], ...] = (
    ("quantity", "string", "bytes", lambda text: _quantity(parse_millis(text))),
    ("isQuantity", "string", "bool", partial(_reads, parse_millis)),
    ("sign", "bytes", "int", lambda value: _compare(value, _quantity(0))),
    (".sign", "bytes", "int", lambda value: _compare(value, _quantity(0))),
    (".isInteger", "bytes", "bool", _is_integer),
    (".asInteger", "bytes", "int", _as_integer),
    (".asApproximateFloat", "bytes", "double", lambda value: _millis(value) / 1000),
    (".add", "bytes bytes", "bytes", partial(_sum, operator.add)),
    (".add", "bytes int", "bytes", partial(_sum, operator.add)),
    (".sub", "bytes bytes", "bytes", partial(_sum, operator.sub)),
    (".sub", "bytes int", "bytes", partial(_sum, operator.sub)),
    ("semver", "string", "bytes", _version),
    ("semver", "string bool", "bytes", _version),
    ("isSemver", "string", "bool", partial(_reads, _version)),
    ("isSemver", "string bool", "bool", partial(_reads, _version)),
    (".major", "bytes", "int", lambda value: _precedence(value)[0]),
    (".minor", "bytes", "int", lambda value: _precedence(value)[1]),
    (".patch", "bytes", "int", lambda value: _precedence(value)[2]),
    (".compareTo", "bytes bytes", "int", _compare),
    (".isGreaterThan", "bytes bytes", "bool", lambda one, other: _compare(one, other) > 0),
    (".isLessThan", "bytes bytes", "bool", lambda one, other: _compare(one, other) < 0),
    (".find", "string string", "string", lambda *given: "".join(_find_all(*given)[:1])),
    (".findAll", "string string", "list", _find_all),
    (".findAll", "string string int", "list", _find_all),
    (".sum", "list", "dyn", sum),
    (".min", "list", "dyn", min),
    (".max", "list", "dyn", max),
    (".isSorted", "list", "bool", lambda items: items == sorted(items)),
    ("sets.contains", "list list", "bool", _contains),
    ("sets.equivalent", "list list", "bool", lambda a, b: _contains(a, b) and _contains(b, a)),
    ("sets.intersects", "list list", "bool", lambda a, b: any(each in a for each in b)),
)


@cache
def _environment() -> cel.Env:
    def type_of(name: str) -> cel.Type:
        found: cel.Type = getattr(cel.Type, name.upper())
        return cel.Type.List(cel.Type.DYN) if name == "list" else found

    overloads: dict[str, list[cel.Overload]] = {}
    for name, parameters, result, function in _FUNCTIONS:
        overloads.setdefault(name.removeprefix("."), []).append(
            cel.Overload(
                f"{name}({parameters})",
                return_type=type_of(result),
                parameters=list(map(type_of, parameters.split())),
                is_member=name.startswith("."),
                impl=function,
            )
        )
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )
