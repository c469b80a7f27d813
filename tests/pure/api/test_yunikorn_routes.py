import asyncio
import json

import pytest
import yaml

from reconciler.model.config.document import MAX_BYTES
from tests.support.manifests import gang_job, node, pod, pods

P = "/partition/default"
QUEUES = """
partitions:
  - name: default
    placementrules:
      - {name: provided, filter: {type: deny, users: [eve]}}
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: ml
            maxapplications: 5
            resources: {guaranteed: {vcore: 2}, max: {vcore: 4}}
            properties: {preemption.delay: 2m}
            limits:
              - {users: [ana], maxresources: {vcore: 3}}
              - {groups: [lab], maxapplications: 2}
"""
ANA = {"yunikorn.apache.org/user.info": '{"user": "ana", "groups": ["lab"]}'}


@pytest.fixture
def busy(world, site):
    world.configure(QUEUES, **{"service.clusterId": "east"})
    world.add_nodes(1, cpu=10)
    world.add(node("spare", unschedulable=True))
    world.add(*pods("etl", 2, cpu=2, app="etl", queue="root.ml", priority=7, annotations=ANA))
    world.add(pod("other", node="node-0", schedulerName="default-scheduler"))
    world.settle()


async def test_a_queue_shows_its_limits_usage_and_demand(busy, get):
    root = await get(f"{P}/queues")
    (ml,) = root["children"]

    assert (root["partition"], root["maxResource"]["vcore"]) == ("default", 18000)
    assert root["pendingResource"] == ml["pendingResource"] == {"vcore": 2000, "pods": 1}
    assert ml["allocatedResource"] == {"vcore": 2000, "pods": 1}
    assert (ml["guaranteedResource"], ml["maxResource"]) == ({"vcore": 2000}, {"vcore": 4000})
    assert (ml["headroom"]["vcore"], ml["absUsedCapacity"]) == (2000, {"vcore": 50})
    assert (ml["runningApps"], ml["maxRunningApps"], ml["currentPriority"]) == (1, 5, 7)
    assert ml["preemptionDelay"] == "2m0s"
    assert await get(f"{P}/queue/ROOT.ML") == ml
    assert "children" not in await get(f"{P}/queue/root")
    assert (await get(f"{P}/queue/root?subtree"))["children"] == [ml]


async def test_an_application_shows_its_allocations_and_requests(busy, get):
    app = await get(f"{P}/application/etl")

    assert [app] == await get(f"{P}/queue/root.ml/applications")
    assert [app] == await get(f"{P}/applications/Active?status=RUNNING")
    assert await get(f"{P}/applications/active?status=accepted") == []
    assert (app["user"], app["groups"], app["queueName"]) == ("ana", ["lab"], "root.ml")
    assert [each["applicationState"] for each in app["stateLog"]] == ["Accepted", "Running"]
    (allocation,), (request,) = app["allocations"], app["requests"]
    assert (allocation["nodeId"], allocation["priority"]) == ("node-0", "7")
    assert allocation["allocationTime"] == 1_800_000_000 * 10**9
    assert "user ana in queue root.ml" in request["allocationLog"][0]["message"]


async def test_a_node_tells_our_pods_from_others(busy, get):
    first, spare = await get(f"{P}/nodes")

    assert first == await get(f"{P}/node/node-0")
    amounts = [first[part]["vcore"] for part in ("allocated", "occupied", "available", "utilized")]
    assert amounts == [2000, 1000, 7000, 20]
    assert (first["schedulable"], spare["schedulable"]) == (True, False)
    (by_partition,) = await get("/scheduler/node-utilizations")
    (cpu,) = (each for each in by_partition["utilizations"] if each["type"] == "vcore")
    assert [each for each in cpu["utilization"] if "numOfNodes" in each] == [
        {"bucketName": "0-10%", "numOfNodes": 1, "nodeNames": ["spare"]},
        {"bucketName": "20-30%", "numOfNodes": 1, "nodeNames": ["node-0"]},
    ]


