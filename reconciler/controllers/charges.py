"""The charges controller: counts and names what has taken capacity without a grant.

Admission sends a pod with `nodeName` through the queues, and refuses a tenant's Binding and a
resize past a limit. What gets past it anyway is charged like any pod, and gets its time limit.
"""

from collections.abc import Sequence

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import PatchPod
from reconciler.kube.errors import ApiError
from reconciler.model import events, keys
from reconciler.model.pod import Pod
from reconciler.model.records import BoundAs, RunTime
from reconciler.model.resources import excess
from reconciler.scheduler.placement.obstacles import halt
from reconciler.scheduler.quota import shortages
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice

_RETRY_SECONDS = 5.0


class ChargeController(Controller[str]):
    """A key is the UID of a bound pod that lacks a record of its queue, or of its application."""

    name, lane = "charges", Lane.RECORDS

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state, self._cache = state, state.cache
        # Pods that ran before this term may be an earlier scheduler's, and get no time limit.
        self._newcomers: set[str] = set()
        state.cache.changes.pod.subscribe(self._pod_changed)
        for pod in state.cache.pods.values():
            if pod.work and pod.work.relabelled:
                self.work_queue.enqueue(pod.uid)

    def reconcile(self, key: str, now: float) -> Sequence[PatchPod]:
        pod = self._cache.pods.get(key)
        if pod is None:
            return ()
        records = self._charge(pod) if _lacks_record(pod) else {}
        if place := _unrecorded_place(pod):
            records[keys.BOUND_AS] = place.text
        return [PatchPod(pod, records)] if records else ()

    def _charge(self, pod: Pod) -> dict[str, str]:
        app = self._cache.apps.of_pod[pod.uid]
        limit = self._cache.timing.time_limit(pod, app) if pod.uid in self._newcomers else None
        records = {
            keys.RECORDED_QUEUE: app.account.queue.path,
            keys.RECORDED_USER: app.user_info or "{}",
        }
        if limit and limit != pod.own_limit:
            return records | {keys.RUN_TIME: RunTime(limit=limit).text}
        return records | {keys.RUN_TIME: "{}"} if pod.ours.relabelled else {}

    def answered(self, key: str, write: PatchPod, error: ApiError | None, now: float) -> None:
        if error is not None:
            self.work_queue.enqueue_at(key, now + _RETRY_SECONDS)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or not _lacks_record(new):
            if old is not None and old.uid in self._newcomers:
                self._newcomers.remove(old.uid)
        elif (old is None or old.node is None) and not halt(self._cache):
            self._newcomers.add(new.uid)
            self._state.tally["pods placed by others"] += 1
            self._check_limits(new, "another's Binding" if old else "spec.nodeName")
        if new is None:
            return
        if new.uid in self._newcomers or _unrecorded_place(new):
            self.work_queue.enqueue(new.uid)
        if old and old.node and new.live and new.shape is not old.shape:
            self._check_limits(new, "a resize")

    def _check_limits(self, pod: Pod, means: str) -> None:
        """Warn if a pod that took no grant has passed a limit.

        The ledger does not have this version of the pod yet.
        """
        ledger, app = self._cache.ledger, self._cache.apps.of_pod[pod.uid]
        entry = ledger.entries.get(pod.uid)
        growth = excess(pod.shape.requests, entry.requests if entry else {})
        passed = shortages(app, ledger.on_model(growth, ledger.models.get(pod.node or "")))
        if not passed:
            return
        self._state.tally["limits passed"] += 1
        user = app.account.user.name
        note = f"By {means} this pod of user {user} has passed a limit. {passed[0].wait.message}"
        self._state.reports.notify(Notice(pod, *events.LIMIT_PASSED, note, True), self._cache.now)


def _lacks_record(pod: Pod) -> bool:
    is_running = pod.node is not None and not pod.terminal
    return is_running and not (pod.ours.recorded_queue or pod.is_placeholder)


def _unrecorded_place(pod: Pod) -> BoundAs | None:
    """Return where a relabelled pod belongs, which the next leader could not tell."""
    if not (pod.work and pod.work.relabelled) or pod.terminal or pod.is_placeholder:
        return None
    place = BoundAs(app=pod.work.app_id, group=pod.work.group)
    return place if place != pod.work.bound_as else None
