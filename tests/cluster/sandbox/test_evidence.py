"""The demo's verdict, on histories that it must accept and reject."""

import itertools

import pytest

from reconciler.sandbox.evidence import Evidence
from tests.support.manifests import PLACEHOLDER, executors, gang, pod, task_group

versions = itertools.count()


def running(name, node, group="executors", **fields):
    stored = pod(name, node=node, app="spark", annotations=gang(member_of=group), **fields)
    stored["metadata"] |= {"uid": name, "resourceVersion": str(next(versions))}
    return stored | {"status": {"phase": "Running"}}


def placeholder(name):
    return running(name, "a", labels={PLACEHOLDER: "true"})


@pytest.fixture
def evidence():
    annotations = gang(task_group("driver", 1), task_group("executors", 1)) | executors(1)
    evidence = Evidence()
    evidence.expect([pod("driver", app="spark", annotations=annotations)])
    evidence.pods.put(running("driver", "a", group="driver"))
    assert not evidence.only_executors_are_missing()
    evidence.pods.put(placeholder("held"))
    assert evidence.only_executors_are_missing()
    evidence.note_kill()
    return evidence


def test_an_executor_in_its_placeholders_place_is_a_clean_adoption(evidence):
    evidence.pods.put(running("executor", "a"))
    assert not evidence.all_gangs_ran()
    evidence.pods.drop(placeholder("held"))
    assert evidence.all_gangs_ran()
    assert evidence.faults() == []


def test_a_placeholder_that_is_lost_or_made_again_is_a_fault(evidence):
    evidence.pods.drop(placeholder("held"))
    evidence.pods.put(placeholder("again"))
    assert evidence.faults() == [
        "placeholder held went before its executor came",
        "placeholder again was created after the kill",
    ]


def test_an_executor_on_another_node_is_a_fault(evidence):
    evidence.pods.put(running("executor", "b"))
    assert evidence.faults() == ["an executor went to b, where no room was held"]
