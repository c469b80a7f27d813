"""Where a gang with a topology starts, and what it is told while it cannot."""

from collections import Counter
from itertools import groupby

import pytest

from reconciler.commands.explain import as_text
from reconciler.scheduler.explain import explain
from tests.support.fabric import (
    CLIQUE,
    LEVELS,
    PREFERRED,
    RACK,
    REQUIRED,
    blockers,
    member,
    members,
    rack_of,
    racks,
    racks_of,
    segments,
    start,
)
from tests.support.manifests import ZONE, gang, job, node, pod, pods, task_group, volume
from tests.support.manifests import claim as volume_claim

pytestmark = pytest.mark.tuning(topology_levels=LEVELS)
WAIT = "gang-reconciler/topology-wait"


def runs(names):
    return [(name, len(list(same))) for name, same in groupby(names)]


def test_it_takes_the_tightest_rack_that_holds_it(world):
    start(world, *racks(a1=3, a2=8, a3=5), *members("g", 4, REQUIRED))
    assert racks_of(world, "g") == ["a3"] * 4


def test_of_equal_racks_it_takes_the_one_in_the_fuller_zone(world):
    start(world, *racks(a1=4, a2=4, b1=4), *members("g", 4, REQUIRED))
    assert racks_of(world, "g") == ["b1"] * 4


def test_scattered_room_gives_a_reason_with_numbers_and_buys_no_node(world):
    start(world, *racks(a1=2, a2=3), member("g", 0, 4, REQUIRED))
    world.advance(2000)  # past the Soft timeout, which would let its pods go singly

    assert not world.bound()
    assert not world.placeholders()
    assert world.condition("g-0")["reason"] == "NoDomainFits"
    assert world.why_pending("g-0") == (
        f"No {RACK} has room for the gang: it needs room for 4 members; "
        "the best, a2, has room for 3"
    )


@pytest.mark.parametrize(
    ("size", "label", "reason"),
    [(2, RACK, "Unschedulable"), (3, RACK, "NoDomainFits"), (5, ZONE, "Unschedulable")],
    ids=["a new rack would do", "larger than any rack", "zones grow"],
)
def test_a_full_cluster_asks_for_nodes_only_if_they_could_help(world, size, label, reason):
    start(world, *racks(a1=2, a2=2), *blockers("a1-0", "a1-1", "a2-0", "a2-1"))
    start(world, *members("g", size, dict.fromkeys(REQUIRED, label)))
    assert world.condition("g-0")["reason"] == reason


def test_a_pool_that_is_scaled_to_zero_is_asked_for_nodes(world):
    start(world, node("no-gpus"), *members("g", 2, REQUIRED))
    assert world.condition("g-0")["reason"] == "Unschedulable"

    start(world, *racks(a1=2))
    assert racks_of(world, "g") == ["a1"] * 2


def test_nodes_without_the_label_are_no_domain(world):
    world.add_nodes(4, gpus=8)
    start(world, *racks(a1=1), *members("g", 2, REQUIRED))
    assert not world.bound()


def test_a_preferred_rack_gives_way_to_as_few_as_possible_in_rank_order(world):
    start(world, *racks(a1=3, a2=3, a3=2, a4=1), *members("g", 7, PREFERRED))
    assert sorted(runs(racks_of(world, "g"))) == [("a1", 3), ("a2", 3), ("a4", 1)]


def test_of_equally_few_racks_it_takes_those_that_share_a_zone(world):
    start(world, *racks(a1=4, b1=3, b2=3, c1=4), *members("g", 6, PREFERRED))
    assert set(racks_of(world, "g")) == {"b1", "b2"}


def test_a_preferred_rack_combines_with_a_required_zone(world):
    marks = PREFERRED | dict.fromkeys(REQUIRED, ZONE)
    start(world, *racks(a1=4, b1=4, c1=2, c2=2, c3=2, c4=1), *members("g", 6, marks))
    assert set(racks_of(world, "g")) == {"c1", "c2", "c3"}


def test_a_preferring_gang_uses_unlabelled_nodes_only_for_what_is_left(world):
    world.add_nodes(4, gpus=8)
    start(world, *racks(a1=3), *members("g", 4, PREFERRED))
    assert Counter(racks_of(world, "g")) == {"a1": 3, "node": 1}


@pytest.mark.parametrize("rack_comes_free", [True, False])
def test_it_holds_out_for_a_preferred_rack_for_its_wait_whoever_leads(world, rack_comes_free):
    start(world, *racks(a1=4, a2=3), *blockers("a1-0"))
    world.add(*members("g", 4, PREFERRED | {WAIT: "20m"}))
    world.advance(600)
    assert "It holds out until" in world.why_pending("g-0")
    world.restart()
    if rack_comes_free:
        world.finish("on-a1-0")

    waited = world.until(lambda: world.bound("g"))

    assert waited == pytest.approx(0 if rack_comes_free else 600, abs=2)
    assert len(set(racks_of(world, "g"))) == (1 if rack_comes_free else 2)


