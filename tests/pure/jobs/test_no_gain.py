"""What a job's owner must not win, and what its neighbours and its next leader must not lose."""

import pytest

from reconciler.controllers.jobs import keeper
from reconciler.model.meta import parse_time
from reconciler.sandbox.objects import annotations_of
from tests.pure.jobs.helpers import LIMIT, shared_cluster, started
from tests.support import job_controllers as c
from tests.support.job_controllers import GANG, job_named, running
from tests.support.manifests import executors, gang, manifest, pod, task_group
from tests.support.queues import queue, queues_yaml

AFTER, EXTEND = "gang-reconciler/after", "gang-reconciler/extend"
FORGIVING = {"backoffLimit": 100}


def annotate(world, obj, marks):
    world.patch(obj, {"metadata": {"annotations": marks}})
    world.advance(1)


def seconds_left(world, pod):
    return parse_time(annotations_of(pod)["gang-reconciler/ends-at"]) - world.now


def test_a_gang_whose_pods_do_not_start_goes_behind_the_work_that_it_is_requeued_for(world):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG, stop_seconds=2))
    world.patch(running(work)[0], {"status": {"phase": "Pending"}})
    world.advance(5)
    other = c.Job.of(world, "other", 4, marks=GANG)
    assert world.until(lambda: running(other)) < 1805


def test_a_gang_that_its_owner_makes_stall_gets_no_new_limit(world):
    shared_cluster(world, **{"time-limit.max": "10m"})
    marks = GANG | {"gang-reconciler/recovery-timeout": "5s"}
    work = started(world, c.Job.of(world, "train", 4, marks=marks))
    world.advance(500)
    world.patch(running(work)[0], {"status": {"phase": "Pending"}})
    world.until(lambda: job_named(world, "train").last_requeue, within=10)
    world.advance(2)
    assert seconds_left(world, running(started(world, work))[0]) < 100


def test_an_extension_does_not_add_to_a_longer_limit_of_the_next_pod(world):
    shared_cluster(world, **{"time-limit.max": "1h"})
    web = started(world, c.Deployment.of(world, "web", 1, marks={LIMIT: "1m"}), 1)
    annotate(world, running(web)[0], {EXTEND: "59m"})
    longer = {"metadata": {"annotations": {LIMIT: "1h"}}}
    world.patch(web.obj, {"spec": {"template": longer}})
    web.delete_pods()
    (second,) = running(started(world, web, 1))

    assert 3595 < seconds_left(world, second) <= 3600
    assert world.until(lambda: world.phase_of(second) == "Failed", within=8000) < 3605


def test_a_new_leader_grants_no_extension_before_it_knows_the_promises(world):
    world.configure(queues_yaml(queue("default")))
    world.add_nodes(4, cpu=1)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG | {LIMIT: "10m"}))
    c.Job.of(world, "next", 4, marks=GANG)
    world.advance(120)
    annotate(world, running(work)[0], {EXTEND: "1h"})

    world.stalled.add("reservations")
    world.restart()
    world.advance(1)
    world.stalled.clear()
    world.advance(10)
    assert job_named(world, "train").extension == 0


def test_a_new_leader_that_has_not_listed_a_workload_yet_respects_its_extension(world):
    shared_cluster(world)
    work = started(world, c.JobSet.of(world, "train", 4, marks={LIMIT: "1m"}))
    annotate(world, running(work)[0], {EXTEND: "1h"})
    world.advance(120)

    listed = world.store.objects.pop("JobSet.jobset.x-k8s.io")
    world.restart()
    world.advance(10)
    world.store.objects["JobSet.jobset.x-k8s.io"] = listed
    annotate(world, work.obj, {"seen": "now"})
    world.advance(60)
    assert len(running(work)) == 4


