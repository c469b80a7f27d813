"""Which devices a claim is given."""

import pytest

from reconciler.controllers.writes import PatchPod
from reconciler.sandbox.device_driver import DRIVER
from tests.support.devices import (
    FINALIZER,
    allocated,
    attribute_is,
    claim_template,
    device,
    device_class,
    distinct,
    first_available,
    from_claims,
    from_templates,
    gpus,
    matching,
    opaque,
    request,
    resource_claim,
    resource_slice,
    results_of,
)
from tests.support.manifests import container, manifest, node, pod, pods, taint

GPU = "nvidia.com/gpu"


def given(world, devices, *requests, count=1, slice_fields=None, **claim_fields):
    """What each of so many pods gets on one node, by device name."""
    (name,) = world.add_nodes(1, cpu=64)
    world.add(
        device_class(),
        resource_slice(name, devices, **slice_fields or {}),
        claim_template("t", *requests, **claim_fields),
        *pods("p", count, resourceClaims=from_templates("t")),
    )
    world.advance(5)
    return [[each.split("/")[1] for each in world.devices_of(f"p-{i}")] for i in range(count)]


def allocation(world, name):
    return world.resource_claims_of(name)[0]["status"]["allocation"]


def test_a_claim_gets_its_finalizer_then_its_devices_and_then_its_pod_is_bound(world):
    assert given(world, gpus(4), request(count=2)) == [["gpu-0", "gpu-1"]]
    requests = [each.request for each in world.writes if not isinstance(each, PatchPod)]
    assert [each.subresource for each in requests] == [None, "status", "binding"]
    (claim,) = world.resource_claims_of("p-0")
    assert claim["metadata"]["finalizers"] == [FINALIZER]
    assert claim["status"] == allocated("node-0", "gpu-0", "gpu-1", to=[world.pod("p-0")])


def test_a_claim_that_is_begun_is_finished_before_the_rest_of_a_backlog(world):
    given(world, gpus(8), count=8)
    steps = [each.request.subresource for each in world.writes]
    assert steps[:16] == [None, "status"] * 8


def test_devices_pass_to_a_waiting_pod_once_kubernetes_has_cleared_their_claim(world):
    assert given(world, gpus(2), request(count=2), count=2) == [["gpu-0", "gpu-1"], []]
    assert "it asks for 2 of deviceclass.resource.kubernetes.io/gpu" in world.why_pending("p-1")
    world.claim_controller.lag = 7
    world.finish("p-0")
    world.advance(2)
    assert "Kubernetes has yet to clear the claim" in world.why_pending("p-1")
    assert world.until(lambda: world.node_of("p-1")) == pytest.approx(5, abs=0.1)


def test_a_pod_goes_elsewhere_if_an_ended_pods_claim_is_never_cleared(world):
    given(world, gpus(1))
    world.claim_controller.lag = 10**6
    world.finish("p-0")
    world.add(pod("next", resourceClaims=from_templates("t")))
    world.claim_controller.lag = 0
    world.patch("next", {"metadata": {"labels": {"poked": "yes"}}})
    world.advance(1)
    world.add(resource_slice(world.add_nodes(1)[0], gpus(1)))
    assert world.until(lambda: world.node_of("next")) == pytest.approx(59, abs=1)
    assert world.node_of("next") == "node-1"


def test_selectors_of_the_class_and_of_the_request_must_both_pass(world):
    mixed = [*gpus(1, model="T4"), device("big", attributes={"model": "H100"})]
    world.add(node("other"), resource_slice("other", gpus(8), driver="other.example.com"))
    assert given(world, mixed, request(where=attribute_is("model", "H100")), count=2) == [
        ["big"],
        [],
    ]
    assert "1 too few free devices for request gpu" in world.why_pending("p-1")


def test_all_takes_every_match_and_only_if_each_is_free(world):
    every = request(count="All", where=f'device.attributes["{DRIVER}"].index > 0')
    assert given(world, gpus(3), every, count=2) == [["gpu-1", "gpu-2"], []]


def test_first_available_falls_back_and_names_its_entry(world):
    either = first_available(
        "gpu", request("big", where=attribute_is("index", 2)), request("small", count=2)
    )
    assert given(world, gpus(3), either, count=3) == [["gpu-2"], ["gpu-0", "gpu-1"], []]
    assert {each["request"] for each in results_of(world.resource_claims_of("p-1")[0])} == {
        "gpu/small"
    }


