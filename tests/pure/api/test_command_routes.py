import random

import pytest

from reconciler.commands.explain import as_text
from reconciler.model.meta import format_time
from reconciler.scheduler.estimates import estimate
from reconciler.scheduler.explain import explain
from reconciler.web.jobs import listing
from tests.support.manifests import GPU, gang_job, job, pod, priority_class, taint
from tests.support.queues import queue, queues_yaml

RACK = "example.com/rack"


async def test_a_jobs_place_in_line_is_the_one_that_explain_gives(world, get):
    world.add_nodes(2, cpu=4)
    world.add(priority_class("high", 10), pod("running", cpu=3, activeDeadlineSeconds=500))
    for each in (
        gang_job("wide", 2, cpu=4),
        pod("small", cpu=2),
        pod("huge", cpu=9),
        pod("urgent", cpu=10, priorityClassName="high"),
        job("many", 3, cpu=4),
    ):
        world.add(each)
        world.advance(5)

    jobs = (await get("/reconciler/jobs"))["items"]

    places = {each["name"]: each["position"] for each in jobs if each["state"] == "Waiting"}
    pods = {each.name.removesuffix("-0"): each for each in world.cache.pods.values()}
    assert len(places) >= 4
    assert places == {
        name: explain(world.board, pods[name], world.now)["line"]["position"] for name in places
    }


@pytest.mark.parametrize(
    "sharing", [{}, {"fairshare.half-life": "24h"}], ids=["fifo", "fair share"]
)
async def test_every_job_gets_the_start_that_explain_expects(world, get, monkeypatch, sharing):
    monkeypatch.setattr(listing, "_ESTIMATING_SECONDS", 60)
    teams = queue("a"), queue("b"), queue("c", max={f"{GPU}@H100": 8})
    world.configure(queues_yaml(*teams, root={"properties": sharing}))
    for model in ("H100", "A100"):
        world.add_nodes(2, gpus=8, labels={"nvidia.com/gpu.product": model})
    choose = random.Random(0).choice
    for index in range(40):
        asks = {"queue": f"root.{choose('abc')}", "gpus": choose([2, 4, 8])}
        asks["activeDeadlineSeconds"] = choose([600, 3600, 7200])
        world.add(gang_job(f"j{index}", choose([1, 2]), **asks))
        world.advance(1)

    jobs = (await get("/reconciler/jobs"))["items"]

    asks = {ask.app.key.id: ask for ask in world.board.backlog.asks.values()}
    expected = {
        name: estimate(world.board, ask, world.now).expected_start for name, ask in asks.items()
    }
    assert len(set(expected.values())) > 10
    assert {job["name"]: job["expectedStart"] for job in jobs if job["position"]} == expected


async def test_pods_with_no_id_are_listed_by_the_names_that_their_owners_gave(world, get):
    world.add_nodes(1)
    world.add(job("etl", 2, app=None), pod("probe"), pod("done"))
    world.settle()
    world.finish("done")
    world.settle()

    jobs = (await get("/reconciler/jobs"))["items"]

    assert [(each["kind"], each["name"], each["pods"]["bound"]) for each in jobs] == [
        ("Job", "etl", 2),
        ("Pod", "probe", 1),
    ]
    assert (await get("/reconciler/jobs?queue=default&user=nobody"))["items"] == jobs
    for other in ("queue=root.def", "user=ana", "namespace=ml"):
        assert (await get(f"/reconciler/jobs?{other}"))["items"] == []


async def test_a_job_is_explained_by_its_own_waiting_pod(world, get):
    world.add_nodes(1, cpu=1)
    world.add(job("first", 2, app="shared"), job("second", 1, app="shared"))
    world.settle()

    async def explained(subject):
        answer = await get(f"/reconciler/explain/default/{subject}")
        return answer["pod"], answer["pods"]["waiting"], answer["pods"]["bound"]

    assert await explained("job/first") == ("first-1", 1, 1)
    assert await explained("job/second") == ("second-0", 1, 0)
    assert await explained("application/shared") == ("first-1", 2, 1)
    missing = await get("/reconciler/explain/default/deployment/first", 404)
    assert "There is no deployment first in namespace default" in missing["message"]


