"""Keeping accelerators usable. Load alone would leave some beside no free CPU, and would take one
from every node while pods wait that need all of a node's, or need that model, and would
break every rack that a gang could have had whole."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial, reduce
from itertools import islice

import numpy as np

from reconciler.model.node import NodeRules
from reconciler.model.resources import Resources
from reconciler.scheduler.placement import node_rules
from reconciler.scheduler.placement.levels import domain_codes, levels
from reconciler.state.cache import Cache
from reconciler.state.nodes import Amounts, Columns, NodeTable, Scores

_STRANDING = 2.0  # more than spoiling a node for a larger pod, which leaves it of use to small ones
_EXHAUSTING = 2.0
_BREAKING = 0.01  # less than any pod adds to a load, so it only chooses among equal nodes
_MOST_RULES = 64  # the oldest, so that a decision's cost is bounded


def waste(cache: Cache, free: Amounts, requests: Resources, at: Columns) -> Scores | None:
    """Return each node's cost in wasted accelerators, if the pod were placed on it.

    A full node costs 1 more than an empty one on this scale.
    """
    nodes = cache.nodes
    shares = nodes.memo("accelerator shares", lambda: _Shares(nodes))
    if nodes.weights or not shares.accelerators:
        return None
    cost = _STRANDING * shares.stranding(free, requests, at)
    for name, row in shares.accelerators.items():
        if asked := requests.get(name):
            sizes = cache.accelerators_wanted.items()
            if larger := [size for size, names in sizes if size > asked and name in names]:
                cost += _spoiling(asked, *sorted(larger))(free[row][at])
    if not requests.keys().isdisjoint(shares.accelerators):
        if cache.accelerators_selected:
            cost += shares.sought(nodes, cache.accelerators_selected)[at]
        if known := levels(cache):
            racks = nodes.memo("racks", lambda: _Racks(nodes, known, shares.count))
            unused = reduce(np.add, (np.maximum(free[r], 0) for r in shares.accelerators.values()))
            cost += _BREAKING * racks.wholeness(unused, at)
    return cost


@lru_cache(maxsize=256)
def _spoiling(asked: int, *larger: int) -> Callable[[Amounts], Scores]:
    """Return a function from a node's free accelerators to the cost of shutting out larger pods."""
    sizes = np.array(larger)
    steps = np.union1d(sizes, sizes + asked)
    spoilt = (sizes <= steps[:, None]) & (steps[:, None] < sizes + asked)
    costs = np.append(0.0, (spoilt * (sizes / sizes[-1])).sum(axis=1))
    return lambda free: costs[steps.searchsorted(free, side="right")]


class _Racks:
    """The smallest sets of nodes that the levels tell apart, and the domains around each."""

    def __init__(self, nodes: NodeTable, labels: tuple[str, ...], size: Amounts) -> None:
        _, firsts, self._of_node = np.unique(
            domain_codes(nodes, (), labels), return_index=True, return_inverse=True
        )
        self._levels = []
        for depth, label in enumerate(labels):
            codes = domain_codes(nodes, (label,), labels[:depth])
            sizes = np.maximum(np.bincount(codes, size), 1)
            weights = 15 / 16 ** (len(labels) - depth) / sizes  # the narrowest counts most
            weights[0] = 0  # a node in no domain breaks none
            self._levels.append((codes[firsts], weights))

    def wholeness(self, free: Amounts, at: Columns) -> Scores:
        """Return how free the domains around those nodes are, from 0 to 1."""
        sums = np.bincount(self._of_node, free)
        parts = ((np.bincount(codes, sums) * weights)[codes] for codes, weights in self._levels)
        result: Scores = reduce(np.add, parts)[self._of_node[at]]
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
        self._of_host = [(n, rows[n], 1 / np.maximum(size[rows[n]], 1)) for n in ("cpu", "memory")]

    def sought(self, nodes: NodeTable, wanted: Mapping[NodeRules, int]) -> Scores:
        """Return, by node, the accelerators that pods selecting it want, per usable one."""
        if (rules := list(islice(wanted, _MOST_RULES))) != self._rules:
            parts = [nodes.memo(("part", each), partial(self._part, nodes, each)) for each in rules]
            self._rules, self._parts = rules, np.array(parts)
        counts = np.fromiter(wanted.values(), np.float64, len(rules))
        sums: Scores = np.einsum("r,rn->n", counts, self._parts)  # `@` may round equal nodes apart
        return sums

    def _part(self, nodes: NodeTable, rules: NodeRules) -> Scores:
        """Return one accelerator's part of all that the rules select, and 0 on other nodes."""
        selected = node_rules.selected(nodes, rules)
        return selected / max(int(self.count.sum(where=selected)), 1)

    def stranding(self, free: Amounts, taken: Resources, at: Columns) -> Scores:
        """Return how much the pod would change the stranded part of each node's accelerators."""
        spare = reduce(np.add, (free[row][at] for row in self.accelerators.values()))
        asked = sum(taken.get(name, 0) for name in self.accelerators)
        parts = [(spare, asked, self._of_accelerator)]
        parts += [(free[row][at], taken.get(name, 0), unit) for name, row, unit in self._of_host]
        before, after = [], []
        for unused, amount, units in parts:
            left, unit = unused.astype(np.float64), units[at]
            before.append(left * unit)
            after.append((left - amount) * unit if amount else before[-1])
        return _stranded(*after) - _stranded(*before)


def _stranded(accelerators: Scores, cpu: Scores, memory: Scores) -> Scores:
    """Return by how much the free share of accelerators passes that of CPU or of memory.

    It rises steeply as one of those runs out, since then no pod at all can use them.
    """
    excess = accelerators - np.minimum(np.minimum(cpu, memory), accelerators)
    lacking = excess / (np.maximum(accelerators, excess) + 1e-12)
    steep: Scores = excess + _EXHAUSTING * np.square(lacking * lacking * lacking)
    return steep
