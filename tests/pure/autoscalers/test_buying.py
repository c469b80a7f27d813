"""Which nodes are bought for waiting work, under the stand-in autoscaler."""

import pytest

from reconciler.kube import kinds
from reconciler.sandbox.objects import annotations_of, labels_of
from tests.support.clouds import (
    IN_ONE_ZONE,
    MODEL,
    RACK,
    REQUIRED,
    autoscale,
    bought,
    group,
    training,
)
from tests.support.manifests import (
    ZONE,
    executors,
    gang,
    pod,
    pods,
    resource_quota,
    taint,
    task_group,
)
from tests.support.queues import queue, queues_yaml
from tests.support.victims import evicted

ZONES = ("a", "b", "c")
HOSTNAME = "kubernetes.io/hostname"
EITHER_WAY = pytest.mark.parametrize("requests", [None, "answered"])


def starts(world, members=4, app="train", within=3600):
    return world.until(lambda: len(world.running(app)) == members, within=within)


@EITHER_WAY
def test_a_plain_gang_buys_a_node_for_each_member(world, requests):
    cloud = autoscale(world, group(), requests=requests)
    world.add(training())
    assert starts(world) < 330
    assert len(bought(cloud)) == 4
    assert not world.all(kinds.PROVISIONING_REQUESTS)
    assert not world.all(kinds.POD_TEMPLATES)


@EITHER_WAY
def test_a_gang_buys_in_one_zone_though_the_autoscaler_balances_them(world, requests):
    world.add_nodes(1, cpu=1, zone="b")
    cloud = autoscale(world, group(zones=ZONES), requests=requests)
    world.add(training(annotations=IN_ONE_ZONE))
    assert starts(world) < 330
    assert bought(cloud) == [("gpu", "b")] * 4
    assert not world.placeholders()


@EITHER_WAY
def test_one_pod_finds_a_rack_and_the_next_gang_remembers_it(world, requests):
    racks = [group(name, labels={RACK: name}, boot_seconds=75) for name in ("r1", "r2")]
    cloud = autoscale(world, *racks, requests=requests)
    world.add(training(annotations={REQUIRED: RACK}, run_seconds=60))
    starts(world)
    assert bought(cloud) == [("r1", None)] * 4

    world.until(lambda: not world.all(kinds.NODES))
    world.restart()
    world.add(training("next", annotations={REQUIRED: RACK}))
    assert starts(world, app="next") < 100


def test_requests_that_one_pass_has_no_time_for_are_made_in_the_next(world, monkeypatch):
    monkeypatch.setattr("reconciler.controllers.scale_up.review._MOST_NEW_CHOICES", 1)
    world.add_nodes(1, cpu=1, zone="a")
    autoscale(world, group(zones=ZONES))
    world.add(*(training(f"train-{n}", 2, annotations=IN_ONE_ZONE) for n in range(3)))
    world.advance(3)
    assert len(world.placeholders()) == 6


def test_only_the_model_for_which_the_queue_has_quota_is_bought(world):
    most = {"nvidia.com/gpu@A100": 16, "nvidia.com/gpu@H100": 32}
    world.configure(queues_yaml(queue("ml", max=most)))
    cloud = autoscale(world, group("a100", model="A100"), group("h100", model="H100", price=2))
    world.add(training(queue="ml"))
    starts(world)
    assert bought(cloud) == [("h100", None)] * 4


def test_an_idle_node_of_another_model_does_not_stop_it(world):
    world.add_nodes(1, gpus=8, labels={MODEL: "A100"})
    cloud = autoscale(world, group(model="H100"))
    world.add(training())
    starts(world)
    assert len(bought(cloud)) == 4


@EITHER_WAY
def test_idle_nodes_in_each_zone_are_added_to_in_one(world, requests):
    for zone in ZONES:
        world.add_nodes(2, gpus=8, zone=zone)
    cloud = autoscale(world, group(zones=ZONES), requests=requests)
    world.add(training(annotations=IN_ONE_ZONE))
    starts(world)
    assert len(bought(cloud)) == 2


def test_each_segment_buys_its_own_rack(world):
    for rack in ("r1", "r2"):
        world.add_nodes(1, cpu=1, labels={RACK: rack})
    cloud = autoscale(world, *(group(name, labels={RACK: name}, most=2) for name in ("r1", "r2")))
    segments = {"gang-reconciler/segment-size": "2", "gang-reconciler/segment-topology": RACK}
    world.add(training(annotations=segments))
    assert starts(world) < 330
    assert sorted(bought(cloud)) == [("r1", None)] * 2 + [("r2", None)] * 2


