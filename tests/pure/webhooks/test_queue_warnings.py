"""Whoever submits work is told at once if it will not get the queue that it names."""

from dataclasses import replace

import pytest

from reconciler.model import keys
from reconciler.model.config.configmaps import read_data
from reconciler.policy.webhooks.queues import Queues
from reconciler.policy.webhooks.workloads import mutate
from tests.pure.webhooks.test_workloads import request, rules
from tests.support.chart import workload
from tests.support.manifests import manifest, pod
from tests.support.operators import GANG, owned_by
from tests.support.queues import queue, queues_yaml


def warnings(obj, old=None, *, leaves=("research", "default")):
    partition = read_data({"queues.yaml": queues_yaml(*map(queue, leaves))}).config.partition
    queues = Queues(partition, "team", None, {"begun": "root.research"}.get)
    return mutate(request(obj, old), replace(rules(), queues=queues)).warnings


def naming(kind, name):
    if kind == "RayJob":
        return manifest("ray.io/v1", kind, "w", labels={keys.QUEUE: name}, annotations=GANG)
    return pod("w", queue=name) if kind == "Pod" else workload(kind, "w", queue=name)


@pytest.mark.parametrize("kind", ["Pod", "Job", "Deployment", "RayJob"])
def test_a_misspelt_queue_gets_a_warning_with_the_nearest_name(kind):
    [warning] = warnings(naming(kind, "root.reserch"))
    assert "root.default" in warning
    assert "did you mean root.research?" in warning
    assert warnings(naming(kind, "root.research")) == []


def test_work_that_no_queue_takes_gets_a_warning():
    [warning] = warnings(workload("Job", "w"), leaves=["research"])
    assert "the pod names no queue" in warning


def test_nothing_is_said_of_an_update_a_controllers_pod_or_a_later_pod_of_an_application():
    misspelt = naming("Pod", "root.reserch")
    assert warnings(misspelt, misspelt) == []
    assert warnings(owned_by(misspelt, "Job", "w")) == []
    assert warnings(pod("w", app="begun", queue="root.reserch")) == []
