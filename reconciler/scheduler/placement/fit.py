"""Where one pod fits, where it fits best, and why it fits nowhere.

`free` is a matrix laid out like the node table: its free amounts, less any reservations.
"""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from reconciler.model.node import NodeRules
from reconciler.model.pod import Occupant, with_claims, with_volumes
from reconciler.model.quantity import show_amount
from reconciler.model.resources import Resources, excess
from reconciler.model.shape import Shape
from reconciler.scheduler.placement import accelerators, claims, devices, node_rules, topology
from reconciler.state.cache import Cache
from reconciler.state.nodes import EVERYWHERE, Amounts, Columns, Mask, NodeTable, Scores

INSUFFICIENT = "Insufficient "


def kind_of(cache: Cache, occupant: Occupant) -> Hashable:
    """Return a key that is equal for pods that fit the same nodes, and affect later pods alike."""
    pod = with_claims(occupant)
    own = pod and (pod.uid if pod.claims else devices.kind_of(cache, pod))
    signature = cache.topology.signature(occupant)
    if signature is None and own is None:
        return occupant.shape  # each waiting ask keeps its kind
    return occupant.shape, signature, own


def changing_rules(cache: Cache, occupant: Occupant) -> list[tuple[str, Mask]]:
    """Return the rules whose verdict depends on other pods, each with the nodes that pass."""
    rules = topology.exclusions(cache.topology, occupant)
    has_claims = occupant.shape.devices or with_claims(occupant)
    return rules + claims.exclusions(cache, occupant) if has_claims else rules


def minds_neighbours(cache: Cache, occupant: Occupant) -> bool:
    """Return whether a node can come to fit the pod with no resources coming free on it."""
    if not occupant.shape.devices:
        return bool(changing_rules(cache, occupant))
    has_rules = with_volumes(occupant) or topology.exclusions(cache.topology, occupant)
    return bool(has_rules) or not devices.are_local(cache, occupant)


def permitted(cache: Cache, occupant: Occupant) -> Mask:
    """Return the nodes that every rule but size allows. It may be shared: do not change it."""
    mask = node_rules.allowed(cache.nodes, occupant.shape)
    for _, passing in changing_rules(cache, occupant):
        mask = mask & passing
    return mask


def ever_permitted(cache: Cache, occupant: Occupant) -> Mask:
    """Return `permitted`, leaving out the rules that a gang's other members may yet meet."""
    rules = occupant.shape.pod_rules
    if rules and (rules.affinity or rules.spread):
        return node_rules.allowed(cache.nodes, occupant.shape)
    return permitted(cache, occupant)


def with_capacity(nodes: NodeTable, free: Amounts, requests: Resources, among: Mask) -> Mask:
    mask = among.copy()
    for name, amount in requests.items():
        row = nodes.rows.get(name)
        if row is None:
            return np.zeros_like(mask)
        mask &= free[row] >= amount
    return mask


def some_node_has_capacity(nodes: NodeTable, shapes: Iterable[Shape]) -> bool:
    """Return whether a pod of one of these shapes fits what some node has free, by size alone."""
    for requests in (each.requests for each in shapes):
        if nodes.most_free and excess(requests, nodes.most_free):
            continue
        if with_capacity(nodes, nodes.free, requests, nodes.present).any():
            return True
        if nodes.most_free is None:  # on a full cluster, a whole backlog may ask next
            nodes.most_free = nodes.amounts(nodes.free.max(axis=1, initial=0, keepdims=True), 0)
    return False


def has_capacity(nodes: NodeTable, free: Amounts, requests: Resources, column: int) -> bool:
    rows = nodes.rows
    for name, amount in requests.items():
        if name not in rows or free.item(rows[name], column) < amount:
            return False
    return True


def fits_on(cache: Cache, occupant: Occupant, node: str) -> bool:
    nodes = cache.nodes
    column = nodes.columns.get(node)
    return (
        column is not None
        and has_capacity(nodes, nodes.free, occupant.shape.requests, column)
        and bool(permitted(cache, occupant)[column])
    )


def is_packed(cache: Cache, occupant: Occupant) -> bool:
    return cache.tuning.packs(accelerators=cache.nodes.accelerated(occupant.shape.requests))


