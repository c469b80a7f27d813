"""Jobs and queues as the command line lists them. docs/commands.md describes the routes."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter, itemgetter

from aiohttp import web

from reconciler.model.config.tree import lineage
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.resources import accumulate
from reconciler.scheduler.estimates import expected_starts
from reconciler.scheduler.explain import explain
from reconciler.scheduler.fair_share import describe_children, describe_users
from reconciler.scheduler.guarantees import cluster_size
from reconciler.scheduler.holds import HELD
from reconciler.scheduler.line import places
from reconciler.scheduler.quota import OVER_QUOTA
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Owner
from reconciler.state.leader import LeaderState
from reconciler.state.names import Workload, workload_of
from reconciler.state.queues import Queue
from reconciler.state.reports import UNSCHEDULABLE, WaitReason
from reconciler.web.replies import as_they_come, in_turns, send, sift
from reconciler.web.site import SITE, Site
from reconciler.web.viewer import VIEWER, Viewer

_ESTIMATING_SECONDS = 0.4  # of CPU, for one reply
_SLICE_SECONDS = 0.002
_created, _age = attrgetter("created"), attrgetter("age_order")


@dataclass(slots=True)
class _Job:
    """An application's pods that wait or run. Pods with no id go by their workload."""

    app: Application
    workload: Workload
    pending: list[Pod] = field(default_factory=list)
    bound: list[Pod] = field(default_factory=list)
    used: dict[str, int] = field(default_factory=dict)
    asked: dict[str, int] = field(default_factory=dict)
    first: Ask | None = None  # in line
    position: int | None = None


async def list_jobs(request: web.Request) -> web.StreamResponse:
    site, state = _leader(request)
    jobs = await _gather(site, request[VIEWER], request.query.get("namespace"))
    if user := request.query.get("user"):
        jobs = await sift(jobs, lambda job: job.app.account.user.name == user)
    if queue := request.query.get("queue", "").lower():
        paths = {queue, f"root.{queue}"}
        jobs = await sift(
            jobs, lambda job: not paths.isdisjoint(lineage(job.app.account.queue.path))
        )
    if name := request.query.get("name"):
        jobs = await sift(jobs, lambda job: _answers_to(job, name))
    positions = await _positions(state)
    async for batch in in_turns(jobs):
        for job in batch:
            _find_in_line(state, job, positions)
    starts = await _expected_starts(site, state, jobs)
    items = (_describe(state, job, starts) | (_waiting_pods(job) if name else {}) for job in jobs)
    return await send(request, _legend(site) | {"items": items})


async def list_queues(request: web.Request) -> web.StreamResponse:
    (site, state), viewer = _leader(request), request[VIEWER]
    jobs = defaultdict[str, Counter[str]](Counter)
    asked = defaultdict[str, dict[str, int]](dict)
    limits = defaultdict[str, Counter[str]](Counter)
    async for batch in in_turns(await _gather(site, Viewer(), None)):
        for job in batch:
            leaf = job.app.account.queue.path
            for path in lineage(leaf):
                jobs[path]["running" if job.bound else "waiting"] += 1
                accumulate(asked[path], job.asked)
            if (wait := _wait_of(state, job)) and wait.reason in (OVER_QUOTA, UNSCHEDULABLE):
                limits[leaf][_limit_named(viewer, job, wait)] += 1

    @cache
    def standings(parent: Queue | None) -> dict[str, Json]:
        return describe_children(site.cache, parent) if parent else {}

    def describe(path: str, queue: Queue) -> Json:
        return {
            "name": path,
            "state": queue.spec.properties.state,
            "standing": standings(queue.parent).get(queue.spec.name),
            "users": {
                name: each
                for name, each in describe_users(site.cache, queue).items()
                if viewer.knows(name)
            },
            "used": queue.meter.used,
            "guaranteed": queue.spec.guaranteed,
            "max": queue.spec.max,
            "pending": asked[path],
            "jobs": {name: jobs[path][name] for name in ("running", "waiting")},
            "limitedBy": next((limit for limit, _ in limits[path].most_common(1)), None),
        }

    queues = sorted(site.cache.apps.tree.queues.items(), key=lambda each: each[0].split("."))
    return await send(request, _legend(site) | {"items": (describe(*each) for each in queues)})


def _limit_named(viewer: Viewer, job: _Job, wait: WaitReason) -> str:
    if wait.reason != OVER_QUOTA:
        return "Nodes"
    return wait.headline if viewer.sees(job.app.key.namespace) else "Quota"  # it may name a user


