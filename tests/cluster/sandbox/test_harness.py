import pytest

from reconciler.kube import kinds
from reconciler.sandbox.objects import name_of, version_of
from tests.support import manifests
from tests.support.cluster import empty_cluster
from tests.support.manifests import claim, gang_job, pod, priority_class, storage_class, volume


def refusing_webhook():
    hook = {
        "name": "refuse.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [
            {"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        ],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return manifests.manifest(
        "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "no", webhooks=[hook]
    )


async def test_nothing_of_one_test_is_left_for_the_next(plane, tmp_path):
    stubborn = pod("stubborn", node="node-0", namespace="team-a", claims=["data"])
    stubborn["metadata"]["finalizers"] = ["example.com/never"]
    async with empty_cluster(plane, tmp_path) as first:
        await first.add_nodes(1)
        await first.add_namespace("team-a")
        await first.create(
            stubborn,
            gang_job("training", 2),
            storage_class("disk"),
            claim("data", "disk", namespace="team-a"),
            volume("disk-0", "disk"),
            priority_class("urgent", 10),
        )
        await first.until(lambda: len(first.pods("training")) == 2)
        await first.create(refusing_webhook())

    async with empty_cluster(plane, tmp_path) as second:
        await second.add_namespace("team-a")
        left = "pods,nodes,jobs,pvc,pv,storageclasses,priorityclasses"
        names = await second.kubectl("get", left, "--all-namespaces", "--output=name")
        assert [name for name in names.split() if "/system-" not in name] == []
        await second.create(pod("welcome"))


async def test_the_history_is_whole_and_in_order_across_kinds(plane, tmp_path):
    async with empty_cluster(plane, tmp_path) as cluster:
        await cluster.create(pod("brief"))
        await cluster.add_nodes(1)
        await cluster.create(manifests.config_map("settings", {}))
        # Unlike the fixture's own writes, this one does not wait for the watch.
        await cluster.api.delete(kinds.PODS.path(cluster.namespace, "brief"))

    steps = [
        (kind, change)
        for kind, change, obj in cluster.history
        if name_of(obj) in ("brief", "node-0", "settings", "end-of-history")
    ]
    assert steps[:3] == [("Pod", "put"), ("Node", "put"), ("ConfigMap", "put")]
    assert steps[-1] == ("Pod", "drop")
    versions = [version_of(obj) for _, _, obj in cluster.history]
    assert versions == sorted(versions)


async def test_a_wait_in_vain_shows_the_cluster(cluster):
    await cluster.add_nodes(1, cpu=1)
    async with cluster.plane.kube_scheduler():
        await cluster.create(pod("large", cpu=2, schedulerName="default-scheduler"))
        await cluster.until(lambda: cluster.why_pending("large") and cluster.events("large"))

    with pytest.raises(pytest.fail.Exception) as failure:
        await cluster.until_running("large", timeout=0.01)
    assert "large  node=None  Pending  PodScheduled=False  Unschedulable" in str(failure.value)
    assert "Warning  FailedScheduling  large: 0/1 nodes" in str(failure.value)
