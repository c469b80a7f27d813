"""What seated and tried pods take of volumes, capacity and attach slots.

Single pods against a still cluster are compared with kube-scheduler, in tests/cluster/.
"""

import itertools
import random

import pytest

from reconciler.controllers.volumes import ClaimBinding
from reconciler.kube import kinds
from reconciler.sandbox.nodes import HOSTNAME
from reconciler.sandbox.objects import name_of
from reconciler.sandbox.provisioner import PROVISIONER, SELECTED_NODE
from tests.support import csi
from tests.support.csi import BY_HAND, bind, members, selected_node
from tests.support.manifests import ZONE, claim, pod, storage_class, volume
from tests.support.world import LOST, Fate, World


def available(name, **fields):
    return volume(name, "local", **fields) | {"status": {"phase": "Available"}}


def given_to(world):
    """The volume that is marked for each claim."""
    volumes = [each for each in world.all(kinds.VOLUMES) if "claimRef" in each["spec"]]
    return {each["spec"]["claimRef"]["name"]: name_of(each) for each in volumes}


def add_users(world, count, class_name, **claim_fields):
    names = [f"user-{index}" for index in range(count)]
    for name in names:
        world.add(claim(name, class_name, **claim_fields), pod(name, claims=[name]))
    return names


def test_pods_seated_together_take_the_smallest_volumes_and_never_the_same(world):
    world.watch_lag = 1
    world.add_nodes(1)
    world.add(storage_class("local", provisioner=BY_HAND))
    world.add(*(available(f"disk-{size}", size=f"{size}Gi") for size in (9, 1, 5, 3, 7)))
    add_users(world, 3, "local", size="2Gi")
    world.advance(3)
    assert given_to(world) == {"user-0": "disk-3", "user-1": "disk-5", "user-2": "disk-7"}
    assert sum(isinstance(write, ClaimBinding) for write in world.writes) == 3


@pytest.mark.parametrize("order", list(itertools.permutations(["any", "fussy", "large"])))
def test_a_gang_keeps_the_volumes_of_its_plan_whatever_the_order_of_its_members(world, order):
    world.add_nodes(2, cpu=8, zone="a")
    world.add(
        pod("busy", cpu=6, node="node-1"),  # so that all prefer the node with the fast volume
        storage_class("local", provisioner=BY_HAND),
        available("fast", size="1Gi", node="node-0", labels={"speed": "fast"}),
        available("slow", size="2Gi", zone="a"),
        available("big", size="9Gi", zone="a"),
        claim("any", "local"),
        claim("fussy", "local", selector={"matchLabels": {"speed": "fast"}}),
        claim("large", "local", size="5Gi"),
        *members(*order, cpu=1),
    )
    world.settle()
    assert given_to(world) == {"any": "slow", "fussy": "fast", "large": "big"}


