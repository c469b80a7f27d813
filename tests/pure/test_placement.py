"""Single pods: their order, their nodes, and what they are told."""

from collections import Counter

import pytest

from reconciler.controllers.writes import PatchPod
from reconciler.model.selectors import matches, parse_selector_text
from tests.support.daemons import add_daemon
from tests.support.manifests import node, pod, pods, taint


def nodes_used(world):
    return Counter(world.node_of(each) for each in world.bound())


def test_priority_comes_first_and_then_age(world):
    world.add(pod("old"), pod("young"), pod("urgent", priority=10))
    order = []
    for _ in range(3):
        world.add_nodes(1, cpu=1)
        world.settle()
        order += [
            p["metadata"]["name"] for p in world.bound() if p["metadata"]["name"] not in order
        ]
    assert order == ["urgent", "old", "young"]


def test_pods_are_spread_by_default(world):
    world.add_nodes(4)
    world.add(*pods("p", 8))
    world.settle()
    assert set(nodes_used(world).values()) == {2}


@pytest.mark.tuning(node_scoring="pack")
def test_packing_fills_one_node_first(world):
    world.add_nodes(4)
    world.add(*pods("p", 8))
    world.settle()
    assert list(nodes_used(world).values()) == [8]


@pytest.mark.parametrize(("scoring", "expected"), [("spread", "cpu-busy"), ("pack", "gpu-busy")])
def test_gpus_count_in_a_nodes_load(world, scoring, expected):
    world.tuning = world.tuning.model_copy(update={"node_scoring": scoring})
    world.restart()
    world.add(node("gpu-busy", gpus=8), node("cpu-busy", gpus=8))
    world.add(pod("a", cpu=1, gpus=6, node="gpu-busy"), pod("b", cpu=3, node="cpu-busy"))
    world.add(pod("new", gpus=1))
    world.settle()
    assert world.node_of("new") == expected


def test_a_pod_without_gpus_keeps_off_gpu_nodes_while_it_can(world):
    world.add(node("gpu", gpus=8), node("plain", cpu=2))
    world.add(*pods("p", 3))
    world.settle()
    assert nodes_used(world) == {"plain": 2, "gpu": 1}


def test_a_pod_goes_where_it_leaves_no_gpu_without_cpu(world):
    world.add(node("lean", cpu=16, gpus=2), node("rich", cpu=96, gpus=2))
    world.add(pod("old", cpu=1, gpus=1, node="rich"), pod("hungry", cpu=16, gpus=1))
    world.settle()
    assert world.node_of("hungry") == "rich"


def test_a_pod_does_not_take_the_last_cpu_from_beside_a_free_gpu(world):
    world.add(*(node(name, cpu=32, gpus=8) for name in ("fuller", "emptier")))
    world.add(pod("a", cpu=28, gpus=6, node="fuller"), pod("b", cpu=20, gpus=2, node="emptier"))
    world.add(pod("new", cpu=4, gpus=1))
    world.settle()
    assert world.node_of("new") == "emptier"


@pytest.mark.parametrize("wanted", ["a100", "t4"])
def test_a_gpu_model_is_left_to_the_pods_that_require_it(world, wanted):
    world.add(*(node(model, gpus=1, labels={"model": model}) for model in ("a100", "t4")))
    world.add(pod("any", gpus=1), pod("choosy", gpus=1, nodeSelector={"model": wanted}))
    world.settle()
    assert world.node_of("choosy") == wanted
    assert not world.cache.accelerators_selected


@pytest.mark.parametrize(("large", "used"), [(0, [2, 2]), (1, [4])])
@pytest.mark.tuning(node_scoring="spread")
def test_small_pods_leave_a_node_whole_only_while_a_large_one_waits(world, large, used):
    world.add_nodes(2, cpu=16, gpus=8)
    world.add(*pods("small", 4, gpus=1, app="small"), *pods("large", large, gpus=8))
    world.settle()
    assert list(Counter(map(world.node_of, world.pods("small"))).values()) == used
    assert len(world.bound()) == 4 + large
    assert world.cache.accelerators_wanted == {}


