"""I5, I7 and I8."""

import pytest

from tests.pure.invariants.story import START, Story, placeholder
from tests.support.invariants import violations
from tests.support.manifests import claim, pod


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"claims": ["data"]}, None),
        ({"claims": ["absent"]}, "claim team/absent does not exist"),
        ({"schedulingGates": [{"name": "wait"}]}, "I5: room was reserved for team/p"),
    ],
)
def test_nothing_is_reserved_for_a_pod_that_could_not_use_it(fields, fault):
    story = Story()
    story.add(claim("data", "disk"), pod("p", **fields))
    story.record("p", reservation='{"deadline": 1}')
    story.shows(fault)


@pytest.mark.parametrize("cause", ["test", "eviction", "placeholder", "lost node", None])
def test_a_deletion_that_nothing_explains_is_ours(cause):
    story = Story(1)
    story.add(placeholder("p", 1) if cause == "placeholder" else pod("p"))
    story.bind("p")
    if cause == "eviction":
        story.change("p", status={"conditions": [{"type": "DisruptionTarget", "status": "True"}]})
    if cause == "lost node":
        story.drop("node-0")
    story.drop("p", by_test=cause == "test")
    story.shows(not cause and "I7: team/p was deleted")


@pytest.mark.parametrize(
    ("message", "seconds", "fault"),
    [
        ("2 GPUs short", 12, None),
        ("No room", 12, "'No room', with no number"),
        (None, 5, None),
        (None, 12, "I8: team/p has waited for 11 s, and says nothing"),
    ],
)
def test_a_pod_that_has_waited_says_why(message, seconds, fault):
    story = Story()
    story.add(pod("p"), pod("theirs", schedulerName="other"))
    story.add(pod("gated", schedulingGates=[{"name": "wait"}]))
    if message:
        story.explain("p", message)
    story.wait(seconds)
    story.shows(fault)


@pytest.mark.parametrize(("seconds", "fault"), [(2, None), (12, "I8")])
def test_an_outage_is_not_held_against_the_next_leader(seconds, fault):
    story = Story()
    story.add(pod("p"))
    story.wait(60, leader_alive=False)
    story.lead("second")
    story.wait(seconds)
    story.shows(fault)


def test_a_simulation_gives_its_own_times_and_needs_no_lease():
    story = Story()
    story.add(pod("p"), claim("data", "disk"))
    history, times = story.history[1:], [START, START + 60]
    assert violations(history, times=times) == []
    assert violations(history, times=times, always_running=True, excused={"I8"}) == []
    assert violations(history, times=times, always_running=True) == [
        "I8: team/p has waited for 60 s, and says nothing"
    ]
