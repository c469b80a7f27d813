"""Keeps the requests for nodes, and what they have taught, in a ConfigMap for the next leader."""

from reconciler.controllers.keeper import Keeper
from reconciler.model.scale_up import ScaleUps


class ScaleUpKeeper(Keeper):
    name, subject, apart_seconds = "scale-up records", "scale-up", 2.0

    def __init__(self, scheduler_name: str, namespace: str) -> None:
        super().__init__(scheduler_name, namespace)
        self.stored = self._wanted = ScaleUps()

    def restore(self, text: str) -> None:
        self.stored = ScaleUps.model_validate_json(text)

    def text(self) -> str:
        return self._wanted.text

    def begin_term(self) -> None:
        self._wanted = self.stored
        self.work_queue.forget(self._store_name)

    def keep(self, record: ScaleUps) -> None:
        if record != self._wanted:
            self._wanted = record
            self.write_soon()
