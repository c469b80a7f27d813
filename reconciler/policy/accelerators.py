"""Keeping accelerators usable. Load alone would leave some beside no free CPU, and would take one
from every node while pods wait that need all of a node's, or need that model, and would
break every rack that a gang could have had whole."""

from collections.abc import Mapping
from functools import partial
from itertools import islice

import numpy as np

from reconciler.model.node import NodeRules
from reconciler.model.resources import Resources
from reconciler.policy import node_rules
from reconciler.policy.levels import domain_codes, levels
from reconciler.state.cache import Cache
from reconciler.state.nodes import Amounts, NodeTable, Scores

_STRANDING = 2.0  # more than spoiling a node for a larger pod, which leaves it of use to small ones
_EXHAUSTING = 2.0
_BREAKING = 0.01  # less than any pod adds to a load, so it only chooses among equal nodes
_MOST_RULES = 64  # the oldest, so that a decision's cost is bounded


def waste(cache: Cache, room: Amounts, requests: Resources) -> Scores | None:
    """A cost for each node, on the scale where a full node costs 1 more than an empty one."""
    nodes = cache.nodes
    shares = nodes.memo("accelerator shares", lambda: _Shares(nodes))
    if nodes.weights or not shares.accelerators:
        return None
    cost = _STRANDING * (shares.stranded(room, requests) - shares.stranded(room, {}))
    for name, row in shares.accelerators.items():
        if asked := requests.get(name):
            sizes = cache.accelerators_wanted.items()
            larger = [size for size, names in sizes if size > asked and name in names]
            for size in larger:
                spoilt = (size <= room[row]) & (room[row] < size + asked)
                cost += spoilt * (size / max(larger))
    if not requests.keys().isdisjoint(shares.accelerators):
        if cache.accelerators_selected:
            cost += shares.sought(nodes, cache.accelerators_selected)
        if known := levels(cache):
            free = room[list(shares.accelerators.values())].clip(0).sum(axis=0)
            cost += _BREAKING * _wholeness(nodes, known, free, shares.count)
    return cost


def _wholeness(nodes: NodeTable, labels: tuple[str, ...], free: Amounts, size: Amounts) -> Scores:
    """From 0 to 1: how free the domains around each node are. The narrowest counts most."""
    result = np.zeros(nodes.width)
    for depth, label in enumerate(labels):
        codes = domain_codes(nodes, (label,), labels[:depth])
        sizes = nodes.memo(("domain sizes", label), partial(np.bincount, codes, size))
        shares = np.bincount(codes, free) / np.maximum(sizes, 1)
        shares[0] = 0  # a node in no domain breaks none
        result = result / 16 + shares[codes] * (15 / 16)
    return result


class _Shares:
    """What part of each node one unit of a resource is."""

    def __init__(self, nodes: NodeTable) -> None:
        rows, size = nodes.rows, nodes.allocatable
        self.accelerators = {
            n: r for n, r in rows.items() if nodes.is_accelerator(n) and size[r].any()
        }
        count = size[list(self.accelerators.values())].sum(axis=0)
        self.count = count
        self._rules: list[NodeRules] = []
        self._parts = np.zeros((0, nodes.width))
        self._of_accelerator = (count > 0) / np.maximum(count, 1)
        self._of_host = [
            (name, rows[name], 1 / np.maximum(size[rows[name]], 1))
            for name in ("cpu", "memory")
            if name in rows
        ]

    def sought(self, nodes: NodeTable, wanted: Mapping[NodeRules, int]) -> Scores:
        """For each node, the accelerators that pods with rules wait for, per one they could use."""
        if (rules := list(islice(wanted, _MOST_RULES))) != self._rules:
            parts = [nodes.memo(("part", each), partial(self._part, nodes, each)) for each in rules]
            self._rules, self._parts = rules, np.array(parts)
        counts = np.fromiter(wanted.values(), np.float64, len(rules))
        sums: Scores = np.einsum("r,rn->n", counts, self._parts)  # `@` may round equal nodes apart
        return sums

    def _part(self, nodes: NodeTable, rules: NodeRules) -> Scores:
        """What part one accelerator is of those that the rules select, and 0 elsewhere."""
        selected = node_rules.selected(nodes, rules)
        return selected / max(int(self.count.sum(where=selected)), 1)

    def stranded(self, room: Amounts, taken: Resources) -> Scores:
        """By how much the free share of accelerators passes that of CPU or of memory.

        It rises steeply as one of those runs out, since then no pod at all can use them.
        """
        spare = sum(room[row] - taken.get(name, 0) for name, row in self.accelerators.items())
        spare_share = spare * self._of_accelerator
        excess = np.zeros(len(spare_share))
        for name, row, unit in self._of_host:
            np.maximum(excess, spare_share - (room[row] - taken.get(name, 0)) * unit, out=excess)
        lacking = np.minimum(excess / np.maximum(spare_share, 1e-9), 1.0)
        steep: Scores = excess + _EXHAUSTING * np.square(lacking * lacking * lacking)
        return steep
