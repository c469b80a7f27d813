"""What a valid file means."""

import hashlib

import orjson
import pytest

from reconciler.model.config.tree import Limit, Properties
from reconciler.model.config.validate import DEFAULT_PARTITION
from tests.pure.config.builders import load, partition, queue, tree


@pytest.mark.parametrize("written", ["vcore: 500m", "vcore: 0.5", "cpu: '0.5'", "vcore: 500 m"])
def test_cpu_is_read_in_millicores_and_unlisted_types_stay_unlisted(written):
    assert load(queue(f"resources: {{max: {{{written}}}}}")).queues["root.a"].max == {"cpu": 500}


def test_zero_forbids_in_a_max_and_promises_nothing_in_a_guarantee():
    spec = load(queue("resources: {max: {pods: 0}, guaranteed: {pods: 0}}")).queues["root.a"]
    assert (spec.max, spec.guaranteed) == ({"pods": 0}, {})


def test_queues_without_a_root_get_one_that_lets_nobody_in():
    queues = load(partition("queues: [{name: a}, {name: b, queues: [{name: c}]}]")).queues
    assert [(spec.path, spec.parent, spec.leaf) for spec in queues.values()] == [
        ("root", None, False),
        ("root.a", "root", True),
        ("root.b", "root", False),
        ("root.b.c", "root.b", True),
    ]
    assert not queues["root"].submit_acl.allows("ana", ["ml"])


def test_a_queue_written_with_capitals_keeps_its_limits():
    spec = load(tree("{name: TeamA, limits: [{users: [Ana, '*'], maxapplications: 2}]}")).queues[
        "root.teama"
    ]
    assert list(spec.user_limits) == ["Ana", "*"]
    assert spec.user_limit("raj") == Limit({}, 2)


def test_partition_limits_are_roots():
    text = partition("limits: [{groups: [ml], maxresources: {vcore: 2}}], queues: []")
    assert load(text).queues["root"].group_limits == {"ml": Limit({"cpu": 2000})}


def test_children_inherit_properties_but_not_fences_or_offsets():
    queues = load(
        queue(
            "queues: [{name: b}, {name: c, properties: {application.sort.policy: fifo}}], "
            "properties: {application.sort.policy: fair, application.sort.priority: Disabled, "
            "priority.policy: fence, priority.offset: -5, preemption.policy: fence, "
            "preemption.delay: 1m30s, quota.preemption.delay: 2h, preemption.min-runtime: 500ms, "
            "preemption.within-queue: enabled, preemption.gang-style: rigid}"
        )
    ).queues
    shared = {
        "sort_by_priority": False,
        "preemption_delay": 90,
        "quota_preemption_delay": 7200,
        "min_runtime": 0.5,
        "preempt_within": True,
        "gang_style": "rigid",
    }
    assert queues["root.a"].properties == Properties(
        order="fair", priority_fence=True, priority_offset=-5, preemption_policy="fence", **shared
    )
    assert queues["root.a.b"].properties == Properties(order="fair", **shared)
    assert queues["root.a.c"].properties == Properties(**shared)


def test_disabled_preemption_is_inherited():
    queues = load(tree("{name: a}", root="properties: {preemption.policy: disabled}")).queues
    assert queues["root.a"].properties.preemption_policy == "disabled"


def test_a_bad_property_gives_the_default_and_not_the_parents_value():
    text = tree(
        "{name: a, properties: {preemption.delay: 0s}}", root="properties: {preemption.delay: 5s}"
    )
    assert load(text).queues["root.a"].properties.preemption_delay == 30


def test_partition_settings_are_read_and_unset_ones_stay_visible():
    read = load(
        partition(
            "queues: [], preemption: {enabled: off, quotapreemptionenabled: 'true'}, "
            "nodesortpolicy: {type: binpacking, resourceweights: {vcore: 2, nvidia.com/gpu: 0.5}}"
        )
    )
    assert (read.preemption_enabled, read.quota_preemption_enabled) == (False, True)
    assert (read.binpacking, read.weights) == (True, {"cpu": 2, "nvidia.com/gpu": 0.5})
    assert (DEFAULT_PARTITION.binpacking, DEFAULT_PARTITION.weights) == (None, {})


def test_the_checksum_leaves_out_the_files_own():
    expected = hashlib.sha256(f"{tree()}\n".encode()).hexdigest().upper()
    assert load(f"{tree()}\nchecksum: ABC").checksum == expected


def test_the_document_is_json_and_reads_back_as_the_same_tree():
    read = load(queue("parent: yes, maxapplications: 3, resources: {max: {vcore: 2}}"))
    assert load(orjson.dumps(read.document).decode()).queues == read.queues
