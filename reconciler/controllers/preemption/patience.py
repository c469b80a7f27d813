"""Since when disruption budgets have delayed each queue's reclaims.

A clock belongs to the queue that waits, so nothing that a borrower replaces can restart it. It is
kept in a ConfigMap, where a successor finds it and no tenant can write it.

Work that already waits shares its queue's clock. Work that comes later counts from the end of its
own `preemption.delay`.
"""

from collections.abc import Iterable
from itertools import islice

from pydantic import Field

from reconciler.controllers.keeper import Keeper
from reconciler.model.pod import Pod
from reconciler.model.records import Record, Time

_LAPSE_SECONDS = 60.0  # longer than a queue's next request takes to be filed and searched for
_MOST_STORED = 400  # of the longest paths, so many fit in a ConfigMap


class Reclaims(Record):
    """The clocks of `preemption.budget-patience`.

    It is `reclaims.json` in the ConfigMap `NAME-reclaims`. If it is lost, the clocks start again.
    Since format 3.
    """

    blocked_since: dict[str, Time] = Field(default_factory=dict)
    """By the path of a leaf queue: since when disruption budgets have delayed its reclaims."""


class Patience(Keeper):
    """The queues' clocks, which only the leader runs. If unreadable, they start again."""

    name, subject, retry_seconds = "patience", "reclaims", 2.0

    def __init__(self, scheduler_name: str, namespace: str) -> None:
        super().__init__(scheduler_name, namespace)
        self.since: dict[str, float] = {}
        self._stored = Reclaims()
        self._renewed: dict[str, float] = {}
        self._warned: dict[str, set[str]] = {}

    def restore(self, text: str) -> None:
        self._stored = Reclaims.model_validate_json(text)

    def text(self) -> str:
        return Reclaims(blocked_since=dict(islice(self.since.items(), _MOST_STORED))).text

    def drop(self, name: str) -> None:
        super().drop(name)
        if name == self._store_name and self.since:
            self.work_queue.enqueue(name)

    def begin_term(self, now: float) -> None:
        self.since = {path: min(time, now) for path, time in self._stored.blocked_since.items()}
        self._renewed, self._warned = dict.fromkeys(self.since, now), {}

    def run(self, path: str, guarded: Iterable[Pod], now: float) -> list[Pod]:
        """Start the queue's clock, unless it runs. Returns the pods that have had no warning."""
        self._renewed[path] = now
        if path not in self.since:
            self.since[path] = now
            self.work_queue.enqueue(self._store_name)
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
            self.work_queue.enqueue(self._store_name)
