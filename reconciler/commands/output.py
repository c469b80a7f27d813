"""Printing as kubectl does: plain columns, JSON or YAML."""

import json
from collections.abc import Iterable, Sequence
from typing import NoReturn

import typer
import yaml
from rich.cells import cell_len


def printable(text: str) -> str:
    """Names and messages come from users, and must not drive a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def table(rows: Iterable[Sequence[str]]) -> str:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def line(row: list[str]) -> str:
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        return "   ".join(padded).rstrip()

    return "\n".join(map(line, cells))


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
