"""I1 for queues, users and groups."""

import json

import pytest

from tests.pure.invariants.story import Story, member, placeholder
from tests.support.invariants import KNOWN_INVALID
from tests.support.manifests import GPU, config_map, manifest, node, pod

LEAF = "root.org.ml"
MODEL = "nvidia.com/gpu.product"


def config(**org):
    org = {"name": "Org", "submitacl": "*", "queues": [{"name": "ml"}, {"name": "etl"}], **org}
    document = {"partitions": [{"name": "default", "queues": [org]}]}
    return config_map("yunikorn-configs", {"queues.yaml": json.dumps(document)})


def cpus(count):
    return {"max": {"vcore": count}}


def with_config(**org):
    story = Story(1)
    story.add(config(**org))
    return story


@pytest.mark.parametrize(("most", "fault"), [(2, None), ("1500m", "root.org to 2 cpu")])
def test_a_max_covers_the_subtree(most, fault):
    story = with_config(resources=cpus(most))
    story.run("one", queue=LEAF)
    story.run("two", queue="root.org.etl")
    story.shows(fault)


@pytest.mark.parametrize(("cpu", "fault"), [(1, None), (2, "to 3 cpu, past its limit of 2")])
def test_pods_that_yunikorn_bound_count(cpu, fault):
    story = with_config(resources=cpus(2))
    story.add(pod("old", node="node-0", queue=LEAF, cpu=cpu))
    story.run("new", queue=LEAF)
    story.shows(fault)


@pytest.mark.parametrize(("app", "fault"), [("a", None), ("b", "2 applications")])
def test_maxapplications(app, fault):
    story = with_config(maxapplications=1)
    story.run("one", app="a", queue=LEAF)
    story.run("two", app=app, queue=LEAF)
    story.shows(fault)


@pytest.mark.parametrize(
    ("whose", "second", "fault"),
    [
        ({"users": ["*"]}, ["raj", "vision"], None),
        ({"users": ["*"]}, ["ana", "vision"], "user ana in root.org"),
        ({"groups": ["vision"]}, ["raj", "speech"], None),
        ({"groups": ["vision"]}, ["raj", "vision"], "group vision in root.org"),
    ],
)
def test_each_user_has_the_limit_and_a_group_shares_it(whose, second, fault):
    story = with_config(limits=[{**whose, "maxresources": {"vcore": 1}}])
    story.run("one", queue=LEAF, user=["ana", "vision"])
    story.run("two", queue=LEAF, user=second)
    story.shows(fault)


@pytest.mark.parametrize(
    ("annotations", "fault"),
    [({"yunikorn.apache.org/namespace.quota": '{"cpu": "2"}'}, None), ({}, "root.org.team")],
)
def test_a_namespace_quota_goes_before_the_template(annotations, fault):
    story = with_config(childtemplate={"resources": cpus(1)})
    story.add(manifest("v1", "Namespace", "team", annotations=annotations))
    story.run("p", cpu=2, queue="root.org.team")
    story.shows(fault)


@pytest.mark.parametrize(
    ("seconds", "cpu", "fault"), [(1, 2, None), (1, 3, "3 cpu"), (7, 2, "limit of 1")]
)
def test_a_lowered_max_excuses_briefly_what_the_old_one_allowed(seconds, cpu, fault):
    story = with_config(resources=cpus(2))
    story.add(config(resources=cpus(1)))
    story.wait(seconds)
    story.run("p", cpu=cpu, queue=LEAF)
    story.shows(fault)


@pytest.mark.parametrize("how", ["marked", "unreadable", "deleted"])
@pytest.mark.parametrize(("cpu", "fault"), [(2, None), (3, "limit of 2")])
def test_the_last_good_config_stays_in_force(how, cpu, fault):
    story = with_config(resources=cpus(2))
    bad = config(resources=cpus(1))
    if how == "marked":
        bad["metadata"]["annotations"] = {KNOWN_INVALID: ""}
    else:
        bad["data"]["queues.yaml"] += "]"
    story.drop("yunikorn-configs") if how == "deleted" else story.add(bad)
    story.wait(7)
    story.run("p", cpu=cpu, queue=LEAF)
    story.shows(fault)


@pytest.mark.parametrize(("newcomer", "fault"), [("worker", None), ("other", "limit of 0.5")])
def test_only_its_member_may_replace_a_placeholder_under_a_lowered_max(newcomer, fault):
    story = with_config(resources=cpus(1))
    story.add(placeholder("held", 1))
    story.bind("held", queue=LEAF)
    story.add(config(resources=cpus("500m")))
    story.wait(7)
    story.add(member("worker", 1), pod("other"))
    story.terminate("held")
    story.bind(newcomer, queue=LEAF)
    story.shows(fault)


def with_models(**org):
    story = with_config(**org)
    story.add(*(node(name, gpus=8, labels={MODEL: name.upper()}) for name in ("h100", "a100")))
    return story


@pytest.mark.parametrize(("second", "fault"), [("a100", None), ("h100", f"to 3 {GPU}@H100")])
@pytest.mark.parametrize(
    "limit",
    [
        {"resources": {"max": {f"{GPU}@H100": 2}}},
        {"limits": [{"users": ["*"], "maxresources": {f"{GPU}@H100": 2}}]},
    ],
)
def test_a_limit_by_model_counts_on_the_nodes_of_that_model(limit, second, fault):
    story = with_models(**limit)
    story.run("one", "h100", gpus=2, queue=LEAF)
    story.run("two", second, gpus=1, queue=LEAF)
    story.shows(fault)


def test_pods_on_a_relabelled_node_no_longer_count_as_the_old_model():
    story = with_models(resources={"max": {f"{GPU}@H100": 2}})
    story.run("one", "h100", gpus=2, queue=LEAF)
    story.change("h100", labels={MODEL: "H200"})
    story.change("a100", labels={MODEL: "H100"})
    story.wait(7)
    story.run("two", "a100", gpus=2, queue=LEAF)
    story.shows(None)


@pytest.mark.parametrize(("app", "fault"), [("begun", None), ("new", f"{LEAF} is held")])
def test_a_held_queue_starts_no_new_work(app, fault):
    story = with_config()
    story.run("first", app="begun", queue=LEAF)
    story.add(config(properties={"state": "held"}))
    story.wait(7)
    story.run("second", app=app, queue=LEAF)
    story.shows(fault)
