"""What we take away we give back."""

import itertools

import pytest

from reconciler.controllers.preemption.steps import Eviction, Tracking
from reconciler.controllers.writes import EditWorkload
from reconciler.sandbox.objects import annotations_of, labels_of, name_of, uid_of
from reconciler.simulation.store import refusal
from tests.pure.jobs.helpers import intrude, shared_cluster, started
from tests.support import job_controllers as c
from tests.support.job_controllers import FINALIZER, GANG, job_named, pods_of, running
from tests.support.manifests import gang, pod, task_group
from tests.support.victims import evicted
from tests.support.world import BY_A_BUDGET, LOST, Fate, World

SUCCESS = {"Complete", "Completed", "COMPLETED", "Succeeded"}
SUSPENSION = "gang-reconciler/suspension"


@pytest.mark.parametrize("marks", [GANG, None], ids=["gang", "plain"])
@pytest.mark.parametrize("kind", c.BATCH_KINDS)
def test_each_kind_is_preempted_three_times_and_completes_with_no_retry_spent(world, kind, marks):
    shared_cluster(world)
    marks = None if kind is c.SparkApplication else marks
    work = kind.of(world, "train", 4, marks=marks, run_seconds=100, stop_seconds=3)
    submitted = world.now
    for turn in range(3):
        started(world, work)
        intrude(world, f"urgent-{turn}", count=4)
        assert job_named(world, "train").state == "Waiting"
    world.until(lambda: work.outcome)
    world.advance(1)

    job = job_named(world, "train")
    assert (work.outcome in SUCCESS, work.retries_spent) == (True, 0)
    assert (job.state, job.submitted) == ("Completed", submitted // 1)
    assert job.last_requeue.count >= 3
    assert SUSPENSION not in annotations_of(work.obj)


@pytest.mark.parametrize("kind", [c.Job, c.PyTorchJob])
def test_pods_that_save_a_checkpoint_and_exit_with_0_run_again_whole(world, kind):
    def exit_with_0(kind, change, obj):
        if kind == "Pod" and change == "put" and c.is_going(obj):
            world.clock.after(1, lambda: world.store.current(obj) and world.store.end(obj))

    shared_cluster(world)
    world.store.changed.subscribe(exit_with_0)
    work = started(world, kind.of(world, "train", 4, marks=GANG, stop_seconds=5))
    intrude(world, "urgent")
    world.advance(15)
    assert (work.outcome, running(work)) == (None, [])

    assert world.until(lambda: len(running(work)) == 4) < 6


def test_a_requeued_job_keeps_its_place_before_younger_work_across_a_restart(world):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG))
    world.advance(5)
    younger = c.Job.of(world, "younger", 4, marks=GANG)
    intrude(world, "urgent", run_seconds=60)
    world.restart(after=15)

    world.until(lambda: running(work) or running(younger))
    assert not running(younger)
    assert job_named(world, "train").last_requeue.by == "default/urgent-0"


def test_a_requeued_gang_is_not_failed_by_its_hard_timeout(world):
    shared_cluster(world)
    marks = gang(task_group("workers", 4), style="Hard", timeout=30)
    work = started(world, c.Job.of(world, "train", 4, marks=marks))
    intrude(world, "urgent", run_seconds=600)
    world.until(lambda: len(running(work)) == 4)
    assert work.retries_spent == 0


