"""Whether a job's time limit can be extended, and what `reconciler extend` is to write for that."""

from aiohttp import web

from reconciler.model.time_limit import LONGEST_SECONDS
from reconciler.scheduler.extension import object_to
from reconciler.web.jobs.describing import Describer
from reconciler.web.jobs.finding import named_in_path
from reconciler.web.replies import send, whole_number
from reconciler.web.site import SITE


async def judge_extension(request: web.Request) -> web.StreamResponse:
    """Return whether a job's time limit can be extended, and what to write in order to ask.

    It changes nothing. The leader judges a request again when it sees that on a pod.

    Query:
    - `by` (integer): The seconds to add.
    - `total` (integer): Instead of `by`, the sum of all extensions. The reply then says whether
      that has been `granted`.
    - `uid`: Finds the job by its UID, instead of by the name.
    """
    site, job = request.app[SITE], await named_in_path(request)
    if (state := site.replica.leading) is None:
        raise web.HTTPServiceUnavailable(text="This replica has just stopped leading")
    by = whole_number(request, "by", 0, LONGEST_SECONDS)
    total = whole_number(request, "total", job.extension + by, LONGEST_SECONDS)
    is_granted = "total" in request.query and total <= job.extension
    objection = None if is_granted else object_to(state, job, total - job.extension, site.clock())
    bound = [pod for pod in job.live_pods() if pod.node]
    # The pod that carries the last request takes the next, so that no two pods disagree.
    pod = min(bound, key=lambda pod: (not pod.ours.extend, pod.age_order), default=None)
    forced = site.cache.jobs.records.extensions.get(job.key)
    reply = {
        "now": site.clock(),
        "job": Describer(site).reply(job).as_json(),
        "total": total,
        "granted": is_granted,
        "objection": objection and objection.cause,
        "canBeForced": objection is None or not objection.binds_operators,
        "pod": pod and {"name": pod.name, "uid": pod.uid, "asks": pod.ours.extend},
        "record": {"key": job.key, "name": job.origin.name, "forced": forced and forced.text},
    }
    return await send(request, reply)
