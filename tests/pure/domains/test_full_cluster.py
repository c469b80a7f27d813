"""Everything around the first placement: reserving, backfill, preemption, losses and takeovers."""

import pytest

from reconciler.controllers.writes import CreatePlaceholder, DeletePlaceholder
from reconciler.model.meta import parse_time
from reconciler.scheduler.explain import explain
from tests.support.fabric import (
    LEVELS,
    PREFERRED,
    RACK,
    REQUIRED,
    blockers,
    member,
    members,
    rack_of,
    racks,
    racks_of,
    segments,
    start,
)
from tests.support.manifests import GPU, pod, pods
from tests.support.queues import queue, queues_yaml
from tests.support.victims import evicted
from tests.support.world import LOST, Fate

pytestmark = pytest.mark.tuning(topology_levels=LEVELS)


def limited(seconds):
    return {
        "activeDeadlineSeconds": seconds,
        "run_seconds": seconds - 1,
        "terminationGracePeriodSeconds": 0,
    }


def explained(world, name):
    found = next(each for each in world.cache.pods.values() if each.name == name)
    return explain(world.board, found, world.now)


def lose(world, *names):
    for name in names:
        world.delete(world.node(world.node_of(name)), name)


def test_it_reserves_the_rack_that_is_whole_soonest_and_says_when(world):
    world.add(
        *racks(a1=2, a2=2), *blockers("a1-0", **limited(100)), *blockers("a1-1", **limited(900))
    )
    began = world.now
    start(world, *blockers("a2-0", **limited(200)), *blockers("a2-1", **limited(500)))
    start(world, *members("g", 2, REQUIRED))

    answer = explained(world, "g-0")
    assert sorted(answer["reservation"]["nodes"]) == ["a2-0", "a2-1"]
    assert parse_time(answer["expectedStart"]) - began == pytest.approx(500, abs=2)
    world.note_promises()

    world.advance(200)
    start(world, pod("long", gpus=8, **limited(2000)), pod("longer", gpus=8, **limited(3000)))
    start(world, pod("short", gpus=8, **limited(100)))
    assert [world.node_of(each) for each in ("long", "longer", "short")] == ["a1-0", None, "a2-0"]
    world.until(lambda: world.bound("g"))
    assert world.now - began < 505


def test_a_stream_of_small_pods_does_not_starve_it(world):
    start(world, *racks(a1=3, a2=3), *pods("first", 6, gpus=8, run_seconds=10))
    for number in range(6):
        start(world, pod(f"staggered-{number}", gpus=8, run_seconds=70))
    world.add(*members("g", 3, REQUIRED))
    for number in range(20):
        start(world, pod(f"later-{number}", gpus=8, run_seconds=70))
    assert len(racks_of(world, "g")) == 3


def test_a_gang_that_no_rack_can_hold_keeps_nothing_from_others(world):
    start(world, *racks(a1=2, a2=2), *members("g", 3, REQUIRED))
    start(world, *racks(a3=2))
    start(world, *pods("small", 6, app="small", gpus=8))
    assert len(world.bound("small")) == 6


def lend(world, **sizes):
    world.configure(queues_yaml(queue("lender"), queue("owner", guaranteed={GPU: 64})))
    world.add(*racks(**sizes))


@pytest.mark.parametrize("restart", [False, True])
def test_preemption_clears_one_rack_the_cheapest(world, restart):
    lend(world, a1=3, a2=3, a3=2)
    start(world, *blockers("a2-0", "a2-1", queue="lender", stop_seconds=20))
    start(world, *blockers("a1-0", "a1-1", "a1-2", "a3-0", queue="lender", stop_seconds=20))
    world.add(*members("g", 3, REQUIRED, queue="owner"))
    world.until(lambda: evicted(world))
    if restart:
        world.restart(after=5)
    world.until(lambda: world.bound("g"))

    assert sorted(evicted(world)) == ["on-a2-0", "on-a2-1"]
    assert racks_of(world, "g") == ["a2"] * 3


def test_nobody_is_evicted_where_no_rack_can_be_cleared(world):
    lend(world, a1=2, a2=2)
    start(
        world, *blockers("a1-0", "a2-0", queue="lender"), *blockers("a1-1", "a2-1", queue="owner")
    )
    world.add(*members("g", 2, REQUIRED, queue="owner"))
    world.advance(300)
    assert not evicted(world)


def test_preemption_clears_whole_segments(world):
    lend(world, a1=3, a2=3, a3=1)
    start(world, *blockers("a1-0", "a1-1", "a2-0", "a2-1", "a3-0", queue="lender"))
    world.add(*members("g", 4, segments(2), queue="owner"))
    world.until(lambda: world.bound("g"))
    assert sorted(name[3:5] for name in evicted(world)) == ["a1", "a2"]


def test_a_preferred_rack_is_cleared_if_that_takes_no_more_victims(world):
    lend(world, a1=2, a2=2)
    for name in ("a1-0", "a2-0", "a1-1", "a2-1"):
        start(world, *blockers(name, queue="lender"))
    world.add(*members("g", 2, PREFERRED, queue="owner"))
    world.until(lambda: world.bound("g"))
    assert (len(evicted(world)), len(set(racks_of(world, "g")))) == (2, 1)


