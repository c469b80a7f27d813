"""`reconciler nodes`: where there is room."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.commands.asking import asks_the_scheduler
from reconciler.commands.listing import (
    NONE,
    Form,
    Listing,
    NoHeaders,
    Output,
    Watch,
    amount,
    short,
    show,
    some,
)
from reconciler.model.json import Json

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

_AMOUNTS = ("total", "used", "free", "reserved", "unusable")


@asks_the_scheduler
async def nodes(
    scheduler: "Scheduler",
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="Can be repeated.", show_default="GPU model and rack"),
    ] = None,
    selector: Annotated[
        str | None, typer.Option("--selector", "-l", help="Only these nodes, as in pool=gpu.")
    ] = None,
    resource: Annotated[str | None, typer.Option(show_default="GPUs, or else cpu")] = None,
    output: Output = Form.TABLE,
    watch: Watch = False,
    no_headers: NoHeaders = False,
) -> None:
    """List free, reserved and unusable room by groups of nodes, and the largest gang that fits."""

    def row(reply: Json, group: Json) -> dict[str, str]:
        show_amount, gang = partial(amount, reply["resource"]), group["largestGang"]
        largest = f"{gang['members']}x{show_amount(gang['each'])}" if gang["members"] else NONE
        labels = {label: value or NONE for label, value in group["labels"].items()}
        return {
            **labels,
            "NODES": str(len(group["nodes"])),
            "RESOURCE": short(reply["resource"]),
            **{part.upper(): show_amount(group[part]) for part in _AMOUNTS},
            "LARGEST-GANG": largest,
            **({"NAMES": some(group["nodes"])} if output is Form.WIDE else {}),
        }

    fetch = partial(scheduler.ask, "room", by=by, selector=selector, resource=resource)
    listing = Listing(fetch, lambda group: str(group["labels"]), row, "No nodes found.")
    await show(listing, output, watch=watch, headers=not no_headers)
