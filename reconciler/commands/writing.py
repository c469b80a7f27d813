"""What the commands that change a job share: finding it, and writing as the user."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import typer

from reconciler.commands.output import fail
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import CONFIG_MAPS, PODS
from reconciler.model import keys
from reconciler.model.job_reply import JobReply
from reconciler.model.json import Json

if TYPE_CHECKING:
    from reconciler.kube.api import Api
    from reconciler.web.client import Scheduler

JOB_HELP = "As `jobs` lists it, or KIND/NAME or app/ID."
_MOST_NAMED = 10


async def jobs_called(
    scheduler: "Scheduler", namespace: str | None, name: str, verb: str
) -> list[Json]:
    """Return the jobs that the name means, or fail. `verb` is what the job should be doing."""
    namespace = namespace or scheduler.users_namespace()
    if not name.strip():
        raise typer.BadParameter("it has no name", param_hint="JOB")
    reply = await scheduler.ask("jobs", namespace=namespace, name=name.strip(), state="all")
    found: list[Json] = reply["items"]
    if not found:
        fail(f"no job {name} {verb} in namespace {namespace}. `jobs` lists them; -n names another")
    return found


def only_one(jobs: list[JobReply], name: str) -> JobReply:
    if len(jobs) > 1:
        options = ", ".join(job.title for job in jobs[:_MOST_NAMED])
        fail(f"{len(jobs)} jobs answer to {name}. Name one of {options}")
    return jobs[0]


async def annotate(api: "Api", namespace: str, pod: Json, key: str, value: str | None) -> None:
    """Set or remove an annotation of the pod with this name and UID, unless it has gone."""
    meta = {"uid": pod["uid"], "annotations": {key: value}}
    try:
        await api.patch(PODS.path(namespace, pod["name"]), {"metadata": meta})
    except Refused as refusal:
        if refusal.code != 404:
            raise


async def put_entry(
    scheduler: "Scheduler", settings: Json, suffix: str, key: str, value: str | None
) -> None:
    """Set or remove one key of the scheduler's ConfigMap whose name ends with the suffix."""
    home, instance = settings["namespace"], settings["schedulerName"]
    name = f"{instance}-{suffix}"
    body = {"metadata": {"name": name, "labels": {keys.INSTANCE: instance}}, "data": {key: value}}
    async with as_the_user(scheduler, f"create and patch ConfigMaps in namespace {home}") as api:
        try:
            await api.patch(CONFIG_MAPS.path(home, name), body)
        except Refused as refusal:
            if refusal.code != 404:
                raise
            if value is not None:
                await api.create(CONFIG_MAPS.path(home), body)


@asynccontextmanager
async def as_the_user(scheduler: "Scheduler", right: str) -> AsyncIterator["Api"]:
    from reconciler.kube.connection import NoCredentials

    try:
        async with (await scheduler.connection()).client() as api:
            yield api
    except NoCredentials as error:
        fail(f"this writes to the cluster, and so needs a kubeconfig: {error}")
    except ApiError as error:
        is_forbidden = isinstance(error, Refused) and error.code == 403
        fail(f"{error}. {f'You need the right to {right}' if is_forbidden else 'Try again'}.")
