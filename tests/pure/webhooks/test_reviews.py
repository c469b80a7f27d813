"""A review is judged or is refused as malformed. Nothing in it makes a webhook raise."""

import copy
from contextlib import suppress

import pytest
from pydantic import ValidationError

from reconciler.model import keys
from reconciler.policy.webhooks.calendar import Outlook
from reconciler.policy.webhooks.config import validate_config
from reconciler.policy.webhooks.review import AdmissionRequest, Denied
from reconciler.policy.webhooks.workloads import mutate, verify
from tests.pure.webhooks.test_workloads import OPTED_IN, request, rules
from tests.support.chart import workload
from tests.support.manifests import config_map, gang, pod, task_group

MARKS = gang(task_group("w", 2)) | {keys.USER_INFO: '{"user": "ana"}', keys.RECORDED_FOR: "1"}
FIELDS = {"annotations": MARKS, "app": "a", "priorityClassName": "precious"}


def spoilt(value):
    """Each copy of the value in which one part has another type, or is missing."""
    yield from (None, 7, "text", ["text"], {"a": ["b"]}, {})
    if isinstance(value, dict):
        for key, part in value.items():
            yield {other: each for other, each in value.items() if other != key}
            yield from (value | {key: each} for each in spoilt(part))


@pytest.mark.parametrize(
    "obj",
    [
        pod("p", **FIELDS) | {"status": {"phase": "Pending"}},
        workload("CronJob", "c", **FIELDS),
        config_map("yunikorn-configs", {"log.level": "INFO"}) | {"binaryData": {"a.gz": ""}},
    ],
    ids=lambda obj: obj["kind"],
)
def test_a_wrongly_typed_field_is_refused_before_any_webhook_reads_it(obj):
    under, refused = rules(annotations=OPTED_IN), 0
    sound = request(obj).model_dump(by_alias=True) | {"namespace": "team"}
    for bad in spoilt(obj):
        for new, old in ((bad, None), (bad, obj), (obj, bad)):
            try:
                review = AdmissionRequest.model_validate(
                    copy.deepcopy(sound | {"object": new, "oldObject": old})
                )
            except ValidationError:
                refused += 1
                continue
            for webhook in (mutate, verify):
                with suppress(Denied):
                    webhook(review, under)
            with suppress(Denied):
                validate_config(review, "team", "yunikorn", {}, Outlook(now=0))
    assert refused
