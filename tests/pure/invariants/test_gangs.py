"""I2, I3, I4 and I6."""

import pytest

from tests.pure.invariants.story import OURS, START, Story, member, placeholder, promised
from tests.support import devices
from tests.support.manifests import GPU, gang, node, pod, task_group


def half_bound(nodes=2):
    """A gang of two on nodes of one CPU, whose second member waits."""
    story = Story(nodes, cpu=1)
    story.add(member("w0"), member("w1"))
    story.explain("w1", "2 of 2 slots have a node", "WaitingForGang")
    story.bind("w0", attempt=promised(2))
    return story


def waiting_for_a_member(**fields):
    """A gang of two with one member running and a placeholder for the other."""
    story = Story(2, cpu=1)
    story.add(member("w0", **fields), placeholder("held", **fields))
    story.bind("held", "node-1")
    story.bind("w0", attempt=promised(1, clock=START))
    return story


@pytest.mark.parametrize(
    ("attempt", "fault"),
    [
        (promised(1, holds={"workers": {"node-1": 1}}), None),
        (promised(1, holds={"workers": {"gone": 1}}), "1 of 2 slots of group workers"),
        ({"outcome": "released"}, None),
        (promised(1), "I2: team/w0 of gang team/job"),
        (promised(2), "1 of 2 slots"),
        (None, "1 of 2 slots"),
    ],
)
def test_a_lone_member_needs_a_hold_or_a_timeout(attempt, fault):
    story = Story(2)
    story.add(member("w0"))
    story.bind("w0", attempt=attempt)
    story.shows(fault)


@pytest.mark.parametrize(("order", "fault"), [(1, None), (-1, "I2")])
def test_placeholders_are_bound_before_any_member(order, fault):
    story = Story(1)
    story.add(member("w0"), placeholder("held"))
    for name in ["held", "w0"][::order]:
        story.bind(name, attempt=promised(1))
    story.shows(fault)


@pytest.mark.parametrize(("seconds", "fault"), [(1, None), (7, "I2")])
def test_a_placeholder_that_was_just_lost_still_counts(seconds, fault):
    story = Story(1)
    story.add(member("w0"), placeholder("held"))
    story.bind("held")
    story.drop("held")
    story.wait(seconds)
    story.bind("w0", attempt=promised(1))
    story.shows(fault)


@pytest.mark.parametrize(
    ("then", "fault"),
    [
        (lambda story: story.bind("w1", "node-1", promised(2)), None),
        (lambda story: story.drop("w1"), None),
        (lambda story: story.drop("node-1"), None),
        (lambda story: story.wait(30, leader_alive=False), None),
        (lambda story: None, "promise of 2 members of group workers, and only 1"),
    ],
)
def test_a_promised_member_is_bound_unless_something_happens(then, fault):
    story = half_bound()
    then(story)
    if story.now == START:
        story.wait(13)
    story.shows(fault)


@pytest.mark.parametrize(("bound", "fault"), [(2, None), (1, "while 1 of its slots have none")])
def test_placeholders_take_room_for_the_whole_gang(bound, fault):
    story = Story(1)
    story.add(member("w0", 3), placeholder("held-0", 3), placeholder("held-1", 3))
    for name in "w0", "held-1":
        story.explain(name)
    for index in range(bound):
        story.bind(f"held-{index}")
    story.wait(13)
    story.shows(fault)


@pytest.mark.parametrize(("nodes", "fault"), [(3, None), (2, "room for 0 of the 1 slots")])
def test_a_latecomer_may_not_take_the_last_room_of_a_begun_gang(nodes, fault):
    story = half_bound(nodes)
    story.wait(20, leader_alive=False)
    story.lead("second")
    story.run("late", "node-1")
    story.shows(fault)


@pytest.mark.parametrize(("target", "fault"), [("node-2", None), ("node-1", "I3: team/late")])
def test_the_room_of_a_swap_is_kept(target, fault):
    story = waiting_for_a_member()
    story.add(member("w1"), node("node-2", cpu="500m"))
    story.record("w1", promised(2), status={"nominatedNodeName": "node-1"})
    story.drop("held", by_test=False)
    story.run("late", target, cpu="500m")
    story.shows(fault)


