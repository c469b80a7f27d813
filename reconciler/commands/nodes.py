"""`reconciler nodes`: where resources are free."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.commands.asking import asks_the_scheduler
from reconciler.commands.listing import (
    ALL,
    NONE,
    ListFormat,
    Listing,
    NoHeaders,
    Output,
    Watch,
    amount,
    one_each,
    short,
    show,
    some,
)
from reconciler.commands.moves import about_moves
from reconciler.commands.output import printable
from reconciler.model.json import Json

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

_AMOUNTS = ("total", "used", "free", "reserved", "unusable")


@asks_the_scheduler
async def nodes(
    scheduler: "Scheduler",
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL",
            help="A node label, `model` or `rack`. Can be repeated.",
            show_default="model and rack",
        ),
    ] = None,
    selector: Annotated[
        str | None, typer.Option("--selector", "-l", help="Only these nodes, as in pool=gpu.")
    ] = None,
    resource: Annotated[
        str | None, typer.Option(help="The resource to count.", show_default="GPUs, or else cpu")
    ] = None,
    output: Output = ListFormat.TABLE,
    watch: Watch = False,
    no_headers: NoHeaders = False,
) -> None:
    """List the free, reserved and unusable capacity by groups of nodes.
    \f
    The label for `model` is `RECONCILER_MODEL_LABEL`. That for `rack` is the topology level that
    means a rack, or else the narrowest level.

    - `RESERVED`: idle, and kept for work that waits. Short work may still be backfilled there.
    - `UNUSABLE`: idle on nodes that are cordoned, not ready, being removed, or out of CPU, memory
      or pod slots. Also idle devices that are tainted or faulty.
    - `LARGEST-GANG`: `3x8` means that no node has more than 8 free, and that 3 nodes have 8. Quotas
      and a site's own taints are not counted.
    - `IN-ONE-RACK`: the same, in the rack where it is largest.

    Below the table, on the standard error, it names the first waiting jobs that could start if
    running jobs were [moved](../concepts/moves.md), and those jobs. `-o json` has them in `moves`.
    """

    gains: list[Json] = []

    async def fetch() -> Json:
        reply = await scheduler.ask("room", by=by, selector=selector, resource=resource)
        if output in (ListFormat.TABLE, ListFormat.WIDE) and len(reply["items"]) > len(
            reply["acrossRacks"]
        ):
            reply["items"] += reply["acrossRacks"]
        if not watch:
            gains[:] = (await scheduler.ask("moves"))["items"]
        return reply | {"moves": gains}

    def row(reply: Json, group: Json) -> dict[str, str]:
        show_amount = partial(amount, reply["resource"])

        def size(gang: Json | None) -> str:
            return (
                f"{gang['members']}x{show_amount(gang['each'])}"
                if gang and gang["members"]
                else NONE
            )

        return {
            **{label: group["labels"].get(label, ALL) or NONE for label in reply["by"]},
            "NODES": str(len(group["nodes"])),
            "RESOURCE": short(reply["resource"]),
            **{part.upper(): show_amount(group[part]) for part in _AMOUNTS},
            "LARGEST-GANG": size(group["largestGang"]),
            **({"IN-ONE-RACK": size(group["largestInRack"])} if reply["rack"] else {}),
            **({"NAMES": some(group["nodes"])} if output is ListFormat.WIDE else {}),
        }

    listing = Listing(fetch, lambda group: str(group["labels"]), one_each(row), "No nodes found.")
    await show(listing, output, watch=watch, headers=not no_headers)
    for each in gains if output in (ListFormat.TABLE, ListFormat.WIDE) else ():
        verdict, *jobs = map(printable, about_moves(each["moves"]))
        heading = f"\n{each['namespace']}/{each['name']} waits. {verdict}:"
        typer.echo("\n  ".join([heading, *jobs]), err=True)
