"""Large work gets its turn, and no node is locked for it."""

import itertools

import anyio

from tests.support.manifests import GPU, gang_job, node, pod
from tests.support.queues import daemon_set


async def keep_small_pods_waiting(cluster, **fields):
    for index in itertools.count():
        await cluster.until(lambda: len(cluster.pods("small", phase="Pending")) < 4, timeout=120)
        await cluster.create(
            pod(f"small-{index}", app="small", run_seconds=1 + index % 3, **fields)
        )


async def test_a_gang_that_needs_the_whole_cluster_starts_under_a_stream_of_small_pods(cluster):
    await cluster.add_nodes(2, cpu=3)
    await cluster.start_scheduler(reservation_delay_seconds=0.5)
    async with anyio.create_task_group() as stream:
        stream.start_soon(keep_small_pods_waiting, cluster)
        await cluster.until(lambda: len(cluster.running("small")) >= 5)
        await cluster.create(gang_job("all", members=2, cpu=3))
        await cluster.until(lambda: len(cluster.running("all")) == 2)
        stream.cancel_scope.cancel()
    assert cluster.events(action="Reserved")


async def test_a_gang_gets_each_node_that_an_autoscaler_buys_for_it(cluster):
    await cluster.start_scheduler(reservation_delay_seconds=0)
    await cluster.create(gang_job("train", members=3, cpu=8, gpus=8))

    def asking():
        return [
            p
            for p in cluster.pods("train")
            if cluster.condition(p).get("reason") == "Unschedulable"
        ]

    for index in range(3):
        await cluster.until(lambda: len(asking()) == 3)
        await cluster.create(node(f"bought-{index}", cpu=8))
        await cluster.create(pod(f"small-{index}", cpu=f"{100 + index}m"))
        await cluster.until(lambda name=f"small-{index}": cluster.why_pending(name))
        gpus = {"status": {"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}}
        await cluster.patch(cluster.node(f"bought-{index}"), gpus, subresource="status")
    await cluster.until(lambda: len(cluster.running("train")) == 3)
    assert len(cluster.bound()) == 3


async def test_a_reservation_behind_a_pod_that_never_ends_expires(cluster):
    await cluster.add_nodes(1, memory="64Gi")
    await cluster.start_scheduler(reservation_delay_seconds=0, reservation_timeout_seconds=3)
    await cluster.create(pod("service", memory="4Gi"), pod("large", memory="62Gi"))
    await cluster.until(lambda: cluster.why_pending("large"))
    await cluster.create(pod("small", memory="512Mi"))
    await cluster.until_running("small")
    await cluster.until(lambda: cluster.events("large", action="ReservationExpired"))


async def test_no_node_is_held_for_a_pod_that_can_never_fit_there(cluster):
    await cluster.add_nodes(1, memory="64Gi")
    await cluster.start_scheduler(reservation_delay_seconds=0)
    await cluster.create(daemon_set("agent", pod(None, memory="4Gi")))
    await cluster.until(cluster.running)
    await cluster.create(
        pod("large", memory="62Gi"), pod("picky", memory="60Gi", nodeSelector={"no": "such"})
    )
    await cluster.until(lambda: cluster.why_pending("large") and cluster.why_pending("picky"))
    await cluster.create(pod("small", memory="512Mi"))
    await cluster.until_running("small")
    assert not cluster.events(action="Reserved")


async def test_daemon_pods_go_ahead_of_a_reservation_also_on_a_cordoned_node(cluster):
    await cluster.add_nodes(1, cpu=8)
    await cluster.start_scheduler(reservation_delay_seconds=0, trusted_namespaces=cluster.namespace)
    await cluster.create(pod("running", cpu=4), pod("batch", cpu=7))
    await cluster.until(lambda: cluster.why_pending("batch"))
    await cluster.create(pod("turned-away"))
    await cluster.until(lambda: "reserved" in cluster.why_pending("turned-away"))

    await cluster.create(daemon_set("logs", pod(None, cpu="100m")))
    await cluster.until(
        lambda: any(p["metadata"]["name"].startswith("logs") for p in cluster.running())
    )
    await cluster.patch(cluster.node("node-0"), {"spec": {"unschedulable": True}})
    await cluster.create(daemon_set("metrics", pod(None, cpu="100m")))
    await cluster.until(
        lambda: any(p["metadata"]["name"].startswith("metrics") for p in cluster.running())
    )
    assert not cluster.node_of("turned-away")
    assert len(cluster.events("batch", action="Reserved")) == 1


async def test_a_successor_keeps_the_reserved_room_and_its_deadline(cluster):
    await cluster.add_nodes(1, cpu=8)
    first = await cluster.start_scheduler(reservation_delay_seconds=0)
    await cluster.create(pod("running", cpu=4), pod("large", cpu=8))
    await cluster.until(lambda: cluster.why_pending("large"))
    await cluster.create(pod("small"))

    def record():
        return (
            cluster.pod("large")["metadata"]
            .get("annotations", {})
            .get("gang-reconciler/reservation")
        )

    before = await cluster.until(record)
    await first.terminate()
    await cluster.start_scheduler(reservation_delay_seconds=600)
    await cluster.create(pod("later"))
    await cluster.until(lambda: "reserved" in cluster.why_pending("later"))
    assert record() == before
    await cluster.finish("running")
    await cluster.until_running("large")
