"""The history, as its route, its command and `explain` give it."""

import csv

import pytest
import yaml
from aiohttp.test_utils import TestClient, TestServer

from reconciler.web.app import web_app
from reconciler.web.metrics import Metrics
from tests.pure.jobs.helpers import shared_cluster, started
from tests.support import job_controllers as c
from tests.support.manifests import pod
from tests.support.queues import submitted_by
from tests.support.tenants import AS_ANA, AS_OPERATOR, ask_for_identities

SINCE = "--since", "2027-01-15"


@pytest.fixture
def night(world, site):
    """From 08:00, train runs for 100 s, makes way for 60 s, and runs for 300 s. It is deleted."""
    shared_cluster(world, nodes=2)
    marks = c.GANG | submitted_by("ana")
    work = started(world, c.Job.of(world, "train", 2, marks=marks, run_seconds=300), 2)
    world.advance(99)
    theirs = {"queue": "owner", "namespace": "lab", "annotations": submitted_by("=bo")}
    world.add(pod("urgent", run_seconds=60, **theirs))
    world.until(lambda: work.outcome)
    work.delete()
    world.advance(3600 - world.now % 3600)
    world.add(pod("runs"), pod("waits", cpu=5))
    world.advance(5)


def names(ran):
    return [row["NAME"] for row in ran.rows]


async def test_jobs_are_listed_with_how_they_fared(night, run):
    columns = "NAME", "USER", "SIZE", "STATE", "WAITED", "RAN", "REQUEUES"
    ran = await run("history", *SINCE, "-o", "wide")
    assert [[row[name] for name in columns] for row in ran.rows] == [
        ["train", "ana", "cpu=2", "Completed", "1m", "6m40s", "1"],
        ["runs", "nobody", "cpu=1", "Running", "0s", "5s", "0"],
        ["waits", "nobody", "cpu=5", "Waiting", "5s", "-", "0"],
    ]
    assert (ran.rows[0]["NODES"], ran.rows[2]["REASONS"]) == ("node-0,node-1", "Unschedulable=5s")


async def test_filters_choose_by_period_user_queue_and_state(night, run):
    for options, expected in {
        "--since 2027-01-15T08:05": ["train", "runs", "waits"],
        "--since 2027-01-15T09:30+01:00": ["runs", "waits"],
        "--since 2027-01-15 --until 2027-01-15T08:01": ["train"],
        "--since 2027-01-15 --until 2027-01-15 --user ana": ["train"],
        "--since 2027-01-15 --queue OWNER": ["urgent"],
        "--since 2027-01-15 --state waiting": ["waits"],
    }.items():
        assert names(await run("history", "-A", *options.split())) == expected, options
    assert names(await run("history", *SINCE, "-n", "lab")) == ["urgent"]
    assert "No jobs found" in (await run("history", *SINCE, "--user", "cy")).err
    assert "must be one of Waiting" in (await run("history", "--state", "Done")).err
    for bad in (["--since", "lately"], [*SINCE, "--until", "2027-01-14"]):
        assert (await run("history", *bad)).code == 2


async def test_explain_tells_the_story_of_a_job_that_is_there_or_long_gone(night, site, run):
    assert "Has waited 5s: Unschedulable 5s" in (await run("explain", "waits")).out
    site.journal.departed.clear()
    title, _, *lines = (await run("explain", "job/train")).out.splitlines()
    assert title == "Job train in default is Completed"
    assert [line[11:].partition(": ")[0] for line in lines] == [
        "08:00:00Z  Submitted by ana to queue root.default",
        "08:00:00Z  Ran 1m40s with 2 pod(s) on node-0, node-1",
        "08:01:40Z  Requeued for lab/urgent",
        "08:01:40Z  Waited 1m",
        "08:02:40Z  Ran 5m with 2 pod(s) on node-0, node-1",
        "08:07:40Z  Completed",
    ]
    assert (await run("explain", "train", "-o", "json")).json["story"]["outcome"] == "Succeeded"
    assert (await run("explain", "rayjob/train")).code == 1


async def test_every_form_has_the_same_jobs_and_names_stay_text(night, run):
    as_json, as_yaml, as_csv = [
        await run("history", *SINCE, "-A", "-o", form) for form in ("json", "yaml", "csv")
    ]
    assert yaml.safe_load(as_yaml.out) == as_json.json
    rows = list(csv.DictReader(as_csv.out.splitlines()))
    assert [row["name"] for row in rows] == [each["name"] for each in as_json.json["items"]]
    assert [(row["user"], row["ran-seconds"], row["cpu"]) for row in rows[:2]] == [
        ("ana", "400", "2"),
        ("'=bo", "60", "1"),
    ]


async def test_a_tenant_gets_its_own_stories_with_no_others_name(world, site, monkeypatch, night):
    ask_for_identities(site, world, monkeypatch)
    async with TestClient(TestServer(web_app(site, Metrics(site), None))) as client:

        async def get(path, who):
            return await client.get(f"/ws/v1/reconciler/{path}", headers=who)

        own, whole = [await (await get("history", who)).json() for who in (AS_ANA, AS_OPERATOR)]
        assert (await get("history?namespace=lab", AS_ANA)).status == 403
        usage = await (await get("usage?by=namespace", AS_ANA)).json()

    assert (own["total"], whole["total"]) == (3, 4)
    assert whole["items"][-1]["requeues"][0]["by"] == {"namespace": "lab", "name": "urgent"}
    assert own["items"][-1]["requeues"][0]["by"] == {"namespace": None, "name": None}
    assert [word for word in ("urgent", "'lab'", "lab/", "=bo") if word in str(own)] == []
    assert {row["queue"]: row["namespace"] for row in usage["items"]} == {
        "root.default": "default",
        "root.owner": None,
    }


async def test_usage_is_split_by_namespace_and_ends_with_a_day(night, world, run):
    world.clock.now += 86_400
    options = "usage", *SINCE, "--by", "namespace", "-o", "json"
    whole, first_day = await run(*options), await run(*options, "--until", "2027-01-15")
    for ran, hours in ((whole, 24.22), (first_day, 15.22)):
        used = {each["namespace"]: each["hours"]["cpu"] for each in ran.json["items"]}
        assert used == pytest.approx({"default": hours, "lab": 0.017}, abs=0.01)