def test_each_segment_of_consecutive_ranks_shares_a_rack(world):
    start(world, *racks(a1=3, a2=5, a3=3), *members("g", 8, segments(2)))
    placed = racks_of(world, "g")
    assert len(placed) == 8
    assert placed[::2] == placed[1::2]
    assert len(runs(placed)) == 3


def test_too_few_whole_segments_are_counted_in_the_reason(world):
    start(world, *racks(a1=3, a2=3, a3=3), *members("g", 8, segments(2)))
    assert world.why_pending("g-0").endswith("3 of 4 segments of 2 members have")


def test_a_launcher_has_no_rank(world):
    groups = task_group("launcher", 1), task_group("workers", 4, gpus=8)
    launcher = pod("launcher", app="g", annotations=gang(*groups) | segments(2))
    workers = pods("worker", 4, app="g", gpus=8, annotations=gang(member_of="workers"))
    start(world, *racks(a1=1, a2=2, a3=3), launcher, *workers)
    assert Counter(map(rack_of, world.bound(group="workers"))) == {"a2": 2, "a3": 2}


def test_a_driver_starts_where_its_executors_will_fit(world):
    groups = task_group("driver", 1), task_group("executors", 3, gpus=8)
    start(world, *racks(a1=1, a2=3, a3=2), pod("d", app="g", annotations=gang(*groups) | REQUIRED))
    world.restart()
    start(world, *pods("e", 4, app="g", gpus=8, annotations=gang(member_of="executors")))

    assert racks_of(world, "g") == ["a2"] * 4
    assert world.why_pending("e-3").startswith(f"The gang's own {RACK} has no room")
    assert world.condition("e-3")["reason"] == "NoDomainFits"


@pytest.mark.parametrize("marks", [segments(2), PREFERRED], ids=["segments", "preferred"])
def test_members_that_come_later_take_the_seats_of_their_ranks(world, marks):
    first, *rest = members("g", 6, marks)
    start(world, *racks(a1=2, a2=2, b1=2), first)
    assert len(world.placeholders(bound=True)) == 5
    world.restart()
    for each in reversed(rest):
        start(world, each)
    assert [count for _, count in runs(racks_of(world, "g"))] == [2, 2, 2]