def test_members_that_shun_each_other_get_a_node_each(world):
    world.add_nodes(1, cpu="100m", zone="a")
    cloud = autoscale(world, group(zones=ZONES))
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"role": "worker"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    world.add(training(gpus=1, annotations=IN_ONE_ZONE, labels={"role": "worker"}, affinity=apart))
    assert starts(world) < 330
    assert len(bought(cloud)) == 4


@pytest.mark.parametrize("marks", [IN_ONE_ZONE, {}], ids=["its zone", "its model"])
def test_a_running_gang_that_loses_a_node_gets_one_like_it(world, marks):
    own = world.add_nodes(4, gpus=8, zone="b", labels={MODEL: "H100"})
    world.add_nodes(1, gpus=8, zone="a", labels={MODEL: "A100"})
    groups = (group(name.lower(), model=name, zones=ZONES) for name in ("A100", "H100"))
    cloud = autoscale(world, *groups)
    marks = marks | gang(task_group("workers", 4, gpus=8))
    world.add(*pods("train", 4, app="train", gpus=8, annotations=marks))
    starts(world)

    [lost] = [each for each in world.pods() if world.node_of(each) == own[0]]
    world.delete(world.node(own[0]), lost)
    world.add(pod("train-4", app="train", gpus=8, annotations=marks))
    starts(world)
    [(model, zone)] = bought(cloud)
    assert model == "h100"
    assert zone == "b" or REQUIRED not in marks


def test_members_that_come_later_are_bought_for_under_a_full_resource_quota(world):
    cloud = autoscale(world, group())
    size = {"gpus": 8, "app": "etl", "namespace": "team"}
    marks = gang(task_group("driver", 1, gpus=8), task_group("executors", 3, gpus=8))
    marks |= executors(3, after_seconds=5, annotations=gang(member_of="executors"), **size)
    world.add(resource_quota("all", {"requests.nvidia.com/gpu": 32}, namespace="team"))
    world.add(pod("driver", annotations=marks, **size))
    assert starts(world, app="etl") < 330
    assert len(bought(cloud)) == 4


def test_no_more_is_bought_than_the_queue_would_let_run(world):
    world.configure(queues_yaml(queue("ml", max={"nvidia.com/gpu": 40})))
    world.add_nodes(1, cpu=1, zone="a")
    cloud = autoscale(world, group(zones=ZONES))
    world.judge_at_rest()
    world.add(*(training(name, queue="ml", annotations=IN_ONE_ZONE) for name in ("train", "next")))
    world.advance(3600)
    assert (len(world.running()), len(bought(cloud))) == (4, 4)


def test_a_pod_behind_a_reservation_buys_a_node(world):
    world.add_nodes(2, gpus=8, labels={"pool": "fixed"})
    cloud = autoscale(world, group())
    world.add(pod("long", gpus=8, activeDeadlineSeconds=7200))
    world.advance(5)
    world.add(training(members=2, nodeSelector={"pool": "fixed"}))
    world.advance(20)
    world.add(pod("small", app="small", gpus=1))
    assert starts(world, 1, app="small") < 330
    world.advance(60)
    assert len(bought(cloud)) == 1
    assert not world.placeholders()


def test_a_pod_that_bought_its_way_past_a_reservation_is_not_moved_into_it(world):
    world.add_nodes(2, gpus=8, labels={"pool": "fixed"})
    cloud = autoscale(world, group(idle_seconds=15), consolidates=True)
    world.add(pod("long", gpus=8, activeDeadlineSeconds=7200))
    world.advance(5)
    world.add(training(members=2, nodeSelector={"pool": "fixed"}))
    world.advance(20)
    world.add(pod("small", app="small", gpus=1))
    world.advance(1800)
    assert (len(world.running("small")), cloud.evicted) == (1, [])


def test_a_model_that_only_other_pools_have_had_is_not_asked_for(world):
    pools = (group(m.lower(), model=m, labels={"pool": m}) for m in ("A100", "H100", "L4"))
    cloud = autoscale(world, *pools)
    for pool in ("A100", "H100", "L4"):
        world.add(training(pool.lower(), 2, nodeSelector={"pool": pool}, run_seconds=60))
        assert starts(world, 2, pool.lower()) < 330
        world.until(lambda: not world.all(kinds.NODES))
    assert len(bought(cloud)) == 6


