"""Printing as kubectl does: plain columns, JSON or YAML."""

import json
from collections.abc import Iterable, Sequence
from typing import NoReturn

import typer
from rich.cells import cell_len

_UNITS = ((86_400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s"))


def printable(text: str) -> str:
    """Escape control characters.

    Names and messages come from users, and must not drive a terminal.
    """
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class Columns:
    """Formats rows as columns. Those only ever widen, so that later rows line up."""

    def __init__(self) -> None:
        self._widths: list[int] = []

    def format(self, rows: Iterable[Sequence[str]]) -> str:
        columns = list(zip(*rows, strict=True))
        self._widths += [0] * (len(columns) - len(self._widths))
        padded = map(self._padded, range(len(columns)), columns)
        return "\n".join(map(str.rstrip, map("   ".join, zip(*padded, strict=True))))

    def _padded(self, index: int, column: Sequence[str]) -> Iterable[str]:
        """Pad a column's cells. Most cells repeat, so each text is measured once."""
        texts = {cell: printable(cell) for cell in set(column)}
        lengths = {text: len(text) if text.isascii() else cell_len(text) for text in texts.values()}
        width = self._widths[index] = max(self._widths[index], *lengths.values())
        padded = {cell: text + " " * (width - lengths[text]) for cell, text in texts.items()}
        return map(padded.__getitem__, column)


def table(rows: Iterable[Sequence[str]]) -> str:
    return Columns().format(rows)


def duration(seconds: float) -> str:
    """Format a duration as kubectl gives an age, in at most two units: `3h5m`."""
    whole = max(round(seconds), 0)
    for size, unit, smaller, its_unit in _UNITS:
        if whole >= size:
            rest = whole % size // smaller
            return f"{whole // size}{unit}" + (f"{rest}{its_unit}" if rest else "")
    return f"{whole}s"


def as_data(value: object, form: str) -> str:
    if form == "json":
        return json.dumps(value, indent=2)
    import yaml  # here, so that the commands start without it

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(value, Dumper=dumper, sort_keys=False).rstrip()


def warn(text: str) -> None:
    typer.echo(f"warning: {printable(text)}", err=True)


def fail(error: object) -> NoReturn:
    typer.echo("error: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
    raise typer.Exit(1)
