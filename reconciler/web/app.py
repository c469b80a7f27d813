"""Everything that is served on the HTTP port.

Every replica serves the API on `RECONCILER_HTTP_PORT`. It is read-only, and sends no CORS headers.

```sh
kubectl -n scheduling port-forward service/gang-reconciler 9080 &
curl -sH "Authorization: Bearer $(kubectl gang token)" localhost:9080/ws/v1/reconciler/jobs
```

- An error has the fields `status_code`, `message` and `description`.
- Until a replica has filled its cache, all routes but the probes, the metrics and `validate-conf`
  answer 503.
- A large reply is sent in pieces, with scheduling going on in between. So a long list is not a
  snapshot of one instant. Sorting and totalling the applications is one piece, which grows with
  their number. A reply is compressed if the client accepts that.
- The headers `X-Reconciler-Replica` and `X-Reconciler-Version` say who answered.
- A path that ends in a slash is redirected.
"""

from collections.abc import AsyncIterator
from functools import wraps

from aiohttp import web
from aiohttp.typedefs import Handler

from reconciler.kube.api import Api
from reconciler.web import insight
from reconciler.web.access import METRICS, guard
from reconciler.web.address import REPLICA_HEADER, VERSION_HEADER
from reconciler.web.command_routes import command_routes
from reconciler.web.dashboard.routes import dashboard_routes
from reconciler.web.forwarding import SESSION, from_the_leader, new_session
from reconciler.web.metrics import Metrics
from reconciler.web.probes import probe_routes
from reconciler.web.replies import errors_as_json
from reconciler.web.reviews import Reviews
from reconciler.web.site import SITE, VERSION, Site
from reconciler.web.snapshot import snapshot_route
from reconciler.web.usage import usage
from reconciler.web.yunikorn import config
from reconciler.web.yunikorn.routes import yunikorn_routes


def web_app(site: Site, metrics: Metrics, reviews: Api) -> web.Application:
    trailing_slashes = web.normalize_path_middleware(
        append_slash=False, remove_slash=True, redirect_class=web.HTTPMovedPermanently
    )
    app = web.Application(middlewares=[errors_as_json, trailing_slashes])
    app[SITE] = site
    app.cleanup_ctx.append(_session)
    app.on_response_prepare.append(_sign)

    app.add_routes([*probe_routes(site.replica), *dashboard_routes()])
    open_to_all = set(app.router.routes())
    app.add_routes(web.get(path, metrics.serve) for path in METRICS)
    if not site.settings.metrics_require_token:
        open_to_all = set(app.router.routes())
    app.middlewares.append(
        guard(Reviews(reviews, site) if site.settings.require_token else None, open_to_all)
    )

    app.router.add_post("/ws/v1/validate-conf", config.validator())
    routes = yunikorn_routes() | insight.insight_routes() | command_routes()
    routes["/ws/v1/reconciler/usage"] = from_the_leader(usage, only=True)
    routes["/ws/v1/reconciler/snapshot"] = from_the_leader(snapshot_route(reviews), only=True)
    for path, handler in routes.items():
        app.router.add_get(path, _once_ready(handler), allow_head=False)
    return app


def _once_ready(handler: Handler) -> Handler:
    @wraps(handler)
    async def handle(request: web.Request) -> web.StreamResponse:
        if not request.app[SITE].replica.ready:
            raise web.HTTPServiceUnavailable(text="The cache is not filled yet")
        return await handler(request)

    return handle


async def _session(app: web.Application) -> AsyncIterator[None]:
    async with new_session() as app[SESSION]:
        yield


async def _sign(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.setdefault(REPLICA_HEADER, request.app[SITE].replica.identity)
    response.headers.setdefault(VERSION_HEADER, VERSION)
    response.headers.setdefault("Cache-Control", "no-store")  # a reply is for one caller
    response.headers["X-Content-Type-Options"] = "nosniff"
