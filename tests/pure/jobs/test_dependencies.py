"""A job that is to start after others."""

import pytest

from tests.pure.jobs.helpers import reasons, shared_cluster, started
from tests.support import job_controllers as c
from tests.support.job_controllers import GANG, pods_of, running
from tests.support.manifests import pod

AFTER = "gang-reconciler/after"


def reported(world, work):
    world.advance(10)
    assert reasons(world, pods_of(work)) == {"Dependency"}
    return world.why_pending(pods_of(work)[0])


@pytest.mark.parametrize("where", ["annotations", "marks"])
@pytest.mark.parametrize("text", ["prep,fetch", " job/prep , fetch,\n", "fetch prep prep"])
def test_it_holds_nothing_until_they_have_all_completed(world, where, text):
    shared_cluster(world)
    fields = {"marks": GANG}
    fields[where] = fields.get(where, {}) | {AFTER: text}
    train = c.Job.of(world, "train", 4, **fields)
    assert "there is no job" in reported(world, train)

    c.Job.of(world, "prep", 1, run_seconds=100)
    world.add(pod("fetch", run_seconds=300))
    assert "it waits for" in reported(world, train)
    assert not world.board.reservations
    assert not world.placeholders()
    assert 289 < world.until(lambda: len(running(train)) == 4) < 292


def test_it_goes_on_waiting_after_a_failure_until_a_namesake_completes(world):
    shared_cluster(world)
    prep = started(world, c.Job.of(world, "prep", 1), 1)
    train = c.Job.of(world, "train", 1, annotations={AFTER: "prep"})
    world.finish(running(prep)[0], phase="Failed")
    assert "prep is Failed" in reported(world, train)

    prep.delete()
    c.Job.of(world, "prep", 1, run_seconds=5)
    started(world, train, 1)


def test_a_dependency_that_has_completed_may_be_deleted(world):
    shared_cluster(world, nodes=2)
    world.add(pod("blocker", run_seconds=600))
    prep = c.Job.of(world, "prep", 1, run_seconds=5)
    train = c.Job.of(world, "train", 2, annotations={AFTER: "prep"}, marks=GANG)
    world.until(lambda: prep.outcome)
    prep.delete()
    world.advance(5)
    world.restart(after=15)
    world.until(lambda: len(running(train)) == 2, within=600)


def test_it_can_follow_a_job_of_another_scheduler(world):
    shared_cluster(world)
    prep = c.Job.of(world, "prep", 1, schedulerName="default-scheduler", node="node-0")
    train = c.Job.of(world, "train", 1, annotations={AFTER: "prep"})
    assert "it waits for prep" in reported(world, train)
    world.finish(running(prep)[0])
    started(world, train, 1)


@pytest.mark.parametrize("names", ["a", "ab", "abc"])
def test_a_circle_is_named_to_each_job_in_it_until_it_is_broken(world, names):
    shared_cluster(world)
    jobs = [
        c.Job.of(world, name, 1, annotations={AFTER: following}, run_seconds=5)
        for name, following in zip(names, names[1:] + names[0], strict=True)
    ]
    for index, each in enumerate(jobs):
        assert " after ".join((names * 2)[index : index + len(names) + 1]) in reported(world, each)

    world.patch(jobs[-1].obj, {"metadata": {"annotations": {AFTER: None}}})
    world.until(lambda: all(each.outcome for each in jobs), within=30)


@pytest.mark.parametrize(
    ("text", "said"),
    [("prep;fetch", "'prep;fetch' is not the name"), (",".join(map(str, range(101))), "over 100")],
    ids=["name", "count"],
)
def test_a_list_that_cannot_be_read_is_named(world, text, said):
    shared_cluster(world)
    assert said in reported(world, c.Job.of(world, "train", 1, annotations={AFTER: text}))


def test_pods_that_are_seen_before_their_job_wait_for_it(world):
    shared_cluster(world)
    owner = {"kind": "Job", "name": "train", "uid": "late", "controller": True}
    early = pod("early")
    world.add(early | {"metadata": early["metadata"] | {"ownerReferences": [owner]}})
    assert 1 <= world.until(lambda: world.node_of("early")) < 3
