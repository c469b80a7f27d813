"""Kubernetes quantities, read exactly and written as people read them."""

import re
from decimal import MAX_EMAX, MIN_EMIN, ROUND_UP, Context, Decimal

from reconciler.model.memo import remembered

INT64_MAX = 2**63 - 1

_BINARY = {unit: 1024**power for power, unit in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:([eE][+-]?\d+)|([KMGTPE]i|[numkMGTPE]?))", re.ASCII
)
# With a fixed precision, 1e999999999 costs no more than 1. It is exact well past _MOST_MILLIS.
_ARITHMETIC = Context(prec=128, rounding=ROUND_UP, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
_MOST_MILLIS = Decimal(10**40)  # past 64 bits in any unit, so that a caller can tell


class QuantityError(ValueError):
    """The text is not a Kubernetes quantity."""


@remembered(4096)
def parse_millis(text: str) -> int:
    """Return the quantity in thousandths, rounded away from zero as the API server does.

    The API server stores quantities of any size, so one that is too large saturates.
    """
    match = _QUANTITY.fullmatch(text.strip())
    if match is None:
        raise QuantityError(f"{text[:80]!r} is not a quantity such as 2, 0.5, 500m, 4G or 4Gi")
    number, exponent, suffix = match.groups()
    scale = _BINARY.get(suffix) or Decimal(f"1e{_DECIMAL[suffix or '']}")
    given = _ARITHMETIC.create_decimal(number + (exponent or ""))
    millis = _ARITHMETIC.multiply(_ARITHMETIC.multiply(given, scale), 1000)
    return int(max(-_MOST_MILLIS, min(millis, _MOST_MILLIS)).to_integral_value(ROUND_UP))


def amount_from_millis(resource: str, millis: int) -> int:
    """Round up to the unit that a resource is counted in: millicores for cpu, else ones."""
    return millis if resource == "cpu" else -(-millis // 1000)


def parse_amount(resource: str, text: str) -> int:
    return amount_from_millis(resource, parse_millis(text))


def format_amount(resource: str, amount: int) -> str:
    """Return the shortest usual quantity that reads back as exactly this amount."""
    resource = resource.partition("@")[0]  # without its model
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and _is_in_bytes(resource):
        for unit, size in reversed(_BINARY.items()):
            if amount % size == 0:
                return f"{amount // size}{unit}"
    return str(amount)


def show_amount(resource: str, amount: int) -> str:
    """Return an amount for people to read. Bytes are exact if that is short, and else rounded."""
    exact = format_amount(resource, amount)
    if not _is_in_bytes(resource.partition("@")[0]) or abs(amount) < 1024:
        return exact
    decimal = (
        f"{amount // 10**power}{unit}"
        for unit, power in _DECIMAL.items()
        if power > 0 and amount % 10**power == 0
    )
    if len(shortest := min((exact, *decimal), key=len)) <= len("1536Mi"):
        return shortest
    unit, size = next(each for each in reversed(_BINARY.items()) if each[1] <= abs(amount))
    return f"{amount / size:.2f}".rstrip("0").removesuffix(".") + unit


def _is_in_bytes(resource: str) -> bool:
    return "memory" in resource or "storage" in resource or "hugepages-" in resource
