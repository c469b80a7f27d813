from reconciler.model.config.configmaps import read_data
from reconciler.state.replica import ConfigVerdict
from tests.support.manifests import gang, gang_job, node, pod, task_group


async def test_applications_are_searched_filtered_and_paged(world, site, get):
    world.add_nodes(1)
    for name, namespace, cpu in (("etl", "data", 1), ("Report", "data", 9), ("web", "data-2", 1)):
        world.add(pod(name.lower(), app=name, namespace=namespace, cpu=cpu))
        world.advance(1)
    world.finish("data/etl")
    world.settle()

    async def ids(query):
        return [each["id"] for each in (await get(f"/reconciler/applications?{query}"))["items"]]

    assert await ids("") == ["web", "Report", "etl"]
    assert await ids("search=+DATA/rep+") == await ids("state=waiting") == ["Report"]
    assert await ids("queue=root.data") == await ids("namespace=data") == ["Report", "etl"]
    assert await ids("state=completed&gang=false") == ["etl"]
    page = await get("/reconciler/applications?offset=1&limit=1")
    assert (page["total"], page["namespaces"]) == (3, ["data", "data-2"])
    assert [each["reason"] for each in page["items"]] == ["Unschedulable"]


async def test_a_gangs_slots_go_from_waiting_to_placeholder_to_bound(world, site, get):
    async def states():
        detail = await get("/reconciler/applications/default/spark")
        return [slot["state"] for group in detail["groups"] for slot in group["slots"]]

    groups = task_group("driver", 1), task_group("executors", 2)
    world.add(pod("driver", app="spark", annotations=gang(*groups)))
    world.advance(2)
    assert await states() == ["waiting"] * 3

    world.add_nodes(1)
    world.advance(2)
    assert await states() == ["bound", "placeholder", "placeholder"]

    world.add(pod("executor", app="spark", annotations=gang(member_of="executors")))
    world.advance(2)
    assert await states() == ["bound", "bound", "placeholder"]

    world.delete("executor")
    world.advance(2)
    assert await states() == ["bound", "done", "placeholder"]

    world.advance(900)
    assert await states() == ["bound", "done", "released"]


async def test_a_replica_with_no_board_tells_slots_from_the_pods(world, site, get):
    world.add_nodes(1)
    world.add(gang_job("job", 3, parallelism=1))
    world.advance(15)
    on_leader = await get("/reconciler/applications/default/job")

    site.replica.leading = None

    assert (await get("/reconciler/applications/default/job"))["groups"] == on_leader["groups"]
    assert on_leader["groups"][0]["counts"]["placeholder"] == 2
    assert "not scheduling yet" in (await get("/reconciler/explain/default/job-0", 503))["message"]


async def test_nodes_are_columns_with_their_reservations(world, site, get):
    assert (await get("/reconciler/nodes"))["names"] == []
    world.add(node("b"), node("a", cpu=2, unschedulable=True), pod("running", cpu=4))
    world.settle()
    world.add(pod("big", cpu=8))
    world.advance(5)

    nodes, overview = await get("/reconciler/nodes?resource=cpu"), await get("/reconciler/overview")

    assert (nodes["names"], nodes["cordoned"]) == (["a", "b"], [0])
    assert (nodes["capacity"], nodes["used"]) == ([[2000, 8000]], [[0, 4000]])
    assert [each["nodes"] for each in nodes["reservations"]] == [{"b": overview["reserved"]}]
    assert overview["pods"] == {"bound": 1, "pending": 1, "placeholders": 0}


async def test_no_more_is_shown_as_reserved_than_the_nodes_have(world, site, get):
    world.add(*(gang_job(name, 2, gpus=8) for name in "ab"))
    world.advance(10)
    world.add_nodes(1)  # both keep it, until its GPUs have registered
    world.advance(10)

    assert len((await get("/reconciler/nodes"))["reservations"]) == 2
    assert "nvidia.com/gpu" not in (await get("/reconciler/overview"))["reserved"]


async def test_a_refused_config_is_shown_beside_the_one_in_force(site, get):
    assert (await get("/reconciler/config"))["refused"] is None
    data = {"queues.yaml": "partitions:\n  - name: default\n    queus: []"}
    site.config_maps = {"yunikorn-configs": {"data": data}}
    site.replica.config = ConfigVerdict(read_data(data).errors)

    config = await get("/reconciler/config")

    assert "submitacl" in config["inForce"]["queues"]
    assert config["refused"]["data"] == {"yunikorn-configs": data}
    assert 3 in [each["line"] for each in config["refused"]["errors"]]
