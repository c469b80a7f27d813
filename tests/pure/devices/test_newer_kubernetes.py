"""What Kubernetes 1.36 and 1.37, and NVIDIA's driver for them, have changed."""

import pytest

from reconciler.sandbox.device_driver import DRIVER
from tests.support.devices import (
    attribute_is,
    claim_template,
    device_class,
    distinct,
    from_templates,
    gpus,
    request,
    resource_slice,
)
from tests.support.manifests import GPU, container, pod


@pytest.mark.parametrize(
    ("early", "main", "needed"),
    [
        ([1], [8], 8),
        ([8], [1], 8),
        ([3, 5], [1, 1], 5),
        ([2], [1, 1], 2),
        (["sidecar", 4], [2], 5),
        ([3, "sidecar"], [2], 3),
    ],
)
def test_init_containers_borrow_the_devices_of_those_that_follow(world, early, main, needed):
    sidecar = {"gpus": 1, "restartPolicy": "Always"}
    first = [sidecar if each == "sidecar" else {"gpus": each} for each in early]
    world.add(device_class(extendedResourceName=GPU))
    world.add(resource_slice(*world.add_nodes(1), gpus(8)))
    containers = {
        "initContainers": [container(f"init-{n}", **each) for n, each in enumerate(first)],
        "containers": [container(f"main-{n}", gpus=count) for n, count in enumerate(main)],
    }
    world.add(pod("p", **containers))
    world.advance(1)
    assert world.node_of("p")
    assert len(world.devices_of("p")) == needed


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (claim_template("t", request(where=attribute_is("model", "H100"))), ""),
        (claim_template("t", request(where=f'"{DRIVER}" in device.attributes')), ""),
        (
            claim_template("t", request(where=f'0 in device.attributes["{DRIVER}"].numaNode')),
            "reads the list attribute numaNode",
        ),
        (
            claim_template("t", request(count=2), constraints=[distinct("numaNode")]),
            "numaNode is a list",
        ),
    ],
)
def test_a_list_attribute_stops_only_claims_that_read_it(world, template, cause):
    devices = gpus(2, attributes={"numaNode": {"ints": [0, 1]}})
    world.add(device_class(), resource_slice(*world.add_nodes(1), devices), template)
    world.add(pod("p", resourceClaims=from_templates("t")))
    world.advance(1)
    assert bool(world.node_of("p")) == (not cause)
    assert cause in world.why_pending("p")


def test_options_of_a_bind_mount_need_a_node_that_declares_them(world):
    mount = {"name": "scratch", "mountPath": "/scratch", "bindMountOptions": ["noexec"]}
    world.add_nodes(2)
    world.add(pod("p", containers=[container(volumeMounts=[mount])]))
    world.advance(5)
    assert not world.node_of("p")
    world.patch(world.node("node-1"), {"status": {"declaredFeatures": ["VolumeBindMountOptions"]}})
    world.advance(1)
    assert world.node_of("p") == "node-1"
