"""The calendar in force, with the jobs that are in its windows' way."""

import asyncio
from collections.abc import Iterator

from aiohttp import web
from msgspec import Struct, to_builtins
from prometheus_client.metrics_core import Metric

from reconciler.model.config.calendar import Opening
from reconciler.model.resources import Resources
from reconciler.scheduler import windows
from reconciler.state.commitments import Commitment, Holder
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.web.families import gauge
from reconciler.web.replies import send
from reconciler.web.site import SITE
from reconciler.web.viewer import VIEWER, Viewer


class JobInTheWay(Struct):
    """A job that may still run on a window's nodes when that opens."""

    namespace: str
    kind: str
    name: str


class WindowReply(Struct, rename="camel"):
    """A window's present or next opening."""

    name: str
    start: float
    end: float
    every: float | None
    """The seconds from one opening to the next."""
    is_open: bool
    queues: tuple[str, ...]
    """The queues of a booking. Maintenance has none."""
    evict: bool
    resources: Resources
    nodes: list[str]
    in_the_way: list[JobInTheWay]
    others_in_the_way: int
    """How many jobs are in its way that the caller may not see."""


async def list_windows(request: web.Request) -> web.StreamResponse:
    """Return each window's present or next opening, with the jobs that are in its way."""
    site = request.app[SITE]
    state, items = site.replica.leading, []
    assert state is not None
    for opening, kept in _next_openings(state):
        items.append(_reply(state, request[VIEWER], opening, kept, site.clock()))
        await asyncio.sleep(0)  # one can look at every pod
    return await send(request, {"now": site.clock(), "items": to_builtins(items)})


def gauges(state: LeaderState) -> Iterator[Metric]:
    coming = [opening for opening, _ in _next_openings(state)]
    for edge in ("start", "end"):
        text = f"The {edge} of a window's present or next opening."
        times = {each.window.name: getattr(each, edge) for each in coming}
        yield gauge(f"reconciler_window_{edge}_timestamp_seconds", text, ["window"], times)
    now = state.cache.now
    near = (each for each in _next_openings(state) if now >= each[0].start - each[0].window.lead)
    counts = {opening.window.name: len(_jobs_in_the_way(state, kept)) for opening, kept in near}
    text = "Jobs that may still run on a window's nodes when it opens, from its lead time on."
    yield gauge("reconciler_window_jobs_in_the_way", text, ["window"], counts)


def _next_openings(state: LeaderState) -> list[tuple[Opening, Commitment[Holder]]]:
    first: dict[str, tuple[Opening, Commitment[Holder]]] = {}
    for pair in sorted(windows.openings(state), key=lambda pair: pair[0].start):
        first.setdefault(pair[0].window.name, pair)
    return list(first.values())


def _jobs_in_the_way(state: LeaderState, kept: Commitment[Holder]) -> list[Job]:
    of_pod = state.cache.jobs.of_pod
    return list(dict.fromkeys(of_pod[pod.uid] for pod in windows.in_the_way(state, kept)))


def _reply(
    state: LeaderState, viewer: Viewer, opening: Opening, kept: Commitment[Holder], now: float
) -> WindowReply:
    window, jobs = opening.window, _jobs_in_the_way(state, kept)
    seen = [
        JobInTheWay(job.namespace, job.kind, job.name) for job in jobs if viewer.sees(job.namespace)
    ]
    return WindowReply(
        name=window.name,
        start=opening.start,
        end=opening.end,
        every=window.every,
        is_open=opening.start <= now,
        queues=window.queues,
        evict=window.evict,
        resources=window.resources,
        nodes=sorted(kept.capacities),
        in_the_way=seen,
        others_in_the_way=len(jobs) - len(seen),
    )
