"""What preemption can answer: a plan, or why there is none. `explain.py` has the words."""

from dataclasses import dataclass

from reconciler.model.pod import Pod
from reconciler.scheduler.preemption.victims import Protected, VictimGroup
from reconciler.state.backlog import Ask
from reconciler.state.commitments import AnyCommitment, CapacityByNode


@dataclass(frozen=True, slots=True)
class Preempt:
    ask: Ask  # on the model that it is to get
    victims: list[VictimGroup]  # none, if all that it waits for are terminating already
    capacities: CapacityByNode
    overdue: frozenset[str]  # the UIDs of the victims that disruption budgets no longer protect


@dataclass(frozen=True, slots=True)
class SwitchedOff:
    cause: str


@dataclass(frozen=True, slots=True)
class NeverPreempts:
    """Its preemptionPolicy is Never."""


@dataclass(frozen=True, slots=True)
class Unguaranteed:
    queue: str


@dataclass(frozen=True, slots=True)
class OverLimit:
    quota: str


@dataclass(frozen=True, slots=True)
class PastGuarantee:
    queue: str
    resource: str
    used: int
    asked: int
    guaranteed: int


@dataclass(frozen=True, slots=True)
class Delayed:
    until: float


@dataclass(frozen=True, slots=True)
class Busy:
    preemptions: int


@dataclass(frozen=True, slots=True)
class NeedsNoVictim:
    """It fits what is free or about to be, and gets that in its turn."""


@dataclass(frozen=True, slots=True)
class NoVictims:
    candidates: int
    protected: frozenset[Protected]


@dataclass(frozen=True, slots=True)
class BudgetDelay:
    """A reclaim would work, but for disruption budgets whose patience has not run out."""

    guarded: list[Pod]
    until: float  # when the last of them may go
    review_at: float  # when the first patience runs out, which may allow another plan


@dataclass(frozen=True, slots=True)
class BehindMoves:
    """A reclaim would work, but for what moves hold for borrowers."""

    commitments: list[AnyCommitment]


Ineligible = SwitchedOff | NeverPreempts | Unguaranteed
Refusal = (
    Ineligible
    | OverLimit
    | PastGuarantee
    | Delayed
    | Busy
    | NeedsNoVictim
    | NoVictims
    | BudgetDelay
    | BehindMoves
)
