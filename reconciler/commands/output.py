"""Printing as kubectl does: plain columns, JSON or YAML."""

import json
from collections.abc import Iterable, Sequence
from itertools import dropwhile, zip_longest
from typing import NoReturn

import typer
import yaml
from rich.cells import cell_len


def printable(text: str) -> str:
    """Names and messages come from users, and must not drive a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class Columns:
    """They only ever widen, so that rows which are printed later line up."""

    def __init__(self) -> None:
        self._widths: list[int] = []

    def format(self, rows: Iterable[Sequence[str]]) -> str:
        cells = [list(map(printable, row)) for row in rows]
        needed = (max(map(cell_len, column)) for column in zip(*cells, strict=True))
        self._widths = list(map(max, zip_longest(needed, self._widths, fillvalue=0)))
        return "\n".join("   ".join(map(_pad, row, self._widths)).rstrip() for row in cells)


def _pad(cell: str, width: int) -> str:
    return cell + " " * (width - cell_len(cell))


def table(rows: Iterable[Sequence[str]]) -> str:
    return Columns().format(rows)


def duration(seconds: float) -> str:
    """As kubectl gives an age, in at most two units: `3h5m`."""
    minutes, second = divmod(max(round(seconds), 0), 60)
    parts = zip((*divmod(minutes // 60, 24), minutes % 60, second), "dhms", strict=True)
    largest = list(dropwhile(lambda part: not part[0], parts))[:2]
    return "".join(f"{count}{unit}" for count, unit in largest if count) or "0s"


def as_data(value: object, form: str) -> str:
    if form == "json":
        return json.dumps(value, indent=2)
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(value, Dumper=dumper, sort_keys=False).rstrip()


def warn(text: str) -> None:
    typer.echo(f"warning: {printable(text)}", err=True)


def fail(error: object) -> NoReturn:
    typer.echo("error: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
    raise typer.Exit(1)
