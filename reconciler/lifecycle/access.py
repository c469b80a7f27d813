"""How a one-off command reads and writes the cluster."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import anyio
from pydantic import ValidationError

from reconciler.controllers.writes import Request
from reconciler.kube.api import Api
from reconciler.kube.connection import NoCredentials, connect
from reconciler.kube.errors import ApiError, Refused
from reconciler.logs import configure_logs
from reconciler.model.json import Json
from reconciler.settings import Settings

T = TypeVar("T")
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
WRITES_AT_ONCE = 16
_PAGE_SIZE = 500


class Failed(Exception):
    """A command cannot go on. The text is for the operator."""


class Login(NamedTuple):
    """The values of kubectl's flags with these names."""

    kubeconfig: Path | None
    context: str | None
    as_user: str | None
    as_groups: Sequence[str]


def against_cluster(
    work: Callable[[Api, Settings], Awaitable[T]], login: Login, **options: Any
) -> T:
    """Run `work` against the cluster. `options` win over the RECONCILER_* variables."""

    async def run(settings: Settings) -> T:
        async with connect(**login._asdict()) as connection, connection.client() as api:
            try:
                return await work(api, settings)
            except ApiError as error:
                raise Failed(f"{connection.server}: {error}") from error

    configure_logs("warning")
    try:
        settings = Settings(**{name: each for name, each in options.items() if each is not None})
    except ValidationError as error:
        faults = (
            f"{each['loc'][0]} is {each['input']!r}: {each['msg']}" for each in error.errors()
        )
        raise Failed("; ".join(faults)) from error
    try:
        return anyio.run(run, settings)
    except NoCredentials as error:
        raise Failed(str(error)) from error


async def each_listed(api: Api, path: str, **selectors: str) -> AsyncIterator[Json]:
    params: dict[str, str | int] = {**selectors, "limit": _PAGE_SIZE}
    while True:
        page = await api.get(path, params)
        for obj in page["items"] or ():
            yield obj
        if not page["metadata"].get("continue"):
            return
        params["continue"] = page["metadata"]["continue"]


async def send_all(
    api: Api, steps: Sequence[tuple[str, Request]], *, dry_run: bool, say: Callable[[str], None]
) -> None:
    """Make each write, and say what it is for. Raises Failed afterwards if any was refused."""
    refusals = 0

    async def send(purpose: str, write: Request) -> None:
        nonlocal refusals
        try:
            if not dry_run:
                await api.send(write.verb, write.path, write.body)
        except Refused as refusal:
            if refusal.code == 404:
                return None
            refusals += 1
            return say(f"cannot {purpose}: {refusal}")
        return say(f"{'would' if dry_run else 'did'} {purpose}")

    left = iter(steps)
    while batch := list(islice(left, WRITES_AT_ONCE)):
        await asyncio.gather(*(send(*step) for step in batch))
    if refusals:
        raise Failed(f"{refusals} of {len(steps)} changes were refused. Run this again.")
