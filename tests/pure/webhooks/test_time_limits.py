from dataclasses import replace

import pytest

from reconciler.model import keys
from reconciler.model.config.configmaps import read_data
from reconciler.policy.webhooks.queues import Queues
from reconciler.policy.webhooks.review import Denied
from reconciler.policy.webhooks.workloads import mutate
from tests.pure.webhooks.test_workloads import JOB_CONTROLLER, admit, request, rules
from tests.support.chart import workload
from tests.support.manifests import pod

CONFIG = """
partitions:
  - name: default
    placementrules:
      - {name: provided}
      - {name: user, create: true, parent: {name: fixed, value: own}}
    queues:
      - name: root
        submitacl: "*"
        queues:
          - {name: short, properties: {time-limit.max: 90m}}
          - {name: long}
          - {name: own, parent: true, childtemplate: {properties: {time-limit.max: 2h}}}
"""


def limited(text, **fields):
    return {"annotations": {keys.TIME_LIMIT: text}, **fields}


@pytest.fixture
def capped():
    partition = read_data({"queues.yaml": CONFIG}).config.partition
    return replace(rules(), queues=Queues(partition, "team", None, {"begun": "root.long"}.get))


def test_users_may_write_a_time_limit_and_mark_a_pod_opportunistic():
    marks = {keys.TIME_LIMIT: "4h", keys.OPPORTUNISTIC: "true"}
    stored = admit(pod("p", annotations=marks))
    assert marks.items() <= stored["metadata"]["annotations"].items()
    assert admit(pod("p", annotations=marks), pod("p")) == pod("p", annotations=marks)


@pytest.mark.parametrize("text", ["4", "4 hours", "2w", "0s", "-1h", "", "9" * 5000 + "h"], ids=len)
@pytest.mark.parametrize("kind", ["Pod", "Job", "CronJob", "Deployment"])
def test_a_bad_time_limit_is_refused_with_the_accepted_forms(kind, text):
    obj = pod("p", **limited(text)) if kind == "Pod" else workload(kind, "w", **limited(text))
    with pytest.raises(Denied, match=f"{keys.TIME_LIMIT}: .* such as 4h, 90m"):
        admit(obj, under=rules(disable_gangs=True, invalid_gangs="warn"))


def test_only_an_update_that_changes_the_limit_is_checked(capped):
    for text in ("soon", "9h"):
        stored = pod("p", **limited(text, queue="root.short"))
        assert admit(stored, stored, under=capped) == stored
        with pytest.raises(Denied, match=keys.TIME_LIMIT):
            admit(stored, pod("p", queue="root.short"), under=capped)


@pytest.mark.parametrize(
    ("obj", "cause"),
    [
        (pod("p", **limited("91m", queue="root.short")), "queue root.short allows at most 1h30m"),
        (workload("CronJob", "c", **limited("4h", queue="root.short")), "at most 1h30m"),
        (pod("p", **limited("4h")), "queue root.own.ana allows at most 2h"),
    ],
)
def test_a_limit_above_the_queues_maximum_is_refused_with_that_maximum(capped, obj, cause):
    with pytest.raises(Denied, match=cause):
        admit(obj, under=capped)


@pytest.mark.parametrize(
    "fields",
    [
        limited("90m", queue="root.short"),
        limited("400h", queue="root.long"),
        limited("4h", app="begun"),
        limited("4h", queue="root.short", activeDeadlineSeconds=60),
    ],
)
def test_a_limit_that_the_pods_queue_allows_is_admitted(capped, fields):
    assert mutate(request(pod("p", **fields)), capped).warnings == []


def test_a_lowered_maximum_refuses_no_pod_of_a_workload_that_was_accepted(capped):
    made = pod("p", **limited("4h", queue="root.short"))
    made["metadata"]["ownerReferences"] = [{"kind": "Job", "controller": True}]
    assert mutate(request(made, by=JOB_CONTROLLER), capped).warnings == []


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"labels": {keys.TIME_LIMIT: "4h"}}, "is an annotation"),
        ({"annotations": {keys.OPPORTUNISTIC: "yes"}}, 'only "true"'),
    ],
)
def test_a_mark_that_would_do_nothing_gets_a_warning(fields, warning):
    assert warning in mutate(request(pod("p", **fields)), rules()).warnings[0]


def test_the_scheduler_may_set_a_pods_deadline():
    after = pod("p", activeDeadlineSeconds=60)
    assert admit(after, pod("p"), by="scheduler") == after
