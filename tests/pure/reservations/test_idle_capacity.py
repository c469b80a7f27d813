"""Capacity is not kept idle for long on guesses, for a distant start, or for nodes to come."""

from itertools import count

import pytest

from reconciler.controllers.reservations.clock import ReservationClock
from reconciler.controllers.scheduling.waking import Waker
from reconciler.model.tuning import Tuning
from tests.pure.reservations.helpers import DAY, HOUR, OPPORTUNISTIC, WHOLE, limited, reported
from tests.support.manifests import job, pod
from tests.support.queues import budget, queue, queues_yaml, submitted_by
from tests.support.world import World


def behind_a_notebook(world, gangs=1, **notebook):
    world.configure(queues_yaml(queue("lab"), queue("other")))
    world.add_nodes(4, gpus=8)
    world.add(pod("notebook", gpus=1, queue="lab", **notebook))
    world.advance(HOUR)
    world.add(*(job(f"all-{n}", 4, gpus=8, queue="lab", annotations=WHOLE) for n in range(gangs)))
    world.advance(20)


@pytest.mark.parametrize(("gangs", "takeovers"), [(1, False), (3, False), (1, True)])
def test_a_gang_behind_a_pod_that_never_ends_costs_others_a_quarter_of_the_time(
    world, gangs, takeovers
):
    behind_a_notebook(world, gangs)
    kept_waiting, probes, names = 0, 144, count()
    for beat in range(probes):
        name = f"probe-{next(names)}"
        world.add(pod(name, gpus=1, queue="other", annotations=submitted_by(name)))
        world.advance(1)
        kept_waiting += not world.node_of(name)
        world.delete(name)
        world.advance(599)
        if takeovers and beat % 7 == 0:
            world.restart()

    assert 0.1 < kept_waiting / probes <= 0.28
    (*_, event) = world.events("all-0-0", action="ReservationExpired")
    assert "In its way, with no time limit: pod notebook" in event["note"]


def test_a_gang_that_needs_the_whole_cluster_gets_it_though_nothing_has_a_limit(world):
    world.add_nodes(2, gpus=2)
    world.add(*(pod(f"early-{n}", gpus=1, run_seconds=1800 * (n + 1)) for n in range(4)))
    world.advance(700)
    world.add(job("all", 2, gpus=2, annotations=WHOLE))
    for beat in range(48):
        world.add(pod(f"small-{beat}", gpus=1, run_seconds=2 * HOUR + 600 * (beat % 3)))
        if world.advance(1800, unless=lambda: world.bound("all")):
            break
    assert world.bound("all")


def test_nothing_is_reserved_until_the_start_is_within_the_horizon(world):
    behind_a_notebook(world, **limited(8 * DAY))
    world.add(pod("meanwhile", gpus=1, queue="other", run_seconds=60))
    world.settle()
    assert world.node_of("meanwhile")
    assert reported(world, "all-0-0")["expectedStart"] == pytest.approx(8 * DAY - HOUR, abs=60)

    assert world.until(
        lambda: any(each.promised for each in world.board.reservations), within=DAY
    ) == pytest.approx(DAY - HOUR, abs=60)


def test_a_gang_that_can_never_fit_lets_each_new_node_go(world):
    world.add_nodes(1, gpus=8)
    world.add(pod("running", gpus=8), job("forty", 40, gpus=8, annotations=WHOLE))
    for name in ("one", "two", "three", "four"):
        world.advance(HOUR)
        world.add(pod(name, gpus=8))
        world.advance(30)
        world.add_nodes(1, gpus=8)
        assert world.until(lambda name=name: world.node_of(name)) <= 301


def test_a_node_whose_gpus_may_yet_come_is_kept_once(world):
    world.add(*(job(name, 4, gpus=8, annotations=WHOLE) for name in "abc"))
    world.advance(10)
    (new,) = world.add_nodes(1, cpu=4)
    world.advance(10)

    assert (
        sum(each.capacities.get(new, {}).get("cpu", 0) for each in world.board.reservations) == 4000
    )


def test_the_net_finds_and_counts_a_grant_that_the_sieve_has_missed(monkeypatch):
    monkeypatch.setattr(Waker, "_note_freed", lambda self, nodes, quotas: None)
    world = World()
    world.add_nodes(1, cpu=1)
    world.add(pod("first", run_seconds=10), pod("second", annotations=submitted_by("ana")))

    assert world.until(lambda: world.node_of("second")) == pytest.approx(300, abs=1)
    assert world.board.tally["grants found by the net"] == 1


@pytest.mark.parametrize("budget_comes", ["before", "after"])
def test_an_opportunistic_pod_that_a_budget_keeps_is_not_counted_on(world, budget_comes):
    keeping = budget("keep", {"kept": "yes"}, maxUnavailable=0)
    world.add_nodes(2, gpus=8)
    world.add(pod("running", gpus=8, **limited(1000)), *[keeping] * (budget_comes == "before"))
    world.advance(5)
    world.add(job("large", 2, gpus=8, annotations=WHOLE))
    world.advance(20)
    world.add(pod("filler", gpus=1, annotations=OPPORTUNISTIC, labels={"kept": "yes"}))
    world.advance(20)

    if budget_comes == "before":
        assert world.until(lambda: world.bound("large")) == pytest.approx(956, abs=1)
    else:
        world.add(keeping)
        world.advance(10)
        assert reported(world, "large-0")["startsBy"] is None
        world.add(pod("other", gpus=1))
        assert world.until(lambda: world.node_of("other")) < 1000


def test_a_holder_that_reserves_again_and_again_pays_for_idle_capacity_once():
    clock = ReservationClock(None, Tuning(), waiting_since=0)
    for now in range(1000, 1200, 10):
        clock.follow(None, now)
        expires = clock.spend(1, now)
        clock.outlast(now + 60, False, now)
        clock.spend(0, now + 1)

    earned, spent = 300 + 1190 / 4, 19
    assert expires == pytest.approx(1190 + (earned - spent) / 0.75)
