"""Preemption through the real Eviction API and disruption controller."""

from collections import Counter

import anyio

from tests.support.manifests import GPU, gang_job, pod, pods, priority_class
from tests.support.proxy import fault_proxy
from tests.support.queues import budget, configs, daemon_set, queue, queues_yaml, recorded_queue
from tests.support.victims import evicted

PROMPTLY = {"properties": {"preemption.delay": "100ms"}}


async def start(cluster, *tree, **settings):
    await cluster.create(configs(cluster, queues_yaml(*tree, root=PROMPTLY)))
    return await cluster.start_scheduler(preemption_retry_seconds=0.5, **settings)


async def run(cluster, *manifests):
    await cluster.create(*manifests)
    await cluster.until_running(*manifests)


async def has_searched(cluster, scheduler, times):
    async def has():
        searches = "yunikorn_scheduler_trypreemption_latency_milliseconds_count"
        return await scheduler.metric(searches) >= times

    await cluster.until(has)


async def test_a_pod_under_its_guarantee_overrides_reservations(cluster):
    await cluster.add_nodes(2)
    tree = queue("a"), queue("b", guaranteed=4)
    await start(cluster, *tree, reservation_delay_seconds=0, reservation_max_share=1)
    await run(cluster, *pods("full", 4, cpu=4, queue="a"))
    await cluster.create(pod("reserves-0", cpu=8, queue="a"), pod("reserves-1", cpu=7, queue="a"))
    await cluster.create(priority_class("high", 100))
    await run(cluster, pod("b", cpu=2, queue="b", priorityClassName="high"))
    (victim,) = evicted(cluster)
    (reported,) = await cluster.until(lambda: cluster.events(victim, reason="Preempted"))
    assert f"for pod {cluster.namespace}/b in queue root.b" in reported["note"]


async def test_daemon_pods_make_room_on_a_full_node(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler(trusted_namespaces=cluster.namespace)
    await run(cluster, *pods("batch", 2, cpu=4))
    await cluster.create(*(daemon_set(name, pod(None, cpu="100m")) for name in ("logs", "metrics")))
    await cluster.until(lambda: len(cluster.running()) == 3)
    assert evicted(cluster) == ["batch-1"]


async def test_nobody_is_evicted_unless_the_whole_request_would_then_fit(cluster):
    await cluster.add_nodes(3, gpus=8)
    safe = queue("safe", properties={"priority.offset": "1"})
    scheduler = await start(cluster, queue("a"), queue("b", guaranteed={GPU: 24}), safe)
    await run(cluster, *pods("low", 2, gpus=8, queue="a"))
    await run(cluster, pod("high", gpus=8, queue="safe", labels={"x": "y"}))
    term = {"labelSelector": {"matchLabels": {"x": "y"}}, "topologyKey": "kubernetes.io/os"}
    shuns = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    await cluster.create(pod("shy", gpus=8, queue="b", affinity=shuns))
    await cluster.create(gang_job("three", members=3, gpus=8, queue="b"))
    await cluster.until(lambda: sum(map(bool, map(cluster.why_pending, cluster.pods()))) == 4)
    await has_searched(cluster, scheduler, times=2)
    assert not evicted(cluster)

    await cluster.create(gang_job("two", members=2, gpus=8, queue="b"))
    await cluster.until(lambda: len(cluster.running("two")) == 2)
    assert sorted(evicted(cluster)) == ["low-0", "low-1"]


async def test_two_queues_settle_on_their_guarantees_with_no_extra_victim(cluster):
    await cluster.add_nodes(1, cpu=12)
    scheduler = await start(cluster, queue("a", guaranteed=6), queue("b", guaranteed=6))
    await run(cluster, *pods("a", 12, queue="a", stop_seconds=3))
    await cluster.create(*pods("a-again", 6, queue="a"), pod("b-first", queue="b"))
    await cluster.until(lambda: evicted(cluster))
    await cluster.create(*pods("b", 11, queue="b"))
    await cluster.until(
        lambda: Counter(map(recorded_queue, cluster.running())) == {"root.a": 6, "root.b": 6}
    )
    assert len(evicted(cluster)) == 6
    assert await scheduler.metric("reconciler_preemption_victims_total", queue="root.a") == 6
    for event in await cluster.until(lambda: cluster.events("b-first", reason="Preempting")):
        assert "Preempting 1 pod(s)" in event["note"]


async def test_a_budget_that_forbids_the_cheapest_victim_is_respected(cluster):
    await cluster.add_nodes(1, cpu=2)
    await start(cluster, queue("a"), queue("b", guaranteed=2))
    await run(cluster, pod("older", queue="a"), pod("guarded", queue="a", labels={"db": "yes"}))
    guard = await cluster.create(budget("db", {"db": "yes"}, minAvailable=1))

    async def is_counted():
        return (await cluster.get(guard))["status"]["currentHealthy"] == 1

    await cluster.until(is_counted)
    await run(cluster, pod("b", queue="b"))
    assert evicted(cluster) == ["older"]


async def test_the_room_goes_to_the_preemptor_when_the_leader_dies_after_one_eviction(cluster):
    await cluster.add_nodes(1, cpu=4)
    await cluster.create(priority_class("high", 100))
    async with fault_proxy(cluster.plane) as proxy:
        tree = queue("a"), queue("b", guaranteed=4)
        leader = await start(cluster, *tree, port=proxy.port, lease_seconds=3)
        await run(cluster, *pods("a", 4, queue="a", stop_seconds=1))
        first = proxy.on("POST", "/eviction$").hold_reply()
        await cluster.create(pod("b", cpu=3, queue="b"))
        with anyio.fail_after(30):
            await first.reached()
        leader.kill()
    await cluster.create(pod("rival", queue="a", priorityClassName="high"))
    await cluster.start_scheduler(lease_seconds=3)
    await cluster.until_running("b")
    assert sorted(evicted(cluster)) == ["a-1", "a-2", "a-3"]
    assert not cluster.node_of("rival")
