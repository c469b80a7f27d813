"""Who may use which route. A route that is not listed here is for those who may see everything.

With `RECONCILER_REQUIRE_TOKEN`, which the chart sets, a caller must send a token. Without it, as
under the migration values, anyone who reaches the port sees everything.

| The caller may | And gets |
|---|---|
| (no token) | The probes, the dashboard's files, and metrics without users. All else is 401. |
| list pods in no namespace | The same. All else is 403. |
| list pods in some namespaces | The work of those, and sums of the rest. This is a *tenant*. |
| list pods in all namespaces, or `get` the non-resource URL `/ws/v1` | Everything. |
| `get` the non-resource URL `/metrics` | The metrics with users' names. |

The chart's ClusterRole `gang-reconciler-viewer` has both URLs, and is bound to nobody.

The scheduler asks the API server with a TokenReview and SubjectAccessReviews: one for each
namespace, unless the caller may see everything. Each replica keeps the answers for 30 s, for up to
512 callers, so a change of rights takes that long. With 200 namespaces, a tenant's first request in
that time took 0.09 s of the replica's CPU, and the next 0.01 s. If the API server cannot be asked,
the reply is 503.

A tenant has 4 replies made at a time, and its further requests wait. An event stream ends once its
token has expired, or its caller's rights have changed.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from weakref import WeakValueDictionary

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from reconciler.kube.access import Permission
from reconciler.kube.errors import ApiError
from reconciler.web.address import TOKEN_HEADER
from reconciler.web.reviews import ACCESS_REVIEWS, TOKEN_REVIEWS, NotBelieved, Reviews
from reconciler.web.site import SITE
from reconciler.web.viewer import VIEWER, Viewer

log = structlog.get_logger()

REVIEW_NEEDS = [Permission("create", TOKEN_REVIEWS), Permission("create", ACCESS_REVIEWS)]
METRICS = ("/metrics", "/ws/v1/metrics")
REPLIES_AT_ONCE = 4  # for one tenant: each reply takes a share of the scheduler's time
_RECHECK_SECONDS = 5.0
_STREAM = "/ws/v1/events/stream"  # which has limits of its own
_OURS = (
    "overview",
    "applications",
    "applications/{namespace}/{id}",
    "pods/{namespace}/{pod}",
    "explain/{namespace}/{pod}",
    "explain/{namespace}/{kind}/{name}",
    "jobs",
    "jobs/search",
    "jobs/{namespace}/{name}",
    "jobs/{namespace}/{name}/extension",
    "queues",
    "queues/facts",
    "limits",
    "models",
    "moves",
    "nodes",
    "nodes/{name}",
    "room",
    "calendar",
    "timeline",
    "usage",
    "history",
    "config",
    "settings",
    "snapshot",
)
_OF_A_PARTITION = (
    "placementrules",
    "queues",
    "queue/{queue}",
    "queue/{queue}/applications",
    "queue/{queue}/applications/{state}",
    "queue/{queue}/application/{id}",
    "applications/{state}",
    "application/{id}",
    "nodes",
    "node/{name}",
    "usage/{kind}s",
    "usage/{kind}/{name}",
)
_OF_THE_CLUSTER = (
    "clusters",
    "config",
    "partitions",
    "history/apps",
    "history/containers",
    "scheduler/healthcheck",
    "scheduler/node-utilizations",
    "events/batch",
    "events/stream",
)
# Each of these chooses its work through the request's Viewer, or has none to show.
FOR_TENANTS = frozenset(
    (
        *(f"/ws/v1/reconciler/{path}" for path in _OURS),
        *(f"/ws/v1/partition/{{partition}}/{path}" for path in _OF_A_PARTITION),
        *(f"/ws/v1/{path}" for path in _OF_THE_CLUSTER),
    )
)
"""The routes that a tenant may use. Each chooses its work through `request[VIEWER]` and replies
with `send`, which blanks each record of a hidden `namespace`. tests/pure/api/test_tenants.py walks
every route as a tenant, and looks for another tenant's names."""


