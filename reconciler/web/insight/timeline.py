"""Work in time: what runs and until when, what is reserved and from when, and what comes next."""

import asyncio
import functools
import heapq
import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
from aiohttp import web

from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, accumulate, total
from reconciler.scheduler import order
from reconciler.scheduler.estimates import Estimate, estimate
from reconciler.scheduler.reservations import usable_nodes
from reconciler.scheduler.timeline import SOMETIME, estimated_ends
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.reservations import Reservation
from reconciler.web.jobs import finding
from reconciler.web.jobs.describing import Describer, job_of_pod
from reconciler.web.jobs.members import belonging
from reconciler.web.replies import filter_in_turns, in_turns, send
from reconciler.web.site import SITE, Site
from reconciler.web.viewer import VIEWER

MOST_RUNNING = 50
MOST_WAITING = 30
_ESTIMATING_SECONDS = 0.3  # of CPU, for one reply

Wanted = Callable[[Pod, Application | None], bool]


@dataclass(slots=True)
class _Running:
    """The bound pods of one job, from the first start to the last end."""

    pod: Pod
    started: float = math.inf
    expected_end: float = 0
    ends_by: float = 0
    pods: int = 0
    resources: dict[str, int] = field(default_factory=dict)
    awaited: bool = False
    passed: Reservation | None = None


async def timeline(request: web.Request) -> web.StreamResponse:
    """Return what runs and until when, and what waits for capacity and until when.

    A filter keeps the work that matches, and the running work that its reservations wait for.

    Query:
    - `queue`, `search`: As for `jobs/search`.
    """
    site, queue = request.app[SITE], finding.given(request, "queue")
    search, describer = finding.given(request, "search"), Describer(site)
    state, sees = site.replica.leading, request[VIEWER].sees
    assert state is not None

    @functools.cache
    def is_found(job: Job | None) -> bool:
        """Test a job against the search.

        Hidden work never matches, or its size would reveal its name.
        """
        return job is not None and sees(job.namespace) and finding.mentions(site.cache, job, search)

    def wanted(pod: Pod, app: Application | None) -> bool:
        if app is None or not finding.is_under(app.account.queue.path, queue or "root"):
            return False
        return not search or is_found(job_of_pod(site.cache, pod))

    running = await _running(state, wanted, site.clock())
    asks = await filter_in_turns(state.backlog.asks.values(), lambda ask: wanted(ask.lead, ask.app))
    others = {
        "running": _sum([each.resources for each in running if not sees(each.pod.namespace)]),
        "waiting": _sum([ask.requests for ask in asks if not sees(ask.lead.namespace)]),
    }
    running = [each for each in running if sees(each.pod.namespace)]
    asks = [ask for ask in asks if sees(ask.lead.namespace)]
    first = heapq.nsmallest(MOST_RUNNING, running, key=_concern)
    reply = {
        "now": site.clock(),
        "runningCount": len(running),
        "running": [_describe_running(site, describer, each) for each in first],
        "waitingCount": len(asks),
        "waiting": await _waiting(site, describer, state, asks),
        "others": others,
    }
    return await send(request, reply)


def _sum(sizes: list[Resources]) -> Json:
    return {"count": len(sizes), "resources": total(sizes)}


async def _running(state: LeaderState, wanted: Wanted, now: float) -> list[_Running]:
    cache, first_on = state.cache, await _first_holders(state)
    started, by, expected, _ = cache.endings.current()[3]
    ends = np.minimum(by, estimated_ends(started, expected, now))
    rows = zip(cache.endings.keys, started.tolist(), ends.tolist(), by.tolist(), strict=True)
    awaited = {key for each in state.reservations for key in each.awaited}
    # Work outside the filter is listed only if work inside it waits for that.
    holders = (each for each in state.reservations if wanted(each.ask.lead, each.ask.app))
    in_the_way = {key for each in holders for key in each.awaited}
    found: dict[Hashable, _Running] = {}
    async for batch in in_turns(rows):
        for key, start, end, limit in batch:
            entry = cache.ledger.entries.get(key)
            if entry is None or not isinstance(pod := entry.occupant, Pod) or pod.node is None:
                continue
            if not (wanted(pod, entry.app) or key in in_the_way):
                continue
            name = job_of_pod(cache, pod) or entry.app or (pod.namespace, pod.owner or pod.uid)
            work = found.get(name) or found.setdefault(name, _Running(pod))
            work.started, work.pods = min(work.started, start), work.pods + 1
            work.expected_end, work.ends_by = max(work.expected_end, end), max(work.ends_by, limit)
            accumulate(work.resources, entry.requests)
            work.awaited = work.awaited or key in awaited
            if (reservation := first_on.get(pod.node)) and _is_backfill(
                pod, entry.app, end, reservation
            ):
                work.passed = reservation
    return list(found.values())


