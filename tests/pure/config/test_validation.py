"""Each rule of the format: a value that passes, one that fails, and what is then said."""

import pytest

from reconciler.model.config.validate import read_queues
from tests.pure.config.builders import errors, load, partition, queue, tree, warnings

ONE = "maxapplications: 1"


def limits(entries, keys=""):
    return queue(f"limits: [{entries}], {keys}")


def rule(keys):
    queues = "{name: leaf}, {name: open, parent: true}, {name: implied, queues: [{name: x}]}"
    return tree(queues, rules=f"{{{keys}}}")


def nested(outer, inner):
    return queue(f"{outer}, queues: [{{name: mid, queues: [{{name: b, {inner}}}]}}]")


# `$` in the text stands for the passing value, then for the failing one.
RULES = {
    "keys are known": (queue("$: true"), "parent", "Parent", "root.a: unknown key 'Parent'"),
    "values have their type": (queue("queues: $"), "[]", "b", "root.a: queues must be a list"),
    "partition names are unique": (
        "partitions: [{queues: []}, {name: $, queues: []}]", "gpu", "DEFAULT", "two partitions"),
    "the default partition exists": (
        "partitions: [{name: $, queues: []}]", "Default", "gpu", "no partition named default"),
    "a partition has queues": (partition("queues: $"), "[]", "null", "has no queues"),
    "root has no max": (tree(root="resources: {max: $}"), "null", "{}", "resources.max"),
    "root has no guarantee": (
        tree(root="resources: {guaranteed: $}"), "null", "{vcore: 1}", "resources.guaranteed"),
    "partition and root limits agree": (
        partition(f"limits: [{{users: [a, b], {ONE}}}], "
                  f"queues: [{{name: root, limits: [{{users: $, {ONE}}}]}}]"),
        "[a, b]", "[b, a]", "limits differ"),
    "an acl has two fields": (queue("submitacl: $"), "a b", "a b c", "submitacl: 'a b c'"),
    "an acl has one space": (queue("adminacl: $"), "' b'", "' b '", "adminacl: ' b '"),
    "a limit names somebody": (limits(f"{{users: $, {ONE}}}"), "[a]", "[]", "names nobody"),
    "limit users are names": (limits(f"{{users: [$], {ONE}}}"), "a@b.c", "1a", "user '1a' is not"),
    "limit groups are names": (limits(f"{{groups: [$], {ONE}}}"), "a.b", "a@b", "'a@b' is not"),
    "a user has one limit": (
        limits(f"{{users: [a], {ONE}}}, {{users: [$], {ONE}}}"), "A", "a", "already has a limit"),
    "a group has one limit": (limits(f"{{groups: [a, $], {ONE}}}"), "b", "a", "already has"),
    "the user wildcard is last": (
        limits(f"{{users: $, {ONE}}}"), "[a, '*']", "['*', a]", "'a' comes after *"),
    "the group wildcard is last": (
        limits(f"{{groups: $, {ONE}}}"), "[a, b, '*']", "[a, '*', b]", "'b' comes after *"),
    "the group wildcard is not alone": (
        limits(f"{{groups: $, {ONE}}}"), "[a, '*']", "['*']", "needs a named group"),
    "limit resources parse": (limits("{users: [a], maxresources: {pods: $}}"), "1", "x", "'x'"),
    "limit resources are not all zero": (
        limits("{users: [a], maxresources: {vcore: 0, pods: $}}"), "1", "0", "a value above 0"),
    "a limit limits something": (
        limits("{users: [a], maxapplications: $}"), "1", "0", "limits nothing"),
    "limit applications fit the queue": (
        limits("{users: [a], maxapplications: $}", "maxapplications: 2"), "2", "3", "own (2)"),
    "limit resources fit the queue": (
        limits("{users: [a], maxresources: {vcore: $}}", "resources: {max: {vcore: 2}}"),
        "2", "2001m", "vcore 2001m is above the max of root.a (vcore 2)"),
    "queue names have no dot": (tree("{name: $}"), "a_:#/@-", "a.b", "name 'a.b' must be"),
    "queue names are short": (tree("{name: $}"), "a" * 64, "a" * 65, "1 to 64"),
    "siblings differ in more than case": (tree("{name: a}, {name: $}"), "b", "A", "'A' is taken"),
    "quantities parse": (queue("resources: {max: {memory: $}}"), "4Gi", "4GB", "'4GB' is not"),
    "quantities are not negative": (
        queue("resources: {guaranteed: {vcore: $}}"), "0", "-1", "negative"),
    "quantities fit 63 bits": (queue("resources: {max: {memory: $}}"), "7Ei", "8Ei", "too large"),
    "only cpu has thousandths": (queue("resources: {max: {$: 5000m}}"), "vcore", "memory", "mega"),
    "only cpu has fractions": (queue("resources: {max: {$: 0.5}}"), "cpu", "a.io/gpu", "whole"),
    "a guarantee fits its max": (
        queue("resources: {max: {pods: 2}, guaranteed: {vcore: 9, pods: $}}"),
        "2", "3", "root.a: guaranteed pods 3 is above the max of root.a (pods 2)"),
    "a max fits every max above": (
        nested("resources: {max: {pods: 2}}", "resources: {max: {vcore: 9, pods: $}}"),
        "2", "3", "root.a.mid.b: max pods 3 is above the max of root.a (pods 2)"),
    "children share the guarantee": (
        queue("resources: {guaranteed: {vcore: 10}}, queues: ["
              "{name: b, resources: {guaranteed: {vcore: 8}}}, "
              "{name: c, resources: {guaranteed: {vcore: $}}}]"),
        "2", "8", "root.a: the sum of its children's guaranteed vcore 16 is above the guarantee"),
    "grandchildren share the guarantee": (
        nested("resources: {guaranteed: {pods: 2}}", "resources: {guaranteed: {pods: $}}"),
        "2", "3", "pods 3 is above the guarantee of root.a"),
    "children's guarantees fit the max": (
        nested("resources: {max: {pods: 2}}", "resources: {guaranteed: {pods: $}}"),
        "2", "3", "guaranteed pods 3 is above the max of root.a"),
    "rule names are words": (rule("name: user, parent: {name: $}"), "user", "a-b", "parent: name"),
    "rule names are known": (rule("name: $"), "Provided", "provded", "did you mean 'provided'"),
    "the recovery rule is not for files": (rule("name: $"), "test", "recovery", "'recovery'"),
    "filters allow or deny": (rule("name: user, filter: {type: $}"), "ALLOW", "block", "'block'"),
    "a lone filter entry is a name": (rule("name: user, filter: {users: [$]}"), "a", "1a", "'1a'"),
    "filter expressions are go's": (
        rule("name: user, filter: {groups: ['$']}"), r"^\pL+\z", "(?=a)", "regular expression"),
    "only the first fixed value starts at root": (
        rule("name: user, parent: {name: fixed, value: $, parent: {name: fixed, value: root}}"),
        "open", "root.open", "placementrules[0].parent: value 'root.open' starts at root"),
    "an absolute fixed value has no parent": (
        rule("name: fixed, value: $, parent: {name: user}"), "leaf", "root.leaf", "cannot have"),
    "a fixed queue exists or is created": (
        rule("name: fixed, value: open.new, create: $"), "true", "false", "does not exist"),
    "a fixed queue is not below a leaf": (
        rule("name: fixed, value: $.new, create: true"), "implied", "leaf", "below the leaf"),
    "a fixed queue is not a parent": (rule("name: fixed, value: $"), "leaf", "open", "is a parent"),
    "a fixed queue is not root": (rule("name: fixed, value: $"), "root.leaf", "root", "a parent"),
    "a fixed parent says that it is one": (
        rule("name: user, parent: {name: fixed, value: $}"), "open", "implied", "`parent: true`"),
    "a tag rule has a value": (rule("name: tag, value: $"), "namespace", "''", "needs a value"),
    "a fixed rule has a value": (rule("name: fixed, value: $"), "leaf", "null", "needs a value"),
    "a fixed value is queue names": (
        rule("name: fixed, create: true, value: $"), "p.q", "p..q", "joined by dots"),
    "node sorting is known": (
        partition("queues: [], nodesortpolicy: {type: $}"), "fair", "Fair", "did you mean 'fair'"),
    "weights are not negative": (
        partition("queues: [], nodesortpolicy: {resourceweights: {vcore: $}}"), "0", "-1", "-1"),
    "weights are finite": (
        partition("queues: [], nodesortpolicy: {resourceweights: {vcore: $}}"), "1", "nan", "nan"),
    "child applications fit the parent": (
        queue("maxapplications: 2, queues: [{name: b, maxapplications: $}]"), "2", "3", "1 to 2"),
    "a limited parent has limited children": (
        queue("maxapplications: $, queues: [{name: b}]"), "0", "2", "b: maxapplications is unlim"),
    "applications are not negative": (queue("maxapplications: $"), "0", "-1", "'-1' is not"),
    "a user's resources fit those above": (
        nested("limits: [{users: [u], maxresources: {pods: 5}}, "
               "{users: ['*'], maxresources: {pods: 1}}]",
               "limits: [{users: [u], maxresources: {pods: $}}]"),
        "5", "6", "user 'u': maxresources pods 6 is above the limit of root.a (pods 5)"),
    "a user's resources fit the wildcard above": (
        nested("limits: [{users: ['*'], maxresources: {pods: 5}}]",
               "limits: [{users: [u], maxresources: {pods: $}}]"),
        "5", "6", "above the limit of root.a"),
    "a group's applications fit those above": (
        nested("limits: [{groups: [g], maxapplications: 2}]",
               "limits: [{groups: [g], maxapplications: $}]"),
        "2", "3", "group 'g': maxapplications is 3"),
    "a limited user stays limited below": (
        nested("limits: [{users: [u], maxapplications: 2}]",
               "limits: [{users: [u], maxresources: {pods: 1}, maxapplications: $}]"),
        "1", "0", "maxapplications is unlimited"),
    "root is in lower case": (partition("queues: [{name: $}]"), "root", "Root", "lower case"),
    "a parent's template parses": (
        queue("parent: $, childtemplate: {resources: {max: {vcore: lots}}}"),
        "false", "true", "childtemplate.resources.max.vcore: 'lots'"),
}  # fmt: skip


