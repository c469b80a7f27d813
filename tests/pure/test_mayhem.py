"""The cache and policy under any order of work, faults and changes of leader."""

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from tests.support import sabotage
from tests.support.mayhem import MOVES, Mayhem


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.mayhem = Mayhem()

    @invariant()
    def books_add_up(self):
        self.mayhem.check_books()

    def teardown(self):
        self.mayhem.check_outcome()


def _rule_for(name, choices):
    def play(self, **arguments):
        getattr(self.mayhem, name)(**arguments)

    play.__name__ = name
    return rule(**{key: st.sampled_from(values) for key, values in choices.items()})(play)


for _name, _choices in MOVES.items():
    setattr(Machine, _name, _rule_for(_name, _choices))

TestAnyOrderOfEvents = Machine.TestCase
TestAnyOrderOfEvents.settings = settings(
    max_examples=70,
    stateful_step_count=40,
    derandomize=True,
    phases=[Phase.generate],  # shrinking a failure takes minutes
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def test_work_that_is_short_of_quota_only_behind_a_younger_reservation_comes_to_rest():
    mayhem = Mayhem()

    def driver(count, cpu, declared, after_seconds, queue, style, timeout):
        mayhem.add_driver(count, cpu, declared, after_seconds, f"root.{queue}", style, timeout)

    mayhem.reconfigure(limit=8, order="fifo")
    mayhem.add_job(members=5, spare=-1, cpu=1, queue="root.b", run_seconds=5)
    driver(1, 3, 2, 0, "a", "Soft", 30)
    driver(2, 3, 2, 0, "b", "Hard", None)
    mayhem.wait(400)
    driver(2, 2, 1, 100, "a", "Soft", 30)
    driver(4, 1, 1, 3, "a", "Hard", 30)
    mayhem.wait(4)
    mayhem.add_node(cpu=2, zone="east")

    mayhem.check_outcome()


@pytest.mark.parametrize(
    ("fault", "pod_count", "broken"),
    [(sabotage.break_adoption, None, "I4"), (sabotage.drop_holds, 4, "I3")],
)
def test_a_planted_fault_is_caught(monkeypatch, fault, pod_count, broken):
    mayhem = Mayhem()
    mayhem.limit_pod_count(pod_count)
    mayhem.add_driver(2, 2, 2, 100, "root.b", "Hard", None)
    mayhem.wait(4)

    fault(monkeypatch.setattr)
    mayhem.change_leader(after_writes=0, warm=False)
    mayhem.add_pod(cpu=4 if pod_count else 1, queue="root.b", run_seconds=None, zone=None)

    with pytest.raises(AssertionError, match=f"{broken}: "):
        mayhem.check_outcome()
