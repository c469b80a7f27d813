"""A time limit is the job's."""

import pytest

from reconciler.controllers.writes import Request
from reconciler.model.meta import format_time, parse_time
from reconciler.model.records import Extension
from reconciler.sandbox.objects import annotations_of, labels_of
from reconciler.scheduler.extension import object_to
from reconciler.simulation.store import refusal
from tests.pure.jobs.helpers import LIMIT, intrude, reasons, shared_cluster, started
from tests.support import job_controllers as c
from tests.support.job_controllers import GANG, INDEX, job_named, pods_of, running
from tests.support.manifests import config_map, pod
from tests.support.queues import queue, queues_yaml
from tests.support.world import Fate

FORGIVING = {"backoffLimit": 100}


def ends_at(pod):
    return parse_time(annotations_of(pod)["gang-reconciler/ends-at"])


def bound_ever(world, prefix):
    pods = (obj for kind, _, obj in world.history if kind == "Pod" and "nodeName" in obj["spec"])
    return {p["metadata"]["uid"] for p in pods if p["metadata"]["name"].startswith(prefix)}


def ask_to_extend(world, work, total):
    world.patch(running(work)[0], {"metadata": {"annotations": {"gang-reconciler/extend": total}}})
    world.advance(1)


@pytest.mark.parametrize("where", ["workload", "template", "queue"])
@pytest.mark.parametrize("kind", [*c.BATCH_KINDS, c.RayCluster])
def test_each_kind_ends_once_at_its_limit(world, kind, where):
    limit = {LIMIT: "10m"}
    shared_cluster(world, **{"time-limit.max": "10m"} if where == "queue" else {})
    marks = ({} if kind is c.SparkApplication else GANG) | (limit if where == "template" else {})
    work = kind.of(
        world, "hung", 4, marks=marks, annotations=limit if where == "workload" else None
    )
    started(world, work)

    assert 595 < world.until(lambda: not running(work)) < 605
    for change in (lambda: world.advance(3600), world.restart, lambda: world.advance(60)):
        change()
        assert job_named(world, "hung").state == "TimedOut"
    assert len(bound_ever(world, "hung")) == 4


@pytest.mark.parametrize("size", [1, 4])
def test_a_replacement_gets_what_is_left_also_after_a_restart(world, size):
    shared_cluster(world)
    work = c.Job.of(world, "train", size, marks=GANG | {LIMIT: "10m"}, spec=FORGIVING)
    end = ends_at(running(started(world, work, size))[0])
    world.advance(400)
    world.finish(running(work)[0], phase="Failed")
    world.patch(next(p for p in pods_of(work) if not c.is_live(p)), {"status": finished(world)})
    world.restart()
    started(world, work, size)

    assert all(end <= ends_at(each) <= end + 2 for each in running(work))
    assert 195 < world.until(lambda: work.outcome) < 205


def finished(world):
    ended = {"terminated": {"finishedAt": format_time(world.now)}}
    return {"containerStatuses": [{"name": "main", "state": ended}]}


@pytest.mark.parametrize("change", ["settle", "restart"])
def test_the_clock_stands_while_its_owner_has_suspended_the_job(world, change):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG | {LIMIT: "10m"}))
    world.advance(400)
    world.patch(work.obj, {"spec": {"suspend": True}})
    world.advance(5000)
    getattr(world, change)()
    world.patch(work.obj, {"spec": {"suspend": False}})
    assert 195 < world.until(lambda: work.outcome) < 210


def test_what_was_spent_before_a_suspension_is_not_held_against_a_preempted_job(world):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG | {LIMIT: "10m"}, run_seconds=590))
    for suspend in (True, False):
        world.advance(100)
        world.patch(work.obj, {"spec": {"suspend": suspend}})
    world.advance(100)
    intrude(world, "urgent")
    assert world.until(lambda: work.outcome) > 500
    assert work.outcome == "Complete"


def test_a_job_that_we_have_requeued_gets_its_whole_limit_again(world):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG | {LIMIT: "10m"}, run_seconds=590))
    world.advance(500)
    intrude(world, "urgent")
    world.until(lambda: work.outcome)
    assert work.outcome == "Complete"


