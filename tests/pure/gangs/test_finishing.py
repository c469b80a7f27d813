"""A gang's plan breaks no rule and can be finished, and asks only for members that can come."""

import pytest

from reconciler.sandbox.objects import uid_of
from reconciler.simulation.store import merged
from tests.support.manifests import (
    ZONE,
    claim,
    gang,
    gang_job,
    job,
    node,
    pod,
    storage_class,
    task_group,
)
from tests.support.queues import queue, queues_yaml


def another_pod_of(world, job_name, name):
    made = world.store.objects["Job"]["default", job_name]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job_name, "uid": uid_of(made)}
    meta = {"name": name, "ownerReferences": [owner | {"controller": True}]}
    return merged(made["spec"]["template"], {"apiVersion": "v1", "kind": "Pod", "metadata": meta})


def test_a_member_that_outstays_its_grace_keeps_its_node_but_not_its_quota(world):
    world.configure(queues_yaml(queue("default", max=2)))
    world.add_nodes(3, cpu=1)
    world.add(gang_job("mpi", members=2))
    world.settle()
    world.delete("mpi-1", stop_seconds=10**6)
    world.add(another_pod_of(world, "mpi", "again"))

    assert 30 <= world.until(lambda: world.node_of("again")) <= 33
    assert len(set(map(world.node_of, ("mpi-0", "mpi-1", "again")))) == 3


@pytest.mark.parametrize("left", [1, 2])
def test_the_last_pods_of_a_job_wait_for_no_members_that_will_never_exist(world, left):
    world.add_nodes(1, cpu=4)
    world.add(job("sweep", 4, completions=4 + left, annotations=gang(task_group("workers", 4))))
    world.settle()
    world.finish(*world.running("sweep"))
    world.add(pod("other", cpu=3))
    world.advance(1)
    last = [f"last-{index}" for index in range(left)]
    world.add(*(another_pod_of(world, "sweep", name) for name in last))
    world.advance(15)

    assert not world.placeholders()
    assert [bool(world.node_of(name)) for name in last] == [left == 1] * left
    world.finish("other")
    world.advance(1)
    assert all(map(world.node_of, last))


def test_a_rescue_takes_every_seat_that_its_plan_needs_gone(world):
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"x": "1"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    on_drivers = {"nodeSelector": {"role": "driver"}}

    def start(app, members, cpu):
        workers = task_group("workers", members, cpu=cpu, labels={"x": "1"}, affinity=apart)
        marks = gang(task_group("driver", 1, **on_drivers), workers)
        world.add(pod(app, app=app, annotations=marks, **on_drivers))
        world.advance(5)

    def lose(name):
        world.delete(
            world.node(name), *(p for p in world.placeholders() if world.node_of(p) == name)
        )
        world.advance(5)

    world.add(node("drivers", cpu=2, zone="z0", labels={"role": "driver"}), node("n1", zone="z1"))
    start("old", 1, 8)
    world.add(node("n2", cpu=4, zone="z2"), node("n3", cpu=4, zone="z3"))
    start("young", 2, 4)
    world.add(node("n4", zone="z2"))
    world.advance(1)
    lose("n3")
    lose("n1")

    assert list(map(world.node_of, world.placeholders(bound=True))) == ["n4"]
    assert world.events("young", action="GangYielded")


def test_a_shared_volume_of_unknown_reach_is_made_where_the_whole_gang_fits(world):
    world.add(node("idle", cpu=3), node("busy", cpu=8), pod("running", cpu=4, node="busy"))
    world.add(
        storage_class("local-path", provisioner="example.com/local"), claim("data", "local-path")
    )
    world.add(gang_job("pair", members=2, cpu=2, claims=["data"]))
    world.settle()

    marks = world.claim("data")["metadata"]["annotations"]
    assert marks["volume.kubernetes.io/selected-node"] == "busy"
    assert {allocation.node for allocation in world.board.allocations} == {"busy"}
