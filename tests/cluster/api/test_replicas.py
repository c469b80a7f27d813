from tests.cluster.api.helpers import OURS, PARTITION, call, get
from tests.support.manifests import gang, pod, task_group
from tests.support.proxy import fault_proxy


async def own_allocations(replica):
    """By application and by node, as the replica itself has them."""
    apps = await get(replica, f"{PARTITION}/applications/active?local")
    nodes = await get(replica, f"{PARTITION}/nodes?local")
    return {
        "by application": {app["applicationID"]: app.get("allocations") for app in apps},
        "by node": {node["nodeID"]: node.get("allocations") for node in nodes},
        "foreign": {node["nodeID"]: node.get("foreignAllocations") for node in nodes},
    }


async def test_allocations_are_equal_on_a_standby_and_after_a_restart(cluster):
    await cluster.add_nodes(2)
    first = await cluster.start_scheduler(lease_seconds=4)
    standby = await cluster.start_scheduler(lease_seconds=4)
    groups = task_group("driver", 1), task_group("executors", 2, labels={"role": "executor"})
    await cluster.create(
        pod("driver", app="spark", labels={"team": "data"}, annotations=gang(*groups)),
        pod("single"),
        pod("other", node="node-0", schedulerName="default-scheduler"),
    )
    await cluster.until_running("driver", "single", *await cluster.until(cluster.placeholders))

    async def all_four():
        found = await own_allocations(first)
        return sum(len(each or ()) for each in found["by node"].values()) == 4 and found

    before = await cluster.until(all_four)
    driver, *placeholders = before["by application"]["spark"]
    assert driver["allocationTags"].items() >= {
        ("kubernetes.io/meta/namespace", cluster.namespace),
        ("kubernetes.io/meta/podName", "driver"),
        ("kubernetes.io/label/team", "data"),
    }
    assert [each["placeholder"] for each in placeholders] == [True, True]
    assert placeholders[0]["allocationTags"]["kubernetes.io/label/role"] == "executor"
    assert before["foreign"]["node-0"][0]["allocationTags"]["foreign"] == "default"

    async def caught_up():
        return await own_allocations(standby) == before

    await cluster.until(caught_up)
    first.kill()
    standby.kill()
    successor = await cluster.start_scheduler(lease_seconds=4)
    assert await own_allocations(successor) == before


async def test_a_standby_knows_the_leader_as_soon_as_it_is_ready(cluster):
    leader = await cluster.start_scheduler()
    async with fault_proxy(cluster.plane) as proxy:
        with proxy.on("GET", "/resourceslices$", times=None).hold():  # it campaigns after this list
            standby = await cluster.start_scheduler(port=proxy.port)
            forwarded = await call(standby, f"{OURS}/overview")
    direct = await call(leader, f"{OURS}/overview")
    assert forwarded.headers["X-Reconciler-Replica"] == direct.headers["X-Reconciler-Replica"]


async def test_a_standby_forwards_to_the_leader_and_says_when_there_is_none(cluster):
    await cluster.add_nodes(1, cpu=2)
    leader = await cluster.start_scheduler(lease_seconds=60)
    standby = await cluster.start_scheduler(lease_seconds=60)
    await cluster.create(pod("huge", cpu=3))
    await cluster.until(lambda: cluster.why_pending("huge"))
    explain = f"{OURS}/explain/{cluster.namespace}/huge"

    direct, forwarded = await call(leader, explain), await call(standby, explain)
    assert forwarded.json["nodes"]["excluded"] == [{"rule": "Insufficient cpu", "nodes": 1}]
    assert forwarded.headers["X-Reconciler-Replica"] == direct.headers["X-Reconciler-Replica"]
    dump = await call(standby, "/ws/v1/fullstatedump")
    assert dump.headers["Content-Encoding"] == "gzip"
    assert dump.json["nodes"][0]["nodesInfo"][0]["nodeID"] == "node-0"
    assert (await call(standby, f"{explain}-2")).status == 404

    once_forwarded = await call(standby, f"{explain}?local")
    assert once_forwarded.status == 503
    assert "is a standby" in once_forwarded.json["message"]

    leader.kill()
    orphaned = await call(standby, explain)
    assert orphaned.status == 503
    assert "does not answer" in orphaned.json["message"]
    overview = await get(standby, f"{OURS}/overview")
    assert (overview["leading"], overview["nodes"]) == (False, 1)
