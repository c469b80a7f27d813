"""A pod, as every page that lists one shows it."""

from collections.abc import Iterator

from aiohttp import web

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import digest
from reconciler.model.pod import Pod
from reconciler.model.wait_reasons import APPLICATION_REJECTED
from reconciler.state.applications import AppKey, is_refused, shared_id
from reconciler.state.cache import Cache
from reconciler.state.jobs.job import Job
from reconciler.web.jobs.describing import Describer, application_of, job_of_pod
from reconciler.web.site import SITE, Site
from reconciler.web.yunikorn.pods import tags


def pod_in_path(request: web.Request) -> Pod:
    namespace, name = request.match_info["namespace"], request.match_info["pod"]
    named = (pod for pod in request.app[SITE].cache.pods.values() if pod.name == name)
    pod = next((pod for pod in named if pod.namespace == namespace), None)
    if pod is None:
        raise web.HTTPNotFound(text=f"There is no pod {name} in namespace {namespace}")
    return pod


def member(site: Site, pod: Pod) -> Json:
    wait = site.replica.leading.reports.waits.get(pod.uid) if site.replica.leading else None
    cause = wait or (pod.work.condition if pod.work else None)
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "uid": pod.uid,
        "state": "waiting" if pod.pending else "bound" if pod.live else "ended",
        "status": status_of(pod),
        "placeholder": pod.is_placeholder,
        "group": pod.work and pod.work.group,
        "node": pod.node,
        "created": pod.created,
        "priority": pod.priority,
        "resources": pod.shape.requests,
        "reason": cause.reason if cause else None,
        "message": cause.message if cause else None,
        "warnings": list(warnings(site, pod)),
        "tags": tags(pod),
    }


def belonging(site: Site, describer: Describer, pod: Pod) -> Json:
    """Return the pod's `job` and `application`. Another scheduler's pod has neither."""
    if (app := site.cache.apps.of_pod.get(pod.uid)) is None:
        return {"job": None, "application": None}
    job = job_of_pod(site.cache, pod)
    application = _address(app.key, job) | {
        "namespace": app.key.namespace,
        "name": job.name if job else app.key.id,
        "queue": app.account.queue.path,
        "user": app.account.user.name,
    }
    return {"job": job and describer.name(job).as_json(), "application": application}


def address_of(cache: Cache, job: Job) -> dict[str, str]:
    """Return the parameters by which the applications route finds the job."""
    app = application_of(cache, job)
    key = app.key if app else job.last_application
    return _address(key or AppKey(job.namespace, job.name), job)


def _address(key: AppKey, job: Job | None) -> dict[str, str]:
    workload = f"{job.kind}/{job.name}" if job and key.id == shared_id(key.namespace) else ""
    return {
        "id": key.id,
        "variant": key.discriminator and digest(key.discriminator),
        "workload": workload,
    }


def warnings(site: Site, pod: Pod) -> Iterator[str]:
    """Yield what is odd about the pod's labels and annotations, even if it can run."""
    work, leading = pod.work, site.replica.leading
    if work is None or pod.is_placeholder:
        return
    if work.conflict:
        yield work.conflict
    if site.cache.tuning.disable_gangs:
        return
    app = site.cache.apps.of_pod.get(pod.uid)
    gang = leading.gangs.get(app) if leading and app else None
    declared = (gang and gang.declaration) or work.declaration
    if work.declaration:
        yield from work.declaration.warnings
        # The condition of a rejected pod lists them already.
        if not (work.condition and work.condition.reason == APPLICATION_REJECTED):
            yield from work.declaration.faults
    if work.group and declared and declared.groups and work.group not in declared.groups:
        yield (
            f"{keys.TASK_GROUP_NAME} is {work.group!r}, but the groups are "
            f"{', '.join(declared.groups)}, so the pod takes none of the gang's slots"
        )


def status_of(pod: Pod) -> str:
    if pod.deleting and not pod.terminal:
        return "terminating"
    if pod.work and is_refused(pod):
        return "rejected"
    if pod.terminal:
        return "deleted" if pod.deleting and pod.phase == "Failed" else pod.phase.lower()
    if pod.is_placeholder:
        return "placeholder" if pod.node else "unbound placeholder"
    return "bound" if pod.node else "waiting"
