"""Declared sizes are often wrong. The first member that differs corrects its group."""

from reconciler.sandbox.nodes import GPU
from tests.cluster.gangs.helpers import (
    driver,
    executors,
    limit_queues,
    nodes_of,
    requests_of,
    run,
    until_event,
    until_held,
    until_reported,
)
from tests.support.manifests import pod

DECLARED = {"cpu": 1, "memory": "4Gi"}


async def until_sized(cluster, *sizes):
    await cluster.until(
        lambda: (
            list(map(requests_of, cluster.placeholders())) == list(sizes)
            and not cluster.placeholders(bound=False)
        )
    )


async def test_larger_members_run_and_an_event_gives_both_sizes(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    await run(cluster, driver("spark", 2, style="Hard", declared=DECLARED))
    first, second = executors("spark", 2, cpu="1500m", memory="6Gi")

    await run(cluster, first)

    note = (await until_event(cluster, "TaskGroupResized", first))["note"]
    assert "declares cpu 1, memory 4Gi" in note
    assert "asks for cpu 1500m, memory 6Gi" in note
    await until_sized(cluster, {"cpu": "1500m", "memory": "6Gi"})
    await run(cluster, second)
    assert cluster.placeholders() == []


async def test_larger_members_wait_together_for_their_queue(cluster):
    await limit_queues(cluster, batch=4)
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    await run(cluster, pod("neighbour", queue="root.batch"))
    await run(cluster, driver("spark", 2, declared=DECLARED, queue="root.batch"))
    larger = executors("spark", 2, cpu="1500m", memory="6Gi", queue="root.batch")

    await cluster.create(*larger)
    assert "root.batch" in await until_reported(cluster, "OverQuota", *larger)
    assert cluster.bound("spark", group="executors") == []

    await cluster.finish("neighbour")
    await cluster.until_running(*larger)
    await until_held(cluster, 0)


async def test_smaller_members_return_the_difference_to_node_and_queue(cluster):
    await limit_queues(cluster, batch=3)
    await cluster.add_nodes(1, memory="8Gi")
    await cluster.start_scheduler()
    await run(cluster, driver("spark", 2, declared=DECLARED, queue="root.batch"))
    await cluster.create(pod("rival", cpu=1, memory="4Gi", queue="root.batch"))
    await until_reported(cluster, "OverQuota", "rival")
    first, second = executors("spark", 2, cpu="500m", memory="2Gi", queue="root.batch")

    await run(cluster, first)

    await cluster.until_running("rival")
    await until_sized(cluster, {"cpu": "500m", "memory": "2Gi"})
    await run(cluster, second)


async def test_slots_move_to_gpu_nodes_when_the_operator_left_the_gpus_out(cluster):
    await cluster.add_nodes(2)
    await cluster.start_scheduler()
    await run(cluster, driver("spark", 2, style="Hard"))
    first, second = executors("spark", 2, gpus=1)
    await cluster.create(first)

    await until_reported(cluster, "Unschedulable", first)
    await cluster.until(lambda: [GPU in requests_of(p) for p in cluster.placeholders()] == [True])
    await until_reported(cluster, "Unschedulable", *cluster.placeholders())
    bought = await cluster.add_nodes(2, gpus=1)

    await cluster.until_running(first)
    await run(cluster, second)
    assert nodes_of(cluster, [first, second]) == bought


async def test_slots_move_when_the_operator_left_the_selector_out(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    await run(cluster, driver("spark", 2, style="Hard"))
    (fast,) = await cluster.add_nodes(1, labels={"disk": "ssd"})
    (first,) = executors("spark", 1, nodeSelector={"disk": "ssd"})

    await run(cluster, first)

    assert nodes_of(cluster, [first, *await until_held(cluster, 1)]) == [fast] * 2
