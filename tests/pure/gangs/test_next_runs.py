"""A workload's later pods: its retries, restarts and last wave."""

import pytest

from tests.support import operators as op
from tests.support.manifests import job, pod, pods
from tests.support.operator_pods import made_by
from tests.support.operators import COSCHEDULING, GANG


def test_a_restarted_jobset_does_not_join_what_is_left_of_its_last_run(world):
    world.excused = {"I4"}  # the checker takes a JobSet for one gang, with one clock
    world.add_nodes(3, cpu=1)
    world.add(
        op.jobset("g", op.replicated_job("w", 2)), *(op.jobset_pod("g", "w", n) for n in (0, 1))
    )
    world.advance(1)
    world.add(*(again := [op.jobset_pod("g", "w", n, restart=1) for n in (0, 1)]))
    world.advance(10)
    assert not any(map(world.node_of, again))
    world.delete(world.running()[0])
    world.advance(60)
    assert all(map(world.node_of, again))


def test_a_job_that_is_scaled_or_resumed_starts_whole_at_its_present_size(world):
    world.add_nodes(3, cpu=1)
    world.add(training := job("g", 4, annotations=GANG))
    world.advance(10)
    world.patch(training, {"spec": {"parallelism": 3}})
    world.delete("g-3")
    world.advance(10)
    assert len(world.running()) == 3

    world.patch(training, {"spec": {"suspend": True}})
    world.delete(*world.pods())
    world.advance(10)
    world.patch(training, {"spec": {"suspend": False, "parallelism": 4}})
    world.add(*made_by(world, "g", "a", "b", "c", "d"))
    world.advance(60)
    assert not world.bound()


@pytest.mark.parametrize("mark", ["true", "3"])
def test_a_jobs_last_wave_is_a_gang_of_what_is_left(world, mark):
    world.add_nodes(3, cpu=1)
    world.add(job("g", 3, completions=5, annotations={"gang-reconciler/gang": mark}))
    world.advance(1)
    world.finish(*world.running())
    world.add(pod("other"), pod("another"))
    world.advance(1)
    world.add(*made_by(world, "g", "a", "b"))
    world.advance(10)
    assert not world.running("g")
    world.finish("other")
    world.advance(1)
    assert len(world.running("g")) == 2


def test_a_job_in_a_pod_group_retries_its_last_pod(world):
    world.add_nodes(2, cpu=1)
    world.add(op.pod_group(COSCHEDULING, "g", minMember=2), job("g", 2, **op.in_coscheduling("g")))
    world.advance(1)
    world.finish("g-0")
    world.finish("g-1", phase="Failed")
    world.add(*made_by(world, "g", "again"))
    world.advance(20)
    assert world.node_of("again")


def test_a_failed_pod_of_a_group_whose_others_have_succeeded_can_be_replaced(world):
    world.add_nodes(2, cpu=1)
    world.add(*pods("g", 2, **op.in_kueue("g", 2)))
    world.advance(1)
    world.finish("g-0")
    world.finish("g-1", phase="Failed")
    world.add(pod("again", **op.in_kueue("g", 2)))
    world.advance(20)
    assert world.node_of("again")


def test_a_group_that_ran_to_its_end_starts_whole_when_it_is_used_again(world):
    world.add_nodes(2, cpu=1)
    world.add(*pods("g", 2, **op.in_kueue("g", 2)))
    world.advance(1)
    world.finish("g-0", "g-1")
    world.add(pod("next", **op.in_kueue("g", 2)))
    world.advance(20)
    assert not world.node_of("next")
