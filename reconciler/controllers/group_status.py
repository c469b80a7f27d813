"""The pod group controller: keeps each PodGroup's status as its operators read it."""

from collections import Counter
from collections.abc import Sequence

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError, is_final
from reconciler.kube.kinds import Kind
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.sources.base import PodGroupCounts, Ref
from reconciler.model.sources.catalog import APIS
from reconciler.state.leader import LeaderState

_GATHER_SECONDS = 1.0  # so that a gang's start costs one write, not one for each pod
_RETRY_SECONDS, _REFUSED_SECONDS = 2.0, 60.0


class GroupStatusController(Controller[Ref]):
    name, lane = "pod groups", Lane.PACED

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state, self._sources = state, state.cache.sources
        self._written: dict[Ref, str] = {}  # the version that our last write has replaced
        state.cache.changes.source.subscribe(self._enqueue)
        state.reports.changed.subscribe(lambda uid, not_before: self._wait_changed(uid))
        for ref in self._sources.objects:
            self._enqueue(ref)

    def reconcile(self, key: Ref, now: float) -> Sequence[Request]:
        cache, api, group = self._state.cache, APIS[key.kind], self._sources.objects.get(key)
        if group is None:
            self._written.pop(key, None)
            return ()
        pods = [cache.pods[uid] for uid in self._sources.referrers.get(key, ())]
        is_ours = pods or api.scheduler in cache.tuning.scheduler_names
        if api.status is None or not is_ours or self._written.get(key) == group.version:
            return ()
        status = api.status(group, self._tally(pods), format_time(now))
        if all((group.status.get(name) or None) == (new or None) for name, new in status.items()):
            return ()
        kind = Kind(group.api_version, api.kind, api.plural)
        body = {"metadata": {"resourceVersion": group.version}, "status": status}
        return [Request("merge", kind, key.namespace, key.name, body, api.status_subresource)]

    def answered(self, key: Ref, write: Request, error: ApiError | None, now: float) -> None:
        if error is None:
            self._written[key] = write.body["metadata"]["resourceVersion"]
        else:
            self.work_queue.enqueue_at(
                key, now + (_REFUSED_SECONDS if is_final(error) else _RETRY_SECONDS)
            )

    def _tally(self, pods: list[Pod]) -> PodGroupCounts:
        phases = Counter(pod.phase for pod in pods)
        pending = [pod for pod in pods if pod.pending]
        waits = filter(None, (self._state.reports.waits.get(pod.uid) for pod in pending))
        return PodGroupCounts(
            pending=len(pending),
            bound=sum(pod.live and pod.node is not None for pod in pods),
            running=phases["Running"],
            succeeded=phases["Succeeded"],
            failed=phases["Failed"],
            why=next((wait.headline for wait in waits if wait.warning), None),
        )

    def _enqueue(self, ref: Ref) -> None:
        if ref.kind in APIS and APIS[ref.kind].status:
            group = self._sources.objects.get(ref)
            pause = _GATHER_SECONDS if group and group.status else 0  # an operator may be waiting
            self.work_queue.enqueue_at(ref, self._state.cache.now + pause)

    def _wait_changed(self, uid: str) -> None:
        for ref in self._sources.refs_of(uid):
            self._enqueue(ref)
