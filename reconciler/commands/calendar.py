"""`reconciler calendar`: the windows to come, and the jobs that are in their way."""

from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING

from reconciler.commands.asking import asks_the_scheduler
from reconciler.commands.listing import (
    NONE,
    ListFormat,
    Listing,
    NoHeaders,
    Output,
    Watch,
    amounts,
    one_each,
    show,
    some,
)
from reconciler.commands.output import duration
from reconciler.model.json import Json
from reconciler.model.meta import format_time

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler


@asks_the_scheduler
async def calendar(
    scheduler: "Scheduler",
    output: Output = ListFormat.TABLE,
    watch: Watch = False,
    no_headers: NoHeaders = False,
) -> None:
    """List the maintenance windows and bookings, with the running jobs that are in their way."""
    row = partial(_row, wide=output is ListFormat.WIDE)
    fetch = partial(scheduler.ask, "calendar")
    listing = Listing(fetch, itemgetter("name"), one_each(row), "No windows are to come.")
    await show(listing, output, watch=watch, headers=not no_headers)


def _row(reply: Json, window: Json, *, wide: bool) -> dict[str, str]:
    booked, now = window["resources"], reply["now"]
    jobs = [f"{job['namespace']}/{job['name']}" for job in window["inTheWay"]]
    jobs += [f"({hidden} others)"] if (hidden := window["othersInTheWay"]) else []
    cells = {
        "NAME": window["name"],
        "FOR": ",".join(window["queues"]) or "maintenance",
        "START": format_time(window["start"]),
        "OPENS-IN": "open" if window["isOpen"] else duration(window["start"] - now),
        "DURATION": duration(window["end"] - window["start"]),
        "EVERY": duration(window["every"]) if window["every"] else NONE,
        "NODES": str(len(window["nodes"])),
        "AMOUNT": amounts(booked, sorted(booked)) if booked else "all",
        "EVICT": "yes" if window["evict"] else "no",
        "IN-THE-WAY": (",".join(jobs) if wide else some(jobs)) if jobs else NONE,
    }
    return cells | ({"NAMES": some(window["nodes"])} if wide else {})
