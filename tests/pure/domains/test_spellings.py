"""Kueue's, KAI's, Volcano's and Kubernetes' own ways to ask, each in its own scope."""

import json
from collections import Counter

import pytest

from tests.support import operators as op
from tests.support.fabric import (
    INDEX,
    LEVELS,
    RACK,
    REQUIRED,
    members,
    rack_of,
    racks,
    racks_of,
    segments,
    start,
)
from tests.support.manifests import ZONE, gang, job, pod, pods, task_group
from tests.support.operator_pods import made_for

pytestmark = pytest.mark.tuning(topology_levels=LEVELS)
KUEUE, KAI = "kueue.x-k8s.io/podset-", "kai.scheduler/"


def two_groups(marks):
    """Of two CPU pods each, which the compact default leaves alone."""
    groups = task_group("one", 2, cpu=8), task_group("two", 2, cpu=8)
    return [
        each
        for name in ("one", "two")
        for each in pods(name, 2, app="g", cpu=8, annotations=gang(*groups, member_of=name) | marks)
    ]


def racks_by_group(world):
    return [set(map(rack_of, world.bound(group=name))) for name in ("one", "two")]


@pytest.mark.parametrize("how", ["required", "preferred"])
def test_kueue_asks_for_each_pod_set(world, how):
    start(world, *racks(a1=1, a2=2, a3=2, a4=1), *two_groups({f"{KUEUE}{how}-topology": RACK}))
    assert sorted(map(sorted, racks_by_group(world))) == [["a2"], ["a3"]]


@pytest.mark.parametrize(
    "marks",
    [
        {KUEUE + "required-topology": RACK, KUEUE + "group-name": "both"},
        {KAI + "topology-required-placement": RACK},
        {KAI + "topology-preferred-placement": "rack"},
    ],
    ids=["Kueue's group", "KAI", "KAI's alias"],
)
def test_these_ask_for_the_whole_gang(world, marks):
    start(world, *racks(a1=2, a2=2, a3=5), *two_groups(marks))
    assert racks_by_group(world) == [{"a3"}, {"a3"}]


@pytest.mark.parametrize(
    "marks",
    [
        {KUEUE + "slice-required-topology": RACK, KUEUE + "slice-size": "2"},
        {KAI + "segment-topology-required-placement": RACK, KAI + "segment-size": "2"},
        {KAI + "segment-topology-preferred-placement": RACK, KAI + "segment-size": "2"},
    ],
    ids=["Kueue", "KAI", "KAI, preferred"],
)
def test_segments(world, marks):
    start(world, *racks(a1=3, a2=3), *members("g", 4, marks))
    assert sorted(racks_of(world, "g")[::2]) == sorted(racks_of(world, "g")[1::2]) == ["a1", "a2"]


def test_preferred_segments_give_way(world):
    marks = {KAI + "segment-topology-preferred-placement": RACK, KAI + "segment-size": "2"}
    start(world, *racks(a1=3, a2=1), *members("g", 4, marks))
    assert len(world.bound()) == 4


def test_kueues_nested_slices(world):
    layers = json.dumps([{"topology": ZONE, "size": 4}, {"topology": RACK, "size": 2}])
    marks = {KUEUE + "slice-required-topology-constraints": layers}
    start(world, *racks(a1=3, a2=3, b1=3, c1=2, c2=2, c3=2), *members("g", 8, marks))
    placed = racks_of(world, "g")
    assert placed[::2] == placed[1::2]
    assert "".join(each[0] for each in placed) in ("aaaacccc", "ccccaaaa")


def test_kais_annotation_on_a_job_counts_though_its_pods_came_first(world):
    marked = job("j", 3, app=None, gpus=8)
    start(world, marked)
    world.patch(marked, {"metadata": {"annotations": {KAI + "topology-required-placement": RACK}}})
    start(world, *racks(a1=2, a2=2))
    assert not world.bound()


@pytest.mark.parametrize(
    ("topology", "wanted"),
    [
        ({"highestTierAllowed": 1}, {"b1"}),
        ({"mode": "hard", "highestTierName": "rack"}, {"b1"}),
        ({"mode": "soft", "highestTierAllowed": 1}, {"b1"}),
        ({"highestTierAllowed": 2}, {"a1", "a2"}),
    ],
)
def test_volcanos_tiers_are_the_levels(world, topology, wanted):
    group = op.pod_group(op.VOLCANO, "g", minMember=3, networkTopology=topology)
    world.add(*racks(a1=2, a2=1, **({"b1": 4} if "b1" in wanted else {"b1": 2})))
    start(world, group, *pods("p", 3, cpu=8, **op.in_volcano("g")))
    assert (len(world.bound()), set(map(rack_of, world.bound()))) == (3, wanted)


def test_volcanos_subgroups_are_segments(world):
    policy = {"name": "pairs", "subGroupSize": 2, "networkTopology": {"highestTierAllowed": 1}}
    group = op.pod_group(op.VOLCANO, "g", minMember=4, subGroupPolicy=[policy])
    start(world, *racks(a1=3, a2=1, a3=3), group, *pods("p", 4, cpu=8, **op.in_volcano("g")))
    assert Counter(map(rack_of, world.bound())) == {"a1": 2, "a3": 2}


def test_the_native_constraint(world):
    group = op.native_group("g", 3)
    group["spec"]["schedulingConstraints"] = {"topology": [{"key": RACK}]}
    reference = {"schedulingGroup": {"podGroupName": "g"}}
    start(world, *racks(a1=2, a2=3), group, *pods("p", 3, cpu=8, **reference))
    assert list(map(rack_of, world.bound())) == ["a2"] * 3


def test_a_leaders_rank_comes_before_its_workers(world):
    marks = op.GANG | segments(2)
    start(world, *racks(a1=3, a2=3), op.leader_worker_set("s", 4, worker_cpu=8))
    start(world, op.lws_pod("s", 0, 4, cpu=8, annotations=marks))
    start(world, *(op.lws_pod("s", index, 4, cpu=8, annotations=marks) for index in (3, 2, 1)))
    placed = [rack_of(world.pod(f"s-0-{index}")) for index in range(4)]
    assert placed[0] == placed[1] != placed[2] == placed[3]


def test_a_jobsets_ranks_run_on_from_job_to_job(world):
    replicated = op.replicated_job("w", 2, 2, cpu=8)
    world.add(op.jobset("s", replicated, annotations=segments(2)))
    for each in made_for(world.store.objects["JobSet.jobset.x-k8s.io"]["default", "s"]):
        world.add(each)
    for each in world.pods():
        world.patch(each, {"metadata": {"labels": {INDEX: each["metadata"]["name"][-1]}}})
    start(world, *racks(a1=3, a2=3))
    placed = [rack_of(world.pod(f"s-w-{job}-{index}")) for job in (0, 1) for index in (0, 1)]
    assert placed[0] == placed[1] != placed[2] == placed[3]


def test_a_duplicate_rank_costs_only_that_pod_its_place(world):
    made = members("g", 6, REQUIRED | {"gang-reconciler/required-topology": ZONE})
    twin = pod("twin", app="g", gpus=8, labels={INDEX: "4"}, annotations=gang(member_of="workers"))
    start(world, *racks(a1=2, a2=2, a3=2), *(each for each in made if "g-5" not in str(each)), twin)
    placed = racks_of(world, "g")
    assert (len(placed), placed[::2]) == (6, placed[1::2])