def test_a_gang_with_one_volume_too_few_takes_none(world):
    world.add_nodes(2, cpu=8)
    world.add(storage_class("local", provisioner=BY_HAND), available("only"))
    world.add(claim("a", "local"), claim("b", "local"), *members("a", "b"))
    world.advance(10)
    assert not given_to(world)
    assert "no free volume for claim" in world.why_pending("member-0")

    world.add(available("second"))
    world.settle()
    assert sorted(given_to(world).values()) == ["only", "second"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_gang_that_shares_a_claim_marks_it_once_and_stays_in_that_zone(world, restart):
    world.add_nodes(1, zone="a")
    nodes = world.add_nodes(3, zone="b")
    world.add(*(csi.csi_node(node, topology_keys=[ZONE]) for node in ("node-0", *nodes)))
    world.add(storage_class("shared"), claim("data", "shared"), *members("data", "data", "data"))
    world.advance(10)
    if restart:
        world.restart()
    world.add(*(pod(f"other-{index}", cpu=8) for index in range(2)))
    world.advance(10)
    assert len(world.bound()) == 1
    assert sum(isinstance(write, ClaimBinding) for write in world.writes) == 1

    bind(world, "data", zone="b")
    world.settle()
    assert sorted(map(world.node_of, world.bound("job"))) == nodes


def test_capacity_that_is_promised_to_one_seat_is_not_offered_to_the_next(world):
    nodes = world.add_nodes(2)
    world.add(csi.csi_driver(publishes_capacity=True), storage_class("lvm"))
    for node in nodes:
        world.add(csi.csi_node(node), csi.capacity(node, "lvm", {HOSTNAME: node}, total="10Gi"))
    names = add_users(world, 5, "lvm", size="4Gi")
    world.advance(5)
    marked = [selected_node(world.claim(name)) for name in names]
    assert (sorted(marked[:4]), marked[4]) == (sorted(nodes * 2), None)
    assert "too little storage capacity for claim user-4" in world.why_pending("user-4")

    world.patch(csi.capacity("node-1", "lvm", None), {"capacity": "12Gi"})
    world.settle()
    assert selected_node(world.claim("user-4")) == "node-1"


@pytest.mark.parametrize("provisioner", [BY_HAND, PROVISIONER])
def test_volumes_that_are_not_bound_yet_take_attach_slots(world, provisioner):
    [node] = world.add_nodes(1)
    world.add(csi.csi_node(node, limit=2), storage_class("local", provisioner=provisioner))
    if provisioner == BY_HAND:
        world.add(*(available(f"disk-{index}") for index in range(5)))
    names = add_users(world, 5, "local")
    world.advance(5)
    assert sum("volume limit" in world.why_pending(name) for name in names) == 3


@pytest.mark.parametrize(
    "bound", [0, pytest.param(3, marks=pytest.mark.tuning(require_csi_node=False))]
)
def test_a_node_that_does_not_list_a_driver_which_others_do_is_closed_by_default(world, bound):
    world.add_nodes(1)
    world.add(csi.csi_node("elsewhere", limit=1))
    for name in add_users(world, 3, ""):
        bind(world, name)
    world.settle()
    assert len(world.bound()) == bound


def test_a_burst_of_marks_does_not_wake_every_waiting_pod_each_time(world):
    world.add_nodes(10, cpu=8)
    world.add(storage_class("local", provisioner=BY_HAND))
    world.add(*(available(f"disk-{index}") for index in range(100)))
    add_users(world, 100, "local")
    world.settle()
    assert len(given_to(world)) == 80
    assert world.board.tally["tries"] < 3 * 100


def test_a_leftover_attachment_keeps_its_slot_except_from_its_own_volume(world):
    [node] = world.add_nodes(1)
    leftover = csi.attachment("volume-user-1", node)
    world.add(csi.csi_node(node, limit=1), leftover)
    for name in add_users(world, 2, ""):
        bind(world, name)
    world.settle()
    assert list(map(name_of, world.bound())) == ["user-1"]

    world.finish("user-1")
    world.settle()
    assert not world.node_of("user-0")
    world.delete(leftover)
    world.settle()
    assert world.node_of("user-0")


def test_an_in_tree_volume_counts_against_the_driver_that_took_it_over(world):
    [node] = world.add_nodes(1)
    world.add(csi.csi_node(node, driver="ebs.csi.aws.com", limit=1))
    world.add(storage_class("gp2", provisioner="kubernetes.io/aws-ebs"))
    add_users(world, 2, "gp2")
    world.settle()
    bind(world, "user-0", csi=None, awsElasticBlockStore={"volumeID": "vol-1"})
    world.advance(5)
    assert world.node_of("user-0")
    assert "volume limit of ebs.csi.aws.com" in world.why_pending("user-1")


def test_one_pod_at_a_time_has_a_read_write_once_pod_claim(world):
    world.add_nodes(2)
    world.add(claim("data", "", accessModes=["ReadWriteOncePod"]))
    bind(world, "data")
    world.add(pod("first", claims=["data"]), pod("second", claims=["data"]))
    world.advance(5)
    assert "ReadWriteOncePod claim data is in use" in world.why_pending("second")
    world.finish("first")
    world.settle()
    assert world.node_of("second")


@pytest.mark.parametrize("seed", range(12))
def test_after_any_sequence_of_changes_policy_rests_and_nothing_stays_taken(seed):
    rng, world = random.Random(seed), World(volume_bind_timeout_seconds=20)
    world.watch_lag = rng.choice([0, 0.3])
    world.fate = lambda write: (
        LOST if isinstance(write, ClaimBinding) and rng.random() < 0.2 else Fate()
    )
    nodes = [node for zone in "ab" for node in world.add_nodes(2, cpu=4, zone=zone)]
    world.add(
        csi.csi_driver(publishes_capacity=True),
        storage_class("local", provisioner=rng.choice([BY_HAND, PROVISIONER])),
        storage_class("made"),
        *(csi.csi_node(node, limit=rng.randint(1, 3), topology_keys=[ZONE]) for node in nodes),
        *(csi.capacity(zone, "made", {ZONE: zone}, total="6Gi") for zone in "ab"),
    )
    names = [f"claim-{index}" for index in range(12)]
    for name in names:
        world.add(claim(name, rng.choice(["local", "made"]), size=f"{rng.randint(1, 4)}Gi"))
    for step in range(60):
        _change_something(world, rng, f"step-{step}", nodes, names)
        world.advance(rng.choice([0, 0, 1, 8]))
    assert not world.violations()

    world.delete(*world.all(kinds.PODS))
    world.advance(60)
    storage = world.cache.storage
    assert (storage.uses, world.controller("volumes").awaited_since) == ({}, {})
    assert not storage.attachments.slots[PROVISIONER].limits_and_use()[1].any()
    assert all(map(storage.available["local"].is_free, storage.available["local"].volumes))


def _change_something(world, rng, name, nodes, claims):
    chosen = world.claim(rng.choice(claims))
    unbound = "volumeName" not in chosen["spec"]
    match rng.choice(["pod", "gang", "volume", "bind", "bind", "refuse", "end", "restart"]):
        case "pod":
            world.add(pod(name, claims=rng.sample(claims, rng.randint(1, 2))))
        case "gang":
            world.add(*members(*rng.choices(claims, k=3), cpu=2, app=name, prefix=name))
        case "volume":
            place = rng.choice([{"node": rng.choice(nodes)}, {"zone": rng.choice("ab")}])
            world.add(available(name, size=f"{rng.randint(1, 5)}Gi", **place))
        case "bind":
            for each in map(world.claim, claims):
                marked = selected_node(each) or name_of(each) in given_to(world)
                if marked and "volumeName" not in each["spec"] and rng.random() < 0.7:
                    bind(world, name_of(each))
        case "refuse" if unbound:
            world.patch(chosen, {"metadata": {"annotations": {SELECTED_NODE: None}}})
        case "end":
            world.finish(*world.running())
        case "restart":
            rng.choice([world.restart, world.fail_over])()
