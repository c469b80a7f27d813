"""Claims allocated on the real API server, beside its resource-claim controller."""

import orjson
import pytest

from tests.support.devices import (
    attached,
    attribute_is,
    claim_template,
    device,
    device_class,
    first_available,
    from_claims,
    from_templates,
    gpus,
    opaque,
    published,
    request,
    resource_claim,
    resource_slice,
    results_of,
)
from tests.support.leases import free_lease
from tests.support.manifests import pod, pods, taint

pytestmark = pytest.mark.usefixtures("needs_devices")

AS_TYPED = orjson.Fragment('{"z": 1.0, "a": "x<y"}')  # no patch of its claim would leave it so


async def test_claims_are_allocated_shared_and_passed_on(cluster):
    (node,) = await cluster.add_nodes(1, annotations=published(gpus(3)))
    await cluster.start_scheduler()
    either = first_available(
        "gpu", request("new", where=attribute_is("model", "B200")), request("old", count=2)
    )
    await cluster.create(
        device_class(config=[opaque({"from": "class"})]),
        claim_template("two", either, config=[opaque(AS_TYPED)]),
        resource_claim("one"),
        *pods("sharer", 2, app="sharers", resourceClaims=from_claims("one")),
        pod("first", resourceClaims=from_templates("two")),
    )
    await cluster.until(lambda: len(cluster.bound()) == 3 and len(cluster.devices_of()) == 3)
    assert cluster.devices_of() == [f"{node}/gpu-{index}" for index in range(3)]
    config = cluster.resource_claims_of("first")[0]["status"]["allocation"]["devices"]["config"]
    assert [each["source"] for each in config] == ["FromClass", "FromClaim"]

    await cluster.create(
        pod("second", resourceClaims=from_templates("two")),
        pod("lost", resourceClaims=from_claims("absent")),
    )
    await cluster.until(lambda: "it does not exist" in (cluster.why_pending("lost") or ""))
    await cluster.until(lambda: "Insufficient" in (cluster.why_pending("second") or ""))
    await cluster.delete(cluster.pod("first"))
    assert await cluster.until(lambda: cluster.node_of("second")) == node
    await cluster.delete(cluster.pod("second"))
    await cluster.until(lambda: len(cluster.devices_of()) == 1)


async def test_the_api_server_takes_what_we_write_for_each_gated_feature(cluster):
    (node,) = await cluster.add_nodes(1)
    kinds = {
        "hot": device("hot", taints=[taint("hot")]),
        "shared": device("shared", capacity={"memory": "80Gi"}, allowMultipleAllocations=True),
        "fabric": device("fabric", **attached()),
        "plain": device("plain"),
    }
    for name, each in kinds.items():
        each.setdefault("attributes", {})["kind"] = {"string": name}
    asks = {
        "hot": {"tolerations": [{"key": "hot", "operator": "Exists"}]},
        "shared": {"capacity": {"memory": "20Gi"}},
        "fabric": {},
    }
    await cluster.create(
        resource_slice(node, kinds.values()),
        device_class(),
        device_class("plain", where=attribute_is("kind", "plain"), extendedResourceName="a.io/gpu"),
        *(claim_template(n, request(where=attribute_is("kind", n), **f)) for n, f in asks.items()),
        *(pod(name, resourceClaims=from_templates(name)) for name in asks),
        pod("shared-too", resourceClaims=from_templates("shared")),
        pod("plain", resources={"a.io/gpu": 1}),
    )
    await cluster.start_scheduler()
    await cluster.until(lambda: len(cluster.bound()) == 5 and len(cluster.devices_of()) == 5)
    for name in kinds:
        assert cluster.devices_of(name) == [f"{node}/{name}"]
    (share,) = results_of(cluster.resource_claims_of("shared")[0])
    assert share["consumedCapacity"] == {"memory": "20Gi"}


async def test_a_finished_pod_gives_up_the_device_behind_its_extended_resource(cluster):
    """The pods stay, as a Job's do. The second one ends while no replica runs."""
    (node,) = await cluster.add_nodes(1)
    await cluster.create(
        resource_slice(node, gpus(1)),
        device_class(extendedResourceName="a.io/gpu"),
        *pods("turn", 3, resources={"a.io/gpu": 1}),
    )
    leader = await cluster.start_scheduler()

    async def next_to_run(ended):
        await cluster.until(lambda: len(cluster.pods(phase="Succeeded")) == ended)
        await cluster.until(cluster.running)
        (one,) = cluster.running()
        return one

    await cluster.finish(await next_to_run(0))
    second = await next_to_run(1)
    leader.kill()
    await cluster.finish(second)
    await free_lease(cluster)
    await cluster.start_scheduler()
    assert (await next_to_run(2))["spec"]["nodeName"] == node
