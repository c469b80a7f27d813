"""Which nodes a pod's own selectors and tolerations allow, and which it prefers.

The masks are cached in the node table and shared: do not change them.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from reconciler.model.node import CORDON, NodeRules, Taint
from reconciler.model.resources import is_accelerator
from reconciler.model.shape import Shape
from reconciler.state.nodes import Mask, NodeTable, Scores


def allowed(nodes: NodeTable, shape: Shape) -> Mask:
    rules = shape.node_rules
    return nodes.memo(shape, lambda: selected(nodes, rules) & tolerated(nodes, rules))


def selected(nodes: NodeTable, rules: NodeRules) -> Mask:
    """The nodes that pass the node selector and the required node affinity."""
    mask = nodes.matching(rules.selector)
    if rules.required is None:
        return mask
    any_term = np.zeros(nodes.width, np.bool_)
    for term in rules.required:
        any_term |= nodes.matching(term)
    return mask & any_term


def tolerated(nodes: NodeTable, rules: NodeRules) -> Mask:
    """The nodes with no taint that blocks the pod. A cordon counts as a taint."""
    codes, taint_sets = nodes.taints()
    passes = tuple(
        all(taint.effect == "PreferNoSchedule" or _tolerates(rules, taint) for taint in taints)
        for taints in taint_sets
    )
    return nodes.memo(("tolerated", passes), lambda: _by_code(nodes, passes, codes))


def uncordoned(nodes: NodeTable, rules: NodeRules) -> Mask:
    codes, taint_sets = nodes.taints()
    passes = [CORDON not in taints or _tolerates(rules, CORDON) for taints in taint_sets]
    return _by_code(nodes, passes, codes)


def reluctance(nodes: NodeTable, shape: Shape) -> Scores | None:
    """A cost for each node, on the scale where a full node costs 1 more than an empty one."""
    return nodes.memo((shape, "reluctance"), lambda: _reluctance(nodes, shape))


def _reluctance(nodes: NodeTable, shape: Shape) -> Scores | None:
    rules = shape.node_rules
    costs = []
    codes, taint_sets = nodes.taints()
    discouraging = [
        sum(taint.effect == "PreferNoSchedule" and not _tolerates(rules, taint) for taint in taints)
        for taints in taint_sets
    ]
    if any(discouraging):
        costs.append(6.0 * np.array(discouraging)[codes] / max(discouraging))
    if rules.preferred:
        liking = sum(weight * nodes.matching(term) for weight, term in rules.preferred)
        if (most := np.max(liking, initial=0)) > 0:
            costs.append(-4.0 * np.asarray(liking) / most)
    if not shape.accelerated:
        # A pod with no use for a GPU would strand one by taking the CPU and memory beside it.
        has_accelerator = nodes.memo("accelerators", lambda: _accelerator_cost(nodes))
        if has_accelerator is not None:
            costs.append(has_accelerator)
    return sum(costs[1:], costs[0]) if costs else None


def _accelerator_cost(nodes: NodeTable) -> Scores | None:
    rows = [row for name, row in nodes.rows.items() if is_accelerator(name)]
    return np.asarray(nodes.allocatable[rows].any(axis=0), np.float64) if rows else None


def _by_code(nodes: NodeTable, passes: Sequence[bool], codes: NDArray[np.intp]) -> Mask:
    return np.array(passes, np.bool_)[codes] & nodes.present


def _tolerates(rules: NodeRules, taint: Taint) -> bool:
    return any(toleration.tolerates(taint) for toleration in rules.tolerations)