async def test_usage_by_user_and_group(busy, get):
    (ana,), (lab,) = await get(f"{P}/usage/users"), await get(f"{P}/usage/groups")

    assert (ana, lab) == (await get(f"{P}/usage/user/ana"), await get(f"{P}/usage/group/lab"))
    assert ana["groups"] == {"etl": "lab"}
    assert ana["queues"]["children"] == [
        {
            "queuePath": "root.ml",
            "resourceUsage": {"vcore": 2000, "pods": 1},
            "runningApplications": ["etl"],
            "maxResources": {"vcore": 3000},
        }
    ]
    assert lab["queues"]["children"][0]["maxApplications"] == 2


async def test_the_partition_its_config_and_the_dump(busy, site, get, client):
    site.journal.take_sample()
    (partition,), dump = await get("/partitions"), await get("/fullstatedump")
    config = await get("/config", headers={"Accept": "application/json"})

    assert (partition["clusterId"], partition["totalContainers"]) == ("east", 1)
    assert partition["applications"] == {"Running": 1, "total": 1}
    ml = config["Partitions"][0]["Queues"][0]["Queues"][0]
    assert (ml["MaxApplications"], ml["Resources"]["Max"]) == (5, {"vcore": "4"})
    as_yaml = yaml.safe_load(await (await client.get("/ws/v1/config")).text())
    assert (as_yaml["checksum"], as_yaml["extra"]) == (config["Checksum"], config["Extra"])
    provided, recovery = await get(f"{P}/placementrules")
    assert provided["filter"] == {"type": "deny", "userList": ["eve"]}
    assert recovery["name"] == "recovery"
    assert (await get("/history/containers"))[0]["totalContainers"] == "1"
    assert dump["appHistory"] == await get("/history/apps")
    assert dump["nodes"][0]["nodesInfo"] == await get(f"{P}/nodes")
    assert dump["queues"] == [await get(f"{P}/queues")]
    assert (dump["config"], dump["clusterInfo"]) == (config, await get("/clusters"))


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/partition/other/queues", 404, "Partition not found"),
        (f"{P}/queue/root.none/applications", 404, "Queue not found"),
        (f"{P}/queue/root..ml", 400, "Invalid queue name"),
        (f"{P}/queue/root/application/etl", 404, "Application not found"),
        (f"{P}/queue/root.ml/applications/completed", 400, "must be one of active"),
        (f"{P}/applications/active?status=asleep", 400, "must be one of new"),
        (f"{P}/node/none", 404, "Node not found"),
        (f"{P}/nodes?limit=-1", 400, "limit must be a whole number"),
        (f"{P}/usage/user/*", 400, "Invalid user name"),
        (f"{P}/usage/group/none", 404, "Group not found"),
        ("/events/batch?count=0", 400, "above 0"),
        ("/reconciler/applications?state=asleep", 400, "must be one of active"),
        ("/stack", 404, "Not Found"),
    ],
)
async def test_errors_have_yunikorns_shape(busy, get, path, status, message):
    error = await get(path, status)

    assert error["status_code"] == status
    assert message in error["message"] == error["description"]


async def test_nothing_can_be_written_or_read_by_another_origin(client):
    assert (await client.put("/ws/v1/config", data=QUEUES)).status == 405
    reply = await client.get("/ws/v1/partitions", headers={"Origin": "https://example.com"})
    assert (reply.status, reply.headers.get("Access-Control-Allow-Origin")) == (200, None)


async def test_a_cache_that_is_not_filled_is_not_shown(site, get):
    site.replica.ready = False

    assert "not filled" in (await get(f"{P}/nodes", 503))["message"]


async def test_ids_belong_to_a_namespace_and_may_hold_any_text(world, site, get):
    odd = {"yunikorn.apache.org/app-id": "a/{b} %2F"}
    for namespace in ("zoo", "aviary"):
        world.add(pod("one", namespace=namespace, annotations=odd))
        world.advance(2)
    path = f"{P}/application/a%2F%7Bb%7D%20%252F"

    assert (await get(path))["namespace"] == "zoo"
    assert (await get(f"{path}?namespace=aviary"))["namespace"] == "aviary"


