"""A wall clock that steps, as the daemon's engine then sees the time."""

import pytest

from reconciler.clock import SteadyClock
from reconciler.model.accounts import DAY_SECONDS, unpack_day
from reconciler.simulation.driver import Driver
from tests.support.manifests import GPU, pod
from tests.support.stories import story_of
from tests.support.world import World


class Skewed(World):
    """The store has the right time. The engine reads a wall clock that is off by `skew`."""

    skew = 0

    def __init__(self):
        self.steady = None
        super().__init__()
        self.boot()

    def boot(self):
        self.steady = SteadyClock(lambda: self.clock.now + self.skew, lambda: self.clock.now)

    @property
    def now(self):
        return self.steady.now() if self.steady else Driver.now.fget(self)


def gpu_seconds(world):
    days = world.engine.replica.accounts.packed.values()
    return sum(row.get(GPU, 0) for day in days for row in unpack_day(day).values())


@pytest.mark.parametrize("skew", [DAY_SECONDS, -DAY_SECONDS, 600])
@pytest.mark.parametrize("restarts", [False, True], ids=["one process", "a restart meanwhile"])
def test_a_step_of_35_seconds_charges_those_and_ends_no_job(skew, restarts):
    world = Skewed()
    world.add_nodes(1, gpus=8)
    world.add(pod("a", gpus=1, run_seconds=200, annotations={"gang-reconciler/time-limit": "5m"}))
    world.advance(60)
    world.skew = skew
    if restarts:
        world.boot()
        world.steady.settle(world.clock.now)
        world.restart()
    world.advance(35)
    assert world.steady.error == pytest.approx(skew)
    world.skew = 0
    world.advance(150)

    assert gpu_seconds(world) == pytest.approx(200, abs=1)
    story = story_of(world, "a")
    assert (story["state"], story["end"]) == ("Completed", "2027-01-15T08:03:20Z")


def test_a_step_is_followed_once_the_api_server_bears_it_out():
    times = {"wall": 1000.0, "elapsed": 5.0}
    clock = SteadyClock(lambda: times["wall"], lambda: times["elapsed"])
    times.update(wall=1010.25, elapsed=15.0)
    assert clock.now() == 1010.25  # a slew
    times["wall"] += 3600
    clock.settle(1012)
    assert (clock.now(), clock.error) == (1010.25, 3600)
    clock.settle(4608)
    assert (clock.now(), clock.error) == (4610.25, 0)


def test_counting_goes_on_after_the_whole_clusters_clock_has_gone_back():
    world = World()
    world.add_nodes(1, gpus=8)
    world.add(pod("a", gpus=1))
    world.advance(100)
    before = gpu_seconds(world)
    world.clock.now -= DAY_SECONDS
    world.add(pod("b", gpus=1))
    world.advance(100)
    world.delete("a", "b")
    world.advance(10)
    assert gpu_seconds(world) - before == pytest.approx(200, abs=5)
