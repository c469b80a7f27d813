"""Preemptors whose victims take different times to stop wait for their own, and take no more."""

import pytest

from tests.pure.reservations.helpers import on_a_port
from tests.support.manifests import node, pod
from tests.support.queues import queue, queues_yaml
from tests.support.victims import evicted

SLOW, QUICK = 200, 5


@pytest.fixture(autouse=True)
def _owed_queues(world):
    owed = (queue(name, guaranteed=4) for name in ("first", "second", "third"))
    world.configure(queues_yaml(*owed, queue("default")))


def victim(name, cpu, seconds, **fields):
    return pod(name, cpu=cpu, stop_seconds=seconds, terminationGracePeriodSeconds=SLOW, **fields)


def reclaim(world, **sizes):
    for name, cpu in sizes.items():
        world.advance(2)
        world.add(pod(name, cpu=cpu, queue=name))


@pytest.mark.parametrize(
    "sizes",
    [{"first": 4, "third": 1}, {"first": 2, "second": 2, "third": 1}],
    ids=["beside one plan", "beside two that share a victim"],
)
@pytest.mark.parametrize("takeover", [False, True], ids=["one leader", "a successor"])
def test_a_preemptor_starts_as_its_own_victim_goes(world, sizes, takeover):
    world.add_nodes(1, cpu=5)
    world.add(victim("quick", 1, QUICK))
    world.advance(1)
    world.add(victim("slow", 4, SLOW))
    reclaim(world, **sizes)
    world.until(lambda: len(evicted(world)) == 2)
    if takeover:
        world.fail_over()

    world.until(lambda: not world.exists("quick"))
    assert world.exists("slow")
    world.until(lambda: world.node_of("third"), within=1)
    assert world.until(lambda: all(map(world.node_of, sizes))) < SLOW


@pytest.mark.parametrize("change", ["fail_over", "restart"])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_successor_leaves_each_preemptor_the_room_that_was_being_made_for_it(
    world, change, names
):
    large, small = names
    world.add(node(large, cpu=4), node(small, cpu=4))
    world.add(victim("large", 4, SLOW, node=large), victim("spared", 1, 0, node=small))
    world.advance(1)
    world.add(victim("small", 3, SLOW, node=small))
    reclaim(world, first=2, second=4)
    world.until(lambda: len(evicted(world)) == 2)
    world.advance(1)

    getattr(world, change)()
    world.until(lambda: world.node_of("first") and world.node_of("second"))
    assert sorted(evicted(world)) == ["large", "small"]


def test_under_a_common_limit_a_preemptor_starts_as_its_own_victim_goes(world):
    leaves = queue("first", guaranteed=4), queue("second", guaranteed=1), queue("default")
    world.configure(queues_yaml(queue("org", *leaves, max=5)))
    world.add(node("a", cpu=4), node("b", cpu=2))
    world.add(victim("quick", 1, QUICK, node="b", queue="root.org.default"))
    world.advance(1)
    world.add(victim("slow", 4, SLOW, node="a", queue="root.org.default"))
    for name, cpu in (("first", 4), ("second", 1)):
        world.advance(2)
        world.add(pod(name, cpu=cpu, queue=f"root.org.{name}"))

    world.until(lambda: not world.exists("quick"))
    world.until(lambda: world.node_of("second"), within=1)
    assert SLOW - 10 < world.until(lambda: world.node_of("first")) < SLOW


def test_nobody_is_evicted_from_a_node_whose_port_another_preemptor_will_take(world):
    world.add_nodes(1, cpu=3)
    world.add(victim("older", 2, QUICK))
    world.advance(1)
    world.add(victim("newer", 1, SLOW))
    for name, cpu in (("first", 1), ("second", 2)):
        world.advance(2)
        world.add(on_a_port(pod(name, cpu=cpu, queue=name)))

    world.until(lambda: world.node_of("first"))
    world.advance(60)
    assert len(evicted(world)) == 1
