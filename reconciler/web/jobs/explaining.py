"""The explanation of a pod or of a job, with each job in it under the name that its owner gave."""

from operator import attrgetter, itemgetter

from aiohttp import web

from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.scheduler.explain import describe_reservation, discriminator_of, explain
from reconciler.state.applications import AppKey
from reconciler.state.reservations import Reservation
from reconciler.web.jobs import finding
from reconciler.web.jobs.describing import Describer, first_waiting, job_of_gang, job_of_pod
from reconciler.web.jobs.members import pod_in_path
from reconciler.web.replies import send
from reconciler.web.site import SITE, Site

_MOST_NAMESAKES = 10
_age = attrgetter("age_order")


async def explain_pod(request: web.Request) -> web.StreamResponse:
    """Return why a pod waits, and when it may start."""
    site, pod = request.app[SITE], pod_in_path(request)
    job = job_of_pod(site.cache, pod)
    described = {"job": job and Describer(site).reply(job).as_json()}
    return await send(request, _explained(site, pod) | described)


async def explain_job(request: web.Request) -> web.StreamResponse:
    """Return why a job waits, by its pod that has waited longest.

    For a job with no pod, `pod` is null, and the fields about the pod are left out.
    """
    site, describer = request.app[SITE], Describer(request.app[SITE])
    namespace, kind, name = itemgetter("namespace", "kind", "name")(request.match_info)
    jobs = await finding.visible_jobs(request, namespace)
    if not (found := await finding.called(site.cache, jobs, f"{kind}/{name}")):
        raise web.HTTPNotFound(
            text=f"There is no {kind} {name} in namespace {namespace} that names this scheduler"
        )
    job = finding.likeliest(found)
    counted = found if kind in finding.APPLICATION_KINDS else [job]
    counts = {
        "waiting": sum(each.pending for each in counted),
        "bound": sum(each.running for each in counted),
    }
    counts["ended"] = sum(len(each.pods) for each in counted) - sum(counts.values())
    pod = first_waiting(site, job) or min(job.live_pods(), key=_age, default=None)
    pod = pod or max(job.pods.values(), key=_age, default=None)
    others = [each for each in reversed(found) if each is not job][:_MOST_NAMESAKES]
    answer = _explained(site, pod) if pod else {"namespace": namespace, "pod": None}
    about_the_job = {
        "pods": counts,
        "job": describer.reply(job).as_json(),
        "namesakes": [describer.name(each).as_json() for each in others],
    }
    return await send(request, answer | about_the_job)


def named_reservation(site: Site, reservation: Reservation) -> Json:
    return _with_its_job(site, describe_reservation(reservation))


def _explained(site: Site, pod: Pod) -> Json:
    if (leading := site.replica.leading) is None:
        raise web.HTTPServiceUnavailable(text="This replica has just stopped leading")
    answer = explain(leading, pod, site.clock())
    ahead = answer["line"]["ahead"] if answer["line"] else ()
    for each in filter(None, (answer["reservation"], *answer["keptForOthers"], *ahead)):
        _with_its_job(site, each)
    return answer


def _with_its_job(site: Site, work: Json) -> Json:
    """Name the job of a gang that waits. A pod that waits alone goes by its own name."""
    cache = site.cache
    apps = (
        cache.apps.with_id(AppKey(work["namespace"], work["application"])) if work["gang"] else []
    )
    app = next((each for each in apps if discriminator_of(each) == work["variant"]), None)
    job = job_of_gang(cache, app) if app else None
    work["job"] = job and Describer(site).name(job).as_json()
    return work