@pytest.mark.parametrize("name", RULES)
def test_a_file_passes_when(name):
    text, passing, _, _ = RULES[name]
    assert read_queues(text.replace("$", passing)).errors == ()


@pytest.mark.parametrize("name", RULES)
def test_a_file_is_refused_unless(name):
    text, _, failing, message = RULES[name]
    assert message in errors(text.replace("$", failing))


QUIET_MISTAKES = [
    (queue("properties: {preemption.dealy: 5s}"), "did you mean 'preemption.delay'?"),
    (queue("properties: {preemption.delay: 5}"), "'5' is not a duration"),
    (queue("properties: {application.unschedasks.backoff: 5}"), "has no effect"),
    (queue("resources: {max: {vcore: 0}}"), "all zeros"),
    (queue("resources: {max: {vcores: 1}}"), "did you mean 'vcore'?"),
    (queue("resources: {max: {gpu: 1}}"), "did you mean 'nvidia.com/gpu'?"),
    (queue("resources: {max: {memory: 1000}}"), "only 1000 bytes"),
    (queue("resources: {max: {vcore: 1, cpu: 2}}"), "vcore applies"),
    (nested("resources: {max: {vcore: 1}}", "resources: {max: {cpu: 2}}"), "above the max"),
    (queue("childtemplate: {maxapplications: 1}"), "no effect on a leaf"),
    (queue("submitacl: 'ana, raj'"), "names groups and not users"),
    (queue("submitacl: 'ana,*'"), "* must stand alone"),
    (queue("submitacl: 'system:admin'"), "YuniKorn ignored"),
    (queue("maxapplications: 010"), "'010' is read as 8"),
    (queue("maxapplications: 2.5"), "'2.5' is read as 2"),
    (rule("name: user, filter: {type: Deny}"), "'Deny' denies"),
    (rule("name: user, filter: {users: [a, 'b.*']}"), "plain text"),
    (rule("name: tag, value: namespce"), "did you mean 'namespace'?"),
    (rule("name: fixed, value: implied"), "only leaves"),
    (tree("{name: Up}", rules="{name: fixed, value: up.x, create: true}"), "below the leaf"),
    (partition("queues: [{name: root}, {name: a}]"), "root.root"),
    (partition("queues: [], usergroupresolver: {type: ldap}"), "'ldap' has no effect"),
    (tree() + "\n---\nmore: 1", "only the first"),
]


