import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.model import keys
from reconciler.model.config.configmaps import read_data
from reconciler.model.keys import ENABLE_YUNIKORN, GENERATE_APP_ID
from reconciler.model.tuning import Tuning
from reconciler.policy.webhooks.review import AdmissionRequest, Denied
from reconciler.policy.webhooks.routing import Routing
from reconciler.policy.webhooks.rules import Rules
from reconciler.policy.webhooks.workloads import mutate, verify
from tests.support.chart import user_of, workload
from tests.support.manifests import gang, pod, task_group

FILTERING, ACCESS = "admissionController.filtering.", "admissionController.accessControl."
JOB_CONTROLLER = "system:serviceaccount:kube-system:job-controller"
UNNAMED = {"schedulerName": "default-scheduler"}
AS_BOB = {keys.USER_INFO: '{"user": "bob"}'}
BAD_GANG = gang(task_group("workers", -1))
OPTED_IN = {ENABLE_YUNIKORN: "true"}


def rules(namespace="team", annotations=None, config=None, route_all=False, **tuning):
    service = read_data(config or {}).config.service
    routing = Routing(namespace, annotations or {}, service, route_all, namespace == "trusted")
    return Rules(Tuning(**tuning), routing, "scheduler", {"precious": False})


def request(obj, old=None, by="ana", subresource=""):
    return AdmissionRequest.model_validate(
        {
            "uid": "1",
            "kind": {"group": obj["apiVersion"].rpartition("/")[0], "kind": obj["kind"]},
            "operation": "UPDATE" if old else "CREATE",
            "subResource": subresource,
            "userInfo": {"username": by, "groups": ["ml"]},
            "object": obj,
            "oldObject": old,
        }
    )


def admit(obj, old=None, *, under=None, **how):
    """The object as it would be stored, after both webhooks."""
    under, stored = under or rules(), copy.deepcopy(obj)
    for (*parents, last), value in mutate(request(obj, old, **how), under).edits:
        holder = stored
        for step in parents:
            holder = holder[step]
        holder[last] = value
    verify(request(stored, old, **how), under)
    return stored


def template(obj):
    return obj["spec"]["template"]


@pytest.mark.parametrize(
    ("where", "routed"),
    [
        ({}, False),
        ({"annotations": OPTED_IN}, True),
        ({"annotations": {ENABLE_YUNIKORN: "True"}}, True),
        ({"annotations": {ENABLE_YUNIKORN: "yes"}, "route_all": True}, False),
        ({"config": {FILTERING + "processNamespaces": "^ml-, ^team$"}}, True),
        ({"config": {FILTERING + "processNamespaces": "^ml-"}}, False),
        ({"config": {FILTERING + "processNamespaces": "^ml-"}, "route_all": True}, False),
        ({"config": {FILTERING + "processNamespaces": ""}}, True),
        ({"config": {FILTERING + "bypassNamespaces": "ea"}, "route_all": True}, False),
        ({"config": {FILTERING + "bypassNamespaces": "ea"}, "annotations": OPTED_IN}, True),
        ({"route_all": True}, True),
        ({"route_all": True, "namespace": "kube-system"}, False),
    ],
)
def test_pods_are_routed_where_the_namespace_opts_in(where, routed):
    submitted = pod("p", **UNNAMED)
    stored = admit(submitted, under=rules(**where))
    if routed:
        assert (stored["spec"]["schedulerName"], user_of(stored)) == ("yunikorn", "ana")
    else:
        assert stored == submitted


def test_another_schedulers_pod_is_taken_only_when_routing_as_yunikorn_does():
    theirs = pod("p", schedulerName="pool-b")
    assert admit(theirs, under=rules(annotations=OPTED_IN)) == theirs
    assert admit(theirs, under=rules(route_all=True))["spec"]["schedulerName"] == "yunikorn"


def test_another_instances_placeholder_is_its_own_affair():
    theirs = pod("p", schedulerName="pool-b", labels={keys.PLACEHOLDER: "true"}, annotations=AS_BOB)
    assert admit(theirs, under=rules(annotations=OPTED_IN)) == theirs


def test_a_schedulers_label_stops_routing_in_a_trusted_namespace_but_excuses_no_claim():
    labels = {"app": "yunikorn"}
    own = pod("p", labels=labels, **UNNAMED)
    assert admit(own, under=rules("trusted", route_all=True)) == own
    assert admit(own, under=rules(route_all=True))["spec"]["schedulerName"] == "yunikorn"
    with pytest.raises(Denied, match="names 'bob'"):
        admit(pod("p", labels=labels, annotations=AS_BOB))


