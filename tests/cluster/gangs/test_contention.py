"""Gangs that want the same room, and what autoscalers see of one that lacks it."""

from tests.cluster.gangs.helpers import (
    catch_up,
    driver,
    limit_queues,
    placeholders_ever,
    run,
    set_queues,
    until_held,
    until_reported,
    workers,
)
from tests.support.manifests import pod, pods


async def test_two_gangs_never_split_room_that_comes_free_bit_by_bit(cluster):
    await set_queues(cluster, {"name": "a"}, {"name": "b"})
    nodes = await cluster.add_nodes(2, cpu=32, gpus=8)
    await cluster.start_scheduler(gang_gather_seconds=60, reservation_delay_seconds=0)
    busy = [p for n in nodes for p in pods(f"busy-{n}", 8, gpus=1, node=n, queue="root.other")]
    await run(cluster, *busy)
    gangs = {app: workers(app, 12, gpus=1, style="Hard", queue=f"root.{app}") for app in "ab"}
    await cluster.create(*(each for pair in zip(*gangs.values(), strict=True) for each in pair))
    await until_reported(cluster, "Unschedulable", "a-0", "b-0")

    for each in busy:
        await cluster.finish(each)

    await cluster.until_running(*gangs["a"])
    assert cluster.bound("b") == []
    await cluster.finish(*gangs["a"])
    await cluster.until_running(*gangs["b"])


async def test_all_members_of_a_gang_that_lacks_one_node_ask_for_nodes(cluster):
    await cluster.add_nodes(1, cpu=8)
    await cluster.start_scheduler(gang_gather_seconds=60)
    members = workers("mpi", 2, cpu=8)
    await cluster.create(*members)

    message = await until_reported(cluster, "Unschedulable", *members)
    assert "1 of 2 slots have room, and the cluster is short of cpu 8" in message
    await cluster.add_nodes(1, cpu=8)

    await cluster.until_running(*members)


async def test_missing_members_ask_for_nodes_too_and_keep_them_as_they_join(cluster):
    await cluster.start_scheduler(reservation_delay_seconds=0)
    await cluster.create(driver("spark", 2))
    await cluster.until(lambda: len(cluster.placeholders()) == 2)
    await until_reported(cluster, "Unschedulable", "spark-driver", *cluster.placeholders())

    await cluster.add_nodes(2, cpu=1)
    await cluster.create(pod("opportunist"))
    assert "reserved" in await until_reported(cluster, "Unschedulable", "opportunist")
    await cluster.add_nodes(1, cpu=1)

    await cluster.until_running("spark-driver")
    await until_held(cluster, 2)
    assert len(placeholders_ever(cluster)) == 2


async def test_a_gang_over_quota_asks_for_no_node_and_makes_no_placeholder(cluster):
    await limit_queues(cluster, batch=4)
    await cluster.add_nodes(1, cpu=2)
    await cluster.start_scheduler()
    await run(cluster, pod("ahead", cpu=2, queue="root.batch"))

    await cluster.create(driver("spark", 2, queue="root.batch"))

    assert "1 short (asks 3; 2 of 4" in await until_reported(cluster, "OverQuota", "spark-driver")
    await catch_up(cluster)
    assert not placeholders_ever(cluster)


async def test_a_gang_behind_a_pod_that_is_stuck_terminating_takes_a_new_node(cluster):
    await cluster.add_nodes(2, cpu=1)
    await cluster.start_scheduler(gang_gather_seconds=60, reservation_delay_seconds=0)
    await run(cluster, pod("stuck", stop_seconds=600, terminationGracePeriodSeconds=600))
    await cluster.delete("stuck")
    members = workers("mpi", 2)
    await cluster.create(*members)

    await until_reported(cluster, "Unschedulable", *members)
    await cluster.add_nodes(1, cpu=1)

    await cluster.until_running(*members)
    assert cluster.exists("stuck")
