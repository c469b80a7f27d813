"""The queues, with the jobs that run and wait in each."""

from collections import Counter, defaultdict
from functools import cache

from aiohttp import web

from reconciler.model.config.tree import lineage
from reconciler.model.json import Json
from reconciler.model.resources import accumulate
from reconciler.model.wait_reasons import OVER_QUOTA, UNSCHEDULABLE
from reconciler.scheduler.fair_share import describe_children, describe_users
from reconciler.state.jobs.job import Job, JobState
from reconciler.state.queues import Queue
from reconciler.state.reports import WaitReason
from reconciler.web.jobs.describing import application_of, wait_of
from reconciler.web.jobs.listing import leader_of, legend
from reconciler.web.replies import in_turns, send
from reconciler.web.site import SITE, Site
from reconciler.web.viewer import VIEWER, Viewer

_COUNTED_AS = {JobState.RUNNING: "running", JobState.WAITING: "waiting", JobState.HELD: "waiting"}


async def list_queues(request: web.Request) -> web.StreamResponse:
    """Return the queues, with their usage, limits, jobs and fair shares."""
    (site, _), viewer = leader_of(request), request[VIEWER]
    jobs = await _count_jobs(site)
    asked_in = defaultdict[str, dict[str, int]](dict)
    limits = defaultdict[str, Counter[str]](Counter)
    async for batch in in_turns(site.cache.jobs):
        for job in batch:
            if not job.pending or (app := application_of(site.cache, job)) is None:
                continue
            for pod in job.pods.values():
                accumulate(asked_in[job.queue], pod.shape.requests if pod.pending else {})
            if (wait := wait_of(site, job, app)) and wait.reason in (OVER_QUOTA, UNSCHEDULABLE):
                limits[job.queue][_limit_named(viewer, job, wait)] += 1
    asked = defaultdict[str, dict[str, int]](dict)
    for leaf, amounts in asked_in.items():
        for path in lineage(leaf):
            accumulate(asked[path], amounts)

    @cache
    def fair_shares(parent: Queue | None) -> dict[str, Json]:
        return describe_children(site.cache, parent) if parent else {}

    def describe(path: str, queue: Queue) -> Json:
        return {
            "name": path,
            "state": queue.spec.properties.state,
            "standing": fair_shares(queue.parent).get(queue.spec.name),
            "users": {
                name: each
                for name, each in describe_users(site.cache, queue).items()
                if viewer.knows(name)
            },
            "used": queue.quota.used,
            "guaranteed": queue.spec.guaranteed,
            "max": queue.spec.max,
            "pending": asked[path],
            "jobs": jobs[path],
            "limitedBy": next((limit for limit, _ in limits[path].most_common(1)), None),
        }

    queues = sorted(site.cache.apps.tree.queues.items(), key=lambda each: each[0].split("."))
    return await send(request, legend(site) | {"items": (describe(*each) for each in queues)})


async def queue_facts(request: web.Request) -> web.StreamResponse:
    """Return each queue's order and counts of jobs, which YuniKorn's tree lacks."""
    site = request.app[SITE]
    jobs = await _count_jobs(site)
    facts = (
        {"name": path, "order": _order(queue), "jobs": jobs[path]}
        for path, queue in list(site.cache.apps.tree.queues.items())
    )
    return await send(request, facts)


def _order(queue: Queue) -> str:
    return queue.spec.properties.order if queue.spec.leaf else "fair"


async def _count_jobs(site: Site) -> dict[str, dict[str, int]]:
    """Return how many run and wait in each queue and below it. A suspended job does neither."""
    by_leaf = Counter[tuple[str, JobState]]()
    async for batch in in_turns(site.cache.jobs):
        by_leaf.update((job.queue, job.state) for job in batch)
    counts = defaultdict[str, dict[str, int]](lambda: {"running": 0, "waiting": 0})
    for (leaf, state), count in by_leaf.items():
        for path in lineage(leaf) if state in _COUNTED_AS else ():
            counts[path][_COUNTED_AS[state]] += count
    return counts


def _limit_named(viewer: Viewer, job: Job, wait: WaitReason) -> str:
    if wait.reason != OVER_QUOTA:
        return "Nodes"
    return wait.headline if viewer.sees(job.namespace) else "Quota"  # it may name a user
