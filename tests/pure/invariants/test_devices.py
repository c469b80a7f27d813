"""I12, and I1 for devices."""

import pytest

from tests.pure.invariants.story import Story
from tests.pure.invariants.test_limits import LEAF, config
from tests.support import devices
from tests.support.devices import (
    DRIVER,
    FINALIZER,
    attribute_is,
    device,
    distinct,
    first_available,
    gpus,
    matching,
    opaque,
    request,
    resource_slice,
)
from tests.support.manifests import GPU, pod

ATTRIBUTES, CAPACITY = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"]'
BROKEN = {"key": "broken", "effect": "NoSchedule"}


def with_devices(listed=None, *, counters=None, **class_spec):
    story = Story(2)
    story.add(
        devices.device_class(**class_spec),
        resource_slice("node-0", listed or gpus(2), counters=counters),
    )
    story.wait(7)
    return story


def ask(story, name, *requests, finalizer=True, scheduler="yunikorn", **claim_fields):
    """A pod, with the claim NAME-claim."""
    claim = devices.resource_claim(f"{name}-claim", *requests, **claim_fields)
    claim["metadata"]["finalizers"] = [FINALIZER] * finalizer
    own = devices.from_claims(f"{name}-claim")
    story.add(claim, pod(name, resourceClaims=own, schedulerName=scheduler))


def allocate(story, name, *listed, config=None, **result):
    status = devices.allocated("node-0", *listed, to=[story.stored(name)], **result)
    status["allocation"]["devices"]["config"] = config
    story.change(f"{name}-claim", status=status)


def run(story, name, *listed, **result):
    allocate(story, name, *listed, **result)
    story.bind(name, queue=LEAF)


@pytest.mark.parametrize(
    ("second", "admin", "fault"),
    [
        ("gpu-1", False, None),
        ("gpu-0", True, None),
        ("gpu-0", False, "node-0/gpu-0 is given twice, to team/a-claim and team/b-claim"),
        ("gpu-2", False, "there is no device node-0/gpu-2"),
    ],
)
def test_a_device_is_given_once(second, admin, fault):
    story = with_devices()
    ask(story, "a")
    ask(story, "b", request(adminAccess=admin))
    run(story, "a", "gpu-0")
    run(story, "b", second, adminAccess=admin)
    story.shows(fault)


def test_a_device_that_was_given_up_is_free():
    story = with_devices()
    ask(story, "a")
    ask(story, "b")
    allocate(story, "a", "gpu-0")
    story.change("a-claim", status={"allocation": None, "reservedFor": None})
    story.explain("a")
    run(story, "b", "gpu-0")
    story.wait(20)
    story.shows(None)


@pytest.mark.parametrize(("seconds", "fault"), [(1, None), (7, "given twice")])
def test_another_schedulers_allocation_counts_once_it_can_be_known(seconds, fault):
    story = with_devices()
    ask(story, "theirs", scheduler="other")
    ask(story, "ours")
    allocate(story, "theirs", "gpu-0")
    story.wait(seconds)
    run(story, "ours", "gpu-0")
    story.shows(fault)


@pytest.mark.parametrize(
    ("where", "selected"),
    [
        (attribute_is("model", "H100"), True),
        (attribute_is("model", "A100"), False),
        (f"{ATTRIBUTES}.index > 0", False),
        (f"{ATTRIBUTES}.index > 0 || {ATTRIBUTES}.index == 0", True),
        (f"has({ATTRIBUTES}.nvlink) && {ATTRIBUTES}.index == 0", False),
        (f'{CAPACITY}.memory.compareTo(quantity("80Gi")) >= 0', True),
        (f'{CAPACITY}.memory.compareTo(quantity("81Gi")) >= 0', False),
        (f'{ATTRIBUTES}.cuda.compareTo(semver("12.9.0")) > 0', True),
        (f'{ATTRIBUTES}.cuda.compareTo(semver("13.0.0")) > 0', False),
        (f'!({ATTRIBUTES}.index > 0 && device.driver == "other" && true)', True),
    ],
)
def test_a_device_meets_its_selectors(where, selected):
    story = with_devices(gpus(1, attributes={"cuda": {"version": "12.10.0"}}))
    ask(story, "a", request(where=where))
    run(story, "a", "gpu-0")
    story.shows(not selected and "node-0/gpu-0 is not selected")