async def _first_holders(state: LeaderState) -> dict[str, Reservation]:
    """Return, by node, the first reservation whose work could run there.

    The reserved nodes will not do, since a reservation moves among equal nodes.
    """
    nodes, first_on = state.cache.nodes, dict[str, Reservation]()
    on_nodes = (each for each in state.reservations if each.capacities)
    for reservation in heapq.nsmallest(
        MOST_WAITING, on_nodes, key=lambda each: order.position(each.ask)
    ):
        for column in np.flatnonzero(usable_nodes(nodes, reservation.ask)).tolist():
            first_on.setdefault(nodes.names[column], reservation)
        await asyncio.sleep(0)
    return first_on


def _is_backfill(pod: Pod, app: Application | None, end: float, reservation: Reservation) -> bool:
    """Return whether the pod was backfilled ahead of the reservation.

    It came after the holder, and runs where the holder could, only until the holder starts.
    """
    ask = reservation.ask
    if pod.work is None or (ask.is_gang and app is ask.app) or pod.priority > ask.priority:
        return False
    in_time = pod.work.borrowed or (reservation.start is not None and end <= reservation.start)
    return in_time and pod.age_order > ask.lead.age_order


def _concern(work: _Running) -> tuple[bool, float, float]:
    return not (work.awaited or work.passed), work.expected_end, work.started


def _describe_running(site: Site, describer: Describer, work: _Running) -> Json:
    return _name(site, describer, work.pod) | {
        "pods": work.pods,
        "resources": work.resources,
        "started": work.started,
        "expectedEnd": work.expected_end if work.expected_end < SOMETIME else None,
        "endsBy": work.ends_by if work.ends_by < SOMETIME else None,
        "awaited": work.awaited,
        "backfilledBefore": work.passed and _name(site, describer, work.passed.ask.lead),
    }


async def _waiting(
    site: Site, describer: Describer, state: LeaderState, asks: list[Ask]
) -> list[Json]:
    ranked = [(state.reservations.get(ask.owner) is None, order.position(ask), ask) for ask in asks]
    rows, seconds_left = list[Json](), _ESTIMATING_SECONDS
    for *_, ask in heapq.nsmallest(MOST_WAITING, ranked, key=lambda each: each[:2]):
        await asyncio.sleep(0)
        if seconds_left <= 0 or site.replica.leading is not state:
            break
        if state.backlog.asks.get(ask.owner) is ask:
            began = time.thread_time()
            found = estimate(state, ask, site.clock())
            seconds_left -= time.thread_time() - began
            reservation = state.reservations.get(ask.owner)
            rows.append(
                _name(site, describer, ask.lead) | _describe_waiting(site, ask, reservation, found)
            )
    return rows


def _describe_waiting(
    site: Site, ask: Ask, reservation: Reservation | None, found: Estimate
) -> Json:
    job = job_of_pod(site.cache, ask.lead)
    return {
        "gang": ask.is_gang,
        "pods": len(ask.needs),
        "resources": ask.requests,
        "submitted": job.submitted if job and job.last_requeue else ask.lead.created,
        "reserved": reservation is not None,
        "expectedStart": found.expected_start,
        "startsBy": found.starts_by,
        "startUnknown": found.unknown and found.unknown.value,
        "expectedSeconds": ask.duration.expected,
        "limitSeconds": ask.duration.limit,
    }


def _name(site: Site, describer: Describer, pod: Pod) -> Json:
    """Return what names a row, with the whole reply of its job."""
    job = job_of_pod(site.cache, pod)
    names = {"namespace": pod.namespace, "pod": pod.name} | belonging(site, describer, pod)
    return names | {"job": job and describer.shared_reply(job)}
