"""A reservation holds against what ranks behind it, and waits only for room that will come."""

import pytest

from reconciler.sandbox.objects import uid_of
from reconciler.scheduler.explain import explain
from tests.support.manifests import GPU, executors, gang_job, pod, pods
from tests.support.queues import queue, queues_yaml
from tests.support.victims import evicted


def reserved_nodes(world):
    return {name for each in world.board.reservations for name in each.capacities}


@pytest.mark.parametrize("small_queue", ["root.team.a", "root.team.b"])
def test_a_guarantee_that_the_holder_shares_is_no_way_past_its_reservation(world, small_queue):
    world.configure(queues_yaml(queue("team", queue("a"), queue("b"), guaranteed={GPU: 8})))
    world.add_nodes(2, gpus=4)
    world.add(pod("running", gpus=1, queue="root.team.a", run_seconds=200))
    world.settle()
    world.add(gang_job("large", members=2, gpus=4, queue="root.team.a"))
    world.advance(5)
    world.add(*pods("small", 3, app="small", gpus=1, queue=small_queue))

    assert world.until(lambda: world.bound("large") or world.bound("small")) == pytest.approx(
        195, abs=1
    )
    assert not world.bound("small")


def test_work_that_waits_for_other_nodes_does_not_count_against_the_cap(world):
    pools = {model: world.add_nodes(2, gpus=8, labels={"model": model}) for model in ("h", "a")}
    for model in pools:
        rules = {"nodeSelector": {"model": model}}
        world.add(pod(f"on-{model}", gpus=1, **rules))
        world.advance(1)
        world.add(gang_job(f"wants-{model}", members=2, gpus=8, **rules))
    world.advance(5)
    world.add(pod("small", gpus=1, nodeSelector={"model": "a"}))
    world.advance(5)

    assert reserved_nodes(world) == {*pools["h"], *pools["a"]}
    assert not world.node_of("small")
    answer = explain(world.board, world.cache.pods[uid_of(world.pod("small"))], world.now)
    assert [each["application"] for each in answer["keptForOthers"]] == ["wants-a"]


DRIVERS = {
    "that owns them": ({}, {}),
    "with Spark's labels": (
        {"labels": {"spark-app-selector": "etl", "spark-role": "driver"}},
        {"labels": {"spark-app-selector": "etl", "spark-role": "executor"}},
    ),
    "with their id": ({"app": "etl"}, {"app": "etl"}),
}


@pytest.mark.parametrize("scarce", ["nodes", "quota"])
@pytest.mark.parametrize("kind", DRIVERS)
def test_executors_pass_a_reservation_that_waits_for_their_driver(world, kind, scarce):
    driver, executor = DRIVERS[kind]
    world.configure(queues_yaml(queue("default", max=4 if scarce == "quota" else None)))
    world.add_nodes(1, cpu=4 if scarce == "nodes" else 16)
    if kind == "that owns them":
        driver = {"annotations": executors(2, after_seconds=10)}
    world.add(pod("driver", **driver))
    world.settle()
    world.add(gang_job("gang", members=4))
    world.advance(10)
    if kind != "that owns them":
        world.add(pod("driver-exec-1", **executor), pod("driver-exec-2", **executor))
    world.add(pod("unrelated", app="other"))
    world.advance(1)

    assert world.node_of("driver-exec-1")
    assert world.node_of("driver-exec-2")
    assert not world.node_of("unrelated")


def test_a_replacement_does_not_reserve_what_its_own_gang_holds(world):
    world.add_nodes(3, cpu=8, gpus=8)
    world.add(gang_job("train", members=3, cpu=4, gpus=8))
    world.settle()
    lost = world.pod("train-2")
    world.delete(world.node(world.node_of(lost)), lost)
    world.add(
        gang_job("train", 3, cpu=4, gpus=8)["spec"]["template"]
        | {"kind": "Pod", "metadata": lost["metadata"] | {"name": "again"}}
    )
    world.advance(10)

    assert not world.node_of("again")
    assert not reserved_nodes(world)


@pytest.mark.parametrize("scheduler", ["yunikorn", "default-scheduler"])
def test_nothing_is_reserved_behind_a_service(world, scheduler):
    world.add_nodes(1)
    world.add(pod("web", cpu=2, node="node-0", restartPolicy="Always", schedulerName=scheduler))
    world.add(pod("large", cpu=8))
    world.advance(10)
    world.add(pod("small"))
    world.settle()
    assert world.node_of("small")


def test_no_quota_is_reserved_behind_a_service(world):
    world.configure(queues_yaml(queue("default", max=8)))
    world.add_nodes(2)
    world.add(pod("web", cpu=2, restartPolicy="Always"), pod("large", cpu=8))
    world.advance(10)
    world.add(pod("small"))
    world.settle()
    assert world.node_of("small")


def test_a_reserved_node_can_be_deleted(world):
    world.configure(queues_yaml(queue("default", max=12)))
    for name in world.add_nodes(2):
        world.add(pod(f"on-{name}", app="a", node=name))
    world.advance(1)
    world.add(pod("first", app="b", cpu=8))
    world.advance(5)
    world.add(pod("second", app="a", cpu=8))
    world.advance(1)
    gone = min(reserved_nodes(world))
    world.delete(world.node(gone), f"on-{gone}")
    world.add(pod("small", cpu=4))
    world.advance(5)

    assert gone not in reserved_nodes(world)
    assert not evicted(world)
