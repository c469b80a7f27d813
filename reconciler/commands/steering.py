"""`reconciler hold`, `release` and `top`.

The scheduler only says which pods are meant. The user's own credentials make the change, so the
API server decides who may.
"""

from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from reconciler.commands.asking import UsersNamespace, asks_the_scheduler
from reconciler.commands.output import fail, printable
from reconciler.commands.writing import (
    JOB_HELP,
    annotate,
    as_the_user,
    jobs_called,
    only_one,
    put_entry,
)
from reconciler.model import keys
from reconciler.model.job_reply import JobReply, read_job
from reconciler.model.json import Json

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

Names = Annotated[list[str], typer.Argument(metavar="JOB...", help=JOB_HELP)]


class _Waiting(NamedTuple):
    job: JobReply
    pods: list[Json]  # the name and UID of each that waits, oldest first


@asks_the_scheduler
async def hold(scheduler: "Scheduler", names: Names, namespace: UsersNamespace = None) -> None:
    """Keep waiting jobs from starting. They keep their place in line.
    \f
    It annotates the job's waiting pods with your own kubeconfig, also with `--url`. So you need
    `patch` on pods in its namespace, and the hold outlasts a failover.
    """
    jobs = [await _waiting_job(scheduler, namespace, name) for name in names]
    for job, _ in jobs:
        if job.gang and job.pods.bound > job.pods.terminating:
            fail(f"{job.title} has started, and a gang is held only before that")
    await _set_hold(scheduler, jobs, "true", "held")


@asks_the_scheduler
async def release(scheduler: "Scheduler", names: Names, namespace: UsersNamespace = None) -> None:
    """Let held jobs start.
    \f
    You need `patch` on pods in their namespace.
    """
    jobs = [await _waiting_job(scheduler, namespace, name) for name in names]
    await _set_hold(scheduler, jobs, None, "released")


@asks_the_scheduler
async def top(
    scheduler: "Scheduler",
    name: Annotated[str, typer.Argument(metavar="JOB", help=JOB_HELP)],
    namespace: UsersNamespace = None,
) -> None:
    """Move a waiting job to the front of all queues. It is for the scheduler's operators.
    \f
    The job goes ahead of the queues' order, of priorities and of reservations. It passes no limit
    and no hold, and evicts nothing. You need `create` and `patch` on ConfigMaps in the scheduler's
    namespace.
    """
    from reconciler.model.records import MAX_TOP_PODS, Topped

    job, pods = await _waiting_job(scheduler, namespace, name)
    settings, uids = await scheduler.ask("settings"), [pod["uid"] for pod in pods[:MAX_TOP_PODS]]
    entry = Topped(at=settings["now"], job=f"{job.namespace}/{job.name}"[:512], pods=uids)
    await put_entry(scheduler, settings, "top", uids[0], entry.text)
    what = f"its first {len(uids)} pods " if not job.gang and len(pods) > len(uids) else ""
    typer.echo(printable(f"{job.title} {what}moved to the front"))


async def _waiting_job(scheduler: "Scheduler", namespace: str | None, name: str) -> _Waiting:
    found = await jobs_called(scheduler, namespace, name, "waits")
    waiting = [_Waiting(read_job(each), each["waitingPods"]) for each in found]
    waiting = [each for each in waiting if each.pods and not each.job.finished]
    if not waiting:
        job = read_job(found[0])
        state = "runs" if job.state == "Running" else f"is {job.state}"
        fail(f"{job.title} {state}, and none of its pods waits")
    only_one([each.job for each in waiting], name)
    return waiting[0]


async def _set_hold(
    scheduler: "Scheduler", jobs: list[_Waiting], value: str | None, done: str
) -> None:
    async with as_the_user(scheduler, f"patch pods in namespace {jobs[0].job.namespace}") as api:
        for job, pods in jobs:
            for pod in pods:
                await annotate(api, job.namespace, pod, keys.HOLD, value)
            typer.echo(printable(f"{job.title} {done}"))
