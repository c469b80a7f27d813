"""What is read from a PodGroup, and what is written to it."""

import pytest

from reconciler.controllers.binding import Binding
from reconciler.sandbox.objects import name_of
from tests.support import operators as op
from tests.support.manifests import node, pod, pods, priority_class
from tests.support.operators import NATIVE, VOLCANO
from tests.support.queues import queue, queues_yaml
from tests.support.world import LOST, Fate


def status_of(world, obj):
    return world.store.current(obj).get("status", {})


def test_a_basic_native_group_is_no_gang_even_if_it_comes_late(world):
    world.add_nodes(1, cpu=1)
    world.add(*pods("g", 2, schedulingGroup={"podGroupName": "g"}))
    world.advance(5)
    assert not world.bound()
    world.add(op.pod_group(NATIVE, "g", schedulingPolicy={"basic": {}}))
    world.advance(5)
    assert len(world.bound()) == 1


def test_each_role_gets_its_minimum(world):
    world.add_nodes(2, cpu=1)
    world.add(op.pod_group(VOLCANO, "g", minMember=2, minTaskMember={"ps": 1, "worker": 1}))
    world.add(*pods("worker", 2, **op.in_volcano("g", "worker")))
    world.advance(10)
    assert not world.bound()
    world.add(pod("ps", **op.in_volcano("g", "ps")))
    world.advance(10)
    assert list(map(name_of, world.bound())) == ["ps", "worker-0"]


def test_a_group_gives_its_pods_their_queue_and_priority(world):
    world.configure(queues_yaml(queue("default"), queue("ml")))
    world.add(pod("earlier", queue="root.ml"), pod("member", **op.in_volcano("g")))
    world.add(op.pod_group(VOLCANO, "g", minMember=1, queue="ml", priorityClassName="high"))
    world.add(priority_class("high", 100))
    world.advance(1)
    world.add_nodes(1, cpu=1)
    world.advance(5)
    assert list(map(name_of, world.bound())) == ["member"]
    assert world.pod("member")["metadata"]["annotations"]["gang-reconciler/queue"] == "root.ml"


def test_a_lowered_minimum_starts_a_gang_and_a_raised_or_deleted_one_harms_none(world):
    world.add_nodes(3, cpu=1)
    world.add(
        group := op.native_group("g", 4), *pods("g", 4, schedulingGroup={"podGroupName": "g"})
    )
    world.advance(10)
    assert status_of(world, group)["conditions"][0]["reason"] == "Unschedulable"
    for count in (3, 4):
        world.patch(group, {"spec": op.native_group("g", count)["spec"]})
        world.advance(10)
        assert len(world.running()) == 3
    assert status_of(world, group)["conditions"][0]["status"] == "True"
    assert not world.events(action="GangIncomplete")
    world.delete(group)
    world.restart()
    world.advance(1000)
    assert len(world.running()) == 3


@pytest.mark.tuning(other_scheduler_names="volcano, other")
def test_a_volcano_groups_status_follows_its_pods(world):
    world.add(group := op.pod_group(VOLCANO, "g", minMember=2))
    world.advance(1)
    assert status_of(world, group)["phase"] == "Inqueue"
    world.add(*pods("g", 2, schedulerName="volcano", **op.in_volcano("g")))
    world.advance(5)
    assert status_of(world, group)["conditions"][0]["reason"] == "NotEnoughResources"
    world.add_nodes(1)
    world.advance(5)
    assert (status_of(world, group)["phase"], status_of(world, group)["running"]) == ("Running", 2)
    world.finish("g-0", "g-1")
    world.advance(5)
    assert status_of(world, group)["phase"] == "Completed"


def test_another_schedulers_group_is_left_alone(world):
    world.add(group := op.pod_group(VOLCANO, "g", minMember=1))
    world.add(pod("theirs", schedulerName="volcano", **op.in_volcano("g")))
    world.advance(5)
    assert status_of(world, group) == {}


def test_a_begun_gang_keeps_its_size_through_a_leader_that_finds_no_room_for_the_rest(world):
    world.add(only := node("only", cpu=4))
    world.fate = lambda write: (
        LOST if isinstance(write, Binding) and write.pod.name != "g-0" else Fate()
    )
    world.add(op.pod_group(VOLCANO, "g", minMember=4), *pods("g", 4, **op.in_volcano("g")))
    world.until(lambda: world.node_of("g-0"))
    world.resign()
    world.fate = lambda write: Fate()
    world.patch(only, {"spec": {"unschedulable": True}})
    world.restart()
    world.advance(5)

    world.resign()
    world.patch(only, {"spec": {"unschedulable": None}})
    world.add(priority_class("high", 100), pod("rival", priorityClassName="high"))
    world.restart()
    world.advance(5)

    assert sorted(map(name_of, world.running())) == ["g-0", "g-1", "g-2", "g-3"]
