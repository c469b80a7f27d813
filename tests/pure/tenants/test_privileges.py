"""A DaemonSet's pod, a static pod and a nomination need proof, and a trusted namespace."""

import pytest

from reconciler.simulation.store import merged
from tests.support.daemons import add_daemon, add_daemon_set, pod_of
from tests.support.manifests import GPU, gang_job, pod
from tests.support.queues import as_daemon, queue, queues_yaml
from tests.support.victims import evicted

HOUR = 3600
ELSEWHERE = {"schedulerName": "default-scheduler"}


def as_static(manifest, node, namespace):
    owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node, "controller": True}
    meta = {
        "namespace": namespace,
        "annotations": {"kubernetes.io/config.mirror": "digest"},
        "ownerReferences": [owner],
    }
    return merged(manifest, {"metadata": meta})


def nominate(world, manifest):
    world.add(manifest)
    world.patch(manifest, {"status": {"nominatedNodeName": "node-0"}})
    return manifest


def own_daemon(world, manifest):
    return add_daemon(world, manifest, "node-0", world.namespace)


def made_up_daemon(world, manifest):
    world.add(as_daemon(manifest, "node-0"))
    return manifest


@pytest.mark.parametrize("add", [made_up_daemon, own_daemon])
def test_a_tenants_daemon_pod_is_ordinary_work(world, add):
    limited = queue("b", properties={"time-limit.max": "1h"})
    world.configure(queues_yaml(queue("a", guaranteed={GPU: 16}), limited))
    world.add_nodes(2, gpus=8)
    world.add(gang_job("train", 2, gpus=8, queue="a"))
    world.advance(60)
    add(world, pod("agent", gpus=8, queue="b"))
    world.advance(60)
    assert not evicted(world)

    world.finish("train-0", "train-1")
    world.until(lambda: world.node_of("agent"))
    assert HOUR <= world.until(lambda: not world.running(), within=2 * HOUR) < HOUR + 2


@pytest.mark.parametrize(("namespace", "reclaimed"), [("default", True), ("kube-system", False)])
def test_only_a_trusted_static_pod_is_safe_from_reclaim(world, namespace, reclaimed):
    world.configure(queues_yaml(queue("a", guaranteed={GPU: 8}), queue("b")))
    world.add_nodes(1, gpus=8)
    world.add(as_static(pod("static", gpus=8, queue="b", node="node-0"), "node-0", namespace))
    world.add(pod("owed", gpus=8, queue="a"))
    world.advance(120)
    assert bool(world.node_of("owed")) == reclaimed


def fill_a_node(world):
    world.add_nodes(1, cpu=2, gpus=1)
    world.add(pod("first"), pod("second"))
    world.settle()


@pytest.mark.parametrize(
    "lie",
    [
        {"metadata": {"labels": {"daemon": "another"}}},
        {"spec": pod("", gpus=1)["spec"]},
        {"metadata": {"namespace": "default"}},
    ],
)
def test_a_pod_that_its_daemon_set_could_not_have_made_evicts_nobody(world, lie):
    fill_a_node(world)
    daemons = add_daemon_set(world, pod("agent"))
    world.add(merged(pod_of(daemons, pod("agent"), "node-0"), lie))
    world.advance(60)
    assert not evicted(world)


@pytest.mark.parametrize(("surge", "victims"), [(0, 1), (1, 2)])
def test_a_daemon_set_has_one_pod_on_a_node_or_two_if_it_surges(world, surge, victims):
    fill_a_node(world)
    daemons = add_daemon_set(world, pod("agent"))
    world.patch(daemons, {"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": surge}}}})
    world.add(*(pod_of(daemons, pod(f"agent-{i}"), "node-0") for i in range(3)))
    world.advance(60)
    assert len(evicted(world)) == victims

    world.delete("kube-system/agent-0")
    world.advance(60)
    assert world.node_of("kube-system/agent-1")


def test_a_daemon_pod_that_is_seen_before_its_daemon_set_gets_its_room(world):
    fill_a_node(world)
    daemons = add_daemon_set(world, pod("agent"))
    world.settle()
    world.cache.drop_daemon_set(daemons["metadata"]["uid"])
    world.add(agent := pod_of(daemons, pod("agent"), "node-0"))
    world.advance(10)
    assert not world.node_of(agent)

    world.cache.put_daemon_set(daemons)
    assert world.until(lambda: world.node_of(agent)) < 3


@pytest.mark.parametrize(("add", "wait"), [(made_up_daemon, 0), (own_daemon, 300), (nominate, 300)])
def test_a_tenants_pod_that_no_scheduler_binds_keeps_room_for_five_minutes(world, add, wait):
    world.add_nodes(1, gpus=8)
    add(world, pod("ghost", gpus=8, schedulerName="nobody", priority=10**9))
    world.add(pod("work", gpus=8))
    world.advance(0 if not wait else 100)
    world.fail_over()
    waited = world.until(lambda: world.node_of("work")) + (wait and 100)
    assert waited == pytest.approx(wait, abs=1)
    assert len(world.events("ghost", reason="NotAwaited")) == bool(wait)


def test_a_stream_of_nominations_keeps_room_for_a_quarter_of_the_time(world):
    world.add_nodes(1)
    kept = []
    for minute in range(120):
        ghost = nominate(world, pod(f"ghost-{minute}", cpu=8, schedulerName="nobody"))
        for _ in range(12):
            world.advance(5)
            kept.append(bool(world.cache.nominated))
        world.delete(ghost)
    assert 0.15 < sum(kept[120:]) / len(kept[120:]) <= 0.25


@pytest.mark.parametrize("add", [add_daemon, nominate])
def test_a_trusted_pod_keeps_its_room_for_as_long_as_it_waits(world, add):
    world.configure(queues_yaml(queue("a", guaranteed=8)))
    world.add_nodes(1, cpu=8)
    agent = pod("agent", namespace="kube-system", **ELSEWHERE)
    add(world, agent, "node-0") if add is add_daemon else add(world, agent)
    world.add(pod("whole", cpu=8, queue="a"), pod("rest", cpu=7, queue="a"))
    world.advance(HOUR)
    assert [world.node_of("whole"), world.node_of("rest")] == [None, "node-0"]


def test_pods_that_name_another_namespaces_daemon_set_do_not_displace_its_own(world):
    fill_a_node(world)
    daemons = add_daemon_set(world, pod("agent"))
    at_home = {"metadata": {"namespace": world.namespace}}
    world.add(*(merged(pod_of(daemons, pod(f"p-{i}"), "node-0"), at_home) for i in range(20)))
    world.advance(5)
    world.add(agent := pod_of(daemons, pod("agent"), "node-0"))
    assert world.until(lambda: world.node_of(agent)) < 3
    world.delete(*(f"p-{i}" for i in range(20)))
    world.settle()


@pytest.mark.parametrize("add", [own_daemon, nominate])
def test_a_tenants_waiting_pod_keeps_nothing_from_a_guarantee(world, add):
    world.configure(queues_yaml(queue("a", guaranteed={GPU: 8})))
    world.add_nodes(1, gpus=8)
    add(world, pod("ghost", gpus=8, priority=10**9, **ELSEWHERE))
    world.add(pod("owed", gpus=8, queue="a"))
    world.settle()
    assert world.node_of("owed")
