"""A disruption budget delays a reclaim, and forbids anything else."""

import pytest

from reconciler.controllers.preemption.evictions import Eviction, Step
from reconciler.kube.errors import Refused
from reconciler.scheduler.preemption.explain import why_not
from tests.support.daemons import add_daemon
from tests.support.manifests import GPU, gang_job, pod, pods
from tests.support.queues import budget, queue, queues_yaml
from tests.support.victims import evicted
from tests.support.world import BY_A_BUDGET, Fate

KEPT = {"kept": "yes"}
DUE = pytest.approx(30 + 1800, abs=10)


def guard(name="guard"):
    return budget(name, KEPT, minAvailable=1000)


def refuse_as_the_eviction_api_does(write):
    offered = isinstance(write, Eviction) and write.step in (Step.DRY_RUN, Step.EVICT)
    return BY_A_BUDGET if offered and "kept" in write.pod.labels else Fate()


def lend(world, *work, nodes=1, **properties):
    owed = queue("owed", guaranteed={GPU: 8 * nodes})
    world.configure(queues_yaml(owed, queue("b", properties=properties)))
    world.add_nodes(nodes, gpus=8)
    world.add(*work)
    world.fate = refuse_as_the_eviction_api_does
    world.advance(5)


def borrower(name="kept", **fields):
    return pod(name, **{"gpus": 8, "queue": "b", "labels": KEPT, **fields})


def reclaim(world, name="owed"):
    world.add(pod(name, gpus=8, queue="owed"))
    return world.until(lambda: world.node_of(name))


@pytest.mark.parametrize("budgets", [1, 2])
def test_a_budget_delays_a_reclaim_by_the_patience_with_a_warning_at_the_start(world, budgets):
    lend(world, borrower(), *(guard(f"g{n}") for n in range(budgets)))
    began = world.now
    world.add(pod("owed", gpus=8, queue="owed"))
    world.advance(60)
    (ask,) = world.board.backlog.asks.values()
    assert "delay the eviction of 1 pod(s) until" in why_not(world.board, ask, world.now)
    assert 60 + world.until(lambda: world.node_of("owed")) == DUE
    (warning,) = world.events("kept", reason="PreemptionPending", type="Warning")
    assert warning["at"] - began == pytest.approx(30, abs=2)
    assert "in spite of a disruption budget" in world.events("kept", reason="Preempted")[0]["note"]
    assert evicted(world) == ["kept"]


def test_a_guarded_gang_goes_whole(world):
    lend(world, gang_job("g", 2, gpus=8, queue="b", labels=KEPT), guard(), nodes=2)
    assert reclaim(world) == DUE
    assert len(evicted(world)) == 2


@pytest.mark.parametrize("change", ["restart", "fail_over"])
def test_the_patience_outlasts_leaders_pods_and_budgets(world, change):
    lend(world, borrower("kept-0"), guard("g0"))
    began = world.now
    world.add(pod("owed", gpus=8, queue="owed"))
    for n in range(3):
        world.advance(500)
        world.delete(f"kept-{n}", guard(f"g{n}"))
        world.add(borrower(f"kept-{n + 1}", node="node-0"), guard(f"g{n + 1}"))
        getattr(world, change)(after=20)
    world.until(lambda: world.node_of("owed"))
    assert world.now - began == DUE


def test_a_budget_that_only_the_eviction_api_sees_is_waited_out_too(world):
    lend(world, borrower())
    assert reclaim(world) == DUE
    assert world.events("kept", reason="PreemptionPending")


def test_all_that_waits_shares_one_patience_and_a_later_reclaim_has_its_own(world):
    lend(world, *(borrower(f"kept-{n}") for n in range(3)), guard(), nodes=3)
    world.add(*pods("early", 2, gpus=8, queue="owed"))
    assert world.until(lambda: world.node_of("early-0") and world.node_of("early-1")) == DUE
    assert reclaim(world, "late") == DUE


def test_waiting_for_another_reason_uses_no_patience_up(world):
    lend(world, borrower("kept-0"), borrower("kept-1"), guard(), nodes=2)
    world.configure(queues_yaml(queue("owed", guaranteed={GPU: 8}), queue("b")))
    assert reclaim(world, "first") == DUE
    world.add(pod("second", gpus=8, queue="owed"))
    world.advance(7200)
    world.configure(queues_yaml(queue("owed", guaranteed={GPU: 16}), queue("b")))
    assert world.until(lambda: world.node_of("second")) == pytest.approx(1800, abs=10)


def test_victims_without_a_budget_go_at_once_however_many_have_one(world):
    free = pod("free", gpus=8, queue="b", priority=9)
    lend(world, free, *(borrower(f"kept-{n}") for n in range(140)), guard(), nodes=141)
    assert reclaim(world) < 35
    assert evicted(world) == ["free"]


@pytest.mark.parametrize(
    ("properties", "asker"),
    [
        ({"preemption.budget-patience": "never"}, pod("asker", gpus=8, queue="owed")),
        ({"preemption.within-queue": "enabled"}, pod("asker", gpus=8, queue="b", priority=9)),
        ({}, None),
    ],
    ids=["never", "within a queue", "DaemonSet"],
)
def test_otherwise_a_budget_holds_without_end(world, properties, asker):
    lend(world, borrower(), guard(), **properties)
    if asker:
        world.add(asker)
    else:
        add_daemon(world, pod("asker", gpus=8, queue="owed"), "node-0")
    world.advance(4 * 3600)
    assert not evicted(world)
    assert not world.events(reason="PreemptionPending")


def test_a_busy_servers_refusals_are_not_taken_for_a_budget(world):
    lend(world, borrower(labels={}))
    busy = Refused(429, "TooManyRequests", "Too many requests, please try again later.", 1)
    world.fate = lambda write: Fate(None, busy) if isinstance(write, Eviction) else Fate()
    world.add(pod("owed", gpus=8, queue="owed"))
    world.advance(2 * 1800)
    assert not world.events(reason="PreemptionPending")

    world.fate = lambda write: Fate()
    world.until(lambda: world.node_of("owed"))
    assert "budget" not in world.events("kept", reason="Preempted")[0]["note"]
