"""A workload's own metadata, and the annotations that say when its job starts and ends."""

import json
from dataclasses import replace

import pytest

from reconciler.model import keys
from reconciler.model.config.configmaps import read_data
from reconciler.policy.webhooks.queues import Queues
from reconciler.policy.webhooks.review import Denied
from reconciler.policy.webhooks.workloads import mutate, verify
from reconciler.simulation.store import merged
from tests.pure.webhooks.test_workloads import ACCESS, OPTED_IN, admit, request, rules
from tests.support.chart import workload
from tests.support.manifests import manifest, pod, pod_template
from tests.support.queues import queue, queues_yaml

AS_BOB = {keys.CREATOR: '{"user": "bob"}'}


def ray(scheduler="yunikorn", **fields):
    head = {"template": pod_template(schedulerName=scheduler, **fields)}
    return manifest("ray.io/v1", "RayCluster", "it", spec={"headGroupSpec": head})


def marked(obj, annotations):
    return merged(obj, {"metadata": {"annotations": annotations}})


def metadata_of(obj):
    return obj["metadata"].get("annotations") or {}


def creator_of(obj):
    return json.loads(metadata_of(obj).get(keys.CREATOR, "{}")).get("user")


@pytest.mark.parametrize(
    ("obj", "where", "creator"),
    [
        (ray(), {}, "ana"),
        (marked(ray(), AS_BOB), {}, "ana"),
        (marked(ray(), AS_BOB), {"config": {ACCESS + "externalUsers": "ana"}}, "bob"),
        (ray(), {"config": {ACCESS + "bypassAuth": "true"}}, None),
        (ray(None), {}, None),
        (ray(None), {"annotations": OPTED_IN}, "ana"),
        (merged(ray(None), {"metadata": {"labels": {keys.QUEUE: "ml"}}}), {}, "ana"),
        (ray("volcano"), {"annotations": OPTED_IN}, None),
        (marked(ray("volcano"), AS_BOB), {}, "ana"),
        (manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", "it", spec={}), {}, "ana"),
        (workload("Job", "it"), {}, "ana"),
        (workload("Deployment", "it"), {}, None),
    ],
)
def test_a_workload_whose_pods_come_here_names_its_creator(obj, where, creator):
    assert creator_of(admit(obj, under=rules(**where))) == creator


def test_a_creator_is_neither_added_changed_nor_removed_later():
    stored = admit(ray())
    for update in (ray(), marked(ray(), AS_BOB)):
        assert creator_of(admit(update, stored, by="bob")) == "ana"
    assert creator_of(admit(marked(ray(), AS_BOB), ray())) is None
    for unchecked in (ray(), marked(ray(), AS_BOB)):
        with pytest.raises(Denied, match=f"did not get to set {keys.CREATOR}"):
            verify(request(unchecked), rules())


@pytest.mark.parametrize("key", [keys.SUSPENSION, keys.TIMED_OUT])
def test_only_the_scheduler_writes_its_records_and_an_owner_may_remove_them(key):
    plain = admit(ray())
    ours = marked(plain, {key: "1"})
    assert admit(ours, plain, by="scheduler") == ours
    assert admit(ours, plain) == admit(marked(ray(), {key: "1"})) == plain
    assert admit(marked(plain, {key: "2"}), ours) == ours
    assert admit(plain, ours) == plain


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({keys.TIME_LIMIT: "soon"}, "such as 4h"),
        ({keys.TIME_LIMIT: "2h"}, "root.short allows at most 1h"),
        ({keys.EXTEND: "a bit"}, f"{keys.EXTEND}: 'a bit'"),
        ({keys.MOVABLE: "yes"}, f"{keys.MOVABLE} is 'yes'"),
        ({keys.AFTER: "a/b/c"}, "not the name of a job"),
        ({keys.AFTER: "prep, it"}, "names it itself"),
        ({"gang-reconciler/timelimit": "1h"}, f"did you mean {keys.TIME_LIMIT}"),
    ],
)
def test_a_faulty_mark_is_refused_wherever_it_is_written(annotations, cause):
    short = queue("short", properties={"time-limit.max": "1h"})
    partition = read_data({"queues.yaml": queues_yaml(short)}).config.partition
    under = replace(rules(), queues=Queues(partition, "team", None, {}.get))
    for obj in (
        pod("it", queue="short", annotations=annotations),
        workload("Job", "it", queue="short", annotations=annotations),
        marked(workload("Job", "it", queue="short"), annotations),
        marked(ray(queue="short"), annotations),
    ):
        with pytest.raises(Denied, match=cause):
            admit(obj, under=under)
        assert admit(obj, obj, under=under) == obj


def test_a_running_pods_limit_and_end_are_not_its_owners_to_move():
    def bound(limit, ends_at="2027-01-01T00:00:00Z"):
        marks = {keys.ENDS_AT: ends_at} | ({keys.TIME_LIMIT: limit} if limit else {})
        return pod("it", node="node-0", annotations=marks)

    assert admit(bound("30m"), bound("1h")) == bound("30m")
    for limit in ("2h", None):
        with pytest.raises(Denied, match="reconciler extend"):
            admit(bound(limit), bound("1h"))
    later = bound("1h", "2028-01-01T00:00:00Z")
    with pytest.raises(Denied, match=keys.ENDS_AT):
        admit(later, bound("1h"), subresource="status")
    assert admit(later, bound("1h"), by="scheduler", subresource="status") == later


def test_a_workloads_raised_limit_is_admitted_with_a_warning():
    before, after = (marked(admit(ray()), {keys.TIME_LIMIT: each}) for each in ("1h", "2h"))
    (warning,) = mutate(request(after, before), rules()).warnings
    assert "next start" in warning
    assert mutate(request(before, after), rules()).warnings == []