@pytest.mark.parametrize(("outcome", "fault"), [("released", None), (None, "I3")])
def test_a_hold_is_kept_until_the_attempt_ends(outcome, fault):
    story = Story(2, cpu=1)
    story.add(member("w0"))
    story.bind("w0", attempt=promised(1, holds={"workers": {"node-1": 1}}, outcome=outcome))
    story.run("late", "node-1")
    story.shows(fault)


@pytest.mark.parametrize(("count", "fault"), [(1, None), (0, "I3")])
def test_devices_are_room_for_an_extended_resource(count, fault):
    story, marks = Story(2, gpus=1), gang(task_group("workers", 2, gpus=1))
    story.add(node("dra"), devices.device_class(extendedResourceName=GPU))
    story.add(devices.resource_slice("dra", devices.gpus(count)))
    story.add(pod("w0", app="g", gpus=1, annotations=marks))
    story.bind("w0", attempt=promised(1, holds={"workers": {"dra": 1}}))
    story.run("late", "node-1", gpus=1)
    story.shows(fault)


@pytest.mark.parametrize(("winner", "fault"), [("w1", None), ("late", "I3")])
def test_a_gang_that_lost_a_node_gets_the_next_one(winner, fault):
    story = half_bound()
    story.drop("node-1")
    story.wait(7)
    story.run("tiny", cpu=0)
    story.add(node("node-2", cpu=1), pod("late"))
    story.bind(winner, "node-2")
    story.shows(fault)


@pytest.mark.parametrize(("app", "fault"), [("younger", None), ("stranger", "I3")])
def test_a_member_may_take_its_placeholders_room_though_an_older_gang_is_stuck(app, fault):
    story = half_bound()
    story.add(node("node-2", cpu=1), placeholder("held", 1, app="younger"))
    story.drop("node-1")
    story.bind("held", "node-2")
    story.wait(7)
    story.add(member("late", 1, app=app))
    story.drop("held", by_test=False)
    story.bind("late", "node-2", promised(1))
    story.shows(fault)


@pytest.mark.parametrize(("seconds", "fault"), [(3, None), (12, "2 placeholders for the 1 slots")])
def test_a_duplicate_placeholder_does_not_last(seconds, fault):
    story = waiting_for_a_member()
    story.add(placeholder("twin"))
    story.wait(seconds)
    story.drop("twin", by_test=False)
    story.shows(fault)


@pytest.mark.parametrize(
    ("by_test", "cpu", "fault"), [(True, 1, None), (False, 2, None), (False, 1, "for no cause")]
)
def test_a_placeholder_is_made_again_only_for_a_cause(by_test, cpu, fault):
    story = waiting_for_a_member()
    story.lead("second")
    story.drop("held", by_test=by_test)
    story.add(placeholder("held", cpu=cpu))
    story.shows(fault)


@pytest.mark.parametrize(("queue", "fault"), [("root.team", None), ("root.b", "I4")])
@pytest.mark.parametrize("sibling", [True, False])
def test_an_application_stays_in_its_queue(sibling, queue, fault):
    story = Story(1)
    story.run("one", app="a")
    if sibling:
        story.run("two", app="a", queue=queue)
    else:
        story.change("one", annotations={OURS + "queue": queue})
    story.shows(fault)


@pytest.mark.parametrize(
    ("first", "second", "fault"),
    [
        ({}, {"clock": START}, None),
        ({}, {"clock": START + 3}, "moved 3 s later"),
        ({"outcome": "failed"}, {"number": 2, "clock": START + 3}, None),
        ({}, {"number": 2, "clock": START + 3}, "attempt 1 had not ended"),
    ],
)
def test_a_clock_is_never_extended(first, second, fault):
    story = Story()
    story.add(member("w0"))
    story.record("w0", {"clock": START, **first})
    story.wait(3)
    story.record("w0", {"revision": 1, **second})
    story.shows(fault)


@pytest.mark.parametrize(
    ("timeout", "orphaned", "leader_alive", "fault"),
    [
        (900, False, True, None),
        (5, False, True, "I6: placeholder team/held outlives the timeout"),
        (900, True, True, "I6: placeholder team/held outlives the last pod"),
        (5, True, False, None),
    ],
)
def test_a_working_scheduler_ends_every_placeholder(timeout, orphaned, leader_alive, fault):
    story = waiting_for_a_member(timeout=timeout)
    if orphaned:
        story.drop("w0")
    story.wait(50, leader_alive=leader_alive)
    story.shows(fault)
