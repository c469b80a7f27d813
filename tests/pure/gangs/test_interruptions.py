"""A gang that has begun keeps its room, whatever interrupts it."""

import itertools

import pytest

from reconciler.controllers.binding import Binding
from reconciler.model.meta import format_time
from reconciler.sandbox.objects import labels_of, uid_of
from tests.support import manifests
from tests.support.manifests import PLACEHOLDER, executors, gang, gang_job, pod, task_group
from tests.support.world import LOST, REPLY_LOST, Fate, World


def driver(name, count=2, after_seconds=5):
    marks = gang(task_group("driver", 1), task_group("executors", count))
    member = {"app": name, "annotations": gang(member_of="executors")}
    marks |= executors(count, after_seconds=after_seconds, **member)
    return pod(name, app=name, annotations=marks)


def tight_quota():
    quota = manifests.resource_quota("pods", {"pods": 4})
    return quota | {"status": quota["spec"]}


GANGS = {
    "job": lambda: [gang_job("gang", members=3)],
    "placeholders": lambda: [driver("gang")],
    "holds": lambda: [tight_quota(), driver("gang")],
}


def three_nodes_with(objects):
    world = World()
    world.add_nodes(3, cpu=1)
    world.add(manifests.priority_class("urgent", 1000, preemptionPolicy="Never"), *objects)
    return world


def run_to_write(world, count):
    """Returns False if the scheduler has fewer to send."""
    end = world.now + 60
    while len(world.writes) < count:
        if not (world.step() or world.tick(end)):
            return False
    return True


@pytest.mark.parametrize("change_leader", [World.restart, World.fail_over])
@pytest.mark.parametrize("fate", [LOST, REPLY_LOST], ids=["before", "after"])
@pytest.mark.parametrize("kind", GANGS)
def test_a_begun_gang_goes_first_wherever_the_leader_dies(kind, fate, change_leader):
    for nth in itertools.count(1):
        world = three_nodes_with(GANGS[kind]())
        run_to_write(world, nth - 1)
        world.fate = lambda write: fate
        if not run_to_write(world, nth):
            break
        world.fate = lambda write: Fate()
        begun = world.bound() or world.placeholders(bound=True)
        world.add(pod("rival", priorityClassName="urgent", run_seconds=1))

        change_leader(world)

        world.until(lambda world=world: len(world.running("gang")) == 3, within=30)
        assert not (begun and world.node_of("rival")), f"write {nth}"
        assert not world.placeholders()
        assert not world.violations(), f"write {nth}"
    assert nth > 3


def test_a_new_leader_keeps_the_very_same_placeholders(world):
    world.add_nodes(5, cpu=1)
    world.add(driver("spark", after_seconds=100))
    world.advance(10)
    before, sent = list(map(uid_of, world.placeholders(bound=True))), len(world.writes)

    world.restart()
    world.advance(10)

    assert len(before) == 2
    assert list(map(uid_of, world.placeholders())) == before
    assert world.writes[sent:] == []


def test_holds_on_record_keep_the_room_as_placeholders_would(world):
    world.add_nodes(3, cpu=1)
    world.add(tight_quota(), driver("spark", after_seconds=100))
    world.advance(10)
    world.add(pod("rival"))
    world.restart()

    world.until(lambda: len(world.running("spark")) == 3, within=100)
    assert not world.node_of("rival")
    assert world.events(action="HoldingWithoutPlaceholders")


def test_room_stays_held_while_a_binding_may_still_land(world):
    world.add_nodes(1, cpu=1)
    world.add(manifests.priority_class("urgent", 1000, preemptionPolicy="Never"), pod("first"))
    world.fate = lambda write: (
        Fate(20, LOST.error) if isinstance(write, Binding) and write.pod.name == "first" else Fate()
    )
    world.settle()
    world.add(pod("rival", priorityClassName="urgent"))

    world.advance(60)

    assert world.node_of("first")
    assert not world.node_of("rival")


def test_a_gang_that_loses_a_node_in_mid_bind_gets_the_next_one_first():
    world = three_nodes_with([gang_job("gang", members=3)])
    run_to_write(world, 2)
    taken = set(map(world.node_of, world.bound()))
    (unused,) = {"node-0", "node-1", "node-2"} - taken
    world.delete(world.node(unused))
    world.add(pod("rival", priorityClassName="urgent"))
    world.advance(60)
    assert world.events(action="GangIncomplete", type="Warning")

    world.add_nodes(1, cpu=1)
    world.settle()

    assert len(world.running("gang")) == 3
    assert not world.violations()


def test_of_two_stuck_gangs_the_younger_gives_up_its_placeholders(world):
    world.add_nodes(6, cpu=1)
    for name in ("older", "younger"):
        world.add(driver(name, after_seconds=100))
        world.advance(2)
    by_gang = {each["metadata"]["labels"][manifests.APP_ID]: each for each in world.placeholders()}
    for placeholder in by_gang.values():
        world.delete(world.node(world.node_of(placeholder)), placeholder)

    world.until(lambda: len(world.running("older")) == 3, within=100)

    assert world.events("younger", action="GangYielded")
    assert len(world.running("younger")) == 1


def test_an_extra_pod_that_is_being_bound_stays_in_its_attempt(world):
    world.add_nodes(2, cpu=1)
    world.add(gang_job("gang", members=2, parallelism=3))
    world.settle()
    world.fate = lambda write: LOST
    for member in world.running("gang"):
        world.finish(member)
        world.settle()
    world.fate = lambda write: Fate()

    assert not world.advance(60, unless=world.placeholders)
    assert len(world.running("gang")) == 1


@pytest.mark.parametrize("nodes", [1, 3], ids=["unbound", "bound"])
def test_a_placeholder_that_goes_in_two_steps_is_replaced_once(world, nodes):
    world.add_nodes(nodes, cpu=1)
    world.add(driver("gang", after_seconds=60))
    world.until(lambda: len(world.placeholders()) == 2)
    world.watch_lag = 1
    lost = world.placeholders()[0]

    world.patch(lost, {"metadata": {"deletionTimestamp": format_time(world.now)}})
    world.advance(0.5)
    world.delete(lost)
    world.advance(10)

    made = {uid_of(obj) for _, _, obj in world.history if PLACEHOLDER in labels_of(obj)}
    assert (len(made), len(world.placeholders())) == (3, 2)