def test_a_waiting_pod_is_told_how_many_nodes_each_rule_excludes(world):
    disk = {"disk": "ssd"}
    world.add(
        node("wrong-label"),
        node("cordoned", labels=disk, unschedulable=True),
        node("tainted", labels=disk, taints=[taint("dedicated")]),
        node("small", labels=disk, cpu=2),
    )
    world.add(pod("p", cpu=4, nodeSelector=disk))
    world.settle()
    assert world.why_pending("p") == (
        "No node fits (Insufficient cpu): 0/4 nodes fit (1 node selector or affinity, 1 cordoned, "
        "1 untolerated taint, 1 Insufficient cpu); it asks for 4 of cpu, and the most free on one "
        "node is 2"
    )


def test_a_terminating_pod_keeps_its_room_until_it_is_gone(world):
    world.add_nodes(1)
    world.add(pod("old", cpu=8, node="node-0"))
    world.settle()
    world.delete("old", stop_seconds=20)
    world.add(pod("new", cpu=8))
    assert world.until(lambda: world.node_of("new")) == pytest.approx(20, abs=0.1)


def test_room_is_left_for_another_schedulers_daemon_pod(world):
    world.add_nodes(1)
    add_daemon(world, pod("agent", cpu=1, schedulerName="default-scheduler"), "node-0")
    world.add(pod("whole", cpu=8), pod("rest", cpu=7))
    world.advance(10)
    assert [world.node_of("whole"), world.node_of("rest")] == [None, "node-0"]


def test_a_daemon_pod_that_can_never_fit_locks_no_node(world):
    world.add_nodes(1)
    add_daemon(world, pod("agent", cpu=100, schedulerName="default-scheduler"), "node-0")
    world.add(pod("p", cpu=8))
    world.settle()
    assert world.node_of("p") == "node-0"


def test_an_absurd_request_overflows_nothing(world):
    world.add_nodes(1)
    world.add(pod("absurd", memory="8Ei", cpu="9e15"), pod("p"))
    world.advance(10)
    assert [world.node_of("absurd"), world.node_of("p")] == [None, "node-0"]


def test_pods_that_fit_nowhere_cost_nothing_while_others_come_and_go(world):
    world.add_nodes(2)
    world.add(*pods("huge", 500, cpu=100))
    world.advance(10)
    tries = world.board.tally["tries"]
    for index in range(20):
        world.add(pod(f"small-{index}", run_seconds=1))
        world.advance(2)
    assert world.board.tally["tries"] - tries == 20


def test_conditions_are_not_rewritten_when_only_the_node_count_changes(world):
    world.add_nodes(2)
    world.add(*pods("huge", 8000, cpu=100))
    world.advance(10)
    for _ in range(5):
        world.add_nodes(1, taints=[taint("other-team")])
        world.advance(10)
    world.restart()
    world.advance(10)
    assert sum(isinstance(write, PatchPod) for write in world.writes) == 8000


def test_an_idle_scheduler_wakes_only_to_store_the_accounts_and_to_cast_the_net(world):
    world.stalled.add("accounts")
    world.add_nodes(1)
    world.add(pod("runs", cpu=8), *pods("waits", 3, cpu=8), pod("huge", cpu=99))
    world.advance(150)  # the jobs' stories are stored by then
    tries, writes = world.board.tally["tries"], len(world.writes)
    assert world.next_deadline - world.now == pytest.approx(150, abs=3)

    world.advance(151)
    assert (world.board.tally["tries"], len(world.writes)) == (tries, writes)


@pytest.mark.tuning(node_selector="pool in (a, b),!spot")
def test_an_instance_uses_only_the_nodes_of_its_pool(world):
    world.add(node("other"), node("spot", labels={"pool": "a", "spot": "yes"}))
    world.add(pod("p"))
    world.settle()
    assert "0/0 nodes" in world.why_pending("p")
    world.patch(world.node("other"), {"metadata": {"labels": {"pool": "b"}}})
    world.settle()
    assert world.node_of("p") == "other"


@pytest.mark.parametrize(
    ("text", "matched"),
    [("", True), ("a=1", True), ("a == 1, b", False), ("a!=1", False), ("a notin (2,3),!b", True)],
)
def test_selectors_read_as_kubectl_reads_them(text, matched):
    assert matches(parse_selector_text(text), {"a": "1"}) is matched


@pytest.mark.parametrize("text", ["a=1,", "a: b", "!a=1", "a in b", "a=b c"])
def test_a_malformed_selector_is_refused(text):
    with pytest.raises(ValueError, match="is not a rule such as"):
        parse_selector_text(text)
