from datetime import datetime

from reconciler.sandbox.nodes import GPU
from tests.support.manifests import pod

UNREACHABLE = "node.kubernetes.io/unreachable"


def taints(cluster, name):
    return {(each["key"], each["effect"]) for each in cluster.node(name)["spec"].get("taints", ())}


def seconds_run(stored):
    status = stored["status"]
    ended = status["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
    return (datetime.fromisoformat(ended) - datetime.fromisoformat(status["startTime"])).seconds


async def test_a_pod_that_asks_for_a_gpu_is_given_its_toleration(cluster):
    stored = await cluster.create(pod("p", gpus=1))
    assert GPU in [each["key"] for each in stored["spec"]["tolerations"]]


async def test_a_pod_fails_at_its_deadline_also_if_that_is_added_or_lowered(cluster):
    cluster.excuse("I13")  # the test sets the deadlines
    (name,) = await cluster.add_nodes(1)
    await cluster.create(
        pod("set", node=name, activeDeadlineSeconds=2),
        pod("added", node=name),
        pod("lowered", node=name, activeDeadlineSeconds=3600),
        pod("quick", node=name, activeDeadlineSeconds=3600, run_seconds=0.1),
    )
    await cluster.until_running("added", "lowered")
    for each in ("added", "lowered"):
        await cluster.patch(each, {"spec": {"activeDeadlineSeconds": 2}})

    for each in ("set", "added", "lowered"):
        await cluster.until(lambda each=each: cluster.phase_of(each) == "Failed")
        assert cluster.pod(each)["status"]["reason"] == "DeadlineExceeded"
        assert seconds_run(cluster.pod(each)) >= 2
    await cluster.until(lambda: cluster.phase_of("quick") == "Succeeded")


async def test_pods_evicted_from_an_unreachable_node_stay_until_it_is_back(cluster):
    cluster.excuse("I7")
    lost, sick = await cluster.add_nodes(2)
    impatient = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]
    await cluster.create(
        pod("stuck", node=lost, tolerations=impatient),
        pod("gone", node=sick, tolerations=impatient),
    )
    await cluster.until_running("stuck", "gone")

    await cluster.set_node_state(lost, "Unreachable")
    await cluster.until(lambda: "deletionTimestamp" in cluster.pod("stuck")["metadata"])
    await cluster.set_node_state(sick, "NotReady")
    await cluster.until(lambda: not cluster.exists("gone"))
    assert cluster.phase_of("stuck") == "Running"
    assert taints(cluster, lost) == {(UNREACHABLE, "NoSchedule"), (UNREACHABLE, "NoExecute")}
    assert ("node.kubernetes.io/not-ready", "NoExecute") in taints(cluster, sick)

    await cluster.set_node_state(lost, "Ready")
    await cluster.until(lambda: not cluster.exists("stuck"))
    assert not taints(cluster, lost)
