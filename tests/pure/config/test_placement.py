import pytest

from reconciler.model.config.placement import (
    NamespaceQuota,
    Placed,
    Submission,
    charged_group,
    dynamic_parent,
    parse_namespace_quota,
    place,
    queue_spec,
)
from reconciler.model.config.tree import Properties
from reconciler.model.config.user import User, UserInfoError, parse_user_info
from reconciler.model.config.validate import DEFAULT_PARTITION
from tests.pure.config.builders import load, tree

QUEUES = "{name: Batch}, {name: teams, parent: true, queues: [{name: ml}]}"
PROVIDED = "{name: provided, create: true}"
THEN_BATCH = ", {name: fixed, value: batch}"
UNDER_ANNOTATION = (
    "{name: tag, value: namespace, create: true, parent: {name: tag, value: namespace.parentqueue}}"
)


def where(rules, *, queues=QUEUES, root="submitacl: '*'", **fields):
    fields = {"user": "ana", "groups": ("ml",), "queue": None, "namespace": "ns"} | fields
    outcome = place(load(tree(queues, root, rules)), Submission(**fields))
    return outcome.path if isinstance(outcome, Placed) else outcome.message


@pytest.mark.parametrize(
    ("rules", "fields", "path"),
    [
        ("", {"queue": "batch"}, "root.batch"),
        ("", {"queue": "Root.Teams.ML"}, "root.teams.ml"),
        (PROVIDED, {"queue": "teams.ml"}, "root.teams_dot_ml"),
        (PROVIDED, {"queue": "root.teams.x.y"}, "root.teams.x.y"),
        ("{name: user, create: true}", {"user": "root.Ana"}, "root.root_dot_ana"),
        ("{name: tag, value: NameSpace, create: true}", {}, "root.ns"),
        ("{name: fixed, value: teams.ml}", {}, "root.teams.ml"),
        ("{name: fixed, value: rootless, create: true}", {}, "root.rootless"),
        ("{name: provided, parent: {name: fixed, value: teams}}", {"queue": "ml"}, "root.teams.ml"),
        ("{name: provided, parent: {name: user}}", {"queue": "root.batch"}, "root.batch"),
        ("{name: user, create: true, parent: {name: fixed, value: root}}", {}, "root.ana"),
        (UNDER_ANNOTATION, {"parent_queue": "root.teams"}, "root.teams.ns"),
        (
            "{name: user, create: true, parent: {name: tag, value: namespace, create: true}}",
            {},
            "root.ns.ana",
        ),
    ],
)
def test_a_rule_spells_its_path(rules, fields, path):
    assert where(rules, **fields) == path


@pytest.mark.parametrize(
    ("rule", "fields"),
    [
        (PROVIDED, {}),
        (PROVIDED, {"queue": "teams"}),
        (PROVIDED, {"queue": "root.@recovery@"}),
        ("{name: provided}", {"queue": "missing"}),
        ("{name: user, create: true, parent: {name: tag, value: namespace}}", {}),
        (UNDER_ANNOTATION, {}),
    ],
)
def test_a_rule_that_finds_no_leaf_passes_to_the_next(rule, fields):
    assert where(rule + THEN_BATCH, **fields) == "root.batch"


@pytest.mark.parametrize(
    ("rule", "fields", "reason"),
    [
        (PROVIDED, {"queue": "a b"}, "'a b' is not a queue name"),
        (PROVIDED, {"queue": "root.batch.x"}, "under the leaf root.batch"),
        (PROVIDED, {"queue": "root" + ".a" * 32}, "over 32 levels"),
        (UNDER_ANNOTATION, {"parent_queue": "batch"}, "root.batch, which is a leaf"),
    ],
)
def test_an_impossible_queue_ends_the_search(rule, fields, reason):
    assert reason in where(rule + THEN_BATCH, **fields)


@pytest.mark.parametrize(
    ("keys", "runs"),
    [
        ("", True),
        ("type: deny", False),
        ("users: [raj, ana]", True),
        ("users: [an]", False),
        ("users: [Ana]", False),
        ("users: ['n.*']", True),
        ("users: [raj], groups: ['^m']", True),
        ("type: deny, groups: [ml]", False),
        ("type: Deny, groups: [ml]", False),
        ("type: deny, groups: [ops]", True),
    ],
)
def test_a_filter_decides_whether_its_rule_runs(keys, runs):
    rule = f"{{name: user, create: true, filter: {{{keys}}}}}"
    assert where(rule + THEN_BATCH) == ("root.ana" if runs else "root.batch")


@pytest.mark.parametrize(
    ("acl", "allowed"),
    [("raj,ana", True), (" ml", True), ("raj *", True), ("ml", False), (" ", False), ("", False)],
)
@pytest.mark.parametrize("key", ["submitacl", "adminacl"])
def test_an_acl_on_any_ancestor_lets_a_user_in(key, acl, allowed):
    for path in ("root.teams.ml", "root.teams.new"):
        assert (where(PROVIDED, root=f"{key}: '{acl}'", queue=path) == path) is allowed


def test_a_user_without_groups_is_in_a_group_of_that_name():
    assert where("", root="submitacl: ' ana'", queue="batch", groups=()) == "root.batch"


