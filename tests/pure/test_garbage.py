"""What is kept in memory. The cycle collector's pause grows with the objects that it tracks."""

import gc
import sys
import tracemalloc

import numpy.ma  # noqa: F401  (or the first np.unique imports it, which leaves garbage once)
import orjson
import pytest

from bench.stored import stored, stored_pod
from reconciler.controllers.work_queue import WorkQueue
from reconciler.engine.engine import Engine
from reconciler.kube.kinds import PODS
from reconciler.model import shape
from reconciler.model.tuning import Tuning
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.journal import Journal
from reconciler.state.queues import Queue
from reconciler.state.replica import Replica
from tests.support.manifests import gang_job, node, pod
from tests.support.queues import queue, queues_yaml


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


def test_an_ended_application_that_the_api_lists_takes_no_memory_for_each_pod():
    replica = Replica("test", 0, Cache(Tuning()))
    journal = Journal(replica, lambda: 0)
    replica.cache.put_node(stored(node("node")), 0)
    informer = Engine(replica, "default").informers[PODS]
    texts = [stored_pod(pod(f"pod-{index}", app="one", node="node")) for index in range(1000)]
    for text in texts:
        informer.put(orjson.loads(text))
    for identity, uid in list(informer.uids.items()):
        informer.drop(identity, uid)

    (record,), (job,) = journal.ended.values(), journal.departed
    held = (*gc.get_referents(record.app), job.pods)
    assert sum(map(sys.getsizeof, held)) < 5000


@pytest.fixture
def alive():
    """Lists the objects of a kind. What earlier tests have left is frozen, and so passed over."""

    def of_kind(kind):
        gc.collect()
        return [each for each in gc.get_objects() if type(each) is kind]

    gc.freeze()
    yield of_kind
    gc.unfreeze()


def test_nothing_keeps_the_requests_of_gangs_that_have_waited_and_run(alive, world):
    """Each request has all its gang's pods, so a memo of a thousand would take a GiB."""
    world.add_nodes(2, gpus=8)
    world.add(pod("never-fits", gpus=9))
    for name in ("first", "second", "third"):
        world.add(pod(f"before-{name}", gpus=8, run_seconds=30))
        world.settle()
        world.add(gang_job(name, members=2, gpus=8, run_seconds=30))
        world.advance(5)
        world.add(pod(f"after-{name}", gpus=1, run_seconds=1))
        world.advance(5)
        assert [each.ask.app.key.id for each in world.board.reservations] == [name]
        world.advance(120)

    world.delete(*(each for each in world.all(PODS) if world.node_of(each)))
    world.advance(60)
    assert [each.lead.name for each in alive(Ask)] == ["never-fits"]


def test_no_queue_of_an_earlier_config_is_kept_for_work_that_waits(alive, world):
    world.add_nodes(1, gpus=8)
    world.add(pod("waits", gpus=9, queue="team"))
    for most in range(10, 20):
        world.configure(queues_yaml(queue("team", max={"nvidia.com/gpu": most})))
        world.advance(5)

    assert [each.path for each in alive(Queue)].count("root.team") == 1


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
