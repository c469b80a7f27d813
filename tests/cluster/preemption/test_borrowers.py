"""What a borrower can set, against the real Eviction API and disruption controller."""

import time

from reconciler.kube.kinds import CONFIG_MAPS, PODS
from reconciler.sandbox.objects import name_of
from tests.cluster.preemption.test_preemption import run, start
from tests.support.manifests import pod
from tests.support.queues import budget, queue
from tests.support.victims import evicted

WEEK = 7 * 86_400


async def test_a_guarantee_is_met_past_long_grace_periods_and_finalizers(cluster):
    await cluster.add_nodes(1, cpu=3)
    borrower = queue("a", properties={"preemption.max-grace": "2s"})
    await start(cluster, borrower, queue("b", guaranteed=3))
    slow = pod("slow", queue="a", stop_seconds=WEEK, terminationGracePeriodSeconds=WEEK)
    held = pod("held", queue="a")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    await run(cluster, slow, held, pod("deleted", queue="a", stop_seconds=WEEK))
    await cluster.api.delete(PODS.path(cluster.namespace, "deleted"), grace_seconds=WEEK)

    await run(cluster, pod("b", cpu=3, queue="b"))

    assert sorted(evicted(cluster)) == ["deleted", "held", "slow"]
    graces = [
        each["metadata"].get("deletionGracePeriodSeconds")
        for kind, _, each in cluster.history
        if kind == "Pod" and each["metadata"]["name"] == "slow"
    ]
    assert max(filter(None, graces)) == 2
    await cluster.api.patch(
        PODS.path(cluster.namespace, "held"), {"metadata": {"finalizers": None}}
    )


async def test_budgets_delay_a_reclaim_by_the_patience_across_a_restart(cluster):
    await cluster.add_nodes(1, cpu=2)
    tree = queue("a", properties={"preemption.budget-patience": "8s"}), queue("b", guaranteed=2)
    leader = await start(cluster, *tree, lease_seconds=3)
    once, twice = {"once": "yes"}, {"once": "yes", "twice": "yes"}
    await run(cluster, pod("once", queue="a", labels=once), pod("twice", queue="a", labels=twice))
    for name in ("once", "twice"):
        await cluster.create(budget(name, {name: "yes"}, minAvailable=1000))
    began = time.time()
    await cluster.create(pod("b", cpu=2, queue="b"))
    await cluster.until(lambda: cluster.events("once", reason="PreemptionPending"))

    async def is_stored():
        listed = await cluster.api.get(CONFIG_MAPS.path(cluster.scheduler_namespace))
        return any(name_of(each).endswith("-reclaims") for each in listed["items"])

    await cluster.until(is_stored)
    leader.kill()
    await cluster.start_scheduler(lease_seconds=3, preemption_retry_seconds=0.5)

    await cluster.until(lambda: evicted(cluster))
    assert time.time() - began >= 8
    await cluster.until_running("b")
    assert sorted(evicted(cluster)) == ["once", "twice"]
    warnings = cluster.events("once", reason="PreemptionPending")
    assert len({each["note"] for each in warnings}) == 1  # both leaders name the same time
