"""`reconciler extend`: more time for a job that runs.

The leader is asked first, so that a refusal changes nothing. The request is then written with the
user's own credentials, and taken back if the end has not moved.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, NoReturn

import anyio
import typer

from reconciler.commands.asking import UsersNamespace, asks_the_scheduler
from reconciler.commands.output import duration, fail, printable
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
from reconciler.model.meta import format_time

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

PATIENCE_SECONDS = 30.0  # which outlasts a failover
_POLL_SECONDS = 0.2
_UNDOING_SECONDS = 10.0

Write = Callable[[], Awaitable[None]]


@asks_the_scheduler
async def extend(
    scheduler: "Scheduler",
    name: Annotated[str, typer.Argument(metavar="JOB", help=JOB_HELP)],
    by: Annotated[str, typer.Option(metavar="DURATION", help="Such as 2h, 90m or 1d.")],
    force: Annotated[
        bool,
        typer.Option("--force", help="Pass the queue's maximum, promises and windows."),
    ] = False,
    namespace: UsersNamespace = None,
) -> None:
    """Give a running job more time, before it reaches its time limit.
    \f
    It asks the leader first, so a refusal changes nothing. It then writes the request with your
    kubeconfig, and waits until the job's end has moved. If the leader refuses after all, or has not
    answered in 30 s, it takes the request back and exits with 1.

    An owner can extend up to the queue's `time-limit.max`, and up to any window or promised start
    on the job's nodes. That writes `gang-reconciler/extend` on one running pod, and needs `patch`
    on pods. `--force` passes those limits. It writes to the ConfigMap `yunikorn-jobs`, and needs
    `create` and `patch` on ConfigMaps in the scheduler's namespace.

    Nothing extends a pod's own `activeDeadlineSeconds`, which Kubernetes lets nobody raise.
    """
    from reconciler.model.time_limit import parse_time_limit

    try:
        seconds = parse_time_limit(by.strip())
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--by") from None
    found = list(map(read_job, await jobs_called(scheduler, namespace, name, "runs")))
    job = only_one([each for each in found if each.state == "Running"] or found[-1:], name)
    ask = partial(scheduler.ask, "jobs", job.namespace, job.uid, "extension")

    verdict = await ask(by=str(seconds))
    if _is_refused(verdict, force):
        _refuse(job, verdict)
    write, undo = await (_as_an_operator if force else _as_its_owner)(scheduler, job, verdict)
    await write()
    outcome: Json | None = None
    try:
        outcome = await _await_verdict(partial(ask, total=str(verdict["total"])), force)
    finally:
        if not (outcome and outcome["granted"]):
            with anyio.move_on_after(_UNDOING_SECONDS, shield=True):
                await undo()
    if outcome is None:
        fail(
            f"the scheduler has not granted it within {duration(PATIENCE_SECONDS)}, so the request "
            f"is withdrawn. `explain {job.title}` says when it ends"
        )
    if not outcome["granted"]:
        _refuse(job, outcome)
    job = read_job(outcome["job"])
    end = (
        job.ends_by and f"{format_time(job.ends_by)} (in {duration(job.ends_by - outcome['now'])})"
    )
    typer.echo(
        printable(
            f"{job.title} extended by {duration(seconds)}" + (f", until {end}" if end else "")
        )
    )


def _is_refused(verdict: Json, force: bool) -> bool:
    return verdict["objection"] is not None and not (force and verdict["canBeForced"])


def _refuse(job: JobReply, verdict: Json) -> NoReturn:
    hint = ". An operator can pass that with --force" if verdict["canBeForced"] else ""
    fail(f"{job.title} is not extended: {verdict['objection']}{hint}")


async def _await_verdict(ask: Callable[[], Awaitable[Json]], force: bool) -> Json | None:
    """Return the leader's answer once it has granted the request, or has come to object to it."""
    from reconciler.web.client import NoAnswer

    with anyio.move_on_after(PATIENCE_SECONDS):
        while True:
            with suppress(NoAnswer):  # the next leader finds the request where it is
                if (verdict := await ask())["granted"] or _is_refused(verdict, force):
                    return verdict
            await anyio.sleep(_POLL_SECONDS)
    return None


async def _as_its_owner(
    scheduler: "Scheduler", job: JobReply, verdict: Json
) -> tuple[Write, Write]:
    """Return what makes the request, and what takes it back."""
    from reconciler.model.time_limit import format_duration

    pod, text = verdict["pod"], format_duration(verdict["total"])

    async def put(*values: str | None) -> None:
        async with as_the_user(scheduler, f"patch pods in namespace {job.namespace}") as api:
            for value in values:
                await annotate(api, job.namespace, pod, keys.EXTEND, value)

    # The leader judges a text once, so one that it has refused before must go and come again.
    values = (None, text) if pod["asks"] == text else (text,)
    return partial(put, *values), partial(put, None)


async def _as_an_operator(
    scheduler: "Scheduler", job: JobReply, verdict: Json
) -> tuple[Write, Write]:
    from reconciler.model.records import EXTENSION_SUFFIX, Extension

    record, settings = verdict["record"], await scheduler.ask("settings")
    entry = Extension(
        namespace=job.namespace,
        name=record["name"],
        at=max(verdict["now"], job.submitted),
        seconds=verdict["total"],
    )
    put = partial(put_entry, scheduler, settings, "jobs", record["key"] + EXTENSION_SUFFIX)
    return partial(put, entry.text), partial(put, record["forced"])
