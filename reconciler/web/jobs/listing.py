"""Lists of jobs: the command line's, with each one's queue position, and the dashboard's."""

import asyncio
import time
from collections.abc import Callable
from operator import attrgetter, itemgetter

from aiohttp import web

from reconciler.model.job_reply import JobReply
from reconciler.model.json import Json
from reconciler.model.resources import total
from reconciler.scheduler.estimates import expected_starts
from reconciler.scheduler.guarantees import cluster_size
from reconciler.scheduler.queue_position import places
from reconciler.state.backlog import Ask, Owner
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.web.jobs import finding
from reconciler.web.jobs.describing import Describer, application_of
from reconciler.web.replies import as_they_come, filter_in_turns, in_turns, page, send, whole_number
from reconciler.web.site import SITE, Site

EXPLAINING_SECONDS = 0.1  # of CPU, for one reply
_ESTIMATING_SECONDS = 0.4
_SLICE_SECONDS = 0.002
_JOBS_PER_PAGE = 100


async def list_jobs(request: web.Request) -> web.StreamResponse:
    """Return jobs with their places in line and their expected starts.

    Query:
    - `state`: As for `jobs/search`, but the default is `active`.
    - `endedSince` (integer): Adds the jobs that have ended since this time.
    - `name`: Keeps the jobs that this name means to a command, and adds their `waitingPods`.
    - `search`, `namespace`, `user`, `queue`, `gang`: As for `jobs/search`.
    """
    site, state = leader_of(request)
    in_state, since = finding.in_state(request, "active"), whole_number(request, "endedSince", 0)

    def is_wanted(job: Job) -> bool:
        return in_state(job) or bool(since and job.end and (job.end.at or 0) >= since)

    jobs = await filter_in_turns(await finding.visible_jobs(request), is_wanted)
    for test in finding.filters(request):
        jobs = await filter_in_turns(jobs, test)
    if name := request.query.get("name"):
        jobs = await finding.called(site.cache, jobs, name)
    queued = await _foremost_requests(state, jobs)
    starts = await _expected_starts(site, state, sorted(queued.values(), key=itemgetter(0)))
    describer = Describer(site)

    def describe(job: Job) -> Json:
        reply = describer.reply(job)
        if job in queued:
            reply.position, ask = queued[job]
            reply.expected_start = starts.get(ask.owner)
        return reply.as_json() | (_waiting_pods(job) if name else {})

    return await send(request, legend(site) | {"items": (describe(job) for job in jobs)})


async def search_jobs(request: web.Request) -> web.StreamResponse:
    """Return a page of jobs.

    It covers the jobs whose objects exist, and the last that this replica saw deleted. Messages
    have the figures that `explain` would give, until the reply has spent 0.1 s on those.

    Query:
    - `search`: Keeps the jobs with this text, in any case, in a name, `NAMESPACE/NAME`, the queue,
      the user, or a pod's name.
    - `namespace`: Keeps the jobs of this namespace.
    - `user`: Keeps the jobs of this user.
    - `queue`: Keeps the jobs in this queue, or below it.
    - `state`: A job's state, `active` for all that have not ended, `pending` for those with pods
      that wait, or `all`, the default.
    - `gang`: `true` keeps the gangs, and `false` the other jobs.
    - `sort`: `newest` first, the default, or by `use`: the greatest share of any of the cluster's
      resources.
    - `offset` (integer): How many jobs to skip.
    - `limit` (integer): How many jobs to return. The default is 100.
    """
    in_state = finding.in_state(request, "all")
    return await send_found(request, in_state, lambda job, reply: reply.as_json())


async def send_found(
    request: web.Request, in_state: finding.Test, render: Callable[[Job, JobReply], Json]
) -> web.StreamResponse:
    """Send one page of the jobs that pass that test and the request's other filters."""
    site, tests = request.app[SITE], (*finding.filters(request), in_state)
    by_use = finding.choice(request, "sort", ["newest", "use"]) == "use"
    found = await finding.visible_jobs(request)
    namespaces = sorted({job.namespace for job in found})
    for test in tests:
        found = await filter_in_turns(found, test)
    found.sort(key=attrgetter("submitted"))
    found.reverse()  # so that of those from one second, too, the newest is first
    if by_use:
        found = await _largest_first(site, found)
    shown = page(request, found, _JOBS_PER_PAGE)
    describer = Describer(site, explaining_seconds=EXPLAINING_SECONDS)
    reply = {
        "total": len(found),
        "offset": whole_number(request, "offset", 0),
        "namespaces": namespaces,
        "items": (render(job, describer.reply(job)) for job in shown),
    }
    return await send(request, reply)


def leader_of(request: web.Request) -> tuple[Site, LeaderState]:
    site = request.app[SITE]
    assert site.replica.leading is not None
    return site, site.replica.leading


def legend(site: Site) -> Json:
    cache = site.cache
    names = set(cluster_size(cache.nodes)).union(*cache.accelerators_wanted.values())
    return {"now": site.clock(), "accelerators": sorted(filter(cache.nodes.is_accelerator, names))}


async def _largest_first(site: Site, found: list[Job]) -> list[Job]:
    """Sort jobs by the greatest share of the cluster that each has of any resource."""
    size = cluster_size(site.cache.nodes)

    def share(job: Job) -> float:
        used = total(pod.shape.requests for pod in job.live_pods() if pod.node)
        return max((n / size[name] for name, n in used.items() if size.get(name)), default=0)

    shares = [(share(job), job) async for batch in in_turns(found) for job in batch]
    shares.sort(key=itemgetter(0), reverse=True)
    return list(map(itemgetter(1), shares))


async def _foremost_requests(state: LeaderState, jobs: list[Job]) -> dict[Job, tuple[int, Ask]]:
    """Return the foremost request of each job that waits for capacity, and its place."""
    place_of = {ask: place async for batch in as_they_come(places(state)) for ask, place in batch}
    found = {}
    async for batch in in_turns(jobs):
        for job in batch:
            if job.end is not None or (app := application_of(state.cache, job)) is None:
                continue
            owners: list[Owner] = [app, *(pod.uid for pod in job.pods.values() if pod.pending)]
            asks = (ask for ask in map(state.backlog.asks.get, owners) if ask and ask in place_of)
            if first := min(asks, key=place_of.__getitem__, default=None):
                found[job] = place_of[first], first
    return found


async def _expected_starts(
    site: Site, state: LeaderState, queued: list[tuple[int, Ask]]
) -> dict[Owner, float]:
    starts, spent = dict[Owner, float](), 0.0
    steps = expected_starts(state, (ask for _, ask in queued), site.clock)
    while spent < _ESTIMATING_SECONDS and site.replica.leading is state:
        began = time.thread_time()
        for found in steps:
            if found is not None:
                owner, start = found
                starts[owner] = min(start, starts.get(owner, start))
            if time.thread_time() > began + _SLICE_SECONDS:
                break
        else:
            break
        spent += time.thread_time() - began
        await asyncio.sleep(0)
    return starts


def _waiting_pods(job: Job) -> Json:
    pods = sorted((pod for pod in job.pods.values() if pod.pending), key=attrgetter("age_order"))
    return {"waitingPods": [{"name": pod.name, "uid": pod.uid} for pod in pods]}
