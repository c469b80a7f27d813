"""Keeps the run times that estimates come from in a ConfigMap, for replicas that start later."""

from reconciler.controllers.keeper import Keeper
from reconciler.model.records import RunTimeHistory
from reconciler.state.cache import Cache

_SOON_SECONDS = 5.0


class RunTimeKeeper(Keeper):
    name, subject, apart_seconds = "run times", "run-times", 60.0

    def __init__(self, cache: Cache, namespace: str) -> None:
        super().__init__(cache.tuning.scheduler_name, namespace)
        self._cache = cache
        cache.run_times.learned.subscribe(lambda: self.write_soon(cache.now + _SOON_SECONDS))

    def restore(self, text: str) -> None:
        self._cache.run_times.restore(RunTimeHistory.model_validate_json(text))

    def text(self) -> str:
        return self._cache.run_times.history.text
