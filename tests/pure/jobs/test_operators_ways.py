"""What the real operators were seen to do with a requeue and a time limit, beyond the usual."""

import pytest

from reconciler.controllers.writes import EditWorkload
from reconciler.sandbox.objects import uid_of
from tests.pure.jobs.helpers import LIMIT, intrude, shared_cluster, started
from tests.support import job_controllers as c
from tests.support.job_controllers import GANG, is_live, job_named, pods_of, running


@pytest.mark.parametrize(("kind", "policy"), [(c.PyTorchJob, "OnFailure"), (c.TFJob, "Never")])
def test_a_training_job_completes_after_three_preemptions(world, kind, policy):
    shared_cluster(world)
    work = kind.of(world, "train", 4, marks=GANG, policy=policy, run_seconds=100, stop_seconds=2)
    for turn in range(3):
        started(world, work)
        intrude(world, f"urgent-{turn}", count=4)
    world.until(lambda: work.outcome)
    assert (work.outcome, work.retries_spent) == ("Succeeded", 0)


@pytest.mark.parametrize("kind", [c.LeaderWorkerSet, c.RayCluster])
def test_what_never_completes_comes_back_whole_after_each_preemption(world, kind):
    shared_cluster(world)
    work = kind.of(world, "serve", 4, marks=GANG, stop_seconds=2)
    for turn in range(3):
        started(world, work)
        world.advance(5)
        intrude(world, f"urgent-{turn}", count=4)
        world.advance(10)
        assert not running(work)
    assert world.until(lambda: len(running(work)) == 4) < 15


def test_a_leader_worker_sets_group_starts_afresh_at_its_limit(world):
    shared_cluster(world)
    work = c.LeaderWorkerSet.of(world, "serve", 4, marks=GANG, annotations={LIMIT: "10m"})
    first = set(map(uid_of, running(started(world, work))))
    world.advance(610)
    assert len(running(work)) == 4
    assert first.isdisjoint(map(uid_of, running(work)))


def test_a_ray_job_at_its_limit_leaves_no_submitter_waiting(world):
    shared_cluster(world)
    work = started(world, c.RayJob.of(world, "hung", 4, marks=GANG, annotations={LIMIT: "10m"}))
    world.advance(660)
    assert job_named(world, "hung").state == "TimedOut"
    assert not any(map(is_live, pods_of(work)))


KEEP = {"policy": "DeleteNone"}
RULES = {"deletionRules": [{"policy": "DeleteSelf", "condition": {"jobStatus": "SUCCEEDED"}}]}
NEVER_SHUT_DOWN = [
    {"deletionStrategy": RULES},
    {"deletionStrategy": {"onSuccess": KEEP, "onFailure": KEEP}},
]


@pytest.mark.parametrize("spec", [*NEVER_SHUT_DOWN, {"submissionMode": "InteractiveMode"}])
def test_a_ray_job_that_suspending_would_ruin_is_evicted_and_told(world, spec):
    shared_cluster(world)
    work = started(world, c.RayJob.of(world, "train", 4, spec=spec))
    intrude(world, "urgent", count=4)
    assert work.outcome is None
    assert not any(isinstance(write, EditWorkload) for write in world.writes)
    assert any("It is not requeued" in each["note"] for each in world.events(reason="Preempted"))


@pytest.mark.parametrize("spec", NEVER_SHUT_DOWN)
def test_a_ray_job_with_its_own_deletion_strategy_stays_valid_at_its_limit(world, spec):
    shared_cluster(world)
    work = started(world, c.RayJob.of(world, "hung", 4, spec=spec, annotations={LIMIT: "10m"}))
    world.advance(660)
    assert (work.status["reason"], running(work)) == ("DeadlineExceeded", [])
