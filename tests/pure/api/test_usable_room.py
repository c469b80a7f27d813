import pytest

from tests.support.manifests import node, pod, taint
from tests.support.queues import queue, queues_yaml, submitted_by

ANAS = [{"users": ["ana"], "maxresources": {"vcore": 2}}]


@pytest.mark.parametrize(
    ("parent", "leaf", "expected"),
    [
        ({}, {"max": {"pods": 1}}, ("queue root.ml.a", "pods", 1, 1)),
        ({}, {"maxapplications": 1}, ("queue root.ml.a", "applications", 1, 1)),
        ({"max": 3}, {}, ("queue root.ml", "cpu", 3000, 2000)),
        ({}, {"limits": ANAS}, ("user ana in queue root.ml.a", "cpu", 2000, 2000)),
    ],
)
async def test_the_limit_that_stops_a_queue_is_named(world, site, get, parent, leaf, expected):
    world.configure(queues_yaml(queue("ml", queue("a", **leaf), **parent), queue("idle", max=0)))
    world.add_nodes(1)
    for name in ("first", "second"):
        world.add(pod(name, app=name, cpu=2, queue="root.ml.a", annotations=submitted_by("ana")))
        world.advance(1)

    (stopped,) = await get("/reconciler/limits")

    assert stopped["queue"] == "root.ml.a"
    assert [tuple(each.values()) for each in stopped["reached"]] == [(*expected, True)]


async def test_a_removed_queue_drains_and_shows_no_templates_limit(world, site, get):
    rules = [
        {"name": "provided"},
        {"name": "tag", "value": "namespace", "create": True},
    ]
    rest = {
        "root": {"childtemplate": {"resources": {"max": {"vcore": 4}}}},
        "placementrules": rules,
    }
    world.configure(queues_yaml(queue("old"), **rest))
    world.add_nodes(1)
    world.add(pod("a", app="a", cpu=6, queue="root.old"), pod("b", app="b"))
    world.settle()
    world.configure(queues_yaml(queue("new"), **rest))
    world.settle()

    children = (await get("/partition/default/queues"))["children"]

    assert {each["queuename"]: (each["status"], each.get("maxResource")) for each in children} == {
        "root.default": ("Active", {"vcore": 4000}),
        "root.new": ("Active", None),
        "root.old": ("Draining", None),
    }
    assert await get("/reconciler/limits") == []


async def test_nodes_come_with_their_taints_and_any_label(world, site, get):
    world.add(
        node(
            "a", taints=[taint("node.kubernetes.io/not-ready")], labels={"example.com/rack": "r1"}
        ),
        node("b", taints=[taint("team", "ml")], labels={"nvidia.com/gpu.product": "H100"}),
    )
    world.settle()

    nodes = await get("/reconciler/nodes?label=example.com/rack")

    assert [(each["condition"], each["nodes"]) for each in nodes["taints"]] == [
        ("not ready", [0]),
        (None, [1]),
    ]
    assert [each["meaning"] for each in nodes["groupings"]] == ["model", "rack"]
    assert nodes["labelValues"] == ["r1", None]
    assert (await get("/reconciler/nodes/b"))["taints"][0]["value"] == "ml"


@pytest.mark.tuning(model_label="example.com/card", topology_levels="example.com/bay")
async def test_nodes_can_be_grouped_by_the_labels_of_the_settings(world, site, get):
    world.add_nodes(1, labels={"example.com/card": "x1", "example.com/bay": "a"})
    world.settle()

    assert (await get("/reconciler/nodes"))["groupings"] == [
        {"label": "example.com/card", "meaning": "model"},
        {"label": "example.com/bay", "meaning": "bay"},
    ]
