"""An application's state follows from its present attempt."""

import pytest

from reconciler.controllers.writes import CreatePlaceholder
from reconciler.model.meta import format_time
from reconciler.simulation.store import merged
from reconciler.state.journal import Journal
from tests.support.manifests import TASK_GROUPS, gang, gang_job, job, pod, task_group
from tests.support.world import Fate

BROKEN = {TASK_GROUPS: "[{"}
YUNIKORNS = "/partition/default/applications"


@pytest.fixture
def detail(get):
    return lambda name="job": get(f"/reconciler/applications/default/{name}")


@pytest.fixture
def restart(world, site):
    def restart():
        world.advance(100)
        replica, pods = site.replica, world.pods()
        replica.cache, replica.leading = type(world.cache)(world.tuning), None
        site.journal = Journal(replica, lambda: world.now)
        for each in pods:
            replica.cache.put_pod(each, world.now)

    return restart


def finish_a_first_run(world):
    world.add_nodes(1)
    world.add(gang_job("job", 2))
    world.advance(10)
    world.finish("job-0", "job-1")
    world.advance(100)


@pytest.mark.parametrize("restarted", [False, True])
async def test_a_rejected_rerun_is_rejected(world, detail, restart, restarted):
    finish_a_first_run(world)
    world.add(gang_job("again", 2, app="job", annotations=BROKEN))
    world.advance(10)
    if restarted:
        restart()

    app = await detail()

    assert (app["state"], app["name"], app["groups"], app["timeout"]) == (
        "Rejected",
        "again",
        [],
        None,
    )
    assert TASK_GROUPS in app["message"]
    assert {each["name"]: (each["status"], each["earlier"]) for each in app["members"]} == {
        "job-0": ("succeeded", True),
        "job-1": ("succeeded", True),
        "again-0": ("rejected", False),
        "again-1": ("rejected", False),
    }


@pytest.mark.parametrize("restarted", [False, True])
async def test_a_rerun_that_waits_has_its_own_times(world, detail, restart, restarted):
    finish_a_first_run(world)
    submitted = int(world.now)
    world.add(gang_job("rerun", 2, app="job", cpu=8))
    world.advance(10)
    if restarted:
        restart()

    app = await detail()

    assert (app["state"], app["submitted"], app["started"]) == ("Accepted", submitted, None)
    assert [each["state"] for each in app["stateLog"]] == ["New", "Accepted"]
    assert app["groups"][0]["counts"]["waiting"] == 2


async def test_a_rerun_waits_while_the_first_run_terminates(world, detail):
    world.add_nodes(1)
    world.add(job("job", 1, cpu=8))
    world.advance(10)
    world.delete("job-0", stop_seconds=20)
    world.add(job("rerun", 1, app="job", cpu=8))
    world.advance(5)

    app = await detail()

    assert (app["state"], app["name"]) == ("Accepted", "rerun")
    assert [each["status"] for each in app["members"]] == ["waiting", "terminating"]


async def test_a_job_whose_pods_fail_has_failed_until_a_retry_succeeds(world, detail, get):
    world.add_nodes(1)
    world.add(job("job", 2))
    world.advance(10)
    owner = {"ownerReferences": world.pod("job-0")["metadata"]["ownerReferences"]}
    world.finish("job-0", phase="Failed")
    world.delete("job-1")
    world.advance(30)
    failed = await detail()
    assert (failed["state"], failed["message"]) == ("Failed", "Pod job-0 failed on node node-0")
    assert (failed["members"][0]["status"], failed["stateLog"][-1]["state"]) == ("failed", "Failed")
    assert (await get(f"{YUNIKORNS}/completed"))[0]["applicationState"] == "Completed"

    world.add(merged(pod("job-2", app="job"), {"metadata": owner}))
    world.advance(10)
    world.finish("job-2")
    world.settle()

    app = await detail()
    assert (app["state"], app["submitted"]) == ("Completed", failed["submitted"])


async def test_a_driver_that_succeeds_makes_up_for_its_executors(world, detail):
    world.add_nodes(1)
    world.add(pod("driver", app="job"))
    owner = {"kind": "Pod", "name": "driver", "uid": "driver", "controller": True}
    world.add(merged(pod("executor", app="job"), {"metadata": {"ownerReferences": [owner]}}))
    world.advance(10)
    world.finish("driver")
    world.finish("executor", phase="Failed")
    world.settle()

    assert (await detail())["state"] == "Completed"


@pytest.mark.parametrize("state", ["Cancelled", "Suspended"])
async def test_a_waiting_gang_that_is_taken_away_has_not_completed(world, site, detail, get, state):
    world.add(manifest := gang_job("job", 2))
    world.advance(10)
    if state == "Suspended":
        world.patch(manifest, {"spec": {"suspend": True}})
    else:
        world.delete(manifest)
    world.delete(*world.pods())
    world.advance(30)

    assert (await detail())["state"] == state
    assert (await get(f"/reconciler/applications?state={state}"))["total"] == 1
    assert (await get(f"{YUNIKORNS}/completed"))[0]["applicationState"] == "Completed"


