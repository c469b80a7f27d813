"""A job reads the same in the commands and on every route, under the name that its owner gave."""

from contextlib import nullcontext

import pytest

from reconciler.commands import extend
from reconciler.model.job_reply import tag_of
from reconciler.web.viewer import Viewer
from tests.pure.api.restarting import restart
from tests.pure.jobs.helpers import LIMIT, intrude, shared_cluster, started
from tests.support import job_controllers as c
from tests.support import operators as op
from tests.support.job_controllers import GANG, running
from tests.support.manifests import GPU, gang, pod, task_group
from tests.support.queues import queue, queues_yaml

HOLD = {"gang-reconciler/hold": "true"}


def cells(ran, *columns):
    return [tuple(row[name] for name in columns) for row in ran.rows]


def spark_driver(name, run, **fields):
    labels = {"spark-app-selector": f"spark-{run}", "spark-app-name": name, "spark-role": "driver"}
    return pod(f"{name}-{run}-driver", labels=labels, **fields)


@pytest.fixture
def detail(get):
    return lambda name: get(f"/reconciler/jobs/default/{name}")


@pytest.mark.parametrize("kind", [*c.BATCH_KINDS, c.RayCluster, c.Deployment])
async def test_each_kind_goes_by_the_name_that_its_owner_gave(world, site, get, run, kind):
    shared_cluster(world)
    started(world, kind.of(world, "mine", 4))
    name = f"{kind.__name__.lower()}/mine"

    assert cells(await run("jobs"), "NAME", "PODS", "STATE") == [("mine", "4/4", "Running")]
    explained = (await run("explain", name)).out
    assert explained.startswith(f"{name} in default is Running")
    assert "0 waiting, 4 bound" in explained
    assert (await get(f"/reconciler/jobs/search?search={name}"))["total"] == 1
    assert [each["job"]["name"] for each in (await get("/reconciler/timeline"))["running"]] == [
        "mine"
    ]


async def test_the_groups_of_a_leader_worker_set_are_named_together_and_apart(world, site, run):
    world.add(op.leader_worker_set("llm", 2))
    world.patch(op.leader_worker_set("llm", 2), {"spec": {"replicas": 2}})
    world.add(*(op.lws_pod("llm", index, 2, group=group) for group in (0, 1) for index in (0, 1)))
    world.advance(10)

    assert cells(await run("jobs"), "NAME", "PODS") == [("llm-0", "0/2"), ("llm-1", "0/2")]
    assert "Namesakes    llm-1" in (await run("explain", "lws/llm")).out
    assert (await run("explain", "lws/llm-1", "-o", "json")).json["job"]["name"] == "llm-1"


async def test_three_runs_of_one_name_can_each_be_named_and_have_their_whole_size(world, site, run):
    groups = task_group("spark-driver", 1), task_group("executors", 2, gpus=4)
    for number in range(3):
        world.add(spark_driver("pi", number, annotations=gang(*groups)))
        world.advance(5)
    names = [f"spark/pi@{tag_of(f'spark-{number}')}" for number in range(3)]

    assert cells(await run("jobs"), "NAME", "PODS", "SIZE") == [(n, "0/3", "gpu=8") for n in names]
    for number, name in enumerate(names):
        answer = (await run("explain", name, "-o", "json")).json
        assert (answer["pod"], answer["pods"]["waiting"]) == (f"pi-{number}-driver", 1)
    assert f"Name one of {', '.join(names)}" in (await run("hold", "pi")).err

    world.delete("pi-0-driver", "pi-1-driver")
    world.advance(5)
    listed = cells(await run("jobs", "--state", "all"), "NAME", "STATE")
    assert listed == [("pi", "Waiting"), (names[0], "Cancelled"), (names[1], "Cancelled")]


async def test_every_state_reads_the_same_everywhere_and_after_a_restart(
    world, site, get, run, detail
):
    shared_cluster(world, nodes=8)
    c.Job.of(world, "running", 1)
    c.Job.of(world, "waiting", 1, cpu=9)
    c.Job.of(world, "held", 1, marks=HOLD)
    c.Job.of(world, "suspended", 1, spec={"suspend": True})
    c.Job.of(world, "completed", 1, run_seconds=5)
    c.Job.of(world, "timedout", 2, marks=GANG | {LIMIT: "10s"})
    by_index = {"completionMode": "Indexed", "backoffLimitPerIndex": 0, "backoffLimit": 9}
    failed = started(world, c.Job.of(world, "failed", 2, spec=by_index), 2)
    first, second = running(failed)
    world.finish(first, phase="Failed")
    world.advance(2)
    world.finish(second)
    world.advance(120)
    names = "running", "waiting", "held", "suspended", "completed", "timedout", "failed"

    for _ in range(2):
        listed = dict(cells(await run("jobs", "--state", "all"), "NAME", "STATE"))
        assert {name: state.lower() for name, state in listed.items()} == {n: n for n in names}
        found = (await get("/reconciler/jobs/search"))["items"]
        assert {job["name"]: job["state"] for job in found} == listed
        for name, state in listed.items():
            assert (await detail(name))["state"] == state
            assert f" is {state}" in (await run("explain", name)).out
        assert (await get("/reconciler/overview"))["jobs"] == dict.fromkeys(listed.values(), 1)
        assert cells(await run("queues"), "RUNNING", "WAITING")[0] == ("1", "2")
        assert (await detail("timedout"))["message"] == "It has reached its time limit of 10s"
        assert (await detail("suspended"))["finished"] is None
        restart(world, site)
    assert len((await run("jobs")).rows) == 4


