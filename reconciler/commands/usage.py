"""`reconciler usage`: who has used how much."""

import csv
import sys
from collections import defaultdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.commands.asking import asks_the_scheduler
from reconciler.commands.listing import NONE, NoHeaders, short
from reconciler.commands.output import as_data, table, warn
from reconciler.commands.periods import read_period
from reconciler.commands.spreadsheets import TableFormat, in_units, text_cell, with_unit
from reconciler.model.json import Json
from reconciler.model.resources import accumulate

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler


class By(StrEnum):
    QUEUE = "queue"
    USER = "user"
    NAMESPACE = "namespace"
    MODEL = "model"
    DAY = "day"


@asks_the_scheduler
async def usage(
    scheduler: "Scheduler",
    since: Annotated[
        str, typer.Option(help="Such as 7d, 4w or 2026-01-31. Whole days are counted, in UTC.")
    ] = "7d",
    until: Annotated[
        str | None, typer.Option(help="The last day, given likewise.", show_default="today")
    ] = None,
    by: Annotated[
        list[By] | None,
        typer.Option(help="What to add up by. Can be repeated.", show_default="queue"),
    ] = None,
    queue: Annotated[str | None, typer.Option(help="Only in this queue, or below it.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    output: Annotated[
        TableFormat, typer.Option("--output", "-o", help="The format of the output.")
    ] = TableFormat.TABLE,
    no_headers: NoHeaders = False,
) -> None:
    """Add up the GPU-hours, CPU-hours and memory that pods have asked for while they ran.
    \f
    Only accelerators have a model. Unless you may see all namespaces, other users are added up as
    `(others)`. Every format but `table` has all resources. In CSV, a name that a spreadsheet would
    take for a formula, a number or a date gets a leading `'`.
    """
    (start, end), fields = read_period(since, until), list(dict.fromkeys(by or [By.QUEUE]))
    first, last = start.date().isoformat(), end.date().isoformat() if end else None
    split = By.NAMESPACE.value if By.NAMESPACE in fields else None
    reply = await scheduler.ask("usage", since=first, until=last, by=split)
    if reply["problem"]:
        warn(f"the accounts may have a gap: {reply['problem']}")
    wanted = (
        item for item in reply["items"] if _is_in(item, queue) and user in (None, item["user"])
    )
    sums = defaultdict[tuple[str, ...], dict[str, int]](dict)
    for item in wanted:
        accumulate(sums[tuple(item[field] or "" for field in fields)], item["seconds"])
    used = {name for seconds in sums.values() for name in seconds} - {"pods"}
    resources = [*sorted(used.intersection(reply["accelerators"])), "cpu", "memory"]
    if output is not TableFormat.TABLE:
        resources += sorted(used.difference(resources))
    hours = {
        key: [_hours(name, each.get(name, 0)) for name in resources] for key, each in sums.items()
    }
    order = (
        sorted(hours)
        if By.DAY in fields
        else sorted(sorted(hours), key=hours.__getitem__, reverse=True)
    )
    first = max(first, reply["keptSince"] or first)

    if output in (TableFormat.JSON, TableFormat.YAML):
        items = [
            {field.value: name or None for field, name in zip(fields, key, strict=True)}
            | {"hours": dict(zip(resources, hours[key], strict=True))}
            for key in order
        ]
        typer.echo(as_data({"since": first, "until": last, "items": items}, output))
    elif output is TableFormat.CSV:
        rows = csv.writer(sys.stdout, lineterminator="\n")
        rows.writerows([] if no_headers else [[*fields, *map(_heading, resources)]])
        rows.writerows([*map(_cell, fields, key), *hours[key]] for key in order)
    elif order:
        heading = [each.upper() for each in (*fields, *map(short, map(_heading, resources)))]
        cells = [
            [*(each or NONE for each in key), *(f"{n:.1f}" for n in hours[key])] for key in order
        ]
        typer.echo(table(cells if no_headers else [heading, *cells]))
    if output in (TableFormat.TABLE, TableFormat.WIDE):
        period = f"since {first} 00:00 UTC" + (f", until the end of {last}" if last else "")
        typer.echo(f"{'Counted' if order else 'No usage found'} {period}.", err=True)


def _is_in(item: Json, queue: str | None) -> bool:
    path = (queue or "root").lower()
    return not queue or f"{item['queue']}.".startswith((f"{path}.", f"root.{path}."))


def _hours(resource: str, seconds: float) -> float:
    return round(in_units(resource, seconds) / 3600, 3)


def _heading(resource: str) -> str:
    return f"{with_unit(resource)}-hours"


def _cell(field: By, name: str) -> str:
    return name if field is By.DAY else text_cell(name)
