"""The routes that YuniKorn lacks, which the dashboard and `reconciler explain` use."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from operator import attrgetter

from aiohttp import web
from aiohttp.typedefs import Handler

from reconciler.model.config.findings import Finding
from reconciler.model.json import Json
from reconciler.model.node import CORDON
from reconciler.model.pod import Pod
from reconciler.model.resources import total
from reconciler.policy.explain import describe_reservation, explain, timeout_of, variant_of
from reconciler.state.journal import AppRecord, State
from reconciler.state.reports import Wait
from reconciler.web.forwarding import from_the_leader
from reconciler.web.replies import page, send, sift, whole_number
from reconciler.web.site import SITE, VERSION, Site
from reconciler.web.slots import groups_of
from reconciler.web.yunikorn.pods import tags

_PREFIX = "/ws/v1/reconciler"
_APPLICATIONS_PER_PAGE = 100
_MEMBERS_PER_PAGE = 1000
_STATES: dict[str, Callable[[AppRecord], bool]] = {
    "active": lambda record: record.finished is None,
    "waiting": lambda record: record.pending > 0,
}


def insight_routes() -> dict[str, Handler]:
    return {
        _PREFIX + "/overview": from_the_leader(_overview),
        _PREFIX + "/applications": from_the_leader(_applications),
        _PREFIX + "/applications/{namespace}/{id:[^/]+}": from_the_leader(_application),
        _PREFIX + "/nodes": from_the_leader(_nodes),
        _PREFIX + "/config": _config,
        _PREFIX + "/explain/{namespace}/{pod}": from_the_leader(_explain, only=True),
    }


async def _overview(request: web.Request) -> web.StreamResponse:
    site = request.app[SITE]
    replica, nodes, live = site.replica, site.cache.nodes, site.journal.live.values()
    waits = replica.leading.reports.waits.values() if replica.leading else ()
    overview = {
        "version": VERSION,
        "replica": replica.identity,
        "leading": replica.leading is not None,
        "leader": replica.lease_holder(),
        "now": time.time(),
        "configValid": replica.config.valid,
        "nodes": nodes.count,
        "capacity": nodes.totals(nodes.allocatable),
        "used": nodes.totals(nodes.allocatable - nodes.free),
        "reserved": total(room for each in site.reservations for room in each.rooms.values()),
        "applications": Counter(record.state.value for record in site.journal),
        "pods": {
            "bound": sum(record.bound for record in live),
            "pending": sum(record.pending for record in live),
            "placeholders": sum(record.placeholders for record in live),
        },
        "pendingByReason": Counter(wait.reason for wait in waits),
    }
    return await send(request, overview)


async def _applications(request: web.Request) -> web.StreamResponse:
    site = request.app[SITE]
    records = list(site.journal)
    namespaces = sorted({record.app.key.namespace for record in records})
    for keep in _filters(request):
        records = await sift(records, keep)
    records.sort(key=attrgetter("app.submitted", "began"), reverse=True)
    shown = page(request, records, _APPLICATIONS_PER_PAGE)
    reply = {
        "total": len(records),
        "offset": whole_number(request, "offset", 0),
        "namespaces": namespaces,
        "items": (_summary(site, record) for record in shown),
    }
    return await send(request, reply)


def _filters(request: web.Request) -> list[Callable[[AppRecord], bool]]:
    def given(name: str) -> str:
        return request.query.get(name, "").strip().lower()

    def mentions(record: AppRecord) -> bool:
        account = record.app.account
        return search in f"{record.app.name}\n{account.queue.path}\n{account.user.name}".lower()

    filters: list[Callable[[AppRecord], bool]] = []
    if namespace := given("namespace"):
        filters.append(lambda record: record.app.key.namespace == namespace)
    if queue := given("queue"):
        filters.append(lambda record: f"{record.app.account.queue.path}.".startswith(f"{queue}."))
    if state := given("state"):
        if state not in _STATES and state.title() not in list(State):
            choices = ", ".join([*_STATES, *State])
            raise web.HTTPBadRequest(text=f"state must be one of {choices}")
        filters.append(_STATES.get(state, lambda record: record.state.lower() == state))
    if gang := given("gang"):
        if gang not in ("true", "false"):
            raise web.HTTPBadRequest(text="gang must be true or false")
        filters.append(lambda record: record.app.is_gang == (gang == "true"))
    if search := given("search"):
        filters.append(mentions)
    return filters


def _summary(site: Site, record: AppRecord) -> Json:
    app, wait = record.app, None
    if record.pending:
        wait = next(filter(None, (_wait_of(site, pod) for pod in app.pods.values())), None)
    reason, message = (wait.reason, wait.message) if wait else (None, record.complaint)
    return {
        "namespace": app.key.namespace,
        "id": app.key.id,
        "variant": variant_of(app),
        "queue": app.account.queue.path,
        "user": app.account.user.name,
        "state": record.state,
        "gang": app.is_gang,
        "submitted": app.submitted,
        "finished": record.finished,
        "pods": {
            "bound": record.bound,
            "pending": record.pending,
            "placeholders": record.placeholders,
        },
        "used": app.usage,
        "pending": record.asked,
        "reason": reason or (record.state if message else None),
        "message": message,
    }


def _wait_of(site: Site, pod: Pod) -> Wait | None:
    leading = site.replica.leading
    return leading.reports.waits.get(pod.uid) if leading else None


async def _application(request: web.Request) -> web.StreamResponse:
    site = request.app[SITE]
    key = request.match_info["namespace"], request.match_info["id"]
    variant = request.query.get("variant")
    namesakes = (record for record in site.journal if record.app.key[:2] == key)
    record = next((s for s in namesakes if not variant or variant == variant_of(s.app)), None)
    if record is None:
        raise web.HTTPNotFound(text="Application not found")
    app, leading = record.app, site.replica.leading
    gang = leading.gangs.get(app) if leading else None
    reservation = next((each for each in site.reservations if each.ask.app is app), None)
    members = [*app.pods.values(), *app.placeholders.values()]
    members.sort(key=lambda pod: (not pod.live, pod.is_placeholder, not pod.pending, pod.age_order))
    shown = page(request, members, _MEMBERS_PER_PAGE)
    detail = {
        "groups": (group for group in groups_of(app, gang)),
        "timeout": gang and timeout_of(gang),
        "reservation": reservation and describe_reservation(reservation),
        "stateLog": [{"time": at, "state": state} for at, state in record.log],
        "memberCount": len(members),
        "members": (_member(site, pod) for pod in shown),
    }
    return await send(request, _summary(site, record) | detail)


def _member(site: Site, pod: Pod) -> Json:
    cause = _wait_of(site, pod) or pod.ours.condition
    return {
        "name": pod.name,
        "uid": pod.uid,
        "state": "waiting" if pod.pending else "bound" if pod.live else "ended",
        "placeholder": pod.is_placeholder,
        "group": pod.ours.group,
        "node": pod.node,
        "created": pod.created,
        "priority": pod.priority,
        "resources": pod.shape.requests,
        "reason": cause.reason if cause else None,
        "message": cause.message if cause else None,
        "tags": tags(pod),
    }


async def _nodes(request: web.Request) -> web.StreamResponse:
    site = request.app[SITE]
    nodes, names = site.cache.nodes, site.node_names()
    offered, wanted = sorted(nodes.totals(nodes.allocatable)), request.query.getall("resource", [])
    resources = [name for name in offered if name in wanted] if wanted else offered
    rows, columns = [nodes.rows[name] for name in resources], [nodes.columns[n] for n in names]
    capacity = nodes.allocatable[rows][:, columns]
    in_order = (nodes.nodes[column] for column in columns)
    reply = {
        "names": names,
        "allResources": offered,
        "resources": resources,
        "capacity": capacity.tolist(),
        "used": (capacity - nodes.free[rows][:, columns]).tolist(),
        "cordoned": [n for n, node in enumerate(in_order) if node and CORDON in node.taints],
        "reservations": list(map(describe_reservation, site.reservations)),
    }
    return await send(request, reply)


async def _config(request: web.Request) -> web.StreamResponse:
    site = request.app[SITE]
    config, verdict = site.cache.config, site.replica.config
    names = (f"{site.settings.config_prefix}-{suffix}" for suffix in ("defaults", "configs"))
    refused = {
        "data": {n: site.config_maps[n].get("data", {}) for n in names if n in site.config_maps},
        "errors": list(map(_finding, verdict.errors)),
    }
    reply = {
        "inForce": config
        and {"checksum": config.checksum, "data": config.data, "queues": config.partition.text},
        "refused": refused if verdict.errors else None,
        "warnings": list(map(_finding, verdict.warnings)),
        "vanished": verdict.vanished,
    }
    return await send(request, reply)


def _finding(finding: Finding) -> Json:
    return asdict(finding) | {"text": str(finding)}


async def _explain(request: web.Request) -> web.StreamResponse:
    site = request.app[SITE]
    namespace, name = request.match_info["namespace"], request.match_info["pod"]
    named = (pod for pod in site.cache.pods.values() if pod.name == name)
    pod = next((pod for pod in named if pod.namespace == namespace), None)
    if pod is None:
        raise web.HTTPNotFound(text=f"There is no pod {name} in namespace {namespace}")
    assert site.replica.leading is not None
    return await send(request, explain(site.replica.leading, pod, time.time()))
