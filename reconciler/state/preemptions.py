"""Victims that have been chosen."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.model import events
from reconciler.model.pod import Pod
from reconciler.model.records import MoveRecord, Preempting
from reconciler.state.backlog import Ask
from reconciler.state.commitments import CapacityByNode
from reconciler.state.jobs.job import Job

PREEMPTED = events.PREEMPTED.reason
STALLED = events.STALLED.reason
CLEARED = events.CLEARED.reason
MOVED = events.MOVED.reason


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Preemption:
    """The victims that have been chosen for one preemptor, and the capacity that they free."""

    victims: list[list[str]]  # UIDs, in groups that go whole
    record: Preempting  # as many of them as fit in an annotation
    cause: Callable[[str], str]  # for the victims' events, given their namespace
    planned: float
    ask: Ask | None = None  # the preemptor, if there is one
    lead: Pod | None = None  # its pod that carries the record
    capacities: CapacityByNode = field(default_factory=dict)  # to keep for the preemptor
    overdue: Set[str] = frozenset()  # the victims that disruption budgets no longer protect
    reason: str = PREEMPTED  # of the victims' events, and in their jobs' stories
    moves: Mapping[Job, MoveRecord] = field(default_factory=dict)  # if that is MOVED


class Underway(NamedTuple):
    """What a new plan must know of the earlier ones."""

    condemned: Sequence[Pod] = ()  # victims that have not been evicted yet
    spared: Mapping[str, float] = {}  # by UID: until when a refused eviction is not tried again
    guarded: Mapping[str, float] = {}  # the same, where it was a disruption budget that refused
    blocked_since: Mapping[str, float] = {}  # by leaf queue: since when budgets delay its reclaims
