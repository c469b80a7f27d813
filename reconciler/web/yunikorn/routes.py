"""From each path to the objects that it returns.

Field names and units are YuniKorn's: CPU is `vcore` in millicores, times are Unix nanoseconds, and
most fields are left out when zero or empty. The only partition is `default`. The names of queues,
users and groups may be escaped twice, as YuniKorn needs.

Lists of applications, nodes, users and groups take `offset` and `limit`, each below 2^63. The
header `X-Total-Count` has the length of the whole list. Applications are in order of submission,
and the rest by name. Each replica keeps the histories, the events and the ended applications in
memory, and loses them when it restarts.
"""

import platform
import time
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from reconciler.model.config.tree import QUEUE_NAME, WILDCARD
from reconciler.model.json import Json
from reconciler.state.app_records import ApplicationState, AppRecord
from reconciler.state.applications import Application
from reconciler.state.queues import Queue
from reconciler.web.forwarding import from_the_leader
from reconciler.web.replies import filter_in_turns, send, send_page
from reconciler.web.site import SITE, VERSION, Site
from reconciler.web.viewer import VIEWER
from reconciler.web.yunikorn import applications, config, nodes, queues
from reconciler.web.yunikorn.events import EventRoutes
from reconciler.web.yunikorn.health import health
from reconciler.web.yunikorn.states import ACTIVE, state_of
from reconciler.web.yunikorn.units import PARTITION, nanoseconds

_V1 = "/ws/v1"
_P = _V1 + "/partition/{partition}"
_Q = _P + "/queue/{queue}"
_STATUSES = ("new", "accepted", "running", "completing", "failing", "resuming")
_LISTS = {
    "active": ACTIVE,
    "completed": (ApplicationState.COMPLETED, ApplicationState.FAILED),
    "rejected": (ApplicationState.REJECTED,),
}
_USAGE: dict[str, tuple[str, Callable[[str, list[Application]], Json]]] = {
    "user": ("user.name", applications.user_usage),
    "group": ("group", applications.group_usage),
}


def yunikorn_routes() -> dict[str, Handler]:
    events = EventRoutes()
    local: dict[str, Handler] = {
        #: The scheduler's version and start time.
        _V1 + "/clusters": _showing(_clusters),
        #: The config in force, as YAML, or as JSON with `Accept: application/json`.
        _V1 + "/config": config.serve_config,
        #: The replica's health checks.
        _V1 + "/scheduler/healthcheck": _showing(health),
        #: Events as they happen, after the last `count` past ones.
        _V1 + "/events/stream": events.stream,
    }
    shared: dict[str, Handler] = {
        #: The partition, with its capacity and counts.
        _V1 + "/partitions": _showing(lambda site: [queues.partition(site)]),
        #: The placement rules.
        _P + "/placementrules": _showing(queues.placement_rules),
        #: The whole tree of queues.
        _P + "/queues": _showing(queues.whole_tree),
        #: One queue. With `subtree`, also the queues below it.
        _Q: _queue,
        #: The queue's active applications. `status` keeps those in one state.
        _Q + "/applications": _applications,
        #: The queue's active applications too. The state must be `active`.
        _Q + "/applications/{state}": _applications,
        #: The `active`, `completed` or `rejected` applications. `status` narrows the active ones.
        _P + "/applications/{state}": _applications,
        #: One active application of the queue. `namespace` chooses among those with one id.
        _Q + "/application/{id:[^/]+}": _application,
        #: One active application. `namespace` chooses among those with one id.
        _P + "/application/{id:[^/]+}": _application,
        #: All nodes, with their allocations.
        _P + "/nodes": _nodes,
        #: One node.
        _P + "/node/{name}": _node,
        #: The usage of all `users` or `groups`.
        _P + "/usage/{kind:user|group}s": _usages,
        #: The usage of one `user` or `group`.
        _P + "/usage/{kind:user|group}/{name:[^/]+}": _usage,
        #: The number of running applications, minute by minute.
        _V1 + "/history/apps": _showing(_app_history),
        #: The number of running pods, minute by minute.
        _V1 + "/history/containers": _showing(_container_history),
        #: For each resource, the nodes by the share that is in use.
        _V1 + "/scheduler/node-utilizations": _showing(lambda site: [nodes.utilizations(site)]),
        #: Up to `count` events, from the id `start`.
        _V1 + "/events/batch": events.batch,
        #: The partition, applications, nodes, queues and config in one reply.
        _V1 + "/fullstatedump": _dump,
        #: The same as `/ws/v1/fullstatedump`.
        "/debug/fullstatedump": _dump,
    }
    return local | {path: from_the_leader(handler) for path, handler in shared.items()}


def _showing(render: Callable[[Site], object]) -> Handler:
    async def show(request: web.Request) -> web.StreamResponse:
        return await send(request, render(_site(request)))

    return show


def _site(request: web.Request) -> Site:
    if request.match_info.get("partition", PARTITION) != PARTITION:
        raise web.HTTPNotFound(text="Partition not found")
    return request.app[SITE]


def _name(request: web.Request, part: str) -> str:
    """Return a name from the path, unescaped again. YuniKorn's clients escape it twice."""
    return unquote(request.match_info[part])


