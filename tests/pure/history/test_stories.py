"""What is told of each job, whoever leads meanwhile."""

import random
from collections import Counter

import pytest

from reconciler.kube.errors import Refused
from reconciler.model.history import PART_KEY
from reconciler.model.meta import format_time, parse_time
from reconciler.model.records import Requeue
from reconciler.simulation.store import merged
from reconciler.state.history import roles
from tests.pure.jobs.helpers import intrude, shared_cluster, started
from tests.support import job_controllers as c
from tests.support.failover import fail_over_to_one_that_watches
from tests.support.manifests import GPU, gang, gang_job, pod, task_group
from tests.support.queues import queue, queues_yaml, submitted_by
from tests.support.stories import stored_stories, story_of

HOLD = "gang-reconciler/hold"
TAKEOVERS = {
    "one leader": lambda world: None,
    "a failover": lambda world: fail_over_to_one_that_watches(world, after=2),
    "a restart": lambda world: world.restart(after=2),
}


@pytest.fixture(params=TAKEOVERS)
def take_over(request, world):
    return lambda: TAKEOVERS[request.param](world)


def length(run):
    return parse_time(run["end"]) - parse_time(run["start"])


def test_a_record_says_what_became_of_its_job(world, logged):
    world.configure(queues_yaml(queue("a")))
    world.add_nodes(1, gpus=8, labels={"nvidia.com/gpu.product": "H100"})
    fields = {"queue": "a", "annotations": submitted_by("ana", "ml")}
    world.add(pod("good", gpus=2, run_seconds=60, activeDeadlineSeconds=90, **fields))
    world.add(pod("late", activeDeadlineSeconds=30, **fields), pod("huge", cpu=99, **fields))
    world.add(pod("bad", **fields), pod("lost", queue="nowhere"))
    too_large = gang(task_group("all", 2, cpu=6), style="Hard", timeout=5)
    world.add(*(pod(f"g-{n}", app="g", cpu=6, queue="a", annotations=too_large) for n in (0, 1)))
    world.advance(20)
    world.delete("huge")
    world.finish("bad", phase="Failed")
    world.advance(60)

    records = {each["name"]: each for each in logged()}
    assert {name: (each["outcome"], bool(each["start"])) for name, each in records.items()} == {
        "good": ("Succeeded", True),
        "late": ("TimedOut", True),
        "bad": ("Failed", True),
        "huge": ("Cancelled", False),
        "lost": ("Rejected", False),
        "g": ("TimedOut", False),
    }
    expected = {
        "user": "ana",
        "groups": ["ml"],
        "queue": "root.a",
        "submit": "2027-01-15T08:00:00Z",
        "end": "2027-01-15T08:01:00Z",
        "state": "Completed",
        "members": 1,
        "resources": {"cpu": "1", GPU: "2", "pods": "1"},
        "limit": 90,
        "priority": 0,
    }
    assert records["good"].items() >= expected.items()
    assert [(r["nodes"], r["models"]) for r in records["good"]["runs"]] == [(["node-0"], ["H100"])]
    assert records["huge"]["runs"] == [{"waited": {"Unschedulable": 20}}]
    assert records == {each["name"]: each for each in stored_stories(world)}


def test_each_wait_is_told_with_its_reason(world, take_over, logged):
    world.configure(queues_yaml(queue("a", max=2), queue("b")))
    world.add_nodes(1, cpu=3)
    world.add(pod("teammate", queue="a"), pod("stranger", cpu=2, queue="b"))
    world.settle()
    world.add(pod("mine", cpu=2, queue="a", run_seconds=50, annotations={HOLD: "true"}))
    steps = [
        lambda: world.patch("mine", {"metadata": {"annotations": {HOLD: None}}}),
        lambda: world.finish("teammate"),
        lambda: world.finish("stranger"),
    ]
    for seconds, step in zip((100, 200, 300), steps, strict=True):
        end = world.now + seconds
        world.advance(30)
        take_over()
        world.advance(end - world.now)
        step()
    world.advance(30)
    take_over()
    world.advance(60)

    (run,) = story_of(world, "mine")["runs"]
    assert run["waited"] == {"Held": 100, "OverQuota": 200, "Unschedulable": 300}
    assert (run["eligible"], length(run)) == ("2027-01-15T08:01:40Z", 50)
    assert Counter(each["name"] for each in logged()) == {"teammate": 1, "stranger": 1, "mine": 1}