def test_a_pod_that_was_evicted_before_the_rest_takes_nothing_from_that_limit(world):
    shared_cluster(world)
    world.add(pod("other", queue="owner", run_seconds=100))
    world.settle()
    work = started(
        world, c.SparkApplication.of(world, "etl", 4, marks={LIMIT: "10m"}, stop_seconds=10), 3
    )
    world.advance(300)
    world.add(pod("takes-an-executor", queue="owner", run_seconds=30))
    world.until(lambda: len(running(work)) == 3)
    world.add(*(pod(f"urgent-{index}", queue="owner", run_seconds=30) for index in range(3)))
    world.until(lambda: not running(work))
    world.restart()
    world.until(lambda: running(work))
    assert ends_at(running(work)[0]) == pytest.approx(world.now + 600, abs=2)


@pytest.mark.parametrize("kind", c.BATCH_KINDS)
def test_a_timeout_is_known_as_one_though_the_leader_died_before_storing_it(world, kind):
    shared_cluster(world)
    size = 1 if kind is c.Job else 4  # or it would be a sweep
    started(world, kind.of(world, "hung", size, annotations={LIMIT: "10m"}), size)
    world.stalled.add("job records")
    world.until(lambda: job_named(world, "hung").state == "TimedOut")
    world.advance(0.3)
    world.stalled.clear()
    world.restart()
    world.advance(60)
    assert job_named(world, "hung").state == "TimedOut"


@pytest.mark.parametrize(
    "spec",
    [{}, {"completionMode": "Indexed"}, {"completionMode": "Indexed", "backoffLimitPerIndex": 0}],
    ids=["alike", "indexed", "retried by index"],
)
def test_a_task_of_a_sweep_has_its_own_limit_and_is_not_started_again(world, spec):
    shared_cluster(world)
    spec = FORGIVING | spec | {"completions": 6}
    work = started(world, c.Job.of(world, "sweep", 2, marks={LIMIT: "100s"}, spec=spec), 2)
    hung = running(work)[0]["metadata"]["uid"]
    for _ in range(6):
        world.advance(60)
        world.finish(*(each for each in running(work) if each["metadata"]["uid"] != hung))

    assert (len(work.succeeded), len(bound_ever(world, "sweep"))) == (5, 6)
    assert job_named(world, "sweep").state == "TimedOut"


def test_the_retry_of_an_index_gets_what_that_task_has_left(world):
    shared_cluster(world)
    spec = FORGIVING | {"completionMode": "Indexed"}
    work = started(world, c.Job.of(world, "sweep", 2, marks={LIMIT: "100s"}, spec=spec), 2)
    world.advance(60)
    world.finish(failed := running(work)[0], phase="Failed")
    world.advance(1)
    (retry,) = (p for p in running(work) if labels_of(p)[INDEX] == labels_of(failed)[INDEX])
    assert ends_at(retry) - ends_at(failed) <= 2


@pytest.mark.parametrize("marks", [{}, {"gang-reconciler/gang": "4"}], ids=["plain", "gang"])
def test_the_next_pods_of_a_service_wait_behind_those_that_came_meanwhile(world, marks):
    shared_cluster(world)
    web = c.Deployment.of(world, "web", 4, annotations={LIMIT: "10m"}, marks=marks, app="web")
    started(world, web)
    world.advance(60)
    batch = c.Job.of(world, "batch", 4, marks=GANG, run_seconds=100)

    assert 535 < world.until(lambda: len(running(batch)) == 4) < 545
    assert 99 < world.until(lambda: len(running(web)) == 4) < 105
    assert ends_at(running(web)[0]) - world.now > 595


def test_a_gang_at_its_limit_keeps_no_promised_start_waiting(world):
    world.add_nodes(4, cpu=1)
    started(world, c.Job.of(world, "hung", 4, marks=GANG | {LIMIT: "10m"}, spec=FORGIVING))
    world.advance(1)
    promised = c.Job.of(world, "next", 4, marks=GANG)
    world.advance(120)
    assert [each.promised for each in world.board.reservations] == [True]
    world.note_promises()
    assert world.until(lambda: len(running(promised)) == 4) < 485


