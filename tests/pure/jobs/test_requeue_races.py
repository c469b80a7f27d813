"""A requeue that is called off, cut short or badly answered."""

import pytest

from reconciler.controllers.preemption.evictions import Evictor
from reconciler.controllers.preemption.steps import Eviction, Tracking
from reconciler.controllers.writes import EditWorkload
from reconciler.kube.errors import Unknown
from reconciler.sandbox.objects import annotations_of, name_of, uid_of
from reconciler.simulation.store import refusal
from tests.pure.jobs.helpers import LIMIT, intrude, shared_cluster, started
from tests.support import job_controllers as c
from tests.support.job_controllers import FINALIZER, GANG, job_named, running
from tests.support.manifests import job, pod
from tests.support.victims import evicted
from tests.support.world import BY_A_BUDGET, LOST, REPLY_LOST, Fate

SUSPENSION = "gang-reconciler/suspension"


def is_eviction(write):
    return isinstance(write, Eviction) and not write.dry_run


def step_until(world, condition):
    """Stop in the middle of the scheduler's work, where `until` would let it finish."""
    end = world.now + 60
    while not condition():
        assert world.step() or world.tick(end)


def urgent_gang(world, size):
    world.add(job("urgent", size, queue="owner", annotations=GANG))
    return [f"urgent-{index}" for index in range(size)]


@pytest.mark.parametrize("restart", [False, True])
def test_a_sweep_that_loses_only_some_of_the_chosen_pods_gets_them_back_at_once(world, restart):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "sweep", 4))
    urgent = urgent_gang(world, 4)
    step_until(world, lambda: len(evicted(world)) == 2)
    world.delete(*urgent)
    if restart:
        world.restart()

    assert world.until(lambda: len(running(work)) == 4) < 7
    requeue = job_named(world, "sweep").last_requeue
    assert (requeue.count, requeue.pods, requeue.whole) == (1, 2, False)


def test_a_requeue_that_died_with_its_leader_holds_no_task_back(world):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "sweep", 4, spec={"completions": 8}))
    urgent = urgent_gang(world, 4)
    step_until(world, lambda: any(isinstance(write, Tracking) for write in world.writes))
    world.delete(*urgent)
    world.restart()
    world.advance(7)
    assert job_named(world, "sweep").last_requeue is None

    world.finish(running(work)[0])
    world.advance(1)
    assert (len(running(work)), len(work.succeeded)) == (4, 1)


@pytest.mark.parametrize("size", [1, 4])
def test_a_plan_that_takes_over_from_a_failed_one_leaves_one_requeue_on_record(world, size):
    failures = iter([Fate(None, Unknown("overloaded", retry_after=3))] * 3)
    shared_cluster(world, nodes=size)
    work = started(world, c.Job.of(world, "train", size, marks=GANG), size)
    world.fate = lambda write: next(failures, Fate()) if is_eviction(write) else Fate()
    world.add(pod("first", queue="owner"))
    step_until(world, lambda: any(map(is_eviction, world.writes)))
    world.delete("first")
    failures = iter(())
    intrude(world, "second")
    world.advance(10)

    requeue = job_named(world, "train").last_requeue
    assert (requeue.count, requeue.by, work.retries_spent) == (1, "default/second-0", 0)


def test_an_eviction_whose_reply_is_lost_counts_and_its_gang_is_finished(world):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG, stop_seconds=3))
    world.fate = lambda write: REPLY_LOST if is_eviction(write) else Fate()
    world.add(pod("urgent", queue="owner"))
    step_until(world, lambda: evicted(world))
    world.fate = lambda write: Fate()
    world.delete("urgent")
    world.advance(10)

    assert len(evicted(world)) == len(world.events(reason="Preempted")) == 4
    assert (job_named(world, "train").last_requeue.count, work.retries_spent) == (1, 0)


def test_a_finalizer_that_is_on_its_way_back_does_not_cost_a_retry(world):
    def fate(write):
        if isinstance(write, Tracking) and write.on:
            return Fate(3, Unknown("slow"))
        return Fate(2) if is_eviction(write) else Fate()

    shared_cluster(world, nodes=1)
    work = started(world, c.Job.of(world, "train", 1), 1)
    world.add(pod("first", queue="owner"))
    step_until(world, lambda: FINALIZER not in running(work)[0]["metadata"]["finalizers"])
    world.delete("first")
    world.fate = fate
    step_until(world, lambda: any(isinstance(w, Tracking) and w.on for w in world.writes))
    intrude(world, "second")
    assert work.retries_spent == 0


@pytest.mark.parametrize("kind", [c.Job, c.PyTorchJob])
def test_a_brief_failure_of_the_write_that_prepares_a_job_is_waited_out(world, kind):
    def fate(write):
        is_down = isinstance(write, EditWorkload | Tracking) and world.now < mended
        return LOST if is_down else Fate()

    shared_cluster(world)
    work = started(world, kind.of(world, "train", 4, marks=GANG, stop_seconds=1))
    world.fate, mended = fate, world.now + 15
    intrude(world, "urgent")
    assert (work.outcome, work.retries_spent) == (None, 0)


