"""Who may preempt whom."""

import pytest

from reconciler.scheduler.preemption.explain import why_not
from tests.support.daemons import add_daemon
from tests.support.manifests import manifest, pod, pods
from tests.support.queues import queue, queues_yaml, submitted_by
from tests.support.victims import evicted

OPT_OUT = {"yunikorn.apache.org/allow-preemption": "false"}


def contest(world, *tree, borrower=None, asker=None, **partition):
    """Queue a fills the one node, and then a pod of queue b waits for two minutes."""
    world.configure(queues_yaml(*tree, **partition))
    world.add_nodes(1, cpu=4)
    world.add(*pods("a", 4, **{"queue": "root.a", **(borrower or {})}))
    world.settle()
    world.add(pod("b", **{"queue": "root.b", **(asker or {})}))
    world.advance(120)
    return bool(world.node_of("b"))


def explanation(world, name="b"):
    ask = world.board.backlog.asks[world.pod(name)["metadata"]["uid"]]
    return why_not(world.board, ask, world.now)


def test_a_queue_under_its_guarantee_takes_back_the_newest_pod_after_the_delay(world):
    world.configure(queues_yaml(queue("a"), queue("b", guaranteed=2)))
    world.add_nodes(1, cpu=4)
    world.add(*pods("a", 4, queue="a", stop_seconds=0))
    world.settle()
    world.add(pod("b", queue="b"))
    world.advance(10)
    assert explanation(world) == "its queue's preemption.delay has 20 s left"
    assert world.until(lambda: world.node_of("b")) == pytest.approx(20, abs=1)
    assert evicted(world) == ["a-3"]
    (reported,) = world.events("a-3", reason="Preempted")
    assert reported["note"] == (
        "Preempted from queue root.a for pod default/b in queue root.b, "
        "which is under its guarantee. It is not requeued: nothing makes its pod again"
    )
    assert "default/a-3" in world.events("b", reason="Preempting")[0]["note"]


@pytest.mark.parametrize(
    ("a", "b", "asker", "why"),
    [
        ({}, {"guaranteed": None}, {}, "guaranteed none of the resources"),
        ({}, {}, {"cpu": 3}, "would pass its guarantee of 2 cpu"),
        ({}, {}, {"preemptionPolicy": "Never"}, "preemptionPolicy is Never"),
        ({"guaranteed": 4}, {}, {}, "protected by their queue's guarantee"),
        ({"guaranteed": 3}, {}, {"cpu": 2}, "protected by their queue's guarantee"),
        ({"properties": {"preemption.policy": "disabled"}}, {}, {}, "policy: disabled (root.a)"),
        ({}, {"properties": {"preemption.policy": "fence"}}, {}, "preemption fence"),
        ({"properties": {"priority.offset": "1"}}, {}, {"priority": 9}, "priority.offset (root.a)"),
        ({"properties": {"preemption.min-runtime": "1h"}}, {}, {}, "min-runtime (root.a)"),
        (
            {},
            {"limits": [{"users": ["u1"], "maxresources": {"vcore": 1}}]},
            {"cpu": 2, "annotations": submitted_by("u1")},
            "the limit of user u1",
        ),
    ],
)
def test_nobody_is_evicted_against_the_policy_and_explain_names_it(world, a, b, asker, why):
    assert not contest(world, queue("a", **a), queue("b", **{"guaranteed": 2, **b}), asker=asker)
    assert not evicted(world)
    assert why in explanation(world)


def test_preemption_can_be_switched_off_or_paused(world):
    tree = queue("a"), queue("b", guaranteed=2)
    assert not contest(world, *tree, preemption={"enabled": False})
    world.configure(queues_yaml(*tree), **{"reconciler.pausePreemption": "true"})
    world.advance(120)
    assert "paused" in explanation(world)
    world.configure(queues_yaml(*tree))
    world.until(lambda: world.node_of("b"), within=5)


