"""Today's engine, on virtual time, as the next leader of the cluster that a release left.

No invariants are checked, as the history before the snapshot is not known.
"""

from tests.support.world import World
from tests.upgrade.released import fixture

_LAST = ("Node", "Pod")


def starting_up(release, *, after=0):
    """A replica that has listed all but the nodes and the pods."""
    world = World()
    world.resign()
    world.clock.now = fixture("stored", release)["time"] + after
    _restore(world, release, lambda kind: kind not in _LAST)
    world.restart()
    world.resign()
    return world


def take_over(world, release):
    _restore(world, release, lambda kind: kind in _LAST)
    world.lead()
    world.settle()


def _restore(world, release, wanted):
    for obj in fixture("stored", release)["objects"]:
        if wanted(obj["kind"]):
            obj["metadata"]["resourceVersion"] = "1"  # the store counts its own from there
            world.store.objects[obj["kind"]][world.store.key(obj)] = obj
            world.store.changed.emit(obj["kind"], "put", obj)
