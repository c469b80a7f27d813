"""Admitting the resize of a running pod, within the limits of its queue, user and group."""

from typing import NamedTuple

from reconciler.model.json import read
from reconciler.model.requests import effective_requests
from reconciler.model.resources import Resources, accumulate, excess, largest
from reconciler.policy.webhooks.review import AdmissionRequest, Denied
from reconciler.scheduler.quota import shortages
from reconciler.state.cache import Cache
from reconciler.state.queues import QuotaUsage

_UNSEEN_SECONDS = 10.0  # by then the watch has shown a resize, or it was not stored


class _Admitted(NamedTuple):
    requests: Resources
    until: float


class Resizes:
    """Admits resizes within quota.

    It counts those that it has just admitted, so that resizes sent together cannot share the same
    headroom.
    """

    def __init__(self) -> None:
        self._admitted: dict[str, _Admitted] = {}  # by the pod's UID

    def admit(self, request: AdmissionRequest, cache: Cache, now: float) -> None:
        pod = request.object or {}
        spec, uid = pod.get("spec") or {}, (pod.get("metadata") or {}).get("uid") or ""
        if (
            not spec.get("nodeName")
            or spec.get("schedulerName") not in cache.tuning.scheduler_names
        ):
            return  # a waiting pod is scheduled at its new size
        known = cache.pods.get(uid)
        if known is None or known.node is None:
            raise Denied("the scheduler has not yet seen this pod start. Try again")
        self._admitted = {key: each for key, each in self._admitted.items() if now < each.until}
        earlier, requests = self._admitted.get(uid), read(effective_requests, spec, {})
        growth = _growth(cache, uid, requests)
        if short := shortages(cache.apps.of_pod[uid], growth, self._unseen(cache, but=uid)):
            raise Denied(f"the resize would pass a limit. {short[0].wait.message}")
        if growth and not request.dry_run:
            most = largest([requests, earlier.requests if earlier else {}])
            self._admitted[uid] = _Admitted(most, now + _UNSEEN_SECONDS)

    def _unseen(self, cache: Cache, but: str) -> dict[QuotaUsage, dict[str, int]]:
        by_quota: dict[QuotaUsage, dict[str, int]] = {}
        for uid, each in self._admitted.items():
            app = cache.apps.of_pod.get(uid)
            for quota in app.account.quotas if app and uid != but else ():
                accumulate(by_quota.setdefault(quota, {}), _growth(cache, uid, each.requests))
        return by_quota


def _growth(cache: Cache, uid: str, requests: Resources) -> Resources:
    """Return what a bound pod would be charged on top of its present charge."""
    ledger = cache.ledger
    if (entry := ledger.entries.get(uid)) is None:
        return {}
    return ledger.on_model(excess(requests, entry.requests), ledger.models.get(entry.node or ""))
