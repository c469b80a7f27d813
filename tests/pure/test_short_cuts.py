"""Each grant goes to the work that trying every class would have chosen at that moment.

Two whole runs cannot be compared instead: a real try in vain may refresh a guess or begin a
reservation. `--seeds 3000` tries more clusters than the suite does.
"""

from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import pytest

from reconciler.controllers.scheduling.controller import SchedulingController
from reconciler.scheduler import order
from reconciler.scheduler.decide import Assign, decide
from reconciler.scheduler.order import new_backlog, rank_branch
from reconciler.scheduler.queue import UnschedulableClasses
from tests.support.gpu_traffic import GpuTraffic
from tests.support.traffic import Traffic


class Grant(NamedTuple):
    pod: str
    first_of_all: str
    first_of_those_that_fit: str


def first_to_start(state, classes, fitting):
    """They are tried in turn, as copies in a backlog of their own."""
    backlog = new_backlog(state.cache)
    copies = {
        eq_class: replace(eq_class, unschedulable=False, offered=False) for eq_class in classes
    }
    for copy in copies.values():
        backlog.wake(copy)

    def is_behind_a_holder(_, ask):
        holders = (each.ask for each in state.reservations.concerning(ask) if each.awaited)
        return any(
            each.app.account.queue is ask.app.account.queue
            and each.eq_class
            and (each.eq_class not in copies or copies[each.eq_class].unschedulable)
            and order.reserves_before(each, ask)
            for each in holders
        )

    while True:
        with patch.object(order, "_is_behind_a_holder", is_behind_a_holder):
            eq_class = order.next_to_try(replace(state, backlog=backlog))
        if eq_class.head.eq_class in fitting:
            eq_class = order.overtaker_of(backlog, eq_class) or eq_class
        if eq_class.head.eq_class in fitting:
            return eq_class.head.lead.name
        backlog.set_unschedulable(eq_class, ())


def rank_with_ties_by_name(cache, branch):
    """Equal queues go by their oldest class to try, which need not be one that fits."""
    rank = rank_branch(cache, branch)
    return rank if branch.user else (*rank[:4], *branch.queue.path.encode())


@pytest.fixture
def grants_in(monkeypatch):
    seen, grant = [], SchedulingController._grant

    def noting(self, ask, decision, now):
        state, classes = self._state, list(self._state.backlog.classes())
        fitting = [
            eq_class
            for eq_class in classes
            if isinstance(decide(state, eq_class.head, now), Assign)
        ]
        firsts = (first_to_start(state, among, fitting) for among in (classes, fitting))
        seen.append(Grant(ask.lead.name, *firsts))
        grant(self, ask, decision, now)

    def play(traffic):
        seen.clear()
        traffic.run()
        assert seen
        return seen

    monkeypatch.setattr(order, "rank_branch", rank_with_ties_by_name)
    monkeypatch.setattr(SchedulingController, "_grant", noting)
    return play


def out_of_turn(grants):
    return [each for each in grants if each.pod != each.first_of_all]


@pytest.fixture
def seeds(request):
    return range(request.config.getoption("seeds") // 5)


@pytest.mark.timeout(0)
def test_the_short_cuts_choose_what_trying_every_line_would(grants_in, seeds):
    for seed in (*seeds, 37, 56):  # in those a holder that does not fit is passed in its leaf
        assert not out_of_turn(grants_in(Traffic(seed))), f"The seed is {seed}."


@pytest.mark.timeout(0)
def test_with_models_and_fair_share_they_leave_out_only_lines_that_cannot_start(grants_in, seeds):
    """A queue's place can depend on its next class, so one that cannot start may hold it back."""
    for seed in (*seeds, 35, 77):
        for each in out_of_turn(grants_in(GpuTraffic(seed))):
            assert each.pod == each.first_of_those_that_fit, f"The seed is {seed}."


def test_a_short_cut_that_passes_over_a_line_is_noticed(grants_in, monkeypatch):
    def last_unschedulable(self, places, count):
        return [self.classes[place] for place in places[-1:]]

    monkeypatch.setattr(UnschedulableClasses, "foremost", last_unschedulable)
    assert any(out_of_turn(grants_in(Traffic(seed))) for seed in range(20))
