"""One identity and one state, the same for a replica that has watched and one that starts."""

import pytest

from reconciler.model.meta import format_time, parse_time
from reconciler.state.applications import user_of
from tests.pure.jobs.helpers import LIMIT, intrude, reasons, shared_cluster, started
from tests.support import job_controllers as c
from tests.support import operators as op
from tests.support.job_controllers import GANG, job_named, pods_of, running
from tests.support.manifests import executors, gang, manifest, pod, pods, task_group
from tests.support.queues import queue, queues_yaml, submitted_by

USER_INFO = "yunikorn.apache.org/user.info"
OPERATOR = submitted_by("system:serviceaccount:operators:controller")


def listed(world):
    """Before a restart, and after."""

    def rows():
        world.advance(1)
        return sorted((job.kind, job.name, job.state) for job in world.cache.jobs)

    before = rows()
    world.restart()
    assert rows() == before
    return before


def created_by(user):
    return {"gang-reconciler/creator": submitted_by(user)[USER_INFO]}


@pytest.mark.parametrize("kind", [*c.BATCH_KINDS, c.RayCluster, c.Deployment])
def test_all_the_pods_of_a_workload_are_one_job_under_the_name_that_its_owner_gave_it(world, kind):
    shared_cluster(world)
    started(world, kind.of(world, "mine", 4))
    assert listed(world) == [(kind.__name__, "mine", "Running")]
    assert job_named(world, "mine").running == 4


def test_each_group_of_a_leader_worker_set_is_a_job(world):
    shared_cluster(world)
    world.add(op.leader_worker_set("llm", 2))
    world.patch(op.leader_worker_set("llm", 2), {"spec": {"replicas": 2}})
    world.add(*(op.lws_pod("llm", index, 2, group=group) for group in (0, 1) for index in (0, 1)))
    assert listed(world) == [("LeaderWorkerSet", f"llm-{group}", "Running") for group in (0, 1)]


def test_two_jobs_under_one_id_have_their_own_states(world):
    shared_cluster(world)
    broken = started(world, c.Job.of(world, "v1", 1, app="train"), 1)
    c.Job.of(world, "v2", 1, app="train", run_seconds=5)
    world.finish(running(broken)[0], phase="Failed")
    world.advance(10)
    assert listed(world) == [("Job", "v1", "Failed"), ("Job", "v2", "Completed")]


def test_runs_of_bare_pods_under_one_id_are_separate_jobs(world):
    shared_cluster(world)
    for run, phase in enumerate(("Failed", "Succeeded", None)):
        world.add(*pods(f"run-{run}", 2, app="nightly"))
        world.advance(10)
        world.finish(*(f"run-{run}-{n}" for n in range(2) if phase), phase=phase)
        world.advance(10)
    assert [state for *_, state in listed(world)] == ["Completed", "Failed", "Running"]
    assert len({job.uid for job in world.cache.jobs}) == 3


def test_a_job_that_is_created_suspended_is_listed_in_its_queue(world):
    shared_cluster(world)
    c.Job.of(world, "later", 2, spec={"suspend": True}, queue="owner")
    c.Job.of(world, "theirs", 2, spec={"suspend": True}, schedulerName="default-scheduler")
    assert listed(world) == [("Job", "later", "Suspended")]
    assert job_named(world, "later").queue == "root.owner"


@pytest.mark.parametrize(
    "naming",
    [{"batchSchedulerOptions": {"queue": "owner"}}, {"driver": {"labels": {"queue": "owner"}}}],
)
def test_a_spark_application_is_listed_in_its_queue_before_it_has_a_driver(world, naming):
    shared_cluster(world)
    spec = {"batchScheduler": "yunikorn", **naming}
    world.add(manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", "pi", spec=spec))
    world.advance(1)
    assert job_named(world, "pi").queue == "root.owner"


def test_a_malformed_driver_does_not_hide_that_a_spark_application_has_failed(world):
    spec = {"batchScheduler": "yunikorn", "driver": "large"}
    written = manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", "pi", spec=spec)
    world.add(written | {"status": {"applicationState": {"state": "FAILED"}}})
    assert listed(world) == [("SparkApplication", "pi", "Failed")]


@pytest.mark.parametrize(("fails", "state"), [(True, "Failed"), (False, "Cancelled")])
def test_a_deleted_job_is_cancelled_unless_it_had_ended(world, fails, state):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 2), 2)
    job = job_named(world, "train")
    if fails:
        world.finish(running(work)[0], phase="Failed")
        world.advance(1)
    work.delete()
    assert (listed(world), job.state) == ([], state)


