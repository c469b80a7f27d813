"""Single pods, from `kubectl apply` to their events."""

from tests.support.manifests import node, pod, priority_class, taint


async def test_a_pod_is_bound_with_its_queue_on_record_and_an_event(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    await cluster.create(pod("theirs", schedulerName="default-scheduler"), pod("ours"))
    (event,) = await cluster.until(lambda: cluster.events("ours", reason="Scheduled"))
    assert event["note"] == f"Successfully assigned {cluster.namespace}/ours to node node-0"
    recorded = cluster.pod("ours")["metadata"]["annotations"]["gang-reconciler/queue"]
    assert recorded == f"root.{cluster.namespace}"
    assert not cluster.node_of("theirs")


async def test_a_pod_waits_with_the_reason_until_a_node_lets_it_in(cluster):
    gpu = {"pool": "gpu"}
    await cluster.create(
        node("other-pool"),
        node("tainted", labels=gpu, taints=[taint("dedicated")]),
        node("cordoned", labels=gpu, unschedulable=True),
    )
    await cluster.start_scheduler()
    tolerant = [{"key": "dedicated", "operator": "Exists"}]
    await cluster.create(
        pod("p", nodeSelector=gpu), pod("tolerant", nodeSelector=gpu, tolerations=tolerant)
    )
    (event,) = await cluster.until(lambda: cluster.events("p", reason="FailedScheduling"))
    assert (
        "0/3 nodes fit (1 node selector or affinity, 1 cordoned, 1 untolerated taint)"
        in event["note"]
    )
    assert cluster.condition("p")["reason"] == "Unschedulable"

    await cluster.patch(cluster.node("cordoned"), {"spec": {"unschedulable": False}})
    await cluster.until_running("p", "tolerant")
    assert (cluster.node_of("p"), cluster.node_of("tolerant")) == ("cordoned", "tainted")


async def test_a_gated_pod_waits_until_its_gate_is_lifted(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    await cluster.create(pod("p", schedulingGates=[{"name": "example.com/data"}]))
    await cluster.until(lambda: "1 left (example.com/data)" in cluster.why_pending("p"))
    await cluster.patch("p", {"spec": {"schedulingGates": None}})
    await cluster.until_running("p")


async def test_priority_comes_before_age(cluster):
    await cluster.add_nodes(1, cpu=2)
    await cluster.create(priority_class("urgent", 100), pod("old"), pod("young"))
    await cluster.create(pod("urgent", priorityClassName="urgent"))
    await cluster.start_scheduler()
    await cluster.until_running("urgent", "old")
    await cluster.until(lambda: cluster.why_pending("young"))
