"""Reading the gang annotations: what they declare, or exactly what is wrong with them."""

import difflib
import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.model.declaration import read_declaration
from tests.support.manifests import POLICY, TASK_GROUP_NAME, TASK_GROUPS, task_group

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)

CLEAN = '[{"name": "workers", "minMember": 2, "minResource": {"cpu": "1.5", "memory": "1Gi"}}]'
SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
TERM = {"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["8"]}]}
NEAR = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"a": "b"}}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PLACEMENT = {
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}],
    "affinity": {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [TERM]}},
        "podAntiAffinity": {REQUIRED: [NEAR]},
    },
    "topologySpreadConstraints": [SPREAD | {"labelSelector": {"matchLabels": {"a": "b"}}}],
}


def read(groups=CLEAN, policy=""):
    text = groups if isinstance(groups, str) else json.dumps(groups)
    return read_declaration({TASK_GROUPS: text, POLICY: policy})


def sizes(declaration):
    return {n: (g.min_members, dict(g.shape.requests)) for n, g in declaration.groups.items()}


def group(**changes):
    return [task_group("workers", 2) | changes]


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN,
        f"\n  {CLEAN}\n\n",
        "\ufeff" + CLEAN,
        json.dumps(json.loads(CLEAN), indent="\t").replace("\n", "\r\n"),
        CLEAN.replace(", ", ",\u00a0"),
        CLEAN.replace("minMember", "minmember").replace('"name"', '"Name"'),
        CLEAN.replace('"1.5"', "1.5").replace('"1Gi"', "1073741824"),
        CLEAN.replace('"1.5"', '"1500m"').replace('"1Gi"', '" 1024Mi "'),
        CLEAN.replace('"cpu"', '"vcore"'),
        CLEAN.replace('"workers"', '"workers "'),
        CLEAN.replace('"1Gi"', '"1Gi", "nvidia.com/gpu": 0'),
        CLEAN.replace("}}", '}, "nodeSelector": null, "tolerations": [], "affinity": {}}'),
    ],
)
def test_a_declaration_means_the_same_however_it_is_typed(typed):
    declared = read(typed)

    assert sizes(declared) == {"workers": (2, {"cpu": 1500, "memory": 2**30, "pods": 1})}
    assert declared.faults == declared.warnings == ()
    assert declared.asks_the_same_as(read(CLEAN))


