"""The jobs that an operator has moved to the front, from a ConfigMap that no tenant can write.

An entry lists the UIDs of the job's waiting pods, so that no later pod can borrow it. The latest
entry goes first. It passes priorities and reservations, promised or not, but no limit and no hold.
"""

from collections.abc import Sequence

import structlog

from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.records import MAX_TOP_JOBS, Topped, read_record
from reconciler.state.replica import Replica

log = structlog.get_logger()

_SOON_SECONDS = 2.0  # also lets the watch show pods that are newer than their entry
_RETRY_SECONDS = 30.0


class TopKeeper(Controller[str]):
    """Prunes the ConfigMap on the leader. Every replica reads it."""

    name = "top"

    def __init__(self, replica: Replica, namespace: str) -> None:
        super().__init__()
        self._replica, self._cache, self._namespace = replica, replica.cache, namespace
        self._store_name = f"{replica.cache.tuning.scheduler_name}-top"
        self._store: Json = {}
        self._entries: dict[str, Topped] = {}

    def begin_term(self) -> None:
        self._cache.changes.pod.subscribe(self._pod_changed)
        self._enqueue()

    def put(self, config_map: Json) -> None:
        if config_map["metadata"]["name"] == self._store_name:
            self._read(config_map)

    def drop(self, name: str) -> None:
        if name == self._store_name:
            self._read({})

    def reconcile(self, key: str, now: float) -> Sequence[Request]:
        data, pods = self._store.get("data") or {}, self._cache.pods
        kept = {
            name: data[name]
            for name, entry in self._entries.items()
            if any(uid in pods and pods[uid].pending for uid in entry.pods)
        }
        if len(kept) == len(data):
            return ()
        if ignored := sorted(data.keys() - self._entries.keys()):
            cause = f"they are unreadable, or past the newest {MAX_TOP_JOBS}"
            log.warning("entries removed", config_map=key, keys=ignored[:10], cause=cause)
        return [Request("replace", CONFIG_MAPS, self._namespace, key, self._store | {"data": kept})]

    def answered(self, key: str, write: Request, error: ApiError | None, now: float) -> None:
        if error is not None:
            self.work_queue.enqueue_at(key, now + _RETRY_SECONDS)

    def _read(self, config_map: Json) -> None:
        texts = (config_map.get("data") or {}).items()
        read = [(name, entry) for name, text in texts if (entry := read_record(Topped, text))]
        read.sort(key=lambda pair: (pair[1].at, pair[0]))
        self._store, self._entries = config_map, dict(read[-MAX_TOP_JOBS:])
        apps, state = self._cache.apps, self._replica.leading
        topped = {uid: entry.at for entry in self._entries.values() for uid in entry.pods}
        changed, apps.topped = topped.items() ^ apps.topped.items(), topped
        for uid, _ in sorted(changed):
            if state is not None and (app := apps.of_pod.get(uid)):
                state.backlog.outdate(uid)
                state.backlog.outdate(app)
        self._enqueue()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.uid in self._cache.apps.topped and not (new and new.pending):
            self._enqueue()

    def _enqueue(self) -> None:
        if self._store.get("data"):
            self.work_queue.enqueue_at(self._store_name, self._cache.now + _SOON_SECONDS)
