"""The properties that limit work, or set the terms of its eviction."""

import math

import pytest

from reconciler.model.config.configmaps import read_config
from reconciler.model.config.placement import queue_spec
from tests.pure.config.builders import errors, load, queue, tree

TERMS = "properties: {preemption.max-grace: 90s, preemption.budget-patience: Never}"


def terms(spec):
    return spec.properties.max_grace, spec.properties.budget_patience


def test_a_victim_gets_ten_minutes_and_a_budget_thirty():
    assert terms(load(queue("")).queues["root.a"]) == (600, 1800)


def test_the_terms_of_eviction_are_inherited_by_dynamic_queues_too():
    template = "childtemplate: {properties: {preemption.budget-patience: 1d12h}}"
    partition = load(tree(f"{{name: a}}, {{name: b, parent: true, {template}}}", TERMS))
    assert terms(partition.queues["root.a"]) == (90, math.inf)
    assert terms(queue_spec(partition, "root.made")) == (90, math.inf)
    assert terms(queue_spec(partition, "root.b.made")) == (90, 129_600)


def test_a_time_limit_may_be_in_days():
    properties = load(queue("properties: {time-limit.max: 7d}")).queues["root.a"].properties
    assert properties.max_time_limit == 604_800


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("preemption.max-grace", "0s"),
        ("preemption.max-grace", "never"),
        ("preemption.budget-patience", "30"),
        ("preemption.min-runtime", "-1h"),
        ("gang.recovery-timeout", "soon"),
        ("time-limit.default", "4 hours"),
        ("time-limit.max", "1w"),
    ],
)
def test_a_bad_value_of_a_limit_is_an_error(key, value):
    said = errors("\n" + queue(f"properties: {{{key}: '{value}'}}"))
    assert said.startswith(f"line 2: root.a: property {key}: '{value}' is not a")


def test_a_last_good_config_with_such_a_value_is_read_as_when_it_was_stored():
    config_map = {"data": {"queues.yaml": queue("properties: {time-limit.max: 1w}")}}
    assert read_config(None, config_map).config is None
    stored = read_config(None, config_map, stored=True).config
    assert stored.partition.queues["root.a"].properties.max_time_limit is None
