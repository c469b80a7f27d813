"""I1 on nodes and between pods. Each case has a history that passes and one that does not."""

import pytest

from tests.pure.invariants.story import Story, placeholder
from tests.support.invariants.amounts import effective_requests, quantity
from tests.support.manifests import HOSTNAME, ZONE, claim, container, node, pod, taint, volume

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
WEB = {"app": "web"}


def pod_rule(kind, key=ZONE):
    return {kind: {REQUIRED: [{"labelSelector": {"matchLabels": WEB}, "topologyKey": key}]}}


def two_zones():
    story = Story()
    story.add(node("a1", zone="a"), node("a2", zone="a"), node("b1", zone="b"))
    story.wait(7)
    return story


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [("100m", 100), ("1.5Ki", 1_536_000), ("2e3", 2_000_000), ("1E", 10**21), ("1n", 1)],
)
def test_quantities(text, thousandths):
    assert quantity(text) == thousandths


@pytest.mark.parametrize(("init_cpu", "total"), [(1, 3250), (4, 5250)])
def test_requests_count_sidecars_init_containers_and_overhead(init_cpu, total):
    first = [container("proxy", cpu=1, restartPolicy="Always"), container("init", cpu=init_cpu)]
    manifest = pod("p", cpu=2, initContainers=first, overhead={"cpu": "250m"})
    assert effective_requests(manifest) == {"cpu": total, "pods": 1000}


@pytest.mark.parametrize(("cpu", "fault"), [("1", None), ("1001m", "cpu to 2.001 of 2")])
def test_our_own_binds_never_race_each_other(cpu, fault):
    story = Story(1, cpu=2)
    story.add(pod("one"), pod("two", cpu=cpu))
    story.bind("one")
    story.bind("two")
    story.shows(fault)


@pytest.mark.parametrize(("phase", "fault"), [("Failed", None), ("Running", "I1: team/new")])
def test_a_terminating_pod_takes_room_until_it_has_finished(phase, fault):
    story = Story(1, cpu=1)
    story.run("old")
    story.deleted_by_test.add(story.history[-1][2]["metadata"]["uid"])
    story.terminate("old")
    story.change("old", status={"phase": phase})
    story.run("new")
    story.shows(fault)


@pytest.mark.parametrize(
    ("order", "seconds", "fault"), [(1, 1, None), (1, 7, "2 of 1"), (-1, 0, "2 of 1")]
)
def test_another_schedulers_pod_is_missed_only_if_newer_and_recent(order, seconds, fault):
    story = Story(1, cpu=1)
    story.add(*[pod("ours"), pod("theirs", node="node-0", schedulerName="other")][::order])
    story.wait(seconds)
    story.bind("ours")
    story.shows(fault)


@pytest.mark.parametrize(("seconds", "is_race"), [(1, True), (8, False)])
@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"spec": {"unschedulable": True}}, "unschedulable"),
        ({"spec": {"taints": [taint("gpu")]}}, "gpu:NoSchedule"),
        ({"status": {"allocatable": {"pods": "0", "cpu": "8"}}}, "pods to 1 of 0"),
        (None, "no such node"),
    ],
)
def test_a_change_to_a_node_excuses_a_bind_only_briefly(change, fault, seconds, is_race):
    story = Story(1)
    story.change("node-0", **change) if change else story.drop("node-0")
    story.wait(seconds)
    story.run("p")
    story.shows(None if is_race else fault)


IN_B = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        ({"nodeSelector": {ZONE: "b"}}, "nodeSelector"),
        ({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [IN_B]}}}}, "affinity"),
        ({"claims": ["data"]}, "cannot reach"),
    ],
)
@pytest.mark.parametrize("target", ["a1", "b1"])
def test_a_pod_that_needs_a_zone(spec, fault, target):
    story = two_zones()
    story.add(volume("disk", "", zone="b"), claim("data", "", volumeName="disk"))
    story.run("p", target, **spec)
    story.shows(target == "a1" and fault)


def test_a_claim_must_be_bound():
    story = Story(1)
    story.add(claim("data", "disk"))
    story.run("p", claims=["data"])
    story.shows("claim team/data is not bound")


@pytest.mark.parametrize(("value", "fault"), [("a100", None), ("t4", "does not tolerate")])
def test_a_toleration_must_match(value, fault):
    story = Story(1, taints=[taint("gpu", "a100"), taint("soft", effect="PreferNoSchedule")])
    story.run("p", tolerations=[{"key": "gpu", "value": value}])
    story.shows(fault)


@pytest.mark.parametrize(("protocol", "fault"), [("UDP", None), ("TCP", "host port 80/TCP")])
def test_a_placeholder_keeps_its_members_host_port(protocol, fault):
    story = Story(1)
    story.add(placeholder("held", 1, stands_for={"host_ports": [["", "TCP", 80]]}))
    story.bind("held")
    story.run("p", containers=[container(ports=[{"hostPort": 80, "protocol": protocol}])])
    story.shows(fault)


@pytest.mark.parametrize(("target", "fault"), [("b1", None), ("a2", "anti-affinity")])
@pytest.mark.parametrize("order", [1, -1])
def test_anti_affinity_holds_both_ways_and_sees_a_placeholders_labels(order, target, fault):
    story = two_zones()
    story.add(placeholder("web", 1, stands_for={"labels": WEB}))
    story.add(pod("shy", affinity=pod_rule("podAntiAffinity")))
    for name, at in [("web", "a1"), ("shy", target)][::order]:
        story.bind(name, at)
    story.shows(fault)


@pytest.mark.parametrize(("target", "fault"), [("a2", None), ("b1", "pod affinity")])
def test_the_pod_that_attracts_may_land_second(target, fault):
    story = two_zones()
    story.add(pod("web", labels=WEB))
    story.run("fond", "a1", affinity=pod_rule("podAffinity"))
    story.bind("web", target)
    story.shows(fault)


@pytest.mark.parametrize(("target", "fault"), [("a1", None), ("a2", "team/second")])
def test_only_the_first_of_pods_that_attract_each_other_goes_anywhere(target, fault):
    story = two_zones()
    for name, at in ("first", "a1"), ("second", target):
        story.run(name, at, labels=WEB, affinity=pod_rule("podAffinity", HOSTNAME))
    story.shows(fault)


@pytest.mark.parametrize(("last", "fault"), [("b1", None), ("a2", "3 pods in that")])
def test_spread_binds_may_land_in_any_order(last, fault):
    story = two_zones()
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    rule["labelSelector"] = {"matchLabels": WEB}
    for index, at in enumerate(["a1", "a2", "b1", last]):
        story.run(f"web-{index}", at, labels=WEB, topologySpreadConstraints=[rule])
    story.shows(fault)
