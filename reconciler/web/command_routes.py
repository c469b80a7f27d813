"""The routes that only the command line uses."""

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from reconciler.model.json import Json
from reconciler.model.tuning import Tuning
from reconciler.web.calendar import list_windows
from reconciler.web.forwarding import from_the_leader
from reconciler.web.free_capacity import list_capacity
from reconciler.web.history import history
from reconciler.web.jobs.explaining import explain_job
from reconciler.web.jobs.extending import judge_extension
from reconciler.web.jobs.listing import list_jobs
from reconciler.web.jobs.queues import list_queues
from reconciler.web.replies import send
from reconciler.web.site import SITE
from reconciler.web.viewer import VIEWER


def command_routes() -> dict[str, Handler]:
    handlers = {
        "jobs": list_jobs,
        "jobs/{namespace}/{name:[^/]+}/extension": judge_extension,
        "queues": list_queues,
        "room": list_capacity,
        "calendar": list_windows,
        "explain/{namespace}/{kind}/{name:[^/]+}": explain_job,
        "settings": _settings,
        "history": history,
    }
    return {
        f"/ws/v1/reconciler/{path}": from_the_leader(handler, only=True)
        for path, handler in handlers.items()
    }


async def _settings(request: web.Request) -> web.StreamResponse:
    """Return where `top` writes, and what `what-if` needs to decide as this scheduler does."""
    site = request.app[SITE]
    settings = site.settings
    reply: Json = {
        "now": site.clock(),
        "namespace": settings.namespace,
        "schedulerName": settings.scheduler_name,
        "tuning": settings.model_dump(include=set(Tuning.model_fields), exclude_unset=True),
        "webhooks": settings.webhook_cert_dir is not None,
        "routeAllNamespaces": settings.route_all_namespaces,
        "runTimes": {},
        "pastUsage": None,
        "topped": {},
    }
    if request[VIEWER].namespaces is None:  # a tenant's snapshot has these, with nobody named
        reply["runTimes"] = site.cache.run_times.history.runs
        reply["pastUsage"] = msgspec.to_builtins(site.cache.apps.shares.state(site.clock()))
        reply["topped"] = site.cache.apps.topped
    return await send(request, reply, verbatim=True)