@pytest.mark.parametrize(
    ("requests", "claim_fields", "result", "fault"),
    [
        ([request(count=2)], {}, {}, None),
        ([request(count=3)], {}, {}, "2 of 3 devices"),
        ([request(count="All")], {}, {}, "asks for all devices, and lacks node-0/gpu-2"),
        ([request(count=2), request("nic")], {}, {}, "its request nic is met 0 times"),
        ([first_available("a", request(count=2))], {}, {"request": "a/gpu"}, None),
        ([first_available("a", request(count=2))], {}, {"request": "a"}, "no request a"),
        ([request(count=2)], {"constraints": [matching("model"), distinct("index")]}, {}, None),
        ([request(count=2)], {"constraints": [matching("index")]}, {}, "must match"),
        ([request(count=2)], {"constraints": [distinct("model")]}, {}, "must be distinct"),
        ([request(count=2)], {"constraints": [matching("numa")]}, {}, "a device lacks"),
        ([request(count=2)], {"finalizer": False}, {}, "no finalizer"),
        ([request(count=2)], {"config": [opaque({})]}, {}, "not given the config"),
        (
            [request(count=2)],
            {"config": [opaque({})]},
            {"config": [opaque({}, source="FromClaim")]},
            None,
        ),
    ],
)
def test_an_allocation_is_what_was_asked_for(requests, claim_fields, result, fault):
    story = with_devices(gpus(3))
    ask(story, "a", *requests, **claim_fields)
    run(story, "a", "gpu-0", "gpu-1", **result)
    story.shows(fault)


@pytest.mark.parametrize(
    ("seconds", "tolerations", "fault"),
    [(7, [{"operator": "Exists"}], None), (1, [], None), (7, [], "has the taint broken")],
)
def test_a_tainted_device_needs_a_toleration(seconds, tolerations, fault):
    story = with_devices()
    story.change(f"node-0-{DRIVER}", spec={"devices": gpus(2, taints=[BROKEN])})
    story.wait(seconds)
    ask(story, "a", request(tolerations=tolerations))
    run(story, "a", "gpu-0", tolerations=tolerations)
    story.shows(fault)


def test_only_the_newest_generation_of_a_pool_counts():
    story = with_devices()
    story.add(resource_slice("node-0", gpus(1), name="newer", generation=2))
    story.wait(7)
    ask(story, "a")
    run(story, "a", "gpu-1")
    story.shows("there is no device")


@pytest.mark.parametrize(("second", "fault"), [("right", None), ("whole", "card/memory to 3 of 2")])
def test_partitions_do_not_overlap(second, fault):
    sizes = {"left": 1, "right": 1, "whole": 2}
    parts = [device(name, consumes={"card": {"memory": size}}) for name, size in sizes.items()]
    story = with_devices(parts, counters={"card": {"memory": 2}})
    for name, part in (("a", "left"), ("b", second)):
        ask(story, name)
        run(story, name, part)
    story.shows(fault)


@pytest.mark.parametrize(
    ("asked", "recorded", "fault"),
    [(3, 4, None), (3, 3, "wrong share"), (5, 6, "memory of node-0/gpu-0 to 10 of 8")],
)
def test_shares_are_rounded_up_and_fit_their_device(asked, recorded, fault):
    policy = {"default": "2", "validRange": {"min": "2", "step": "2"}}
    memory = {"value": "8", "requestPolicy": policy}
    story = with_devices(gpus(1, memory=memory, allowMultipleAllocations=True))
    for name, wanted, given in (("a", 4, 4), ("b", asked, recorded)):
        ask(story, name, request(capacity={"memory": wanted}))
        run(story, name, "gpu-0", shareID=name, consumedCapacity={"memory": str(given)})
    story.shows(fault)


