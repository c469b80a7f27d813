"""From each path to its handler, and the handlers that are too small for a file of their own."""

from collections import Counter
from dataclasses import asdict
from itertools import islice

import anyio.to_thread
from aiohttp import web
from aiohttp.typedefs import Handler

from reconciler.model.config.configmaps import keys_of
from reconciler.model.config.findings import Finding, Findings
from reconciler.model.json import Json
from reconciler.model.resources import split_model
from reconciler.policy.supply_by_model import size_by_model
from reconciler.policy.unknown_limits import MOST_NAMED, limited_names, unknown_limits
from reconciler.scheduler.reservations import capacity_kept
from reconciler.web.forwarding import from_the_leader
from reconciler.web.insight import applications, limits, nodes, timeline
from reconciler.web.jobs.describing import Describer
from reconciler.web.jobs.detail import job_in_full
from reconciler.web.jobs.explaining import explain_pod
from reconciler.web.jobs.listing import search_jobs
from reconciler.web.jobs.members import belonging, member, pod_in_path
from reconciler.web.jobs.queues import queue_facts
from reconciler.web.moves import list_moves
from reconciler.web.replies import in_turns, send
from reconciler.web.site import SITE, VERSION
from reconciler.web.viewer import VIEWER

_PREFIX = "/ws/v1/reconciler"


def insight_routes() -> dict[str, Handler]:
    shared: dict[str, Handler] = {
        "/overview": _overview,
        "/applications": applications.applications,
        "/applications/{namespace}/{id:[^/]+}": applications.application,
        "/jobs/search": search_jobs,
        "/jobs/{namespace}/{name:[^/]+}": job_in_full,
        "/queues/facts": queue_facts,
        "/pods/{namespace}/{pod}": _pod,
        "/limits": limits.limits,
        "/models": _models,
        "/nodes": nodes.nodes,
        "/nodes/{name}": nodes.node,
    }
    return {_PREFIX + path: from_the_leader(handler) for path, handler in shared.items()} | {
        _PREFIX + "/config": _config,
        _PREFIX + "/moves": from_the_leader(list_moves, only=True),
        _PREFIX + "/timeline": from_the_leader(timeline.timeline, only=True),
        _PREFIX + "/explain/{namespace}/{pod}": from_the_leader(explain_pod, only=True),
    }


async def _overview(request: web.Request) -> web.StreamResponse:
    """Return the totals of the cluster, and who answers and who asks."""
    site, viewer = request.app[SITE], request[VIEWER]
    states, in_other_words = Counter[str](), Counter[str]()
    async for jobs in in_turns((*site.journal.departed, *site.cache.jobs)):
        states.update(job.state.value for job in jobs)
        in_other_words.update(map(applications.state_of, jobs))
    replica, table, live = site.replica, site.cache.nodes, site.journal.live.values()
    waits = replica.leading.reports.waits.values() if replica.leading else ()
    # They can overlap.
    reserved = capacity_kept(table, site.reservations).clip(max=table.allocatable)
    overview = {
        "version": VERSION,
        "replica": replica.identity,
        "leading": replica.leading is not None,
        "leader": replica.lease_holder(),
        "now": site.clock(),
        "viewer": {
            "user": viewer.user,
            "namespaces": viewer.namespaces and sorted(viewer.namespaces),
        },
        "configValid": replica.config.valid,
        "bindingPaused": bool(site.service.pause_binding),
        "nodes": table.count,
        "capacity": table.totals(table.allocatable),
        "used": table.totals(table.allocatable - table.free),
        "reserved": {name: amount for name, amount in table.totals(reserved).items() if amount},
        "jobs": states,
        "applications": in_other_words,
        "pods": {
            "bound": sum(record.bound for record in live),
            "pending": sum(record.pending for record in live),
            "placeholders": sum(record.placeholders for record in live),
        },
        "pendingByReason": Counter(wait.reason for wait in waits),
    }
    return await send(request, overview)


async def _models(request: web.Request) -> web.StreamResponse:
    """Return the cluster's accelerators by model, and what each queue uses of them."""
    cache = request.app[SITE].cache
    used = {
        path: {name: amount for name, amount in queue.quota.used.items() if split_model(name)[1]}
        for path, queue in cache.apps.tree.queues.items()
    }
    return await send(request, {"capacity": size_by_model(cache), "used": used})


async def _config(request: web.Request) -> web.StreamResponse:
    """Return the config that is in force on this replica, and any that it has refused."""
    site = request.app[SITE]
    config, verdict = site.cache.config, site.replica.config
    names = (f"{site.settings.config_prefix}-{suffix}" for suffix in ("defaults", "configs"))
    present = {name: site.config_maps[name] for name in names if name in site.config_maps}
    refused = None
    if verdict.errors:
        texts = await anyio.to_thread.run_sync(_unpacked, present)
        refused = {"data": texts, "errors": list(map(_finding, verdict.errors))}
    unknown = unknown_limits(site.cache, limited_names(site.cache.apps.tree.partition))
    reply = {
        "inForce": config
        and {"checksum": config.checksum, "data": config.data, "queues": config.partition.text},
        "refused": refused,
        "warnings": list(map(_finding, (*verdict.warnings, *islice(unknown, MOST_NAMED)))),
        "vanished": verdict.vanished,
    }
    return await send(request, reply, verbatim=True)


def _unpacked(config_maps: dict[str, Json]) -> Json:
    return {name: keys_of(each, Findings()) for name, each in config_maps.items()}


def _finding(finding: Finding) -> Json:
    return asdict(finding) | {"text": str(finding)}


async def _pod(request: web.Request) -> web.StreamResponse:
    """Return one pod, with its job and its application."""
    site, pod = request.app[SITE], pod_in_path(request)
    return await send(request, member(site, pod) | belonging(site, Describer(site), pod))
