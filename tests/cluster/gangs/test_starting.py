"""A gang starts whole or not at all, with placeholders only for members that do not exist."""

from collections import Counter

from reconciler.sandbox.objects import annotations_of, name_of
from tests.cluster.gangs.helpers import (
    bound_before,
    catch_up,
    driver,
    executors,
    nodes_of,
    placeholders_ever,
    run,
    set_queues,
    until_event,
    until_held,
    until_reported,
    workers,
)
from tests.support.manifests import APP_ID, gang, gang_job, pod, pods, task_group
from tests.support.proxy import WRITES, fault_proxy


async def test_five_jobs_at_once_cost_one_binding_for_each_pod_and_no_other_write(cluster):
    await cluster.add_nodes(5)
    async with fault_proxy(cluster.plane) as proxy:
        await cluster.start_scheduler(port=proxy.port)
        await catch_up(cluster)

        await cluster.create(*(gang_job(f"job-{n}", members=8) for n in range(5)))
        await cluster.until(lambda: len(cluster.running()) == 41, timeout=60)

        path = f"/api/v1/namespaces/{cluster.namespace}/pods"
        members = [each for n in range(5) for each in cluster.pods(f"job-{n}")]
        assert Counter(write.path for write in proxy.seen(WRITES, path)) == Counter(
            f"{path}/{name_of(each)}/binding" for each in members
        )
    assert not placeholders_ever(cluster)


async def test_executors_take_the_places_that_their_driver_declared(cluster):
    await cluster.add_nodes(3, cpu=3)
    await cluster.start_scheduler()
    spark = driver("spark", 3, declared={"cpu": 2})
    await run(cluster, spark)
    held = await until_held(cluster, 3)
    places = nodes_of(cluster, held)
    assert bound_before(cluster, held, [spark])

    await cluster.create(pod("rival", cpu=2))
    await until_reported(cluster, "Unschedulable", "rival")
    arriving = executors("spark", 3, cpu=2)
    await run(cluster, *arriving)

    assert nodes_of(cluster, arriving) == places
    assert cluster.placeholders() == []
    assert len(placeholders_ever(cluster)) == 3
    for action in ("CreatingPlaceholders", "PlaceholderAllocated", "GangReservationComplete"):
        event = await until_event(cluster, action, spark)
        assert (event["type"], event["reason"]) == ("Normal", "GangScheduling")


async def test_groups_of_different_sizes_and_selectors_find_the_one_way_to_fit(cluster):
    (plain,) = await cluster.add_nodes(1, cpu=4)
    (fast,) = await cluster.add_nodes(1, cpu=5, labels={"disk": "ssd"})
    await cluster.start_scheduler()
    groups = (
        task_group("head", 1, cpu=2),
        task_group("loaders", 1, cpu=2),
        task_group("trainers", 2, cpu="2500m", nodeSelector={"disk": "ssd"}),
        task_group("spare", 0, cpu=64),
    )

    await run(cluster, pod("head", cpu=2, app="ray", annotations=gang(*groups)))

    assert nodes_of(cluster, ["head", *cluster.placeholders("loaders")]) == [plain] * 2
    assert nodes_of(cluster, cluster.placeholders("trainers")) == [fast] * 2


async def test_extra_members_and_strays_do_not_wait_for_another_groups_placeholders(cluster):
    await cluster.add_nodes(2)
    scheduler = await cluster.start_scheduler()
    groups = task_group("a", 2), task_group("b", 2)
    await run(cluster, *pods("a", 5, app="mixed", annotations=gang(*groups)))

    await run(cluster, pod("stray", app="mixed", annotations=gang(member_of="c")))
    event = await until_event(cluster, "TaskGroupsWarning", "stray")
    assert event["type"] == "Warning"
    assert "'c' is not declared (the groups are: a, b)" in event["note"]

    await scheduler.terminate()
    late = [
        pod("late-stray", app="mixed", annotations=gang(member_of="c")),
        pod("late-a", app="mixed", annotations=gang(member_of="a")),
    ]
    await cluster.create(*late)
    await cluster.start_scheduler()
    await cluster.until_running(*late)
    assert len(cluster.placeholders("b", bound=True)) == 2
    assert len(cluster.placeholders()) == 2


async def test_a_gang_is_whole_or_nothing_in_a_fair_queue_too(cluster):
    await set_queues(cluster, {"name": "fair", "properties": {"application.sort.policy": "fair"}})
    await cluster.add_nodes(1, cpu=2)
    await cluster.start_scheduler()
    members = workers("mpi", 3, queue="root.fair")
    await cluster.create(*members)

    assert "2 of 3 slots have room" in await until_reported(cluster, "Unschedulable", *members)
    assert cluster.bound("mpi") == []
    await cluster.add_nodes(1, cpu=1)
    await cluster.until_running(*members)


async def test_a_gated_member_keeps_its_gang_from_holding_anything(cluster):
    await cluster.add_nodes(1, cpu=2)
    await cluster.start_scheduler()
    (ready,) = workers("mpi", 2, [0])
    (gated,) = workers("mpi", 2, [1], schedulingGates=[{"name": "example.com/quota"}])
    await cluster.create(gated, ready)
    assert "mpi-1" in await until_reported(cluster, "WaitingForGang", ready)

    await run(cluster, pod("whole-node", cpu=2))
    await cluster.finish("whole-node")
    await cluster.patch(gated, {"spec": {"schedulingGates": None}})

    await cluster.until_running(ready, gated)
    assert not placeholders_ever(cluster)


async def test_after_the_start_a_member_that_is_not_ready_waits_alone_and_keeps_its_slot(cluster):
    await cluster.add_nodes(1, cpu=3)
    await cluster.start_scheduler()
    await run(cluster, driver("spark", 2))
    await cluster.create(*executors("spark", 1, prefix="slow", claims=["not-yet-made"]))

    await run(cluster, *executors("spark", 1))

    await until_held(cluster, 1)
    assert len(placeholders_ever(cluster)) == 2


async def test_the_same_id_in_another_namespace_is_another_gang(cluster):
    elsewhere = await cluster.add_namespace(f"{cluster.namespace}-b")
    await cluster.add_nodes(1, cpu=4)
    await cluster.start_scheduler()
    await run(cluster, driver("spark", 3))
    await until_held(cluster, 3)

    (intruder,) = executors("spark", 1, namespace=elsewhere)
    await cluster.create(intruder)

    await until_reported(cluster, "Unschedulable", intruder)
    assert len(cluster.placeholders(bound=True)) == 3


async def test_jobs_with_no_application_id_are_a_gang_each(cluster):
    await cluster.add_nodes(1, cpu=3)
    await cluster.start_scheduler()
    await cluster.create(gang_job("first", members=3, parallelism=1, app=None))
    held = await until_held(cluster, 2)
    await cluster.until(cluster.running)

    await cluster.create(gang_job("second", members=3, app=None))
    await cluster.until(lambda: len(cluster.pods(phase="Pending")) == 3)

    await until_reported(cluster, "Unschedulable", *cluster.pods(phase="Pending"))
    assert len({annotations_of(each)[APP_ID] for each in cluster.placeholders()}) == 1
    assert list(map(name_of, cluster.placeholders())) == list(map(name_of, held))
