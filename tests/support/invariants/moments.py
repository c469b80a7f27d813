"""The cluster between two bursts of events, when the scheduler has done all that it means to."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import pairwise
from operator import itemgetter

from tests.support.invariants.fitting import Cluster
from tests.support.invariants.work import waiting_work

_QUIET_SECONDS = 0.05
_ALLOCATED = ("WaitingForVolume", "WaitingForDevices", "SchedulerError")
_MOST_NODES, _MOST_PODS = 12, 100  # every placement is tried


class Moment:
    def __init__(self, world, began, ends, reservations):
        self._world, self._changes = world, reservations
        self.began, self.ends = began, ends  # the burst's first event, and the time of the next
        self.now = world.time.latest[world.time.now]
        self.age = self.now - world.time.latest[0]

    @property
    def reservations(self):
        return self.reserved_during(self._world.time.now + 1)[-1]

    def reserved_during(self, last):
        """Each state of the reservations, from the last burst's end until just before an event."""
        first = bisect_left(self._changes, self.began, key=itemgetter(0))
        end = bisect_right(self._changes, last, key=itemgetter(0))
        states = [each for _, each in self._changes[max(first - 1, 0) : end]]
        return states if first else [[], *states]

    @cached_property
    def cluster(self):
        return Cluster(self._world)

    @cached_property
    def waiting(self):
        """None of it if the cluster is large, or if room may be held where no pod shows it."""
        world = self._world
        pods = len(world.waiting) + sum(map(len, world.on_node.values()))
        if len(world.nodes) > _MOST_NODES or pods > _MOST_PODS:
            return []
        if world.holding or any(pod.reason in _ALLOCATED for pod in world.waiting.values()):
            return []
        return waiting_work(world)


def rests(times):
    """By each event that ends a burst: the one that began it, and the time of the next."""
    found, began = {}, 0
    for event, (now, then) in enumerate(pairwise(times)):
        if then - now > _QUIET_SECONDS:
            found[event], began = (began, then), event + 1
    return found
