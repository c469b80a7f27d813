"""A base for loops that keep one text in a ConfigMap of their own, for the next leader."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError, Refused, is_outdated
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.model import keys
from reconciler.model.json import Json


def store(instance: str, namespace: str, name: str, content: Json, old: Json | None) -> Request:
    """Return the write that gives one of the scheduler's ConfigMaps this content.

    `old` is its metadata, or None if it does not exist. If that has a resourceVersion, only that
    version is replaced.
    """
    meta: Json = {"name": name, "labels": {keys.INSTANCE: instance}}
    if old is None:
        return Request("create", CONFIG_MAPS, namespace, None, {"metadata": meta, **content})
    if version := old.get("resourceVersion"):
        meta["resourceVersion"] = version
    return Request("replace", CONFIG_MAPS, namespace, name, {"metadata": meta, **content})


class Keeper(Controller[str]):
    """Stores one text in a ConfigMap. Every replica reads it, and only the leader writes."""

    subject: str  # ends the ConfigMap's name, and names its one key
    apart_seconds = 0.0  # between writes
    retry_seconds = 0.0  # from a write that has failed

    def __init__(self, scheduler_name: str, namespace: str) -> None:
        super().__init__()
        self._instance, self._namespace = scheduler_name, namespace
        self._store_name, self._key = f"{scheduler_name}-{self.subject}", f"{self.subject}.json"
        self._exists, self._not_before = False, 0.0

    @abstractmethod
    def restore(self, text: str) -> None:
        """Load the stored text. If this raises ValidationError, the text counts as lost."""

    @abstractmethod
    def text(self) -> str:
        """Return what is to be stored."""

    def write_soon(self, at: float = 0) -> None:
        self.work_queue.enqueue_at(self._store_name, max(at, self._not_before))

    def put(self, config_map: Json) -> None:
        if config_map["metadata"]["name"] == self._store_name:
            self._exists = True
            with suppress(ValidationError):
                self.restore((config_map.get("data") or {}).get(self._key) or "{}")

    def drop(self, name: str) -> None:
        if name == self._store_name:
            self._exists = False

    def reconcile(self, key: str, now: float) -> Sequence[Request]:
        self._not_before = now + self.apart_seconds
        content = {"data": {self._key: self.text()}}
        return [store(self._instance, self._namespace, key, content, {} if self._exists else None)]

    def answered(self, key: str, write: Request, error: ApiError | None, now: float) -> None:
        if error is None or is_outdated(error):
            self._exists = not (isinstance(error, Refused) and error.code == 404)
        if error is not None:
            self.write_soon(now + self.retry_seconds)