@pytest.mark.parametrize(("policy", "reclaims"), [("fence", True), ("default", False)])
def test_a_priority_fence_hides_the_offsets_below_it(world, policy, reclaims):
    leaf = queue("a", properties={"priority.offset": "5"})
    team = queue("team", leaf, properties={"priority.policy": policy})
    borrower = {"queue": "root.team.a"}
    assert contest(world, team, queue("b", guaranteed=2), borrower=borrower) == reclaims


def test_a_victim_may_go_once_it_has_had_its_minimum_run_time(world):
    patient = queue("a", properties={"preemption.min-runtime": "10m"})
    assert not contest(world, patient, queue("b", guaranteed=2))
    assert world.until(lambda: world.node_of("b")) == pytest.approx(480, abs=8)


def test_a_full_parent_is_a_fence_and_its_quota_is_reclaimed_although_nodes_are_free(world):
    team = queue("team", queue("a"), queue("b", guaranteed=2), max=4)
    world.configure(queues_yaml(team, queue("outside")))
    world.add_nodes(2)
    world.add(*pods("a", 4, queue="root.team.a"))
    world.add(*pods("outside", 4, queue="outside"))
    world.settle()
    world.add(pod("b", cpu=2, queue="root.team.b"))
    world.until(lambda: world.node_of("b"))
    assert sorted(evicted(world)) == ["a-2", "a-3"]


@pytest.mark.parametrize("where", ["pod", "class"])
def test_a_pod_that_opts_out_goes_last(world, where):
    world.configure(queues_yaml(queue("a"), queue("b", guaranteed=2)))
    world.add_nodes(1, cpu=2)
    world.add(
        manifest("scheduling.k8s.io/v1", "PriorityClass", "shy", annotations=OPT_OUT, value=0)
    )
    marks = {"annotations": OPT_OUT} if where == "pod" else {"priorityClassName": "shy"}
    world.add(pod("older", queue="a"), pod("newer", queue="a", **marks))
    world.settle()
    for name in ("first", "second"):
        world.add(pod(name, queue="b"))
        world.advance(60)
    assert evicted(world) == ["older", "newer"]


@pytest.mark.parametrize(("within", "victims"), [("disabled", []), ("enabled", ["low"])])
def test_priority_preempts_inside_a_leaf_only_if_the_queue_opts_in(world, within, victims):
    world.configure(queues_yaml(queue("a", properties={"preemption.within-queue": within})))
    world.add_nodes(1, cpu=2)
    world.add(pod("low", queue="a"), pod("equal", queue="a", priority=5))
    world.settle()
    world.add(*pods("high", 2, queue="a", priority=5))
    world.advance(120)
    assert evicted(world) == victims


def test_a_daemon_pod_makes_room_on_its_node_whatever_the_guarantees(world):
    world.configure(queues_yaml(queue("a", guaranteed=8), queue("system")))
    world.add_nodes(2, cpu=2)
    world.add(*(pod(f"a-{i}", queue="a", node=f"node-{i % 2}") for i in range(4)))
    agent = add_daemon(world, pod("agent", cpu="100m", queue="system"), "node-0")
    assert world.until(lambda: world.node_of(agent)) < 3
    assert evicted(world) == ["a-2"]


@pytest.mark.parametrize(("enabled", "victims"), [(False, 0), (True, 2)])
def test_a_lowered_max_is_enforced_after_its_delay_and_never_overshot(world, enabled, victims):
    def configure(most):
        delay = {"quota.preemption.delay": "60s"}
        switch = {"quotapreemptionenabled": enabled}
        world.configure(queues_yaml(queue("a", max=most, properties=delay), preemption=switch))

    configure(8)
    world.add_nodes(1)
    world.add(*pods("a", 4, cpu=2, queue="a", stop_seconds=20))
    world.settle()
    configure(3)
    world.advance(55)
    assert not evicted(world)
    world.advance(120)
    assert len(evicted(world)) == victims
