"""The cycle collector runs seldom, and its pause grows with the objects that it tracks."""

import gc

import orjson

from bench.stored import stored, stored_pod
from reconciler.engine.engine import Engine
from reconciler.kube.kinds import PODS
from reconciler.model.tuning import Tuning
from reconciler.state.cache import Cache
from reconciler.state.journal import Journal
from reconciler.state.replica import Replica
from tests.support.manifests import gang_job, node, pod


def test_a_bound_pod_gives_the_collector_nothing_to_track():
    replica = Replica("test", 0, Cache(Tuning()))
    Journal(replica, lambda: 0)
    replica.cache.put_node(stored(node("node")), 0)
    feed = Engine(replica, "default").feeds[PODS]
    texts = [stored_pod(pod(f"pod-{index}", app="one", node="node")) for index in range(1000)]

    gc.disable()  # a collection would hide tuples, which it stops tracking
    try:
        before = len(gc.get_objects(generation=0))
        for text in texts:
            feed.put(orjson.loads(text))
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