def test_the_node_that_has_an_earlier_entry_is_preferred(world):
    for name, model in zip(world.add_nodes(3), ("T4", "H100", "T4"), strict=True):
        world.add(resource_slice(name, gpus(1, model=model)))
    either = first_available("gpu", request("a", where=attribute_is("model", "H100")), request("b"))
    world.add(
        device_class(), claim_template("t", either), pod("p", resourceClaims=from_templates("t"))
    )
    world.settle()
    assert world.node_of("p") == "node-1"


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [(matching("numa"), ["d1", "d2"]), (distinct("numa"), ["d0", "d1"])],
)
def test_a_constraint_ties_the_devices_attributes(world, constraint, expected):
    devices = [device("none"), *(device(f"d{i}", attributes={"numa": min(i, 1)}) for i in range(3))]
    assert given(world, devices, request(count=2), constraints=[constraint]) == [expected]


def test_an_earlier_request_leaves_a_later_one_its_only_device(world):
    picky = request("picky", where=attribute_is("index", 0))
    given(world, gpus(2), request("any"), picky)
    results = results_of(world.resource_claims_of("p-0")[0])
    assert {each["request"]: each["device"] for each in results} == {
        "any": "gpu-1",
        "picky": "gpu-0",
    }


def test_admin_access_reaches_busy_devices_and_takes_none(world):
    world.add(claim_template("admin", request(count="All", adminAccess=True)))
    world.add(pod("early", cpu=0, resourceClaims=from_templates("admin")))
    assert given(world, gpus(2), request(count=2)) == [["gpu-0", "gpu-1"]]
    world.add(pod("late", resourceClaims=from_templates("admin")))
    world.settle()
    assert len(world.bound()) == 3
    assert [each["adminAccess"] for each in allocation(world, "late")["devices"]["results"]] == [
        True
    ] * 2


def test_pods_that_name_one_claim_share_its_devices_and_their_node(world):
    for name in world.add_nodes(2):
        world.add(resource_slice(name, gpus(2)))
    world.add(device_class(), resource_claim("c", request(count=2)))
    world.add(*pods("p", 3, resourceClaims=from_claims("c")))
    world.advance(1)
    assert len({world.node_of(f"p-{i}") for i in range(3)} - {None}) == 1
    assert len(world.resource_claim("c")["status"]["reservedFor"]) == 3
    usage = world.cache.apps.tree.root.quota.used
    for ended, devices in (("p-0", 2), ("p-1", 2), ("p-2", 0)):
        world.finish(ended)
        world.settle()
        assert (
            usage.get("deviceclass.resource.kubernetes.io/gpu", 0)
            == len(world.devices_of())
            == devices
        )


def test_configs_are_copied_with_the_classes_first_and_only_for_what_was_chosen(world):
    world.add(device_class("tuned", config=[opaque({"from": "class"})]))
    either = first_available("gpu", request("a", "tuned"), request("b"))
    config = [
        opaque({"n": 1}, requests=["gpu/b"]),
        opaque({"n": 2}, requests=["gpu"]),
        opaque({"n": 3}),
    ]
    given(world, gpus(1), either, config=config)
    assert allocation(world, "p-0")["devices"]["config"] == [
        opaque({"from": "class"}, source="FromClass", requests=["gpu/a"]),
        *(each | {"source": "FromClaim"} for each in config[1:]),
    ]


def test_a_device_that_serves_a_zone_is_given_once_and_keeps_its_selector(world):
    term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["b"]}]}
    selector = {"nodeSelectorTerms": [term]}
    world.add(device_class(), resource_slice(None, gpus(1), pool="fabric", nodeSelector=selector))
    world.add(claim_template("t"), *pods("p", 2, resourceClaims=from_templates("t")))
    world.settle()
    world.add_nodes(1, labels={"rack": "a"})
    in_rack = world.add_nodes(2, labels={"rack": "b"})
    world.settle()
    assert (world.node_of("p-0") in in_rack, world.node_of("p-1")) == (True, None)
    assert allocation(world, "p-0")["nodeSelector"] == selector
    world.finish("p-0")
    world.until(lambda: world.node_of("p-1"), within=1)


