"""A gang gets all of its devices or none."""

import pytest

from reconciler.simulation.store import merged, refusal
from tests.pure.devices.helpers import ONE, equip, is_step, spoil
from tests.support.devices import (
    attribute_is,
    claim_template,
    device_class,
    from_claims,
    from_templates,
    gpus,
    request,
    resource_claim,
    resource_slice,
)
from tests.support.manifests import executors, gang, gang_job, pod, task_group
from tests.support.operators import in_kueue, leader_worker_set, lws_pod
from tests.support.world import Fate


def test_nothing_is_allocated_until_the_whole_gang_has_devices(world):
    equip(world, 2, 2)
    world.add(gang_job("g", 5, **ONE))
    world.advance(30)
    assert not world.devices_of()
    assert "4 of 5 slots have room" in world.why_pending("g-0")
    equip(world, 1, 1)
    world.settle()
    assert len(world.bound("g")) == len(set(world.devices_of())) == 5


def test_members_are_counted_by_the_devices_that_they_select(world):
    equip(world, 2, 4)
    world.add(claim_template("first", request(where=attribute_is("index", 0))))
    world.add(gang_job("g", 3, resourceClaims=from_templates("first")))
    world.advance(30)
    assert not world.devices_of()
    assert "2 too few free devices for request gpu" in world.why_pending("g-0")


def test_a_member_that_takes_any_device_leaves_a_picky_one_its_own(world):
    equip(world, 1, 2)
    world.add(claim_template("first", request(where=attribute_is("index", 0))))
    groups = task_group("any", 1), task_group("picky", 1)
    for name, template in (("any", "one"), ("picky", "first")):
        marks = gang(*groups, member_of=name)
        world.add(pod(name, app="g", annotations=marks, resourceClaims=from_templates(template)))
    world.advance(1)
    assert (world.devices_of("any"), world.devices_of("picky")) == (
        ["node-0/gpu-1"],
        ["node-0/gpu-0"],
    )


def test_a_gang_that_shares_one_claim_is_charged_for_it_once(world):
    equip(world, 2, 2)
    world.add(
        resource_claim("c", request(count=2)), gang_job("g", 4, resourceClaims=from_claims("c"))
    )
    world.advance(1)
    assert len(world.bound("g")) == 4
    assert sum(is_step(each, "allocate") or is_step(each, "reserve") for each in world.writes) == 1


def test_a_refused_member_makes_the_others_give_their_devices_back(world):
    equip(world, 1, 3)
    spoil(world, "allocate", Fate(None, refusal(403, "Forbidden")), skip=2)
    world.add(gang_job("g", 3, **ONE))
    world.advance(0.5)
    assert any(is_step(each, "unreserve") for each in world.writes)
    assert not world.devices_of()
    assert not world.bound()
    assert "403 Forbidden" in world.why_pending("g-0")
    world.until(lambda: len(world.bound("g")) == 3, within=5)


@pytest.mark.parametrize("restart", [False, True])
def test_devices_are_held_for_members_that_do_not_exist_yet(world, restart):
    equip(world, 2, 2)
    marks = gang(task_group("workers", 4))
    world.add(pod("g-0", app="g", annotations=marks, **ONE))
    world.until(lambda: world.node_of("g-0"), within=5)
    world.add(pod("other", **ONE))
    world.restart() if restart else None
    world.advance(5)
    assert not world.node_of("other")
    assert not world.placeholders()
    world.add(*(pod(f"g-{i}", app="g", annotations=marks, **ONE) for i in (1, 2, 3)))
    world.advance(1)
    assert len(world.bound("g")) == 4


def test_a_leader_waits_for_the_devices_that_its_workers_template_names(world):
    equip(world, 1, 1)
    template = {"workerTemplate": {"spec": ONE}}
    workload = merged(leader_worker_set("g", 3), {"spec": {"leaderWorkerTemplate": template}})
    world.add(workload, leader := lws_pod("g", 0, 3))
    world.advance(30)
    assert not world.node_of(leader)
    equip(world, 1, 1)
    world.until(lambda: world.node_of(leader), within=5)


def test_executors_that_ask_for_an_extended_resource_have_its_devices_held(world):
    world.add(device_class(extendedResourceName="nvidia.com/gpu"))
    world.add(resource_slice(world.add_nodes(1)[0], gpus(2)))
    marks = gang(task_group("driver", 1), task_group("workers", 2, gpus=1))
    later = executors(2, after_seconds=10, gpus=1, app="g", annotations=gang(member_of="workers"))
    world.add(pod("driver", app="g", annotations=marks | later))
    world.advance(5)
    world.add(pod("other", gpus=1))
    world.advance(10)
    assert (len(world.bound("g")), len(world.devices_of()), world.node_of("other")) == (3, 2, None)


def test_a_held_slot_moves_when_its_devices_are_withdrawn(world):
    first, second = equip(world, 2, 1)
    world.add(pod("g-0", app="g", annotations=gang(task_group("workers", 2)), **ONE))
    world.until(lambda: world.node_of("g-0"), within=5)
    (spare,) = equip(world, 1, 1)
    world.delete(resource_slice(second if world.node_of("g-0") == first else first, ()))
    world.advance(1)
    assert [allocation.node for allocation in world.board.allocations] == [spare]


def test_a_new_node_is_kept_for_a_gang_only_until_its_devices_prove_too_few(world):
    world.add(device_class(), claim_template("four", request(count=4)))
    world.add(
        *(pod(f"w-{n}", resourceClaims=from_templates("four"), **in_kueue("g", 2)) for n in (0, 1))
    )
    world.advance(10)
    (name,) = world.add_nodes(1, cpu=2)
    world.advance(10)
    world.add(pod("small"))
    world.advance(10)
    assert world.node_of("small") is None

    world.add(resource_slice(name, gpus(2)))
    world.advance(40)
    assert world.node_of("small") == name
