"""`reconciler jobs`: what waits and what runs."""

import math
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.commands.asking import UsersNamespace, asks_the_scheduler
from reconciler.commands.listing import (
    NONE,
    ListFormat,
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
from reconciler.model.job_reply import JobReply, read_job
from reconciler.model.json import Json

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

_LAG_SECONDS = 60  # by which a workload may be late in reporting its end


@asks_the_scheduler
async def jobs(
    scheduler: "Scheduler",
    namespace: UsersNamespace = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="In all namespaces that you may see.")
    ] = False,
    queue: Annotated[str | None, typer.Option(help="Only in this queue, or below it.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    state: Annotated[
        str | None,
        typer.Option(
            help="Only in this state, such as Failed, or `all`.", show_default="not ended"
        ),
    ] = None,
    output: Output = ListFormat.TABLE,
    watch: Watch = False,
    no_headers: NoHeaders = False,
) -> None:
    """List the jobs that run, and those that wait, with their place, expected start and reason.
    \f
    Without `--state`, it lists the jobs that have not ended. A job that has ended is listed while
    its objects exist, and for a while after they are deleted. The columns are:

    - `NAME`: the shortest name that means no other job.
    - `PODS`: its running pods, out of all that wait, run or are still to be created for its gang.
    - `SIZE`: the accelerators of all those pods, or else their CPUs.
    - `WAITED`: from its submission until its first start, or until now if it does not run. A
      requeued job keeps its age.
    - `LEFT`: the time until its running pods reach their limit.
    - `PLACE`: its place in line. That counts the work ahead in its own queue, and the work that
      goes before all queues: trusted DaemonSet pods, gangs that have begun, preemptors,
      replacements for lost members, and holders of reservations. Other queues take turns, so their
      work is not counted. Work that is behind can still start first, if it fits and the work ahead
      does not.
    - `START`: in how long it is expected to start. The leader spends 0.4 s on these estimates, from
      the front of each line. `explain` works out any other.
    - `REASON`: why it waits. `-o wide` adds the message, and for whom a requeued job made way.
    - `REQUEUED`: `2x,5m` means that it was requeued twice, last 5 minutes ago.
    """
    scope = None if all_namespaces else namespace or scheduler.users_namespace()
    last: Json = {"items": []}

    async def fetch() -> Json:
        """Fetch the jobs. A watch also gets those that have just ended, to say how."""
        nonlocal last
        going_on = {job["uid"] for job in last["items"] if not job["finished"]}
        since = str(int(last["now"] - _LAG_SECONDS)) if going_on and not state else None
        where = {"namespace": scope, "queue": queue, "user": user}
        last = await scheduler.ask("jobs", **where, state=state, endedSince=since)
        listed = (
            job for job in last["items"] if state or not job["finished"] or job["uid"] in going_on
        )
        last["items"] = sorted(listed, key=_order)
        return last

    def row(reply: Json, item: Json) -> dict[str, str]:
        first = {"NAMESPACE": item["namespace"]} if all_namespaces else {}
        return first | _row(read_job(item), reply, wide=output is ListFormat.WIDE)

    where = f" in namespace {scope}. -A lists those of all namespaces." if scope else "."
    listing = Listing(fetch, itemgetter("uid"), one_each(row), f"No jobs found{where}")
    await show(listing, output, watch=watch, headers=not no_headers)


def _order(job: Json) -> tuple[object, ...]:
    part = 2 if job["finished"] else job["state"] != "Running"
    place = job["position"] or math.inf if part else 0
    return part, job["queue"], place, job["submitted"], job["namespace"], job["name"]


def _row(job: JobReply, reply: Json, *, wide: bool) -> dict[str, str]:
    size, pods, now = job.size, job.pods, reply["now"]
    bound = pods.bound - pods.terminating
    has_waited = job.state == "Running" or job.finished
    waited_until = (job.started or job.finished or now) if has_waited else now
    cells = {
        "NAME": job.ref,
        "USER": job.user,
        "QUEUE": job.queue,
        "PODS": f"{bound}/{bound + pods.pending + pods.absent}",
        "SIZE": amounts(size, sorted(size.keys() - {"pods"}) if wide else scarcest(size, reply)),
        "STATE": job.state,
        "WAITED": duration(waited_until - job.submitted),
        "LEFT": duration(job.ends_by - now) if job.ends_by else NONE,
        "PLACE": str(job.position or NONE),
        "START": f"~{duration(job.expected_start - now)}" if job.expected_start else NONE,
        "REASON": job.reason or NONE,
    }
    if wide:
        cells |= {"KIND": job.kind, "NODES": some(job.nodes)}
    cells["REQUEUED"] = _requeued(job, now)
    if wide:
        cells["MESSAGE"] = _message(job) or NONE
    return cells


def _requeued(job: JobReply, now: float) -> str:
    """Return how often and how long ago the job was requeued, with no space: `2x,5m`."""
    last = job.requeue
    return f"{last.count}x,{duration(now - last.at)}" if last and not last.lost else NONE


def _message(job: JobReply) -> str:
    taken = job.requeue.message if job.requeue and job.state != "Running" else None
    return ". ".join(dict.fromkeys(filter(None, (taken, job.message))))
