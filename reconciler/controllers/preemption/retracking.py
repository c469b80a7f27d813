"""Gives the Job controller's finalizer back to a pod that lost it, and was then not evicted.

If a leader dies between untracking a pod and evicting it, and the pod succeeds before the next
leader has given the finalizer back, its work runs again.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.preemption.recording import RECHECK_SECONDS, TAKEOVER_SECONDS
from reconciler.controllers.preemption.steps import Tracking
from reconciler.kube.errors import ApiError
from reconciler.model.pod import Pod
from reconciler.policy.backoff import backoff
from reconciler.state.leader import LeaderState


class Retracker(Controller[str]):
    """Restores the finalizer, without which a pod's success would not count. A key is a UID."""

    name, lane = "retracking", Lane.FEW

    def __init__(self, state: LeaderState, is_to_go: Callable[[str], bool]) -> None:
        super().__init__()
        self._cache, self._is_to_go = state.cache, is_to_go
        self._tries: Counter[str] = Counter()
        state.cache.changes.pod.subscribe(self._pod_changed)
        for pod in state.cache.pods.values():
            if pod.work and pod.work.untracked:
                self.work_queue.enqueue_at(pod.uid, state.cache.now + TAKEOVER_SECONDS)

    def reconcile(self, key: str, now: float) -> Sequence[Tracking]:
        pod = self._cache.pods.get(key)
        if pod is None or not _lacks_its_finalizer(pod):
            del self._tries[key]
            return ()
        if self._is_to_go(key):
            self.work_queue.enqueue_at(key, now + RECHECK_SECONDS)
            return ()
        self._tries[key] += 1
        self.work_queue.enqueue_at(
            key, now + backoff(self._tries[key], RECHECK_SECONDS, longest=60)
        )
        return [Tracking(pod, on=True)]

    def answered(self, key: str, write: Tracking, error: ApiError | None, now: float) -> None:
        """Do nothing: whatever the answer, the pod is looked at again."""

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and _lacks_its_finalizer(new):
            self.work_queue.enqueue_at(new.uid, self._cache.now + RECHECK_SECONDS)


def _lacks_its_finalizer(pod: Pod) -> bool:
    """Return whether a Job's live pod has our `untracked` annotation.

    Anyone can write that, and only a Job's controller would remove the finalizer again.
    """
    return pod.ours.untracked and pod.live and pod.owner is not None and pod.owner.kind == "Job"
