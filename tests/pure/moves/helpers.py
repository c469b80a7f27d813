"""Clusters whose free GPUs are scattered."""

from reconciler.sandbox.nodes import HOSTNAME
from reconciler.sandbox.objects import name_of
from reconciler.scheduler.explain import explain
from tests.support import job_controllers as c
from tests.support.manifests import pod

MOVABLE = "gang-reconciler/movable"
YES = {MOVABLE: "true"}
CORDONED, OPEN = ({"spec": {"unschedulable": each}} for each in (True, None))


def place(world, nodes, name, gpus=1, *, kind=c.Job, size=1, marks=YES, **fields):
    """Start a job on these nodes, with no rule that keeps it there."""
    nodes = [nodes] if isinstance(nodes, str) else nodes
    others = [each for each in world.store.objects["Node"].values() if name_of(each) not in nodes]
    for each in others:
        world.patch(each, CORDONED)
    work = kind.of(world, name, size, gpus=gpus, marks=marks, **fields)
    world.until(lambda: len(c.running(work)) >= size, within=30)
    for each in others:
        world.patch(each, OPEN)
    return work


def pinned(world, node, gpus=1, name=None, **fields):
    """Start a lone pod, which is never moved."""
    name = name or f"on-{node}"
    world.add(pod(name, gpus=gpus, nodeSelector={HOSTNAME: node}, **fields))
    world.until(lambda: world.node_of(name), within=5)


def scattered(world, **fields):
    """Two nodes of 8 GPUs. `small` is in the way on node-0, and a lone pod on node-1."""
    world.add_nodes(2, gpus=8)
    pinned(world, "node-1", 2)
    return place(world, "node-0", "small", **fields)


def nodes_of(world, work):
    return sorted(world.node_of(each) for each in c.running(work))


def moves(world):
    """The names of the jobs that have been moved."""
    return sorted(job.name for job in world.cache.jobs if _was_moved(job))


def _was_moved(job):
    return job.last_requeue is not None and job.last_requeue.moved_at is not None


def starts(world, name="large", within=60):
    return world.until(lambda: world.node_of(name), within=within)


def stays_waiting(world, name="large", seconds=700):
    world.advance(seconds)
    return not world.node_of(name) and not world.events(reason="Moved")


def explained(world, name="large"):
    uid = world.pod(name)["metadata"]["uid"]
    return explain(world.board, world.cache.pods[uid], world.now)["moves"]
