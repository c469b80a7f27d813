"""Quotas, reservations, backfill and preemption count devices."""

import pytest

from tests.pure.devices.helpers import BY_CLASS, ONE, equip
from tests.support.devices import (
    attribute_is,
    claim_template,
    device_class,
    from_claims,
    from_templates,
    gpus,
    request,
    resource_claim,
    resource_slice,
)
from tests.support.manifests import gang_job, node, pod, pods, priority_class
from tests.support.queues import queue, queues_yaml
from tests.support.victims import evicted

GPU = "nvidia.com/gpu"
FOUR = {"resourceClaims": from_templates("four")}
BY_PRIORITY = queues_yaml(queue("a", properties={"preemption.within-queue": "enabled"}))


def test_a_claim_is_no_way_round_a_limit_on_the_extended_resource(world):
    world.configure(queues_yaml(queue("a", max={GPU: 3})))
    world.add(node("plugin", gpus=2), node("dra"), resource_slice("dra", gpus(4)))
    world.add(device_class(extendedResourceName=GPU), claim_template("one"), resource_claim("c"))
    world.add(pod("plain", gpus=2, queue="a"), *pods("p", 2, queue="a", **ONE))
    world.settle()
    world.add(*pods("sharer", 2, queue="a", resourceClaims=from_claims("c")))
    world.advance(5)
    assert len(world.bound()) == 2
    for name in ("p-1", "sharer-0", "sharer-1"):
        assert "Not enough nvidia.com/gpu quota" in world.why_pending(name)


def test_a_limit_on_a_model_holds_for_claims(world):
    world.configure(queues_yaml(queue("a", max={f"{GPU}@H100": 1})))
    world.add(device_class(extendedResourceName=GPU), claim_template("one"))
    for model in ("H100", "T4"):
        equip(world, 1, 2, labels={"nvidia.com/gpu.product": model})
    world.add(*pods("p", 4, queue="a", **ONE))
    world.advance(5)
    assert world.devices_of() == ["node-0/gpu-0", "node-1/gpu-0", "node-1/gpu-1"]


def test_all_needs_quota_for_the_most_that_a_node_has_and_is_charged_what_it_gets(world):
    world.configure(queues_yaml(queue("a", max={BY_CLASS: 6})))
    equip(world, 3, 4)
    world.add(claim_template("all", request(count="All")))
    world.add(*pods("p", 2, queue="a", resourceClaims=from_templates("all")))
    world.advance(5)
    assert "asks 4; 4 of 6 in use" in world.why_pending("p-1")


def test_usage_is_the_same_after_a_restart_and_follows_a_renamed_class(world):
    equip(world, 1, 4)
    world.add(*pods("p", 3, **ONE))
    world.settle()
    world.restart()
    used = lambda: world.cache.apps.tree.root.quota.used  # noqa: E731
    assert used()[BY_CLASS] == 3
    world.patch(device_class(), {"spec": {"extendedResourceName": GPU}})
    world.settle()
    assert (used().get(BY_CLASS), used()[GPU]) == (None, 3)


def test_a_large_claim_is_not_starved_by_a_stream_of_small_ones(world):
    equip(world, 1, 4)
    world.add(claim_template("four", request(count=4)))
    world.add(*(pod(f"p-{i}", run_seconds=10 + 5 * i, **ONE) for i in range(4)))
    world.settle()
    world.add(pod("large", **FOUR), *pods("later", 20, run_seconds=20, **ONE))
    assert world.until(lambda: world.node_of("large")) == pytest.approx(25, abs=1)


def test_a_pods_end_has_only_a_few_of_many_waiting_sizes_tried(world):
    equip(world, 1, 1)
    world.add(*(pod(f"p-{i}", cpu=f"{100 + i}m", **ONE) for i in range(50)))
    world.advance(5)
    before = world.board.tally["tries"]
    world.finish("p-0")
    world.settle()
    assert world.node_of("p-1")
    assert world.board.tally["tries"] - before < 10


def test_short_work_backfills_the_devices_that_are_reserved(world):
    equip(world, 1, 4)
    world.add(
        claim_template("four", request(count=4)), pod("running", activeDeadlineSeconds=1000, **ONE)
    )
    world.settle()
    world.add(pod("large", **FOUR))
    world.advance(5)
    world.add(
        pod("long", activeDeadlineSeconds=2000, **ONE),
        pod("short", activeDeadlineSeconds=100, **ONE),
    )
    world.advance(5)
    assert (world.node_of("long"), world.node_of("short")) == (None, "node-0")
    assert world.until(lambda: world.node_of("large")) == pytest.approx(990, abs=3)


def contest(world, *askers):
    world.configure(BY_PRIORITY)
    world.add(priority_class("high", 100), *pods("low", 4, queue="a", stop_seconds=5, **ONE))
    world.settle()
    world.add(*askers)
    world.settle()
    world.claim_controller.lag = 20  # so the victims' claims outlast them
    world.advance(120)


def test_only_the_pod_that_has_the_wanted_device_is_preempted(world):
    equip(world, 1, 4)
    world.add(claim_template("second", request(where=attribute_is("index", 1))))
    contest(
        world,
        pod("high", queue="a", priorityClassName="high", resourceClaims=from_templates("second")),
    )
    assert (evicted(world), world.devices_of("high")) == (["low-1"], ["node-0/gpu-1"])


def test_a_gang_preempts_for_all_of_its_devices(world):
    equip(world, 2, 2)
    contest(world, gang_job("g", 3, queue="a", priorityClassName="high", **ONE))
    assert (len(evicted(world)), len(world.bound("g"))) == (3, 3)


def test_nobody_is_preempted_for_a_device_that_does_not_exist(world):
    equip(world, 1, 4)
    world.add(claim_template("new", request(where=attribute_is("model", "B200"))))
    contest(
        world,
        pod("high", queue="a", priorityClassName="high", resourceClaims=from_templates("new")),
    )
    assert not evicted(world)
    assert not list(world.board.reservations)


def test_a_shared_claim_is_freed_only_by_preempting_all_its_pods(world):
    world.configure(BY_PRIORITY)
    equip(world, 1, 1)
    world.add(priority_class("high", 100), resource_claim("c"))
    world.add(*pods("low", 2, queue="a", resourceClaims=from_claims("c")))
    world.settle()
    world.add(pod("high", queue="a", priorityClassName="high", **ONE))
    world.until(lambda: world.node_of("high"), within=120)
    assert sorted(evicted(world)) == ["low-0", "low-1"]
