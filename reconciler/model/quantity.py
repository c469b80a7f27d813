"""Kubernetes quantities, read exactly and written as people read them."""

import re
from fractions import Fraction
from functools import lru_cache

INT64_MAX = 2**63 - 1

_BINARY = {unit: 1024**power for power, unit in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
# The bounds on digits keep a text like 1e999999999 from costing minutes of arithmetic.
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,64}\.?\d{0,64}|\.\d{1,64}))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]?))",
    re.ASCII,
)


class QuantityError(ValueError):
    """The text is not a Kubernetes quantity."""


@lru_cache(maxsize=4096)
def parse_millis(text: str) -> int:
    """The quantity in thousandths, rounded away from zero as the API server rounds it."""
    match = _QUANTITY.fullmatch(text.strip())
    if match is None:
        raise QuantityError(f"{text!r} is not a quantity such as 2, 0.5, 500m, 4G or 4Gi")
    number, exponent, suffix = match.groups()
    if suffix in _BINARY:
        scale = Fraction(_BINARY[suffix])
    else:
        scale = Fraction(10) ** (_DECIMAL[suffix] if exponent is None else int(exponent))
    millis = Fraction(number) * scale * 1000
    magnitude = -(-abs(millis.numerator) // millis.denominator)
    return -magnitude if millis < 0 else magnitude


def amount_from_millis(resource: str, millis: int) -> int:
    """Round up to the unit that a resource is counted in: millicores for cpu, else ones."""
    return millis if resource == "cpu" else -(-millis // 1000)


def parse_amount(resource: str, text: str) -> int:
    return amount_from_millis(resource, parse_millis(text))


def format_amount(resource: str, amount: int) -> str:
    """The shortest usual quantity that reads back as exactly this amount."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and ("memory" in resource or "storage" in resource or "hugepages-" in resource):
        for unit, size in reversed(_BINARY.items()):
            if amount % size == 0:
                return f"{amount // size}{unit}"
    return str(amount)
