"""The deadline controller: has time limits enforced, and notes pods that outstay their grace."""

from collections.abc import Sequence

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError, is_final
from reconciler.kube.kinds import PODS
from reconciler.model.pod import Pod
from reconciler.model.time_limit import format_duration
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice

_STOPPING_SECONDS = 2.0  # that a kubelet may take to report a pod's end after its grace period
_RETRY_SECONDS = 2.0
_REFUSED_SECONDS = 60.0


class DeadlineController(Controller[str]):
    """A key is the UID of one of our bound pods."""

    name, lane = "deadlines", Lane.FEW

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state = state
        state.cache.changes.pod.subscribe(self._pod_changed)
        for pod in state.cache.pods.values():
            if pod.work and (pod.deleting or pod.work.time_limit):
                self._pod_changed(None, pod)

    def reconcile(self, key: str, now: float) -> Sequence[Request]:
        cache = self._state.cache
        if (pod := cache.pods.get(key)) is None or pod.terminal:
            return ()
        if pod.gone_by is not None and now < pod.gone_by + _STOPPING_SECONDS:
            self.due.mark_at(key, pod.gone_by + _STOPPING_SECONDS)
        elif pod.gone_by is not None:
            cache.write_off(pod)
        elif _lacks_deadline(pod):
            body = {
                "metadata": {"uid": key},
                "spec": {"activeDeadlineSeconds": pod.ours.time_limit},
            }
            return [Request("patch", PODS, pod.namespace, pod.name, body)]
        return ()

    def answered(self, key: str, write: Request, error: ApiError | None, now: float) -> None:
        if error is None or (pod := self._state.cache.pods.get(key)) is None:
            return
        self.due.mark_at(key, now + (_REFUSED_SECONDS if is_final(error) else _RETRY_SECONDS))
        if is_final(error):
            limit = format_duration(pod.ours.time_limit or 0)
            note = f"Its time limit of {limit} is not enforced, as activeDeadlineSeconds: {error}"
            self._state.reports.notify(Notice(pod, "TimeLimit", "NotEnforced", note, True), now)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (guess := old.ours.expected_seconds) and old.live and not (new and new.live):
            ran = self._state.cache.now - (old.started or old.ours.bound_at or 0)
            self._state.observe("guess error", abs(ran - guess))
        if new is not None and new.node and (new.deleting or _lacks_deadline(new)):
            self.due.mark(new.uid)
        elif old is not None and old.deleting:
            self.due.forget(old.uid)


def _lacks_deadline(pod: Pod) -> bool:
    limit = pod.ours.time_limit
    return limit is not None and (pod.deadline is None or limit < pod.deadline)
