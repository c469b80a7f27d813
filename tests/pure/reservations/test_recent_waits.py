"""Behind a long backlog, work is expected to wait as long as its like lately has."""

import pytest

from reconciler.scheduler.estimates import estimate, expected_starts
from tests.pure.reservations.helpers import HOUR, limited, reported
from tests.support.manifests import pod, pods

LARGE, SMALL = {"cpu": 4, **limited(10 * HOUR)}, {"cpu": 3, **limited(60)}


@pytest.fixture
def world(world):
    """Only small pods fit beside the large ones, which sums over the nodes do not show."""
    world.add_nodes(2, cpu=7)
    world.add(*pods("large", 50, **LARGE))
    world.advance(20)
    world.add(*pods("earlier", 3, **SMALL))
    world.advance(200)
    return world


def test_a_small_pod_is_expected_in_the_next_gap(world):
    world.add(*pods("small", 3, **SMALL))
    world.advance(1)

    answer = reported(world, "small-2")
    assert answer["expectedStart"] == pytest.approx(60, abs=3)
    assert answer["startRestsOn"] != "limits"
    world.advance(answer["expectedStart"] + 3)
    assert world.pod("small-2")["spec"].get("nodeName")


def test_the_end_of_a_sweep_waits_for_the_rest_of_it(world):
    world.add(*pods("sweep", 42, **SMALL))
    world.advance(1)

    assert reported(world, "sweep-41")["expectedStart"] == pytest.approx(20 * 60, rel=0.1)


@pytest.mark.parametrize("unlike", [LARGE, {**SMALL, **limited(100 * HOUR)}], ids=["size", "time"])
def test_other_work_is_expected_in_its_turn(world, unlike):
    world.add(*pods("small", 2, **SMALL), pod("other", **unlike))
    world.advance(1)

    assert reported(world, "other")["expectedStart"] > 100 * HOUR


def test_a_pod_that_has_outwaited_its_like_is_expected_in_its_turn(world):
    world.add(*pods("slow", 2, cpu=3, **limited(HOUR)))
    world.advance(1)
    world.add(pod("small", **SMALL))
    world.advance(100)

    assert reported(world, "small")["expectedStart"] > 100 * HOUR


def test_a_listing_gives_the_same_starts(world):
    world.add(*pods("sweep", 10, **SMALL))
    world.advance(1)

    asks = world.board.backlog.asks
    listed = dict(filter(None, expected_starts(world.board, asks.values(), lambda: world.now)))
    each = {key: estimate(world.board, ask, world.now).expected_start for key, ask in asks.items()}
    assert listed == each
