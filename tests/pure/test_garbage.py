"""What is kept in memory. The cycle collector's pause grows with the objects that it tracks."""

import gc
import tracemalloc

import numpy.ma  # noqa: F401  (or the first np.unique imports it, which leaves garbage once)
import orjson

from bench.stored import stored, stored_pod
from reconciler.controllers.work_queue import WorkQueue
from reconciler.engine.engine import Engine
from reconciler.kube.kinds import PODS
from reconciler.model import shape
from reconciler.model.tuning import Tuning
from reconciler.state.cache import Cache
from reconciler.state.journal import Journal
from reconciler.state.replica import Replica
from tests.support.manifests import gang_job, node, pod


def test_a_bound_pod_gives_the_collector_nothing_to_track():
    replica = Replica("test", 0, Cache(Tuning()))
    Journal(replica, lambda: 0)
    replica.cache.put_node(stored(node("node")), 0)
    informer = Engine(replica, "default").informers[PODS]
    texts = [stored_pod(pod(f"pod-{index}", app="one", node="node")) for index in range(1000)]

    gc.disable()  # a collection would hide tuples, which it stops tracking
    try:
        before = len(gc.get_objects(generation=0))
        for text in texts:
            informer.put(orjson.loads(text))
        added = len(gc.get_objects(generation=0)) - before
    finally:
        gc.enable()

    assert len(replica.cache.pods) == 1000
    assert added < 200


def test_deciding_leaves_nothing_for_the_collector(world, monkeypatch):
    """A plan holds arrays as wide as the cluster, which must not wait for a collection."""
    reconcile, left = Engine.reconcile, []

    def counted(*arguments):
        gc.collect(0)
        writes = reconcile(*arguments)
        left.append(gc.collect(0))
        return writes

    monkeypatch.setattr(Engine, "reconcile", counted)
    world.add_nodes(2, gpus=8)
    world.add(gang_job("fits", members=3, gpus=2), gang_job("waits", members=3, gpus=8), pod("one"))
    world.advance(60)

    assert len(world.bound()) == 4
    assert sum(left) == 0


def test_an_agenda_keeps_no_table_of_its_largest_burst():
    work_queue = WorkQueue()
    tracemalloc.start()
    try:
        for key in range(50_000):
            work_queue.enqueue_at(key, 0)
        taken = sum(1 for _ in iter(lambda: work_queue.pop(0), None))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert taken == 50_000
    assert kept < 200_000


def test_pods_of_one_size_share_a_shape_however_many_sizes_come_between(monkeypatch):
    monkeypatch.setattr(shape, "_MOST_SPECS", 3)
    specs = [pod("any", cpu=f"{7001 + index}m")["spec"] for index in range(10)]

    first, again = ([shape.shape_of(spec, {}, {}) for spec in specs] for _ in range(2))

    assert len(shape._by_spec) <= 3
    assert len(set(first)) == 10
    assert again == first
