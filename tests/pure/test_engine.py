"""Loops are independent: one that stalls, or meets a bug, holds up only its own work."""

import pytest

from reconciler.controllers.scheduling.controller import SchedulingController
from reconciler.controllers.scheduling.deference import PATIENCE_SECONDS
from reconciler.engine.engine import FAULT_RETRY_SECONDS
from reconciler.kube import kinds
from reconciler.sandbox.objects import uid_of
from reconciler.scheduler.explain import explain
from tests.support import manifests
from tests.support.fingerprint import fingerprint
from tests.support.manifests import claim, gang, gang_job, pod, storage_class, task_group
from tests.support.queues import queue, queues_yaml
from tests.support.world import World


def work_for_every_loop(world):
    """Returns, by loop, whether it has done its part."""
    world.add_nodes(1, cpu=4, labels={"pool": "full"})
    world.add_nodes(2, labels={"pool": "free"})
    free, full = {"nodeSelector": {"pool": "free"}}, {"nodeSelector": {"pool": "full"}}
    groups = task_group("driver", 1, **free), task_group("executors", 2, **free)
    world.add(storage_class("slow"), claim("data", "slow"))
    world.add(pod("plain", **free), pod("stateful", claims=["data"], **free))
    world.add(pod("driver", app="spark", annotations=gang(*groups), **free))
    world.add(pod("running", cpu=2, node="node-0"), pod("large", cpu=4, **full))
    world.configure("", **{"event.ringBufferCapacity": "7"})
    return {
        "binding": lambda: world.node_of("plain"),
        "placeholders": lambda: len(world.placeholders(bound=True)) == 2,
        "reservations": lambda: any(each.capacities for each in world.board.reservations),
        "volumes": lambda: world.claim("data")["metadata"].get("annotations"),
        "config": lambda: world.cache.config.service.event_ring_buffer_capacity == 7,
        "conditions": lambda: world.why_pending("large"),
    }


@pytest.mark.parametrize("stalled", ["placeholders", "reservations", "volumes", "config"])
def test_with_one_loop_stalled_the_others_go_on(world, stalled):
    world.stalled.add(stalled)
    done = work_for_every_loop(world)

    world.advance(2 * PATIENCE_SECONDS + 1)
    assert [loop for loop, is_done in done.items() if not is_done()] == [stalled]

    world.add(pod("later", nodeSelector={"pool": "free"}))
    world.settle()
    assert world.node_of("later"), "a loop that is known to have stalled is not waited for again"

    world.stalled.clear()
    world.until(done[stalled], within=1)


def is_about(key, name, world):
    for field in ("head", "owner", "occupant", "lead"):
        key = getattr(key, field, None) or key
    known = world.cache.pods.get(key) if isinstance(key, str) else key
    return getattr(known, "name", "").removeprefix("default/") == name


@pytest.mark.parametrize(
    ("loop", "victim", "effect"),
    [
        ("intake", "plain", "binding"),
        ("scheduling", "plain", "binding"),
        ("binding", "plain", "binding"),
        ("placeholders", "spark", "placeholders"),
        ("placeholder writes", "spark", "placeholders"),
        ("reservations", "large", "reservations"),
        ("volumes", "stateful", "volumes"),
        ("conditions", "large", "conditions"),
    ],
)
def test_a_bug_stays_with_its_key_and_is_tried_again(world, monkeypatch, loop, victim, effect):
    world.expects_faults, world.excused = True, {"I8"}
    controller = world.controller(loop)
    reconcile = controller.reconcile

    def faulty(key, now):
        if is_about(key, victim, world):
            raise RuntimeError("a bug")
        return reconcile(key, now)

    with monkeypatch.context() as patch:
        patch.setattr(controller, "reconcile", faulty)
        done = work_for_every_loop(world)
        world.advance(5)
    assert [name for name, is_done in done.items() if not is_done()] == [effect]
    assert world.board.tally["faults"]

    world.until(done[effect], within=FAULT_RETRY_SECONDS)


def promote_the_second_of_two(world):
    world.configure(queues_yaml(queue("a", max=4)))
    world.add_nodes(1, cpu=2)
    world.add(pod("first", cpu=3, queue="a"), pod("second", cpu=3, queue="a"))
    world.advance(10)
    reasons = [world.condition(name)["reason"] for name in ("first", "second")]
    assert reasons == ["Unschedulable", "OverQuota"]
    world.delete("first")
    world.settle()
    return world.condition("second")["reason"]


def test_a_pod_asks_for_a_node_as_soon_as_the_one_ahead_of_it_is_deleted(world):
    assert promote_the_second_of_two(world) == "Unschedulable"


def test_a_wake_up_that_is_lost_is_lost_on_the_virtual_driver_too(monkeypatch):
    withdrawn = SchedulingController._withdrawn

    def without_waking(self, owner):
        wake, self.work_queue.wake = self.work_queue.wake, lambda: None
        withdrawn(self, owner)
        self.work_queue.wake = wake

    monkeypatch.setattr(SchedulingController, "_withdrawn", without_waking)
    assert promote_the_second_of_two(World()) == "OverQuota"


def test_explaining_leaves_the_state_as_it_was(world):
    apart = {"topologyKey": manifests.HOSTNAME, "labelSelector": {"matchLabels": {"x": "1"}}}
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    world.add(claim("big", "slow"))
    world.add(gang_job("apart", members=4, labels={"x": "1"}, affinity=rule))
    world.add(gang_job("shares", members=3, cpu=6, claims=["big"]))
    work_for_every_loop(world)
    world.advance(10)
    controllers = [world.controller(name) for name in ("scheduling", "reservations", "binding")]
    before = fingerprint(world.board, *controllers)

    pods = [world.cache.pods[uid_of(each)] for each in world.all(kinds.PODS)]
    answers = [explain(world.board, each, world.now) for each in pods]

    assert sum(bool(each["nodes"]) for each in answers) == 8
    assert fingerprint(world.board, *controllers) == before
    world.cache.nodes.free[0, 0] -= 1
    assert fingerprint(world.board, *controllers) != before