@pytest.mark.parametrize("kind", [c.Job, c.PyTorchJob, c.SparkApplication])
def test_a_requeued_job_has_one_story_that_says_for_whom(world, take_over, logged, kind):
    shared_cluster(world)
    marks = None if kind is c.SparkApplication else c.GANG
    work = started(world, kind.of(world, "train", 4, marks=marks, run_seconds=500))
    for round_ in range(2):
        world.advance(40)
        intrude(world, f"urgent{round_}", run_seconds=60, count=4)
        world.advance(30)
        take_over()
        started(world, work)
    world.until(lambda: work.outcome)
    work.delete()
    world.advance(60)
    take_over()
    world.advance(60)

    story = story_of(world, "train")
    assert (story["kind"], story["state"], story["members"]) == (kind.__name__, "Completed", 4)
    assert [each["nodeCount"] for each in story["runs"]] == [4, 4, 4]
    assert length(story["runs"][-1]) == pytest.approx(500, abs=3)
    for run in story["runs"][1:]:
        assert sum(run["waited"].values()) == pytest.approx(60, abs=4)
    assert story["requeues"][-1]["whole"]
    assert {each["by"]["name"][:7] for each in story["requeues"]} == {"urgent0", "urgent1"}
    assert [each for each in logged() if each["name"] == "train"] == [story]


def test_a_requeue_that_is_called_off_is_taken_out_of_the_story(world):
    world.add_nodes(1)
    started(world, c.Job.of(world, "train", 1), 1)
    jobs, job = world.cache.jobs, c.job_named(world, "train")
    for requeue, reported in ((Requeue(at=world.now), 1), (None, 0)):
        jobs.revise(job, world.now, requeue=requeue)
        world.advance(130)
        assert len(story_of(world, "train").get("requeues", ())) == reported


@pytest.mark.parametrize("seed", range(4))
def test_each_job_is_there_once_and_logged_once(world, logged, seed):
    """Bare pods under one id are run after run, and the first pod of each soon goes."""
    rng, runs = random.Random(seed), {}
    world.add_nodes(4)
    world.advance(0.5)
    for number in range(10):
        runs[f"p-{number}"] = rng.randint(1, 70)
        world.add(pod(f"p-{number}", run_seconds=runs[f"p-{number}"]))
        world.add(*(pod(f"a-{number}-{n}", app="nightly") for n in range(2)))
        world.advance(20)
        world.delete(f"a-{number}-0")
        world.advance(rng.randint(0, 20))
        rng.choice(list(TAKEOVERS.values()))(world)
        world.finish(f"a-{number}-1")
        world.advance(rng.randint(2, 20))
        rng.choice(list(TAKEOVERS.values()))(world)
    world.advance(120)
    world.restart()
    world.advance(120)

    expected = dict.fromkeys(runs, 1) | {"nightly": 10}
    assert Counter(each["name"] for each in stored_stories(world)) == expected
    assert Counter(each["name"] for each in logged()) == expected
    assert {(each["outcome"], len(each["runs"])) for each in logged()} == {("Succeeded", 1)}
    assert {each["members"] for each in logged() if each["name"] == "nightly"} == {2}


def test_a_standby_tells_of_a_job_that_came_and_went_with_no_leader(world, logged):
    world.add_nodes(1)
    world.add(pod("brief"))
    world.advance(1)
    world.clock.after(2, lambda: world.finish("brief"))
    world.clock.after(3, lambda: world.delete("brief"))
    fail_over_to_one_that_watches(world, after=15)
    world.advance(10)
    assert [(each["outcome"], length(each["runs"][0])) for each in logged()] == [("Succeeded", 3)]


def test_what_ended_or_went_while_no_replica_ran_is_told(world, logged):
    world.add_nodes(1, gpus=8)
    world.add(pod("goes"), *(pod(f"g-{n}", app="g", gpus=2) for n in range(2)))
    world.advance(200)
    world.resign()
    world.advance(100)
    ended = {"name": "main", "state": {"terminated": {"finishedAt": format_time(world.now)}}}
    for name in ("g-0", "g-1"):
        world.patch(name, {"status": {"phase": "Succeeded", "containerStatuses": [ended]}})
    world.delete("goes")
    world.restart(after=500)
    world.advance(60)

    whole, gone = logged()
    assert (whole["members"], whole["resources"][GPU], length(whole["runs"][0])) == (2, "4", 300)
    assert (gone["name"], gone["partial"], gone["outcome"]) == ("goes", True, "Cancelled")
    assert "not known" in gone["message"]
    assert 200 - 60 <= length(gone["runs"][0]) <= 200


