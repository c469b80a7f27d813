import pytest

from reconciler.policy.webhooks.calendar import Outlook
from reconciler.policy.webhooks.config import validate_config
from reconciler.policy.webhooks.review import AdmissionRequest, Denied
from tests.support.manifests import config_map

BROKEN_QUEUES = {"queues.yaml": "partitions: 7"}
BROKEN_SWITCH = {"reconciler.pauseBinding": "perhaps"}


def judge(data, *, old=None, defaults=None, name="pool-configs", namespace="scheduling"):
    request = AdmissionRequest.model_validate(
        {
            "uid": "1",
            "kind": {"kind": "ConfigMap"},
            "operation": "UPDATE" if old else "CREATE",
            "namespace": namespace,
            "userInfo": {},
            "object": config_map(name, data),
            "oldObject": old and config_map(name, old),
        }
    )
    stored = {"pool-defaults": config_map("pool-defaults", defaults)} if defaults else {}
    return validate_config(request, "scheduling", "pool", stored, Outlook(now=0)).warnings


def test_every_fault_is_reported_at_once():
    with pytest.raises(Denied, match=r"(?s)pauseBinding.*\n  queues.yaml line 1"):
        judge(BROKEN_QUEUES | BROKEN_SWITCH)


@pytest.mark.parametrize("which", [{"name": "yunikorn-configs"}, {"namespace": "team"}])
def test_other_config_maps_are_not_judged(which):
    assert judge(BROKEN_QUEUES, **which) == []


def test_an_update_that_leaves_the_data_alone_passes():
    assert judge(BROKEN_QUEUES, old=BROKEN_QUEUES) == []


def test_a_change_that_uncovers_a_fault_in_the_defaults_is_refused():
    covering = {"queues.yaml": ""}
    assert judge(covering, defaults=BROKEN_QUEUES) == []
    with pytest.raises(Denied, match="line 1"):
        judge({}, old=covering, defaults=BROKEN_QUEUES)


def test_of_two_broken_config_maps_one_can_be_mended_first():
    [warning] = judge({}, old=BROKEN_SWITCH, defaults=BROKEN_QUEUES)
    assert warning.startswith("not in force until pool-defaults is mended: queues.yaml line 1")
