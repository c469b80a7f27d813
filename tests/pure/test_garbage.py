"""The cycle collector's pause grows with the objects that it tracks."""

import gc

import orjson

from bench.stored import stored, stored_pod
from reconciler.kube.kinds import PODS
from reconciler.loops.watches import cluster_feeds
from reconciler.model.tuning import Tuning
from reconciler.state.cache import Cache
from reconciler.state.journal import Journal
from reconciler.state.replica import Replica
from tests.support.manifests import node, pod


def test_a_bound_pod_gives_the_collector_nothing_to_track():
    replica = Replica("test", 0, Cache(Tuning()))
    Journal(replica, lambda: 0)
    replica.cache.put_node(stored(node("node")), 0)
    feed = cluster_feeds(replica)[PODS]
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
