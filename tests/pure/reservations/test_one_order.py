"""Reservations follow the queues' order, with its offsets, fences and sort settings."""

import itertools
import random

import pytest

from reconciler.scheduler import order
from tests.pure.reservations.helpers import WHOLE, limited, reported
from tests.support.manifests import GPU, ZONE, job, node, pod, pods
from tests.support.queues import queue, queues_yaml

FENCED = {"priority.policy": "fence"}
BY_AGE = {"application.sort.priority": "disabled"}


@pytest.mark.parametrize("offset", ["100", "0"])
def test_priority_behind_a_fence_starves_no_other_queue(world, offset):
    prod = queue("prod", properties={"priority.offset": offset})
    world.configure(queues_yaml(queue("tenant", properties=FENCED), prod))
    world.add_nodes(1, cpu=4)
    world.add(pod("never", queue="tenant", cpu=99, priority=2000))

    for beat in range(40):
        world.add(pod(f"busy-{beat}", queue="tenant", cpu=2, priority=1000, run_seconds=25))
        if beat == 3:
            world.add(pod("large", queue="prod", cpu=4))
        world.advance(10)

    started = [each["metadata"]["name"] for each in world.bound()]
    assert "large" in started
    assert len(started) <= 6


@pytest.mark.parametrize(("properties", "first"), [({}, "urgent"), (BY_AGE, "old")])
def test_pods_that_have_waited_start_in_the_order_of_their_leaf(world, properties, first):
    world.configure(queues_yaml(queue("default", properties=properties)))
    world.add_nodes(1, cpu=4)
    world.add(pod("running", cpu=3, **limited(100)))
    world.advance(1)
    world.add(pod("old", cpu=4))
    world.advance(10)
    world.add(pod("urgent", cpu=4, priority=100), pod("small"))
    world.advance(10)

    assert reported(world, first)["line"]["position"] == 1
    world.advance(100)
    assert [each["metadata"]["name"] for each in world.running()] == [first]


@pytest.mark.parametrize("seed", range(20))
def test_positions_never_contradict_priority_where_two_paths_part(world, seed):
    chance = random.Random(seed)

    def some(name, *children):
        own = chance.choice(({}, {}, FENCED, BY_AGE, {"fairshare.half-life": "1h"}))
        offset = {"priority.offset": str(chance.choice((0, 0, 5, -5)))}
        return queue(name, *children, properties=own | offset)

    world.configure(queues_yaml(*(some(team, some("x"), some("y")) for team in "ab")))
    world.add_nodes(1, cpu=1)
    world.add(pod("running", queue="root.a.x"))
    for number in range(12):
        world.advance(1)
        leaf = f"root.{chance.choice('ab')}.{chance.choice('xy')}"
        world.add(
            pod(f"p{number}", app=f"p{number}", queue=leaf, priority=chance.choice((0, 3, 9)))
        )
    world.advance(1)

    asks = sorted(world.board.backlog.asks.values(), key=order.position)
    assert len(asks) == 12
    assert not [(a, b) for a, b in itertools.combinations(asks, 2) if order.outranks(b, a)]


def test_a_gang_at_its_queues_max_goes_before_a_pod_that_came_a_second_later(world):
    world.configure(queues_yaml(queue("default", max=4)))
    world.add_nodes(2)
    world.add(*pods("running", 4))
    world.settle()
    world.add(job("first", 4, annotations=WHOLE))
    world.advance(1)
    world.add(pod("second"))
    for name in (f"running-{index}" for index in range(4)):
        world.advance(0.1)
        world.finish(name)
    world.advance(1)

    assert (len(world.bound("first")), world.node_of("second")) == (4, None)


def test_free_capacity_goes_to_a_guarantee_before_a_borrower_of_any_priority(world):
    world.configure(queues_yaml(queue("owed", guaranteed={GPU: 8}), queue("other")))
    world.add(pod("borrower", queue="other", gpus=8, priority=1000))
    world.add(pod("owner", queue="owed", gpus=8))
    world.advance(1)
    world.add_nodes(1, gpus=8)
    world.settle()

    assert [each["metadata"]["name"] for each in world.bound()] == ["owner"]


def test_a_tiny_driver_takes_no_large_pod_to_the_front(world):
    world.add_nodes(1, cpu=8, gpus=8)
    world.add(pod("running", gpus=8, run_seconds=100))
    world.advance(1)
    world.add(pod("honest", gpus=8))
    world.advance(5)
    world.add(pod("driver", app="trick", cpu="10m", labels={"spark-role": "driver"}))
    world.advance(1)
    world.add(pod("large", app="trick", gpus=8, labels={"spark-role": "executor"}))
    world.advance(200)

    assert (world.node_of("honest"), world.node_of("large")) == ("node-0", None)


@pytest.mark.tuning(reservation_delay_seconds=0)
def test_a_successor_lets_no_pod_of_the_same_second_pass_a_holder(world):
    world.add_nodes(1, cpu=8)
    world.add(pod("running", cpu=4), pod("large", cpu=8))
    world.settle()
    world.add(pod("small"))
    world.advance(5)
    assert not world.node_of("small")
    world.patch("large", {"metadata": {"labels": {"edited": "since"}}})
    world.restart()
    world.advance(5)

    assert not world.node_of("small")


@pytest.mark.parametrize("change", ["a friend arrives", "a rival leaves"])
def test_a_pod_that_waits_on_a_rule_about_other_pods_keeps_its_turn(world, change):
    def rule(kind, label):
        term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {label: "yes"}}}
        return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    world.add(*(node(f"n{cpu}", cpu=cpu, labels={ZONE: "x"}) for cpu in (1, 4)))
    world.add(pod("rival", node="n1", labels={"rival": "yes"}))
    world.settle()
    arrives = change == "a friend arrives"
    affinity = rule("podAffinity", "friend") if arrives else rule("podAntiAffinity", "rival")
    world.add(pod("older", cpu=3, affinity=affinity))
    world.advance(1)  # too soon to reserve
    world.stalled.add("scheduling")
    if arrives:
        world.add(pod("friend", labels={"friend": "yes"}))
    else:
        world.delete("rival")
    world.add(pod("younger", cpu=3))
    world.settle()
    world.stalled.clear()
    world.settle()
    assert (world.node_of("older"), world.node_of("younger")) == ("n4", None)
