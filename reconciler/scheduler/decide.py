"""One scheduling decision, from top to bottom. It changes nothing: the controllers apply it.

The last three steps cost far more than the first, and have clocks. So each is taken only if the
caller asks for it: the scheduling loop asks for none, and the loops for moves, preemption and
reservations each for its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

from reconciler.scheduler import reservations, reserving
from reconciler.scheduler.moves.outcomes import Move, NoMove
from reconciler.scheduler.moves.plan import Mover, plan_move
from reconciler.scheduler.placement.plan import Plan
from reconciler.scheduler.preemption.outcomes import Preempt, Refusal
from reconciler.scheduler.preemption.plan import Preemptor, plan_preemption
from reconciler.scheduler.reservations import Passing
from reconciler.scheduler.verdict import Fits, NoCapacity, OverQuota, does_it_fit
from reconciler.state.backlog import Ask
from reconciler.state.commitments import AnyCommitment
from reconciler.state.leader import LeaderState
from reconciler.state.reservations import Reservation


class Assign(NamedTuple):
    """The decision to give each member its node now."""

    plan: Plan
    grounds: frozenset[Passing] = frozenset()  # on which it uses what is kept for others


class Wait(NamedTuple):
    """The decision to do nothing for the request. `reasons.in_words` makes its message."""

    reason: OverQuota | NoCapacity
    kept_ahead: Sequence[AnyCommitment] = ()  # what it had to leave alone
    no_move: NoMove | None = None
    no_preemption: Refusal | None = None
    no_reservation: reserving.NoReservation | None = None
    stands_until: float = float("inf")  # when time alone may change that


class Reserve(NamedTuple):
    """The decision to keep capacity or quota for the request as that comes free."""

    reservation: Reservation
    meanwhile: Wait


Decision = Assign | Move | Preempt | Reserve | Wait


def decide(
    state: LeaderState,
    ask: Ask,
    now: float,
    *,
    diagnose: bool = False,
    move: Mover | None = None,
    preempt: Preemptor | None = None,
    reserve: reserving.Terms | None = None,
) -> Decision:
    """Return what to do about one request: a pod, or all the missing members of a gang.

    Only with `diagnose` does a refusal say which domain or model is lacking, for `reasons.py`.
    """
    # 1. What is kept for work that goes before it, unless it has a ground to pass that?
    matters = reservations.may_be_in_the_way(state, ask)
    ahead = reservations.ahead_of(state, ask, now) if matters else []
    grounds = {each: reservations.passing(state, ask, each, now) for each in ahead}
    blocking = [each for each in ahead if not grounds[each]]

    # 2. Does it fit its limits and the nodes, in what that leaves?
    verdict = reservations.on_planned_nodes(state, ask, blocking) or does_it_fit(
        state.cache, ask, reservations.available(state.cache, ask, blocking), diagnose=diagnose
    )
    if isinstance(verdict, Fits):
        if len(blocking) == len(ahead):
            return Assign(verdict.plan)
        passed = reservations.in_the_way(state, ask, verdict.plan, ahead)
        return Assign(verdict.plan, frozenset(filter(None, map(grounds.get, passed))))
    wait = Wait(verdict, blocking)

    # 3. Would it fit if running jobs that have somewhere else to go went there?
    if move is not None:
        if isinstance(moves := plan_move(move, ask, now), Move):
            return moves
        wait = wait._replace(no_move=moves)

    # 4. Would it fit without running work that it has the right to evict?
    if preempt is not None:
        if isinstance(victims := plan_preemption(preempt, now), Preempt):
            return victims
        wait = wait._replace(no_preemption=victims)

    # 5. Will it fit as running work ends, if nothing else takes its place?
    if reserve is not None and not ask.destinations:
        outcome, stands_until = reserving.choose(state, ask, now, reserve)
        if isinstance(outcome, Reservation):
            return Reserve(outcome, wait._replace(stands_until=stands_until))
        wait = wait._replace(no_reservation=outcome, stands_until=stands_until)
    return wait
