"""Letting other controllers go first, unless they have stalled."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from reconciler.controllers.agenda import Agenda
from reconciler.state.signals import Signal

PATIENCE_SECONDS = 2.0  # a loop that has keys due, and takes none for this long, has stalled


class Deference:
    def __init__(self, agendas: Sequence[Agenda[Any]]) -> None:
        self.until: float | None = None  # set while it waits
        self.ended: Signal[[]] = Signal()  # it may have
        self._agendas = agendas
        self._seen: dict[Agenda[Any], tuple[int, float]] = {}  # keys taken, and since when
        for agenda in agendas:
            agenda.drained.subscribe(partial(self._drained, agenda))

    def must_wait(self, now: float) -> bool:
        self.until = None
        for agenda in filter(None, self._agendas):
            taken, since = self._seen.get(agenda, (-1, now))
            if taken != agenda.taken:
                _, since = self._seen[agenda] = agenda.taken, now
            if now < since + PATIENCE_SECONDS:
                self.until = min(self.until or float("inf"), since + PATIENCE_SECONDS)
        return self.until is not None

    def _drained(self, agenda: Agenda[Any]) -> None:
        if self._seen.pop(agenda, None) is not None:
            self.ended.emit()
