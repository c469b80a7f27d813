"""Large work is not starved, and no reservation locks a node."""

import itertools

import pytest

from tests.support.daemons import add_daemon
from tests.support.manifests import GPU, gang_job, node, pod, pods
from tests.support.queues import queue, queues_yaml, submitted_by


def stream(world, until, *, within, every=1, **fields):
    """Small pods keep coming. Returns the seconds until the condition held."""
    began = world.now
    for _ in range(int(within / every)):
        world.add(pod(f"small-{len(world.pods())}", **{"run_seconds": 10, **fields}))
        if world.advance(every, unless=until):
            return world.now - began
    pytest.fail(f"Starved for {within} s.\n{world.describe()}")


def fill(world, count, **fields):
    """Running pods that end one by one, within 10 s."""
    world.add(*(pod(f"early-{i}", run_seconds=3 + i % 8, **fields) for i in range(count)))
    world.settle()


def reserved_nodes(world):
    return {name for each in world.board.reservations for name in each.capacities}


def test_a_node_sized_pod_gets_its_turn_among_small_ones(world):
    world.add_nodes(2)
    fill(world, 16)
    world.add(pod("large", cpu=8))
    assert stream(world, lambda: world.node_of("large"), within=60, every=0.25) < 11


@pytest.mark.parametrize("small", [{}, {"app": "older-app"}, {"namespace": "another"}])
def test_a_gang_that_needs_the_whole_cluster_starts_when_the_running_pods_end(world, small):
    world.add_nodes(3)
    fill(world, 24, **small)
    world.add(gang_job("all", members=3, cpu=8))
    assert stream(world, lambda: len(world.bound("all")) == 3, within=60, every=0.25, **small) < 11


def test_others_use_what_a_reservation_leaves(world):
    world.add_nodes(1, memory="32Gi", cpu=8)
    world.add(pod("running", cpu=1, memory="20Gi"), pod("large", cpu=1, memory="30Gi"))
    world.advance(5)
    world.add(pod("cpu-only", cpu=4), pod("wants-memory", cpu=1, memory="4Gi"))
    world.advance(5)
    assert world.node_of("cpu-only")
    assert "1 reserved for work ahead in line" in world.why_pending("wants-memory")


def test_the_node_with_the_smallest_shortfall_is_reserved(world):
    world.add_nodes(3)
    world.add(*(pod(f"on-{i}", cpu=cpu, node=f"node-{i}") for i, cpu in enumerate((6, 2, 4))))
    world.add(pod("large", cpu=8))
    world.advance(5)
    assert reserved_nodes(world) == {"node-1"}


@pytest.mark.parametrize(
    "hopeless",
    [
        {"cpu": 9},
        {"cpu": 8},  # the DaemonSet pod never ends
        {"cpu": 6, "nodeSelector": {"no": "such"}},
        {"cpu": 6, "schedulingGates": [{"name": "example.com/wait"}]},
    ],
)
def test_nothing_is_reserved_for_a_pod_that_waiting_cannot_help(world, hopeless):
    world.add_nodes(1)
    add_daemon(world, pod("agent", node="node-0"), "node-0")
    world.add(pod("running", cpu=4))
    world.add(pod("hopeless", **hopeless))
    world.advance(10)
    world.add(pod("small", cpu=3))
    world.settle()
    assert world.node_of("small")


def blocked_by_a_reservation(world):
    world.add_nodes(1)
    world.add(pod("forever", cpu=2), pod("large", cpu=8))
    world.advance(10)
    world.add(pod("small", run_seconds=1))
    world.settle()
    assert not world.node_of("small")


def test_a_reservation_without_progress_expires_rests_and_comes_back(world):
    blocked_by_a_reservation(world)
    assert world.until(lambda: world.node_of("small")) == pytest.approx(300, abs=1)
    assert world.events("large", action="ReservationExpired")
    assert world.until(lambda: world.board.reservations) == pytest.approx(590, abs=15)
    world.add(pod("next", annotations=submitted_by("ana")))
    assert world.until(lambda: world.node_of("next")) == pytest.approx(600, abs=1)


@pytest.mark.parametrize("change_leader", ["restart", "fail_over"])
def test_a_new_leader_keeps_the_room_and_the_deadline(world, change_leader):
    blocked_by_a_reservation(world)
    world.advance(200)
    getattr(world, change_leader)()
    assert world.until(lambda: world.node_of("small")) == pytest.approx(100, abs=1)


def test_progress_pushes_the_deadline_back(world):
    world.add_nodes(1)
    world.add(
        *(pod(f"slow-{i}", cpu=2, run_seconds=200 * i) for i in (1, 2, 3)), pod("large", cpu=8)
    )
    world.advance(10)
    world.add(pod("small"))
    assert world.until(lambda: world.node_of("large")) == pytest.approx(590, abs=1)
    assert not world.node_of("small")


