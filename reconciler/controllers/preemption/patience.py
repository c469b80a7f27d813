"""Since when disruption budgets have delayed each queue's reclaims.

A clock belongs to the queue that waits, so nothing that a borrower replaces can restart it. It is
kept in a ConfigMap, where a successor finds it and no tenant can write it.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from pydantic import Field, ValidationError

from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError, Refused, is_outdated
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.records import Record, Time

_KEY = "reclaims.json"
_LAPSE_SECONDS = 60.0  # longer than a queue's next request takes to be filed and searched for
_RETRY_SECONDS = 2.0
_MOST_STORED = 400  # of the longest paths, so many fit in a ConfigMap


class Reclaims(Record):
    blocked_since: dict[str, Time] = Field(default_factory=dict)  # by the path of a leaf queue


class Patience(Controller[str]):
    """Every replica reads the ConfigMap, and only the leader runs the clocks and this loop."""

    name = "patience"

    def __init__(self, scheduler_name: str, namespace: str) -> None:
        super().__init__()
        self.since: dict[str, float] = {}
        self._scheduler, self._namespace = scheduler_name, namespace
        self._store_name = f"{scheduler_name}-reclaims"
        self._stored, self._exists = Reclaims(), False
        self._renewed: dict[str, float] = {}
        self._warned: dict[str, set[str]] = {}

    def put(self, config_map: Json) -> None:
        if config_map["metadata"]["name"] == self._store_name:
            text, self._exists = (config_map.get("data") or {}).get(_KEY), True
            with suppress(ValidationError):  # the clocks then start again
                self._stored = Reclaims.model_validate_json(text or "{}")

    def drop(self, name: str) -> None:
        if name == self._store_name:
            self._exists = False
            if self.since:
                self.due.mark(name)

    def begin_term(self, now: float) -> None:
        self.since = {path: min(time, now) for path, time in self._stored.blocked_since.items()}
        self._renewed, self._warned = dict.fromkeys(self.since, now), {}

    def run(self, path: str, guarded: Iterable[Pod], now: float) -> list[Pod]:
        """Start the queue's clock, unless it runs. Returns the pods that have had no warning."""
        self._renewed[path] = now
        if path not in self.since:
            self.since[path] = now
            self.due.mark(self._store_name)
        warned = self._warned.setdefault(path, set())
        unwarned = [pod for pod in guarded if pod.uid not in warned]
        warned.update(pod.uid for pod in unwarned)
        return unwarned

    def review(self, reclaiming: Iterable[str], now: float) -> None:
        """Stop the clocks of the queues that have not been among these for a while."""
        self._renewed.update((path, now) for path in reclaiming if path in self.since)
        for path in [path for path, at in self._renewed.items() if now >= at + _LAPSE_SECONDS]:
            del self.since[path], self._renewed[path]
            self._warned.pop(path, None)
            self.due.mark(self._store_name)

    def reconcile(self, key: str, now: float) -> Sequence[Request]:
        record = Reclaims(blocked_since=dict(islice(self.since.items(), _MOST_STORED)))
        meta = {"name": key, "labels": {keys.INSTANCE: self._scheduler}}
        body = {"metadata": meta, "data": {_KEY: record.text}}
        if self._exists:
            return [Request("replace", CONFIG_MAPS, self._namespace, key, body)]
        return [Request("create", CONFIG_MAPS, self._namespace, None, body)]

    def answered(self, key: str, write: Request, error: ApiError | None, now: float) -> None:
        if error is None or is_outdated(error):
            self._exists = not (isinstance(error, Refused) and error.code == 404)
        if error is not None:
            self.due.mark_at(key, now + _RETRY_SECONDS)
