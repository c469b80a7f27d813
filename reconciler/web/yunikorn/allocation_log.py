"""Why a pod waits, in the phrases that alerts on YuniKorn's `allocationLog` look for."""

from collections.abc import Hashable

from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources
from reconciler.model.wait_reasons import OVER_QUOTA, UNSCHEDULABLE
from reconciler.scheduler.placement import fit
from reconciler.scheduler.quota import APPLICATIONS, shortages
from reconciler.state.applications import Application
from reconciler.web.site import Site
from reconciler.web.yunikorn.units import filled, nanoseconds

_QUEUE_QUOTA, _USER_QUOTA = "Not enough queue quota", "Not enough user quota"
# By the name of our rule. YuniKorn passes on what kube-scheduler's filters say.
_FILTERS = {
    "node selector or affinity": "node(s) didn't match Pod's node affinity/selector",
    "cordoned": "node(s) were unschedulable",
    "untolerated taint": "node(s) had untolerated taint(s)",
    "host port": "node(s) didn't have free ports for the requested pod ports",
    "pod affinity": "node(s) didn't match pod affinity rules",
    "pod anti-affinity": "node(s) didn't match pod anti-affinity rules",
    "anti-affinity of running pods": "node(s) didn't satisfy existing pods anti-affinity rules",
    "topology spread": "node(s) didn't match pod topology spread constraints",
}


class AllocationLog:
    """Makes the allocation logs of one application in one reply. Equal pods are judged once."""

    def __init__(self, site: Site, app: Application, pending: Resources) -> None:
        self._site, self._app, self._pending = site, app, pending
        self._phrases: dict[Hashable, list[str]] = {}

    def fields(self, pod: Pod) -> Json:
        """Return what a request says of its wait. Our own message comes before the phrases."""
        leading = self._site.replica.leading
        cause = (leading and leading.reports.waits.get(pod.uid)) or pod.ours.condition
        if cause is None:
            return {}
        kind = cause.reason, pod.shape, id(pod.labels)
        if kind not in self._phrases:
            self._phrases[kind] = self._judge(pod, cause.reason)
        entry = {"lastOccurrence": nanoseconds(self._site.clock()), "count": 1}
        messages = cause.message, *self._phrases[kind]
        return filled(
            allocationLog=[{"message": message, **entry} for message in messages],
            schedulingAttempted=True,
            triggeredScaleUp=cause.reason == UNSCHEDULABLE,
        )

    def _judge(self, pod: Pod, reason: str) -> list[str]:
        cache, app = self._site.cache, self._app
        if reason == OVER_QUOTA:
            return self._of_quota(pod)
        if reason != UNSCHEDULABLE or cache.apps.of_pod.get(pod.uid) is not app:
            return []
        rules = fit.exclusions(cache, {}, pod).by_rule
        return [_FILTERS[rule] for rule in rules if rule in _FILTERS]

    def _of_quota(self, pod: Pod) -> list[str]:
        app = self._app
        short = shortages(app, self._pending if app.is_gang else pod.shape.charge)
        of_queues = {queue.quota for queue in app.account.queue.lineage()}
        phrases = {
            _QUEUE_QUOTA if each.quota in of_queues else _USER_QUOTA
            for each in short
            if each.resource != APPLICATIONS
        }
        return sorted(phrases) if short else [_QUEUE_QUOTA]  # else it is kept for work ahead
