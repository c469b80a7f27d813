"""`reconciler queues`: each queue's use against its guarantee and its max."""

from functools import partial
from operator import itemgetter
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
    amounts,
    scarcest,
    show,
)
from reconciler.model.json import Json

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

_AMOUNTS = ("used", "guaranteed", "max", "pending")


@asks_the_scheduler
async def queues(
    scheduler: "Scheduler",
    resource: Annotated[
        list[str] | None, typer.Option(help="Can be repeated.", show_default="GPUs, or else cpu")
    ] = None,
    output: Output = Form.TABLE,
    watch: Watch = False,
    no_headers: NoHeaders = False,
) -> None:
    """List the queues: their use, guarantee and max, and the limit that their jobs wait for."""

    def row(reply: Json, queue: Json) -> dict[str, str]:
        root = reply["items"][0]
        names = {name for each in (root, queue) for part in _AMOUNTS for name in each[part]}
        shown = resource or (
            sorted(names - {"pods"}) if output is Form.WIDE else scarcest(names, reply)
        )
        return {
            "NAME": queue["name"],
            **{part.upper(): amounts(queue[part], shown) for part in _AMOUNTS},
            **{state.upper(): str(count) for state, count in queue["jobs"].items()},
            "LIMITED-BY": queue["limitedBy"] or NONE,
        }

    listing = Listing(partial(scheduler.ask, "queues"), itemgetter("name"), row, "No queues found.")
    await show(listing, output, watch=watch, headers=not no_headers)
