"""An object past a limit is set aside with the reason, and what it holds still counts."""

import json

import pytest

from reconciler.decoding.objects import TOO_MANY_VALUES, decode
from reconciler.model import keys
from reconciler.model.declaration import read_declaration
from reconciler.model.meta import format_time
from reconciler.model.requests import effective_requests
from reconciler.sandbox.nodes import HOSTNAME
from tests.pure.devices.helpers import ONE, equip
from tests.support import operators as op
from tests.support.costs import RUNAWAY_SECONDS, STEP_MIB, measured
from tests.support.devices import allocated, from_claims, opaque, resource_claim
from tests.support.manifests import container, gang, manifest, pod, task_group
from tests.support.queues import queue, queues_yaml

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def names(count):
    return [f"n{index}" for index in range(count)]


def shunning(count, values=1, **fields):
    def term(name):
        expression = {"key": name, "operator": "In", "values": names(values)}
        return {"labelSelector": {"matchExpressions": [expression]}, "topologyKey": HOSTNAME}

    return {"affinity": {"podAntiAffinity": {REQUIRED: [term(n) | fields for n in names(count)]}}}


def on_nodes(*expressions):
    terms = [{"matchExpressions": list(expressions)}]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


PAST_A_LIMIT = {
    "65 terms about other pods (the limit is 64)": shunning(65),
    "25000000 namespaces times label values": shunning(1, 5000, namespaces=names(5000)),
    "over 20000 values in placement rules": shunning(1, 20_000),
    "33 node requirements with Gt or Lt": on_nodes(
        *({"key": key, "operator": "Gt", "values": ["1"]} for key in names(33))
    ),
    "1001 labels (the limit is 1000)": {"labels": dict.fromkeys(names(1000), "")},
    "requests and limits (the limit is 10000)": {
        "resources": {f"example.com/{name}": 1 for name in names(5001)}
    },
    "1001 volumes": {"volumes": [{"name": name, "emptyDir": {}} for name in names(1001)]},
    "101 imagePullSecrets": {"imagePullSecrets": [{"name": name} for name in names(101)]},
}


@pytest.mark.parametrize("excess", PAST_A_LIMIT)
def test_a_pod_waits_with_the_limit_and_a_bound_one_is_still_counted(world, excess):
    world.violations = list  # the checker would take long over these
    world.configure(queues_yaml(queue("a", max={"vcore": 6}), queue("b")))
    world.add_nodes(1, cpu=8)
    fields = PAST_A_LIMIT[excess] | {"queue": "root.a"}
    world.add(pod("waits", **fields), pod("bound", cpu=5, node="node-0", **fields))
    world.add(pod("past-max", cpu=2, queue="root.a"), pod("too-large", cpu=4, queue="root.b"))
    world.add(pod("fits", cpu=1, queue="root.b"))
    for _ in range(2):
        world.advance(1)
        assert excess in world.why_pending("waits")
        assert excess in world.events("bound", reason="SetAside")[-1]["note"]
        assert "root.a" in world.why_pending("past-max")
        assert "Insufficient cpu" in world.why_pending("too-large")
        assert world.node_of("fits")
        world.restart()


def test_the_outline_of_a_pod_is_enough_to_count_it(world):
    world.add_nodes(1, cpu=8)
    huge = container(cpu=6, env=[{"name": "a"}] * 60_000)
    bound = pod("bound", node="node-0", containers=[huge])
    bound["metadata"]["uid"] = "replaced"
    world.add(decode(json.dumps(bound).encode()), pod("next", cpu=3))
    world.advance(1)
    assert TOO_MANY_VALUES in world.events("bound", reason="SetAside")[0]["note"]
    assert "Insufficient cpu" in world.why_pending("next")
    world.delete("bound")
    world.until(lambda: world.node_of("next"))


def test_what_large_real_jobs_bring_is_within_the_limits(world):
    world.add_nodes(1)
    healthy = {"key": HOSTNAME, "operator": "NotIn", "values": names(5000)}
    world.add(pod("a", **on_nodes(healthy)), pod("b", **shunning(20, 10, namespaces=names(50))))
    world.settle()
    assert len(world.bound()) == 2
    for group in (task_group("w", 20_000), task_group("w", 5000, **shunning(2))):
        assert read_declaration(gang(group)).fault(20_000) is None