async def explain_job(request: web.Request) -> web.StreamResponse:
    """By the pod that has waited longest. A gang's member speaks for all of it."""
    site, state = _leader(request)
    namespace, kind, name = itemgetter("namespace", "kind", "name")(request.match_info)

    def kinds_of(pod: Pod) -> set[str]:
        names = [workload_of(pod), *([pod.owner[:2]] if pod.owner else [])]
        if app := site.cache.apps.of_pod.get(pod.uid):
            names.append(("Application", app.key.id))
        return {its_kind.lower() for its_kind, its_name in names if its_name == name}

    def is_named(pod: Pod) -> bool:
        return pod.namespace == namespace and not pod.is_placeholder and bool(kinds_of(pod))

    namesakes = await sift(site.cache.pods.values(), is_named)
    pods = await sift(namesakes, lambda pod: kind in kinds_of(pod))
    pods = pods or (namesakes if kind == "job" else [])
    pods = [now for pod in pods if (now := site.cache.pods.get(pod.uid))]
    if not pods:
        raise web.HTTPNotFound(
            text=f"There is no pod of {kind} {name} in namespace {namespace}. If it exists, "
            "`kubectl describe` says why it has made none"
        )
    pending, bound = [pod for pod in pods if pod.pending], [p for p in pods if p.node and p.live]
    pod = _oldest(pending or bound) or max(pods, key=lambda each: each.age_order)
    counts = {"waiting": len(pending), "bound": len(bound)}
    counts["ended"] = len(pods) - sum(counts.values())
    return await send(request, explain(state, pod, site.clock()) | {"pods": counts})


def _leader(request: web.Request) -> tuple[Site, LeaderState]:
    site = request.app[SITE]
    assert site.replica.leading is not None
    return site, site.replica.leading


def _legend(site: Site) -> Json:
    cache = site.cache
    names = set(cluster_size(cache.nodes)).union(*cache.accelerators_wanted.values())
    return {"now": site.clock(), "accelerators": sorted(filter(cache.nodes.is_accelerator, names))}


async def _gather(site: Site, viewer: Viewer, namespace: str | None) -> list[_Job]:
    jobs: dict[tuple[Application, Workload | None], _Job] = {}
    async for batch in in_turns(site.cache.pods.values()):
        for pod in batch:
            app = site.cache.apps.of_pod.get(pod.uid)
            if app is None or not pod.live or pod.is_placeholder:
                continue
            if (namespace and pod.namespace != namespace) or not viewer.sees(pod.namespace):
                continue
            key = app, workload_of(pod) if app.implicit else None
            if (job := jobs.get(key)) is None:
                record = site.journal.live.get(app.key)
                name = key[1] or (record.workload if record else workload_of(pod))
                job = jobs[key] = _Job(app, name)
            (job.bound if pod.node else job.pending).append(pod)
            accumulate(job.used if pod.node else job.asked, pod.shape.requests)
    return list(jobs.values())


async def _positions(state: LeaderState) -> dict[Ask, int]:
    return {ask: place async for batch in as_they_come(places(state)) for ask, place in batch}


def _find_in_line(state: LeaderState, job: _Job, positions: dict[Ask, int]) -> None:
    owners: list[Owner] = [job.app, *(pod.uid for pod in job.pending)]
    for ask in filter(None, map(state.backlog.asks.get, owners)):
        if (place := positions.get(ask)) and place < (job.position or math.inf):
            job.first, job.position = ask, place


async def _expected_starts(site: Site, state: LeaderState, jobs: list[_Job]) -> dict[Owner, float]:
    first = [job for job in jobs if job.position]
    first.sort(key=attrgetter("position"))
    starts, spent = dict[Owner, float](), 0.0
    steps = expected_starts(state, (job.first for job in first if job.first), site.clock)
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


def _describe(state: LeaderState, job: _Job, starts: dict[Owner, float]) -> Json:
    app, wait = job.app, _wait_of(state, job)
    began = list(map(_start_of, job.bound))
    ends = [_start_of(pod) + pod.deadline for pod in job.bound if pod.deadline]
    return {
        "namespace": app.key.namespace,
        "name": job.workload.name,
        "kind": job.workload.kind,
        "application": app.key.id,
        "user": app.account.user.name,
        "queue": app.account.queue.path,
        "gang": app.is_gang,
        "state": "Running" if job.bound else "Held" if wait and wait.reason == HELD else "Waiting",
        "pods": {"bound": len(job.bound), "pending": len(job.pending)},
        "used": job.used,
        "pending": job.asked,
        "nodes": sorted({pod.node for pod in job.bound if pod.node}),
        "submitted": min(map(_created, job.bound + job.pending)),
        "started": min(began) if began else None,
        "endsBy": max(ends) if ends and len(ends) == len(job.bound) else None,
        "position": job.position,
        "expectedStart": job.first and starts.get(job.first.owner),
        "reason": wait and wait.reason,
        "message": wait and wait.message,
    }


def _answers_to(job: _Job, text: str) -> bool:
    """NAME, KIND/NAME or app/ID."""
    (kind, _, name), own = text.rpartition("/"), job.workload
    if text.startswith("app/"):
        return job.app.key.id == text.removeprefix("app/")
    return name == own.name and kind.lower() in ("", own.kind.lower().replace(" ", "-"))


def _waiting_pods(job: _Job) -> Json:
    pods = sorted(job.pending, key=_age)
    return {"waitingPods": [{"name": pod.name, "uid": pod.uid} for pod in pods]}


def _wait_of(state: LeaderState, job: _Job) -> WaitReason | None:
    ask, pod = state.backlog.asks.get(job.app), _oldest(job.pending)
    return (ask and ask.wait) or (state.reports.waits.get(pod.uid) if pod else None)


def _start_of(pod: Pod) -> float:
    return pod.started or pod.ours.bound_at or pod.created


def _oldest(pods: list[Pod]) -> Pod | None:
    return min(pods, key=_age) if pods else None