@pytest.mark.parametrize("marks", [GANG, None], ids=["gang", "plain"])
async def test_a_requeued_job_keeps_its_row_and_age_and_says_when_why_and_for_whom(
    world, site, run, detail, marks
):
    shared_cluster(world)
    started(world, c.Job.of(world, "train", 4, marks=marks))
    world.advance(600)
    before = await detail("train")
    intrude(world, "urgent", count=4, run_seconds=300)
    world.advance(60)

    for _ in range(2):
        job = await detail("train")
        assert [job[each] for each in ("uid", "submitted")] == [before["uid"], before["submitted"]]
        assert (job["state"], job["requeue"]["reason"]) == ("Waiting", "Preempted")
        assert job["requeue"]["forJob"]["name"].startswith("urgent-")
        assert 60 <= world.now - job["requeue"]["at"] < 90
        row = (await run("jobs", "-o", "wide")).rows[-1]
        assert (row["NAME"], row["WAITED"][:3]) == ("train", "11m")
        assert "x,1m" in row["REQUEUED"]
        assert row["MESSAGE"].startswith("Preempted for pod default/urgent-")
        assert "to make way for job default/urgent-" in (await run("explain", "train")).out
        restart(world, site)
    world.advance(300)
    assert [each["step"] for each in (await detail("train"))["steps"]][-2:] == [
        "Preempted",
        "Resumed",
    ]


async def test_a_requeue_names_a_gang_as_its_owner_did(world, site, detail):
    shared_cluster(world, nodes=2)
    started(world, c.Job.of(world, "train", 2), 2)
    started(world, c.PyTorchJob.of(world, "urgent", 2, marks=GANG, queue="owner"), 2)

    assert "for gang default/urgent in queue" in (await detail("train"))["requeue"]["message"]


async def test_a_tenant_is_not_told_whose_job_theirs_made_way_for(world, site, detail):
    shared_cluster(world, nodes=1)
    started(world, c.Job.of(world, "train", 1), 1)
    world.add(pod("secret", namespace="theirs", queue="owner"))
    world.advance(60)

    job = await detail("train")

    assert job["requeue"]["forJob"] == {"namespace": "theirs", "name": "secret"}
    seen = Viewer("ana", frozenset(["default"]), site.cache).conceal(job)
    assert ("secret" in str(seen), "Preempted for a pod" in str(seen)) == (False, True)


async def test_tries_that_failed_are_shown_as_such_and_a_deleted_job_keeps_its_end(
    world, site, detail
):
    shared_cluster(world)
    work = c.Job.of(world, "flaky", 1, spec={"backoffLimit": 1})
    for _ in range(2):
        world.finish(running(started(world, work, 1))[0], phase="Failed")
        world.advance(10)

    job = await detail("flaky")

    steps = [each["step"] for each in job["steps"]]
    assert steps == ["Submitted", "Started", "PodFailed", "PodFailed", "Failed"]
    assert "failed on node" in job["message"]
    work.delete()
    world.advance(60)
    assert ((await detail("flaky"))["state"], world.pods()) == ("Failed", [])


async def test_the_slots_of_a_gang_that_has_ended_tell_how_each_member_did(world, site, detail):
    shared_cluster(world)
    work = started(world, c.Job.of(world, "train", 3, marks=GANG), 3)
    world.finish(running(work)[0])
    world.finish(running(work)[0], phase="Failed")
    world.advance(60)

    job = await detail("train")

    endings = sorted(slot["ending"] for slot in job["groups"][0]["slots"])
    assert (endings, job["timeout"]) == (["deleted", "failed", "succeeded"], None)


