"""`reconciler jobs`: what waits and what runs."""

import math
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.commands.asking import UsersNamespace, asks_the_scheduler
from reconciler.commands.listing import (
    NONE,
    Form,
    Listing,
    NoHeaders,
    Output,
    Watch,
    amounts,
    one_each,
    scarcest,
    show,
    some,
)
from reconciler.commands.output import duration
from reconciler.model.json import Json
from reconciler.model.resources import total

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler


@asks_the_scheduler
async def jobs(
    scheduler: "Scheduler",
    namespace: UsersNamespace = None,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A")] = False,
    queue: Annotated[str | None, typer.Option(help="Only in this queue, or below it.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    output: Output = Form.TABLE,
    watch: Watch = False,
    no_headers: NoHeaders = False,
) -> None:
    """List the jobs that run, and those that wait, with their place, expected start and reason."""
    scope = None if all_namespaces else namespace or scheduler.users_namespace()

    async def fetch() -> Json:
        reply = await scheduler.ask("jobs", namespace=scope, queue=queue, user=user)
        reply["items"].sort(key=_order)
        return reply

    def row(reply: Json, job: Json) -> dict[str, str]:
        first = {"NAMESPACE": job["namespace"]} if all_namespaces else {}
        return first | _row(job, reply, wide=output is Form.WIDE)

    key = itemgetter("namespace", "kind", "name", "application", "queue", "user")
    where = f" in namespace {scope}. -A lists those of all namespaces." if scope else "."
    listing = Listing(fetch, key, one_each(row), f"No jobs found{where}", _ended)
    await show(listing, output, watch=watch, headers=not no_headers)


def _order(job: Json) -> tuple[object, ...]:
    waits = job["state"] != "Running"
    place = job["position"] or math.inf if waits else 0
    return waits, job["queue"], place, job["submitted"], job["namespace"], job["name"]


def _row(job: Json, reply: Json, *, wide: bool) -> dict[str, str]:
    used, asked, pods, now = job["used"], job["pending"], job["pods"], reply["now"]
    size = total([used, asked]) if used and asked else used or asked
    cells = {
        "NAME": job["name"],
        "USER": job["user"],
        "QUEUE": job["queue"],
        "PODS": f"{pods['bound']}/{pods['bound'] + pods['pending']}",
        "SIZE": amounts(size, sorted(size.keys() - {"pods"}) if wide else scarcest(size, reply)),
        "STATE": job["state"],
        "WAITED": duration((job["started"] or now) - job["submitted"]),
        "LEFT": duration(job["endsBy"] - now) if job["endsBy"] else NONE,
        "PLACE": str(job["position"] or NONE),
        "START": f"~{duration(job['expectedStart'] - now)}" if job["expectedStart"] else NONE,
        "REASON": job["reason"] or NONE,
    }
    if wide:
        cells |= {"KIND": job["kind"], "NODES": some(job["nodes"])}
        cells["MESSAGE"] = job["message"] or NONE
    return cells


def _ended(job: Json) -> Json:
    past = dict.fromkeys(("endsBy", "position", "expectedStart", "reason", "message"))
    return job | past | {"state": "Ended", "pods": {"bound": 0, "pending": 0}}