def test_a_pod_to_a_node_is_heeded_among_many_racks(world):
    apart = {
        "labelSelector": {"matchLabels": {"job": "g"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    world.add(*racks(**{f"a{n}": 3 for n in range(30)}, b1=4))
    start(world, *members("g", 4, REQUIRED, gpus=1, labels={"job": "g"}, affinity=rule))
    assert racks_of(world, "g") == ["b1"] * 4


def test_one_members_volume_decides_the_rack(world):
    disk = volume("disk", "local", node="a2-3", claimRef={"namespace": "default", "name": "data"})
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    data = volume_claim("data", "local", volumeName="disk", annotations=bound)
    world.add(*racks(a1=2, a2=4), disk, data | {"status": {"phase": "Bound"}})
    start(world, member("g", 0, 2, REQUIRED), member("g", 1, 2, REQUIRED, claims=["data"]))
    assert racks_of(world, "g") == ["a2"] * 2


@pytest.mark.tuning
def test_an_accelerator_gang_is_compact_by_well_known_labels_without_asking(world):
    for index in range(4):
        for clique in "xyz"[: 3 if index < 2 else 1]:
            world.add(node(f"{clique}-{index}", gpus=8, labels={CLIQUE: clique}))
    start(world, *members("small", 2), *members("large", 4))

    assert len(set(racks_of(world, "small"))) == 1
    assert racks_of(world, "large") == ["x"] * 4
    lead = next(each for each in world.cache.pods.values() if each.name == "large-0")
    shown = as_text(explain(world.board, lead, world.now), world.now)
    assert f"Spread       over 1 domain(s) of {CLIQUE}" in shown
    assert world.board.tally[f"spread {CLIQUE} 1"] == 2


def test_the_compact_default_gives_way_to_a_preferred_node_affinity(world):
    term = {"matchExpressions": [{"key": RACK, "operator": "In", "values": ["a2"]}]}
    liking = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]
    }
    start(world, *racks(a1=2, a2=4), *members("g", 2, affinity={"nodeAffinity": liking}))
    assert racks_of(world, "g") == ["a2"] * 2


def test_small_work_fills_a_broken_rack_first(world):
    start(world, *racks(a1=4, a2=4, a3=4), *blockers("a2-3"))
    start(world, *pods("small", 6, app="small", gpus=4))
    assert set(racks_of(world, "small")) == {"a2"}


BAD = {
    "No node has the label example.com/rak: 0 of 4": dict.fromkeys(REQUIRED, "example.com/rak"),
    "3 does not divide the 4 members": segments(3),
    "segment-size is 'two', and must be a whole number": segments("two"),
    "segment-size needs gang-reconciler/segment-topology": {"gang-reconciler/segment-size": "2"},
    "must be the key of a node label": dict.fromkeys(REQUIRED, "rack=a1"),
    "topology-wait: '10' is not a duration": PREFERRED | {WAIT: "10"},
    f"asks for {RACK} contradicts kai.scheduler/topology-required-placement asks for {ZONE}": (
        REQUIRED | {"kai.scheduler/topology-required-placement": ZONE}
    ),
    "unconstrained-topology contradicts": (
        REQUIRED | {"kueue.x-k8s.io/podset-unconstrained-topology": "true"}
    ),
}


@pytest.mark.parametrize(("cause", "marks"), BAD.items(), ids=BAD)
def test_bad_input_names_its_cause_for_good_and_holds_up_nothing(world, cause, marks):
    start(world, *racks(a1=4), *members("bad", 4, marks), *members("good", 4))
    world.finish(*world.pods("good"))
    world.advance(2000)
    assert not world.bound("bad")
    assert cause in world.why_pending("bad-0")


def test_members_that_disagree_wait_until_they_agree(world):
    other = member("g", 1, 2, dict.fromkeys(REQUIRED, ZONE))
    start(world, *racks(a1=2), member("g", 0, 2, REQUIRED), other)
    assert "contradicts" in world.why_pending("g-0")

    world.patch("g-1", {"metadata": {"annotations": REQUIRED}})
    world.settle()
    assert len(world.bound()) == 2


def test_a_preferred_label_that_no_node_has_gets_a_warning_and_no_wait(world):
    marks = dict.fromkeys(PREFERRED, "example.com/rak") | {WAIT: "1h"}
    start(world, *racks(a1=2), *members("g", 2, marks))
    assert len(world.bound()) == 2
    assert "a label of 0 nodes" in world.events(action="TopologyWarning")[0]["note"]


def test_a_topology_makes_a_plain_job_a_gang(world):
    start(world, *racks(a1=2, a2=2), job("j", 3, app=None, gpus=8, annotations=REQUIRED))
    assert not world.bound()
    start(world, *racks(a3=3))
    assert list(map(rack_of, world.bound())) == ["a3"] * 3


def test_a_pod_in_no_gang_needs_the_label_and_is_warned(world):
    world.add_nodes(1, gpus=8)
    start(world, pod("alone", annotations=REQUIRED))
    assert not world.bound()
    start(world, *racks(a1=1))
    assert world.node_of("alone") == "a1-0"
    assert any("beside no other pod" in each["note"] for each in world.events("alone"))


def test_a_gang_that_may_grow_takes_the_roomiest_domain(world):
    marks = dict.fromkeys(REQUIRED, ZONE)
    world.add(*racks(a1=4, b1=2, b2=2, b3=2))
    start(world, *(member("g", index, 2, marks) for index in range(6)))
    assert sorted(racks_of(world, "g")) == ["b1", "b1", "b2", "b2", "b3", "b3"]


def test_an_application_with_no_task_groups_follows_its_first_pod(world):
    start(world, *racks(a1=1, a2=3, a3=2), pod("driver", app="spark", annotations=REQUIRED))
    world.restart()
    start(world, *pods("exec", 4, app="spark", gpus=8))
    assert racks_of(world, "spark") == ["a2"] * 4
    assert not world.events(type="Warning", action="TaskGroupsWarning")


def test_pods_that_come_together_with_no_task_groups_choose_one_domain(world):
    start(world, *racks(a1=3, a2=3), *pods("p", 4, app="p", gpus=8, annotations=REQUIRED))
    assert racks_of(world, "p") == ["a1"] * 3


def test_a_pod_affinity_keeps_one_gang_in_the_zone_of_another(world):
    near = {"labelSelector": {"matchLabels": {"role": "prefill"}}, "topologyKey": ZONE}
    rule = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}
    world.add(*racks(a1=2, b1=3, b2=1, b3=4))
    start(world, *members("prefill", 3, REQUIRED, labels={"role": "prefill"}))
    start(world, *members("decode", 2, REQUIRED, affinity=rule))
    assert (racks_of(world, "prefill"), racks_of(world, "decode")) == (["b1"] * 3, ["b3"] * 2)
