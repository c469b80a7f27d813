import copy
import gc
import tracemalloc

import pytest

from reconciler.model.node import Node, Taint
from reconciler.model.pod_rules import HostPort, parse_pod_rules, resolve_label_keys
from reconciler.model.shape import Template, make_shape
from reconciler.scheduler.placement.topology import exclusions, reluctance
from reconciler.state.nodes import NodeTable
from reconciler.state.topology import Topology

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
WEB, DB = {"app": "web"}, {"app": "db"}
EVERY_NODE = {"a1", "a2", "b1", "bare"}


def term(labels, key="zone", **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}} | more


def near(*terms):
    return {"affinity": {"podAffinity": {REQUIRED: list(terms)}}}


def apart(*terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: list(terms)}}}


def rather(kind, topology_request):
    return {"affinity": {kind: {PREFERRED: [{"weight": 10, "podAffinityTerm": topology_request}]}}}


def spread(*terms):
    defaults = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [defaults | each for each in terms]}


def pod(labels=None, placement=None, namespace="ml", ports=()):
    return Template(namespace, labels or {}, make_shape({}, {}, placement or {}, ports))


class Site:
    """Two nodes in zone a, one in zone b and one without a zone."""

    def __init__(self):
        self.nodes = NodeTable()
        self.topology = Topology(self.nodes)
        for name in ("a1", "a2", "b1"):
            self.put(name, zone=name[0])
        self.put("bare")

    def put(self, name, taints=(), **labels):
        self.nodes.put(Node(name, name, 0, labels | {"host": name}, frozenset(taints), {}, 0))

    def run(self, neighbour, *names, terminating=False):
        for name in names:
            self.topology.add(neighbour, self.nodes.columns[name], terminating)

    def open_to(self, neighbour):
        masks = [mask for _, mask in exclusions(self.topology, neighbour)]
        return {name for name, at in self.nodes.columns.items() if all(m[at] for m in masks)}

    def costs(self, neighbour):
        costs = reluctance(self.topology, neighbour)
        return {name: costs[column] for name, column in self.nodes.columns.items()}


@pytest.fixture
def site():
    return Site()


def test_a_pod_that_no_rule_concerns_has_no_verdict_cost_or_signature(site):
    site.run(pod(DB, apart(term(DB))), "a1")
    plain = pod({"job": "x"})
    assert plain.shape.pod_rules is None
    assert exclusions(site.topology, plain) == []
    assert reluctance(site.topology, plain) is None
    assert site.topology.signature(plain) is None


def test_only_hard_rules_are_binding():
    assert parse_pod_rules({}, [HostPort("0.0.0.0", "TCP", 80)]).binding
    assert parse_pod_rules(spread(term(WEB)), ()).binding
    assert not parse_pod_rules(spread(term(WEB, whenUnsatisfiable="ScheduleAnyway")), ()).binding
    assert not parse_pod_rules(rather("podAffinity", term(WEB)), ()).binding


@pytest.mark.parametrize(
    ("used", "wanted", "clash"),
    [
        (("0.0.0.0", "TCP", 80), ("10.0.0.1", "TCP", 80), True),
        (("10.0.0.1", "TCP", 80), ("0.0.0.0", "TCP", 80), True),
        (("10.0.0.1", "TCP", 80), ("10.0.0.1", "TCP", 80), True),
        (("10.0.0.1", "TCP", 80), ("10.0.0.2", "TCP", 80), False),
        (("0.0.0.0", "TCP", 80), ("0.0.0.0", "UDP", 80), False),
        (("0.0.0.0", "TCP", 80), ("0.0.0.0", "TCP", 81), False),
    ],
)
def test_host_ports_clash_on_overlapping_addresses(site, used, wanted, clash):
    site.run(pod(ports=(HostPort(*used),)), "a1")
    assert site.open_to(pod(ports=(HostPort(*wanted),))) == (
        EVERY_NODE - {"a1"} if clash else EVERY_NODE
    )


def test_the_first_of_pods_that_seek_each_other_may_take_any_domain(site):
    member = pod(WEB, near(term(WEB)))
    assert site.open_to(pod(DB, near(term(WEB)))) == set()
    site.run(member, "bare")
    assert site.open_to(member) == {"a1", "a2", "b1"}
    site.run(member, "a1")
    assert site.open_to(member) == {"a1", "a2"}


def test_one_pod_must_match_every_affinity_term(site):
    seeker = pod({}, near(term(WEB), term({"tier": "1"})))
    site.run(pod(WEB), "a1")
    site.run(pod({"tier": "1"}), "a1")
    site.run(pod(WEB | {"tier": "1"}), "b1")
    assert site.open_to(seeker) == {"b1"}


def test_a_terminating_pod_still_repels_a_newcomer_that_has_no_rules(site):
    site.run(pod(DB, apart(term(WEB))), "a1", terminating=True)
    assert [name for name, _ in exclusions(site.topology, pod(WEB))] == [
        "anti-affinity of running pods"
    ]
    assert site.open_to(pod(WEB)) == {"b1", "bare"}
    assert site.open_to(pod(WEB, namespace="other")) == EVERY_NODE


def test_a_namespace_selector_follows_the_labels_of_namespaces(site):
    shy = pod({}, apart(term(WEB, namespaceSelector={"matchLabels": {"team": "x"}})))
    site.run(pod(WEB, namespace="other"), "a1")
    site.run(pod(WEB), "b1")
    assert site.open_to(shy) == EVERY_NODE
    site.topology.set_namespace("other", {"team": "x"})
    assert site.open_to(shy) == {"b1", "bare"}
    site.topology.set_namespace("other", None)
    assert site.open_to(shy) == EVERY_NODE


