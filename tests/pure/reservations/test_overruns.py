"""A gang that must lie in one rack, or on one model, does not chase estimates between them."""

import pytest

from tests.pure.reservations.helpers import DAY, HOUR, limited, teach
from tests.support.fabric import MODEL, REQUIRED, blockers, members, racks, racks_of
from tests.support.manifests import HOSTNAME, pod, pods
from tests.support.queues import queue, queues_yaml, submitted_by


@pytest.fixture(params=["racks", "models"])
def marks(request, world):
    """Two places of two nodes, `a` and `b`. Returns what keeps a gang to one of them."""
    if request.param == "racks":
        world.add(*racks(a=2, b=2))
        return REQUIRED
    world.configure(queues_yaml(queue("default", max={"nvidia.com/gpu@H100": 100})))
    world.add(*racks(a=2, labels={MODEL: "H100"}), *racks(b=2, labels={MODEL: "A100"}))
    return {}


def gather_half_of_a(world, marks, blocker_seconds):
    """The gang gets a-0, and awaits a pod that is estimated at 400 s. Other work wants a-0."""
    world.add(*blockers("a-1", annotations=submitted_by("late"), run_seconds=blocker_seconds))
    world.settle()
    world.add(*members("large", 2, marks))
    world.advance(5)
    world.add(*pods("later", 60, gpus=4, annotations=submitted_by("steady"), run_seconds=3000))


def test_a_gang_does_not_leave_a_ready_node_for_many_pods_that_keep_overrunning(world, marks):
    for user, seconds in (("late", 400), ("hasty", 300)):
        teach(world, user, seconds)
    for name in ("b-0", "b-1"):
        fields = {"nodeSelector": {HOSTNAME: name}, "annotations": submitted_by("hasty")}
        world.add(*pods(f"on-{name}", 8, gpus=1, run_seconds=DAY, **fields))
    world.advance(650)  # their estimates have doubled twice, and end in 550 s
    gather_half_of_a(world, marks, blocker_seconds=700)

    assert world.until(lambda: world.bound("large"), within=HOUR) == pytest.approx(695, abs=3)
    assert racks_of(world, "large") == ["a", "a"]


@pytest.mark.parametrize("fields", [{}, limited(3001)], ids=["estimates", "limits"])
def test_it_leaves_once_the_pod_that_it_awaits_has_overrun_for_long(world, marks, fields):
    for user, seconds in (("late", 400), ("steady", 3000)):
        teach(world, user, seconds)
    steady = {"gpus": 4, "annotations": submitted_by("steady"), "run_seconds": 3000, **fields}
    for index in range(4):  # so no node of `b` comes free unless it is reserved
        world.advance(700)
        world.add(pod(f"on-b-{index}", nodeSelector={HOSTNAME: f"b-{index % 2}"}, **steady))
    gather_half_of_a(world, marks, blocker_seconds=30 * DAY)

    assert world.until(lambda: world.bound("large"), within=DAY) < 6 * HOUR
    assert racks_of(world, "large") == ["b", "b"]