async def test_a_rejected_pod_that_is_left_pending_is_rejected(world, site, get):
    annotations = gang(member_of="workers") | BROKEN
    world.add(pod("web", app="web", restartPolicy="Always", annotations=annotations))
    world.advance(10)

    (app,) = (await get("/reconciler/applications?state=Rejected"))["items"]

    assert TASK_GROUPS in app["message"]
    assert (await get("/reconciler/applications?state=waiting"))["total"] == 0
    assert len(await get(f"{YUNIKORNS}/rejected")) == 1


async def test_nothing_waits_for_a_driver_that_has_gone(world, detail):
    world.add_nodes(1)
    groups = task_group("driver", 1), task_group("executors", 4)
    world.add(pod("driver", app="job", annotations=gang(*groups)))
    world.advance(10)
    world.finish("driver")

    for seconds in (1, 120):
        world.advance(seconds)
        app = await detail()
        assert (app["timeout"] or {}).get("ends") is None
        assert [group["counts"]["waiting"] for group in app["groups"]] == [0, 0]


async def test_after_a_restart_times_are_the_pods_own_or_unknown(world, site, detail, restart):
    created = world.now
    world.add(job("job", 2), job("done", 1))
    world.advance(50)
    world.add_nodes(1)
    world.advance(10)
    world.finish("job-0", "done-0")
    restart()

    running, done = await detail(), await detail("done")

    log = [(each["state"], round(each["time"] - created)) for each in running["stateLog"]]
    assert log == [("New", 1), ("Running", 50)]
    assert (done["state"], done["finished"], done["stateLog"][-1]["time"]) == (
        "Completed",
        None,
        None,
    )


async def test_the_list_has_the_figures_of_the_explanation(world, site, get, monkeypatch):
    world.add_nodes(1, gpus=4)
    world.add(pod("a", gpus=1), pod("b", gpus=2), pod("c", gpus=1))
    world.advance(1)
    world.add(gang_job("job", 2, gpus=2, cpu=8))
    world.advance(10)
    world.finish("a")
    world.advance(1)

    async def listed():
        return (await get("/reconciler/applications?state=waiting"))["items"][0]["message"]

    assert await listed() == (await get("/reconciler/explain/default/job-0"))["message"]
    assert "nvidia.com/gpu 3" in await listed()
    monkeypatch.setattr("reconciler.web.insight.applications._EXPLAINING_SECONDS", 0)
    assert await listed() == "The gang does not fit"


async def test_a_faulty_latecomer_and_a_misspelt_group_are_pointed_out(world, detail):
    world.add_nodes(1)
    world.add(gang_job("job", 2))
    world.advance(10)
    world.add(pod("late", app="job", annotations=gang(member_of="workers") | BROKEN))
    world.add(pod("typo", app="job", annotations=gang(member_of="wrokers")))
    world.advance(10)

    app = await detail()

    warnings = {each["pod"]: each["message"] for each in app["warnings"]}
    assert (app["state"], sorted(warnings)) == ("Running", ["late", "typo"])
    assert warnings["late"].startswith(f"It was rejected: {TASK_GROUPS}")
    assert "'wrokers', but the groups are workers" in warnings["typo"]


async def test_an_unbound_placeholder_is_not_a_waiting_pod(world, detail):
    world.add_nodes(1)
    world.stalled.add("binding")
    world.add(pod("driver", app="job", annotations=gang(task_group("d", 1), task_group("e", 1))))
    world.advance(5)

    statuses = [each["status"] for each in (await detail())["members"]]

    assert statuses == ["waiting", "unbound placeholder"]
    world.stalled.clear()
    world.advance(5)


async def test_a_placeholder_that_comes_after_its_gang_has_gone_changes_nothing(world, detail):
    world.add_nodes(1)
    world.fate = lambda write: Fate(lands_after=5 if isinstance(write, CreatePlaceholder) else 0)
    world.add(pod("driver", app="job", annotations=gang(task_group("d", 1), task_group("e", 1))))
    world.advance(1)
    world.delete("driver")
    world.advance(120)

    assert (await detail())["state"] == "Cancelled"


async def test_a_job_that_passes_its_deadline_has_failed(world, detail):
    world.add(manifest := merged(job("job", 1), {"spec": {"activeDeadlineSeconds": 60}}))
    world.patch(manifest, {"status": {"startTime": format_time(world.now)}})
    world.advance(60)
    world.patch(manifest, {"status": {"conditions": [{"type": "Failed", "status": "True"}]}})
    world.delete("job-0")
    world.advance(1)

    app = await detail()

    assert (app["state"], app["message"]) == ("Failed", "Its Job has passed its deadline")
