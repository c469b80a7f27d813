"""Which pods stand in each other's way by more than their size.

It works on two pods alone, so one of them may be a pod that has ended, or one that is yet to start.
"""

import heapq
from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from reconciler.model.pod import Occupant
from reconciler.model.pod_rules import ALL_ADDRESSES, HostPort, PodRules, Spread, Term
from reconciler.model.selectors import NODE_NAME_FIELD
from reconciler.state.cache import Cache
from reconciler.state.nodes import Mask, NodeTable
from reconciler.state.topology import Topology

MOST_KINDS = 4


def conflicts(topology: Topology, pod: Occupant, other: Occupant) -> Iterator[str]:
    """Yield the labels in whose domains the other pod can stop this one from starting."""
    mine, theirs = pod.shape.pod_rules, other.shape.pod_rules
    if mine and theirs and any(_clash(a, b) for a in mine.host_ports for b in theirs.host_ports):
        yield NODE_NAME_FIELD
    for rule in _repelling(mine) if mine else ():
        if topology.selects(rule.query(pod.namespace), other):
            yield rule.topology_key
    for term in theirs.anti_affinity if theirs else ():
        if topology.selects(term.query(other.namespace), pod):
            yield term.topology_key
    if pod.shape.devices and pod.shape.devices.rules and other.shape.devices:
        yield NODE_NAME_FIELD  # it may take the very device that the selectors ask for


def are_related(topology: Topology, pod: Occupant, other: Occupant) -> bool:
    """Return whether the other pod's coming or going can change the nodes this one may use."""
    rules = pod.shape.pod_rules
    sought = rules and rules.affinity and rules.affinity_query(pod.namespace)
    return bool(
        pod.shape.devices
        or (sought and topology.selects(sought, other))
        or any(conflicts(topology, pod, other))
        or any(conflicts(topology, other, pod))
    )


def columns_in_conflict(topology: Topology, pod: Occupant) -> set[int]:
    """Return the nodes of the running pods that some port or rule sets against this one."""
    tallies = [tally for _, tally in topology.bans(pod)]
    if rules := pod.shape.pod_rules:
        tallies += [tally for port in rules.host_ports for tally in topology.clashes(port)]
        queries = (each.query(pod.namespace) for each in _repelling(rules))
        tallies += map(topology.matching, queries)
    return set[int]().union(*(tally.columns for tally in tallies))


def harmful_nodes(cache: Cache, pod: Occupant, columns: NDArray[np.intp], other: Occupant) -> Mask:
    """Return the nodes on which the other pod would stop this one from starting on its own."""
    mask = np.zeros(cache.nodes.width, np.bool_)
    for label in set(conflicts(cache.topology, pod, other)):
        mask |= _same_domains(cache.nodes, label, columns)
    return mask


def most_particular(pods: Collection[Occupant]) -> Collection[Occupant]:
    """Return a few of a gang's kinds of member, those with rules first. Pairs cost too much."""
    return heapq.nlargest(MOST_KINDS, pods, can_conflict) if len(pods) > MOST_KINDS else pods


def can_conflict(pod: Occupant) -> bool:
    rules, devices = pod.shape.pod_rules, pod.shape.devices
    return bool((rules and rules.binding) or (devices and devices.rules))


def _repelling(rules: PodRules) -> list[Term | Spread]:
    return [*rules.anti_affinity, *rules.spread]


def _same_domains(nodes: NodeTable, label: str, columns: NDArray[np.intp]) -> Mask:
    coded = nodes.label(label)
    chosen = np.zeros(len(coded.values), np.bool_)
    chosen[coded.codes[columns]] = True
    chosen[0] = False  # the nodes that lack the label are in no domain
    return chosen[coded.codes]


def _clash(one: HostPort, other: HostPort) -> bool:
    same_address = one.ip == other.ip or ALL_ADDRESSES in (one.ip, other.ip)
    return same_address and (one.protocol, one.port) == (other.protocol, other.port)
