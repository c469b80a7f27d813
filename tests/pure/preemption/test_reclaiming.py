"""A guarantee can be reclaimed, whatever else the lender uses and as far as the API allows."""

import pytest

from reconciler.controllers.preemption.evictions import Eviction
from reconciler.kube.errors import Refused
from tests.support.manifests import GPU, pod, pods
from tests.support.queues import budget, queue, queues_yaml
from tests.support.victims import evicted
from tests.support.world import Fate


@pytest.mark.parametrize(("node_cpus", "victims"), [(32, 1), (8, 0)])
def test_only_what_the_asker_lacks_protects_a_lender(world, node_cpus, victims):
    lender, asker = queue("a", guaranteed={"vcore": 8, GPU: 2}), queue("b", guaranteed={GPU: 2})
    world.configure(queues_yaml(lender, asker))
    world.add_nodes(1, cpu=node_cpus, gpus=4)
    world.add(*pods("a", 4, cpu=2, gpus=1, queue="a"))
    world.settle()
    world.add(pod("b", gpus=1, queue="b"))
    world.advance(60)
    assert len(evicted(world)) == victims == len(world.bound()) - 3 - (not victims)


def test_two_queues_do_not_fight_over_what_neither_is_guaranteed(world):
    world.configure(queues_yaml(queue("a", guaranteed=8), queue("b", guaranteed=8)))
    world.add_nodes(1, cpu=32, gpus=1)
    world.add(pod("a", gpus=1, queue="a"))
    world.settle()
    world.add(pod("b", gpus=1, queue="b"))
    world.advance(60)
    assert not evicted(world)


def borrow_three(world, **fields):
    world.configure(queues_yaml(queue("a"), queue("b", guaranteed=1)))
    world.add_nodes(1, cpu=3)
    world.add(*pods("a", 3, queue="a", **fields))
    world.settle()


@pytest.mark.parametrize(
    ("policy", "healthy", "victims"),
    [("AlwaysAllow", 1, ["a-0"]), ("IfHealthyBudget", 2, ["a-0"]), ("IfHealthyBudget", 1, [])],
)
def test_an_unready_pod_costs_its_budget_what_the_eviction_api_says(
    world, policy, healthy, victims
):
    borrow_three(world, labels={"app": "web"})
    for name in ("a-0", "a-1", "a-2"):
        ready = {"type": "Ready", "status": str(name != "a-0")}
        world.patch(name, {"status": {"conditions": [ready]}})
    status = {"currentHealthy": healthy, "desiredHealthy": 2, "disruptionsAllowed": 0}
    guard = budget("web", {"app": "web"}, minAvailable=2, unhealthyPodEvictionPolicy=policy)
    world.add(guard | {"status": status}, pod("b", queue="b"))
    world.advance(60)
    assert evicted(world) == victims


@pytest.mark.parametrize("still_wanted", [True, False])
def test_a_throttled_eviction_is_sent_again_only_if_its_plan_stands(world, still_wanted):
    borrow_three(world)
    throttled = Fate(None, Refused(429, "TooManyRequests", "slow down", retry_after=3))
    world.fate = lambda write: throttled if isinstance(write, Eviction) else Fate()
    world.add(pod("b", queue="b"))
    world.until(lambda: world.spoilt_writes)
    world.fate = lambda write: Fate()
    if not still_wanted:
        world.delete("b")

    world.advance(2.9)
    assert not evicted(world)
    world.advance(1)
    assert evicted(world) == ["a-2"] * still_wanted


def test_a_fruitless_search_is_made_again_when_a_node_changes(world):
    world.configure(queues_yaml(queue("lender"), queue("owed", guaranteed=2)))
    (name,) = world.add_nodes(1, cpu=2)
    world.add(*pods("lender", 2, queue="lender"))
    world.settle()
    world.patch(world.node(name), {"spec": {"unschedulable": True}})
    world.add(pod("owed", queue="owed"))
    world.advance(60)
    assert not evicted(world)

    world.patch(world.node(name), {"spec": {"unschedulable": False}})
    assert world.until(lambda: world.node_of("owed")) < 60
