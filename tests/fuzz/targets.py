"""The parsers that are fuzzed. Each `check` returns what a user would be told, or raises."""

import json
import math
import re
import tempfile
from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from reconciler.model import keys
from reconciler.model.config.files import read_file
from reconciler.model.config.values import duration, quota_amount, up_to_a_year
from reconciler.model.declaration import read_declaration
from reconciler.model.devices.inventory import parse_slice
from reconciler.model.devices.selectors import Effort, Selector, SelectorError
from reconciler.model.quantity import QuantityError, format_amount, parse_amount, parse_millis
from reconciler.model.selectors import matches, parse_selector_text
from reconciler.model.time_limit import format_duration, read_time_limit
from reconciler.model.topology_requests import read_topology_requests
from reconciler.simulation.jobs import BadInput
from reconciler.simulation.traces import read_trace
from tests.pure.devices.test_selectors import GPU, OWN, TRUE
from tests.support.costs import STEP_SECONDS
from tests.support.devices import device, resource_slice
from tests.support.manifests import task_group

EXAMPLES = Path(__file__).parents[2] / "examples"
ANNOTATION = 256 * 1024


class Target(NamedTuple):
    check: Callable[[str], str]
    seeds: Sequence[str]
    words: Sequence[str] = ()  # of its grammar
    most: int = ANNOTATION  # characters
    seconds: float = STEP_SECONDS


def task_groups(text):
    declared = read_declaration({keys.TASK_GROUPS: text, keys.POLICY_PARAMETERS: text})
    nested = read_topology_requests(
        {"kueue.x-k8s.io/podset-slice-required-topology-constraints": text}
    )
    if declared is None:
        return ""
    assert declared.timeout > 0
    for group in declared.groups.values():
        assert group.min_members >= 0
        assert all(0 < amount < 2**63 for amount in group.shape.requests.values())
    return " ".join(filter(None, (declared.fault(20_000), *declared.warnings, nested.fault)))


def durations(text):
    seconds, fault = read_time_limit(text)
    assert (seconds is None) != (fault is None)
    if seconds:
        assert read_time_limit(format_duration(seconds)) == (seconds, None)
    try:
        assert 1 <= up_to_a_year(text) <= 365 * 86_400
        assert 0 <= duration(text) < math.inf
    except ValueError as error:
        return f"{fault} {error}"
    return fault or ""


def quantities(text):
    try:
        millis = parse_millis(text)
    except QuantityError as error:
        return str(error)
    if plain := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{0,99})?)(m|k|G|Ki|Gi|)", text):
        unit = {"m": Fraction(1, 1000), "k": 1000, "G": 10**9, "Ki": 2**10, "Gi": 2**30, "": 1}
        assert millis == math.ceil(Fraction(plain[1].rstrip(".")) * unit[plain[2]] * 1000)
    for resource in ("cpu", "memory"):
        amount = parse_amount(resource, text)
        assert parse_amount(resource, format_amount(resource, amount)) == amount
    try:
        assert 0 <= quota_amount("memory", text) < 2**63
    except ValueError as error:
        return str(error)
    return ""


def label_selectors(text):
    try:
        selector = parse_selector_text(text)
    except ValueError as error:
        return str(error)
    for each in selector[:20]:
        if each.operator in ("In", "NotIn"):
            assert matches((each,), {each.key: min(each.values)}) == (each.operator == "In")
    return ",".join(each.operator for each in selector[:3])


_DEVICES = parse_slice(
    resource_slice("n", [device("d", attributes=GPU, capacity={"memory": "80Gi"})], driver="a.io")
).devices


def cel_selectors(text):
    try:
        return str(len(Selector(text).select(_DEVICES, Effort())))
    except SelectorError as error:
        return str(error).rpartition("` ")[2]


def queue_files(text):
    report = read_file(text.encode(errors="surrogatepass"))
    assert (report.partition is None) == bool(report.errors)
    return " ".join(each.message for each in (*report.errors, *report.warnings)[:2])


def traces(text):
    """The first character chooses the format."""
    suffix = {";": ".swf", "{": ".log"}.get(text[:1], ".csv")
    with tempfile.NamedTemporaryFile(suffix=suffix) as file:
        file.write(text.encode(errors="surrogatepass"))
        file.flush()
        try:
            trace = read_trace(Path(file.name))
        except BadInput as error:
            return str(error).removeprefix(file.name)
    for job in trace.jobs:
        assert job.members > 0
        assert 0 <= job.submit + job.run < math.inf
    return suffix