def test_an_eviction_that_meets_a_conflict_is_tried_again_at_once(world):
    conflicts = iter([Fate(None, refusal(409))] * 2)
    shared_cluster(world)
    started(world, c.Job.of(world, "train", 4, marks=GANG))
    world.fate = lambda write: next(conflicts, Fate()) if isinstance(write, Eviction) else Fate()
    began = world.now
    intrude(world, "urgent")
    assert world.now - began < 3


def test_a_budget_over_a_pod_that_only_the_operator_would_delete_holds_too(world):
    def guard_the_master(write):
        is_guarded = isinstance(write, Eviction) and write.pod.name == "train-master-0"
        return BY_A_BUDGET if is_guarded else Fate()

    shared_cluster(world)
    work = c.PyTorchJob.of(world, "train", 4)
    elsewhere = {"metadata": {"labels": {"yunikorn.apache.org/queue": "owner"}}}
    world.patch(work.obj, {"spec": {work.field: {"Master": {"template": elsewhere}}}})
    started(world, work)
    world.fate = guard_the_master
    world.add(pod("urgent", queue="owner"))
    world.advance(50)
    assert len(running(work)) == 4
    assert not any(isinstance(write, EditWorkload) for write in world.writes)
    assert len(world.events(action="EvictionRefused")) == 1


def suspended_by_us(world, work):
    world.add(pod("urgent", queue="owner", run_seconds=5))
    step_until(world, lambda: SUSPENSION in annotations_of(work.obj))


def test_a_successor_resumes_a_job_whose_pods_only_admission_sends_to_us(world):
    shared_cluster(world)
    work = started(world, c.PyTorchJob.of(world, "train", 4))
    unnamed = {"template": {"spec": {"schedulerName": None}}}
    world.patch(work.obj, {"spec": {work.field: {"Master": unnamed, "Worker": unnamed}}})
    suspended_by_us(world, work)
    world.restart(after=15)
    world.until(lambda: not work.spec["runPolicy"]["suspend"], within=5)


def test_a_job_that_reaches_its_limit_as_it_is_suspended_still_ends(world):
    shared_cluster(world)
    work = started(world, c.PyTorchJob.of(world, "train", 4, marks={LIMIT: "8s"}))
    suspended_by_us(world, work)
    work.is_down = True
    world.until(lambda: job_named(world, "train").end, within=10)
    work.is_down = False
    work.wake()
    world.until(lambda: work.outcome == "Failed", within=30)


def test_a_pod_that_keeps_its_job_suspended_is_named(world):
    shared_cluster(world)
    work = started(world, c.PyTorchJob.of(world, "train", 4, stop_seconds=300))
    suspended_by_us(world, work)
    world.advance(100)
    (event,) = world.events(action="NotResumed")
    assert "PyTorchJob train stays suspended until this pod is gone" in event["note"]
    world.until(lambda: not work.has("Suspended"), within=210)


def test_a_forged_mark_does_not_have_us_resume_what_kueue_has_suspended(world):
    shared_cluster(world)
    work = c.PyTorchJob.of(world, "train", 4, spec={"runPolicy": {"suspend": True}})
    marks = {SUSPENSION: '{"generation": 100}'}
    labels = {"kueue.x-k8s.io/queue-name": "q"}
    world.patch(work.obj, {"metadata": {"annotations": marks, "labels": labels}})
    world.advance(60)
    assert work.spec["runPolicy"]["suspend"]


def test_a_forged_mark_on_a_job_wins_no_time(world):
    shared_cluster(world)
    started(world, c.Job.of(world, "train", 4, annotations={SUSPENSION: '{"generation": 1}'}))
    began = world.now
    intrude(world, "urgent")
    assert world.now - began < 3


def test_a_forged_mark_gives_no_finalizer_to_a_pod_without_a_job(world):
    shared_cluster(world)
    world.add(pod("p"))
    marks = {"gang-reconciler/untracked": uid_of(world.pod("p"))}
    world.patch("p", {"metadata": {"annotations": marks}})
    world.advance(10)
    assert "finalizers" not in world.pod("p")["metadata"]


def test_a_resumption_that_meets_a_newer_version_is_sent_again_at_once(world):
    def fate(write):
        if isinstance(write, EditWorkload) and len(conflicts) < 4:
            conflicts.append(world.patch(work.obj, {"status": {"beat": len(conflicts)}}))
        return Fate()

    shared_cluster(world)
    work, conflicts = started(world, c.PyTorchJob.of(world, "train", 4)), []
    suspended_by_us(world, work)
    world.fate = fate
    assert world.until(lambda: not work.spec["runPolicy"]["suspend"]) < 1
    assert len(conflicts) == 4


@pytest.mark.parametrize("marks", [GANG, None], ids=["gang", "sweep"])
def test_many_victims_are_not_looked_over_once_for_each_write(world, monkeypatch, marks):
    def counted(evictor, *arguments):
        rounds.append(1)
        return real(evictor, *arguments)

    rounds, real = [], Evictor._next
    monkeypatch.setattr(Evictor, "_next", counted)
    shared_cluster(world, nodes=1)
    work = started(world, c.Job.of(world, "train", 100, marks=marks, cpu="10m"), 100)
    victims = set(map(name_of, running(work)))
    intrude(world, "urgent")
    assert (set(evicted(world)), work.retries_spent) == (victims, 0)
    assert len(rounds) < 65
