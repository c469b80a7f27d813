"""The incremental counts against a scan of every pod, which reads the rules from their JSON."""

import random
from collections import Counter

import pytest

from reconciler.model.node import Node, Taint
from reconciler.model.pod_rules import HostPort
from reconciler.model.shape import Template, make_shape
from reconciler.scheduler.placement.topology import exclusions, reluctance
from reconciler.state import topology as topology_module
from reconciler.state.nodes import NodeTable

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NAMESPACES = ["red", "green"]
POD_KEYS = ["app", "tier"]
TOPOLOGY_KEYS = ["zone", "rack", "host"]


def some_labels(rng, keys):
    return {key: rng.choice(["x", "y", ""]) for key in keys if rng.random() < 0.8}


def some_selector(rng, keys):
    if rng.random() < 0.05:
        return None
    expressions = []
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        operator = rng.choice(["In", "In", "In", "NotIn", "Exists", "DoesNotExist"])
        values = rng.sample(["x", "y", ""], rng.randint(1, 2)) if "In" in operator else []
        expressions.append({"key": rng.choice(keys), "operator": operator, "values": values})
    return {"matchExpressions": expressions}


def some_term(rng):
    term = {"topologyKey": rng.choice(TOPOLOGY_KEYS), "labelSelector": some_selector(rng, POD_KEYS)}
    if rng.random() < 0.3:
        term["namespaces"] = rng.sample(NAMESPACES, rng.randint(0, 2))
    if rng.random() < 0.3:
        term["namespaceSelector"] = some_selector(rng, ["team"])
    return term


def some_pod(rng):
    def few():
        return range(rng.choice([0, 0, 0, 1, 1, 2]))

    placement = {
        "affinity": {
            kind: {
                REQUIRED: [some_term(rng) for _ in few()],
                PREFERRED: [
                    {"weight": rng.randint(1, 3), "podAffinityTerm": some_term(rng)} for _ in few()
                ],
            }
            for kind in ("podAffinity", "podAntiAffinity")
            if rng.random() < 0.7
        },
        "topologySpreadConstraints": [
            {
                "topologyKey": key,
                "labelSelector": some_selector(rng, POD_KEYS),
                "whenUnsatisfiable": "DoNotSchedule",
                "maxSkew": rng.choice([1, 1, 2]),
                "minDomains": rng.choice([None, None, 3, 4]),
                "nodeAffinityPolicy": rng.choice([None, "Honor", "Ignore"]),
                "nodeTaintsPolicy": rng.choice([None, "Honor", "Ignore"]),
            }
            for key in rng.sample(TOPOLOGY_KEYS, len(few()))
        ],
        "nodeSelector": rng.choice([{}, {}, {"rack": "x"}]),
        "tolerations": rng.choice([[], [{"operator": "Exists"}]]),
    }
    addresses = ["0.0.0.0", "10.0.0.1", "10.0.0.2"]
    ports = tuple(HostPort(rng.choice(addresses), rng.choice(["TCP", "UDP"]), 80) for _ in few())
    shape = make_shape({}, {}, placement, ports)
    return Template(rng.choice(NAMESPACES), some_labels(rng, POD_KEYS), shape)


def selects(selector, labels):
    return selector is not None and all(
        {
            "In": labels.get(each["key"]) in each["values"],
            "NotIn": labels.get(each["key"]) not in each["values"],
            "Exists": each["key"] in labels,
            "DoesNotExist": each["key"] not in labels,
        }[each["operator"]]
        for each in selector["matchExpressions"]
    )


def terms(pod, kind, when=REQUIRED):
    return pod.shape.placement["affinity"].get(kind, {}).get(when, [])


def together(one, other, term):
    key = term["topologyKey"]
    return key in one.labels and one.labels[key] == other.labels.get(key)


def fits(pod, node, affinity=True, taints=True):
    placement = pod.shape.placement
    return (not affinity or placement["nodeSelector"].items() <= node.labels.items()) and (
        not taints or not node.taints or placement["tolerations"]
    )


