"""Listing something that the scheduler knows, once or with --watch."""

from collections.abc import Awaitable, Callable, Container, Hashable, Iterable
from enum import StrEnum
from functools import cache
from typing import Annotated, NamedTuple

import anyio
import typer

from reconciler.commands.output import Columns, as_data, warn
from reconciler.model.json import Json
from reconciler.model.quantity import show_amount
from reconciler.model.resources import Resources

WATCH_SECONDS = 2.0
NONE, ALL = "-", "(all)"
_DRIFTING = ("expectedStart", "standing", "users")  # with the clock, which is not worth a row


class ListFormat(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


Output = Annotated[ListFormat, typer.Option("--output", "-o", help="The format of the output.")]
Watch = Annotated[
    bool,
    typer.Option(
        "--watch", "-w", help="Ask every 2 s, and print what changes. It outlasts a failover."
    ),
]
NoHeaders = Annotated[bool, typer.Option("--no-headers", help="Leave out the table's first row.")]
Row = dict[str, str]  # its cells, by heading


def one_each(row: Callable[[Json, Json], Row]) -> Callable[[Json, list[Json]], Iterable[Row]]:
    return lambda reply, items: (row(reply, item) for item in items)


class Listing(NamedTuple):
    fetch: Callable[[], Awaitable[Json]]  # a reply that has `items`
    key: Callable[[Json], Hashable]
    rows: Callable[[Json, list[Json]], Iterable[Row]]  # of some of a reply's items
    when_empty: str
    when_gone: Callable[[Json], Json] | None = None  # an item's last word in a watch


async def show(listing: Listing, form: ListFormat, *, watch: bool, headers: bool) -> None:
    reply, columns = await listing.fetch(), Columns()

    def print_items(items: list[Json]) -> None:
        nonlocal headers
        if form in (ListFormat.JSON, ListFormat.YAML):
            for item in items:
                typer.echo(("---\n" if form is ListFormat.YAML else "") + as_data(item, form))
        elif rows := list(listing.rows(reply, items)):
            heading, headers = [list(rows[0])] if headers else [], False
            typer.echo(columns.format([*heading, *(list(row.values()) for row in rows)]))

    if form in (ListFormat.JSON, ListFormat.YAML) and not watch:
        typer.echo(as_data(reply, form))
        return
    print_items(reply["items"])
    if not reply["items"]:
        typer.echo(listing.when_empty, err=True)
    while watch:
        before = {listing.key(item): item for item in reply["items"]}
        reply = await _next_reply(listing)
        changed = [
            item for item in reply["items"] if _differs(before.pop(listing.key(item), {}), item)
        ]
        print_items([*map(listing.when_gone, before.values())] if listing.when_gone else [])
        print_items(changed)


def _differs(old: Json, new: Json) -> bool:
    return any(old.get(name) != value for name, value in new.items() if name not in _DRIFTING)


async def _next_reply(listing: Listing) -> Json:
    """Return a watch's next reply, trying again until there is one, as after a failover."""
    from reconciler.web.client import NoAnswer

    has_warned = False
    while True:
        await anyio.sleep(WATCH_SECONDS)
        try:
            return await listing.fetch()
        except NoAnswer as error:
            if not has_warned:
                warn(f"{str(error).rstrip('.')}. Still trying.")
            has_warned = True


@cache
def amount(resource: str, value: int) -> str:
    if resource == "cpu":
        return f"{value / 1000:.3f}".rstrip("0").removesuffix(".")
    return show_amount(resource, value)


def amounts(resources: Resources, names: Iterable[str]) -> str:
    """Format amounts with no space, so that awk and cut see one field."""
    return ",".join([_named(name, resources[name]) for name in names if name in resources]) or NONE


@cache
def _named(resource: str, value: int) -> str:
    return f"{short(resource)}={amount(resource, value)}"


def short(resource: str) -> str:
    return resource.rpartition("/")[2]


def scarcest(resources: Container[str], reply: Json) -> list[str]:
    return [name for name in reply["accelerators"] if name in resources] or ["cpu"]


def some(names: list[str], most: int = 4) -> str:
    return ",".join(names[:most] + [f"+{len(names) - most}"] * (len(names) > most)) or NONE
