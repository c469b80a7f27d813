"""Which nodes a pod's own selectors and tolerations allow, and which it prefers.

The masks are cached in the node table and shared: do not change them.
"""

from functools import cached_property, partial

import numpy as np

from reconciler.model.node import CORDON, OLDER_FEATURES, NodeRules
from reconciler.model.shape import Shape
from reconciler.scheduler.placement.taints import taint_index
from reconciler.state.nodes import Mask, NodeTable, Scores


class NodeRulesVerdict:
    """The nodes that a shape's node rules allow, and their costs, whatever runs on them."""

    def __init__(self, nodes: NodeTable, shape: Shape) -> None:
        self._nodes, self._shape = nodes, shape
        self.allowed = selected(nodes, shape.node_rules) & tolerated(nodes, shape.node_rules)

    @cached_property
    def cost(self) -> Scores:
        """Return each node's cost from the pod's preferences: infinite if it is forbidden.

        A full node costs 1 more than an empty one on this scale.
        """
        reluctance = _reluctance(self._nodes, self._shape)
        return np.where(self.allowed, 0.0 if reluctance is None else reluctance, np.inf)


def verdict(nodes: NodeTable, shape: Shape) -> NodeRulesVerdict:
    """Return the shape's verdict, shared with those that differ in size or idle tolerations."""

    def shared() -> NodeRulesVerdict:
        rules = shape.node_rules
        asks = (
            rules.selector,
            rules.required,
            rules.preferred,
            rules.features,
            nodes.accelerated(shape.requests),
        )
        return nodes.memo(
            ("verdict", asks, taint_index(nodes).of_use(rules.tolerations)),
            lambda: NodeRulesVerdict(nodes, shape),
        )

    return nodes.memo(shape, shared)


def allowed(nodes: NodeTable, shape: Shape) -> Mask:
    return verdict(nodes, shape).allowed


def selected(nodes: NodeTable, rules: NodeRules) -> Mask:
    """Return the nodes that pass the node selector and the required node affinity."""
    mask = nodes.matching(rules.selector)
    for feature in rules.features:
        mask = mask & nodes.memo(("declaring", feature), partial(_declaring, nodes, feature))
    if rules.required is None:
        return mask
    any_term = np.zeros(nodes.width, np.bool_)
    for term in rules.required:
        any_term |= nodes.matching(term)
    return mask & any_term


def tolerated(nodes: NodeTable, rules: NodeRules) -> Mask:
    """Return the nodes with no taint that blocks the pod. A cordon counts as a taint."""
    index = taint_index(nodes)
    useful = index.of_use(rules.tolerations)

    def compute() -> Mask:
        return nodes.present & np.equal(index.untolerated(useful, soft=False), 0)

    return nodes.memo(("tolerated", useful), compute)


def uncordoned(nodes: NodeTable, rules: NodeRules) -> Mask:
    if any(each.tolerates(CORDON) for each in rules.tolerations):
        return nodes.present
    return nodes.memo(
        "uncordoned", lambda: ~taint_index(nodes).count([CORDON], soft=False).astype(bool)
    )


def _declaring(nodes: NodeTable, feature: str) -> Mask:
    """Return the nodes that declare a feature. If none declares any, all have the older ones."""
    if feature in OLDER_FEATURES and not any(node.features for node in nodes):
        return nodes.present
    return np.array([bool(node and feature in node.features) for node in nodes.nodes], np.bool_)


def _reluctance(nodes: NodeTable, shape: Shape) -> Scores | None:
    rules = shape.node_rules
    costs = []
    discouraging = taint_index(nodes).untolerated(rules.tolerations, soft=True)
    if most := discouraging.max(initial=0):
        costs.append(6.0 * discouraging / most)
    if rules.preferred:
        liking = sum(weight * nodes.matching(term) for weight, term in rules.preferred)
        if (most := np.max(liking, initial=0)) > 0:
            costs.append(-4.0 * np.asarray(liking) / most)
    if not nodes.accelerated(shape.requests):
        # A pod with no use for a GPU would strand one by taking the CPU and memory beside it.
        has_accelerator = nodes.memo("accelerators", lambda: _accelerator_cost(nodes))
        if has_accelerator is not None:
            costs.append(has_accelerator)
    return sum(costs[1:], costs[0]) if costs else None


def _accelerator_cost(nodes: NodeTable) -> Scores | None:
    rows = [row for name, row in nodes.rows.items() if nodes.is_accelerator(name)]
    return np.asarray(nodes.allocatable[rows].any(axis=0), np.float64) if rows else None
