"""Victims that have been chosen, until they are evicted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from reconciler.model.pod import Pod
from reconciler.model.records import Preempting
from reconciler.state.agenda import Agenda
from reconciler.state.applications import Application


@dataclass(slots=True, eq=False)
class Preemption:
    record: Preempting
    cause: str  # for the victims' events
    planned: float
    lead: Pod | None = None  # carries the record; None when a queue's max is enforced
    wanted: bool = True  # once not, only the gangs that it has begun to evict are finished
    rehearsed: set[str] = field(default_factory=set)  # a dry run has passed
    evicted: set[str] = field(default_factory=set)
    failures: int = 0
    retry_at: float = 0


class Preemptions:
    def __init__(self) -> None:
        self.due: Agenda[Preemption] = Agenda()  # the preemption loop's
        self.unfinished: dict[Preemption, None] = {}  # have victims that are not terminating yet
        self.spared: dict[str, float] = {}  # pods whose eviction was refused, and until when
        self.victim_apps: WeakKeyDictionary[Application, float] = WeakKeyDictionary()  # and when
        self.over_max_since: dict[str, float] = {}  # by queue
        self._by_owner: dict[str | Application, Preemption] = {}

    def __len__(self) -> int:
        return len(self._by_owner)

    def __iter__(self) -> Iterator[Preemption]:
        return iter(self._by_owner.values())

    def of(self, owner: str | Application) -> Preemption | None:
        return self._by_owner.get(owner)

    def begin(self, preemption: Preemption, owner: str | Application | None = None) -> None:
        if owner is not None:
            self.end(owner)
            self._by_owner[owner] = preemption
        self.unfinished[preemption] = None
        self.due.mark(preemption)

    def end(self, owner: str | Application) -> None:
        if (preemption := self._by_owner.pop(owner, None)) is not None:
            preemption.wanted = False
            self.due.mark(preemption)
