"""I1 between pods.

Anti-affinity holds at every bind, in whatever order they land. Affinity and spread need not hold
until all the binds in flight have landed, so they are judged at the end, with hindsight.
"""

import json
from collections import Counter, defaultdict
from functools import cache

from tests.support.invariants.matching import hard_spreads, node_objections, required, selects
from tests.support.invariants.world import Check

_NODE_RULES = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")


def _anchor(rule):
    """A label that every pod which the rule selects must have, or None."""
    return next(iter(((rule.get("labelSelector") or {}).get("matchLabels") or {}).items()), None)


def _spread_selects(rule, owner, pod):
    keys = [key for key in rule.get("matchLabelKeys") or () if key in owner.labels]
    return (
        pod.namespace == owner.namespace
        and selects(rule.get("labelSelector"), pod.labels)
        and all(pod.labels.get(key) == owner.labels[key] for key in keys)
    )


class Topology(Check):
    def __init__(self, world):
        super().__init__(world)
        self._labelled = defaultdict(dict)  # pods that have ever had a label; under None, all
        self._repelling = defaultdict(dict)  # by a term's anchor, then its text: term and owners
        self._attracted = []
        self._spread = defaultdict(list)  # by constraint: binds, with their domain's count
        self._crowd = Counter()  # live pods that we bound, by constraint and domain
        self._counted = {}

    def pod_changed(self, pod):
        now = self.time.now
        if now in (pod.created, pod.relabelled):
            for label in (None, *pod.labels.items()):
                self._labelled[label][pod.uid] = pod
        if now in (pod.left, pod.relabelled):
            self._crowd.subtract(self._counted.pop(pod.uid, ()))
        if self.is_our_bind(pod):
            yield from self._check_anti_affinity(pod)
            self._note_spread(pod)
            if required(pod.spec, "podAffinity"):
                self._attracted.append(pod)
        if pod.bound == now:
            for term in required(pod.spec, "podAntiAffinity") or ():
                text = json.dumps([pod.namespace, term])
                self._repelling[_anchor(term)].setdefault(text, (term, {}))[1][pod.uid] = pod

    def at_end(self):
        for pod in self._attracted:
            yield from self._check_affinity(pod)
        domains = cache(self._domains)
        for binds in self._spread.values():
            yield from self._check_spread(binds, domains)

    def _check_anti_affinity(self, pod):
        for term in required(pod.spec, "podAntiAffinity") or ():
            for other in self._neighbours(pod, term, self._labelled[_anchor(term)]):
                if self._selects(term, pod, other):
                    yield self._repelled(pod, other, term, "its")
                    break
        for label in (None, *pod.labels.items()):
            for term, owners in self._repelling.get(label, {}).values():
                if self._selects(term, next(iter(owners.values())), pod):
                    for other in self._neighbours(pod, term, owners):
                        yield self._repelled(pod, other, term, "that pod's")
                        break

    def _repelled(self, pod, other, term, whose):
        return (
            f"I1: {pod.name} was bound to {pod.node}, in the same {term['topologyKey']} as "
            f"{other.name}, against {whose} anti-affinity"
        )

    def _neighbours(self, pod, term, among):
        """Those that the scheduler must have known to be in the pod's domain."""
        world, key = self.world, term["topologyKey"]
        if (domain := self._sure_domain(pod.node, key)) is None:
            return
        nodes, candidates = world.with_label[key, domain], among.values()
        if len(nodes) < len(among):
            candidates = (p for n in nodes for uid, p in world.on_node[n].items() if uid in among)
        for other in candidates:
            if (
                other is pod
                or not other.takes_capacity
                or (other.is_placeholder and not other.live)
            ):
                continue
            raced = not other.bound_by_us and world.may_have_missed(other.bound, pod)
            if raced or not self.time.known(max(other.relabelled, pod.relabelled)):
                continue
            if self._sure_domain(other.node, key) == domain:
                yield other

    def _sure_domain(self, name, key):
        if self.world.nodes[name].current is None:
            return None
        values = {node.labels.get(key) for node in self.world.nodes[name].believable() if node}
        return values.pop() if len(values) == 1 else None

    def _all_domains(self, name, key):
        return {node.labels.get(key) for _, node in self.world.nodes[name].all if node}

    def _selects(self, term, owner, pod, in_doubt=all):
        if not selects(term.get("labelSelector"), pod.labels):
            return False
        listed, selector = term.get("namespaces") or (), term.get("namespaceSelector")
        if selector is None or pod.namespace in listed:
            return pod.namespace in (listed or [owner.namespace])
        versions = [meta for _, meta in self.world.namespaces[pod.namespace].all if meta] or [{}]
        return in_doubt(selects(selector, meta.get("labels", {})) for meta in versions)

    def _check_affinity(self, pod):
        if pod.app.attempt_of(pod).record.get("holds") is not None:
            return  # a hold attracts as a pod does, and has no labels to show
        terms = required(pod.spec, "podAffinity")
        may_be_first = all(self._selects(term, pod, pod, any) for term in terms)
        since = pod.app.created if pod.group else pod.created
        for term in terms:
            key, elsewhere = term["topologyKey"], False
            here = self._all_domains(pod.node, key)
            for other in self._labelled[_anchor(term)].values():
                long_gone = not other.takes_capacity and other.node and other.left < since
                if other is pod or long_gone:
                    continue
                if other.relabelled < 0 and not self._selects(term, pod, other, any):
                    continue
                if self._may_be_on_its_way(other) or here & self._all_domains(other.node, key):
                    break
                elsewhere = elsewhere or (
                    other.node
                    and other.bound < since
                    and (other.live or other.left > pod.bound)
                    and all(self._selects(each, pod, other) for each in terms)
                    and None not in self._all_domains(other.node, key)
                )
            else:
                if elsewhere or not may_be_first:
                    yield (
                        f"I1: {pod.name} was bound to {pod.node}, but 0 pods in that {key} "
                        "match its pod affinity"
                    )

    @staticmethod
    def _may_be_on_its_way(pod):
        """It may have been given a node by a bind that never landed."""
        return pod.ours and not pod.node and not (pod.live and pod.reason == "Unschedulable")

    def _note_spread(self, pod):
        for rule in hard_spreads(pod.spec):
            domain = self._sure_domain(pod.node, rule["topologyKey"])
            if domain is None or not pod.live or not _spread_selects(rule, pod, pod):
                continue
            values = [pod.labels.get(key) for key in rule.get("matchLabelKeys") or ()]
            node_rules = json.dumps({name: pod.spec.get(name) for name in _NODE_RULES})
            constraint = json.dumps([pod.namespace, rule, values]), node_rules
            self._crowd[constraint, domain] += 1
            self._counted.setdefault(pod.uid, []).append((constraint, domain))
            self._spread[constraint].append(
                (pod, rule, node_rules, self._crowd[constraint, domain])
            )

    def _check_spread(self, binds, domains):
        """Compares a domain's count at each bind with all that another domain ever had."""
        first, rule, node_rules, _ = binds[0]
        key, ever, unplaced = rule["topologyKey"], Counter(), 0
        for other in self._labelled[_anchor(rule)].values():
            if other.relabelled >= 0 or _spread_selects(rule, first, other):
                unplaced += self._may_be_on_its_way(other)
                ever.update(self._all_domains(other.node, key) if other.node else ())
        emptiest = None
        for pod, _, _, count in binds:
            holding = pod.app.attempt_of(pod).record.get("holds") is not None
            if holding or count - unplaced <= rule["maxSkew"]:
                continue
            emptiest = emptiest or sorted(domains(node_rules, key), key=lambda d: ever[d[0]])
            since = pod.app.created if pod.group else pod.created
            for domain, appeared in emptiest:
                if count - ever[domain] - unplaced <= rule["maxSkew"]:
                    break
                if self.time.known(appeared, since):
                    yield (
                        f"I1: {pod.name} was bound to {pod.node}, which makes {count} pods in that "
                        f"{key} against {ever[domain]} in {domain}; maxSkew is {rule['maxSkew']}"
                    )
                    break

    def _domains(self, node_rules, key):
        """Each domain with a node that has counted ever since it appeared, and that event."""
        spec, found = json.loads(node_rules), {}
        honours_taints = any(r.get("nodeTaintsPolicy") == "Honor" for r in hard_spreads(spec))
        for versions in self.world.nodes.values():
            appeared, node = versions.all[-1]
            if node is None:
                continue
            judged = node if honours_taints else node._replace(taints=[])
            if not any(node_objections(spec, judged)):
                domain = node.labels[key]
                found[domain] = min(appeared, found.get(domain, appeared))
        return list(found.items())
