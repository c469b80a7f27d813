"""I2 for gangs from operators."""

import pytest

from tests.pure.invariants.story import Story
from tests.support import operators as op
from tests.support.manifests import job, pod, pods
from tests.support.operators import COSCHEDULING, GANG, VOLCANO


def of_job(marks):
    members = pods("w", 3, annotations=marks)
    for each in members:
        each["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "g", "uid": "g"}]
    return [job("g", 3), *members]


GANGS_OF_THREE = {
    "Job": of_job(GANG),
    "Job that prefers a rack": of_job({"gang-reconciler/preferred-topology": "rack"}),
    "Kueue": pods("w", 3, **op.in_kueue("g", 3)),
    "coscheduling": [
        op.pod_group(COSCHEDULING, "g", minMember=3),
        *pods("w", 3, **op.in_coscheduling("g")),
    ],
    "Volcano": [op.pod_group(VOLCANO, "g", minMember=3), *pods("w", 3, **op.in_volcano("g"))],
    "native": [op.native_group("g", 3), *pods("w", 3, schedulingGroup={"podGroupName": "g"})],
    "JobSet": [
        op.jobset("g", op.replicated_job("a", 1), op.replicated_job("b", 2)),
        *(op.jobset_pod("g", role, index) for index, role in enumerate("abb")),
    ],
    "LeaderWorkerSet": [op.lws_pod("g", index, 3) for index in range(3)],
    "MPIJob": [
        op.mpi_job("g", 2),
        op.mpi_pod("g", "launcher", 0),
        *(op.mpi_pod("g", "worker", n) for n in range(2)),
    ],
    "RayCluster": [op.ray_cluster("g", 2), *op.ray_pods("g", 2)],
}


def started(objects, bound):
    story = Story(1)
    story.add(*objects)
    names = [each["metadata"]["name"] for each in objects if each["kind"] == "Pod"]
    for name in names[bound:]:
        story.explain(name, "3 of 3 slots have a node", "WaitingForGang")
    for name in names[:bound]:
        story.bind(name)
    return story


@pytest.mark.parametrize("objects", GANGS_OF_THREE.values(), ids=GANGS_OF_THREE)
def test_a_gang_starts_only_when_its_minimum_is_there(objects):
    started(objects, 3).shows(None)
    started(objects[:-1], 2).shows("I2", "with 2 of its 3 members")


@pytest.mark.parametrize(
    ("seconds", "fault"), [(1, None), (20, "the first of 3 members, and only 2")]
)
def test_all_of_the_minimum_is_bound(seconds, fault):
    story = started(GANGS_OF_THREE["Kueue"], 2)
    story.wait(seconds)
    story.shows(fault)


@pytest.mark.parametrize(("held", "fault"), [(2, None), (1, "2 of its 3")])
def test_room_that_is_held_stands_for_members_that_come_later(held, fault):
    story = Story(1)
    story.add(pod("leader", **op.in_kueue("g", 3)))
    story.bind("leader", attempt={"holds": {"members": {"node-0": held}}})
    story.shows(fault)
