"""What moving running jobs would gain for the work that waits."""

import heapq

import anyio.lowlevel
from aiohttp import web

from reconciler.scheduler import order
from reconciler.scheduler.moves.explain import explain_moves
from reconciler.scheduler.moves.plan import lacks_capacity
from reconciler.web.replies import send
from reconciler.web.site import SITE
from reconciler.web.viewer import VIEWER

MAX_EXPLAINED = 5
"""Waiting pods and gangs for which `nodes` looks for the jobs that are in the way."""


async def list_moves(request: web.Request) -> web.StreamResponse:
    """Return the first waiting work that moves would let start, and the jobs that are in its way.

    Each is judged alone, so two may count on the same moves.
    """
    site, viewer = request.app[SITE], request[VIEWER]
    if (state := site.replica.leading) is None:
        raise web.HTTPServiceUnavailable(text="This replica has just stopped leading")
    free = site.cache.nodes.totals(site.cache.nodes.free)
    heads = (each.head for each in state.backlog.classes() if each.wait and not each.quotas)
    hopeful = (a for a in heads if viewer.sees(a.lead.namespace) and not lacks_capacity(a, free))
    items = []
    for ask in heapq.nsmallest(MAX_EXPLAINED, hopeful, key=order.position):
        await anyio.lowlevel.checkpoint()
        waits = site.replica.leading is state and state.backlog.asks.get(ask.owner) is ask
        if waits and (moves := explain_moves(state, ask, site.clock())) and moves["jobs"]:
            job = site.cache.jobs.of_pod.get(ask.lead.uid)
            name = job.name if job else ask.lead.name
            work = {"namespace": ask.lead.namespace, "name": name, "asks": ask.requests}
            items.append(work | {"moves": moves})
    return await send(request, {"items": items})