@pytest.mark.parametrize(
    ("where", "fields", "labels"),
    [
        ({}, {}, dict.fromkeys((keys.APP_ID, "applicationId"), "yunikorn-team-autogen")),
        (
            {"unique_app_ids": True},
            {},
            dict.fromkeys((keys.APP_ID, "applicationId"), "team-uniqueautogen"),
        ),
        ({"namespace": "n" * 53}, {}, {}),  # the id would end in a dash
        ({}, {"labels": {"spark-app-selector": "s"}}, {"spark-app-selector": "s"}),
        (
            {},
            {"app": "a", "queue": "q", "labels": {"queue": "selected"}},
            {keys.APP_ID: "a", "applicationId": "a", keys.QUEUE: "q", "queue": "selected"},
        ),
        ({"config": {FILTERING + "noLabelNamespaces": "team"}}, {}, {}),
        ({"annotations": {GENERATE_APP_ID: "false"}}, {}, {}),
    ],
)
def test_a_routed_pod_gets_an_application_id(where, fields, labels):
    stored = admit(pod("p", **fields, **UNNAMED), under=rules(route_all=True, **where))
    assert stored["metadata"].get("labels", {}) == labels


@pytest.mark.parametrize(
    ("own", "stored"), [({}, "false"), ({keys.ALLOW_PREEMPTION: "true"}, "true")]
)
def test_the_priority_class_says_whether_a_pod_may_be_preempted_unless_it_does(own, stored):
    submitted = pod("p", priorityClassName="precious", annotations=own)
    annotations = admit(submitted, under=rules(route_all=True))["metadata"]["annotations"]
    assert annotations[keys.ALLOW_PREEMPTION] == stored


@pytest.mark.parametrize(
    ("by", "config", "allowed"),
    [
        ("ana", {}, False),
        ("scheduler", {}, False),
        (JOB_CONTROLLER, {}, True),
        ("system:kube-controller-manager", {}, True),
        (JOB_CONTROLLER, {ACCESS + "trustControllers": "false"}, False),
        ("airflow", {ACCESS + "externalUsers": "^airflow$"}, True),
        ("ana", {ACCESS + "externalGroups": "^ml$"}, True),
        ("ana", {ACCESS + "bypassAuth": "true"}, True),
    ],
)
def test_only_the_trusted_may_name_another_user(by, config, allowed):
    submitted = pod("p", annotations=AS_BOB)
    if allowed:
        assert admit(submitted, by=by, under=rules(config=config)) == submitted
    else:
        with pytest.raises(Denied, match="externalUsers"):
            admit(submitted, by=by, under=rules(config=config))


def test_groups_are_the_callers_whatever_the_manifest_says():
    submitted = pod("p", annotations={keys.USER_INFO: '{"user": "ana", "groups": ["admins"]}'})
    stamp = admit(submitted)["metadata"]["annotations"][keys.USER_INFO]
    assert json.loads(stamp) == {"user": "ana", "groups": ["ml"]}
    assert "replaced" in mutate(request(submitted), rules()).warnings[0]


def test_an_unreadable_user_is_refused_from_a_controller_too():
    with pytest.raises(Denied, match="is not JSON"):
        admit(pod("p", annotations={keys.USER_INFO: "bob"}), by=JOB_CONTROLLER)


def test_a_controller_cannot_carry_records_in_from_a_template():
    stored = admit(pod("p", annotations=AS_BOB | {keys.RECORDED_USER: "x"}), by=JOB_CONTROLLER)
    assert stored["metadata"]["annotations"] == AS_BOB


def test_the_scheduler_writes_records_through_the_status_only():
    old, new = pod("p"), pod("p", annotations={keys.ATTEMPT: "{}"})
    assert admit(new, old, by="scheduler", subresource="status") == new
    with pytest.raises(Denied, match=keys.ATTEMPT):
        admit(new, old, by="scheduler")


def test_a_deployments_replica_set_is_never_changed():
    made = workload("ReplicaSet", "web")
    controller = "system:serviceaccount:kube-system:deployment-controller"
    assert admit(made, by=controller) == made
    assert user_of(template(admit(made))) == "ana"


def test_a_workload_stays_its_creators():
    manifest = workload("Job", "training")
    stored = admit(manifest)
    assert admit(manifest, stored, by="bob") == stored  # as `kubectl replace` sends it
    assert admit(manifest, manifest, by="bob") == manifest  # it is older than the webhook


def test_a_template_that_moves_here_is_the_movers_whatever_it_claimed_elsewhere():
    elsewhere = admit(workload("Deployment", "web", schedulerName="other", annotations=AS_BOB))
    moved = admit(workload("Deployment", "web", annotations=AS_BOB), elsewhere)
    assert user_of(template(moved)) == "ana"


