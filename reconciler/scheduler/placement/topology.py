"""Which nodes the pods already placed leave open to a pod, and which they make better.

Masks and costs mean nothing for columns without a node. Masks may be shared: do not change them.
"""

import math
from collections.abc import Iterable

import numpy as np

from reconciler.model.pod_rules import PodRules, Spread
from reconciler.model.selectors import NODE_NAME_FIELD, Requirement, matches
from reconciler.model.shape import Neighbour
from reconciler.scheduler.placement.node_rules import allowed, selected, tolerated
from reconciler.state.nodes import Mask, NodeTable, Scores
from reconciler.state.topology import Domains, Tally, Topology

_COST_RANGE = 4.0


def exclusions(topology: Topology, neighbour: Neighbour) -> list[tuple[str, Mask]]:
    """Return the name of each hard rule that concerns the pod, and the nodes that pass it."""
    verdicts = []
    if rules := neighbour.shape.pod_rules:
        if rules.host_ports:
            users = (tally for port in rules.host_ports for tally in topology.clashes(port))
            mask = _clear_of(topology, ((NODE_NAME_FIELD, tally) for tally in users))
            verdicts.append(("host port", mask))
        if rules.affinity:
            verdicts.append(("pod affinity", _near(topology, neighbour, rules)))
        if rules.anti_affinity:
            shunned = (
                (term.topology_key, topology.matching(term.query(neighbour.namespace)))
                for term in rules.anti_affinity
            )
            verdicts.append(("pod anti-affinity", _clear_of(topology, shunned)))
        if rules.spread:
            verdicts.append(("topology spread", _within_skew(topology, neighbour, rules.spread)))
    if bans := topology.bans(neighbour):
        mask = _clear_of(topology, ((ban.topology_key, tally) for ban, tally in bans))
        verdicts.append(("anti-affinity of running pods", mask))
    return verdicts


def reluctance(topology: Topology, neighbour: Neighbour) -> Scores | None:
    """Return each node's cost from the pod's preferred affinities and spread.

    A full node costs 1 more than an empty one on this scale.
    """
    rules = neighbour.shape.pod_rules
    cost = _affinity_cost(topology, neighbour)
    if rules and rules.preferred_spread:
        crowding = _spread_cost(topology, neighbour, rules.preferred_spread)
        return crowding if cost is None else cost + crowding
    return cost


def _clear_of(topology: Topology, tallies: Iterable[tuple[str, Tally]]) -> Mask:
    mask = topology.nodes.present
    for key, tally in tallies:
        if tally.columns and topology.nodes.any_has(key):
            domains = _domains(topology.nodes, key)
            mask = mask & domains.clear_of(topology.sums(tally, domains))
    return mask


def _near(topology: Topology, pod: Neighbour, rules: PodRules) -> Mask:
    nodes, query = topology.nodes, rules.affinity_query(pod.namespace)
    tally = topology.matching(query)
    mask, found = nodes.present.copy(), False
    for term in rules.affinity:
        domains = _domains(nodes, term.topology_key)
        occupied = topology.sums(tally, domains) > 0
        mask &= domains.members(occupied)
        found = found or bool(occupied.any())
    if not found and topology.selects(query, pod):
        # Pods that seek each other could never start unless the first may go anywhere.
        return _labelled(nodes, (term.topology_key for term in rules.affinity)).copy()
    return mask


def _within_skew(topology: Topology, pod: Neighbour, spreads: tuple[Spread, ...]) -> Mask:
    mask = topology.nodes.present
    for spread in spreads:
        domains = _spread_domains(topology.nodes, pod, spread, spreads)
        sums = topology.sums(topology.matching(spread.query(pod.namespace)), domains)
        counts = sums[domains.eligible]
        least = counts.item(counts.argmin()) if len(counts) >= spread.min_domains else 0
        most = least + spread.max_skew - matches(spread.selector, pod.labels)
        mask = mask & domains.members(sums <= most)
    return mask


def _affinity_cost(topology: Topology, pod: Neighbour) -> Scores | None:
    pulls = [(each.weight, each.topology_key, tally) for each, tally in topology.preferences(pod)]
    if rules := pod.shape.pod_rules:
        for weight, term in rules.preferred:
            tally = topology.matching(term.query(pod.namespace))
            if tally.columns:
                pulls.append((weight, term.topology_key, tally))
    if not pulls:
        return None
    nodes = topology.nodes
    dislike = np.zeros(nodes.width)
    for weight, key, tally in (each for each in pulls if nodes.any_has(each[1])):
        domains = _domains(nodes, key)
        dislike -= (topology.sums(tally, domains) * float(weight)).take(domains.codes)
    candidates = dislike[allowed(nodes, pod.shape)]
    if not candidates.size or (least := candidates.min()) == (most := candidates.max()):
        return None
    return _scaled(dislike - least, most - least)


def _spread_cost(topology: Topology, pod: Neighbour, spreads: tuple[Spread, ...]) -> Scores:
    nodes = topology.nodes
    crowding = np.zeros(nodes.width)
    for spread in spreads:
        domains = _spread_domains(nodes, pod, spread, spreads)
        sums = topology.sums(topology.matching(spread.query(pod.namespace)), domains)
        # As in kube-scheduler, a pod weighs more where there are many domains to choose from,
        # and a large maxSkew flattens the differences.
        weight = math.log(len(domains.eligible) + 2)
        crowding += (sums * weight + (spread.max_skew - 1)).take(domains.codes)
    labelled = _labelled(nodes, (spread.topology_key for spread in spreads))
    candidates = crowding[labelled & allowed(nodes, pod.shape)]
    if candidates.size:
        crowding = _scaled(crowding - candidates.min(), candidates.max() or 1.0)
    crowding[~labelled] = _COST_RANGE
    return crowding


def _scaled(excess: Scores, full: float) -> Scores:
    return (excess * (_COST_RANGE / full)).clip(0.0, _COST_RANGE)


def _labelled(nodes: NodeTable, keys: Iterable[str]) -> Mask:
    return nodes.matching(tuple(Requirement(key, "Exists", frozenset()) for key in keys))


def _domains(nodes: NodeTable, key: str) -> Domains:
    return nodes.memo(("domains", key), lambda: Domains(nodes, key))


def _spread_domains(
    nodes: NodeTable, pod: Neighbour, spread: Spread, spreads: tuple[Spread, ...]
) -> Domains:
    """Return the domains over which a constraint spreads the pod.

    A node counts only if it has the keys of all the pod's constraints, and passes the affinity and
    taint policies.
    """
    rules = pod.shape.node_rules
    keys = tuple(each.topology_key for each in spreads)

    def compute() -> Domains:
        among = _labelled(nodes, keys)
        if spread.honours_node_affinity:
            among = among & selected(nodes, rules)
        if spread.honours_taints:
            among = among & tolerated(nodes, rules)
        return Domains(nodes, spread.topology_key, among)

    affinity = (rules.selector, rules.required) if spread.honours_node_affinity else None
    tolerations = rules.tolerations if spread.honours_taints else None
    return nodes.memo(("domains", spread.topology_key, keys, affinity, tolerations), compute)