@pytest.mark.parametrize(
    ("status", "node", "fault"),
    [
        ({"allocation": None}, "node-0", "is not allocated"),
        ({"reservedFor": []}, "node-0", "is not reserved for it"),
        ({}, "node-1", "is allocated for other nodes"),
    ],
)
def test_a_pod_is_bound_only_to_its_devices(status, node, fault):
    story = with_devices()
    ask(story, "a")
    allocate(story, "a", "gpu-0")
    story.change("a-claim", status=status)
    story.bind("a", node)
    story.shows("I12: team/a was bound", fault)


def test_a_pod_is_not_bound_before_its_claim_is_made():
    story = with_devices()
    story.run("a", resourceClaims=devices.from_templates("gpu"))
    story.shows("no claim has been made for its entry gpu")


@pytest.mark.parametrize(("status", "fault"), [("True", None), ("False", "waits for Attached")])
def test_a_pod_waits_for_its_binding_conditions(status, fault):
    conditions = {"bindingConditions": ["Attached"]}
    story = with_devices(gpus(1, **conditions))
    ask(story, "a")
    story.explain("a")
    allocate(story, "a", "gpu-0", **conditions)
    story.wait(30)
    reported = {"driver": DRIVER, "pool": "node-0", "device": "gpu-0"}
    reported["conditions"] = [{"type": "Attached", "status": status}]
    story.change("a-claim", status={"devices": [reported]})
    story.bind("a")
    story.shows(fault)


@pytest.mark.parametrize("then_deleted", [False, True])
@pytest.mark.parametrize(("seconds", "fault"), [(5, None), (20, "should have given up")])
def test_no_device_stays_with_a_pod_that_waits(seconds, then_deleted, fault):
    story = with_devices()
    ask(story, "a")
    allocate(story, "a", "gpu-0")
    story.explain("a")
    story.wait(seconds)
    if then_deleted:
        story.drop("a")
        story.drop("a-claim")
    story.shows(fault)


@pytest.mark.parametrize(("given", "fault"), [(2, None), (1, f"devices for 1 of its 2 {GPU}")])
def test_an_extended_resource_that_the_node_lacks_needs_devices(given, fault):
    story = with_devices(extendedResourceName=GPU)
    claim = devices.resource_claim("a-claim", request(count=given))
    claim["metadata"]["finalizers"] = [FINALIZER]
    story.add(pod("a", gpus=2), claim)
    mappings = [{"resourceName": GPU, "requestName": "gpu"}]
    made = {"resourceClaimName": "a-claim", "requestMappings": mappings}
    story.change("a", status={"extendedResourceClaimStatus": made})
    run(story, "a", *["gpu-0", "gpu-1"][:given])
    story.shows(fault)


@pytest.mark.parametrize(("most", "fault"), [(2, None), (1, "past its limit of 1")])
@pytest.mark.parametrize(
    ("class_spec", "resource"),
    [({"extendedResourceName": GPU}, GPU), ({}, "deviceclass.resource.kubernetes.io/gpu")],
)
def test_devices_count_against_a_queues_limit(class_spec, resource, most, fault):
    story = with_devices(**class_spec)
    story.add(config(resources={"max": {resource: most}}))
    story.wait(7)
    for name, given in (("a", "gpu-0"), ("b", "gpu-1")):
        ask(story, name)
        run(story, name, given)
    story.shows(fault)


def test_tolerations_are_copied_to_the_result():
    story = with_devices()
    ask(story, "a", request(tolerations=[{"operator": "Exists"}]))
    run(story, "a", "gpu-0")
    story.shows("lacks a copy of its request's tolerations")
