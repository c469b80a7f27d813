"""Failed writes, crashes, drivers that do not answer, and another scheduler."""

import pytest

from reconciler.controllers.binding import Binding
from reconciler.kube.errors import Unknown, Unreachable
from reconciler.simulation.store import refusal
from tests.pure.devices.helpers import ONE, equip, is_step, spoil
from tests.support.devices import FINALIZER, allocated, attached, from_claims, resource_claim
from tests.support.manifests import gang_job, pod
from tests.support.world import LOST, REPLY_LOST, Fate

FATES = {
    "lost": LOST,
    "reply lost": REPLY_LOST,
    "late": Fate(3, Unknown("timed out")),
    "conflict": Fate(None, refusal(409)),
    "unreachable": Fate(None, Unreachable("connection refused")),
}


def report(world, name, condition):
    """As a driver would."""
    (claim,) = world.resource_claims_of(name)
    (result,) = claim["status"]["allocation"]["devices"]["results"]
    entry = {key: result[key] for key in ("driver", "pool", "device")}
    conditions = [{"type": condition, "status": "True", "message": "said so"}]
    world.patch(claim, {"status": {"devices": [entry | {"conditions": conditions}]}})


def allocate_elsewhere(world, *devices):
    """As another scheduler would, for a pod that it has yet to bind."""
    theirs = pod("theirs", schedulerName="other", resourceClaims=from_claims("theirs"))
    world.add(theirs, claim := resource_claim("theirs"))
    status = allocated("node-0", *devices, to=[world.pod("theirs")])
    world.patch(claim, {"metadata": {"finalizers": [FINALIZER]}, "status": status})


@pytest.mark.parametrize("step", ["protect", "allocate"])
@pytest.mark.parametrize("fate", FATES.values(), ids=FATES)
def test_a_gang_starts_though_a_write_fails(world, step, fate):
    equip(world, 1, 2)
    spoil(world, step, fate, skip=1)
    world.add(gang_job("g", 2, **ONE))
    world.until(lambda: len(world.bound("g")) == 2, within=10)
    assert world.spoilt_writes == 1


def test_a_device_in_doubt_is_not_given_to_another_until_the_write_cannot_land(world):
    equip(world, 1, 1)
    world.add(resource_claim("c"), pod("first", resourceClaims=from_claims("c")))
    late = {"allocate": Fate(3, Unknown("timed out")), "touch": LOST}
    world.fate = lambda write: late.get(getattr(write, "step", None), Fate())
    world.advance(1)
    world.delete("first")
    del late["allocate"]
    world.add(pod("second", **ONE))
    assert world.until(lambda: world.node_of("second")) == pytest.approx(2, abs=0.1)


def test_devices_go_back_when_the_binding_is_refused(world):
    equip(world, 1, 1)
    world.fate = lambda write: Fate(None, refusal(403)) if isinstance(write, Binding) else Fate()
    world.add(pod("p", **ONE))
    world.advance(0.5)
    assert any(is_step(each, "allocate") for each in world.writes)
    assert world.resource_claims_of("p")[0]["status"] == {}


@pytest.mark.parametrize("capacity_is_gone", [False, True])
def test_a_new_leader_finishes_a_half_allocated_gang_or_takes_it_back(world, capacity_is_gone):
    equip(world, 3, 1)
    spoil(world, "allocate", LOST, skip=2, times=100)
    world.add(gang_job("g", 3, **ONE))
    while len(world.devices_of()) < 2:
        assert world.step()
    world.resign()
    world.fate = lambda write: Fate()
    before = world.devices_of()
    if capacity_is_gone:
        world.add(pod("theirs", cpu=8, node=before[0].split("/")[0], schedulerName="other"))
    world.restart()
    world.advance(5)
    assert len(world.bound("g")) == len(world.devices_of()) == (0 if capacity_is_gone else 3)
    assert any(is_step(each, "unreserve") for each in world.writes) == capacity_is_gone


