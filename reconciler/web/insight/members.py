"""A pod, as every page that lists one shows it."""

from collections.abc import Iterator

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.scheduler.explain import variant_of
from reconciler.state.app_records import REJECTED, is_refused
from reconciler.state.names import workload_of
from reconciler.state.reports import WaitReason
from reconciler.web.site import Site
from reconciler.web.yunikorn.pods import tags


def wait_of(site: Site, pod: Pod) -> WaitReason | None:
    leading = site.replica.leading
    return leading.reports.waits.get(pod.uid) if leading else None


def member(site: Site, pod: Pod) -> Json:
    cause = wait_of(site, pod) or (pod.work.condition if pod.work else None)
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "uid": pod.uid,
        "state": "waiting" if pod.pending else "bound" if pod.live else "ended",
        "status": _status(pod),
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


def application_of(site: Site, pod: Pod) -> Json | None:
    if (app := site.cache.apps.of_pod.get(pod.uid)) is None:
        return None
    record = site.journal.live.get(app.key) or site.journal.ended.get(app.key)
    workload = record.workload if record and not app.implicit else workload_of(pod)
    return {
        "namespace": app.key.namespace,
        "id": app.key.id,
        "variant": variant_of(app),
        "workload": str(workload) if app.implicit else "",
        "name": workload.name,
        "queue": app.account.queue.path,
        "user": app.account.user.name,
    }


def warnings(site: Site, pod: Pod) -> Iterator[str]:
    """What is odd about its labels and annotations, whether or not that stops it."""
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
        if not (work.condition and work.condition.reason == REJECTED):  # which tells of them
            yield from work.declaration.faults
    if work.group and declared and declared.groups and work.group not in declared.groups:
        yield (
            f"{keys.TASK_GROUP_NAME} is {work.group!r}, but the groups are "
            f"{', '.join(declared.groups)}, so the pod takes none of the gang's slots"
        )


def _status(pod: Pod) -> str:
    if pod.deleting and not pod.terminal:
        return "terminating"
    if pod.work and is_refused(pod):
        return "rejected"
    if pod.terminal:
        return "deleted" if pod.deleting and pod.phase == "Failed" else pod.phase.lower()
    if pod.is_placeholder:
        return "placeholder" if pod.node else "unbound placeholder"
    return "bound" if pod.node else "waiting"
