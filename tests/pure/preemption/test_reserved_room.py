"""Preemption beside reservations: no promise is broken, and nobody is evicted in vain."""

import pytest

from reconciler.scheduler.preemption.budgets import guarded
from tests.support.manifests import GPU, gang, gang_job, pod, pods, task_group
from tests.support.queues import budget, queue, queues_yaml
from tests.support.victims import evicted

OPPORTUNISTIC = {"gang-reconciler/opportunistic": "true"}


def limited(seconds):
    return {"activeDeadlineSeconds": seconds, "terminationGracePeriodSeconds": 0}


@pytest.mark.parametrize(
    "leaf",
    [{"properties": {"preemption.within-queue": "enabled"}}, {"guaranteed": {GPU: 24}}],
    ids=["within-queue", "guarantee"],
)
def test_work_that_needs_no_victim_takes_no_promised_room(world, leaf):
    world.configure(queues_yaml(queue("default", **leaf)))
    world.add_nodes(3, gpus=8)
    world.add(pod("a", gpus=8, **limited(1000)), *pods("b", 2, gpus=8, **limited(100)))
    world.advance(5)
    world.add(gang_job("large", 3, gpus=8))
    world.advance(20)
    world.note_promises()
    world.add(pod("short", gpus=8, **limited(300)), pod("long", gpus=8, **limited(72_000)))
    assert world.until(lambda: world.bound("large")) < 985
    assert world.node_of("short")


@pytest.mark.parametrize("how", ["loses its annotation", "is joined by a plain pod"])
def test_an_opportunistic_pod_stays_one(world, how):
    world.add_nodes(2, gpus=8)
    world.add(pod("run", gpus=8, **limited(1000)))
    world.advance(5)
    world.add(gang_job("large", 2, gpus=8))
    world.advance(20)
    marks = OPPORTUNISTIC | (gang(task_group("w", 1, gpus=1)) if "joined" in how else {})
    world.add(pod("borrower", app="o", gpus=1, annotations=marks))
    world.until(lambda: world.node_of("borrower"), within=20)
    if "joined" in how:
        world.add(pod("plain", app="o"))
    else:
        world.patch("borrower", {"metadata": {"annotations": dict.fromkeys(OPPORTUNISTIC)}})
    assert world.until(lambda: world.bound("large")) < 985
    assert evicted(world) == ["borrower"]


def test_a_borrower_of_quota_stays_until_the_holder_has_its_node_too(world):
    world.configure(queues_yaml(queue("a", max={GPU: 8}), queue("b")))
    world.add_nodes(1, gpus=8)
    world.add(pod("long", gpus=4, queue="b", **limited(1000)))
    world.advance(10)
    world.add(pod("holder", gpus=8, queue="a"))
    world.advance(10)
    world.add(pod("borrower", gpus=1, queue="a", annotations=OPPORTUNISTIC))
    world.advance(900)
    assert world.node_of("borrower")
    assert not evicted(world)
    assert world.until(lambda: world.node_of("holder")) < 120


def test_no_borrower_goes_while_a_budget_keeps_another_in_the_way(world):
    world.add_nodes(2, gpus=8)
    world.add(pod("run", gpus=8, run_seconds=200))
    world.advance(5)
    world.add(gang_job("large", 2, gpus=8))
    world.advance(20)
    world.add(*(pod(n, gpus=1, labels={n: "yes"}, annotations=OPPORTUNISTIC) for n in ("a", "b")))
    world.until(lambda: world.node_of("a") and world.node_of("b"), within=20)
    world.add(budget("guard", {"a": "yes"}, minAvailable=1))
    world.advance(400)
    assert not evicted(world)
    uids = [world.pod(name)["metadata"]["uid"] for name in ("a", "b")]
    assert guarded(world.cache, uids) == uids[:1]