@pytest.mark.parametrize(
    ("effect", "tolerations", "runs"),
    [
        ("NoSchedule", [], False),
        ("NoExecute", [{"key": "other", "operator": "Exists"}], False),
        ("NoSchedule", [{"key": "hot", "operator": "Exists"}], True),
        ("None", [], True),
    ],
)
def test_a_tainted_device_needs_a_toleration(world, effect, tolerations, runs):
    devices = gpus(1, taints=[taint("hot", effect=effect)])
    assert given(world, devices, request(tolerations=tolerations)) == [["gpu-0"] * runs]
    if runs:
        assert (
            allocation(world, "p-0")["devices"]["results"][0].get("tolerations", []) == tolerations
        )
    else:
        assert "untolerated taint" in world.why_pending("p-0")


def test_a_taint_rule_counts_for_as_long_as_it_exists(world):
    spec = {"deviceSelector": {"pool": "node-0", "device": "gpu-0"}, "taint": taint("hot")}
    world.add(rule := manifest("resource.k8s.io/v1", "DeviceTaintRule", "rule", spec=spec))
    assert given(world, gpus(2), count=2) == [["gpu-1"], []]
    world.delete(rule)
    world.until(lambda: world.node_of("p-1"), within=1)


def test_partitions_that_overlap_are_not_given_together(world):
    parts = [
        device(name, consumes={"gpu": {"memory": size}})
        for name, size in (("left", "40Gi"), ("whole", "80Gi"), ("right", "40Gi"))
    ]
    counters = {"counters": {"gpu": {"memory": "80Gi"}}}
    assert given(world, parts, count=3, slice_fields=counters) == [["left"], ["right"], []]
    assert "counters that devices share" in world.why_pending("p-2")


@pytest.mark.parametrize(
    ("policy", "asked", "taken", "sharers"),
    [
        (None, "30Gi", "30Gi", 2),
        (None, None, "80Gi", 1),
        ({"default": "20Gi", "validValues": ["20Gi", "40Gi"]}, None, "20Gi", 4),
        ({"default": "20Gi", "validValues": ["20Gi", "40Gi"]}, "21Gi", "40Gi", 2),
        ({"default": "20Gi", "validValues": ["20Gi", "40Gi"]}, "41Gi", None, 0),
        ({"default": "8Gi", "validRange": {"min": "8Gi", "step": "8Gi"}}, "17Gi", "24Gi", 3),
        ({"default": "8Gi", "validRange": {"min": "8Gi", "max": "16Gi"}}, "17Gi", None, 0),
    ],
)
def test_a_shareable_device_is_shared_out_by_its_policy(world, policy, asked, taken, sharers):
    memory = {"value": "80Gi"} | ({"requestPolicy": policy} if policy else {})
    shared = gpus(1, memory=memory, allowMultipleAllocations=True)
    found = given(world, shared, request(capacity=asked and {"memory": asked}), count=5)
    assert found == [["gpu-0"]] * sharers + [[]] * (5 - sharers)
    results = [allocation(world, f"p-{i}")["devices"]["results"][0] for i in range(sharers)]
    assert all(each["consumedCapacity"] == {"memory": taken} for each in results)
    assert len({each["shareID"] for each in results}) == sharers


def test_an_extended_resource_gets_a_claim_only_where_no_plugin_serves_it(world):
    world.add(node("plugin", gpus=2), node("dra"), resource_slice("dra", gpus(2)))
    world.add(device_class(extendedResourceName=GPU), *pods("p", 3, gpus=2))
    world.advance(1)
    by_node = {world.node_of(f"p-{i}"): f"p-{i}" for i in range(3)}
    assert world.devices_of(by_node["dra"]) == world.devices_of() == ["dra/gpu-0", "dra/gpu-1"]
    assert world.pod(by_node["dra"])["status"]["extendedResourceClaimStatus"][
        "requestMappings"
    ] == [{"containerName": "main", "resourceName": GPU, "requestName": "container-0-request-0"}]
    assert not world.resource_claims_of(by_node["plugin"])
    world.finish(by_node["dra"])
    world.until(lambda: world.node_of(by_node[None]) == "dra", within=1)


def test_an_init_container_borrows_the_devices_of_the_one_that_follows(world):
    by_class = {"deviceclass.resource.kubernetes.io/gpu": 2}
    world.add(node("dra"), resource_slice("dra", gpus(2)), device_class(extendedResourceName=GPU))
    world.add(pod("p", resources=by_class, initContainers=[container("first", resources=by_class)]))
    world.settle()
    mappings = world.pod("p")["status"]["extendedResourceClaimStatus"]["requestMappings"]
    assert [each["requestName"] for each in mappings] == ["container-1-request-0"] * 2
    assert world.node_of("p") == "dra"
