"""`reconciler history`: what became of the jobs of some period."""

import csv
import json
import sys
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Annotated

import orjson
import typer

from reconciler.commands.asking import UsersNamespace, asks_the_scheduler
from reconciler.commands.listing import NONE, NoHeaders, amounts, scarcest, some
from reconciler.commands.output import as_data, duration, table, warn
from reconciler.commands.periods import read_period
from reconciler.commands.spreadsheets import TableFormat, in_units, text_cell, with_unit
from reconciler.commands.story import by_reason, moves_of, requeues_of, waited_and_ran, waits_of
from reconciler.garbage import collector_paused
from reconciler.model.json import Json
from reconciler.model.meta import parse_time
from reconciler.model.quantity import parse_amount
from reconciler.model.resources import Resources, scaled, total

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

_TEXTS = ("namespace", "name", "kind", "uid", "user", "queue", "state")
_AS_THEY_ARE = ("submit", "start", "end", "limit", "priority", "members")

_amount, _duration, _text_cell = cache(parse_amount), cache(duration), cache(text_cell)


@asks_the_scheduler
async def history(
    scheduler: "Scheduler",
    namespace: UsersNamespace = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="In all namespaces that you may see.")
    ] = False,
    since: Annotated[
        str, typer.Option(help="Such as 12h, 7d, 2026-01-31 or 2026-01-31T08:00, in UTC.")
    ] = "24h",
    until: Annotated[
        str | None,
        typer.Option(help="The end of the period, given as for --since.", show_default="now"),
    ] = None,
    queue: Annotated[str | None, typer.Option(help="Only in this queue, or below it.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    state: Annotated[
        str | None, typer.Option(help="Only in this state, such as Failed or TimedOut.")
    ] = None,
    output: Annotated[
        TableFormat, typer.Option("--output", "-o", help="The format of the output.")
    ] = TableFormat.TABLE,
    no_headers: NoHeaders = False,
) -> None:
    """List the jobs that waited or ran in some period, deleted ones too, and how each fared.
    \f
    `-o wide` adds how many of the requeues were moves, the start, the end, the nodes, the waits by
    reason and the last message.
    `-o json` gives the jobs' [records](stored.md#story) under `items`, and is a trace for
    `simulate`. YAML is slow for thousands of jobs. In CSV, text that a spreadsheet would take for a
    formula, a number or a date gets a leading `'`.
    """
    first, last = read_period(since, until)
    scope = None if all_namespaces else namespace or scheduler.users_namespace()
    period = {"since": first.isoformat(), "until": last.isoformat() if last else None}
    with collector_paused():
        reply = await scheduler.ask(
            "history", namespace=scope, queue=queue, user=user, state=state, **period
        )
        _print(reply, first, scope, output, no_headers=no_headers)
        del reply  # or the next collection would walk it


def _print(
    reply: Json, first: datetime, scope: str | None, output: TableFormat, *, no_headers: bool
) -> None:
    reply["items"].reverse()
    if reply["problem"]:
        warn(f"the history may have a gap: {reply['problem']}")
    if (kept := reply["keptSince"]) and first.timestamp() < parse_time(kept):
        warn(f"the jobs that ended before {kept} are no longer kept")

    if output is TableFormat.JSON:
        typer.echo(_as_json(reply))
    elif output is TableFormat.YAML:
        typer.echo(as_data(reply, output))
    elif output is TableFormat.CSV:
        csv.writer(sys.stdout, lineterminator="\n").writerows(list(_csv_rows(reply))[no_headers:])
    elif rows := list(_rows(reply, wide=output is TableFormat.WIDE, namespaces=scope is None)):
        typer.echo(table([list(rows[0]), *(list(row.values()) for row in rows)][no_headers:]))
    else:
        where = f" in namespace {scope}. -A lists those of all namespaces." if scope else "."
        typer.echo(f"No jobs found since {first:%Y-%m-%d %H:%M} UTC{where}", err=True)


def _as_json(reply: Json) -> str:
    """Return JSON with a line for each job, for grep. Indenting would take seconds."""
    head = json.dumps({name: value for name, value in reply.items() if name != "items"})

    def encode(story: Json) -> str:
        quick = orjson.dumps(story)  # it does not escape what could drive a terminal
        return quick.decode() if quick.isascii() else json.dumps(story)

    return f'{head[:-1]}, "items": [\n' + ",\n".join(map(encode, reply["items"])) + "\n]}"


def _size(story: Json) -> Resources:
    """Return the most that the job used, or else what it asked for."""
    if story["resources"]:
        return _amounts(story["resources"])
    roles = story.get("roles", ())
    return total(scaled(_amounts(each["requests"]), each.get("waiting", 0)) for each in roles)


def _amounts(quantities: Mapping[str, str]) -> Resources:
    return {name: _amount(name, text) for name, text in quantities.items() if name != "pods"}


def _rows(reply: Json, *, wide: bool, namespaces: bool) -> Iterator[dict[str, str]]:
    now = parse_time(reply["now"])
    for story in reply["items"]:
        size, (waited, ran) = _size(story), waited_and_ran(story, now)
        row = {"NAMESPACE": story["namespace"]} if namespaces else {}
        row |= {
            "NAME": story["name"],
            "USER": story["user"],
            "QUEUE": story["queue"],
            "SIZE": amounts(size, sorted(size) if wide else scarcest(size, reply)),
            "STATE": story["state"],
            "SUBMITTED": story["submit"],
            "WAITED": _duration(waited),
            "RAN": _duration(ran) if story["start"] else NONE,
            "REQUEUES": str(requeues_of(story)),
        }
        if wide:
            last: Json = next((r for r in reversed(story.get("runs", ())) if "start" in r), {})
            row |= {
                "MOVES": str(moves_of(story)),
                "KIND": story["kind"],
                "STARTED": story["start"] or NONE,
                "ENDED": story["end"] or NONE,
                "NODES": _nodes(last),
                "REASONS": ",".join(by_reason(waits_of(story))).replace(" ", "=") or NONE,
                "MESSAGE": story.get("message", NONE),
            }
        yield row


def _nodes(run: Json) -> str:
    named = run.get("nodes", [])[:4]
    more: int = run.get("nodeCount", 0) - len(named)
    return some(named) + f",+{more}" * (more > 0)


def _csv_rows(reply: Json) -> Iterator[list[object]]:
    now, sizes = parse_time(reply["now"]), list(map(_size, reply["items"]))
    resources = sorted({"cpu", "memory", *reply["accelerators"]})
    counts = "waited-seconds", "ran-seconds", "requeues", "moves"
    yield [*_TEXTS, *_AS_THEY_ARE, *counts, *map(with_unit, resources), "models", "message"]
    for story, size in zip(reply["items"], sizes, strict=True):
        models = {model for run in story.get("runs", ()) for model in run.get("models", ())}
        yield [
            *(_text_cell(story[name]) for name in _TEXTS),
            *(story.get(name) for name in _AS_THEY_ARE),
            *map(int, waited_and_ran(story, now)),
            requeues_of(story),
            moves_of(story),
            *(f"{in_units(name, size.get(name, 0)):.10g}" for name in resources),
            _text_cell(" ".join(sorted(models))),
            _text_cell(story.get("message", "")),
        ]
