"""A plan that meets a refusal, a lost node or a change of leader."""

import itertools

import pytest

from reconciler.controllers.preemption.steps import Eviction, Tracking
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.simulation.store import refusal
from tests.pure.moves.helpers import (
    YES,
    moves,
    nodes_of,
    pinned,
    place,
    scattered,
    starts,
    stays_waiting,
)
from tests.support import job_controllers as c
from tests.support.job_traffic import Crash, MortalWorld
from tests.support.manifests import pod
from tests.support.world import Fate


def two_in_the_way(world, kind=c.Job, size=1, marks=YES):
    """Their destination is all that is free elsewhere."""
    world.add_nodes(2, gpus=8)
    pinned(world, "node-1", 7 - size)
    first = place(world, "node-0", "first", kind=kind, size=size, marks=marks, stop_seconds=8)
    return first, place(world, "node-0", "second", stop_seconds=2)


@pytest.mark.parametrize("refused", [Eviction, Tracking])
@pytest.mark.parametrize("name", ["first", "second"])
def test_no_job_moves_if_another_of_the_plan_cannot(world, refused, name):
    jobs = two_in_the_way(world)
    world.fate = lambda write: (
        Fate(None, refusal(403))
        if isinstance(write, refused) and write.pod.name.startswith(name)
        else Fate()
    )
    world.add(pod("large", gpus=8))
    assert stays_waiting(world, seconds=130)
    assert [nodes_of(world, each) for each in jobs] == [["node-0"]] * 2
    assert not moves(world)
    assert not world.board.moves.destinations
    assert all(c.FINALIZER in p["metadata"]["finalizers"] for e in jobs for p in c.running(e))

    world.fate = lambda write: Fate()
    starts(world, within=80)


def test_no_job_moves_before_its_record_is_stored(world, monkeypatch):
    scattered(world)
    send = world.send

    def refusing(write, answer):
        is_record = getattr(write, "kind", None) is CONFIG_MAPS
        answer(refusal(403)) if is_record else send(write, answer)

    monkeypatch.setattr(world, "send", refusing)
    world.add(pod("large", gpus=8))
    assert stays_waiting(world, seconds=200)


def test_a_job_whose_destination_is_lost_waits_as_any_other(world):
    small = scattered(world, kind=c.PyTorchJob, stop_seconds=10)
    world.add(pod("large", gpus=8, run_seconds=20))
    world.until(lambda: world.events(reason="Moved"))
    world.patch(world.node("node-1"), {"spec": {"unschedulable": True}})
    world.advance(1)
    assert not world.board.moves.destinations
    world.until(lambda: nodes_of(world, small) == ["node-0"], within=40)


@pytest.mark.parametrize(("lands", "successor"), [(False, "restart"), (True, "fail_over")])
@pytest.mark.parametrize(
    "first",
    [(c.Job, 2), (c.Job, 2, YES | c.GANG), (c.PyTorchJob, 2)],
    ids=["tasks", "gang", "operator"],
)
def test_a_plan_is_seen_through_wherever_the_leader_dies(request, first, lands, successor):
    for nth in itertools.count(
        1 + lands, 1 if request.config.getoption("every_crash_point") else 3
    ):
        world = MortalWorld()
        jobs = two_in_the_way(world, *first)
        world.add(pod("large", gpus=8))
        world.advance(29)
        writes = itertools.count(1)
        world.dies_at = lambda: lands if next(writes) == nth else None  # noqa: B023
        try:
            world.advance(20)
        except Crash:
            has_begun = any(len(c.running(each)) < len(each.pods()) for each in jobs)
            if has_begun:
                world.add(pod("rival", gpus=1))
            getattr(world, successor)()
        else:
            assert nth > 8
            return
        world.advance(40)
        seen = nth, world.describe()
        assert world.node_of("large") == "node-0", seen
        assert [nodes_of(world, each) for each in jobs] == [["node-1"] * first[1], ["node-1"]], seen
        assert [each.retries_spent for each in jobs] == [0, 0], seen
        assert moves(world) == ["first", "second"], seen
        assert not world.board.moves.destinations, seen
        assert not world.violations(), seen


def test_nothing_is_held_for_a_job_that_is_deleted_after_its_move_was_called_off(world):
    small = scattered(world)
    world.fate = lambda write: Fate(None, refusal(403)) if isinstance(write, Eviction) else Fate()
    world.add(pod("large", gpus=8))
    world.advance(35)
    small.is_down = True
    world.delete(*c.running(small))
    world.advance(1)
    assert world.node_of("large")
    assert not world.board.commitments
