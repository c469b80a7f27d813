"""What the search for moves can answer: a plan, or why there is none."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from reconciler.model.pod import Occupant
from reconciler.model.records import HeldSlot
from reconciler.scheduler.preemption.victims import VictimGroup
from reconciler.state.backlog import Ask
from reconciler.state.commitments import CapacityByNode


class Relocation(NamedTuple):
    """Running pods that go together, and where their replacements are to run."""

    group: VictimGroup
    slots: dict[str, HeldSlot]  # by the UID of the pod that goes
    examples: list[Occupant]  # one of each shape
    limit: float | None  # for how long the replacements can keep that capacity


@dataclass(frozen=True, slots=True)
class Move:
    """A plan to keep capacity for the request and for each group, and to requeue the groups."""

    ask: Ask  # on the model that it is to get
    relocations: list[Relocation]  # none, if an earlier plan's pods are all leaving
    capacities: CapacityByNode


class Hindrance(Enum):
    """Why nothing is moved for a request, from the most hopeful cause to the least."""

    STARTS_SOON = "it is expected to start within 10 minutes as it is"
    NO_PLAN = "the jobs in its way may not be moved, or have nowhere to go"
    TOO_LITTLE_FREE = "the free capacity that it may use would be too little even in one place"
    FITS_NO_NODE = "no node would hold it even if it were empty"
    OVER_QUOTA = "it lacks quota, which a move does not free"
    NEVER_PREEMPTS = "its preemptionPolicy is Never"
    PAUSED = "an operator has paused evictions"

    @property
    def is_beyond_moves(self) -> bool:
        """Whether no placement of the running jobs would let the request start."""
        return self in (Hindrance.TOO_LITTLE_FREE, Hindrance.OVER_QUOTA, Hindrance.FITS_NO_NODE)


@dataclass(frozen=True, slots=True)
class NoMove:
    hindrance: Hindrance
    stands_until: float = math.inf  # when time alone may change that
