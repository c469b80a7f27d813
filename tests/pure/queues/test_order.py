"""Who is served first when room is short."""

from collections import Counter

import pytest

from tests.support.manifests import pod, pods
from tests.support.queues import queue, queues_yaml, recorded_queue


def running_by_queue(world):
    return Counter(map(recorded_queue, world.pods(phase="Running")))


def first_served(world):
    world.settle()
    world.add_nodes(1, cpu=1)
    world.settle()
    (winner,) = world.bound()
    return winner["metadata"]["name"]


def test_two_busy_queues_converge_on_their_guarantees_as_pods_end(world):
    off = {"enabled": False}
    world.configure(
        queues_yaml(queue("a", guaranteed=4), queue("b", guaranteed=12), preemption=off)
    )
    world.add_nodes(2)
    world.add(*(pod(f"a-{i}", queue="a", run_seconds=10 + i % 7) for i in range(100)))
    world.advance(5)
    assert running_by_queue(world) == {"root.a": 16}
    world.add(*(pod(f"b-{i}", queue="b", run_seconds=10 + i % 7) for i in range(150)))
    world.advance(15)
    for _ in range(60):
        world.advance(1)
        assert running_by_queue(world) == {"root.a": 4, "root.b": 12}


def test_queues_with_pods_of_different_sizes_converge_too(world):
    off = {"enabled": False}
    world.configure(
        queues_yaml(queue("a", guaranteed=8), queue("b", guaranteed=24), preemption=off)
    )
    world.add_nodes(4)
    world.add(*(pod(f"a-{i}", cpu=4, queue="a", run_seconds=10 + i % 7) for i in range(100)))
    world.advance(5)
    world.add(*(pod(f"b-{i}", queue="b", run_seconds=10 + i % 7) for i in range(300)))
    world.advance(20)
    samples = []
    for _ in range(60):
        world.advance(1)
        samples.append(running_by_queue(world)["root.b"])
    assert 22 <= sum(samples) / len(samples) <= 26


def test_queues_without_guarantees_share_evenly(world):
    world.configure(queues_yaml(queue("a"), queue("b")))
    world.add(*pods("a", 10, queue="a"), *pods("b", 10, queue="b"))
    world.add_nodes(1)
    world.settle()
    assert running_by_queue(world) == {"root.a": 4, "root.b": 4}


@pytest.mark.parametrize(("policy", "expected"), [("fifo", (8, 0)), ("fair", (4, 4))])
def test_applications_in_a_leaf_follow_its_sort_policy(world, policy, expected):
    world.configure(queues_yaml(queue("a", properties={"application.sort.policy": policy})))
    world.add(*pods("old", 10, app="old", queue="a"), *pods("new", 10, app="new", queue="a"))
    world.add_nodes(1)
    world.settle()
    assert (len(world.bound("old")), len(world.bound("new"))) == expected


@pytest.mark.parametrize(
    ("properties", "winner"),
    [
        ({}, "high"),
        ({"priority.offset": "-200"}, "low"),
        ({"priority.policy": "fence"}, "low"),
        ({"priority.policy": "fence", "priority.offset": "11"}, "high"),
    ],
)
def test_offsets_and_fences_change_a_queues_priority(world, properties, winner):
    world.configure(queues_yaml(queue("a"), queue("b", properties=properties)))
    world.add(pod("low", queue="a", priority=10), pod("high", queue="b", priority=100))
    assert first_served(world) == winner


def test_with_priority_sorting_off_the_older_application_goes_first(world):
    world.configure(queues_yaml(queue("a", properties={"application.sort.priority": "disabled"})))
    world.add(pod("old", app="old", queue="a"))
    world.advance(1)
    world.add(pod("urgent", app="urgent", queue="a", priority=100))
    assert first_served(world) == "old"


@pytest.mark.parametrize(
    ("weights", "expected"), [({"vcore": 1}, "node-0"), ({"memory": 1}, "node-1")]
)
def test_the_node_sort_policy_and_its_weights_choose_the_node(world, weights, expected):
    policy = {"type": "binpacking", "resourceweights": weights}
    world.configure(queues_yaml(queue("a"), nodesortpolicy=policy))
    world.add_nodes(2)
    world.add(pod("cpu", cpu=4, node="node-0"), pod("memory", memory="16Gi", node="node-1"))
    world.add(pod("p", queue="a"))
    world.settle()
    assert world.node_of("p") == expected


def test_a_pick_does_not_depend_on_how_much_else_is_waiting(world):
    world.configure(queues_yaml(*(queue(f"q{i}") for i in range(50))))
    world.add(*(pod(f"p-{i}", app=f"app-{i}", queue=f"q{i % 50}") for i in range(500)))
    world.add_nodes(63)
    world.settle()
    assert len(world.bound()) == world.board.tally["tries"] == 500


def test_a_child_that_is_first_for_its_guarantee_hides_no_siblings_priority(world):
    org = queue("org", queue("owed", guaranteed=1), queue("urgent"))
    world.configure(queues_yaml(queue("other"), org))
    world.add(
        pod("other", queue="root.other", priority=500),
        pod("owed", queue="root.org.owed"),
        pod("urgent", queue="root.org.urgent", priority=1000),
    )
    world.settle()
    world.add_nodes(1, cpu=2)
    world.settle()
    assert [bool(world.node_of(each)) for each in ("other", "owed", "urgent")] == [0, 1, 1]
