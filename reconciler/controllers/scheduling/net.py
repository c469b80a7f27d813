"""A safety net for missed queueing hints: it retries all unschedulable classes now and then."""

from reconciler.scheduler import reasons
from reconciler.scheduler.decide import Wait, decide
from reconciler.scheduler.queue import UnschedulableClasses
from reconciler.state.backlog import EquivalenceClass
from reconciler.state.leader import LeaderState

NET_SECONDS = 300.0  # as often as kube-scheduler tries its unschedulable pods
_MEMBERS_PER_STEP, _PAUSE_SECONDS = 32, 0.05


class Net:
    def __init__(self, state: LeaderState, unschedulable: UnschedulableClasses) -> None:
        self._state, self._unschedulable = state, unschedulable
        self._left: list[EquivalenceClass] = []  # in this round
        self._next_round = 0.0

    def cast(self, now: float, *, counts: bool) -> float:
        """Retry a few classes, wake those whose answer has changed, and return when to go on.

        A class that fits `counts` as missed by the hints, unless all are about to be woken anyway.
        """
        state, members = self._state, 0
        if not self._left:
            self._left, self._next_round = list(self._unschedulable.classes), now + NET_SECONDS
        while self._left and members < _MEMBERS_PER_STEP:
            eq_class = self._left.pop()
            members += len(eq_class.head.needs)
            if not (eq_class.asks and eq_class.is_set_aside):
                continue
            if not isinstance(decision := decide(state, eq_class.head, now, diagnose=True), Wait):
                state.tally["grants found by the net"] += counts
                state.backlog.wake(eq_class)
                break  # what follows has to see its grant
            if not reasons.in_words(state, eq_class.head, decision).repeats(eq_class.wait):
                state.backlog.wake(eq_class)
        if self._left:
            return now + _PAUSE_SECONDS
        return max(self._next_round, now + 1) if self._unschedulable.classes else float("inf")