@pytest.mark.parametrize(("text", "message"), QUIET_MISTAKES, ids=[m for _, m in QUIET_MISTAKES])
def test_a_mistake_that_yunikorn_accepts_is_accepted_with_a_warning(text, message):
    assert message in warnings(text)


def test_all_faults_are_reported_at_once_with_line_and_queue():
    text = """\
partitions:
  - queues:
      - name: TeamA
        resources:
          garanteed: {vcore: 1}
          max:
            memory: 4GB
      - name: b
        maxapplications: many
"""
    assert errors(text).splitlines() == [
        "line 5: root.teama: unknown key 'garanteed' in resources (allowed: guaranteed, max); "
        "did you mean 'guaranteed'?",
        "line 7: root.teama: resources.max.memory: '4GB' is not a quantity such as "
        "8, 500M, 4G or 4Gi",
        "line 9: root.b: maxapplications: 'many' is not a whole number from 0 to 2^64",
    ]


def test_a_bad_value_is_not_also_called_missing():
    text = queue("maxapplications: 2, queues: [{name: b, maxapplications: x}]")
    assert len(read_queues(text).errors) == 1


def test_a_key_at_the_wrong_level_points_to_the_indentation():
    assert "it is a key of resources, so check the indentation" in errors(queue("max: {vcore: 1}"))


def test_a_finding_stays_one_line_whatever_the_file_holds():
    (finding,) = read_queues(tree(r'{name: "a\n\e[2Jb"}')).errors
    assert str(finding).isprintable()


def test_validity_does_not_depend_on_the_size_of_a_cluster():
    huge = "resources: {guaranteed: {nvidia.com/gpu: 1M}}"
    assert len(load(tree(f"{{name: a, {huge}}}, {{name: b, {huge}}}")).queues) == 3