@pytest.mark.parametrize(
    ("groups", "fault"),
    [
        ('[{"name": "w"\n  "minMember": 2}]', "line 2, column 3: Expecting ',' delimiter"),
        ('\n\n  [{"name" "w"}]', "line 3, column 12: Expecting ':' delimiter"),
        (CLEAN[:-1], "line 1, column 85"),
        (CLEAN.replace('"', "'"), "column 3: Expecting property name enclosed in double quotes"),
        (CLEAN.replace('"name"', "“name”"), "curly quotes"),
        ("- name: workers\n  minMember: 2", "line 1, column 1"),
        (CLEAN[1:-1], "it must be a JSON array of groups"),
        (json.dumps(CLEAN), "it must be a JSON array of groups"),
        ("[" * 100_000, "nested too deeply"),
        (CLEAN.replace(" 2,", f" {'9' * 5000},"), "[0].minMember is 99999"),
        (["workers"], "[0]: it must be a JSON object"),
        ([{"name": "w", "minResource": {}}], "[0].minMember is required"),
        ([{"name": "w", "minMembers": 2}], "unknown field 'minMembers'; did you mean 'minMember'?"),
        (group(tolerations=[{}] * 50_000), "more than 10000 values"),
        (group(minResource=None), "[0].minResource is required"),
        (group(name=" "), '[0].name is " ", and should have at least 1 character'),
        (group(minMember="2"), '[0].minMember is "2", and should be a valid integer'),
        (group(minMember=2.0), "[0].minMember is 2.0, and should be a valid integer"),
        (group(minMember=True), "[0].minMember is true, and should be a valid integer"),
        (group(minMember=-1), "[0].minMember is -1, and should be greater than or equal to 0"),
        (group(minResource={"cpu": -1}), "[0].minResource: cpu is -1, and must not be negative"),
        (group(minResource={"cpu": "1,5"}), "cpu: '1,5' is not a quantity such as"),
        (group(minResource={"memory": "4GB"}), "memory: '4GB' is not a quantity such as"),
        (group(minResource={"cpu": [1]}), "cpu must be a quantity"),
        (group(minResource={"gpu": 1}), "'gpu' is not a resource such as"),
        (group(minResource={"nvidia.com/gpu": 0.5}), "is 0.5, and must be a whole number"),
        (group(minResource={"pods": 1}), "pods must not be listed"),
        (group(minResource={"cpu": 1, "vcore": 1}), "cpu and vcore are the same resource"),
        (group(minResource={"memory": "8Ei"}), "minResource.memory overflows a 64-bit integer"),
        (group(labels={"team": "a b"}), "[0].labels.team: 'a b' is not a valid label value"),
        (group(nodeSelector={"gpu": True}), "[0].nodeSelector.gpu is true, and should be a"),
        (group(tolerations=[{"effect": "Never"}]), '[0].tolerations[0].effect is "Never"'),
        (group(topologySpreadConstraints=[SPREAD | {"maxSkew": 0}]), "[0].maxSkew is 0"),
        ([task_group(f"g{n}", 1) for n in range(257)], "257 groups, and the limit is 256"),
        (group(minMember=20_001), "adds up to 20001, and the limit is 20000"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_faulty_declaration_names_the_place_and_the_fault(groups, fault):
    message = read(groups).fault(20_000)

    assert message.startswith(f"{TASK_GROUPS}: ")
    assert fault in message


@pytest.mark.parametrize(
    ("groups", "policy", "warning"),
    [
        (group(comment="ours"), "", "unknown field 'comment' is ignored"),
        (group(minResource={"memory": "512m"}), "", "did you mean 512Mi?"),
        (group(), "retries=3", "unknown key 'retries' is ignored"),
        (group(minMembers=3), "", "'minMembers' is ignored; did you mean 'minMember'?"),
        (group(toleration=[]), "", "did you mean 'tolerations'?"),
        (CLEAN.replace('"name"', '"minMember": 3, "name"'), "", "'minMember' is repeated"),
        (CLEAN.replace('"name"', '"minmember": 3, "name"'), "", "minMember is given twice"),
        ([task_group("w", 1)] * 2, "", "the name 'w' is used by 2 groups"),
    ],
)
def test_what_is_odd_but_valid_gets_a_warning(groups, policy, warning):
    declared = read(groups, policy)

    assert (declared.faults, declared.size) == ((), 2)
    (given_warning,) = declared.warnings
    assert warning in given_warning


@pytest.mark.parametrize(
    "fields",
    [
        {"annotations": {"note": "\ud800"}},
        {"labels": {"team": None}, "annotations": {"note": None}, "nodeSelector": {"a": None}},
        {"minResource": {"cpu": 1, "memory": None}},
        {"topologySpreadConstraints": [SPREAD | {"topologyKey": "any text"}]},
        {
            "affinity": {
                "nodeAffinity": {REQUIRED.replace("required", "preferred"): [{"weight": 1}]}
            }
        },
    ],
)
def test_what_yunikorn_makes_placeholders_for_is_a_gang(fields):
    assert (read(group(**fields)).faults, read(group(**fields)).size) == ((), 2)


def test_groups_of_one_name_add_up_and_take_the_larger_size():
    declared = read([task_group("w", 1, cpu=2), task_group("w", 2, cpu=1, gpus=1)])
    assert sizes(declared) == {"w": (3, {"cpu": 2000, "nvidia.com/gpu": 1, "pods": 1})}


@pytest.mark.parametrize(
    "annotations",
    [
        {f"{TASK_GROUPS}{n}": "[]" for n in range(8000)},
        {f"yunikorn{n}.apache.org/task-groups": "" for n in range(8000)},
        {POLICY: " ".join(f"gangSchedulingStyle{n}=1" for n in range(8000))},
        {TASK_GROUPS: json.dumps(group(**{f"minMember{n}": 1 for n in range(8000)}))},
        {TASK_GROUPS: json.dumps(group(**{"minMember" + "s" * 200_000: 1}))},
    ],
    ids=["keys", "prefixes", "parameters", "fields", "one long field"],
)
def test_the_search_for_typos_and_what_is_said_of_them_are_bounded(annotations, monkeypatch):
    compared, compare = [], difflib.SequenceMatcher.set_seq2
    monkeypatch.setattr(
        difflib.SequenceMatcher, "set_seq2", lambda *both: compared.append(compare(*both))
    )
    declared = read_declaration(annotations)

    assert 0 < len(compared) < 200
    assert 0 < len(str([declared.faults, declared.warnings])) < 4000


@pytest.mark.parametrize("groups", ["[]", "null", group(minMember=0)])
def test_a_declaration_may_ask_for_nothing(groups):
    assert (read(groups).size, read(groups).faults) == (0, ())


def test_annotations_that_say_nothing_of_gangs_are_no_declaration():
    others = ("yunikorn.apache.org/queue", "internal.yunikorn.apache.org/placeholder", "a.io/b")
    assert read_declaration({TASK_GROUPS: " \n", **dict.fromkeys(others, "x")}) is None


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("yunikorn.apache.org/task-group", TASK_GROUPS),
        ("yunikorn.apache.org/taskGroups", TASK_GROUPS),
        ("yunikorn.apache.com/task-groups", TASK_GROUPS),
        ("yunikorn.apache.org/taskgroup-name", TASK_GROUP_NAME),
        ("yunikorn.apache.org/scheduling-policy-parameters", POLICY),
    ],
)
def test_a_misspelt_annotation_key_is_a_warning(key, meant):
    declared = read_declaration({key: "x", TASK_GROUPS: CLEAN})
    assert (declared.faults, declared.size) == ((), 2)
    assert declared.warnings == (f"unknown annotation {key}; did you mean {meant}?",)


def test_groups_under_a_misspelt_key_alone_are_a_fault():
    key = "yunikorn.apache.org/task-group"
    assert f"did you mean {TASK_GROUPS}?" in read_declaration({key: CLEAN}).fault(9)
    assert read_declaration({key: "executors"}).fault(9) is None


@pytest.mark.parametrize(
    ("policy", "hard", "timeout"),
    [
        ("", False, 900),
        ("gangSchedulingStyle=Hard placeholderTimeoutInSeconds=60", True, 60),
        ("\ufeff placeholderTimeoutInSeconds=60\r\n\tgangSchedulingStyle=hard\n", True, 60),
        ("gangSchedulingStyle=Hard\u00a0gangSchedulingStyle=SOFT", False, 900),
    ],
)
def test_policy_parameters_as_people_type_them(policy, hard, timeout):
    declared = read(policy=policy)
    assert (declared.hard, declared.timeout, declared.faults) == (hard, timeout, ())


@pytest.mark.parametrize(
    ("policy", "warning"),
    [
        ("gangSchedulingStyle=Strict", "is 'Strict', and must be Hard, Soft or Wait"),
        ("placeholderTimeoutInSeconds=60s", "is '60s', and must be a whole number above 0"),
        ("placeholderTimeoutInSeconds=0", "is '0', and must be a whole number above 0"),
        ("gangSchedulingStyle=Hard,placeholderTimeoutInSeconds=9", "separate the pairs with"),
        ("gangSchedulingStyle: Hard", "'gangSchedulingStyle:' is not key=value"),
        ("placeholderTimeout=60", "did you mean 'placeholderTimeoutInSeconds'?"),
        ("placeholderTimeoutSeconds=30", "did you mean 'placeholderTimeoutInSeconds'?"),
        ("gangScheduleStyle=Hard", "did you mean 'gangSchedulingStyle'?"),
    ],
)
def test_a_faulty_policy_parameter_is_a_warning_and_leaves_its_default(policy, warning):
    declared = read(policy=policy)

    assert declared.warnings[0].startswith(f"{POLICY}: ")
    assert warning in declared.warnings[0]
    assert (declared.faults, declared.size, declared.hard, declared.timeout) == ((), 2, False, 900)


def test_placement_fields_reach_the_slots_as_written():
    assert read(group(**PLACEMENT)).groups["workers"].shape.placement == PLACEMENT


names = st.text(st.characters(categories=("L", "N", "P")), min_size=1, max_size=20)
amounts = st.fixed_dictionaries(
    {},
    optional={
        "cpu": st.integers(1, 10**6),
        "memory": st.integers(1, 2**40),
        "nvidia.com/gpu": st.integers(1, 16),
    },
)


@seeded
@given(
    st.dictionaries(names, st.tuples(st.integers(0, 2000), amounts), max_size=6),
    st.booleans(),
    st.integers(1, 2**31),
)
def test_a_valid_declaration_reads_back_and_survives_a_copy_to_a_placeholder(groups, hard, timeout):
    written = [
        {
            "name": name,
            "minMember": members,
            "minResource": {n: f"{a}m" if n == "cpu" else a for n, a in size.items()},
        }
        for name, (members, size) in groups.items()
    ]
    style = "Hard" if hard else "Soft"
    first = read(written, f"gangSchedulingStyle={style} placeholderTimeoutInSeconds={timeout}")

    for declared in (first, read(first.groups_text, first.parameters_text)):
        assert sizes(declared) == {n: (m, size | {"pods": 1}) for n, (m, size) in groups.items()}
        assert (declared.hard, declared.timeout, declared.fault(20_000)) == (hard, timeout, None)


FULL = group(labels={"a": "b"}, annotations={"note": "x"}, **PLACEMENT)
odd_text = st.sampled_from(["", "\ud800", "1e999", "-0", "In", "Gt", "9" * 300]) | st.text()
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | odd_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(odd_text, inner, max_size=3),
    max_leaves=4,
)


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[step], (*path, step))


