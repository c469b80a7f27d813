"""Each source's gang starts whole or not at all, and a faulty one says why."""

import pytest

from reconciler.sandbox.objects import name_of
from tests.support import operators as op
from tests.support.manifests import gang_job, job, pod, pods, priority_class
from tests.support.operators import COSCHEDULING, GANG, VOLCANO
from tests.support.queues import queue, queues_yaml

GANGS_OF_FOUR = {
    "job": [job("g", 4, annotations=GANG)],
    "job by label": [job("g", 4, labels=GANG)],
    "kueue": pods("g", 4, **op.in_kueue("g", 4)),
    "koordinator": pods("g", 4, **op.in_koordinator("g", 4)),
    "older labels": pods("g", 4, **op.in_older_coscheduling("g", 4)),
    "coscheduling": [
        *pods("g", 4, **op.in_coscheduling("g")),
        op.pod_group(COSCHEDULING, "g", minMember=4),
    ],
    "volcano": [op.pod_group(VOLCANO, "g", minMember=4), *pods("g", 4, **op.in_volcano("g"))],
    "native": [op.native_group("g", 4), *pods("g", 4, schedulingGroup={"podGroupName": "g"})],
    "jobset": [
        op.jobset("g", op.replicated_job("w", 2, 2)),
        *(op.jobset_pod("g", "w", n) for n in range(4)),
    ],
    "leaderworkerset": [op.lws_pod("g", n, 4) for n in range(4)],
    "mpi": [
        op.mpi_job("g", 3),
        op.mpi_pod("g", "launcher", 0),
        *(op.mpi_pod("g", "worker", n) for n in range(3)),
    ],
    "ray": [op.ray_cluster("g", 3), *op.ray_pods("g", 3)],
}


@pytest.mark.parametrize("objects", GANGS_OF_FOUR.values(), ids=GANGS_OF_FOUR)
def test_a_gang_waits_whole_for_as_long_as_it_takes(world, objects):
    world.add_nodes(3, cpu=1)
    world.add(*objects)
    world.advance(2000)
    world.restart()
    world.advance(2000)
    assert not world.bound()
    assert all("3 of 4 slots" in world.why_pending(each) for each in world.pods())

    world.add_nodes(1, cpu=1)
    world.advance(5)
    assert len(world.running()) == 4
    assert not world.placeholders()


def test_a_queue_makes_gangs_of_its_jobs_unless_they_decline(world):
    world.add_nodes(3, cpu=1)
    world.configure(queues_yaml(queue("default", properties={"gang.infer": "enabled"})))
    world.add(job("whole", 4), job("singly", 4, annotations={"gang-reconciler/gang": "false"}))
    world.advance(10)
    assert (len(world.bound("whole")), len(world.bound("singly"))) == (0, 3)

    world.configure(queues_yaml(queue("default")))
    world.finish(*world.running())
    world.advance(10)
    assert 0 < len(world.bound("whole")) < 4


def test_a_number_is_the_minimum_and_the_rest_start_singly(world):
    world.add_nodes(1, cpu=1)
    world.add(job("g", 4, annotations={"gang-reconciler/gang": "2"}))
    world.advance(10)
    assert not world.bound()
    world.add_nodes(2, cpu=1)
    world.advance(10)
    assert len(world.bound()) == 3


def test_yunikorns_annotations_win(world):
    world.add_nodes(2, cpu=1)
    world.add(gang_job("g", 2, **op.in_kueue("g", 9)))
    world.advance(1)
    assert len(world.bound()) == 2


def test_members_that_do_not_exist_are_waited_for_with_nothing_held(world):
    world.add_nodes(4, cpu=1)
    world.add(*pods("g", 3, **op.in_kueue("g", 4)))
    world.advance(60)
    assert not world.bound()
    assert not world.placeholders()
    assert "3 of 4 members exist" in world.why_pending("g-0")


BAD = {
    "does not exist": [pod("bad", **op.in_volcano("g"))],
    "minMember is -1": [op.pod_group(VOLCANO, "g", minMember=-1), pod("bad", **op.in_volcano("g"))],
    "limit is 20000": [
        op.pod_group(VOLCANO, "g", minMember=2**31),
        pod("bad", **op.in_volcano("g")),
    ],
    "wrong type": [op.pod_group(VOLCANO, "g", minTaskMember=[1]), pod("bad", **op.in_volcano("g"))],
    "highestTierAllowed is 1": [
        op.pod_group(VOLCANO, "g", networkTopology={"mode": "hard", "highestTierAllowed": 1}),
        pod("bad", **op.in_volcano("g")),
    ],
    "namespace 'other'": [
        op.pod_group(VOLCANO, "g", minMember=1),
        pod("bad", **op.in_volcano("other/g")),
    ],
    "disagree": [pod("bad", **op.in_kueue("g", 2)), pod("worse", **op.in_kueue("g", 1))],
    "total-count is 'many'": [pod("bad", **op.in_kueue("g", "many"))],
    "gang is 'yes'": [pod("bad", annotations={"gang-reconciler/gang": "yes"})],
    "0 workloads": [pod("bad", annotations=GANG)],
}


@pytest.mark.parametrize(("cause", "objects"), BAD.items(), ids=BAD)
def test_a_faulty_gang_says_why_and_holds_up_nothing(world, cause, objects):
    world.add_nodes(1, cpu=4)
    world.add(*objects, pod("good", cpu=4))
    world.advance(30)
    world.finish("good")
    world.advance(30)
    assert list(map(name_of, world.bound())) == ["good"]
    assert cause in world.why_pending("bad")


def test_a_mark_that_makes_no_gang_gets_a_warning(world):
    world.add_nodes(1)
    world.add(
        pod("kai", annotations={"pod-group-name": "g"}), op.lws_pod("g", 0, 4, annotations={})
    )
    world.advance(1)
    assert len(world.running()) == 2
    for each in world.pods():
        assert "makes no gang" in world.events(each, type="Warning")[0]["note"]


@pytest.mark.parametrize("objects", GANGS_OF_FOUR.values(), ids=GANGS_OF_FOUR)
def test_a_new_leader_finishes_a_gang_that_was_half_bound_before_other_work(world, objects):
    world.add_nodes(4, cpu=1)
    world.add(*objects)
    while len(world.bound()) < 2:
        assert world.step()
    world.add(priority_class("high", 100), pod("rival", priorityClassName="high"))
    world.restart()
    world.advance(5)
    assert len(world.running()) == 4
    assert not world.node_of("rival")


@pytest.mark.parametrize("source", [each for each in GANGS_OF_FOUR if each != "ray"])  # elastic
def test_a_new_leader_knows_that_a_gang_has_lost_a_member(world, source):
    world.add_nodes(4, cpu=1)
    world.add(*GANGS_OF_FOUR[source])
    world.advance(5)
    world.delete(world.running()[-1])
    world.restart()
    world.advance(10)
    assert [gang.below_minimum for gang in world.board.gangs] == [True]
    assert not world.placeholders()
