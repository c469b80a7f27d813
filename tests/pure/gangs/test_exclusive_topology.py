"""Jobs and subgroups that are to have a domain each, and whose pods come one after another."""

import pytest

from reconciler.sandbox.objects import name_of
from reconciler.simulation.store import merged
from tests.support import operators as op
from tests.support.manifests import pods
from tests.support.operator_pods import exclusive_member, made_for

EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}


def add_racks(world, **sizes):
    for rack, size in sizes.items():
        world.add_nodes(size, cpu=1, labels={"rack": rack})


def rack_of(world, pod):
    return world.node(world.node_of(pod))["metadata"]["labels"]["rack"]


def jobs_of(world, jobset):
    """As stored, but with no pods."""
    world.add(jobset)
    return [world.store.create(each) for each in made_for(world.store.current(jobset))]


def follow(world, job, size):
    rack = rack_of(world, f"{name_of(job)}-0")
    world.add(*(exclusive_member(job, n, "rack", rack) for n in range(1, size)))


@pytest.mark.parametrize(("jobs", "rack_size"), [(1, 4), (2, 9), (8, 4)])
def test_each_job_of_a_jobset_gets_a_rack(world, jobs, rack_size):
    add_racks(world, small=3, **{f"r{n}": rack_size for n in range(1, jobs)})
    made = jobs_of(world, op.jobset("g", op.replicated_job("w", jobs, 4), annotations=EXCLUSIVE))
    world.add(*(exclusive_member(job, 0, "rack") for job in made))
    world.advance(30)
    assert not world.bound()

    add_racks(world, last=rack_size)
    world.advance(5)
    assert len({rack_of(world, each) for each in world.running()}) == jobs
    world.add(*pods("rival", 20))
    world.restart()
    for job in made:
        world.advance(1)
        follow(world, job, 4)
    world.advance(5)
    assert sum(name_of(each).startswith("g-") for each in world.running()) == 4 * jobs
    assert not world.placeholders()


def test_a_rack_is_held_for_a_job_that_starts_after_another(world):
    jobs = op.replicated_job("a", 1, 2), op.replicated_job("b", 1, 2)
    order = {"startupPolicyOrder": "InOrder"}
    made = jobs_of(world, op.jobset("g", *jobs, annotations=EXCLUSIVE, startupPolicy=order))
    add_racks(world, one=4)
    world.add(exclusive_member(made[0], 0, "rack"))
    world.advance(30)
    assert not world.bound()

    add_racks(world, two=2)
    world.advance(5)
    follow(world, made[0], 2)
    world.add(exclusive_member(made[1], 0, "rack"))
    world.advance(5)
    follow(world, made[1], 2)
    world.advance(5)
    assert len(world.running()) == 4


@pytest.mark.parametrize("size", [4, 5])
def test_each_subgroup_of_a_leader_worker_set_gets_a_rack(world, size):
    subgroups = {
        "metadata": {
            "annotations": {"leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology": "rack"}
        },
        "spec": {"leaderWorkerTemplate": {"subGroupPolicy": {"subGroupSize": 2}}},
    }
    world.add(lws := merged(op.leader_worker_set("g", size), subgroups))
    leader, *workers = made_for(world.store.current(lws))
    add_racks(world, one=8)
    world.add(leader)
    world.advance(30)
    assert not world.bound()

    add_racks(world, two=2)
    world.advance(5)
    world.add(*pods("rival", 10))
    for each in workers:
        world.advance(2)
        world.add(each)
    world.advance(5)
    assert all(map(world.node_of, (leader, *workers)))