@pytest.mark.parametrize(
    ("fields", "excess"),
    [
        (shunning(500), "500 terms about other pods (the limit is 64)"),
        (shunning(1), "19999 members times rules about other pods (the limit is 10000)"),
        ({"annotations": {"a": "a" * 200_000}}, "MiB of labels, annotations and rules"),
    ],
)
def test_a_gang_is_limited_by_its_members_times_what_each_brings(world, fields, excess):
    world.violations = list  # the checker takes the gang for a valid one
    world.add_nodes(100)
    groups = task_group("d", 1), task_group("w", 19_999, cpu="1m", **fields)
    world.add(pod("costly", app="costly", annotations=gang(*groups)), pod("plain"))
    with measured() as cost:
        world.advance(5)
    assert cost.seconds < RUNAWAY_SECONDS
    assert world.node_of("plain")
    assert excess in world.pod("costly")["status"]["message"]


def test_an_operators_object_with_too_many_roles_makes_its_gang_invalid(world):
    world.add(op.jobset("g", *(op.replicated_job(f"r{n}", 1) for n in range(300))))
    world.add(member := op.jobset_pod("g", "r0", 0))
    world.advance(1)
    assert "300 roles (the limit is 256)" in world.why_pending(member)


def test_a_claim_that_is_set_aside_keeps_its_devices(world):
    equip(world, 1, 1)
    deep = opaque({"a": json.loads("[" * 300 + "]" * 300)})
    world.add(pod("holder", node="node-0", resourceClaims=from_claims("deep")))
    status = allocated("node-0", "gpu-0", to=[world.pod("holder")])
    world.add(resource_claim("deep", config=[deep]) | {"status": status})
    world.add(pod("sharer", resourceClaims=from_claims("deep")), pod("other", **ONE))
    world.violations = list  # no scheduler of ours has written that allocation
    world.advance(5)
    assert "levels of nesting in its config (the limit is 200)" in world.why_pending("sharer")
    assert not world.node_of("other")


def test_an_object_is_read_again_once_it_is_within_the_limits(world):
    world.add_nodes(1)
    many = dict.fromkeys(names(2001), "")
    world.patch(world.node("node-0"), {"metadata": {"labels": many}})
    selector = {"matchLabels": many}
    world.add(manifest("policy/v1", "PodDisruptionBudget", "b", spec={"selector": selector}))
    world.add(pod("p"))
    world.advance(1)
    notes = sorted(each["note"] for each in world.events(reason="SetAside"))
    assert "this Node aside, as it has over 2000 values in metadata.labels" in notes[0]
    assert "this PodDisruptionBudget aside, as it has over 1000 values" in notes[1]
    assert not world.node_of("p")
    world.patch(world.node("node-0"), {"metadata": {"labels": dict.fromkeys(many)}})
    world.advance(3000)
    assert world.node_of("p")
    assert [each["regarding"]["name"] for each in world.events(reason="SetAside")[2:]] == ["b"]


def test_many_versions_of_one_annotation_are_not_all_kept():
    with measured() as cost:
        for version in range(400):
            read_declaration({keys.POLICY_PARAMETERS: f"{version}={'a' * 250_000}"})
    assert cost.mib < STEP_MIB


def test_init_containers_beside_a_large_sidecar_take_linear_time():
    offered = {f"example.com/{name}": 1 for name in names(3000)}
    sidecar = container(cpu=1, resources=offered, restartPolicy="Always")
    early = [container(name, cpu=2) for name in names(3000)]
    with measured() as cost:
        requests = effective_requests({"initContainers": [sidecar, *early], "containers": []}, {})
    assert cost.seconds < RUNAWAY_SECONDS
    assert requests == {"cpu": 3000, "pods": 1, **offered}


def test_a_condition_is_short_whatever_it_quotes(world):
    world.add_nodes(1)
    many = {f"example.com/{name}": 1 for name in names(2000)}
    groups = task_group("d", 1), task_group("w", 2, resources=many)
    world.add(pod("p", app="a", annotations=gang(*groups)))
    world.advance(10)
    assert 1000 < len(world.why_pending("p")) <= 4096


def test_any_time_can_be_written():
    assert format_time(10**12) == format_time(float("inf")) == "9999-12-31T23:59:59Z"
    assert format_time(-(10**12)) == "1970-01-01T00:00:00Z"
