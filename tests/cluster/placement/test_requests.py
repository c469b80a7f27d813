"""What a pod takes from a node and a queue, with the API server's own defaulting."""

import pytest

from tests.support.manifests import container, gang_job, manifest, node, pod, pods
from tests.support.queues import configs, daemon_set, queue, queues_yaml

RUNNING = {"name": "main", "image": "pause", "imageID": "", "ready": True, "state": {"running": {}}}


async def test_sidecars_init_containers_and_overhead_add_up_as_in_kubernetes(cluster):
    name = f"{cluster.namespace}-sandboxed"
    overhead = {"podFixed": {"cpu": "250m"}}
    runtime = manifest("node.k8s.io/v1", "RuntimeClass", name, handler="runc", overhead=overhead)
    await cluster.create(runtime, node("too-small", cpu="5200m"))
    await cluster.start_scheduler()
    init = [container("sidecar", cpu=1, restartPolicy="Always"), container("setup", cpu=4)]
    await cluster.create(pod("p", cpu=2, initContainers=init, runtimeClassName=name))
    assert "it asks for 5250m of cpu" in await cluster.until(lambda: cluster.why_pending("p"))

    await cluster.create(node("just-enough", cpu="5250m"))
    await cluster.until_running("p")
    assert cluster.node_of("p") == "just-enough"


async def test_pod_level_requests_and_resizes_reach_the_node_and_the_queue(cluster):
    if not cluster.plane.has_devices:
        pytest.skip("before 1.34, the API server drops pod-level resources")
    await cluster.add_nodes(1, cpu=8)
    await cluster.create(configs(cluster, queues_yaml(queue("a", max=7), queue("b"))))
    await cluster.start_scheduler()
    whole_pod = {"requests": {"cpu": "3"}}
    shared = pod("shared", cpu=None, queue="a")
    shared["spec"]["resources"] = whole_pod
    await cluster.create(shared, pod("grows", cpu=1, queue="a"))
    await cluster.until_running("shared", "grows")

    # The API server allows a resize only where the kubelet reports a container's resources.
    (status,) = cluster.pod("grows")["status"].get("containerStatuses") or [RUNNING]
    reported = {"containerStatuses": [status | {"resources": {"requests": {"cpu": "1"}}}]}
    await cluster.patch("grows", {"status": reported}, subresource="status")
    bigger = {"spec": {"containers": [{"name": "main", "resources": whole_pod}]}}
    await cluster.patch("grows", bigger, subresource="resize")
    await cluster.create(pod("in-a", cpu=2, queue="a"), pod("in-b", cpu=3, queue="b"))
    assert "6 of 7 in use" in await cluster.until(lambda: cluster.why_pending("in-a"))
    assert "most free on one node is 2" in await cluster.until(lambda: cluster.why_pending("in-b"))


async def test_another_schedulers_pod_counts_once_for_cpu_and_for_pod_slots(cluster):
    await cluster.add_nodes(1, cpu=8, resources={"pods": 3})
    first = await cluster.start_scheduler(reservation_delay_seconds=600)
    await cluster.create(pod("foreign", cpu=6, schedulerName="other"))
    binding = {"metadata": {"name": "foreign"}, "target": {"name": "node-0"}}
    await cluster.api.create(
        f"/api/v1/namespaces/{cluster.namespace}/pods/foreign/binding", binding
    )

    async def nothing_fits(suffix):
        await cluster.create(pod(f"four{suffix}", cpu=4), gang_job(f"three{suffix}", 3, cpu="100m"))
        why = await cluster.until(lambda: cluster.why_pending(f"four{suffix}"))
        assert "most free on one node is 2" in why
        await cluster.until(
            lambda: any(
                "2 of 3 slots" in cluster.why_pending(p) for p in cluster.pods(f"three{suffix}")
            )
        )

    await nothing_fits("")
    await first.terminate()
    await cluster.start_scheduler(reservation_delay_seconds=600)
    await nothing_fits("-again")
    assert len(cluster.bound()) == 1


@pytest.mark.parametrize("trusted", [True, False])
async def test_room_is_left_for_a_daemon_pod_that_another_scheduler_has_not_bound_yet(
    cluster, trusted
):
    await cluster.add_nodes(1, cpu=8)
    await cluster.create(daemon_set("agent", pod(None, schedulerName="default-scheduler")))
    await cluster.until(cluster.pods)
    await cluster.start_scheduler(trusted_namespaces=cluster.namespace if trusted else "other")
    await cluster.create(*pods("p", 2, cpu=4, app="p"))
    why = await cluster.until(lambda: cluster.why_pending("p-1"))
    assert ("most free on one node is 3" if trusted else "0/1 nodes fit") in why
