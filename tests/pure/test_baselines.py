"""The classic policies that the benchmarks compare ours with."""

import pytest

from bench import baselines
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import PROCESSOR, equal_nodes

JOBS = [
    Job("running", 0, 100, members=2, limit=100),
    Job("large", 1, 10, members=4, limit=10),
    Job("too long", 2, 5, members=2, limit=200),
    Job("short", 3, 5, members=2, limit=5),
    Job("beside the large one", 9, 500, members=1, limit=500),
]


@pytest.mark.parametrize(
    ("backfill", "starts"), [(False, [0, 100, 110, 110, 110]), (True, [0, 100, 110, 3, 9])]
)
def test_only_easy_starts_later_jobs_and_only_those_that_delay_no_one(backfill, starts):
    replayed = baselines.replay(JOBS, equal_nodes(5, PROCESSOR), backfill=backfill)
    assert [each.start for each in replayed.results] == starts


def test_first_fit_lets_every_later_job_that_fits_pass_a_large_one():
    replayed = baselines.first_fit(JOBS, equal_nodes(5, PROCESSOR))
    assert [each.start for each in replayed.results] == [0, 100, 2, 7, 9]
