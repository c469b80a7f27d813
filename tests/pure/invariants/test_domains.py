"""I11."""

import json

import pytest

from tests.pure.invariants.story import OURS, Story
from tests.support.manifests import node, pod

KUEUE, KAI = "kueue.x-k8s.io/podset-", "kai.scheduler/"
REQUIRED = {OURS + "required-topology": "rack"}
SEGMENTS = [
    {OURS + "segment-topology": "rack", OURS + "segment-size": "2"},
    {KUEUE + "slice-required-topology": "rack", KUEUE + "slice-size": "2"},
    {KUEUE + "slice-required-topology-constraints": json.dumps([{"topology": "rack", "size": 2}])},
    {KAI + "segment-topology-required-placement": "rack", KAI + "segment-size": "2"},
]


def racks():
    """The nodes a, b and c are each a rack, and x is in none."""
    story = Story()
    story.add(*(node(name, labels={"rack": name}) for name in "abc"), node("x"))
    return story


def member(name, annotations, *, role="workers", rank=None):
    labels = {"scheduling.x-k8s.io/pod-group": "job", "ray.io/group": role}
    if rank is not None:
        labels["batch.kubernetes.io/job-completion-index"] = str(rank)
    return pod(name, labels=labels, annotations=annotations)


def place(story, nodes):
    for index, name in enumerate(nodes):
        story.bind(f"w{index}", name)


@pytest.mark.parametrize(
    "key",
    [OURS + "required-topology", KUEUE + "required-topology", KAI + "topology-required-placement"],
)
@pytest.mark.parametrize(
    ("nodes", "fault"),
    [("aa", None), ("ab", "in rack=b, while team/w0 runs in a"), ("ax", "has no label rack")],
)
def test_members_share_the_required_domain(key, nodes, fault):
    story = racks()
    story.add(member("w0", {key: "rack"}), member("w1", {key: "rack"}))
    place(story, nodes)
    story.shows(fault)


@pytest.mark.parametrize(
    ("first", "second", "fault"),
    [
        (REQUIRED, {}, "I11"),
        ({OURS + "preferred-topology": "rack"}, {}, None),
        (*[{KUEUE + "required-topology": "rack"}] * 2, None),
        (*[{KUEUE + "required-topology": "rack", KUEUE + "group-name": "g"}] * 2, "I11"),
    ],
)
def test_our_rule_is_for_the_gang_and_kueues_for_a_role(first, second, fault):
    story = racks()
    story.add(member("w0", first, role="head"), member("w1", second))
    place(story, "ab")
    story.shows(fault)


@pytest.mark.parametrize(
    ("leaving", "fault"), [(["w0", "w1"], None), (["w0"], "team/w1 runs in a")]
)
def test_a_gang_moves_whole_or_not_at_all(leaving, fault):
    story = racks()
    story.add(*(member(f"w{index}", REQUIRED) for index in range(3)))
    place(story, "aa")
    for name in leaving:
        story.deleted_by_test.add(story.stored(name)["metadata"]["uid"])
        story.terminate(name)
    story.bind("w2", "b")
    story.shows(fault)


@pytest.mark.parametrize("marks", SEGMENTS)
@pytest.mark.parametrize(
    ("nodes", "fault"), [("aabb", None), ("aaaa", None), ("aaab", "w2 of its segment of 2")]
)
def test_consecutive_ranks_share_a_segments_domain(marks, nodes, fault):
    story = racks()
    story.add(*(member(f"w{rank}", marks, rank=rank) for rank in range(4)))
    place(story, nodes)
    story.shows(fault)


@pytest.mark.parametrize(("nodes", "fault"), [("abab", None), ("abca", "I11")])
def test_pods_without_ranks_are_in_no_more_domains_than_there_are_segments(nodes, fault):
    story = racks()
    story.add(*(member(f"w{index}", SEGMENTS[0]) for index in range(4)))
    place(story, nodes)
    story.shows(fault)
