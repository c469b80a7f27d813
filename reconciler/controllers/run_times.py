"""Keeps the run times that guesses come from in a ConfigMap, for replicas that start later."""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.records import RunTimeHistory
from reconciler.state.cache import Cache

_KEY = "run-times.json"
_SOON_SECONDS = 5.0
_APART_SECONDS = 60.0


class RunTimeKeeper(Controller[str]):
    """Every replica reads the ConfigMap, and only the leader runs this loop."""

    name, lane = "run times", Lane.SERIAL

    def __init__(self, cache: Cache, namespace: str) -> None:
        super().__init__()
        self._cache, self._namespace = cache, namespace
        self._store_name = f"{cache.tuning.scheduler_name}-run-times"
        self._exists, self._not_before = False, 0.0
        cache.run_times.learned.subscribe(self._mark)

    def put(self, config_map: Json) -> None:
        if config_map["metadata"]["name"] == self._store_name:
            text, self._exists = (config_map.get("data") or {}).get(_KEY), True
            with suppress(ValidationError):  # guesses are then learned afresh
                self._cache.run_times.restore(RunTimeHistory.model_validate_json(text or "{}"))

    def drop(self, name: str) -> None:
        if name == self._store_name:
            self._exists = False

    def reconcile(self, key: str, now: float) -> Sequence[Request]:
        self._not_before = now + _APART_SECONDS
        meta = {"name": key, "labels": {keys.INSTANCE: self._cache.tuning.scheduler_name}}
        body = {"metadata": meta, "data": {_KEY: self._cache.run_times.history.text}}
        if self._exists:
            return [Request("replace", CONFIG_MAPS, self._namespace, key, body)]
        return [Request("create", CONFIG_MAPS, self._namespace, None, body)]

    def answered(self, key: str, write: Request, error: ApiError | None, now: float) -> None:
        if error is None or (isinstance(error, Refused) and error.code in (404, 409)):
            self._exists = not (isinstance(error, Refused) and error.code == 404)
        if error is not None:
            self._mark()

    def _mark(self) -> None:
        self.due.mark_at(self._store_name, max(self._cache.now + _SOON_SECONDS, self._not_before))
