"""A started gang that falls below its minimum."""

import pytest

from reconciler.controllers.preemption.steps import Eviction
from reconciler.sandbox.objects import name_of
from tests.support import operators as op
from tests.support.manifests import job, pods
from tests.support.operator_pods import made_by
from tests.support.operators import COSCHEDULING, GANG
from tests.support.victims import evicted
from tests.support.world import BY_A_BUDGET, LOST, Fate


def lose_a_member(world, **marks):
    world.add_nodes(3, cpu=1)
    world.add(job("g", 3, annotations=GANG | marks))
    world.advance(1)
    world.delete(world.node(world.node_of("g-2")), "g-2")
    world.add(*made_by(world, "g", "replacement"))


def test_a_gang_below_its_minimum_says_so_and_keeps_room_that_nobody_waits_for(world):
    lose_a_member(world)
    world.advance(10_000)
    assert len(world.events(action="GangBelowMinimum")) == 1
    assert [gang.below_minimum for gang in world.board.gangs] == [True]
    assert len(world.running()) == 2

    world.add_nodes(1, cpu=1)
    world.advance(1)
    assert [gang.below_minimum for gang in world.board.gangs] == [False]


def test_at_its_own_recovery_timeout_the_rest_is_evicted_and_starts_again_whole(world):
    lose_a_member(world, **{"gang-reconciler/recovery-timeout": "2m"})
    assert 120 <= world.until(lambda: not world.running()) < 125
    assert world.events(action="GangRecoveryTimeout")
    world.add(*made_by(world, "g", "a", "b"))
    world.advance(600)
    assert not world.bound()
    world.add_nodes(1, cpu=1)
    world.advance(600)
    assert len(world.running()) == 3


@pytest.mark.parametrize("change", ["restart", "fail_over"])
def test_the_recovery_timeout_runs_on_under_a_new_leader(world, change):
    lose_a_member(world, **{"gang-reconciler/recovery-timeout": "2m"})
    world.advance(60)
    getattr(world, change)(after=15)
    assert 44 <= world.until(lambda: not world.running()) < 50


def test_the_recovery_timeout_runs_on_while_a_new_leader_cannot_see_the_group(world):
    marks = op.in_coscheduling("g") | {"annotations": {"gang-reconciler/recovery-timeout": "2m"}}
    world.add_nodes(3, cpu=1)
    world.add(group := op.pod_group(COSCHEDULING, "g", minMember=3), *pods("g", 3, **marks))
    world.advance(1)
    world.delete("g-2")
    world.advance(60)
    world.delete(group)
    world.restart()
    world.advance(15)
    world.add(group)
    assert 44 <= world.until(lambda: not world.running()) < 50


@pytest.mark.parametrize("lost", [["g-0"], ["g-0", "g-1"], ["g-1", "replacement"]])
def test_a_gang_that_recovered_has_the_whole_timeout_for_its_next_loss(world, lost):
    lose_a_member(world, **{"gang-reconciler/recovery-timeout": "2m"})
    world.advance(60)
    world.add_nodes(1, cpu=1)
    world.advance(600)
    assert len(world.running()) == 3
    world.delete(*lost)
    world.restart()
    assert 119 <= world.until(lambda: not world.running()) < 125


def test_an_elastic_gang_is_not_evicted_for_a_lost_member(world):
    marks = {"gang-reconciler/recovery-timeout": "1m", "gang-reconciler/gang-style": "elastic"}
    lose_a_member(world, **marks)
    world.advance(600)
    assert len(world.running()) == 2


def test_a_member_that_has_succeeded_does_not_hide_one_that_is_lost(world):
    world.add_nodes(3, cpu=1)
    world.add(job("g", 3, annotations=GANG))
    world.advance(1)
    world.finish("g-0")
    world.advance(10)
    assert not world.events(action="GangBelowMinimum")
    world.delete("g-1")
    world.advance(10)
    assert world.events(action="GangBelowMinimum")


@pytest.mark.parametrize("change", [None, "restart", "fail_over"])
def test_no_replacement_starts_until_the_last_of_an_evicted_gang_has_gone(world, change):
    def refuse_one(write):
        is_refused = isinstance(write, Eviction) and not write.dry_run and write.pod.name == "g-1"
        return BY_A_BUDGET if is_refused else Fate()

    lose_a_member(world, **{"gang-reconciler/recovery-timeout": "2m"})
    world.fate = refuse_one
    world.until(lambda: not world.exists("g-0"))
    if change:
        getattr(world, change)(after=15)
    world.add(*made_by(world, "g", "a"))
    world.advance(60)

    assert evicted(world) == ["g-0"]
    assert list(map(name_of, world.bound())) == ["g-1"]
    world.fate = lambda write: Fate()
    assert world.until(lambda: not world.bound()) < 60


def test_a_leader_that_dies_among_the_evictions_leaves_the_rest_to_the_next(world):
    world.add_nodes(5, cpu=1)
    world.add(job("g", 5, annotations=GANG | {"gang-reconciler/recovery-timeout": "2m"}))
    world.advance(1)
    world.delete(world.node(world.node_of("g-4")), "g-4")
    world.fate = lambda write: LOST if len(evicted(world)) == 2 else Fate()
    world.until(lambda: len(evicted(world)) == 2)

    world.fate = lambda write: Fate()
    world.restart(after=15)

    assert world.until(lambda: not world.running()) < 1
