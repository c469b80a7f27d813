"""YuniKorn's routes give the values that YuniKorn 1.9 gives in the same situation."""

import pytest

from tests.support.manifests import container, gang, gang_job, node, pod, pods, task_group
from tests.support.queues import queue, queues_yaml, submitted_by

P = "/partition/default"


def slots(app):
    return {
        each["taskGroupName"]: (each["count"], each.get("replaced", 0), each.get("timedout", 0))
        for each in app["placeholderData"]
    }


def driver(executors, **policy):
    groups = task_group("driver", 1), task_group("executors", executors)
    return pod("driver", app="spark", annotations=gang(*groups, **policy))


async def test_names_may_be_escaped_twice_and_paths_may_end_in_a_slash(world, get, client):
    world.configure(queues_yaml(queue("a/b")))
    world.add_nodes(1)
    world.add(pod("one", queue="root.a/b", annotations=submitted_by("ci/bot")))
    world.settle()

    for slash in ("%2F", "%252F"):
        assert (await get(f"{P}/queue/root.a{slash}b"))["queuename"] == "root.a/b"
        assert (await get(f"{P}/usage/user/ci{slash}bot"))["userName"] == "ci/bot"
    moved = await client.get(f"/ws/v1{P}/queue/root/?subtree", allow_redirects=False)
    assert (moved.status, moved.headers["Location"]) == (301, f"/ws/v1{P}/queue/root?subtree")


async def test_an_application_and_its_dynamic_queue_stay_for_30_s(world, get):
    world.add_nodes(1)
    world.add(pod("one", app="etl"))
    world.advance(10)
    world.delete("one")
    world.advance(29)

    app = await get(f"{P}/queue/root.default/application/etl")
    assert (app["applicationState"], "finishedTime" in app) == ("Completing", False)
    assert app["stateLog"][-1]["applicationState"] == "Completing"
    assert app["maxRequestPriority"] == -(2**31)
    assert await get(f"{P}/applications/active?status=completing") == [app]
    (leaf,) = (await get(f"{P}/queues"))["children"]
    assert (leaf["queuename"], "runningApps" in leaf) == ("root.default", False)

    world.advance(1)
    await get(f"{P}/application/etl", 404)
    await get(f"{P}/queue/root.default", 404)
    (app,) = await get(f"{P}/applications/completed")
    completing, completed = app["stateLog"][-2:]
    assert completed["time"] == app["finishedTime"] == completing["time"] + 30 * 10**9


async def test_placeholders_are_replaced_or_time_out_and_never_count_as_used(world, get):
    world.add_nodes(1)
    world.add(driver(3, timeout=60))
    world.advance(10)
    world.add(pod("executor", app="spark", annotations=gang(member_of="executors")))
    world.advance(10)

    app = await get(f"{P}/application/spark")
    assert slots(app) == {"driver": (1, 1, 0), "executors": (3, 1, 0)}
    assert (app["usedResource"]["vcore"], "pendingResource" in app) == (2000, False)
    assert (await get(f"{P}/queues"))["allocatedResource"]["vcore"] == 4000
    for holder in (app, await get(f"{P}/node/node-0")):
        (first,) = (each for each in holder["allocations"] if each.get("originator"))
        assert first["allocationTags"]["kubernetes.io/meta/podName"] == "driver"

    world.advance(60)
    assert slots(await get(f"{P}/application/spark"))["executors"] == (3, 1, 2)


@pytest.mark.parametrize(("style", "listed"), [("Soft", "active"), ("Hard", "completed")])
async def test_all_slots_of_a_gang_that_never_started_have_timed_out(world, get, style, listed):
    world.add_nodes(1, cpu=2)
    world.add(gang_job("job", 3, style=style, timeout=20))
    world.advance(120)

    (app,) = await get(f"{P}/applications/{listed}")
    assert slots(app) == {"workers": (3, 0, 3)}


async def test_a_waiting_gang_asks_for_each_slot_once(world, get):
    world.add(driver(3), pod("one", app="job", annotations=gang(task_group("all", 5))))
    world.advance(60)

    apps = await get(f"{P}/applications/active")
    assert {each["applicationID"]: each["pendingResource"]["vcore"] for each in apps} == {
        "spark": 4000,
        "job": 5000,
    }
    assert (await get(f"{P}/queues"))["pendingResource"] == {"vcore": 9000, "pods": 9}


async def test_a_gang_that_holds_only_placeholders_is_allocating_and_not_running(world, get):
    world.add_nodes(1)
    world.stalled.add("placeholders")  # or the lone placeholder would be given up
    mark = {"internal.yunikorn.apache.org/placeholder": "true"}
    annotations = gang(task_group("all", 2, cpu=8))
    world.add(pod("tg-job", app="job", cpu=8, node="node-0", annotations=annotations | mark))
    world.add(pod("member", app="job", cpu=8, annotations=annotations))
    world.advance(10)

    root = await get(f"{P}/queues")
    assert (root["allocatingAcceptedApps"], "runningApps" in root) == (["job"], False)
    assert root["pendingResource"]["vcore"] == 8000
    world.stalled.clear()
    world.advance(10)


@pytest.mark.parametrize("restart_policy", ["Never", "Always"])
async def test_a_rejected_application_is_in_no_queue(world, get, restart_policy):
    world.configure(queues_yaml(queue("ml")))
    world.add(pod("lost", app="lost", queue="root.none", restartPolicy=restart_policy))
    world.advance(10)

    (app,) = await get(f"{P}/applications/rejected")
    assert app["queueName"] == "root.none"
    assert not app.keys() & {"requests", "pendingResource"}
    await get(f"{P}/application/lost", 404)
    root = await get(f"{P}/queues")
    assert (root["childNames"], "pendingResource" in root) == (["root.ml"], False)


async def test_a_node_has_yunikorns_attributes(world, get):
    world.add_nodes(1)
    world.settle()

    found = await get(f"{P}/node/node-0")
    assert found["attributes"]["si.io/rackname"] == "/rack-default"
    assert found["attributes"]["si.io/hostname"] == "node-0"


async def test_the_allocation_log_has_the_phrases_that_alerts_match(world, get):
    limited = queue("limited", limits=[{"users": ["ana"], "maxresources": {"vcore": 1}}])
    world.configure(queues_yaml(queue("default"), queue("small", max=1), limited))
    taint = {"key": "kept", "effect": "NoSchedule"}
    world.add(node("plain"), node("kept", labels={"pool": "kept"}, taints=[taint]))
    with_port = [container() | {"ports": [{"containerPort": 80, "hostPort": 80}]}]
    world.add(
        pod("picky", app="picky", nodeSelector={"pool": "none"}),
        pod("shy", app="shy", nodeSelector={"pool": "kept"}),
        *pods("port", 2, app="port", containers=with_port),
        pod("queue", app="queue", cpu=2, queue="small"),
        pod("user", app="user", cpu=2, queue="limited", annotations=submitted_by("ana")),
    )
    world.advance(10)

    for name, phrase in {
        "picky": "didn't match Pod's node affinity",
        "shy": "untolerated taint",
        "port": "free ports",
        "queue": "Not enough queue quota",
        "user": "Not enough user quota",
    }.items():
        (request,) = (await get(f"{P}/application/{name}"))["requests"]
        _, *phrases = request["allocationLog"]
        assert phrase in phrases[-1]["message"], name
        assert phrases[-1]["lastOccurrence"] == round(world.now * 1e6) * 1000
