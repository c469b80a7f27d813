from urllib.parse import urlencode

import pytest

from reconciler.simulation.store import merged
from tests.support.manifests import gang_job, job, pod


@pytest.fixture
def names(get):
    async def names(query=""):
        return [each["name"] for each in (await get(f"/reconciler/applications?{query}"))["items"]]

    return names


async def test_jobs_with_no_id_are_listed_one_by_one(world, site, get, names):
    world.add_nodes(1, cpu=4)
    for index in range(3):
        world.add(job(f"sweep-{index}", 2, app=None))
        world.advance(1)
    world.finish("sweep-0-0", phase="Failed")
    world.finish("sweep-0-1")
    failed = {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}
    world.patch(job("sweep-0", 2), failed)
    world.add(job("sweep-3", 1, app=None, cpu=4))
    world.advance(1)

    items = (await get("/reconciler/applications"))["items"]

    assert [(each["name"], each["state"], each["used"].get("cpu")) for each in items] == [
        ("sweep-3", "Accepted", None),
        ("sweep-2", "Running", 2000),
        ("sweep-1", "Running", 2000),
        ("sweep-0", "Failed", None),
    ]
    assert await names("state=waiting") == ["sweep-3"]
    whole = "/reconciler/applications/default/yunikorn-default-autogen"
    one = await get(f"{whole}?{urlencode({'workload': items[1]['workload']})}")
    assert [each["name"] for each in one["members"]] == ["sweep-2-0", "sweep-2-1"]
    assert (await get(whole))["memberCount"] == 7
    assert (await get("/reconciler/pods/default/sweep-2-0"))["application"][
        "workload"
    ] == "Job/sweep-2"
    assert len(await get("/partition/default/applications/active")) == 1


async def test_work_is_named_and_found_as_its_owner_knows_it(world, site, names):
    replica_set = {"kind": "ReplicaSet", "name": "web-7d9f", "uid": "web", "controller": True}
    web = pod("web-7d9f-x", labels={"pod-template-hash": "7d9f"})
    for each in (
        gang_job("llama", 2, app="run-17"),
        gang_job("no-id", 2, app=None),
        pod("drv", labels={"spark-app-selector": "spark-0a1b", "spark-app-name": "Nightly"}),
        merged(web, {"metadata": {"ownerReferences": [replica_set]}}),
        pod("notebook"),
        pod("extract", app="etl"),
    ):
        world.add(each)
        world.advance(1)

    assert await names() == ["etl", "notebook", "web", "Nightly", "no-id", "llama"]
    found = {"run-17": "llama", "llama-1": "llama", "nightly": "Nightly", "extract": "etl"}
    for text, name in found.items():
        assert await names(f"search={text}") == [name]


async def test_the_largest_can_be_listed_first(world, site, names):
    world.add_nodes(1, cpu=64, gpus=2)
    for each in (pod("big", app="big", cpu=50), pod("gpu", gpus=1), pod("small", app="small")):
        world.add(each)
        world.advance(1)

    assert await names("sort=use") == ["big", "gpu", "small"]