def test_an_earlier_leaders_binding_is_voided_before_its_devices_are_taken_back(world):
    (node,) = equip(world, 1, 1)
    world.fate = lambda w: Fate(10, Unknown("timed out")) if isinstance(w, Binding) else Fate()
    world.stalled = {"conditions"}
    world.add(pod("p", **ONE))
    world.settle()
    world.patch(world.node(node), {"spec": {"unschedulable": True}})
    world.restart()
    world.advance(20)
    world.stalled = set()
    world.advance(1)
    assert not world.node_of("p")
    assert not world.devices_of()


def test_a_gang_is_bound_only_once_all_its_devices_are_attached(world):
    equip(world, 2, 1, **attached())
    world.add(gang_job("g", 2, **ONE))
    world.advance(10)
    assert "1 binding condition(s) unmet, such as Attached of device gpu-0" in world.why_pending(
        "g-0"
    )
    report(world, "g-0", "Attached")
    world.fail_over()
    world.advance(10)
    assert not world.bound("g")
    report(world, "g-1", "Attached")
    world.settle()
    assert len(world.bound("g")) == 2


def test_a_device_that_fails_to_attach_is_given_back_and_another_is_tried(world):
    equip(world, 1, 2, **attached())
    world.add(pod("p", **ONE))
    world.advance(1)
    assert world.devices_of("p") == ["node-0/gpu-0"]
    report(world, "p", "AttachFailed")
    world.advance(0.5)
    assert not world.devices_of()
    assert "device gpu-0 reports AttachFailed (said so)" in world.why_pending("p")
    world.advance(2)
    assert world.devices_of("p") == ["node-0/gpu-1"]


def test_a_binding_condition_times_out_whoever_leads(world):
    equip(world, 1, 1, **attached())
    world.add(pod("p", **ONE))
    world.advance(300)
    world.fail_over()
    assert world.until(lambda: not world.devices_of()) == pytest.approx(300, abs=3)
    assert "was not met in 600 s" in world.why_pending("p")


def test_another_schedulers_allocation_counts_before_its_pod_is_bound(world):
    equip(world, 1, 2)
    allocate_elsewhere(world, "gpu-0")
    world.add(pod("a", **ONE), pod("b", **ONE))
    world.advance(5)
    assert (world.devices_of("a"), world.devices_of("b")) == (["node-0/gpu-1"], [])
    world.delete("theirs")
    world.until(lambda: world.node_of("b"), within=1)


@pytest.mark.parametrize("step", ["protect", "allocate"])
def test_we_give_way_if_another_scheduler_takes_the_device_before_our_bind(world, step):
    def race(write):
        if is_step(write, step) and not world.exists("theirs"):
            allocate_elsewhere(world, "gpu-0")
        return Fate()

    equip(world, 1, 2)
    world.fate, world.watch_lag = race, 0.1
    world.add(pod("p", **ONE))
    world.until(lambda: world.node_of("p"), within=5)
    assert world.devices_of("p") == ["node-0/gpu-1"]


def test_a_bound_pod_is_told_if_its_device_is_then_allocated_again(world):
    equip(world, 1, 1)
    world.add(pod("p", **ONE))
    world.settle()
    allocate_elsewhere(world, "gpu-0")
    world.settle()
    (reported,) = world.events("p", reason="DeviceAllocatedTwice")
    assert reported["note"].endswith(
        "/node-0/gpu-0 has also been allocated to claim default/theirs"
    )


def test_nothing_is_allocated_from_a_half_listed_view(world):
    equip(world, 1, 1)
    world.cache.follow_devices(world.cache.devices.set_listed("the scheduler may not list them"))
    world.add(pod("p", **ONE), pod("plain"))
    world.advance(5)
    assert "may not list them" in world.why_pending("p")
    assert world.node_of("plain")
    world.cache.follow_devices(world.cache.devices.set_listed(None))
    world.settle()
    assert world.node_of("p")