def guard(reviews: Reviews | None, open_to_all: Collection[web.AbstractRoute]) -> Middleware:
    """Return the middleware that gives a request its Viewer. With no reviews, all see all."""
    # By a tenant's namespaces, since it can make as many service accounts as it likes.
    turns = WeakValueDictionary[frozenset[str], asyncio.Semaphore]()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if reviews is None:
            request[VIEWER] = Viewer()
        elif request.match_info.route not in open_to_all:
            viewer = request[VIEWER] = await _admit(request, reviews)
            if request.path == _STREAM:
                return await _while_admitted(request, reviews, handler)
            if viewer.namespaces:
                async with turns.setdefault(viewer.namespaces, asyncio.Semaphore(REPLIES_AT_ONCE)):
                    return await handler(request)
        else:
            request[VIEWER] = Viewer(None, frozenset())
            if request.path in METRICS:  # a scraper that may have them gets the users' names too
                with suppress(web.HTTPError):
                    request[VIEWER] = await _admit(request, reviews)
        return await handler(request)

    return check


async def _while_admitted(
    request: web.Request, reviews: Reviews, handler: Handler
) -> web.StreamResponse:
    """Run a handler that has no end of its own, and hang up when the caller's rights change."""

    async def hang_up_on_a_change() -> None:
        with suppress(web.HTTPError):
            viewer = request[VIEWER]
            while viewer.namespaces == request[VIEWER].namespaces:
                await asyncio.sleep(_RECHECK_SECONDS)
                viewer = await _admit(request, reviews)
        if request.transport is not None:
            request.transport.close()

    watching = asyncio.create_task(hang_up_on_a_change())
    try:
        return await handler(request)
    finally:
        watching.cancel()


async def _admit(request: web.Request, reviews: Reviews) -> Viewer:
    site = request.app[SITE]
    try:
        user = await reviews.identify(_token(request))
        if await reviews.may_get(user, "/metrics" if request.path in METRICS else "/ws/v1"):
            return Viewer(user.name)
        if request.path in METRICS:
            raise web.HTTPForbidden(text=f"{user.name} may not get the non-resource URL /metrics")
        if not site.replica.ready:  # a verdict on some of the namespaces would be kept
            raise web.HTTPServiceUnavailable(text="The cache is not filled yet")
        viewer = Viewer(user.name, await reviews.namespaces_of(user), site.cache)
    except NotBelieved as cause:
        raise web.HTTPUnauthorized(
            text=str(cause), headers={"WWW-Authenticate": "Bearer"}
        ) from None
    except ApiError as error:
        log.warning("cannot review a token", error=str(error))
        text = "The API server could not be asked about the token; try again"
        raise web.HTTPServiceUnavailable(text=text) from error
    if viewer.namespaces is not None:
        _confine_to_own(request, viewer)
    return viewer


def _confine_to_own(request: web.Request, tenant: Viewer) -> None:
    """Raise 403 unless the route is for tenants, and each namespace that it names is theirs."""
    for named in (request.match_info.get("namespace"), *request.query.getall("namespace", ())):
        if named and not tenant.sees(named.strip().lower()):
            text = f"{tenant.user} may not list pods in namespace {named[:80]}"
            raise web.HTTPForbidden(text=text)
    if not tenant.namespaces:
        raise web.HTTPForbidden(text=f"{tenant.user} may not list pods in any namespace")
    resource = request.match_info.route.resource  # None for a path that is about to get a 404
    if resource is not None and resource.canonical not in FOR_TENANTS:
        raise web.HTTPForbidden(
            text=f"{tenant.user} may neither list pods in all namespaces, nor get the "
            "non-resource URL /ws/v1, and this route needs one of the two"
        )


def _token(request: web.Request) -> str:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    token = request.headers.get(TOKEN_HEADER) or (bearer if scheme.lower() == "bearer" else "")
    if not (token.strip() and token.isascii()):
        raise NotBelieved(
            "Send a token, as in `Authorization: Bearer TOKEN`. `kubectl gang token` prints one"
        )
    return token.strip()