@pytest.mark.parametrize(("fails_after", "state"), [(599, "Failed"), (600, "TimedOut")])
def test_a_job_that_fails_at_its_deadline_has_timed_out_whatever_it_blames(
    world, fails_after, state
):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 2, spec={"activeDeadlineSeconds": 600}), 2)
    at = parse_time(work.status["startTime"]) + fails_after
    world.advance(590)
    blame = {"reason": "BackoffLimitExceeded", "lastTransitionTime": format_time(at)}
    work.set_condition("Failed", **blame)
    assert listed(world) == [("Job", "train", state)]


def test_a_lone_pod_tells_how_it_ended(world):
    shared_cluster(world)
    world.add(pod("done", run_seconds=5), pod("late", annotations={LIMIT: "5s"}), pod("crashed"))
    world.advance(10)
    world.finish("crashed", phase="Failed")
    assert [row[1:] for row in listed(world)] == [
        ("crashed", "Failed"),
        ("done", "Completed"),
        ("late", "TimedOut"),
    ]


def test_a_lone_pod_that_is_preempted_says_for_whom(world):
    shared_cluster(world, nodes=1)
    world.add(pod("notebook"))
    world.advance(5)
    job = job_named(world, "notebook")
    intrude(world, "urgent")
    assert job.state == "Cancelled"
    assert job.end.message.startswith("Preempted for pod default/urgent-0")


@pytest.mark.parametrize("is_gang", [False, True])
def test_the_executors_of_a_dead_driver_get_nothing(world, is_gang):
    shared_cluster(world, nodes=2)
    labels = {"spark-app-selector": "spark-1", "spark-app-name": "pi", "spark-role": "driver"}
    groups = task_group("spark-driver", 1), task_group("executors", 1)
    made = executors(
        3,
        labels=labels | {"spark-role": "executor"},
        annotations=gang(member_of="executors") if is_gang else None,
    )
    world.add(pod("driver", labels=labels, annotations=made | (gang(*groups) if is_gang else {})))
    world.advance(10)
    world.add(pod("next"))
    job = job_named(world, "pi")
    world.delete("driver", "driver-exec-1")
    world.advance(60)

    assert [each["metadata"]["name"] for each in world.bound()] == ["next"]
    assert not world.placeholders()
    assert reasons(world, world.pods()) == {"JobEnded"}
    world.delete("driver-exec-2", "driver-exec-3")
    world.settle()
    assert job.state == "Cancelled"


@pytest.mark.parametrize("marks", [GANG, None], ids=["gang", "plain"])
def test_the_pods_that_remain_of_a_failed_job_get_nothing(world, marks):
    work = c.PyTorchJob.of(world, "train", 4, marks=marks)
    world.advance(10)
    work.set_condition("Failed")
    shared_cluster(world)
    world.advance(60)
    assert not world.bound()
    assert not world.placeholders()
    assert listed(world) == [("PyTorchJob", "train", "Failed")]


def test_each_batch_job_with_no_id_counts_against_maxapplications(world):
    limits = [{"limit": "ana", "users": ["ana"], "maxapplications": 4}]
    world.configure(queues_yaml(queue("default", limits=limits)))
    world.add_nodes(4)
    jobs = [
        c.Job.of(world, f"j{n}", 2, marks=submitted_by("ana"), run_seconds=60) for n in range(12)
    ]
    world.advance(10)
    assert sorted(len(running(each)) for each in jobs) == [0] * 8 + [2] * 4
    world.until(lambda: all(each.outcome for each in jobs), within=200)


@pytest.mark.parametrize("kind", [c.JobSet, c.TrainJob, c.PyTorchJob, c.RayJob])
def test_an_operators_job_counts_for_the_person_who_created_it(world, kind):
    limits = [{"limit": "ana", "users": ["ana"], "maxresources": {"vcore": 4}}]
    world.configure(queues_yaml(queue("default", limits=limits)))
    world.add_nodes(4)
    started(world, c.Job.of(world, "own", 4, marks=submitted_by("ana")))
    work = kind.of(world, "made", 4, annotations=created_by("ana"), marks=OPERATOR)
    world.advance(60)
    world.restart()
    world.advance(60)
    assert reasons(world, pods_of(work)) == {"OverQuota"}


def test_a_pod_that_only_says_it_is_part_of_a_colleagues_job_stays_its_creators(world):
    shared_cluster(world)
    c.JobSet.of(world, "made", 1, annotations=created_by("ana"), marks=OPERATOR)
    labels = {"jobset.sigs.k8s.io/jobset-name": "made"}
    owner = {"kind": "Job", "name": "any", "uid": "any", "controller": True}
    sly = pod("sly", labels=labels, annotations=submitted_by("bo"))
    world.add(sly | {"metadata": sly["metadata"] | {"ownerReferences": [owner]}})
    world.advance(5)
    assert sorted(user_of(each).name for each in world.cache.pods.values()) == ["ana", "bo"]
