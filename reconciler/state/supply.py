"""Where an unbound claim's volume can come from: those that exist, and capacity to make one.

A cluster with local disks has one or more of these for each node, so both are kept as arrays.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from reconciler.model.selectors import Selector, matches
from reconciler.model.storage import NodeAffinity, StorageCapacity, Volume, VolumeClaim
from reconciler.state.nodes import Mask, NodeTable

T = TypeVar("T", bound=Hashable)
Rows = NDArray[np.intp]
NONE = np.iinfo(np.intp).max  # in place of a row


def reached(nodes: NodeTable, node_affinity: NodeAffinity) -> Mask:
    mask = np.zeros(nodes.width, np.bool_)
    for term in node_affinity:
        mask |= nodes.matching(term)
    return mask


class Coverage:
    """Which rows of a table serve which nodes. Rows with the same node affinity form a group."""

    def __init__(self, nodes: NodeTable, affinities: Iterable[NodeAffinity]) -> None:
        self._nodes = nodes
        self._group_of, self._affinities = _coded(affinities)
        self._epoch = -1
        self._groups = self._columns = np.zeros(0, np.intp)  # a pair for each node of each group

    def first(self, usable: Mask, taken: Sequence[Rows] = ()) -> Rows:
        """Return, for each node, the first usable row that serves it and is not taken there."""
        self._follow_nodes()
        best, rows = np.full(self._nodes.width, NONE), np.flatnonzero(usable)
        for _ in range(len(taken) + 1):  # each taken row can push a group on to its next
            heads = np.full(len(self._affinities), NONE)
            np.minimum.at(heads, self._group_of[rows], rows)
            offers = heads[self._groups]
            for earlier in taken:
                offers[offers == earlier[self._columns]] = NONE
            np.minimum.at(best, self._columns, offers)
            rows = rows[heads[self._group_of[rows]] != rows]
        return best

    def _follow_nodes(self) -> None:
        if self._epoch == self._nodes.epoch:
            return
        self._epoch = self._nodes.epoch
        groups: list[int] = []
        columns: list[int] = []
        for group, node_affinity in enumerate(self._affinities):
            for term in node_affinity:
                columns += self._matching(term)
            groups += [group] * (len(columns) - len(groups))
        self._groups, self._columns = np.array(groups, np.intp), np.array(columns, np.intp)

    def _matching(self, term: Selector) -> list[int]:
        """Return the columns of the nodes that match. A term that names one host scans no other."""
        nodes = self._nodes
        for key, operator, values in term:
            if operator == "In" and len(values) == 1:
                (value,) = values
                columns = _columns_by_value(nodes, key).get(value, [])
                if len(columns) < 2:
                    found = nodes.nodes[columns[0]] if columns else None
                    return columns if found and matches(term, found.labels) else []
        matching: list[int] = np.flatnonzero(nodes.matching(term)).tolist()
        return matching


class AvailableVolumes:
    """The volumes of one class that no claim has. Rows are in order of size."""

    def __init__(self, nodes: NodeTable) -> None:
        self.volumes: dict[str, Volume] = {}
        self._nodes = nodes
        self._assumed: set[str] = set()
        self._table: _VolumeTable | None = None

    def put(self, volume: Volume) -> None:
        self.volumes[volume.name] = volume
        self._table = None

    def drop(self, name: str) -> None:
        del self.volumes[name]
        self._update(name)

    def assume(self, name: str) -> None:
        self._assumed.add(name)
        self._update(name)

    def forget(self, name: str) -> None:
        self._assumed.remove(name)
        self._update(name)

    def is_free(self, name: str) -> bool:
        return name in self.volumes and name not in self._assumed

    def has_any_for(self, claim: VolumeClaim) -> bool:
        """Return whether a volume would suit the claim, assumed or not, and wherever it is."""
        table = self._current()
        return bool((table.suiting(claim) & table.listed).any())

    def smallest(self, claim: VolumeClaim, taken: Sequence[Rows] = ()) -> Rows:
        """Return, for each node, the row of the smallest free volume that suits the claim."""
        table = self._current()
        return table.coverage.first(table.suiting(claim) & table.free, taken)

    def name(self, row: int) -> str:
        return self._current().volumes[row].name

    def by_driver(self, rows: Rows) -> Iterable[tuple[str, Mask]]:
        """Return each CSI driver, and the nodes whose row is a volume of that driver."""
        table = self._current()
        codes = np.append(table.driver_of, -1).take(rows, mode="clip")
        return [(driver, codes == code) for code, driver in enumerate(table.drivers) if driver]

    def _current(self) -> "_VolumeTable":
        if self._table is None:
            self._table = _VolumeTable(self._nodes, self.volumes.values())
            for name in self._assumed:
                self._update(name)
        return self._table

    def _update(self, name: str) -> None:
        if self._table is not None and (row := self._table.rows.get(name)) is not None:
            self._table.listed[row] = name in self.volumes
            self._table.free[row] = self.is_free(name)


class _VolumeTable:
    def __init__(self, nodes: NodeTable, volumes: Iterable[Volume]) -> None:
        self.volumes = sorted(volumes, key=lambda volume: (volume.size, volume.name))
        self.rows = {volume.name: row for row, volume in enumerate(self.volumes)}
        self.listed: Mask = np.ones(len(self.volumes), np.bool_)
        self.free = self.listed.copy()
        self.coverage = Coverage(nodes, (volume.node_affinity for volume in self.volumes))
        self.driver_of, self.drivers = _coded(v.disk and v.disk.driver for v in self.volumes)
        self._sizes = np.array([volume.size for volume in self.volumes], np.int64)
        self._traits_of, self._traits = _coded(volume.traits for volume in self.volumes)
        self._selected = lru_cache(maxsize=256)(self._select)

    def suiting(self, claim: VolumeClaim) -> Mask:
        serves = np.array([traits.serve(claim.traits) for traits in self._traits], np.bool_)
        mask: Mask = (self._sizes >= claim.size) & serves[self._traits_of]
        return mask & self._selected(claim.selector) if claim.selector else mask

    def _select(self, selector: Selector) -> Mask:
        return np.array([matches(selector, volume.labels) for volume in self.volumes], np.bool_)


class Pools:
    """The CSIStorageCapacities of one class, and what allocations have been promised of each."""

    def __init__(self, nodes: NodeTable) -> None:
        self.by_uid: dict[str, StorageCapacity] = {}
        self._nodes = nodes
        self._promised: Counter[str] = Counter()
        self._coverage: Coverage | None = None
        self._uids: list[str] = []
        self._rows: dict[str, int] = {}
        self._largest = np.zeros(0, np.int64)

    def put(self, uid: str, capacity: StorageCapacity) -> None:
        old, self.by_uid[uid] = self.by_uid.get(uid), capacity
        if old is None or old.node_affinity != capacity.node_affinity:
            self._coverage = None
        self._update(uid)

    def drop(self, uid: str) -> None:
        del self.by_uid[uid]
        self._coverage = None

    def promise(self, uid: str, size: int) -> None:
        """Promise some of a pool's capacity or, with a negative size, take a promise back."""
        self._promised[uid] += size
        if not self._promised[uid]:
            del self._promised[uid]
        self._update(uid)

    def with_capacity(self, size: int) -> Rows:
        """Return, for each node, the row of a pool in which a volume of this size can be made."""
        if self._coverage is None:
            self._uids = list(self.by_uid)
            self._rows = {uid: row for row, uid in enumerate(self._uids)}
            self._largest = np.array([self._free(uid) for uid in self._uids], np.int64)
            self._coverage = Coverage(self._nodes, (c.node_affinity for c in self.by_uid.values()))
        return self._coverage.first(self._largest >= size)

    def uid(self, row: int) -> str:
        return self._uids[row]

    def _update(self, uid: str) -> None:
        if self._coverage is not None and uid in self._rows:
            self._largest[self._rows[uid]] = self._free(uid)

    def _free(self, uid: str) -> int:
        capacity, promised = self.by_uid[uid], self._promised[uid]
        if not promised:
            return capacity.largest
        return max(min(capacity.largest, capacity.total - promised), 0)


def _coded(values: Iterable[T]) -> tuple[Rows, list[T]]:
    """Return a code for each value, and the value that each code stands for."""
    codes: dict[T, int] = {}
    return np.array([codes.setdefault(v, len(codes)) for v in values], np.intp), list(codes)


def _columns_by_value(nodes: NodeTable, key: str) -> dict[str, list[int]]:
    def compute() -> dict[str, list[int]]:
        coded = nodes.label(key)
        order = coded.codes.argsort().tolist()
        ends = np.bincount(coded.codes, minlength=len(coded.values)).cumsum().tolist()
        spans = zip(coded.values, [0, *ends], ends, strict=False)
        return {value: order[start:end] for value, start, end in spans}

    return nodes.memo(("columns by value", key), compute)
