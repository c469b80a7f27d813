"""What the commands that can print CSV share."""

import re
from enum import StrEnum

from reconciler.commands.output import printable

_BYTES = ("memory", "ephemeral-storage", "hugepages-")
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"[^\w(]|\d|(true|false)$|(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*[\W\d]+$", re.I
)


class TableFormat(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    CSV = "csv"
    JSON = "json"
    YAML = "yaml"


def text_cell(text: str) -> str:
    """Return a user's text so that a spreadsheet shows it as text."""
    return "'" * bool(_NOT_TEXT.match(text)) + printable(text)


def in_units(resource: str, amount: float) -> float:
    """Return the amount in cores, in GiB, or as it is."""
    return amount / (1000 if resource == "cpu" else 2**30 if resource.startswith(_BYTES) else 1)


def with_unit(resource: str) -> str:
    return f"{resource}-GiB" if resource.startswith(_BYTES) else resource