@pytest.mark.parametrize("pause", [10, 100])
def test_a_job_that_its_owner_takes_up_again_keeps_its_story(world, logged, pause):
    owner = {"apiVersion": "a.io/v1", "kind": "Flow", "name": "f", "uid": "f", "controller": True}
    world.add_nodes(1)
    for step in ("one", "two"):
        world.add(merged(pod(step, run_seconds=30), {"metadata": {"ownerReferences": [owner]}}))
        world.advance(31)
        world.delete(step)
        world.advance(pause)
    world.advance(60)

    story = story_of(world, "f")
    assert (story["state"], list(map(length, story["runs"]))) == ("Completed", [30, 30])
    assert len(logged()) == 1 + (pause > 30)
    assert logged()[-1] == story


def test_a_job_that_proves_part_of_another_leaves_no_story(world, logged):
    world.add_nodes(1)
    labels = {"jobset.sigs.k8s.io/jobset-name": "set"}
    world.add(pod("early", labels=labels))
    world.advance(130)
    before = story_of(world, "set")["uid"]
    made = c.JobSet.of(world, "set", 1)
    world.store.patch(made.obj, {"metadata": {"creationTimestamp": "2027-01-15T08:00:00Z"}})
    world._unseen.popleft()  # as a slow watch would, it shows only the last version
    world.advance(130)
    assert story_of(world, "set")["uid"] == made.uid != before
    assert not logged()


def test_a_long_story_stays_short_and_keeps_its_sums(world, monkeypatch):
    monkeypatch.setattr(roles, "MAX_TASKS", 10)
    world.add_nodes(1, cpu=4)
    c.Job.of(world, "serial", 1, spec={"completions": 30}, run_seconds=10)
    c.Job.of(world, "sweep", 3, spec={"completions": 120}, run_seconds=2)
    world.advance(330)

    serial, sweep = story_of(world, "serial"), story_of(world, "sweep")
    assert len(serial["runs"]) == 20
    assert sum(map(length, serial["runs"])) == pytest.approx(306, abs=6)
    tasks = sweep["roles"][0]["tasks"]
    assert len(tasks) <= 10
    assert (sum(each[3] for each in tasks), sweep["members"]) == (120, 3)


@pytest.mark.parametrize("take_over", ["a failover", "a restart"], indirect=True)
@pytest.mark.parametrize("is_stored", [True, False])
def test_a_job_is_logged_though_the_leader_dies_as_it_is_stored(
    world, logged, take_over, is_stored
):
    def send_and_hear_nothing(write, answer):
        sent.append(write)
        if is_stored:
            send(write, lambda error: None)

    world.add_nodes(2)
    world.add(*(pod(f"p-{n}", cpu="10m", run_seconds=5) for n in range(150)))
    world.advance(6)
    sent, send, world.send = [], world.send, send_and_hear_nothing
    world.until(lambda: any(PART_KEY in str(getattr(each, "body", "")) for each in sent))
    del world.send
    take_over()
    world.advance(60)

    assert len(stored_stories(world)) == 150
    times_logged = Counter(each["uid"] for each in logged())
    assert len(times_logged) == 150
    assert max(times_logged.values()) <= (1 if is_stored else 2)


def test_a_job_is_logged_though_the_first_leader_dies_with_no_story_stored(world, logged):
    world.add_nodes(1)
    world.add(pod("first", run_seconds=10))
    world.advance(2)
    world.restart(after=30)
    world.advance(30)
    assert [each["name"] for each in logged()] == ["first"]


def test_the_log_does_not_depend_on_the_store(world, logged):
    world.add_nodes(1)
    world.add(pod("first", run_seconds=5), gang_job("stays", 2))
    world.settle()
    world.send = lambda write, answer: answer(Refused(403, "Forbidden", "exceeded quota"))
    world.advance(30)
    assert [each["name"] for each in logged()] == ["first"]

    del world.send
    world.advance(90)
    assert {each["name"] for each in stored_stories(world)} == {"first", "stays"}
    assert len(logged()) == 1