@pytest.mark.parametrize(
    "marks", [REQUIRED, PREFERRED, {}], ids=["required", "preferred", "default"]
)
def test_a_replacement_joins_the_rest_under_a_new_leader(world, marks):
    start(world, *racks(a1=4), *members("g", 3, marks))
    start(world, *racks(a2=1, b1=1))
    lose(world, "g-1")
    world.restart()
    start(world, member("g", 1, 3, marks, suffix="-again"))
    assert racks_of(world, "g") == ["a1"] * 3


def test_a_replacement_waits_for_its_rack_and_the_recovery_timeout_moves_the_gang(world):
    marks = REQUIRED | {"gang-reconciler/recovery-timeout": "5m"}
    start(world, *racks(a1=2, a2=3), *members("g", 2, marks))
    lose(world, "g-1")
    start(world, member("g", 1, 2, marks, suffix="-again"))
    assert "its other members are in a1, which has room for 0 of 1" in world.why_pending(
        "g-1-again"
    )

    world.until(lambda: not world.exists("g-0"))
    start(world, member("g", 0, 2, marks, suffix="-again"))
    assert racks_of(world, "g") == ["a2"] * 2


def test_a_node_that_is_away_for_a_moment_changes_no_placement(world):
    start(world, *racks(a1=3, a2=4), *members("g", 3, REQUIRED))
    name = world.node_of("g-1")
    world.patch(world.node(name), {"spec": {"unschedulable": True}})
    world.delete("g-1")
    start(world, member("g", 1, 3, REQUIRED, suffix="-again"))
    assert world.node_of("g-1-again") is None

    world.patch(world.node(name), {"spec": {"unschedulable": None}})
    world.settle()
    assert world.node_of("g-1-again") == name


@pytest.mark.parametrize("ranked", [True, False])
def test_a_replacement_joins_its_own_segment(world, ranked):
    def made(index, suffix=""):
        manifest = member("g", index, 4, segments(2), suffix=suffix)
        if not ranked:
            manifest["metadata"]["labels"].pop("batch.kubernetes.io/job-completion-index")
        return manifest

    start(world, *racks(a1=3, a2=3), *map(made, range(4)))
    for index in (3, 0):
        rack = rack_of(world.pod(f"g-{index}"))
        lose(world, f"g-{index}")
        world.restart()
        start(world, made(index, "-again"))
        assert rack_of(world.pod(f"g-{index}-again")) == rack


def test_a_whole_segment_that_is_lost_goes_where_all_of_it_fits(world):
    start(world, *racks(a1=2, a2=2), *members("g", 4, segments(2)))
    start(world, *racks(a3=1, b1=2, b2=2))
    lose(world, "g-2", "g-3")
    start(world, *(member("g", index, 4, segments(2), suffix="-again") for index in (2, 3)))
    *_, third, fourth = placed = racks_of(world, "g")
    assert (len(placed), third[0], third) == (4, "b", fourth)


def losing(*kinds):
    """A gang is not secured, and so starts no member, while its first placeholder is missing."""

    def fate(write):
        is_first = isinstance(write, CreatePlaceholder) and write.name.endswith("-1")
        return LOST if is_first or isinstance(write, kinds) else Fate()

    return fate


def lose_a_placeholder(world):
    gone = world.placeholders(bound=True)[0]
    assert rack_of(gone) == "a1"
    world.delete(world.node(gone["spec"]["nodeName"]), gone)
    world.advance(20)


@pytest.mark.parametrize("other_rack", ["free", "busy"])
def test_a_gang_that_has_not_started_moves_whole(world, other_rack):
    start(world, *racks(a1=4, a2=5), *blockers(*(["a2-0", "a2-1"] if other_rack == "busy" else [])))
    world.fate = losing()
    start(world, member("g", 0, 4, REQUIRED))
    lose_a_placeholder(world)
    assert "a1" not in map(rack_of, world.placeholders(bound=True))

    world.fate = lambda write: Fate()
    if other_rack == "busy":
        world.finish("on-a2-0")
    start(world, *(member("g", index, 4, REQUIRED) for index in (1, 2, 3)))
    assert racks_of(world, "g") == ["a2"] * 4


def test_a_successor_adopts_no_placeholder_that_a_move_has_left_behind(world):
    start(world, *racks(a1=4, a2=5))
    world.fate = losing(DeletePlaceholder)
    start(world, member("g", 0, 4, REQUIRED))
    lose_a_placeholder(world)
    assert set(map(rack_of, world.placeholders(bound=True))) == {"a1", "a2"}

    world.fate = lambda write: Fate()
    world.restart()
    start(world, *(member("g", index, 4, REQUIRED) for index in (1, 2, 3)))
    assert racks_of(world, "g") == ["a2"] * 4


def test_a_node_that_changes_its_rack_takes_no_member(world):
    start(world, *racks(a1=4), member("g", 0, 3, REQUIRED))
    moved = world.placeholders(bound=True)[0]["spec"]["nodeName"]
    world.patch(world.node(moved), {"metadata": {"labels": {RACK: "a9"}}})
    world.settle()
    start(world, member("g", 1, 3, REQUIRED), member("g", 2, 3, REQUIRED))

    assert len(world.bound("g")) == 3
    assert moved not in map(world.node_of, world.bound("g"))
