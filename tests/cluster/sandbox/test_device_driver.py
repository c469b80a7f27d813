import pytest

from reconciler.kube.kinds import RESOURCE_CLAIMS, RESOURCE_SLICES
from tests.support import devices
from tests.support.cluster import empty_cluster
from tests.support.devices import attached, device, gpus, published, request
from tests.support.manifests import pod

pytestmark = pytest.mark.usefixtures("needs_devices")


async def test_a_nodes_devices_are_published_changed_and_withdrawn(cluster):
    def pools():
        specs = (each["spec"] for each in cluster.all(RESOURCE_SLICES))
        return [(each["pool"]["generation"], len(each["devices"])) for each in specs]

    [name] = await cluster.add_nodes(1, annotations=published(gpus(8)))
    await cluster.until(lambda: pools() == [(1, 8)])

    await cluster.patch(cluster.node(name), {"metadata": {"annotations": published(gpus(7))}})
    await cluster.until(lambda: pools() == [(2, 7)])

    await cluster.delete(cluster.node(name))
    await cluster.until(lambda: not pools())


async def test_kube_scheduler_binds_only_the_pod_whose_device_attaches(cluster):
    def conditions(name):
        statuses = (each.get("status", {}) for each in cluster.resource_claims_of(name))
        reported = (each for status in statuses for each in status.get("devices", ()))
        return [condition["type"] for each in reported for condition in each["conditions"]]

    def has_failed():
        return any("AttachFailed" in str(obj.get("status")) for _, _, obj in cluster.history)

    outcomes = ("works", "never", "fails")
    listed = [device(outcome, **attached(outcome)) for outcome in outcomes]
    await cluster.add_nodes(1, annotations=published(listed))
    await cluster.create(devices.device_class())
    async with cluster.plane.kube_scheduler():
        for name in outcomes:
            claims = devices.from_templates(name)
            await cluster.create(
                devices.claim_template(name, request(where=devices.attribute_is("attach", name))),
                pod(name, schedulerName="default-scheduler", resourceClaims=claims),
            )
        await cluster.until_running("works")
        await cluster.until(lambda: cluster.devices_of("never") and has_failed())

    assert cluster.devices_of("works") == ["node-0/works"]
    assert (conditions("works"), conditions("never")) == (["Attached"], [])
    assert cluster.bound() == [cluster.pod("works")]


async def test_gated_fields_are_stored_and_gone_by_the_next_test(plane, tmp_path):
    taints = [{"key": "broken", "effect": "NoSchedule", "timeAdded": "2026-01-01T00:00:00Z"}]
    part = device("part", consumes={"card": {"memory": 1}}, taints=taints)
    wanted = [
        devices.device_class(extendedResourceName="example.com/gpu"),
        devices.resource_slice("node-0", [part], counters={"card": {"memory": 2}}),
        devices.resource_slice("node-1", gpus(1, allowMultipleAllocations=True)),
        devices.resource_claim("held", request(capacity={"memory": "1Gi"})),
    ]
    wanted[-1]["metadata"]["finalizers"] = [devices.FINALIZER]
    async with empty_cluster(plane, tmp_path) as first:
        await first.create(devices.claim_template("one"))
        stored = await first.create(*wanted)
        assert [each["spec"] for each in stored] == [each["spec"] for each in wanted]

    assert RESOURCE_CLAIMS.name in {kind for kind, _, _ in first.history}
    left = "deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates"
    assert await plane.kubectl("get", left, "--all-namespaces", "--output=name") == ""