def test_a_jobs_own_deadline_is_left_to_its_controller(world):
    shared_cluster(world, **{"time-limit.default": "10s"})
    work = c.Job.of(world, "train", 1, spec={"activeDeadlineSeconds": 60}, run_seconds=500)
    started(world, work, 1)
    world.patch(work.obj, {"spec": {"activeDeadlineSeconds": 600}})
    world.until(lambda: work.outcome)
    assert work.outcome == "Complete"


def test_a_limit_on_a_running_workload_can_be_lowered_and_not_raised(world):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG))
    for limit in ("1h", "10m", "5h", None):
        world.patch(work.obj, {"metadata": {"annotations": {LIMIT: limit}}})
        world.advance(1)
    assert 590 < ends_at(running(work)[0]) - world.now < 600
    assert 590 < world.until(lambda: work.outcome) < 605


@pytest.mark.parametrize(("text", "said"), [("4 hours", "such as 4h"), ("3h", "is 2h")])
def test_a_bad_limit_on_the_workload_is_named(world, text, said):
    shared_cluster(world, **{"time-limit.max": "2h"})
    work = c.Job.of(world, "train", 1, annotations={LIMIT: text})
    world.advance(5)
    assert reasons(world, pods_of(work)) == {"InvalidTimeLimit"}
    assert said in world.why_pending(pods_of(work)[0])

    world.patch(work.obj, {"metadata": {"annotations": {LIMIT: "1h"}}})
    started(world, work, 1)


def test_a_pod_whose_deadline_may_not_be_set_is_deleted_at_its_limit(world):
    def forbid_patches(write):
        is_patch = isinstance(write, Request) and write.verb == "patch"
        return Fate(None, refusal(403)) if is_patch else Fate()

    shared_cluster(world)
    world.fate = forbid_patches
    world.add(pod("p", annotations={LIMIT: "1h"}))
    assert 3600 <= world.until(lambda: not world.exists("p"), within=4000) < 3605


@pytest.mark.parametrize("change", ["restart", "fail_over"])
def test_an_extension_moves_the_end_and_tells_the_pods(world, change):
    shared_cluster(world, **{"time-limit.max": "1h"})
    work = started(world, c.Job.of(world, "train", 4, marks=GANG | {LIMIT: "10m"}))
    end = ends_at(running(work)[0])
    world.advance(500)
    ask_to_extend(world, work, "20m")
    assert {ends_at(each) for each in running(work)} == {end + 1200}

    getattr(world, change)(after=15)
    world.until(lambda: work.outcome)
    assert 0 <= world.now - (end + 1200) < 3


@pytest.mark.parametrize(
    ("total", "rival", "said"),
    [
        ("soon", False, "'soon' is not a time limit"),
        ("51m", False, "time-limit.max of queue root.default is 1h"),
        ("5m", True, "other work is promised a start"),
    ],
)
def test_an_extension_that_is_refused_names_the_cause_and_changes_nothing(
    world, total, rival, said
):
    world.configure(queues_yaml(queue("default", properties={"time-limit.max": "1h"})))
    world.add_nodes(4, cpu=1)
    work = started(world, c.Job.of(world, "train", 4, marks=GANG | {LIMIT: "10m"}))
    end = ends_at(running(work)[0])
    if rival:
        c.Job.of(world, "next", 4, marks=GANG)
    world.advance(120)
    ask_to_extend(world, work, total)

    (refused,) = world.events(action="NotExtended")
    assert said in refused["note"]
    world.until(lambda: work.outcome)
    assert world.now < end + 3


def test_an_operator_extends_past_the_maximum_but_not_past_the_kubelet(world):
    shared_cluster(world, **{"time-limit.max": "10m"})
    work = started(world, c.Job.of(world, "train", 1), 1)
    world.add(pod("fixed", activeDeadlineSeconds=300))
    world.advance(1)
    job, fixed = job_named(world, "train"), job_named(world, "fixed")
    assert not object_to(world.board, job, 7200, world.now).binds_operators
    assert object_to(world.board, fixed, 60, world.now).binds_operators
    assert "has activeDeadlineSeconds" in object_to(world.board, fixed, 60, world.now).cause

    entry = Extension(namespace="default", name="train", at=world.now, seconds=7200)
    world.add(config_map("yunikorn-jobs", {f"{job.key}.extension": entry.text}))
    assert 7795 < world.until(lambda: work.outcome, within=9000) < 7805
