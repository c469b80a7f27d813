"""Nodes as columns of arrays.

A name keeps its column while the node exists or anything is charged to it, because a pod can
be seen before its node and can outlive it. Columns without a node are false in `present`.
An extended resource has a row only once some node has offered it.
All arrays have `width` columns, and are replaced when it grows: do not keep one across events.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from reconciler.model.node import Node
from reconciler.model.resources import Resources, accelerator_test, accumulate
from reconciler.model.selectors import NODE_NAME_FIELD, Requirement, Selector

Mask = NDArray[np.bool_]
Amounts = NDArray[np.int64]
Scores = NDArray[np.float64]
Columns = NDArray[np.intp] | slice
EVERYWHERE = slice(None)
T = TypeVar("T")

_MAX_LABEL_KEYS = 256
_MAX_MEMOS = 2048


@dataclass(slots=True)
class Coded:
    """One value for each node, as small integers. Code 0 means that the node has none."""

    codes: NDArray[np.intp]
    values: dict[Any, int]

    def set(self, column: int, value: Hashable) -> None:
        self.codes[column] = self.values.setdefault(value, len(self.values))


class NodeTable:
    def __init__(self, accelerators: str = "") -> None:
        self.is_accelerator = accelerator_test(accelerators)
        self.columns: dict[str, int] = {}
        self.names: list[str] = []
        self.nodes: list[Node | None] = []
        self.count = 0
        self.rows: dict[str, int] = {}
        self.allocatable: Amounts = np.zeros((0, 0), np.int64)
        self.free: Amounts = np.zeros((0, 0), np.int64)
        self.present: Mask = np.zeros(0, np.bool_)
        self.epoch = 0  # moves when a node itself changes, not when its usage does
        self.weights: Mapping[str, float] = {}
        self._load: Scores = np.zeros(0)
        self._stale_load: set[int] = set()
        self.most_free: dict[str, int] | None = None  # on one node; a memo of `placement/fit.py`
        self._charges: list[int] = []
        self._unoffered: dict[str, dict[str, int]] = {}  # use of what has no row, by node
        self._supplied: dict[str, Resources] = {}  # devices of classes, by node
        self._label_keys: dict[str, int] = {}  # how many nodes have each
        self._spare: list[int] = []
        self._labels: dict[str, Coded] = {}
        self._memos: dict[Hashable, Any] = {}
        self._add_rows(["cpu", "memory", "pods"])

    @property
    def width(self) -> int:
        return len(self.names)

    def get(self, name: str) -> Node | None:
        column = self.columns.get(name)
        return None if column is None else self.nodes[column]

    def __iter__(self) -> Iterator[Node]:
        return (node for node in self.nodes if node is not None)

    def put(self, node: Node) -> None:
        self._set(self.column(node.name), node)

    def drop(self, name: str) -> None:
        column = self.columns[name]
        self._set(column, None)
        self._recycle(column)

    def supply(self, name: str, devices: Resources) -> None:
        """Add devices to what a node offers, except for resources that the node lists itself."""
        if self._supplied.get(name, {}) != devices:
            self._supplied.pop(name, None)
            if devices:
                self._supplied[name] = devices
            if (node := self.get(name)) is not None:
                self._offer(self.columns[name], node)

    def column(self, name: str) -> int:
        column = self.columns.get(name)
        if column is None:
            if not self._spare:
                self._widen()
            column = self.columns[name] = self._spare.pop()
            self.names[column] = name
        return column

    def charge(self, column: int, requests: Resources, sign: int) -> None:
        for name, amount in requests.items():
            if (row := self.rows.get(name)) is None:
                used = self._unoffered.setdefault(name, {})
                accumulate(used, {self.names[column]: amount}, sign)
                if not used:
                    del self._unoffered[name]
                continue
            self.free[row, column] -= sign * amount
        self._stale_load.add(column)
        self.most_free = None
        self._charges[column] += sign
        if sign < 0:
            self._recycle(column)

    def amounts(self, matrix: Amounts, column: int) -> dict[str, int]:
        values = matrix[:, column].tolist()
        return {name: values[row] for name, row in self.rows.items() if values[row]}

    def totals(self, matrix: Amounts) -> dict[str, int]:
        sums = np.maximum(matrix[:, self.present], 0).sum(axis=1, dtype=np.float64)
        return {name: int(sums[row]) for name, row in self.rows.items() if sums[row]}

    def weight(self, resource: str) -> float:
        if self.weights:
            return self.weights.get(resource, 0.0)
        return 1.0 if resource in ("cpu", "memory") or self.is_accelerator(resource) else 0.0

    def set_weights(self, weights: Mapping[str, float]) -> None:
        self.weights = weights
        self._stale_load.update(range(self.width))
        self._memos.clear()

    @property
    def load(self) -> Scores:
        """Return each node's weighted mean share in use, from 0 to 1."""
        if self._stale_load:
            weighted = self.memo("weighted rows", self._weighted_rows)
            for column in self._stale_load:
                used = weights = 0.0
                for row, weight in weighted:
                    if capacity := self.allocatable.item(row, column):
                        used += weight * (1 - self.free.item(row, column) / capacity)
                        weights += weight
                self._load[column] = min(used / weights, 1.0) if weights else 0.0
            self._stale_load.clear()
        return self._load

    def load_of(self, requests: Resources) -> Scores:
        """Return what a pod of this size adds to each node's load."""

        def compute() -> Scores:
            added, weights = np.zeros(self.width), np.zeros(self.width)
            for name, row in self.rows.items():
                weight = self.weight(name) * (self.allocatable[row] > 0)
                added += weight * requests.get(name, 0) / np.maximum(self.allocatable[row], 1)
                weights += weight
            return added / np.maximum(weights, 1e-9)

        return self.memo(("load of", *requests.items()), compute)

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return a value that depends only on the nodes themselves, cached until one changes."""
        try:
            value: T = self._memos[key]
        except KeyError:
            if len(self._memos) >= _MAX_MEMOS:  # the few that have a plain name are the dear ones
                self._memos = {k: v for k, v in self._memos.items() if isinstance(k, str)}
            value = self._memos[key] = compute()
        return value

    def any_has(self, key: str) -> bool:
        return key in self._label_keys or key == NODE_NAME_FIELD

    def accelerated(self, requests: Resources) -> bool:
        return any(map(self.is_accelerator, requests))

    def label(self, key: str) -> Coded:
        if not self.any_has(key):
            return self.memo("no label", lambda: Coded(np.zeros(self.width, np.intp), {None: 0}))
        coded = self._labels.get(key)
        if coded is None:
            if len(self._labels) >= _MAX_LABEL_KEYS:
                self._labels.clear()
            coded = self._labels[key] = self._code(lambda node: _label_of(node, key))
        return coded

    def matching(self, selector: Selector) -> Mask:
        """Return the nodes that exist and match. The result is shared: do not change it."""

        def compute() -> Mask:
            mask = self.present.copy()
            for requirement in selector:
                mask &= self._meeting(requirement)
            return mask

        return self.memo(("matching", selector), compute)

    def _meeting(self, requirement: Requirement) -> Mask:
        coded = self.label(requirement.key)
        if requirement.operator in ("Gt", "Lt"):
            verdicts = np.array([requirement.accepts(value) for value in coded.values])
        else:
            # Host names have a value for each node, so only the listed values are visited.
            verdicts = np.full(len(coded.values), requirement.operator in ("NotIn", "Exists"))
            for value in (None, *requirement.values):
                if value in coded.values:
                    verdicts[coded.values[value]] = requirement.accepts(value)
        return verdicts[coded.codes]

    def _code(self, value_of: Callable[[Node | None], Hashable]) -> Coded:
        values: dict[Any, int] = {None: 0}
        codes = [values.setdefault(value_of(node), len(values)) for node in self.nodes]
        return Coded(np.array(codes, np.intp), values)

    def _weighted_rows(self) -> list[tuple[int, float]]:
        return [(row, weight) for name, row in self.rows.items() if (weight := self.weight(name))]

    def _set(self, column: int, node: Node | None) -> None:
        self.count += (node is not None) - (self.nodes[column] is not None)
        for each, sign in ((self.nodes[column], -1), (node, 1)):
            accumulate(self._label_keys, dict.fromkeys(each.labels if each else (), sign))
        self.nodes[column] = node
        self.present[column] = node is not None
        for key, coded in list(self._labels.items()):
            coded.set(column, _label_of(node, key))
            if len(coded.values) > 2 * self.width:  # mostly values of nodes that are gone
                del self._labels[key]
        self._offer(column, node)

    def _offer(self, column: int, node: Node | None) -> None:
        offered = node.allocatable if node else {}
        if node and (devices := self._supplied.get(node.name)):
            offered = {**offered, **{n: offered.get(n) or a for n, a in devices.items()}}
        self._add_rows([name for name in offered if name not in self.rows])
        self.free[:, column] -= self.allocatable[:, column]
        self.allocatable[:, column] = 0
        for name, amount in offered.items():
            row = self.rows[name]
            self.allocatable[row, column] = amount
            self.free[row, column] += amount
        self._stale_load.add(column)
        self._changed()

    def _changed(self) -> None:
        self.epoch += 1
        self.most_free = None
        self._memos.clear()

    def _recycle(self, column: int) -> None:
        if self.nodes[column] is None and not self._charges[column]:
            del self.columns[self.names[column]]
            self._spare.append(column)

    def _add_rows(self, resources: list[str]) -> None:
        if resources:
            self._pad(rows=len(resources), columns=0)
        for name in resources:
            row = self.rows[name] = len(self.rows)
            for node, amount in self._unoffered.pop(name, {}).items():
                self.free[row, self.columns[node]] -= amount

    def _widen(self) -> None:
        added = 16 + self.width // 8
        self._spare.extend(reversed(range(self.width, self.width + added)))
        self.names += [""] * added
        self.nodes += [None] * added
        self._charges += [0] * added
        self.present = np.pad(self.present, (0, added))
        self._load = np.pad(self._load, (0, added))
        self._labels.clear()
        self._pad(rows=0, columns=added)

    def _pad(self, rows: int, columns: int) -> None:
        padding = ((0, rows), (0, columns))
        self.allocatable = np.pad(self.allocatable, padding)
        self.free = np.pad(self.free, padding)
        self._changed()


def add_at(matrix: Amounts, columns: NDArray[np.intp], amounts: Amounts) -> None:
    """Add amounts to these columns of a contiguous matrix, in place. A column may repeat."""
    cells = np.arange(0, matrix.size, max(matrix.shape[1], 1))[:, None] + columns
    np.add.at(matrix.reshape(-1), cells.reshape(-1), amounts.reshape(-1))


def common(masks: Iterable[Mask]) -> Mask:
    """Return the nodes that are in every mask. It may be one of the masks: do not change it."""
    return reduce(np.logical_and, masks)


def _label_of(node: Node | None, key: str) -> Hashable:
    if node is None:
        return None
    return node.name if key == NODE_NAME_FIELD else node.labels.get(key)
