"""The commitments whose holders are waiting requests.

A reservation is tentative until it has turned other work away. A tentative one has no deadline and
gives its holder no precedence, so among pods of one size the queues' order stays exact.
"""

import math
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from reconciler.model.resources import Resources, excess, split_model
from reconciler.state.backlog import Ask, Duration, Owner, Promise
from reconciler.state.commitments import Commitment, CommitmentTable, Purpose
from reconciler.state.contention import Contention


class ReadyNodes(NamedTuple):
    """The reserved nodes that are ready for a gang's members, while it waits for the others."""

    nodes: frozenset[str]
    resource: str  # of which the gang takes the largest share of the cluster
    fragment: int  # a pod that asks for no more of that would break up a member's place


class Reservation(Commitment[Ask], frozen=True, eq=False):
    """A commitment for a waiting request.

    Its start and its end are the latest possible: the holder starts as soon as it fits.
    """

    proven: bool = False
    strict: bool = False
    firm: bool = False
    expires: float | None = None
    first: bool = False  # no reservation ahead of it competes with it
    for_new_nodes: bool = False  # its gang is too big for the cluster as it is
    unestimated: bool = True  # nothing is known of the end of some work that it waits for
    borrowers: Sequence[Hashable] = ()  # the part of that work that is evicted when it is ready
    gathered: ReadyNodes | None = None  # only if it is first, and lends on estimates
    awaited_since: float = 0  # when the oldest of that work started
    turn: float = 0  # until when smaller work may still go first, in a responsive queue
    covered: Resources | None = None  # to a later preemptor: the quota that leaving pods give back

    @property
    def charge(self) -> Resources:
        whole = super().charge
        return excess(whole, self.covered) if self.covered else whole

    @property
    def ask(self) -> Ask:
        return self.holder

    @property
    def promised(self) -> bool:
        return self.proven and self.holder.promise is not Promise.NONE

    @property
    def models(self) -> set[str]:
        return {split_model(name)[1] for name in self.by_model}

    @property
    def is_sure(self) -> bool:
        """Whether time limits or its victims are bound to free what it still lacks."""
        return self.promised or self.purpose is Purpose.PREEMPTION

    @property
    def keeps_together(self) -> bool:
        """Whether it is bound to one domain or model, and so cannot trade just any node."""
        return bool(self.by_model or (self.ask.layout and self.ask.layout.colocations))

    @property
    def rests_on_estimates(self) -> bool:
        """Whether estimates give it a start, or did until it stopped trusting them."""
        return not self.proven and (self.start is not None or not self.unestimated)

    def last_backfill(self, duration: Duration) -> float:
        """Work passes a proven start on an estimate only if its limit ends by the holder's turn."""
        last = Commitment.last_backfill(self, duration)
        if self.strict or not self.proven:
            return last
        return min(last, max(self.start or 0, self.turn) - (duration.limit or math.inf))


def contention_of(reservations: Collection[Reservation]) -> Contention:
    quotas = frozenset(quota for each in reservations for quota in each.quotas)
    nodes = frozenset(node for each in reservations for node in each.capacities)
    if any(each.for_new_nodes for each in reservations):
        return Contention(True, quotas)
    return Contention(bool(nodes), quotas, nodes)


class Reservations(CommitmentTable[Owner, Reservation]): ...
