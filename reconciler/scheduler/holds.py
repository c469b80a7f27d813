"""Work that is accepted and may not start. It keeps no capacity, no reservation and no clock."""

from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources
from reconciler.model.wait_reasons import HELD, OVER_QUOTA, QUEUE_HELD, STRANDED
from reconciler.scheduler.quota import beyond_queue_max, shortages
from reconciler.state.applications import Application
from reconciler.state.cache import Cache
from reconciler.state.reports import WaitReason


def hold_on(cache: Cache, app: Application, pod: Pod) -> WaitReason | None:
    """Return why the pod may not start: its job or queue is held, or its queue is gone."""
    if app.refusal is not None:
        headline = "It was accepted, but no queue takes it since the config changed"
        return WaitReason(STRANDED, headline, f"0 queues fit; {app.refusal}", exact=True)
    if held := _held_pods(cache, app, pod):
        detail = f'{held} of its waiting pods have the annotation {keys.HOLD}: "true"'
        return WaitReason(HELD, "Its job is held", detail, warning=False)
    path = app.account.queue.spec.properties.held_by
    if path is None or _keeps_a_driver_waiting(cache, app, pod):
        return None
    detail = "0 jobs start in it until an operator changes its state"
    return WaitReason(QUEUE_HELD, f"Queue {path} is held", detail, warning=False)


def outgrown(cache: Cache, app: Application, lead: Pod, requests: Resources) -> WaitReason | None:
    """Return a reason if the gang fitted its queue's max when it came, and no longer does."""
    if cache.apps.was_accepted(lead) and (cause := beyond_queue_max(app, requests)):
        return WaitReason(
            OVER_QUOTA, "Its queue has become too small for the gang", cause, exact=True
        )
    return None


def is_shut_out(cache: Cache, app: Application, lead: Pod, requests: Resources) -> bool:
    """Return whether a limit set since the gang was accepted keeps it from ever being whole."""
    if not cache.apps.was_accepted(lead):
        return False
    most = app.account.queue.spec.properties.max_time_limit
    return bool(most and (lead.own_limit or 0) > most) or any(
        each.asked + app.usage.get(each.resource, 0) > each.limit
        for each in shortages(app, requests)
        if each.resource
    )


def _held_pods(cache: Cache, app: Application, pod: Pod) -> int:
    """Return how many pods of the pod's job or gang are held.

    A gang starts whole, so it is held whole, even if it is made of several jobs.
    """
    if app.is_gang:
        return len(app.held or ())
    job = cache.jobs.of_pod.get(pod.uid)
    return job.held if job else 0


def _keeps_a_driver_waiting(cache: Cache, app: Application, pod: Pod) -> bool:
    """Return whether a running driver waits for the pod.

    Such a pod passes a queue's hold, or the driver would never end, nor the queue drain.
    """
    if pod.owner and (parent := cache.pods.get(pod.owner.uid)):
        return parent.live and parent.node is not None
    first = None if app.implicit else app.originator
    return first is not None and first.node is not None and first.is_head