def test_no_tenant_can_crowd_out_the_record_of_anothers_job(world, monkeypatch):
    monkeypatch.setattr(keeper, "_MOST_BYTES", 1000)
    world.add_nodes(4, cpu=8)
    world.add(manifest("v1", "Namespace", "noisy"), pod("mine", annotations={LIMIT: "1m"}))
    world.advance(1)
    annotate(world, "mine", {EXTEND: "1h"})
    marks = {LIMIT: "1h", EXTEND: "1h"}
    world.add(*(pod(f"p-{n}", namespace="noisy", annotations=marks) for n in range(20)))
    world.advance(5)
    assert len(world.store.objects["ConfigMap"]["default", "yunikorn-jobs"]["data"]) < 21

    world.advance(120)
    world.restart()
    world.advance(60)
    assert world.phase_of("mine") == "Running"


def test_a_job_that_has_run_does_not_wait_again_for_a_dependency_that_is_gone(world):
    shared_cluster(world)
    prep = c.Job.of(world, "prep", 1, run_seconds=5)
    work = started(world, c.Job.of(world, "train", 4, annotations={AFTER: "prep"}))
    prep.delete()
    world.patch(work.obj, {"spec": {"suspend": True}})
    world.advance(5)
    world.restart()
    world.patch(work.obj, {"spec": {"suspend": False}})
    started(world, work)


def test_a_sweep_with_a_timed_out_task_does_not_end_when_its_owner_suspends_it(world):
    shared_cluster(world, nodes=2)
    spec = FORGIVING | {"completionMode": "Indexed", "completions": 4}
    work = started(world, c.Job.of(world, "sweep", 2, marks={LIMIT: "100s"}, spec=spec), 2)
    world.advance(60)
    world.finish(running(work)[0])
    world.advance(50)
    world.patch(work.obj, {"spec": {"suspend": True}})
    world.delete(*running(work))
    world.advance(5)
    assert job_named(world, "sweep").state == "Suspended"


def test_a_timed_out_task_is_on_record_before_its_pod_is_stopped(world):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "sweep", 2, marks={LIMIT: "100s"}, spec=FORGIVING), 2)
    world.stalled.add("job records")
    world.until(lambda: job_named(world, "sweep").record)
    assert not any("activeDeadlineSeconds" in each["spec"] for each in c.pods_of(work))
    world.until(lambda: not running(work), within=2)


@pytest.mark.parametrize("stalled", ["jobs", None])
def test_a_pod_whose_workload_never_shows_starts_however_late_the_job_controller_is(world, stalled):
    shared_cluster(world)
    orphan = pod("p")
    owner = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": "gone",
        "uid": "u",
        "controller": True,
    }
    orphan["metadata"]["ownerReferences"] = [owner]
    world.stalled.add(stalled)
    world.add(orphan)
    world.advance(3)
    world.stalled.clear()
    world.until(lambda: world.node_of("p"), within=1)


def test_a_copy_of_a_pod_that_has_run_does_not_inherit_its_clock(world):
    shared_cluster(world)
    copied = {
        "gang-reconciler/ends-at": "2020-01-01T00:00:00Z",
        "gang-reconciler/run-time": '{"limit":600,"spent":590}',
    }
    world.add(pod("p", annotations=copied, restartPolicy="Always"))
    world.advance(700)
    assert world.phase_of("p") == "Running"


def test_a_driver_that_is_past_its_limit_gets_no_more_executors(world):
    later = executors(2, after_seconds=60, app="spark", annotations=gang(member_of="workers"))
    marks = gang(task_group("driver", 1), task_group("workers", 2)) | later | {LIMIT: "1m"}
    world.add_nodes(1)
    world.advance(0.5)
    world.add(pod("driver", app="spark", annotations=marks))
    world.advance(120)

    assert world.phase_of("driver") == "Failed"
    assert [world.node_of(f"driver-exec-{n}") for n in (1, 2)] == [None, None]


def test_a_pod_that_waits_for_one_past_its_limit_starts_also_if_that_is_deleted(world):
    group = {f"leaderworkerset.sigs.k8s.io/{key}": "0" for key in ("name", "group-index")}
    fields = {"labels": group, "annotations": {LIMIT: "1m", "gang-reconciler/gang": "false"}}
    shared_cluster(world)
    world.add(pod("old", **fields))
    world.advance(60.5)
    world.add(pod("new", **fields))
    world.settle()
    assert world.condition("new")["reason"] == "TimeLimitReached"

    world.delete("old")
    world.until(lambda: world.node_of("new"), within=1)