def test_the_default_queue_takes_what_no_rule_places_if_it_lets_the_user_in():
    assert where("", queues="{name: default}", queue="missing") == "root.default"
    assert "may not use root.default" in where("", queues="{name: default}", root="")


def test_the_message_says_what_each_rule_did():
    assert where("{name: provided}, {name: user}" + THEN_BATCH, root="") == (
        "no placement rule matched: rule 1 (provided): the pod names no queue; "
        "rule 2 (user): queue root.ana is not configured and the rule does not create queues; "
        "rule 3 (fixed batch): user 'ana' (groups ml) may not use root.batch; "
        "there is no root.default to fall back on"
    )


def test_the_default_config_gives_each_namespace_a_queue():
    assert place(DEFAULT_PARTITION, Submission("ana", (), "other", "ns")) == Placed("root.ns")


TEMPLATED = tree(
    "{name: fixed}, {name: plain, parent: true}, "
    "{name: own, parent: true, childtemplate: {maxapplications: 9}}",
    root="properties: {preemption.delay: 1s}, childtemplate: {maxapplications: 2, "
    "properties: {application.sort.policy: fair}, "
    "resources: {max: {vcore: 4}, guaranteed: {vcore: 1}}}",
)


@pytest.mark.parametrize("path", ["root.x", "root.plain.x", "root.plain.x.y"])
def test_a_dynamic_leaf_takes_the_nearest_template_and_no_properties_of_its_parent(path):
    spec = queue_spec(load(TEMPLATED), path, None)
    assert (spec.leaf, spec.dynamic, spec.parent) == (True, True, path.rpartition(".")[0])
    assert (spec.max, spec.guaranteed, spec.max_applications) == ({"cpu": 4000}, {"cpu": 1000}, 2)
    assert spec.properties == Properties(order="fair")


def test_a_template_replaces_the_one_above_it_whole():
    spec = queue_spec(load(TEMPLATED), "root.own.x", None)
    assert (spec.max, spec.max_applications) == ({}, 9)


def test_templates_do_not_limit_configured_leaves_dynamic_parents_or_the_recovery_queue():
    partition = load(TEMPLATED)
    assert queue_spec(partition, "root.fixed", NamespaceQuota(max={"pods": 1})).max == {}
    assert queue_spec(partition, "root.@recovery@", None).max == {}
    parent = dynamic_parent(partition, "root.x")
    assert (parent.leaf, parent.dynamic, parent.max) == (False, True, {})


def test_a_namespace_quota_replaces_both_of_the_templates_maps():
    spec = queue_spec(load(TEMPLATED), "root.x", NamespaceQuota(max={"pods": 1}))
    assert (spec.max, spec.guaranteed, spec.max_applications) == ({"pods": 1}, {}, 2)


def quota(annotations):
    return parse_namespace_quota({f"yunikorn.apache.org/{k}": v for k, v in annotations.items()})


def test_namespace_annotations_are_read():
    assert quota(
        {
            "namespace.quota": '{"cpu": "8", "nvidia.com/gpu": 0}',
            "namespace.max.memory": "1Gi",
            "namespace.guaranteed": '{"cpu": 0.5}',
            "namespace.maxApps": "3",
            "parentqueue": "root.teams",
        }
    ) == NamespaceQuota({"cpu": 8000, "nvidia.com/gpu": 0}, {"cpu": 500}, 3, "root.teams")
    assert quota({"namespace.max.memory": "1Gi"}).max == {"memory": 2**30}
    assert parse_namespace_quota(None) == NamespaceQuota()


def test_a_bad_namespace_value_is_reported_and_lifts_no_other_limit():
    read = quota(
        {
            "namespace.quota": '{"cpu": "8", "memory": "4GB"}',
            "namespace.guaranteed": "cpu: 1",
            "namespace.maxApps": "-1",
        }
    )
    assert (read.max, read.guaranteed, read.max_applications) == ({"cpu": 8000}, None, None)
    for problem, value in zip(read.problems, ["'4GB'", "'cpu: 1'", "'-1'"], strict=True):
        assert value in problem


@pytest.mark.parametrize(
    ("groups", "charged"),
    [(["ml", "ops"], "ops"), (["all", "ml"], "ml"), (["all"], "all"), ([], "*")],
)
def test_the_charged_group_is_the_first_configured_from_the_leaf_up(groups, charged):
    queues = load(
        tree(
            "{name: a, limits: [{groups: [ops, ml], maxapplications: 1}]}",
            root="limits: [{groups: [all, '*'], maxapplications: 5}]",
        )
    ).queues
    assert charged_group([queues["root.a"], queues["root"]], groups) == charged


def test_no_group_is_charged_where_none_is_limited():
    assert charged_group(DEFAULT_PARTITION.queues.values(), ["ml"]) is None


def test_user_info_is_read():
    assert parse_user_info('{"user": "ana", "groups": ["ml"]}') == User("ana", ("ml",))
    assert parse_user_info('{"User": "ana"}') == User("ana", ("ana",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ana", "is not JSON"),
        ("[]", "must be a JSON object"),
        ('{"user": ""}', '"user" must be'),
        ('{"user": "a", "groups": "ml"}', '"groups" must be a list'),
    ],
)
def test_bad_user_info_says_what_is_wrong(text, message):
    with pytest.raises(UserInfoError, match=message):
        parse_user_info(text)