def costs(
    cache: Cache, free: Amounts, occupant: Occupant, load: Scores, at: Columns = EVERYWHERE
) -> Scores:
    """Return the cost of placing the pod on each of the nodes `at`, whose loads are `load`.

    The lowest is best. It is infinite where the pod's own node rules forbid it.
    """
    own = node_rules.verdict(cache.nodes, occupant.shape).cost[at]
    cost = own - load if is_packed(cache, occupant) else own + load
    if (for_company := topology.reluctance(cache.topology, occupant)) is not None:
        cost += for_company[at]
    if (wasted := accelerators.waste(cache, free, occupant.shape.requests, at)) is not None:
        cost += wasted
    if occupant.shape.devices and (ranks := devices.reluctance(cache, occupant)) is not None:
        cost += ranks[at]
    return cost


def best_node(cache: Cache, free: Amounts, occupant: Occupant) -> int | None:
    nodes, requests = cache.nodes, occupant.shape.requests
    if not nodes.count:
        return None
    cost, mask = costs(cache, free, occupant, nodes.load), permitted(cache, occupant)
    # The cheapest node of all will usually do, and then no other needs to be measured.
    column = int(cost.argmin())
    if mask.item(column) and has_capacity(nodes, free, requests, column):
        return column
    (columns,) = with_capacity(nodes, free, requests, mask).nonzero()
    return int(columns[cost[columns].argmin()]) if len(columns) else None


class Exclusions(NamedTuple):
    """How many nodes each rule turns away. A node counts under the first rule that it fails."""

    total: int
    by_rule: dict[str, int]
    hint: str

    @property
    def decisive(self) -> str:
        """Return the rule that turned away the nodes that came closest."""
        return next(reversed(self.by_rule), "no nodes")

    @property
    def text(self) -> str:
        fitting = self.total - sum(self.by_rule.values())
        counts = ", ".join(f"{count} {rule}" for rule, count in self.by_rule.items())
        return f"{fitting}/{self.total} nodes fit" + (f" ({counts})" if counts else "") + self.hint


def exclusions(
    cache: Cache, kept: Mapping[str, Amounts], occupant: Occupant, unused: Amounts | None = None
) -> Exclusions:
    """Count the nodes that each rule turns away from the pod.

    `kept` has, by rule, what commitments leave of `unused`, which defaults to the free resources.
    """
    nodes, shape = cache.nodes, occupant.shape
    unused = nodes.free if unused is None else unused
    own = nodes.memo(
        ("excluded", shape.node_rules), partial(_by_node_rules, nodes, shape.node_rules)
    )
    left, by_rule, hint = own[0], dict(own[1]), ""
    remaining = nodes.count - sum(by_rule.values())

    def apply(rule: str, passing: Mask) -> bool:
        nonlocal left, remaining
        left = left & passing
        if count := remaining - int(np.count_nonzero(left)):
            by_rule[rule], remaining = count, remaining - count
        return bool(count)

    of_pools = ""
    for rule, passing in devices.unsound_pools(cache, occupant) if shape.devices else ():
        of_pools = of_pools or devices.describe_pool(cache, left & ~passing)
        apply(rule, passing)
    for name, amount in sorted(shape.requests.items()):
        if not remaining:
            break
        row, candidates = nodes.rows.get(name), left
        if apply(INSUFFICIENT + name, ~left if row is None else unused[row] >= amount):
            most = 0 if row is None else int(unused[row].max(where=candidates, initial=0))
            which = "one of the other nodes" if hint else "one node"
            hint = (
                f"; it asks for {show_amount(name, amount)} of {name}, and the most free on "
                f"{which} is {show_amount(name, most)}"
            )
    if remaining:
        hint = ""
        for rule, passing in changing_rules(cache, occupant):
            apply(rule, passing)
        for rule, free in kept.items():
            apply(rule, with_capacity(nodes, free, shape.requests, left))
    return Exclusions(nodes.count, by_rule, hint + of_pools)


def _by_node_rules(nodes: NodeTable, rules: NodeRules) -> tuple[Mask, dict[str, int]]:
    """Return the nodes that pass the node rules, and how many each rule turns away."""
    left, by_rule = nodes.present, {}
    for rule, test in (
        ("node selector or affinity", node_rules.selected),
        ("cordoned", node_rules.uncordoned),
        ("untolerated taint", node_rules.tolerated),
    ):
        before, left = left, left & test(nodes, rules)
        if count := int(np.count_nonzero(before) - np.count_nonzero(left)):
            by_rule[rule] = count
    return left, by_rule
