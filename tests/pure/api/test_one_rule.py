"""What a page shows of limits, room and config is what the scheduler and the commands go by."""

import pytest

from tests.support import devices
from tests.support.manifests import GPU, gang_job, job, node, pod
from tests.support.queues import queue, queues_yaml

MODEL, H100 = "nvidia.com/gpu.product", f"{GPU}@H100"
LIMITED = {"annotations": {"gang-reconciler/time-limit": "1h"}}


@pytest.mark.parametrize(
    ("parent", "leaf", "expected"),
    [
        ({}, {"max": {H100: 24}}, ("queue root.ml.a", H100, 24, 16)),
        ({"max": {H100: 24}}, {}, ("queue root.ml", H100, 24, 16)),
        ({}, {"max": {H100: 0}}, ("queue root.ml.a", H100, 0, 0)),
    ],
)
async def test_a_limit_by_model_that_a_gang_waits_for_is_reached(
    world, site, get, parent, leaf, expected
):
    world.configure(queues_yaml(queue("ml", queue("a", **leaf), **parent)))
    world.add_nodes(6, gpus=8, labels={MODEL: "H100"})
    for name in ("first", "second"):
        world.add(gang_job(name, 2, gpus=8, queue="root.ml.a"))
        world.advance(5)

    (stopped,) = await get("/reconciler/limits")

    assert stopped["queue"] == "root.ml.a"
    assert [tuple(each.values()) for each in stopped["reached"]] == [(*expected, True)]


async def test_the_heat_map_and_the_command_agree_on_what_is_unusable(world, site, get):
    broken = {"taints": [{"key": "ecc", "effect": "NoSchedule"}]}
    world.add(node("a"), node("b"), node("c"), devices.device_class(extendedResourceName=GPU))
    for name, marks in {"a": (broken, broken), "b": (broken, {}), "c": ({}, {})}.items():
        listed = [devices.device(f"gpu-{index}", **each) for index, each in enumerate(marks)]
        world.add(devices.resource_slice(name, listed))
    world.add(pod("all-the-cpu", cpu=8, node="c"))
    world.settle()

    nodes = await get("/reconciler/nodes", params={"resource": GPU})
    [free] = (await get("/reconciler/room", params={"resource": GPU}))["items"]

    assert (nodes["free"], free["free"], free["unusable"]) == ([[0, 1, 0]], 1, 5)
    causes = {each["cause"]: each["nodes"] for each in nodes["unusable"][0]}
    assert causes == {"tainted or faulty devices": [0, 1], "no CPU left": [2]}


async def test_models_and_orders_of_the_config_are_shown_on_an_idle_cluster(world, site, get, run):
    order = {"application.sort.policy": "responsive"}
    ml = queue("ml", guaranteed={H100: 8}, max={f"{GPU}@H10": 8}, properties=order)
    world.configure(queues_yaml(ml))
    world.add_nodes(1, gpus=8, labels={MODEL: "H100"})
    world.settle()

    [warning] = (await get("/reconciler/config"))["warnings"]
    assert f"the nearest is {H100}" in warning["text"]
    assert [each["order"] for each in await get("/reconciler/queues/facts")][-1] == "responsive"
    rows = (await run("queues")).rows
    assert [row["GUARANTEED"] for row in rows if row["MODEL"] == "H100"] == ["gpu=8"]


async def test_the_timeline_keeps_what_matches_and_what_that_waits_for(world, site, get):
    world.configure(queues_yaml(queue("a"), queue("b"), queue("c")))
    world.add_nodes(1, gpus=8)
    world.add(job("first", 1, gpus=8, queue="root.a", **LIMITED), pod("web", queue="root.c"))
    world.advance(60)
    world.add(gang_job("next", 1, gpus=8, queue="root.b", **LIMITED))
    world.advance(60)

    async def names(query):
        timeline = await get(f"/reconciler/timeline?{query}")
        return [each["job"]["name"] for each in timeline["running"] + timeline["waiting"]]

    assert await names("queue=root.c") == await names("search=WEB") == ["web"]
    assert await names("queue=root.b") == await names("search=job/next") == ["first", "next"]