_SELECTOR = {
    "matchLabels": {"x": "x"},
    "matchExpressions": [{"key": "x", "operator": "In", "values": ["x"]}],
}
_TERM = {"topologyKey": "x", "labelSelector": _SELECTOR, "matchLabelKeys": ["x"]}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_RULED = task_group(
    "x",
    4,
    memory="1Gi",
    gpus=8,
    labels={"x": "x"},
    annotations={"x": "x"},
    nodeSelector={"x": "x"},
    tolerations=[{"key": "x", "operator": "Exists", "tolerationSeconds": 5}],
    affinity={
        "podAntiAffinity": {_REQUIRED: [_TERM | {"namespaces": ["x"]}]},
        "nodeAffinity": {
            _REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": _SELECTOR["matchExpressions"]}]}
        },
    },
    topologySpreadConstraints=[_TERM | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
)
_QUEUES = """\
partitions:
  - name: default
    nodesortpolicy: {type: binpacking, resourceweights: {vcore: 1.5}}
    placementrules:
      - name: user
        create: true
        filter: {type: allow, users: ["^a.*[0-9]{2}$"], groups: [ml]}
        parent: {name: fixed, value: root.a}
    queues:
      - name: root
        submitacl: "ana,bob ml"
        queues:
          - name: a
            parent: true
            maxapplications: 10
            resources: &r {guaranteed: {vcore: 1, nvidia.com/gpu@H100: 2}, max: {memory: 4Gi}}
            childtemplate: {resources: *r}
            properties: {priority.offset: "5", preemption.delay: 30s, time-limit.max: 4h}
            limits:
              - {limit: each, users: ["*"], maxresources: {vcore: 1}, maxapplications: 2}
"""
_RECORD = {
    "event": keys.JOB_RECORD,
    **dict.fromkeys(("namespace", "name", "uid", "user", "queue", "outcome"), "x"),
    **dict.fromkeys(("submit", "start", "end"), "2027-01-01T00:00:00Z"),
    "members": 2,
    "resources": {"cpu": "2"},
    "limit": 60,
}

TARGETS = {
    "task-groups": Target(
        task_groups,
        [
            json.dumps([_RULED]),
            json.dumps([task_group("x", 1), task_group("w", 100, memory="512m")]),
            "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=60",
            '[{"topology": "x", "size": 4}]',
        ],
        ["null", "true", '"minMember":', '"vcore"', '"NAME"', "[]", "{}", "Gt", "NotIn"],
    ),
    "durations": Target(
        durations, ["1h30m", "45s", "7d12h", "0", "+.5h", "1.5ms"], [*"dhms.+-", "ns", "\u00b5s"]
    ),
    "quantities": Target(
        quantities,
        ["1", "500m", "4Gi", "1.5e3", "+.5k", "12 Mi", "0.0001"],
        [*"numkMGTPEe.+-", "Ki", "Ei"],
    ),
    "label-selectors": Target(
        label_selectors,
        ["pool=gpu,zone in (a,b),!spot", "a.io/b!=c", "a notin (1)", "a==1"],
        [" in ", " notin ", "!=", "==", "(", ")", ","],
    ),
    "cel-selectors": Target(
        cel_selectors,
        [
            *TRUE,
            "cel.bind(a, [1, 2], cel.bind(b, a + a, size(b + b) > 3))",
            'cel.bind(s, "aaaa", s.replace("a", s).split("").join(s).size() > 2)',
            "lists.range(10).map(a, [a, a]).flatten().distinct().sort().exists(b, b > 8)",
            f'{OWN}.filter(k, k.matches("^(a|m){{1,9}}")).map(k, k + k).size() == 1',
            '"%.2f %s".format([1.0, [1]]) != "" ? optional.of(1).optMap(x, x).hasValue() : false',
        ],
        [
            *("cel.bind(a, a + a, ", "cel.bind(s, s + s, ", ".map(a, [a, a])", " + a", " + s"),
            *('.replace("", s)', ".join(s)", '.split("")', ".flatten()", ".distinct()", "dyn("),
            *(".all(a, ", "lists.range(99)", '.findAll("")', '.matches("\\\\pL{99}")', "string("),
            *(" && ", " || ", " ? ", " in ", "'''", 'r"', 'b"', "//", ".reverse()", OWN),
        ],
        most=10 * 1024,  # the API server stores no longer one
    ),
    # An operator writes these two, and no step of the leader reads a trace.
    "queue-files": Target(
        queue_files,
        [_QUEUES, (EXAMPLES / "queues/yunikorn-configs.yaml").read_text()],
        ["&a ", "*a", "*r", "<<: *r", "!!binary ", "!!set ", "? ", "|\n", "---\n", "~", "queues:"],
        most=64 * 1024,
    ),
    "traces": Target(
        traces,
        [
            "".join((EXAMPLES / "traces/three-teams.csv").read_text().splitlines(True)[:4]),
            'id;submit;run;priority;annotations\na;1.5;2;3;"{""a"": ""b""}"\n',
            "; MaxProcs: 64\n1 0 5 100 4 -1 -1 4 200 -1 1 7 1 1 1 1 -1 -1\n",
            json.dumps(_RECORD) + "\n",
        ],
        ["sep=;\n", "-1", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z", '""'],
        most=64 * 1024,
    ),
}