@pytest.mark.parametrize("lands", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("kind", [c.Job, c.PyTorchJob, c.RayJob, c.SparkApplication, c.VolcanoJob])
def test_a_requeue_comes_to_the_same_end_wherever_the_leader_dies(kind, lands):
    def is_of_a_requeue(write):
        return isinstance(write, Eviction | Tracking | EditWorkload)

    for fatal in itertools.count(1):
        world, seen = World(), []

        def fate(write, fatal=fatal, seen=seen):
            seen += [write] * is_of_a_requeue(write)
            return LOST if len(seen) >= fatal + lands else Fate()

        shared_cluster(world)
        marks = None if kind is c.SparkApplication else GANG
        work = started(world, kind.of(world, "train", 4, marks=marks, run_seconds=200))
        world.fate = fate
        world.add(*(pod(f"urgent-{n}", queue="owner", run_seconds=20) for n in range(4)))
        while len(seen) < fatal and (world.step() or world.tick(world.now + 5)):
            pass
        if len(seen) < fatal:
            assert fatal > 4
            return
        world.resign()
        world.fate = lambda write: Fate()
        world.restart(after=15)
        world.until(lambda work=work: work.outcome)

        assert (work.outcome in SUCCESS, work.retries_spent) == (True, 0), (fatal, seen[fatal - 1])
        assert world.phase_of("urgent-3") == "Succeeded"
        assert not world.violations()


@pytest.mark.parametrize("lost", range(4))
def test_a_gang_that_is_asked_for_pod_by_pod_goes_whole_though_the_leader_dies(world, lost):
    def lose_one(write):
        edits.extend([write] * isinstance(write, EditWorkload))
        return LOST if len(edits) == lost + 1 else Fate()

    shared_cluster(world)
    work, edits = started(world, c.VolcanoJob.of(world, "train", 4, marks=GANG)), []
    victims = set(map(uid_of, running(work)))
    world.fate = lose_one
    world.add(pod("urgent", queue="owner"))
    world.until(lambda: len(edits) > lost)
    world.resign()
    world.fate = lambda write: Fate()
    world.restart(after=15)

    world.until(lambda: victims.isdisjoint(map(uid_of, running(work))), within=10)
    assert (world.phase_of("urgent"), work.retries_spent) == ("Running", 0)


def test_members_that_succeed_uncounted_with_no_leader_start_again_as_a_gang(world):
    def only_the_first_lands(write):
        evictions.extend([write] * (isinstance(write, Eviction) and not write.dry_run))
        return LOST if len(evictions) > 1 else Fate()

    shared_cluster(world)
    work, evictions = started(world, c.Job.of(world, "train", 4, marks=GANG, run_seconds=60)), []
    world.fate = only_the_first_lands
    world.add(*(pod(f"urgent-{n}", queue="owner", run_seconds=20 + 20 * n) for n in range(2)))
    world.until(lambda: evictions)
    world.resign()
    world.fate = lambda write: Fate()
    world.restart(after=70)

    world.until(lambda: running(work))
    assert len(running(work)) == 4
    world.until(lambda: work.outcome)
    assert (work.outcome, work.retries_spent) == ("Complete", 0)


def test_a_refused_eviction_gives_the_finalizer_back_and_leaves_no_record(world):
    def refuse_for_real(write):
        return BY_A_BUDGET if isinstance(write, Eviction) and not write.dry_run else Fate()

    shared_cluster(world, nodes=1)
    work = started(world, c.Job.of(world, "train", 1, run_seconds=30), 1)
    world.fate = refuse_for_real
    world.add(pod("urgent", queue="owner"))
    world.advance(10)
    assert any(isinstance(write, Tracking) for write in world.writes)
    assert pods_of(work)[0]["metadata"]["finalizers"] == [FINALIZER]
    assert job_named(world, "train").last_requeue is None

    assert world.until(lambda: work.outcome == "Complete") < 25


def test_a_disruption_budget_keeps_a_job_from_being_suspended(world):
    shared_cluster(world)
    work = started(world, c.PyTorchJob.of(world, "train", 4))
    world.fate = lambda write: BY_A_BUDGET if isinstance(write, Eviction) else Fate()
    world.add(pod("urgent", queue="owner"))
    world.advance(300)
    assert len(running(work)) == 4
    assert not any(isinstance(write, EditWorkload) for write in world.writes)


def test_a_job_that_its_owner_has_suspended_anew_is_not_resumed(world):
    shared_cluster(world)
    work = started(world, c.PyTorchJob.of(world, "train", 4, stop_seconds=10))
    world.add(pod("urgent", queue="owner"))
    world.until(lambda: work.has("Suspended"))
    world.resign()
    for suspend in (False, True):
        world.patch(work.obj, {"spec": {"runPolicy": {"suspend": suspend}}})
    world.restart(after=15)
    world.advance(600)

    assert work.spec["runPolicy"]["suspend"]
    assert job_named(world, "train").state == "Suspended"


def test_other_edits_during_our_suspension_do_not_leave_a_job_suspended(world):
    shared_cluster(world)
    work = started(world, c.PyTorchJob.of(world, "train", 4, stop_seconds=10))
    world.add(pod("urgent", queue="owner", run_seconds=5))
    world.until(lambda: work.has("Suspended"))
    for seconds in (60, 120, 180):
        world.patch(work.obj, {"spec": {"runPolicy": {"ttlSecondsAfterFinished": seconds}}})
        world.advance(1)
    world.until(lambda: not work.spec["runPolicy"]["suspend"], within=30)


def test_a_ray_job_gets_back_what_was_changed_to_suspend_it(world):
    shared_cluster(world)
    work = started(world, c.RayJob.of(world, "train", 4))
    intrude(world, "urgent", count=4)
    started(world, work)
    assert (work.spec["suspend"], work.spec["shutdownAfterJobFinishes"]) == (False, False)


@pytest.mark.parametrize("trouble", ["no rights", "operator down", "mark not heeded"])
def test_a_preemption_goes_on_where_the_requeue_does_not_work_and_says_so(world, trouble):
    def forbid(write):
        return Fate(None, refusal(403)) if isinstance(write, EditWorkload) else Fate()

    shared_cluster(world)
    kind = c.VolcanoJob if trouble == "mark not heeded" else c.PyTorchJob
    work = started(world, kind.of(world, "train", 4))
    world.fate = forbid if trouble == "no rights" else world.fate
    work.is_down, work.heeds_the_mark = trouble == "operator down", False
    began = world.now
    intrude(world, "urgent")

    assert world.now - began < 15
    assert world.events(action="NotRequeued", type="Warning")


def test_a_grace_period_is_cut_short_also_where_the_operator_deletes_the_pods(world):
    shared_cluster(world, **{"preemption.max-grace": "60s"})
    slow = {"terminationGracePeriodSeconds": 10**5, "stop_seconds": 10**5}
    started(world, c.PyTorchJob.of(world, "train", 4, **slow))
    began = world.now
    intrude(world, "urgent")
    assert 60 <= world.now - began < 70


@pytest.mark.parametrize("kind", [c.RayJob, c.SparkApplication])
def test_one_small_victim_is_a_worker_and_not_what_the_job_depends_on(world, kind):
    shared_cluster(world)
    work = started(world, kind.of(world, "train", 4))
    before = {name_of(each): labels_of(each) for each in running(work)}
    intrude(world, "urgent")

    (victim,) = evicted(world)
    assert {"worker", "executor"} & set(before[victim].values())
    assert len(running(work)) == 3
    assert job_named(world, "train").state == "Running"


def test_an_elastic_job_loses_a_worker_other_than_its_first(world):
    shared_cluster(world, nodes=3)
    spec = {"elasticPolicy": {"minReplicas": 1}}
    started(world, c.PyTorchJob.of(world, "train", 3, policy="OnFailure", spec=spec), 3)
    intrude(world, "urgent")
    assert evicted(world) == ["train-worker-1"]


@pytest.mark.parametrize("kind", [c.VolcanoJob, c.PyTorchJob, c.JobSet])
def test_a_job_that_is_lost_with_any_pod_costs_more_than_one_task_of_a_sweep(world, kind):
    shared_cluster(world)
    started(world, c.Job.of(world, "sweep", 2), 2)
    world.advance(5)
    whole = started(world, kind.of(world, "whole", 2), 2)
    intrude(world, "urgent")
    assert [name.partition("-")[0] for name in evicted(world)] == ["sweep"]
    assert len(running(whole)) == 2


@pytest.mark.parametrize("kind", ["lone pod", "FailJob", "Kueue"])
def test_what_cannot_be_requeued_goes_last_and_its_owner_is_told(world, kind):
    shared_cluster(world)
    started(world, c.Job.of(world, "train", 3, marks=GANG), 3)
    if kind == "lone pod":
        world.add(pod("last"))
    elif kind == "FailJob":
        rule = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [42]}}
        c.Job.of(world, "last", 1, spec={"podFailurePolicy": {"rules": [rule]}})
    else:
        managed = c.PyTorchJob.of(world, "last", 1)
        world.patch(managed.obj, {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q"}}})
    world.until(lambda: len(world.running()) == 4)
    intrude(world, "urgent", run_seconds=None)
    assert [name.partition("-")[0] for name in evicted(world)] == ["train"] * 3

    intrude(world, "more", count=3)
    assert "It is not requeued: " in world.events(evicted(world)[-1], reason="Preempted")[0]["note"]
    assert not any(isinstance(write, EditWorkload) for write in world.writes)


def test_records_go_when_their_jobs_have(world):
    def stored():
        return world.store.objects["ConfigMap"]["default", "yunikorn-jobs"].get("data", {})

    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG))
    intrude(world, "urgent")
    world.advance(3600)
    assert len(stored()) == 1
    work.delete()
    assert world.until(lambda: not stored()) < 300
