"""YAML's traps, and the bounds on what is read."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.model.config.document import MAX_BYTES
from reconciler.model.config.findings import MAX_FINDINGS
from reconciler.model.config.placement import Placed, Submission, place, queue_spec
from reconciler.model.config.validate import DEFAULT_PARTITION, read_queues
from tests.pure.config.builders import errors, load, partition, queue, tree


@pytest.mark.parametrize("name", ["no", "010", "1e3", "0x1f", "true", "12:30", "2024-01-01"])
def test_a_queue_name_keeps_its_spelling(name):
    assert f"root.{name}" in load(f"partitions:\n- queues:\n  - name: {name}\n").queues


def test_a_name_that_looks_like_a_decimal_is_reported_as_written():
    assert "name '1.10' must be" in errors(tree("{name: 1.10}"))


def test_anchors_and_merges_apply_and_own_keys_win():
    queues = load(
        tree("&a {name: a, maxapplications: 1, resources: {max: {pods: 2}}}, {name: b, <<: *a}")
    ).queues
    assert (queues["root.b"].max_applications, queues["root.b"].max) == (1, {"pods": 2})


def test_nulls_are_unset_keys_and_dropped_items():
    assert list(load(tree("null, {name: a, resources: ~, queues: }")).queues) == ["root", "root.a"]


def test_an_empty_text_is_the_default_config():
    assert load("") == DEFAULT_PARTITION


UNREADABLE = {
    "only comments": ("# later\n", "no partition named default"),
    "a repeated key": (
        "partitions:\n- queues: []\n  queues: []",
        "line 3: the key 'queues' is rep",
    ),
    "a tab": ("partitions:\n\t- queues: []", "this line has a tab"),
    "a bare wildcard": ("partitions:\n- queues:\n  - submitacl: *\n", 'in quotes: "*"'),
    "a control character": ("# é\n# \x07\n", "line 2: not valid YAML: control characters"),
    "an unrendered template": (queue("maxapplications: {{ n }}"), "is this a template?"),
    "an alias of itself": ("partitions: &p [*p]", "'*p' names no finished anchor"),
    "a merge of text": (queue("<<: b"), "<< merges mappings"),
    "a markdown fence": ("```yaml\npartitions: []", "the line is '```yaml'"),
    "a list at the top": ("- name: root", "the file must be a mapping"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_the_message_names_the_cause(case):
    text, message = UNREADABLE[case]
    assert message in errors(text)


def chain(levels):
    return tree("{name: a, queues: [" * (levels - 1) + "]}" * (levels - 1))


def aliases(first, link, count):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {link.replace('$', f'*a{n}')}\n" for n in range(count)
    )


def one_filter(pattern):
    return tree(rules=f"{{name: user, create: true, filter: {{users: ['{pattern}']}}}}")


PAST_A_BOUND = {
    "size": (lambda: "#" * (MAX_BYTES + 1), "larger than 8 MiB"),
    "flow nesting": (lambda: "[" * 101, "nested over 100"),
    # Some versions of libyaml refuse this first, in their own words.
    "nesting past the c stack": (lambda: "[" * 1_000_000, "nest"),
    "block nesting": (lambda: "- " * 1_000_000, "nested over 100"),
    "nesting by aliases": (lambda: aliases("[]", "[$]", 200), "nested over 100"),
    "values by aliases": (lambda: aliases("x", "[$, $, $, $]", 30), "over 500,000 values"),
    "text by aliases": (lambda: aliases("x" * 2**20, "[$, $]", 4), "with aliases expanded"),
    "queue depth": (lambda: chain(33), "over 32 levels"),
    "queues": (lambda: tree("{}," * 20_000), "20,001 queues"),
    "rules": (lambda: tree(rules="{name: user}," * 1001), "1,001 placement rules"),
    "partitions": (lambda: f"partitions: [{'{},' * 101}]", "101 partitions"),
    "resource types": (
        lambda: queue(f"resources: {{max: {{{','.join(f'a/r{n}: 1' for n in range(129))}}}}}"),
        "129 resource types",
    ),
    "pattern length": (lambda: one_filter("a|" * 3000), "the most is 4096"),
    "unicode classes": (lambda: one_filter(r"\pL*" * 11), "over 10 classes"),
    "patterns": (
        lambda: tree(rules="{name: user, filter: {users: [a+]}}," * 201),
        "201 regular expressions",
    ),
    "pattern size": (lambda: one_filter(r"\pL{1000}"), "too large"),
}


@pytest.mark.parametrize("bound", PAST_A_BOUND)
def test_input_past_a_bound_is_refused(bound):
    make, message = PAST_A_BOUND[bound]
    assert message in errors(make())


def test_input_at_the_bounds_is_read():
    assert len(load(chain(32)).queues) == 32
    load(one_filter("|".join(f"user-{n:04}" for n in range(409))))


def test_five_thousand_queues_are_read():
    resources = "resources: {guaranteed: {vcore: 1, memory: 1Gi}, max: {vcore: 8, memory: 8Gi}}"
    queues = load(tree(",".join(f"{{name: q{n}, {resources}}}" for n in range(5000)))).queues
    assert len(queues) == 5001
    assert queues["root.q4999"].max == {"cpu": 8000, "memory": 8 * 2**30}


def test_a_pattern_that_would_backtrack_for_ever_gives_an_answer():
    outcome = place(load(one_filter("^(a+)+$")), Submission("a" * 5000 + "!", (), None, "ns"))
    assert "filter leaves out" in outcome.message


def test_a_flood_of_faults_is_cut_short_and_says_so():
    report = read_queues(partition(",".join(f"k{n}: 1" for n in range(1000))))
    assert len(report.errors) == MAX_FINDINGS + 1
    assert str(report.errors[-1]) == "only 200 errors are shown"


FULL = tree(
    "{name: a, parent: true, maxapplications: 5, properties: {priority.offset: 1}, "
    "resources: {max: {vcore: 4}, guaranteed: {vcore: 1}}, adminacl: u g, "
    "childtemplate: {maxapplications: 1, resources: {max: {pods: 1}}}, "
    "limits: [{users: [u], groups: [g], maxapplications: 1, maxresources: {vcore: 1}}]}",
    rules="{name: user, create: true, filter: {type: allow, users: [u], groups: ['g.*']}, "
    "parent: {name: fixed, value: a}}",
)
JUNK = st.sampled_from(
    [
        None,
        [],
        {},
        [None],
        [[]],
        [{}],
        {"": ""},
        "",
        " ",
        "*",
        "(",
        ".",
        "root",
        "x",
        -1,
        1e99,
        True,
    ]
)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.data())
def test_any_damaged_file_is_either_refused_with_a_line_or_can_be_applied(data):
    document = yaml.load(FULL, yaml.CSafeLoader)
    places = list(slots(document))
    for index in data.draw(st.lists(st.integers(0, len(places) - 1), min_size=1, max_size=3)):
        holder, key = places[index]
        holder[key] = data.draw(JUNK)
    report = read_queues(yaml.dump(document, Dumper=yaml.CSafeDumper))
    assert (report.partition is None) == bool(report.errors)
    assert all(error.line for error in report.errors)
    if report.partition:
        outcome = place(report.partition, Submission("u", ("g",), None, "ns"))
        assert not isinstance(outcome, Placed) or queue_spec(report.partition, outcome.path).leaf
