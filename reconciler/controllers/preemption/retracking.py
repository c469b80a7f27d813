"""Gives the Job controller's finalizer back to a pod that lost it, and was then not evicted."""

from collections.abc import Callable, Sequence

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.preemption.steps import Tracking
from reconciler.kube.errors import ApiError
from reconciler.model.pod import Pod
from reconciler.state.leader import LeaderState

_RECHECK_SECONDS = 1.0
_TAKEOVER_SECONDS = 5.0  # in which a new leader plans its predecessor's preemptions again


class Retracker(Controller[str]):
    """A key is a pod's UID. Without the finalizer its success would not count."""

    name, lane = "retracking", Lane.FEW

    def __init__(self, state: LeaderState, is_to_go: Callable[[str], bool]) -> None:
        super().__init__()
        self._cache, self._is_to_go = state.cache, is_to_go
        state.cache.changes.pod.subscribe(self._pod_changed)
        for pod in state.cache.pods.values():
            if pod.work and pod.work.untracked:
                self.due.mark_at(pod.uid, state.cache.now + _TAKEOVER_SECONDS)

    def reconcile(self, key: str, now: float) -> Sequence[Tracking]:
        pod = self._cache.pods.get(key)
        if pod is None or not (pod.live and pod.ours.untracked):
            return ()
        self.due.mark_at(key, now + _RECHECK_SECONDS)
        return () if self._is_to_go(key) else [Tracking(pod, on=True)]

    def answered(self, key: str, write: Tracking, error: ApiError | None, now: float) -> None:
        """Whatever the answer, the pod is looked at again."""

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and new.live and new.ours.untracked:
            self.due.mark_at(new.uid, self._cache.now + _RECHECK_SECONDS)