def with_value_at(path, value):
    holder = root = [json.loads(json.dumps(FULL))]
    *steps, last = 0, *path
    for step in steps:
        holder = holder[step]
    holder[last] = value
    return json.dumps(root[0])


def with_text_at(position, length, inserted):
    text = json.dumps(FULL)
    return text[:position] + inserted + text[position + length :]


@settings(seeded, max_examples=600)
@given(
    st.text()
    | st.builds(with_value_at, st.sampled_from(list(places_in(FULL))), any_json)
    | st.builds(with_text_at, st.integers(0, len(json.dumps(FULL))), st.integers(0, 5), st.text()),
    st.text() | st.text().map("placeholderTimeoutInSeconds={}".format),
)
def test_no_text_crashes_the_reader_or_gives_what_cannot_be_sent_on(groups, policy):
    declared = read(groups or "[]", policy + " x=y")

    assert 0 < declared.timeout <= 2**31
    assert not (declared.groups and any(f.startswith(TASK_GROUPS) for f in declared.faults))
    assert len(orjson.dumps([declared.fault(20_000), declared.warnings])) < 8000
    for each in declared.groups.values():
        assert all(amount > 0 for amount in each.shape.requests.values())
        orjson.dumps([each.name, each.labels, each.annotations, each.shape.placement])