async def test_room_is_free_reserved_or_unusable_by_rack(world, get):
    dead = [taint("node.kubernetes.io/unreachable")]
    world.add_nodes(2, gpus=8, labels={RACK: "a"})
    world.add_nodes(1, gpus=8, labels={RACK: "b"}, taints=dead)
    world.add_nodes(1, gpus=8, labels={RACK: "b"})
    world.add_nodes(1, gpus=4, labels={RACK: "b"}, taints=[taint("team")])
    world.add(pod("all-the-cpu", cpu=8, node="node-3"))
    world.add(pod("half", gpus=4, node="node-0", activeDeadlineSeconds=500))
    world.add(gang_job("wide", 2, gpus=8))
    world.advance(10)

    free = await get("/reconciler/room")

    parts = "total", "used", "free", "reserved", "unusable"
    assert (free["resource"], free["by"]) == (GPU, [RACK])
    assert [[each[part] for part in parts] for each in free["items"]] == [
        [16, 4, 0, 12, 0],
        [20, 0, 4, 0, 16],
    ]
    assert free["items"][1]["largestGang"] == {"members": 1, "each": 4}
    assert len((await get(f"/reconciler/room?selector={RACK}=a"))["items"]) == 1
    assert "They have cpu" in (await get("/reconciler/room?resource=gpus", 400))["message"]


@pytest.mark.parametrize(
    ("model", "rack"),
    [
        ("cloud.google.com/gke-accelerator", "cloud.google.com/gce-topology-subblock"),
        ("nvidia.com/gpu.product", "oci.oraclecloud.com/host.rack_id"),
    ],
)
async def test_room_is_grouped_by_a_clouds_labels_for_model_and_rack(world, get, model, rack):
    for name in "ab":
        labels = {model: "h100", rack: name, "topology.kubernetes.io/zone": "z"}
        world.add_nodes(1, gpus=8, labels=labels)
    world.settle()

    free = await get("/reconciler/room")

    assert [each["labels"] for each in free["items"]] == [{model: "h100", rack: n} for n in "ab"]


@pytest.mark.tuning(
    model_label="example.com/card", topology_levels="example.com/hall,example.com/bay"
)
async def test_room_is_grouped_by_the_settings_and_a_gang_is_sized_within_a_rack(world, get):
    for bay, count in {"a": 2, "b": 3, "": 4}.items():
        place = {"example.com/hall": "east", "example.com/bay": bay} if bay else {}
        world.add_nodes(count, gpus=8, labels={"example.com/card": "x1", RACK: "other", **place})
    world.settle()

    free = await get("/reconciler/room")

    assert free["by"] == ["example.com/card", "example.com/bay"]
    [whole] = free["acrossRacks"]
    assert [whole[each]["members"] for each in ("largestGang", "largestInRack")] == [9, 3]
    assert (await get("/reconciler/room?by=model"))["items"] == [whole]


async def test_jobs_and_explain_say_when_work_ends_and_when_the_next_starts(world, get):
    began = world.now
    world.add_nodes(1)
    world.add(pod("running", cpu=8, activeDeadlineSeconds=3600, terminationGracePeriodSeconds=0))
    world.add(pod("next", cpu=8))
    world.advance(60)

    running, waiting = (await get("/reconciler/jobs"))["items"]
    text = as_text(await get("/reconciler/explain/default/job/next"), world.now)

    assert running["endsBy"] == waiting["expectedStart"] == began + 3600
    assert f"Expected     {format_time(began + 3600)} (in 59m), by limits" in text
    assert f"Starts by    {format_time(began + 3610)}" in text
    assert "Waits for    default/running on node-0, expected to end in 59m" in text
