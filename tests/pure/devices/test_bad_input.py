"""What cannot be met stops only its own pod, with the cause."""

import pytest

from reconciler.model.devices import search
from reconciler.sandbox.device_driver import DRIVER
from tests.pure.devices.helpers import ONE, equip
from tests.support.devices import (
    claim_template,
    device,
    device_class,
    distinct,
    from_claims,
    from_templates,
    gpus,
    request,
    resource_slice,
)
from tests.support.manifests import pod

OWN = f'device.attributes["{DRIVER}"]'
HUNDRED = list(range(100))


def why_stopped(world, *requests, **claim_fields):
    world.add(claim_template("bad", *requests, **claim_fields))
    world.add(pod("bad", resourceClaims=from_templates("bad")), pod("good", **ONE))
    world.advance(10)
    assert world.node_of("good")
    return world.why_pending("bad")


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (request(where=f"{OWN}.colour == 'red'"), 'Key not found in map : "colour"'),
        (request(where=f"{OWN}.index"), "gives no boolean"),
        (request(where="isURL(device.driver)"), "uses isURL, which this scheduler cannot evaluate"),
        (request(where=f"{OWN}.all(k, v, k != '')"), "uses all() with two variables"),
        (request(where=f"{HUNDRED}.all(a, {HUNDRED}.all(b, a + b >= 0))"), "10000 iterations"),
        (request(device_class="absent"), "the class absent of request gpu does not exist"),
        (request(derivedAttributes=[{}]), "cannot honour derivedAttributes in request gpu"),
        (request(allocationMode="Most"), "cannot honour allocationMode Most"),
        (request(count=33), "33 devices in one claim"),
    ],
)
def test_a_faulty_request_is_named(world, asked, cause):
    equip(world, 1, 1)
    assert cause in why_stopped(world, asked)


def test_a_selector_may_fail_on_nodes_that_the_pod_does_not_select(world):
    equip(world, 1, 1)
    equip(world, 1, 1, labels={"painted": "yes"}, attributes={"colour": "red"})
    world.add(claim_template("red", request(where=f"{OWN}.colour == 'red'")))
    world.add(pod("p", nodeSelector={"painted": "yes"}, resourceClaims=from_templates("red")))
    world.add(pod("anywhere", resourceClaims=from_templates("red")))
    world.advance(1)
    assert (world.node_of("p"), world.condition("anywhere")["reason"]) == (
        "node-1",
        "DevicesNotReady",
    )
    world.delete(resource_slice("node-0", ()))
    world.advance(1)
    assert world.condition("anywhere")["reason"] == "Unschedulable"


@pytest.mark.parametrize(("nodes", "cause"), [(40, "too few matching"), (200, "too costly")])
def test_a_costly_selector_is_evaluated_in_the_background_up_to_a_limit(world, nodes, cause):
    equip(world, 1, 1, attributes={"uuid": "first"})
    for name in world.add_nodes(nodes):
        world.add(
            resource_slice(
                name, [device(f"d{i}", attributes={"uuid": f"{name}-{i}"}) for i in range(8)]
            )
        )
    loops = f"{OWN}.exists(a, {HUNDRED}.exists(b, {OWN}[a] == 'none of {nodes}'))"
    assert cause in why_stopped(world, request(where=loops))


def test_a_claim_that_invites_an_exponential_search_is_cut_short(world):
    """Twelve devices need twelve colours, and there are eleven."""
    equip(world, 1, 1)
    devices = [device(f"d{i}", attributes={"colour": i % 11, "shape": i}) for i in range(44)]
    world.add(*(resource_slice(name, devices) for name in world.add_nodes(20)))
    rules = [distinct("colour"), distinct("shape")]
    assert f"20 {search.GAVE_UP}" in why_stopped(world, request(count=12), constraints=rules)


def test_a_class_that_is_deleted_stops_new_pods_until_it_is_back(world):
    equip(world, 1, 2)
    world.add(pod("before", **ONE))
    world.settle()
    world.delete(device_class())
    world.add(pod("after", **ONE))
    world.advance(1)
    assert "the class gpu of request gpu does not exist" in world.why_pending("after")
    world.add(device_class())
    world.settle()
    assert world.devices_of("after") == ["node-0/gpu-1"]


def test_only_the_latest_generation_of_a_pool_is_used_and_only_once_it_is_whole(world):
    (name,) = equip(world, 1, 1)
    world.add(resource_slice(name, [], name="counters", generation=2, of=2), pod("p", **ONE))
    world.advance(1)
    assert "1 incomplete device pool" in world.why_pending("p")
    assert "generation 2 has 1 of 2 slices" in world.why_pending("p")
    world.add(resource_slice(name, [device("new")], name="devices", generation=2, of=2))
    world.settle()
    assert world.devices_of("p") == ["node-0/new"]


@pytest.mark.parametrize(
    ("devices", "cause"),
    [
        (gpus(1) * 2, "lists device gpu-0 more than once"),
        (gpus(1, consumes={"set": {"memory": 1}}), "draws on counter set/memory, which it lacks"),
        (gpus(1, nodeAllocatableResources={"cpu": {}}), "devices with nodeAllocatableResources"),
    ],
)
def test_a_device_that_cannot_be_used_is_named(world, devices, cause):
    equip(world, 0, 0)
    world.add(resource_slice(world.add_nodes(1)[0], devices), pod("p", **ONE))
    world.advance(1)
    assert cause in world.why_pending("p")


def test_a_pod_waits_for_its_template_and_for_a_claim_that_it_names(world):
    equip(world, 1, 1)
    world.add(
        pod("p", resourceClaims=from_templates("late")), pod("q", resourceClaims=from_claims("c"))
    )
    world.advance(1)
    assert "its template late does not exist" in world.why_pending("p")
    assert "ResourceClaim c is not ready: it does not exist" in world.why_pending("q")
    world.add(claim_template("late"))
    world.settle()
    assert world.node_of("p")