def test_a_template_is_stamped_when_it_drops_the_label_that_kept_it_from_being_routed():
    under, labelled = rules("trusted", OPTED_IN), workload("Deployment", "web", **UNNAMED)
    plain = copy.deepcopy(labelled)
    template(labelled)["metadata"]["labels"] = {"workload": "web", "app": "yunikorn"}
    assert admit(labelled, under=under) == labelled
    assert user_of(template(admit(plain, labelled, under=under))) == "ana"


def test_a_pod_that_missed_the_mutation_is_refused_only_if_it_names_us():
    with pytest.raises(Denied, match="did not get to set"):
        verify(request(pod("p")), rules())
    assert verify(request(pod("p", **UNNAMED)), rules(route_all=True)).warnings == []


@pytest.mark.parametrize(
    ("annotations", "tuning", "cause"),
    [
        (BAD_GANG, {}, "minMember"),
        (gang(task_group("workers", 5)), {"max_gang_members": 4}, "the limit is 4"),
        ({"yunikorn.apache.org/task-group": "[]"}, {}, "did you mean"),
        ({keys.GANG_STYLE: "loose"}, {}, "elastic or rigid"),
    ],
)
def test_a_bad_gang_is_refused_or_with_the_setting_warned_of(annotations, tuning, cause):
    submitted = request(pod("p", annotations=annotations))
    with pytest.raises(Denied, match=cause):
        mutate(submitted, rules(**tuning))
    assert cause in mutate(submitted, rules(invalid_gangs="warn", **tuning)).warnings[0]
    assert mutate(submitted, rules(disable_gangs=True, **tuning)).warnings == []


def test_an_update_that_leaves_a_bad_gang_as_it_was_passes():
    edited = pod("p", annotations=BAD_GANG | {"note": "kept"})
    assert admit(edited, pod("p", annotations=BAD_GANG)) == edited
    with pytest.raises(Denied, match="minMember"):
        admit(edited, pod("p"))


def test_the_gang_style_is_the_users_to_write():
    stored = admit(pod("p", annotations={keys.GANG_STYLE: "elastic"}))
    assert stored["metadata"]["annotations"][keys.GANG_STYLE] == "elastic"


def test_annotations_past_the_api_servers_limit_are_not_parsed():
    with pytest.raises(Denied, match="the most is 262144"):
        admit(pod("p", annotations={keys.TASK_GROUPS: "[" * 300_000}))


def test_a_gang_that_the_default_scheduler_would_ignore_gets_a_warning():
    submitted = workload("Job", "training", annotations=BAD_GANG, **UNNAMED)
    assert "set schedulerName: yunikorn" in mutate(request(submitted), rules()).warnings[0]


GUARDED = (keys.USER_INFO, keys.PLACEHOLDER, keys.YUNIKORN_PLACEHOLDER, keys.RECORDED_FOR)
GUARDED += (keys.RECORDED_QUEUE, keys.RECORDED_USER, keys.ATTEMPT, keys.STANDS_FOR)
marks = st.dictionaries(
    st.sampled_from(GUARDED), st.sampled_from(["true", "", '{"user": "bob"}']), max_size=3
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(marks, marks, st.sampled_from(["yunikorn", "default-scheduler"]), st.booleans())
def test_whatever_a_tenant_gets_stored_has_their_name_and_no_mark(labels, claims, named, update):
    under = rules(annotations=OPTED_IN)
    labels.pop(keys.USER_INFO, None)
    old = admit(pod("p"), under=under) if update else None
    submitted = pod("p", labels=labels, annotations=claims, schedulerName=named)
    if update:
        submitted["spec"] = old["spec"]
    try:
        stored = admit(submitted, old, under=under)
    except Denied:
        return
    meta = stored["metadata"]
    assert {*meta.get("labels", {}), *meta["annotations"]} & {*GUARDED} == {keys.USER_INFO}
    assert user_of(stored) == "ana"
    assert admit(stored, old, under=under) == stored


def test_node_name_becomes_affinity_within_each_term_that_the_pod_has():
    zones = [{"matchExpressions": [{"key": zone, "operator": "Exists"}]} for zone in "ab"]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = {"nodeAffinity": {required: {"nodeSelectorTerms": zones}}, "podAffinity": {}}
    submitted = pod("p", node="node-0", affinity=affinity)
    spec = admit(submitted)["spec"]
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-0"]}]}
    terms = {"nodeSelectorTerms": [each | by_name for each in zones]}
    assert (spec["nodeName"], spec["affinity"]) == (
        "",
        affinity | {"nodeAffinity": {required: terms}},
    )
    assert admit(submitted, under=rules("trusted"))["spec"] == submitted["spec"]


def test_a_node_name_that_the_mutating_webhook_missed_is_refused():
    stamped = admit(pod("p"))
    stamped["spec"]["nodeName"] = "node-0"
    with pytest.raises(Denied, match=r"in place of spec\.nodeName"):
        verify(request(stamped), rules())
