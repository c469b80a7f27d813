"""What `preflight --back` says of a config. Each verdict is YuniKorn 1.9's."""

import pytest

from reconciler.lifecycle.portable_config import of_config_for_yunikorn
from reconciler.model.config.configmaps import read_data

QUEUE = (
    "partitions:\n- name: default\n  queues:\n  - name: root\n    queues:\n    - {name: a, %s}\n"
)
REFUSED = [
    "resources: {max: {vcore: 2.5}}",
    "resources: {guaranteed: {memory: 1.5Gi}}",
    "resources: {max: {memory: 1e9}}",
    "resources: {max: {cpu: 500m}}",
    "limits: [{users: [ana], maxresources: {vcore: 0.5}}]",
    'maxapplications: "3"',
    'parent: "true"',
    "parent: t",
]
ACCEPTED = [
    "resources: {max: {vcore: 2500m, memory: 4 Gi, nvidia.com/gpu: '8'}}",
    "maxapplications: 3, parent: True",
    'parent: "yes"',
    "properties: {preemption.delay: 2m, application.sort.policy: fair}",
]


def judged(fields, **keys):
    return list(of_config_for_yunikorn(read_data({"queues.yaml": QUEUE % fields, **keys}).config))


@pytest.mark.parametrize("fields", REFUSED)
def test_what_yunikorn_cannot_start_with_is_a_blocker(fields):
    (found,) = judged(fields)
    assert (found.blocks, found.message.startswith("line 6: YuniKorn cannot start")) == (True, True)


@pytest.mark.parametrize("fields", ACCEPTED)
def test_what_it_reads_as_we_do_is_not_mentioned(fields):
    assert judged(fields) == []


def test_what_it_would_ignore_is_named():
    found = judged(
        "resources: {max: {cpu: 2, nvidia.com/gpu@H100: 8}}, properties: {time-limit.max: 1h}",
        **{"reconciler.pauseBinding": "true", "service.disableGangScheduling": "no"},
    )
    assert [each.blocks for each in found] == [False, True, True, False, False]
