"""/healthz and /readyz."""

from aiohttp import web

from reconciler.state.replica import Replica


def probe_routes(replica: Replica) -> list[web.RouteDef]:
    async def healthz(_: web.Request) -> web.Response:
        """Answer 200, or 500 once a loop has died.

        The replica then gives up the Lease, and exits after a minute if nothing has restarted it.
        """
        if replica.dead_loop is not None:
            return web.Response(status=500, text=f"the {replica.dead_loop} loop has died\n")
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        """Answer 200 once the cache is filled, on a standby too.

        It answers 503 before that, and while the scheduler lacks a permission that it needs.
        """
        if replica.denied is not None:
            return web.Response(status=503, text=f"{replica.denied}\n")
        if not replica.ready:
            return web.Response(status=503, text="the cache is not filled yet\n")
        return await healthz(request)

    return [web.get("/healthz", healthz), web.get("/readyz", readyz)]
