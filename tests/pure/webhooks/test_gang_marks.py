"""Admission of the marks that ask for a gang, and of pods that name another name of ours."""

import pytest

from reconciler.model.config.service import Service
from reconciler.model.tuning import Tuning
from reconciler.policy.webhooks.review import AdmissionRequest, Denied
from reconciler.policy.webhooks.routing import Routing
from reconciler.policy.webhooks.rules import Rules
from reconciler.policy.webhooks.workloads import mutate
from tests.support.manifests import job, pod
from tests.support.operators import GANG

RULES = Rules(
    Tuning(other_scheduler_names="volcano"), Routing("ml", {}, Service(), False), "us", {}
)


def admit(obj):
    kind = {"group": obj["apiVersion"].rpartition("/")[0], "kind": obj["kind"]}
    request = {"uid": "1", "kind": kind, "operation": "CREATE", "userInfo": {"username": "ana"}}
    return mutate(AdmissionRequest.model_validate(request | {"object": obj}), RULES)


def test_a_pod_keeps_its_mark_and_the_other_name_and_gets_its_user():
    [edit] = admit(pod("p", schedulerName="volcano", annotations=GANG)).edits
    assert edit.value.keys() == {*GANG, "yunikorn.apache.org/user.info"}


@pytest.mark.parametrize(
    ("key", "value"), [("gang", "yes"), ("gang", "0"), ("recovery-timeout", "soon")]
)
def test_a_faulty_mark_is_refused(key, value):
    with pytest.raises(Denied, match=f"{key}.*'{value}'"):
        admit(job("j", 2, annotations={f"gang-reconciler/{key}": value}))


def test_a_mark_on_the_job_instead_of_its_template_gets_a_warning():
    misplaced = job("j", 2)
    misplaced["metadata"]["annotations"] = GANG
    assert "pod template" in admit(misplaced).warnings[0]


def test_a_queue_on_the_job_gets_a_warning_unless_its_template_names_one():
    on_top = {"metadata": {"name": "j", "labels": {"yunikorn.apache.org/queue": "root.ml"}}}
    assert "pod template" in admit(job("j", 2) | on_top).warnings[0]
    assert admit(job("j", 2, queue="root.ml") | on_top).warnings == []
