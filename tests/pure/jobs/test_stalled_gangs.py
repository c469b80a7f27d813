"""A gang that cannot work gives its room back."""

import pytest

from tests.pure.jobs.helpers import shared_cluster, started
from tests.support import job_controllers as c
from tests.support.job_controllers import GANG, job_named, running
from tests.support.manifests import gang, pod, pods, task_group


def lose_a_node(world, member):
    world.delete(world.node(world.node_of(member)), member)


@pytest.mark.parametrize(
    ("properties", "seconds"),
    [
        ({}, 1800),
        ({"gang.recovery-timeout": "5m"}, 300),
        ({"gang.recovery-timeout": "never"}, None),
    ],
)
def test_one_below_its_minimum_is_requeued_for_work_that_waits(world, properties, seconds):
    shared_cluster(world, **properties)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG, spec={"backoffLimit": 1}))
    lose_a_node(world, running(work)[0])
    world.add(pod("other"))
    if seconds is None:
        assert not world.advance(86_400, unless=lambda: world.node_of("other"))
        return
    assert seconds <= world.until(lambda: world.node_of("other")) < seconds + 5
    assert (work.retries_spent, job_named(world, "train").last_requeue.reason) == (1, "Stalled")

    world.add_nodes(2, cpu=1)
    started(world, work)


def test_it_keeps_its_room_until_some_work_could_use_that(world):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG, spec={"backoffLimit": 1}))
    lose_a_node(world, running(work)[0])
    world.add(pod("too-large", cpu=2))
    world.advance(10_000)
    assert len(running(work)) == 3

    world.add(pod("other"))
    assert world.until(lambda: world.node_of("other")) < 35


def test_one_with_a_member_that_never_runs_is_requeued_too(world):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG))
    world.patch(running(work)[0], {"status": {"phase": "Pending"}})
    world.add(pod("other", priority=1))
    assert 1795 < world.until(lambda: world.node_of("other")) < 1805
    assert work.retries_spent == 0


def test_by_default_one_that_would_not_come_back_is_left_alone(world):
    shared_cluster(world)
    world.add(*pods("bare", 4, app="bare", annotations=gang(task_group("all", 4))))
    world.advance(5)
    lose_a_node(world, "bare-0")
    world.add(pod("other"))
    world.advance(10_000)
    assert len(world.running("bare")) == 3
