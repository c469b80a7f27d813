"""Limits and shares on a real cluster."""

from collections import Counter

from tests.support.manifests import GPU, gang_job, manifest, pod, pods
from tests.support.queues import configs, queue, queues_yaml, recorded_queue


def reasons(cluster):
    return Counter(cluster.condition(each).get("reason") for each in cluster.pods(phase="Pending"))


async def start(cluster, *tree, **partition):
    await cluster.create(configs(cluster, queues_yaml(*tree, **partition)))
    await cluster.start_scheduler(reservation_delay_seconds=0)


async def test_a_gang_beyond_a_parents_max_is_refused_at_once(cluster):
    await cluster.add_nodes(2)
    await start(cluster, queue("team", queue("a"), max=8))
    await cluster.create(gang_job("ten", members=10, queue="root.team.a"))
    failed = await cluster.until(lambda: cluster.pods("ten", phase="Failed"))
    assert failed[0]["status"]["reason"] == "ApplicationRejected"
    assert "needs 10 of cpu, and the max of queue root.team is 8" in failed[0]["status"]["message"]
    assert not cluster.bound()


async def test_a_gang_gathers_quota_ahead_of_smaller_pods(cluster):
    await cluster.add_nodes(2)
    await start(cluster, queue("team", queue("a"), max=8))
    await cluster.create(*pods("early", 4, queue="root.team.a"))
    await cluster.create(gang_job("six", members=6, queue="root.team.a"))
    await cluster.until(lambda: reasons(cluster) == {"OverQuota": 6})
    await cluster.create(pod("late", queue="root.team.a"))
    await cluster.until(lambda: "6 kept for work ahead in line" in cluster.why_pending("late"))
    assert not cluster.bound("six")

    await cluster.finish("early-0", "early-1")
    await cluster.until(lambda: len(cluster.running("six")) == 6)
    assert not cluster.node_of("late")


async def test_a_resource_that_the_max_does_not_list_is_unlimited(cluster):
    await cluster.add_nodes(1)
    await cluster.create(configs(cluster, queues_yaml(queue("a", max=100))))
    await cluster.start_scheduler()
    await cluster.create(
        gang_job("train", members=4, parallelism=1, memory="1Gi", gpus=1, queue="a")
    )
    await cluster.until(
        lambda: (
            [cluster.condition(p).get("reason") for p in cluster.placeholders()]
            == ["Unschedulable"] * 3
        )
    )
    await cluster.add_nodes(1, gpus=4)
    await cluster.until(lambda: cluster.running("train"))
    assert len(cluster.placeholders(bound=True)) == 3


async def test_queues_go_on_when_the_cluster_shrinks_below_a_max(cluster):
    await cluster.add_nodes(4, gpus=8)
    await start(cluster, queue("a", max={GPU: 32}), queue("b", max={GPU: 10}))
    fewer = {"status": {"allocatable": {GPU: "7"}}}
    await cluster.patch(cluster.node("node-0"), fewer, subresource="status")
    await cluster.create(*pods("a", 3, gpus=8, queue="a"), *pods("b", 8, gpus=1, queue="b"))
    await cluster.until(lambda: reasons(cluster) == {"Unschedulable": 1})
    assert Counter(map(recorded_queue, cluster.bound())) == {"root.a": 3, "root.b": 7}


async def test_only_the_pods_that_quota_would_let_run_ask_for_nodes(cluster):
    await start(cluster, queue("team", queue("a"), queue("b"), max=4))
    await cluster.create(*pods("a", 10, queue="root.team.a"), *pods("b", 10, queue="root.team.b"))
    await cluster.until(lambda: reasons(cluster) == {"Unschedulable": 4, "OverQuota": 16})


async def test_two_busy_queues_converge_on_their_guarantees_as_pods_end(cluster):
    await cluster.add_nodes(1, cpu=8)
    off = {"enabled": False}
    await start(cluster, queue("a", guaranteed=2), queue("b", guaranteed=6), preemption=off)
    await cluster.create(*pods("a", 12, queue="a"))
    first = await cluster.until(lambda: len(cluster.running()) == 8 and cluster.running())
    await cluster.create(*pods("b", 10, queue="b"))
    await cluster.until(lambda: cluster.why_pending("b-9"))
    await cluster.finish(*first)
    await cluster.until(
        lambda: Counter(map(recorded_queue, cluster.running())) == {"root.a": 2, "root.b": 6}
    )


async def test_a_namespace_annotation_limits_its_queue_and_a_bad_one_is_reported(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    annotations = {
        "yunikorn.apache.org/namespace.quota": '{"cpu": "1"}',
        "yunikorn.apache.org/namespace.maxApps": "many",
    }
    namespace = manifest("v1", "Namespace", cluster.namespace)
    await cluster.patch(namespace, {"metadata": {"annotations": annotations}})
    (warning,) = await cluster.until(lambda: cluster.events(reason="InvalidQuota"))
    assert "namespace.maxApps is ignored" in warning["note"]
    await cluster.create(*pods("p", 2))
    assert "1 of 1 in use" in await cluster.until(lambda: cluster.why_pending("p-1"))