@pytest.mark.parametrize("release", ["delete", "place elsewhere"])
def test_a_reservation_ends_at_once_with_its_need(world, release):
    blocked_by_a_reservation(world)
    if release == "delete":
        world.delete("large")
    else:
        world.add_nodes(1)
    world.settle()
    assert world.node_of("small") == "node-0"


def test_a_reservation_ends_when_its_owner_loses_its_quota(world):
    world.configure(queues_yaml(queue("a"), queue("b")))
    world.add_nodes(1)
    world.add(pod("forever", cpu=2, queue="b"), pod("large", cpu=8, queue="a"))
    world.advance(10)
    world.add(pod("small", queue="b"))
    world.advance(10)
    assert not world.node_of("small")
    world.configure(queues_yaml(queue("a", max=4), queue("b")))
    world.settle()
    assert world.node_of("small")


def test_higher_priority_and_daemon_pods_go_ahead_of_a_reservation(world):
    blocked_by_a_reservation(world)
    world.add(pod("urgent", priority=5))
    agent = add_daemon(world, pod("agent", cpu="100m"), "node-0")
    world.settle()
    assert world.node_of("urgent")
    assert world.node_of(agent)


@pytest.mark.parametrize(("share", "reserved"), [(0, 1), (0.25, 2), (1, 6)])
def test_only_the_first_in_line_may_pass_the_share_that_can_be_reserved(world, share, reserved):
    world.tuning = world.tuning.model_copy(update={"reservation_max_share": share})
    world.restart()
    for name in world.add_nodes(8):
        world.add(pod(f"on-{name}", cpu=2, node=name))
    world.add(*(pod(f"large-{i}", cpu=f"{7990 + i}m") for i in range(6)))
    world.advance(10)
    assert len(reserved_nodes(world)) == reserved


def test_two_large_gangs_take_turns_without_a_timeout(world):
    world.add_nodes(2, cpu=32, gpus=8)
    world.add(*(pod(f"busy-{i}", gpus=1, run_seconds=5 + i) for i in range(16)))
    world.settle()
    world.add(*(gang_job(name, members=12, gpus=1, run_seconds=10) for name in ("one", "two")))
    assert world.until(lambda: len(world.bound("one")) == 12) < 17
    assert not world.bound("two")
    assert world.until(lambda: len(world.bound("two")) == 12) < 11


def test_a_gang_too_big_for_the_cluster_leaves_the_old_nodes_alone(world):
    world.add_nodes(2)
    world.advance(5)
    world.add(gang_job("big", members=3, cpu=8))
    world.advance(10)
    world.add(pod("small"))
    world.settle()
    assert world.node_of("small")


def test_a_gang_keeps_the_nodes_bought_for_it_while_their_gpus_register(world):
    world.add(gang_job("train", members=3, cpu=8, gpus=8))
    world.advance(10)
    names = itertools.count()
    for index in range(3):
        world.add(*(pod(f"small-{next(names)}") for _ in range(4)), node(f"new-{index}"))
        world.advance(30)
        world.patch(world.node(f"new-{index}"), {"status": {"allocatable": {GPU: "8"}}})
        world.advance(30)
    assert len(world.bound("train")) == len(world.bound()) == 3


def test_a_new_node_that_never_gets_gpus_is_let_go(world):
    world.add(gang_job("train", members=2, cpu=8, gpus=8))
    world.advance(10)
    world.add(node("plain"), *pods("small", 1))
    assert world.until(lambda: world.node_of("small-0")) == pytest.approx(120, abs=1)


def test_the_first_in_line_gathers_quota_as_it_frees(world):
    world.configure(queues_yaml(queue("team", queue("a"), queue("b"), max=8)))
    world.add_nodes(4)
    fill(world, 8, queue="root.team.a")
    world.add(gang_job("six", members=6, queue="root.team.b"))
    waited = stream(world, lambda: world.bound("six"), within=60, every=0.25, queue="root.team.a")
    assert waited < 11


def test_a_reservation_turns_firm_though_the_refused_pod_would_rather_have_a_firm_ones_room(world):
    """Or it would be tried again, with all like it, at every ending."""
    world.tuning = world.tuning.model_copy(update={"reservation_max_share": 1})
    world.restart()
    world.configure(queues_yaml(queue("a"), queue("b"), queue("c")))
    world.add_nodes(2)
    world.add(pod("on-0", cpu=4, node="node-0"), pod("on-1", cpu=6, node="node-1"))
    world.add(pod("first", cpu=8, queue="a"), pod("second", cpu=8, queue="b"))
    world.advance(5)
    world.add(pod("fits-on-0", cpu=3, queue="c"))
    world.settle()
    assert [each.firm for each in world.board.reservations] == [True, False]
    world.add(pod("fits-on-both", cpu=1, queue="c"))
    world.settle()
    assert not world.node_of("fits-on-both")
    assert [each.firm for each in world.board.reservations] == [True, True]