def test_spread_counts_only_live_pods_of_its_own_namespace(site):
    member = pod(WEB, spread(term(WEB)))
    site.run(member, "b1", terminating=True)
    site.run(pod(WEB, namespace="other"), "b1")
    site.run(member, "a1")
    assert site.open_to(member) == {"b1"}


def test_an_empty_selector_matches_all_in_affinity_and_none_in_spread(site):
    site.run(pod(WEB), "a1", "a1")
    assert site.open_to(pod({}, apart(term({})))) == {"b1", "bare"}
    assert site.open_to(pod({}, spread(term({})))) == {"a1", "a2", "b1"}


def test_too_few_domains_make_the_minimum_zero(site):
    site.run(pod(WEB), "a1", "b1")
    assert site.open_to(pod(WEB, spread(term(WEB, minDomains=2)))) == {"a1", "a2", "b1"}
    assert site.open_to(pod(WEB, spread(term(WEB, minDomains=3)))) == set()


def test_spread_honours_node_affinity_and_ignores_taints_unless_told_otherwise(site):
    site.put("b1", [Taint("gpu", "", "NoSchedule")], zone="b")
    site.run(pod(WEB), "a1")
    in_a = {"nodeSelector": {"zone": "a"}}
    assert "a1" in site.open_to(pod(WEB, in_a | spread(term(WEB))))
    assert "a1" not in site.open_to(pod(WEB, in_a | spread(term(WEB, nodeAffinityPolicy="Ignore"))))
    assert "a1" not in site.open_to(pod(WEB, spread(term(WEB))))
    assert "a1" in site.open_to(pod(WEB, spread(term(WEB, nodeTaintsPolicy="Honor"))))


def test_preferences_span_a_range_of_four_in_both_directions(site):
    site.run(pod(DB, rather("podAntiAffinity", term(WEB, "host"))), "a1")
    drawn = pod({}, rather("podAffinity", term(DB)))
    assert site.costs(drawn) == {"a1": 0, "a2": 0, "b1": 4, "bare": 4}
    assert site.costs(pod(WEB)) == {"a1": 4, "a2": 0, "b1": 0, "bare": 0}
    assert site.open_to(pod(WEB)) == EVERY_NODE


def test_required_affinity_of_a_running_pod_draws_a_newcomer(site):
    site.run(pod(DB, near(term(WEB))), "b1")
    assert site.costs(pod(WEB)) == {"a1": 4, "a2": 4, "b1": 0, "bare": 4}


def test_soft_spread_prefers_the_emptier_domain_and_forbids_nothing(site):
    member = pod(WEB, spread(term(WEB, whenUnsatisfiable="ScheduleAnyway")))
    assert site.costs(member) == {"a1": 0, "a2": 0, "b1": 0, "bare": 4}
    site.run(member, "a1", "a1", "b1")
    assert site.costs(member) == pytest.approx({"a1": 2, "a2": 2, "b1": 0, "bare": 4})
    assert site.open_to(member) == EVERY_NODE


def test_label_keys_fold_to_the_same_rule_whether_or_not_the_server_folded_them():
    labels = {"job": "7", "tenant": "x"}
    keys = {"matchLabelKeys": ["job", "absent"], "mismatchLabelKeys": ["tenant"]}
    expressions = [
        {"key": "job", "operator": "In", "values": ["7"]},
        {"key": "tenant", "operator": "NotIn", "values": ["x"]},
    ]
    folded = term(WEB, labelSelector={"matchLabels": WEB, "matchExpressions": expressions})
    for form in (near, apart, lambda each: rather("podAffinity", each)):
        written = form(term(WEB, **keys))
        untouched = copy.deepcopy(written)
        for placement in (written, form(folded | keys), form(folded)):
            assert resolve_label_keys(placement, labels) == form(folded)
        assert written == untouched
        assert resolve_label_keys(form(folded | keys), labels | {"job": "8"}) == form(folded)


def test_label_keys_fold_into_spread_but_not_into_a_null_selector():
    null = {"topologyKey": "host"}
    written = spread(term({}, matchLabelKeys=["app"]), null | {"matchLabelKeys": ["app"]})
    selector = {
        "matchLabels": {},
        "matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}],
    }
    assert resolve_label_keys(written, WEB) == spread(term({}, labelSelector=selector), null)


def test_signatures_ignore_labels_until_a_selector_mentions_them(site):
    topology = site.topology
    first, second = (pod(WEB | {"index": index}, apart(term(WEB))) for index in "01")
    assert topology.signature(first) == topology.signature(second)
    epoch = topology.selector_epoch
    site.run(pod(DB, apart(term(DB))), "a1")
    assert topology.selector_epoch == epoch
    site.run(pod(DB, apart(term({"index": "0"}))), "a1")
    assert topology.selector_epoch != epoch
    assert topology.signature(first) != topology.signature(second)


def test_memory_stops_growing_as_jobs_with_their_own_selectors_come_and_go(site):
    def held_after(jobs):
        for job in jobs:
            labels = {"job": str(job), f"only-{job}": "true"}
            port = HostPort("0.0.0.0", "TCP", job + 1)
            member = pod(labels, apart(term(labels, "host")), ports=(port,))
            site.run(member, "a1")
            assert site.open_to(member) == EVERY_NODE - {"a1"}
            site.topology.remove(member, site.nodes.columns["a1"])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    site.run(pod(WEB), "b1")
    tracemalloc.start()
    try:
        warm = held_after(range(1536))
        later = held_after(range(1536, 3072))
    finally:
        tracemalloc.stop()
    assert later < 1.1 * warm
