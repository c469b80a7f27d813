"""Models, fair share and states, as a file gives them."""

import pytest

from reconciler.model.config.placement import parse_namespace_quota, queue_spec
from tests.pure.config.builders import errors, load, queue, tree, warnings

H100 = "nvidia.com/gpu@NVIDIA-H100"
REMEMBERS = "properties: {fairshare.half-life: 1h}"


def test_a_model_is_taken_wherever_a_resource_is():
    both = f"{{max: {{{H100}: 24, vcore@NVIDIA-H100: 500m}}, guaranteed: {{{H100}: 8}}}}"
    text = queue(
        f"parent: true, resources: {both}, childtemplate: {{resources: {both}}}, "
        f"limits: [{{users: [ana], groups: [ml], maxresources: {{{H100}: 4}}}}]"
    )
    spec = load(text).queues["root.a"]
    assert warnings(text) == ""
    assert spec.max == spec.template.max == {H100: 24, "cpu@NVIDIA-H100": 500}
    assert spec.guaranteed == spec.template.guaranteed == {H100: 8}
    assert spec.user_limits["ana"].resources == spec.group_limits["ml"].resources == {H100: 4}
    quota = parse_namespace_quota({"yunikorn.apache.org/namespace.quota": f'{{"{H100}": "2"}}'})
    assert quota.max == {H100: 2}


def test_a_model_is_held_against_its_own_bound_and_its_resources():
    sized = "resources: {{guaranteed: {{{}: 9}}, max: {{{}: 8}}}}".format
    assert f"guaranteed {H100} 9 is above the max" in errors(queue(sized(H100, H100)))
    assert f"{H100} 9 is above the max" in warnings(queue(sized(H100, "nvidia.com/gpu")))
    assert warnings(queue(sized("nvidia.com/gpu", H100))) == ""


@pytest.mark.parametrize("model", ["", "NVIDIA H100", "a@b", "-a", "x" * 64])
def test_a_model_that_no_label_can_hold_is_named(model):
    said = warnings("\n" + queue(f"resources: {{max: {{'nvidia.com/gpu@{model}': 1}}}}"))
    assert said.startswith("line 2: root.a: resources.max.nvidia.com/gpu@")
    assert f"no node can have the model {model!r}" in said


@pytest.mark.parametrize(
    ("text", "seconds"), [("7d", 604_800), ("1d12h", 129_600), ("0.5d", 43_200), ("90m", 5400)]
)
def test_a_half_life_may_be_in_days(text, seconds):
    queues = load(queue(f"properties: {{fairshare.half-life: {text}}}")).queues
    assert queues["root.a"].properties.half_life == seconds


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        *(("fairshare.weight", each, "a number") for each in ("0", "-1", "nan", "1,5", "1e999")),
        *(("fairshare.half-life", each, "a duration") for each in ("0", "7", "1w", "1dx", "999d")),
        ("state", "paused", "one of open, held, closed"),
    ],
)
def test_a_bad_value_gets_its_line_and_cause_and_changes_nothing(key, value, cause):
    text = "\n\n" + tree(f"{{name: a, properties: {{{key}: '{value}'}}}}", REMEMBERS)
    assert warnings(text).startswith(f"line 3: root.a: property {key}: '{value}' is not {cause}")
    assert load(text).queues["root.a"].properties == load(queue("")).queues["root.a"].properties


def test_fair_share_belongs_to_one_queue_and_a_weight_needs_it_above():
    text = tree("{name: a, properties: {fairshare.weight: 2.5}, queues: [{name: b}]}", REMEMBERS)
    found = [
        (each.properties.half_life, each.properties.weight) for each in load(text).queues.values()
    ]
    assert (found, warnings(text)) == ([(3600, 1), (None, 2.5), (None, 1)], "")
    assert "parent has no fairshare.half-life" in warnings(
        queue("properties: {fairshare.weight: 2}")
    )


def test_a_state_covers_every_queue_below():
    text = queue("properties: {state: Held}, queues: [{name: b, properties: {state: open}}]")
    for path in ("root.a.b", "root.a.made.later"):
        assert queue_spec(load(text), path).properties.held_by == "root.a"
    assert queue_spec(load(text), "root.other").properties.state == "open"
    assert "state has no effect: root.a is held" in warnings(text)