class World:
    def __init__(self, rng):
        self.rng = rng
        self.table = NodeTable()
        self.topology = topology_module.Topology(self.table)
        self.kinds = [some_pod(rng) for _ in range(14)]
        self.nodes, self.namespaces, self.pods = {}, {}, []

    def change(self, names):
        rng, table = self.rng, self.table
        name, dice = f"n{rng.randrange(names)}", rng.random()
        if dice < 0.25:
            labels = some_labels(rng, ["zone", "rack"]) | {"host": name}
            taints = frozenset([Taint("gpu", "", "NoSchedule")] if rng.random() < 0.2 else [])
            self.nodes[name] = Node(name, name, 0, labels, taints, {}, 0)
            table.put(self.nodes[name])
        elif dice < 0.33 and self.nodes.pop(name, None):
            table.drop(name)
        elif 0.33 <= dice < 0.4:
            namespace, labels = rng.choice(NAMESPACES), some_labels(rng, ["team"])
            self.namespaces[namespace] = labels
            self.topology.set_namespace(namespace, labels or None)
        elif dice > 0.7 and self.pods:
            pod, name, terminating = self.pods.pop(rng.randrange(len(self.pods)))
            self.topology.remove(pod, table.columns[name], terminating)
            table.charge(table.columns[name], {}, -1)
        else:
            pod, terminating = rng.choice(self.kinds), rng.random() < 0.2
            self.pods.append((pod, name, terminating))
            table.charge(table.column(name), {}, 1)
            self.topology.add(pod, table.columns[name], terminating)

    def running(self):
        return [(pod, self.nodes[name]) for pod, name, _ in self.pods if name in self.nodes]

    def hits(self, term, owner, pod):
        names, by_label = term.get("namespaces") or [], term.get("namespaceSelector")
        if not names and by_label is None:
            names = [owner.namespace]
        labels = self.namespaces.get(pod.namespace, {})
        in_scope = pod.namespace in names or selects(by_label, labels)
        return in_scope and selects(term["labelSelector"], pod.labels)

    def verdicts(self, pod, node):
        running = self.running()
        return {
            "host port": not any(
                ours[1:] == theirs[1:]
                and (ours.ip == theirs.ip or "0.0.0.0" in (ours.ip, theirs.ip))
                for other, there in running
                if there is node
                for theirs in other.shape.host_ports
                for ours in pod.shape.host_ports
            ),
            "pod affinity": self.is_near(pod, node),
            "pod anti-affinity": not any(
                together(node, there, term) and self.hits(term, pod, other)
                for term in terms(pod, "podAntiAffinity")
                for other, there in running
            ),
            "anti-affinity of running pods": not any(
                together(node, there, term) and self.hits(term, other, pod)
                for other, there in running
                for term in terms(other, "podAntiAffinity")
            ),
            "topology spread": all(
                self.is_spread(pod, node, rule)
                for rule in pod.shape.placement["topologySpreadConstraints"]
            ),
        }

    def is_near(self, pod, node):
        wanted = terms(pod, "podAffinity")
        homes = [
            at for other, at in self.running() if all(self.hits(t, pod, other) for t in wanted)
        ]
        if any(t["topologyKey"] in home.labels for t in wanted for home in homes):
            return all(any(together(node, home, t) for home in homes) for t in wanted)
        return all(t["topologyKey"] in node.labels and self.hits(t, pod, pod) for t in wanted)

    def is_spread(self, pod, node, rule):
        key, selector = rule["topologyKey"], rule["labelSelector"]
        if key not in node.labels:
            return False
        keys = {each["topologyKey"] for each in pod.shape.placement["topologySpreadConstraints"]}
        policies = rule["nodeAffinityPolicy"] != "Ignore", rule["nodeTaintsPolicy"] == "Honor"
        domain_of = {
            name: each.labels[key]
            for name, each in self.nodes.items()
            if keys <= each.labels.keys() and fits(pod, each, *policies)
        }
        counts = dict.fromkeys(domain_of.values(), 0)
        for other, name, terminating in self.pods:
            if name in domain_of and other.namespace == pod.namespace and not terminating:
                empty = selector == {"matchExpressions": []}
                counts[domain_of[name]] += selects(selector, other.labels) and not empty
        least = min(counts.values()) if len(counts) >= (rule["minDomains"] or 1) else 0
        skew = counts.get(node.labels[key], 0) + selects(selector, pod.labels) - least
        return skew <= rule["maxSkew"]

    def liking(self, pod, node):
        total = 0
        for other, there in self.running():
            topology_requests = [(1, term, other, pod) for term in terms(other, "podAffinity")]
            for owner, target in ((pod, other), (other, pod)):
                for sign, kind in ((1, "podAffinity"), (-1, "podAntiAffinity")):
                    for each in terms(owner, kind, PREFERRED):
                        topology_requests.append(
                            (sign * each["weight"], each["podAffinityTerm"], owner, target)
                        )
            for weight, term, owner, target in topology_requests:
                total += weight * (together(node, there, term) and self.hits(term, owner, target))
        return total

    def check(self, pod, seen):
        masks = dict(exclusions(self.topology, pod))
        for name, node in self.nodes.items():
            for rule, passes in self.verdicts(pod, node).items():
                assert (rule not in masks or masks[rule][self.table.columns[name]]) == passes, rule
                seen[rule, passes] += rule in masks
        liking = {name: self.liking(pod, n) for name, n in self.nodes.items() if fits(pod, n)}
        costs = reluctance(self.topology, pod)
        if len(set(liking.values())) < 2:
            assert costs is None
            return
        least, most = min(liking.values()), max(liking.values())
        for name, value in liking.items():
            expected = 4 * (most - value) / (most - least)
            assert costs[self.table.columns[name]] == pytest.approx(expected)
            seen["cost", value == most] += 1


@pytest.mark.parametrize("cache_size", [3, 1024])
def test_verdicts_and_costs_equal_a_scan_while_the_cluster_changes(monkeypatch, cache_size):
    monkeypatch.setattr(topology_module, "_MAX_QUERIES", cache_size)
    monkeypatch.setattr(topology_module, "_MAX_SUMS", cache_size)
    seen, grown = Counter(), 0
    for seed in range(15):
        world = World(random.Random(f"{cache_size} {seed}"))
        for step in range(150):
            world.change(names=4 + step // 4)
            world.check(world.rng.choice(world.kinds), seen)
        grown += world.table.width > 16
    assert grown > 5
    assert len(seen) == 12
    assert min(seen.values()) > 200


def test_equal_signatures_get_equal_verdicts_until_the_selector_epoch_moves():
    compared = 0
    for seed in range(20):
        world = World(random.Random(seed))
        rng, topology = world.rng, world.topology
        shape = make_shape({}, {}, {})
        pods = [
            Template(rng.choice(NAMESPACES), some_labels(rng, POD_KEYS), shape) for _ in range(20)
        ]
        epoch = None
        for _ in range(40):
            world.change(names=5)
            if epoch != topology.selector_epoch:
                epoch, signatures = topology.selector_epoch, list(map(topology.signature, pods))
            verdicts = {None: []}
            for pod, signature in zip(pods, signatures, strict=True):
                verdict = [mask.tolist() for _, mask in exclusions(topology, pod)]
                compared += bool(verdict) and signature in verdicts
                assert verdicts.setdefault(signature, verdict) == verdict
    assert compared > 500
