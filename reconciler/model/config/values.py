"""Single values of the config. Each parser raises ValueError with a message for the operator."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar

from reconciler.model.config.findings import quote
from reconciler.model.quantity import INT64_MAX, QuantityError, amount_from_millis, parse_millis

T = TypeVar("T")

_FRACTIONS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3}
_SECONDS = _FRACTIONS | {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_YEAR = 365 * 86_400
_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_TERM = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"\+?(?:0|(?:{_TERM.pattern}){{1,10}})")
_BLANKS_BEFORE_UNIT = re.compile(r"(?<=[0-9])\s+(?=[a-zA-Z])")


def resource_name(written: str) -> str:
    """Return the Kubernetes name of a resource, with any `@MODEL` after it."""
    resource, at, model = written.partition("@")
    return f"cpu{at}{model}" if resource == "vcore" else written


@lru_cache(maxsize=1024)
def quota_amount(resource: str, text: str) -> int:
    """Return the amount in a Kubernetes quantity, or in YuniKorn's with blanks before the unit."""
    resource = resource_name(resource).partition("@")[0]
    try:
        millis = parse_millis(_BLANKS_BEFORE_UNIT.sub("", text))
    except QuantityError:
        examples = "2, 0.5 or 500m" if resource == "cpu" else "8, 500M, 4G or 4Gi"
        raise ValueError(f"{quote(text)} is not a quantity such as {examples}") from None
    if millis < 0:
        raise ValueError(f"{quote(text)} is negative; the least is 0")
    if resource != "cpu":
        if text.rstrip().endswith("m"):
            raise ValueError(f"{quote(text)} is in thousandths, which only cpu has; mega is M")
        if millis % 1000 and not text.rstrip()[-1].isalpha():
            raise ValueError(f"{quote(text)} is not a whole number; only cpu has fractions")
    if (amount := amount_from_millis(resource, millis)) > INT64_MAX:
        raise ValueError(f"{quote(text)} is too large; an amount must fit in 63 bits")
    return amount


def duration(text: str) -> float:
    """Return the seconds of a duration in Go's syntax, to which `d` adds days of 24 hours."""
    if not _DURATION.fullmatch(text.strip()):
        raise ValueError(f"{quote(text)} is not a duration such as 45s, 10m, 2h5m or 7d")
    return sum((float(number) * _SECONDS[unit] for number, unit in _TERM.findall(text)), 0.0)


def positive_duration(text: str) -> float:
    if not (seconds := duration(text)):
        raise ValueError(f"{quote(text)} is not a duration above zero, such as 45s")
    return seconds


def up_to_a_year(text: str) -> float:
    try:
        seconds = duration(text)
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= _YEAR:
        raise ValueError(f"{quote(text)} is not a duration from 1s to 365d, such as 10m, 12h or 7d")
    return seconds


def duration_or_never(text: str) -> float:
    """Return the seconds, which are infinite for `never`."""
    try:
        return math.inf if text.strip().lower() == "never" else duration(text)
    except ValueError as error:
        raise ValueError(f"{error}, nor `never`") from None


def weight(text: str) -> float:
    if not re.fullmatch(rf"\+?(?:{_NUMBER})", text.strip()) or not 0.001 <= float(text) <= 10**6:
        raise ValueError(f"{quote(text)} is not a number from 0.001 to 1000000, such as 3 or 0.5")
    return float(text)


def integer(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,20}", text.strip()) or not least <= int(text) <= most:
            raise ValueError(f"{quote(text)} is not a whole number from {least} to {most}")
        return int(text)

    return parse


def one_of(meanings: Mapping[str, T], allowed: str = "") -> Callable[[str], T]:
    def parse(text: str) -> T:
        if (word := text.strip().lower()) not in meanings:
            raise ValueError(f"{quote(text)} is not one of {allowed or ', '.join(meanings)}")
        return meanings[word]

    return parse


boolean = one_of(
    dict.fromkeys(("true", "yes", "on", "y", "t", "1"), True)
    | dict.fromkeys(("false", "no", "off", "n", "f", "0"), False),
    allowed="true, false",
)
