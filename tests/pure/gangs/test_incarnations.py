"""A new run of a workload is a new gang, and a new revision of a Deployment is not."""

import pytest

from tests.support import operators as op
from tests.support.operator_pods import made_for, submit
from tests.support.operators import VOLCANO


@pytest.mark.parametrize("restart", [False, True])
def test_a_group_with_a_new_leader_waits_whole(world, restart):
    world.add_nodes(4, cpu=1)
    world.add(lws := op.leader_worker_set("g", 4))
    world.add(*(members := made_for(world.store.current(lws))))
    world.advance(60)
    leader, *workers = members
    drained = world.node(world.node_of(leader))
    world.patch(drained, {"spec": {"unschedulable": True}})
    world.delete(leader)
    world.advance(1)
    for each in members:  # each is made again before the next has gone
        if each in workers:
            world.delete(each)
            world.advance(1)
        world.add(each)
        world.restart() if restart else None
        world.advance(1)
    world.advance(60)
    assert not world.bound()

    world.patch(drained, {"spec": {"unschedulable": None}})
    world.advance(5)
    assert len(world.running()) == 4


def test_a_workload_that_is_made_again_does_not_join_its_namesakes_pods(world):
    world.add_nodes(3, cpu=1)
    submit(world, cluster := op.ray_cluster("g", 1))
    world.advance(5)
    world.delete(cluster, "g-head")
    world.advance(1)
    world.add(cluster := op.ray_cluster("g", 3))
    world.add(head := made_for(world.store.current(cluster))[0])
    world.advance(30)
    assert not world.node_of(head)


def by_our_mark(world, revision, minimum):
    return {"annotations": {"gang-reconciler/gang": str(minimum)}}


def by_volcanos_controller(world, revision, minimum):
    world.add(op.pod_group(VOLCANO, name := f"podgroup-uid-of-web-{revision}", minMember=minimum))
    return op.in_volcano(name)


@pytest.mark.parametrize("marks", [by_our_mark, by_volcanos_controller])
@pytest.mark.parametrize("new_minimum", [4, 3])
def test_a_deployment_that_is_a_gang_rolls_out(world, marks, new_minimum):
    world.add_nodes(5, cpu=1)
    world.add(*(old := op.replicas("web", "a", range(4), **marks(world, "a", 4))))
    world.advance(5)
    new = op.replicas("web", "b", range(4), **marks(world, "b", new_minimum))
    for coming, going in zip(new, old, strict=True):
        world.add(coming)
        world.until(lambda coming=coming: world.node_of(coming), within=5)
        world.delete(going)
        world.advance(1)
    assert len(world.running()) == 4


def test_a_deployment_that_never_started_goes_by_its_newest_revision(world):
    world.add_nodes(2, cpu=1)
    world.add(*op.replicas("web", "a", range(3), **by_our_mark(world, "a", 4)))
    world.advance(5)
    world.add(*(new := op.replicas("web", "b", range(2), **by_our_mark(world, "b", 2))))
    world.advance(5)
    assert all(map(world.node_of, new))
