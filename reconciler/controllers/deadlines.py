"""The deadline controller: has time limits enforced, and notes pods that are overdue.

Those are pods that outstay their grace, and other schedulers' pods for which room is kept in vain.
"""

import math
from collections.abc import Sequence

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError, is_final
from reconciler.kube.kinds import PODS
from reconciler.model.pod import Pod
from reconciler.model.time_limit import format_duration
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice
from reconciler.state.time_limits import LAST_GRACE_SECONDS, longest_stay

_STOPPING_SECONDS = 2.0  # that a kubelet may take to report a pod's end after its grace period
_RETRY_SECONDS = 2.0
_REFUSED_SECONDS = 60.0


class DeadlineController(Controller[str]):
    """A key is the UID of one of our bound pods, or of another scheduler's nominated pod."""

    name, lane = "deadlines", Lane.FEW

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state = state
        changes = state.cache.changes
        changes.pod.subscribe(self._pod_changed)
        changes.config.subscribe(self._mark_all)
        changes.nominated.subscribe(lambda pod: self.due.mark(pod.uid))
        self._mark_all()

    def reconcile(self, key: str, now: float) -> Sequence[Request]:
        cache = self._state.cache
        if (pod := cache.pods.get(key)) is None or pod.terminal:
            return ()
        if pod.work is None:
            self._await(pod, now)
            return ()
        if self._is_due(key, self._cut_off(pod), now):
            options = {"preconditions": {"uid": key}, "gracePeriodSeconds": LAST_GRACE_SECONDS}
            return [Request("delete", PODS, pod.namespace, pod.name, options)]
        if pod.gone_by is not None:
            if self._is_due(key, pod.gone_by + _STOPPING_SECONDS, now):
                cache.write_off(pod)
        elif _lacks_deadline(pod):
            body = {
                "metadata": {"uid": key},
                "spec": {"activeDeadlineSeconds": pod.ours.time_limit},
            }
            return [Request("patch", PODS, pod.namespace, pod.name, body)]
        return ()

    def answered(self, key: str, write: Request, error: ApiError | None, now: float) -> None:
        if error is not None:
            self.due.mark_at(key, now + (_REFUSED_SECONDS if is_final(error) else _RETRY_SECONDS))
        if (pod := self._state.cache.pods.get(key)) is None:
            return
        limit = format_duration(pod.own_limit or 0)
        if write.verb == "delete" and error is None:
            note = f"It is deleted, having outlived its time limit of {limit} by too long"
            note += " (time-limit.max and preemption.max-grace of its queue)"
            self._state.reports.notify(Notice(pod, "TimeLimit", "Deleted", note, True), now)
        elif write.verb == "patch" and error is not None and is_final(error):
            note = f"Its time limit of {limit} is not enforced, as activeDeadlineSeconds: {error}"
            self._state.reports.notify(Notice(pod, "TimeLimit", "NotEnforced", note, True), now)

    def _is_due(self, key: str, when: float, now: float) -> bool:
        if now < when < math.inf:
            self.due.mark_at(key, when)
        return when <= now

    def _await(self, pod: Pod, now: float) -> None:
        awaited = self._state.cache.awaited
        end = awaited.credit.runs_out(pod.namespace)
        if (kept := awaited.nominated.get(pod.uid)) and self._is_due(pod.uid, end, now):
            awaited.lapse(pod, now)
            self._state.tally["unfounded holds"] += 1
            note = (
                f"Room on node {kept.nominated} is no longer kept for this pod: its scheduler has "
                "not bound it in time, and its namespace is not in RECONCILER_TRUSTED_NAMESPACES"
            )
            self._state.reports.notify(Notice(pod, "NotAwaited", "Scheduling", note, True), now)

    def _cut_off(self, pod: Pod) -> float:
        """Return when to delete a pod that its kubelet would let run for too long."""
        if pod.started is None or (limit := pod.own_limit) is None:
            return math.inf
        properties = self._state.cache.apps.of_pod[pod.uid].account.queue.spec.properties
        cut_off = pod.started + longest_stay(pod, properties, limit)
        stopped = pod.started + pod.deadline + pod.grace if pod.deadline else math.inf
        if pod.gone_by is not None:  # whoever deletes a pod may give it any grace period
            stopped = pod.gone_by
        return cut_off if stopped > cut_off + LAST_GRACE_SECONDS else math.inf

    def _mark_all(self) -> None:
        cache = self._state.cache
        for pod in cache.pods.values():
            if pod.work and (pod.deleting or pod.own_limit):
                self._pod_changed(None, pod)
        for uid in cache.nominated:
            self.due.mark(uid)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (guess := old.ours.expected_seconds) and old.live and not (new and new.live):
            ran = self._state.cache.now - (old.started or old.ours.bound_at or 0)
            self._state.observe("guess error", abs(ran - guess))
        if (
            new
            and new.node
            and (new.deleting or _lacks_deadline(new) or self._cut_off(new) < math.inf)
        ):
            self.due.mark(new.uid)
        elif old is not None and (old.deleting or old.own_limit):
            self.due.forget(old.uid)


def _lacks_deadline(pod: Pod) -> bool:
    limit = pod.ours.time_limit
    return limit is not None and (pod.deadline is None or limit < pod.deadline)