async def test_ended_applications_are_listed_by_how_they_ended(world, site, get):
    world.configure(QUEUES)
    world.add_nodes(1, cpu=3)
    world.add(pod("done", app="done", queue="root.ml"), pod("lost", app="lost", queue="root.none"))
    world.add(gang_job("big", 2, cpu=2, style="Hard", timeout=5, queue="root.ml"))
    world.settle()
    world.finish("done")
    world.advance(30)

    completed = await get(f"{P}/applications/completed")
    (rejected,) = await get(f"{P}/applications/rejected")

    assert {app["applicationID"]: app["applicationState"] for app in completed} == {
        "done": "Completed",
        "big": "Failed",
    }
    assert "root.none" in rejected["rejectedMessage"]
    assert await get(f"{P}/applications/active") == []


async def test_a_long_list_is_paged_and_lets_other_work_run(world, site, client, monkeypatch):
    monkeypatch.setattr("reconciler.web.replies._SLICE_SECONDS", 0)
    names = sorted(world.add_nodes(300))
    world.settle()
    page = await client.get(f"/ws/v1{P}/nodes?offset=10&limit=2")
    assert [each["nodeID"] for each in await page.json()] == names[10:12]
    assert page.headers["X-Total-Count"] == "300"

    whole = await client.get(f"/ws/v1{P}/nodes")
    world.cache.drop_node(names[-1])

    assert [each["nodeID"] for each in await whole.json()] == names[:-1]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (QUEUES.encode(), None),
        (QUEUES.replace("\n", "\r\n").encode("utf-8-sig"), None),
        (QUEUES.replace("max:", "mx:").encode(), "line 12"),
        (QUEUES.encode("utf-16"), "not UTF-8"),
        (b"#" * (MAX_BYTES + 1), "MiB"),
    ],
    ids=["plain", "from Notepad", "misspelt", "UTF-16", "too large"],
)
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_validate_conf_answers_200_with_a_verdict(client, body, reason):
    reply = await client.post("/ws/v1/validate-conf", data=body)
    verdict = await reply.json()

    assert (reply.status, verdict["allowed"]) == (200, reason is None)
    assert reason is None or reason in verdict["reason"]


async def test_the_health_check_names_an_overfull_node(world, site, get):
    assert (await get("/scheduler/healthcheck"))["Healthy"]
    world.add_nodes(1, cpu=1)
    world.add(pod("other", cpu=2, node="node-0", schedulerName="default-scheduler"))
    world.settle()

    health = await get("/scheduler/healthcheck")

    assert not health["Healthy"]
    assert [c["DiagnosisMessage"] for c in health["HealthChecks"] if not c["Succeeded"]] == [
        "node-0"
    ]


async def test_events_come_in_batches_from_a_bounded_ring(world, site, get):
    world.configure("", **{"event.ringBufferCapacity": "3"})
    world.add_nodes(5)
    world.settle()

    assert (await get("/events/batch"))["EventRecords"] is None
    batch = await get("/events/batch?start=3&count=1")
    assert (batch["LowestID"], batch["HighestID"]) == (2, 4)
    (record,) = batch["EventRecords"]
    assert (record["type"], record["eventChangeType"], record["objectID"]) == (3, 2, "node-3")
    assert record["resource"]["resources"]["vcore"] == {"value": 8000}


async def test_a_stream_gives_past_and_new_events_and_frees_its_place(world, site, client):
    world.configure("", **{"event.maxStreams": "1"})
    world.add_nodes(2)
    world.settle()
    stream = await client.get("/ws/v1/events/stream?count=1")
    world.add_nodes(1)
    world.settle()

    head, *records = [json.loads(await stream.content.readline()) for _ in range(3)]
    assert list(head) == ["InstanceUUID"]
    assert [each["objectID"] for each in records] == ["node-1", "node-2"]
    assert (await client.get("/ws/v1/events/stream")).status == 503

    stream.close()
    async with asyncio.timeout(30):
        while (again := await client.get("/ws/v1/events/stream")).status == 503:
            pass
    again.close()
