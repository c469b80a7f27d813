"""kube-scheduler hands the nodes that pass all its filters to an extender. This one notes them and
turns them all down, so that kube-scheduler gives its verdict on a pod and binds nothing."""

from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from reconciler.sandbox.objects import name_of


@asynccontextmanager
async def noting_extender(feasible):
    """Fills in the nodes by pod name. It is not asked about a pod that fits none."""

    async def note_and_refuse(request):
        asked = await request.json()
        feasible[name_of(asked["Pod"])] = set(asked["NodeNames"])
        refusals = dict.fromkeys(asked["NodeNames"], "noted")
        return web.json_response({"NodeNames": [], "FailedAndUnresolvableNodes": refusals})

    app = web.Application()
    app.router.add_post("/filter", note_and_refuse)
    async with Server(app, host="127.0.0.1") as server:
        yield {
            "urlPrefix": f"http://127.0.0.1:{server.port}",
            "filterVerb": "filter",
            "nodeCacheCapable": True,
            "httpTimeout": "60s",
        }
