"""Victims that have been chosen."""

from dataclasses import dataclass, field

from reconciler.model.pod import Pod
from reconciler.model.records import Preempting
from reconciler.state.reservations import Rooms


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Preemption:
    record: Preempting
    cause: str  # for the victims' events
    planned: float
    lead: Pod | None = None  # carries the record; None when a queue's max is enforced
    rooms: Rooms = field(default_factory=dict)  # to hold for the preemptor
