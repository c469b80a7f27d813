"""Keeps the requests for nodes, and what they have taught, in a ConfigMap for the next leader."""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.scale_up import ScaleUps

_KEY = "scale-up.json"
_APART_SECONDS = 2.0


class ScaleUpKeeper(Controller[str]):
    """Every replica reads the ConfigMap, and only the leader runs this loop."""

    name = "scale-up records"

    def __init__(self, scheduler_name: str, namespace: str) -> None:
        super().__init__()
        self.stored = self._wanted = ScaleUps()
        self._instance, self._namespace = scheduler_name, namespace
        self._store_name = f"{scheduler_name}-scale-up"
        self._exists, self._not_before = False, 0.0

    def put(self, config_map: Json) -> None:
        if config_map["metadata"]["name"] == self._store_name:
            text, self._exists = (config_map.get("data") or {}).get(_KEY), True
            with suppress(ValidationError):  # the clocks then start again
                self.stored = ScaleUps.model_validate_json(text or "{}")

    def drop(self, name: str) -> None:
        if name == self._store_name:
            self._exists = False

    def begin_term(self) -> None:
        self._wanted = self.stored
        self.due.forget(self._store_name)

    def keep(self, record: ScaleUps) -> None:
        if record != self._wanted:
            self._wanted = record
            self.due.mark_at(self._store_name, self._not_before)

    def reconcile(self, key: str, now: float) -> Sequence[Request]:
        self._not_before = now + _APART_SECONDS
        meta = {"name": key, "labels": {keys.INSTANCE: self._instance}}
        body = {"metadata": meta, "data": {_KEY: self._wanted.text}}
        if self._exists:
            return [Request("replace", CONFIG_MAPS, self._namespace, key, body)]
        return [Request("create", CONFIG_MAPS, self._namespace, None, body)]

    def answered(self, key: str, write: Request, error: ApiError | None, now: float) -> None:
        if error is None or (isinstance(error, Refused) and error.code in (404, 409)):
            self._exists = not (isinstance(error, Refused) and error.code == 404)
        if error is not None:
            self.due.mark_at(key, self._not_before)
