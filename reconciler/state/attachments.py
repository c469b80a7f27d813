"""Attach slots: how many volumes of each CSI driver a node takes, and how many it has.

Invariant: a driver's arrays equal its dicts, in the columns of the nodes that exist.
"""

from collections import Counter, defaultdict
from itertools import repeat

import numpy as np

from reconciler.model.storage import Disk, NodeDriver
from reconciler.state.nodes import Amounts, Mask, NodeTable

UNLISTED = -1  # in place of a limit
_UNLIMITED = 2**40


class AttachSlots:
    """One driver's slots on every node."""

    def __init__(self, nodes: NodeTable) -> None:
        # Never unset, so that an entry which vanishes for a moment does not lift its limit.
        self.ever_listed = False
        self._nodes = nodes
        self._limits: dict[str, int] = {}
        self._used: Counter[str] = Counter()
        self._epoch = -1
        self._arrays: Amounts = np.zeros((2, 0), np.int64)

    def limits_and_use(self) -> Amounts:
        """Return two rows, the limits and the slots in use, with a column for each node."""
        nodes = self._nodes
        if self._epoch != nodes.epoch:
            self._epoch = nodes.epoch
            limits = map(self._limits.get, nodes.names, repeat(UNLISTED))
            used = map(self._used.get, nodes.names, repeat(0))
            self._arrays = np.array([list(limits), list(used)], np.int64)
        return self._arrays

    def register(self, node: str, entry: NodeDriver | None) -> None:
        if entry is None:
            self._limits.pop(node, None)
        else:
            self._limits[node] = _UNLIMITED if entry.limit is None else entry.limit
            self.ever_listed = True
        self._update(node)

    def take(self, node: str, count: int) -> None:
        self._used[node] += count
        if not self._used[node]:
            del self._used[node]
        self._update(node)

    def _update(self, node: str) -> None:
        column = self._nodes.columns.get(node)
        if column is not None and self._epoch == self._nodes.epoch:
            self._arrays[:, column] = self._limits.get(node, UNLISTED), self._used[node]


class Attachments:
    def __init__(self, nodes: NodeTable) -> None:
        # By driver.
        self.slots: defaultdict[str, AttachSlots] = defaultdict(lambda: AttachSlots(nodes))
        self.registered: dict[str, dict[str, NodeDriver]] = {}  # by node, then driver
        self._nodes = nodes
        self._holders: dict[Disk, Counter[str]] = {}  # claims and VolumeAttachments, by node

    def register(self, node: str, drivers: dict[str, NodeDriver]) -> None:
        for driver in self.registered.pop(node, {}).keys() | drivers.keys():
            self.slots[driver].register(node, drivers.get(driver))
        if drivers:
            self.registered[node] = drivers

    def count(self, disk: Disk | None, node: str, sign: int) -> None:
        """Count a user of a disk on a node. The disk takes one slot there, however many use it."""
        if disk is None:
            return
        holders = self._holders.setdefault(disk, Counter())
        holders[node] += sign
        if holders[node] == (1 if sign > 0 else 0):
            self.slots[disk.driver].take(node, sign)
        if not holders[node]:
            del holders[node]
            if not holders:
                del self._holders[disk]

    def holders(self, disk: Disk, node: str) -> int:
        return self._holders[disk][node] if disk in self._holders else 0

    def lacking(self, disk: Disk) -> Mask:
        """Return the nodes on which the disk would take a further slot."""
        mask, columns = self._nodes.present.copy(), self._nodes.columns
        mask[[columns[node] for node in self._holders.get(disk, ()) if node in columns]] = False
        return mask