@pytest.mark.parametrize("preemptible", [True, False])
@pytest.mark.parametrize("as_gang", [True, False])
def test_work_preempts_or_buys(world, as_gang, preemptible):
    world.configure(queues_yaml(queue("owed", guaranteed={"nvidia.com/gpu": 16}), queue("other")))
    world.add_nodes(2, gpus=8)
    cloud = autoscale(world, group())
    world.add(*pods("old", 2, gpus=8, queue="other", priority=0 if preemptible else 100))
    if not preemptible:
        mine = {"nvidia.com/gpu": 16}
        world.configure(queues_yaml(*(queue(n, guaranteed=mine) for n in ("owed", "other"))))
    world.advance(5)
    lone = pods("train", 2, app="train", gpus=8, queue="owed")
    world.add(*([training(members=2, queue="owed")] if as_gang else lone))
    starts(world, 2)
    assert (len(evicted(world)), len(bought(cloud))) == ((2, 0) if preemptible else (0, 2))


@pytest.mark.parametrize(("limit", "nodes"), [(50, 0), (3000, 4)])
@pytest.mark.parametrize("as_gang", [True, False])
def test_nothing_is_bought_if_running_work_ends_before_a_node_boots(world, as_gang, limit, nodes):
    world.add_nodes(4, gpus=8)
    cloud = autoscale(world, group())
    world.add(*pods("old", 4, gpus=8, activeDeadlineSeconds=limit))
    world.advance(1)
    world.add(*([training()] if as_gang else pods("train", 4, app="train", gpus=8)))
    world.advance(20)
    assert ("running work ends" in world.why_pending("train-0")) == (not nodes)
    starts(world)
    assert len(bought(cloud)) == nodes


def test_the_time_to_boot_is_learned(world):
    autoscale(world, group(boot_seconds=900))
    world.add(training("first", activeDeadlineSeconds=600))
    starts(world, app="first")
    world.advance(5)
    world.restart()
    world.add(training())
    world.advance(30)
    assert "running work ends" in world.why_pending("train-0")
    assert 900 <= world.cache.autoscaler.boot_seconds < 930


@pytest.mark.parametrize(
    ("marks", "is_kept"),
    [({}, True), ({"gang-reconciler/gang-style": "elastic"}, False)],
    ids=["rigid", "elastic"],
)
def test_consolidation_leaves_a_rigid_gang_whole(world, marks, is_kept):
    cloud = autoscale(world, group(), consolidates=True)
    world.add(training(members=2, annotations=marks))
    starts(world, 2)
    world.add_nodes(1, gpus=8)
    world.advance(1200)
    assert len(cloud.evicted) == (not is_kept)


def test_a_members_own_word_on_eviction_stands(world):
    world.add_nodes(2, gpus=8)
    autoscale(world)
    world.add(training(members=2, annotations={"karpenter.sh/do-not-disrupt": "1h"}))
    starts(world, 2)
    assert annotations_of(world.pod("train-0"))["karpenter.sh/do-not-disrupt"] == "1h"


@pytest.mark.parametrize("key", ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"])
def test_a_slot_leaves_a_node_that_is_being_removed(world, key):
    world.add_nodes(3, gpus=8)
    marks = gang(task_group("driver", 1, gpus=8), task_group("executors", 1, gpus=8))
    world.add(pod("driver", app="etl", gpus=8, annotations=marks))
    world.advance(10)
    [before] = map(world.node_of, world.placeholders())
    world.patch(world.node(before), {"spec": {"taints": [taint(key)]}})
    world.advance(5)
    [after] = map(world.node_of, world.placeholders())
    assert after not in (None, before)


def test_with_no_autoscaler_nothing_is_written_for_one(world):
    world.add_nodes(3, gpus=8, zone="a")
    world.add(training("runs", 2), training(annotations=IN_ONE_ZONE))
    world.advance(7200)
    assert world.condition("train-0")["reason"] == "Unschedulable"
    assert not any("do-not-disrupt" in str(obj) or "scale-up" in str(obj) for obj in world.history)
    assert not world.controller("scale-up").work_queue.taken


def test_a_placeholder_has_no_label_of_its_member(world):
    world.add_nodes(1, cpu=1, zone="a")
    autoscale(world)
    world.add(training(annotations=IN_ONE_ZONE, labels={"app.kubernetes.io/name": "scheduler"}))
    world.advance(5)
    assert [each["spec"]["nodeSelector"] for each in world.placeholders()] == [{ZONE: "a"}] * 4
    assert "app.kubernetes.io/name" not in labels_of(world.placeholders()[0])
    assert world.condition("train-0")["reason"] == "WaitingForNodes"
