"""No gang waits for pods that wait for it: their room is held instead."""

import pytest

from tests.support import operators as op
from tests.support.manifests import pod, pods
from tests.support.operators import COSCHEDULING, VOLCANO

STAGED = {  # objects, the pods that come first, and those that need them. Each takes 7 CPUs.
    "spark": (
        [op.pod_group(COSCHEDULING, "g", minMember=1, minResources={"cpu": "7"})],
        [pod("driver", **op.in_coscheduling("g", **{"spark-role": "driver"}))],
        pods("executor", 3, cpu=2, **op.in_coscheduling("g")),
    ),
    "flink": (
        [op.pod_group(COSCHEDULING, "g", minMember=4, minResources={"cpu": "7"})],
        [pod("jobmanager", **op.in_coscheduling("g", component="jobmanager"))],
        pods("taskmanager", 3, cpu=2, **op.in_coscheduling("g")),
    ),
    "mpi launcher": (
        [op.mpi_job("g", 3, worker_cpu=2)],
        [op.mpi_pod("g", "worker", n, cpu=2) for n in range(3)],
        [op.mpi_pod("g", "launcher", 0)],
    ),
    "mpi launcher in a group": (
        [op.pod_group(VOLCANO, "g", minMember=4, minResources={"cpu": "7", "count/pods": "4"})],
        [op.mpi_pod("g", "worker", n, cpu=2, **op.in_volcano("g")) for n in range(3)],
        [op.mpi_pod("g", "launcher", 0, **op.in_volcano("g"))],
    ),
    "leader ready": (
        [op.leader_worker_set("g", 4, worker_cpu=2)],
        [op.lws_pod("g", 0, 4)],
        [op.lws_pod("g", n, 4, cpu=2) for n in (1, 2, 3)],
    ),
    "leader ready in a group": (
        [op.leader_worker_set("g", 4, worker_cpu=2), op.pod_group(VOLCANO, "g", minMember=1)],
        [op.lws_pod("g", 0, 4, **op.in_volcano("g"))],
        [op.lws_pod("g", n, 4, cpu=2, **op.in_volcano("g")) for n in (1, 2, 3)],
    ),
    "jobset in order": (
        [
            op.jobset(
                "g",
                op.replicated_job("a", 1),
                op.replicated_job("b", 3, cpu=2),
                startupPolicy={"startupPolicyOrder": "InOrder"},
            )
        ],
        [op.jobset_pod("g", "a", 0)],
        [op.jobset_pod("g", "b", n, cpu=2) for n in range(3)],
    ),
    "jobset after ready": (
        [
            op.jobset(
                "g",
                op.replicated_job("a", 1),
                op.replicated_job("b", 3, cpu=2, dependsOn=[{"name": "a", "status": "Ready"}]),
            )
        ],
        [op.jobset_pod("g", "a", 0)],
        [op.jobset_pod("g", "b", n, cpu=2) for n in range(3)],
    ),
    "jobset followers": (
        [
            op.jobset(
                "g",
                op.replicated_job("a", 1, 7),
                annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"},
            )
        ],
        [op.jobset_pod("g", "a", 0)],
        [op.jobset_pod("g", "a", n) for n in range(1, 7)],
    ),
    "ray submitter": (
        [op.pod_group(VOLCANO, "g", minMember=3, minResources={"cpu": "7"})],
        [pod(f"ray-{n}", cpu=2, **op.in_volcano("g", "workers")) for n in range(3)],
        [pod("submitter", **op.in_volcano("g", "submittergroup"))],
    ),
}


@pytest.mark.parametrize(("objects", "first", "later"), STAGED.values(), ids=STAGED)
def test_room_is_held_for_members_that_need_the_others_to_run(world, objects, first, later):
    world.add_nodes(1, cpu=7)
    world.add(pod("running"))
    world.advance(1)
    world.add(*objects, *first)
    world.advance(30)
    assert not any(map(world.node_of, first))

    world.finish("running")
    world.advance(30)
    assert all(map(world.node_of, first))
    world.add(pod("rival"))
    world.restart()
    for each in later:
        world.advance(5)
        world.add(each)
    world.advance(5)
    assert all(map(world.node_of, later))
    assert not world.node_of("rival")
    assert not world.placeholders()


def test_jobs_that_wait_for_another_to_complete_are_a_gang_of_their_own(world):
    world.excused = {"I4"}  # the checker takes a JobSet for one gang, with one clock
    world.add_nodes(2, cpu=1)
    after = [{"name": "fetch", "status": "Complete"}]
    world.add(
        op.jobset(
            "g", op.replicated_job("fetch", 1), op.replicated_job("train", 2, dependsOn=after)
        )
    )
    world.add(fetch := op.jobset_pod("g", "fetch", 0))
    world.advance(5)
    world.finish(*world.running())
    world.add(first := op.jobset_pod("g", "train", 0))
    world.advance(5)
    assert world.node_of(fetch)
    assert not world.node_of(first)
    world.add(op.jobset_pod("g", "train", 1))
    world.advance(5)
    assert len(world.running()) == 2
