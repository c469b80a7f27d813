"""No job fails or completes by our requeue, none stays suspended, and each that can run ends.

`--seeds 300` tries more clusters than the suite does.
"""

import pytest

from reconciler.controllers.jobs.controller import JobController
from reconciler.controllers.preemption.requeueing import Requeueing
from tests.pure.jobs.helpers import intrude, shared_cluster, started
from tests.support import job_controllers as c
from tests.support.job_traffic import JobTraffic
from tests.support.world import World

_SUITE_SEEDS = 60


def play(seed, *, moves=False):
    traffic = JobTraffic(seed, moves=moves)
    try:
        requeues = traffic.run()
        assert not traffic.violations()
    except Exception as error:
        error.add_note(f"The seed is {seed}.")
        raise
    return len(traffic.world.events(reason="Moved")) if moves else requeues


@pytest.mark.timeout(0)
def test_jobs_end_as_they_would_have_without_their_requeues(request):
    count = request.config.getoption("seeds")
    seeds = range(count if count > _SUITE_SEEDS else count // 10)
    assert sum(map(play, seeds)) >= len(seeds)


@pytest.mark.timeout(0)
def test_jobs_end_as_they_would_have_without_their_moves(request):
    count = request.config.getoption("seeds")
    seeds = range(count if count > _SUITE_SEEDS else count // 15)
    assert sum(play(seed, moves=True) for seed in seeds)


@pytest.mark.parametrize(
    ("kind", "owner", "step", "said"),
    [
        (c.Job, Requeueing, "untracking_writes", "would count that as a failure"),
        (c.PyTorchJob, Requeueing, "operators_writes", "has lost no pod but those that we took"),
        (c.PyTorchJob, JobController, "_resume", "stays suspended"),
    ],
)
def test_a_requeue_that_lacks_a_step_is_noticed(monkeypatch, kind, owner, step, said):
    monkeypatch.setattr(owner, step, lambda *arguments: [])
    shared_cluster(world := World())
    started(world, kind.of(world, "train", 4, stop_seconds=1))
    intrude(world, "urgent")
    world.advance(60)
    assert any(line.startswith("I17") and said in line for line in world.violations())
