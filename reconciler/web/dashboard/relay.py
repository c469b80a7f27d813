"""The dashboard on a user's own machine, which passes its questions on with their kubeconfig."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from reconciler.web.address import TOKEN_HEADER
from reconciler.web.client import NoAnswer, Scheduler
from reconciler.web.dashboard.routes import dashboard_routes
from reconciler.web.replies import errors_as_json
from reconciler.web.server import listening

_LOOPBACK = "127.0.0.1"


@asynccontextmanager
async def relaying(scheduler: Scheduler, port: int) -> AsyncIterator[str]:
    """Yield the address to open.

    It contains a key, since other users and pages can reach a port.
    """
    key = secrets.token_urlsafe()

    async def relay(request: web.Request) -> web.Response:
        given = request.headers.get(TOKEN_HEADER, "")
        if not (given.isascii() and secrets.compare_digest(given, key)):
            text = "Open the address that `kubectl gang dashboard` has printed"
            raise web.HTTPUnauthorized(text=text)
        if ".." in request.path.split("/"):  # it would lead out of the API server's proxy
            raise web.HTTPNotFound
        try:
            reply = await scheduler.get(request.rel_url.raw_path_qs)
        except NoAnswer as error:
            raise web.HTTPBadGateway(text=str(error)) from error
        content_type = reply.headers.get("content-type", "text/plain")
        headers = {"Content-Type": content_type, "Cache-Control": "no-store"}
        return web.Response(status=reply.status, body=reply.body, headers=headers)

    app = web.Application(middlewares=[errors_as_json])
    app.add_routes([*dashboard_routes(), web.get("/ws/v1/{route:.+}", relay)])
    async with listening(app, _LOOPBACK, port) as bound:
        yield f"http://{_LOOPBACK}:{bound}/#token={key}"
