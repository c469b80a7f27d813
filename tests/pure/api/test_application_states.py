"""The route of applications gives the job that has an id now, in an application's states."""

import pytest

from reconciler.controllers.writes import CreatePlaceholder
from reconciler.simulation.store import merged
from tests.pure.api.restarting import restart
from tests.support import job_controllers as c
from tests.support.manifests import TASK_GROUPS, gang, gang_job, job, pod, task_group
from tests.support.world import Fate

BROKEN = {TASK_GROUPS: "[{"}
YUNIKORNS = "/partition/default/applications"


@pytest.fixture
def detail(get):
    return lambda name="job": get(f"/reconciler/applications/default/{name}")


def finish_a_first_run(world):
    world.add_nodes(1)
    world.add(first := gang_job("job", 2))
    world.advance(10)
    world.finish("job-0", "job-1")
    world.patch(first, {"status": {"conditions": [{"type": "Complete", "status": "True"}]}})
    world.advance(100)


@pytest.mark.parametrize("restarted", [False, True])
async def test_a_rejected_rerun_is_rejected(world, site, detail, restarted):
    finish_a_first_run(world)
    world.add(gang_job("again", 2, app="job", annotations=BROKEN))
    world.advance(10)
    if restarted:
        restart(world, site)

    app = await detail()

    assert (app["state"], app["name"], app["groups"], app["timeout"]) == (
        "Rejected",
        "again",
        [],
        None,
    )
    assert TASK_GROUPS in app["message"]
    assert {each["name"]: (each["status"], each["earlier"]) for each in app["members"]} == {
        "again-0": ("rejected", False),
        "again-1": ("rejected", False),
    }


@pytest.mark.parametrize("restarted", [False, True])
async def test_a_rerun_that_waits_has_its_own_times(world, site, detail, restarted):
    finish_a_first_run(world)
    submitted = int(world.now)
    world.add(gang_job("rerun", 2, app="job", cpu=8))
    world.advance(10)
    if restarted:
        restart(world, site)

    app = await detail()

    assert (app["state"], app["submitted"], app["started"]) == ("Accepted", submitted, None)
    assert [each["state"] for each in app["stateLog"]] == ["Accepted"]
    assert app["groups"][0]["counts"]["waiting"] == 2


async def test_a_rerun_waits_while_the_first_run_terminates(world, detail):
    world.add_nodes(1)
    world.add(first := job("job", 1, cpu=8))
    world.advance(10)
    world.delete(first)
    world.delete("job-0", stop_seconds=20)
    world.add(job("rerun", 1, app="job", cpu=8))
    world.advance(5)

    app = await detail()

    assert (app["state"], app["name"]) == ("Accepted", "rerun")
    assert [each["status"] for each in app["members"]] == ["waiting"]


async def test_a_job_that_will_try_again_has_not_failed(world, detail):
    world.add_nodes(1)
    work = c.Job.of(world, "job", 1, app="job", spec={"backoffLimit": 1})
    world.advance(10)
    work.is_down = True
    world.finish(work.pods()[0], phase="Failed")
    world.advance(30)
    between = await detail()
    assert (between["state"], between["reason"]) == ("Accepted", "NoPods")
    assert between["message"].endswith("failed on node node-0")

    work.is_down = False
    work.wake()
    world.advance(10)
    world.finish(*c.running(work))
    world.advance(1)

    app = await detail()
    assert (app["state"], app["submitted"]) == ("Completed", between["submitted"])
    assert [each["earlier"] for each in app["members"]] == [True, False]
    assert [each["state"] for each in app["stateLog"]][-2:] == ["Failed", "Completed"]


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


async def test_after_a_restart_times_are_the_objects_own(world, site, detail):
    created = world.now
    c.Job.of(world, "job", 1, app="job", run_seconds=10)
    world.advance(50)
    world.add_nodes(1)
    world.advance(100)
    restart(world, site)

    log = [(each["state"], round(each["time"] - created)) for each in (await detail())["stateLog"]]

    assert log == [("Accepted", 0), ("Running", 50), ("Completed", 60)]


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
    monkeypatch.setattr("reconciler.web.jobs.listing.EXPLAINING_SECONDS", 0)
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
    c.Job.of(world, "job", 1, app="job", spec={"activeDeadlineSeconds": 60})
    world.advance(70)

    app = await detail()

    assert (app["state"], app["message"]) == ("Failed", "It has reached its time limit of 1m")