def _named_queue(request: web.Request) -> Queue:
    site, path = _site(request), _name(request, "queue").lower()
    if not all(map(QUEUE_NAME.fullmatch, path.split("."))):
        raise web.HTTPBadRequest(text=f"Invalid queue name {path[:200]!r}")
    queue = site.cache.apps.tree.queues.get(path)
    if queue is None or queue.spec.dynamic:
        queue = queues.existing_queues(site).get(path)
    if queue is None:
        raise web.HTTPNotFound(text="Queue not found")
    return queue


def _clusters(site: Site) -> list[Json]:
    build = {"buildVersion": VERSION, "arch": platform.machine(), "rmId": queues.cluster_id(site)}
    cluster = {
        "startTime": nanoseconds(site.replica.started),
        "rmBuildInformation": [build],
        "partition": PARTITION,
        "clusterName": "kubernetes",
    }
    return [cluster]


async def _queue(request: web.Request) -> web.StreamResponse:
    nested = "subtree" in request.query
    tree = queues.queue_tree(_site(request), _named_queue(request), nested=nested)
    return await send(request, tree)


def _in_scope(request: web.Request, records: Iterable[AppRecord]) -> Iterable[AppRecord]:
    records = request[VIEWER].records(records)
    if "queue" not in request.match_info:
        return records
    path = _named_queue(request).path
    return (record for record in records if record.app.account.queue.path == path)


async def _applications(request: web.Request) -> web.StreamResponse:
    site = _site(request)
    records = _in_scope(request, site.journal)
    state = request.match_info.get("state", "active").lower()
    allowed = ["active"] if "queue" in request.match_info else list(_LISTS)
    if state not in allowed:
        raise web.HTTPBadRequest(text=f"The state must be one of {', '.join(allowed)}")
    states = _LISTS[state]
    if state == "active" and (status := request.query.get("status", "").lower()):
        if status not in _STATUSES:
            raise web.HTTPBadRequest(text=f"The status must be one of {', '.join(_STATUSES)}")
        states = tuple(each for each in states if each.lower() == status)
    chosen = applications.in_order(
        await filter_in_turns(records, lambda record: state_of(site, record) in states)
    )
    return await send_page(request, chosen, partial(applications.application, site))


async def _application(request: web.Request) -> web.StreamResponse:
    site, name, namespace = _site(request), request.match_info["id"], request.query.get("namespace")
    namesakes = applications.in_order(
        record
        for record in _in_scope(request, site.journal)
        if record.app.key.id == name
        and namespace in (None, record.app.key.namespace)
        and state_of(site, record) in ACTIVE
    )
    if not namesakes:
        raise web.HTTPNotFound(text="Application not found")
    return await send(request, applications.application(site, namesakes[0]))


async def _nodes(request: web.Request) -> web.StreamResponse:
    site = _site(request)
    return await send_page(request, site.node_names(), partial(nodes.node, site, request[VIEWER]))


async def _node(request: web.Request) -> web.StreamResponse:
    if (node := nodes.node(_site(request), request[VIEWER], request.match_info["name"])) is None:
        raise web.HTTPNotFound(text="Node not found")
    return await send(request, node)


def _running_by(request: web.Request, field: str) -> dict[str, list[Application]]:
    records = request[VIEWER].records(request.app[SITE].journal.live.values())
    return applications.running_by(records, attrgetter(field))


async def _usages(request: web.Request) -> web.StreamResponse:
    field, render = _USAGE[request.match_info["kind"]]
    running = _running_by(request, field)
    return await send_page(request, sorted(running), lambda name: render(name, running[name]))


async def _usage(request: web.Request) -> web.StreamResponse:
    kind, name = request.match_info["kind"], _name(request, "name")
    if name == WILDCARD:
        raise web.HTTPBadRequest(text=f"Invalid {kind} name")
    field, render = _USAGE[kind]
    if not (apps := _running_by(request, field).get(name)):
        raise web.HTTPNotFound(text=f"{kind.title()} not found")
    return await send(request, render(name, apps))


def _app_history(site: Site) -> list[Json]:
    return [
        {"timestamp": nanoseconds(each.time), "totalApplications": str(each.applications)}
        for each in site.journal.history
    ]


def _container_history(site: Site) -> list[Json]:
    return [
        {"timestamp": nanoseconds(each.time), "totalContainers": str(each.containers)}
        for each in site.journal.history
    ]


async def _dump(request: web.Request) -> web.StreamResponse:
    site, viewer = request.app[SITE], request[VIEWER]
    records = applications.in_order(viewer.records(site.journal))
    every_node = (node for name in site.node_names() if (node := nodes.node(site, viewer, name)))
    dump = {
        "timestamp": nanoseconds(time.time()),
        "partitions": [queues.partition(site)],
        "applications": (applications.application(site, record) for record in records),
        "appHistory": _app_history(site),
        "containerHistory": _container_history(site),
        "nodes": (each for each in [{"partitionName": PARTITION, "nodesInfo": every_node}]),
        "clusterInfo": _clusters(site),
        "queues": (each for each in [queues.whole_tree(site)]),
        "config": await config.as_json(site),
        "placementRules": [{"partition": PARTITION, "rules": queues.placement_rules(site)}],
        "rmDiagnostics": {"replica": site.replica.identity, "tally": site.replica.tally},
        "logLevel": site.service.log_level or site.settings.log_level,
    }
    return await send(request, dump)
