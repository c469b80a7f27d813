"""A node's devices in our API."""

from reconciler.sandbox.device_driver import DRIVER
from tests.support.devices import (
    attached,
    claim_template,
    device,
    device_class,
    from_templates,
    gpus,
    request,
    resource_slice,
)
from tests.support.manifests import node, pod


async def test_a_node_lists_its_devices_and_who_has_them(world, get):
    shared = gpus(1, allowMultipleAllocations=True)
    world.add(node("a"), node("plain"), device_class(extendedResourceName="a.io/gpu"))
    world.add(resource_slice("a", [*shared, device("spare")]))
    world.add(resource_slice("a", [device("late")], pool="partial", of=2))
    world.add(claim_template("t", request(capacity={"memory": "20Gi"})))
    world.add(pod("p", resourceClaims=from_templates("t")))
    world.settle()

    reply = await get("/reconciler/nodes/a")

    claim = world.resource_claims_of("p")[0]["metadata"]["name"]
    first, spare, late = reply["devices"]
    assert first == {
        "driver": DRIVER,
        "pool": "a",
        "name": "gpu-0",
        "classes": ["gpu"],
        "local": True,
        "shareable": True,
        "state": "allocated",
        "usable": True,
        "fault": None,
        "attributes": {"model": "H100", "index": 0},
        "capacity": {"memory": "80Gi"},
        "consumed": {"memory": "20Gi"},
        "taints": [],
        "claims": [{"namespace": "default", "name": claim, "adminAccess": False, "pods": ["p"]}],
    }
    assert (spare["state"], late["state"]) == ("free", "unusable")
    assert late["fault"] == "pool partial is incomplete: generation 1 has 1 of 2 slices"
    assert (reply["used"]["a.io/gpu"], reply["capacity"]["a.io/gpu"]) == (1, 258)
    assert (await get("/reconciler/nodes/plain"))["devices"] == []


async def test_explain_gives_the_reasons_of_pods_that_wait_for_devices(world, get):
    world.add(
        node("a"), device_class(), resource_slice("a", gpus(1, **attached())), claim_template("t")
    )
    for name, template in (("seated", "t"), ("next", "t"), ("lost", "absent")):
        world.add(pod(name, resourceClaims=from_templates(template)))
    world.advance(5)

    replies = [
        await get(f"/reconciler/explain/default/{name}") for name in ("seated", "next", "lost")
    ]

    reasons = [each["reason"] for each in replies]
    assert reasons == ["WaitingForDevices", "Unschedulable", "DevicesNotReady"]