async def test_a_deleted_spark_driver_is_cancelled_in_its_own_queue(world, site, detail):
    shared_cluster(world)
    world.add(spark_driver("pi", 0, queue="owner"))
    world.advance(5)
    driver = world.pod("pi-0-driver")["metadata"]
    executor = pod("executor", labels={"spark-app-selector": "spark-0"}, run_seconds=5)
    world.add(op.owned_by(executor, "Pod", driver["name"], driver["uid"]))
    world.advance(20)
    world.delete("pi-0-driver")
    world.advance(5)

    job = await detail("pi")

    assert (job["state"], job["queue"]) == ("Cancelled", "root.owner")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("job/llama", ["llama"]),
        ("default/llama-x-", ["llama"]),
        ("run-17", ["llama"]),
        ("app/RUN-17", ["llama"]),
        ("pod/notebook", ["notebook"]),
        ("other/notebook", []),
    ],
)
async def test_search_takes_each_name_that_a_job_has(world, site, get, text, found):
    c.Job.of(world, "llama", 2, marks=GANG, app="run-17")
    world.add(pod("notebook", app="yunikorn-default-autogen"))  # as admission labels it
    world.advance(5)

    items = (await get("/reconciler/jobs/search", params={"search": text}))["items"]

    assert [job["name"] for job in items] == found


async def test_holding_one_job_leaves_another_with_its_id_alone(world, site, run):
    held, other = (c.Job.of(world, name, 2, app="train") for name in ("v1", "v2"))
    world.advance(5)
    world.patch(held.pods()[0], {"metadata": {"annotations": HOLD}})
    world.add_nodes(1)
    world.advance(5)
    assert (len(running(held)), len(running(other))) == (0, 2)
    assert cells(await run("jobs"), "NAME", "STATE") == [("v2", "Running"), ("v1", "Held")]

    world.patch(held.pods()[0], {"metadata": {"annotations": dict.fromkeys(HOLD)}})
    started(world, held, 2)


async def test_a_ray_cluster_that_is_over_its_queues_max_has_a_row_that_says_so(world, site, run):
    world.configure(queues_yaml(queue("default", max={GPU: 4})))
    world.add_nodes(2, gpus=8)
    c.RayCluster.of(world, "ray", 3, marks=GANG, gpus=4, restartPolicy="Never")
    world.advance(20)

    [row] = (await run("jobs", "-o", "wide")).rows

    assert (row["NAME"], row["STATE"], row["PODS"]) == ("ray", "Waiting", "0/3")
    assert "max of queue root.default" in row["MESSAGE"]


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        (["train", "--by", "soon"], 2, "is not a time limit"),
        (["train", "--by", "0s"], 2, "is not a time limit"),
        (["typo", "--by", "1h"], 1, "no job typo runs in namespace default"),
        (["large", "--by", "1h"], 1, "job/large is not extended: it is Waiting, and only a job"),
        (["train", "--by", "2h"], 1, "root.default is 2h. An operator can pass that with --force"),
        (["fixed", "--by", "1h", "--force"], 1, "activeDeadlineSeconds, which cannot be raised\n"),
        (["train", "--by", "2h", "--force"], 1, "needs a kubeconfig"),
    ],
)
async def test_an_extension_that_is_refused_names_its_cause(
    world, site, run, arguments, code, complaint
):
    shared_cluster(world, **{"time-limit.max": "2h"})
    c.Job.of(world, "train", 1, annotations={LIMIT: "1h"})
    c.Job.of(world, "large", 1, cpu=9)
    world.add(pod("fixed", activeDeadlineSeconds=600))
    world.advance(10)

    ran = await run("extend", *arguments)

    assert (ran.code, ran.out) == (code, "")
    assert complaint in ran.err


@pytest.mark.parametrize(
    ("meanwhile", "complaint"),
    [("it ends", "it is Completed, and only a job that runs"), ("nothing", "request is withdrawn")],
)
async def test_a_request_that_is_not_granted_after_all_is_taken_back(
    world, site, run, monkeypatch, meanwhile, complaint
):
    shared_cluster(world)
    world.add(pod("train", annotations={LIMIT: "1h"}))
    world.advance(10)
    written = []

    async def annotate(api, namespace, pod, key, value):
        """The leader never sees it, since virtual time stands still."""
        written.append((pod["name"], key, value))
        if meanwhile == "it ends" and value:
            world.finish("train")
            world.settle()

    monkeypatch.setattr(extend, "annotate", annotate)
    monkeypatch.setattr(extend, "as_the_user", lambda *_: nullcontext())
    monkeypatch.setattr(extend, "PATIENCE_SECONDS", 0.1 if meanwhile == "nothing" else 30)

    ran = await run("extend", "train", "--by", "90m")

    assert (ran.code, complaint in ran.err) == (1, True), ran
    assert written == [("train", "gang-reconciler/extend", each) for each in ("1h30m", None)]
