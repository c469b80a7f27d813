"""`reconciler hold`, `release` and `top`.

The scheduler only says which pods are meant. The user's own credentials make the change, so the
API server decides who may.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.commands.asking import UsersNamespace, asks_the_scheduler
from reconciler.commands.output import fail, printable
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import CONFIG_MAPS, PODS
from reconciler.model import keys
from reconciler.model.json import Json

if TYPE_CHECKING:
    from reconciler.kube.api import Api
    from reconciler.web.client import Scheduler

_HELP = "As `jobs` lists it. Among namesakes, KIND/NAME or app/ID."
Names = Annotated[list[str], typer.Argument(metavar="JOB...", help=_HELP)]


@asks_the_scheduler
async def hold(scheduler: "Scheduler", names: Names, namespace: UsersNamespace = None) -> None:
    """Keep waiting jobs from starting. They keep their place in line."""
    jobs = [await _waiting_job(scheduler, namespace, name) for name in names]
    for job in jobs:
        if job["gang"] and job["pods"]["bound"]:
            fail(f"{_title(job)} has started, and a gang is held only before that")
    await _mark(scheduler, jobs, "true", "held")


@asks_the_scheduler
async def release(scheduler: "Scheduler", names: Names, namespace: UsersNamespace = None) -> None:
    """Let held jobs start."""
    jobs = [await _waiting_job(scheduler, namespace, name) for name in names]
    await _mark(scheduler, jobs, None, "released")


@asks_the_scheduler
async def top(
    scheduler: "Scheduler",
    name: Annotated[str, typer.Argument(metavar="JOB", help=_HELP)],
    namespace: UsersNamespace = None,
) -> None:
    """Move a waiting job to the front of all queues. It is for the scheduler's operators."""
    from reconciler.model.records import MAX_TOP_PODS, Topped

    job, settings = await _waiting_job(scheduler, namespace, name), await scheduler.ask("settings")
    home, instance = settings["namespace"], settings["schedulerName"]
    uids = [pod["uid"] for pod in job["waitingPods"][:MAX_TOP_PODS]]
    entry = Topped(at=settings["now"], job=f"{job['namespace']}/{job['name']}", pods=uids)
    meta = {"name": f"{instance}-top", "labels": {keys.INSTANCE: instance}}
    async with _as_the_user(scheduler, f"create and patch ConfigMaps in namespace {home}") as api:
        await _upsert(api, home, {"metadata": meta, "data": {uids[0]: entry.text}})
    some = not job["gang"] and len(job["waitingPods"]) > len(uids)
    what = f"its first {len(uids)} pods " if some else ""
    typer.echo(f"{_title(job)} {what}moved to the front")


async def _waiting_job(scheduler: "Scheduler", namespace: str | None, name: str) -> Json:
    namespace = namespace or scheduler.users_namespace()
    if not name.strip():
        raise typer.BadParameter("it has no name", param_hint="JOB")
    found = (await scheduler.ask("jobs", namespace=namespace, name=name.strip()))["items"]
    waiting: list[Json] = [job for job in found if job["waitingPods"]]
    if not found:
        fail(f"no job {name} waits in namespace {namespace}. `jobs` lists them; -n names another")
    if not waiting:
        fail(f"{_title(found[0])} runs, and none of its pods waits")
    if len(waiting) > 1:
        options = (f"{_title(job)} (app/{job['application']})" for job in waiting[:10])
        fail(f"{len(waiting)} jobs answer to {name}. Name one of {', '.join(options)}")
    return waiting[0]


async def _mark(scheduler: "Scheduler", jobs: list[Json], value: str | None, done: str) -> None:
    async with _as_the_user(scheduler, f"patch pods in namespace {jobs[0]['namespace']}") as api:
        for job in jobs:
            for pod in job["waitingPods"]:
                meta = {"uid": pod["uid"], "annotations": {keys.HOLD: value}}
                try:
                    await api.patch(PODS.path(job["namespace"], pod["name"]), {"metadata": meta})
                except Refused as refusal:
                    if refusal.code != 404:
                        raise
            typer.echo(f"{_title(job)} {done}")


async def _upsert(api: "Api", namespace: str, config_map: Json) -> None:
    path = CONFIG_MAPS.path(namespace, config_map["metadata"]["name"])
    try:
        await api.patch(path, config_map)
    except Refused as refusal:
        if refusal.code != 404:
            raise
        await api.create(CONFIG_MAPS.path(namespace), config_map)


@asynccontextmanager
async def _as_the_user(scheduler: "Scheduler", right: str) -> AsyncIterator["Api"]:
    from reconciler.kube.connection import NoCredentials

    try:
        async with (await scheduler.connection()).client() as api:
            yield api
    except NoCredentials as error:
        fail(f"this writes to the cluster, and so needs a kubeconfig: {error}")
    except ApiError as error:
        is_forbidden = isinstance(error, Refused) and error.code == 403
        fail(f"{error}. {f'You need the right to {right}' if is_forbidden else 'Try again'}.")


def _title(job: Json) -> str:
    return printable(f"{job['kind'].lower().replace(' ', '-')}/{job['name']}")
