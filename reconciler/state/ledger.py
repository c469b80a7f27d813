"""Who uses what, where. Every bound pod and every granted allocation is one entry.

Invariant: node usage, queue usage and the topology counts always equal a recount of the entries.
"""

from collections.abc import Callable, Hashable, Sequence, Set
from typing import Protocol

from msgspec import Struct

from reconciler.model.pod import Occupant, Pod, with_volumes
from reconciler.model.resources import Resources, of_model
from reconciler.state.applications import Application
from reconciler.state.devices.catalog import Devices
from reconciler.state.nodes import NodeTable
from reconciler.state.topology import Topology


class Entry(Struct, frozen=True, gc=False):
    """What one bound pod or allocation uses, and on which node."""

    node: str | None  # None keeps quota but no capacity
    occupant: Occupant
    requests: Resources
    app: Application | None = None
    terminating: bool = False

    def weighs_as(self, other: "Entry") -> bool:
        mine, theirs = self.occupant, other.occupant
        return (
            self.node == other.node
            and self.requests == other.requests
            and self.app is other.app
            and self.terminating == other.terminating
            and mine.shape is theirs.shape
            and mine.labels == theirs.labels
        )


class ClaimUsers(Protocol):
    """For one kind of claim: sets aside what a pod's claims would take on a node, and frees it."""

    def add(self, pod: Pod, column: int) -> None: ...

    def remove(self, pod: Pod, column: int) -> None: ...


class Ledger:
    def __init__(
        self, nodes: NodeTable, topology: Topology, claims: Sequence[ClaimUsers], devices: Devices
    ) -> None:
        self.entries: dict[Hashable, Entry] = {}
        self.on_node: dict[str, set[Hashable]] = {}
        self.terminating: set[Hashable] = set()
        self.on_change: Callable[[Entry | None, Entry | None], None] = lambda old, new: None
        self.changed_keys: dict[Hashable, None] | None = None  # for Endings, once it is in use
        self.models: dict[str, str] = {}  # by node. One that is gone keeps it while it has pods.
        self.named_by_model: Set[str] = frozenset()  # the resources that the queue config names so
        self._nodes = nodes
        self._topology = topology
        self._claims, self._devices = claims, devices

    def enter(self, key: Hashable, entry: Entry | None) -> None:
        """Set, replace or (with None) remove what a key uses."""
        old = self.entries.get(key)
        if old is None and entry is None:
            return
        if old is not None and entry is not None and entry.weighs_as(old):
            self._renew(old, entry)
            self._index(key, old, entry)
            return
        # Added before the old one is taken away, so that a column is never recycled in between.
        if entry is not None:
            self.count(entry, 1)
        if old is not None:
            self.count(old, -1)
        self._index(key, old, entry)
        self.on_change(old, entry)

    def _renew(self, old: Entry, new: Entry) -> None:
        if new.node is not None:
            column = self._nodes.columns[new.node]
            self._topology.replace(old.occupant, new.occupant, column, new.terminating)
            self._count_claims(new.occupant, column, 1)
            self._count_claims(old.occupant, column, -1)

    def hand_over(self, old_key: Hashable, new_key: Hashable) -> None:
        """Pass an entry to another key, with no moment at which its capacity looks free."""
        self.enter(new_key, None)
        entry = self.entries[old_key]
        self._index(old_key, entry, None)
        self._index(new_key, None, entry)

    def charge_of(self, entry: Entry) -> Resources:
        """Return what the entry counts against quotas."""
        return self.on_model(entry.requests, self.models.get(entry.node or ""))

    def on_model(self, requests: Resources, model: str | None) -> Resources:
        """Return the requests plus their parts that count again as `RESOURCE@MODEL`."""
        if not model:
            return requests
        named = self.named_by_model
        parts = {of_model(n, model): a for n, a in requests.items() if "/" in n or n in named}
        return {**requests, **parts} if parts else requests

    def set_model(self, node: str, model: str | None) -> None:
        if self.models.get(node) != model:
            entries = [self.entries[key] for key in self.on_node.get(node, ())]
            self._charge(entries, -1)
            self.models.pop(node, None)
            if model:
                self.models[node] = model
            self._charge(entries, 1)
            for entry in entries:
                self.on_change(entry, entry)

    def name_by_model(self, resources: Set[str]) -> None:
        entries = list(self.entries.values()) if resources != self.named_by_model else []
        self._charge(entries, -1)
        self.named_by_model = resources
        self._charge(entries, 1)

    def _charge(self, entries: Sequence[Entry], sign: int) -> None:
        for entry in entries:
            if entry.app is not None:
                entry.app.charge(self.charge_of(entry), sign)

    def is_orphaned(self, entry: Entry) -> bool:
        """Return whether the entry's node is gone.

        Its capacity then helps nobody, and the node's column lasts only as long as its entries.
        """
        return entry.node is not None and not self._nodes.get(entry.node)

    def count_presence(
        self, occupant: Occupant, column: int, sign: int, terminating: bool = False
    ) -> None:
        """Count what a pod means to other pods on a node, apart from its size."""
        note = self._topology.add if sign > 0 else self._topology.remove
        note(occupant, column, terminating)
        self._count_claims(occupant, column, sign)

    def _count_claims(self, occupant: Occupant, column: int, sign: int) -> None:
        if pod := with_volumes(occupant):
            for users in self._claims:
                (users.add if sign > 0 else users.remove)(pod, column)
        if occupant.shape.devices:  # which members that do not exist yet can have too
            (self._devices.add if sign > 0 else self._devices.remove)(occupant, column)

    def count(self, entry: Entry, sign: int) -> None:
        """Add or subtract an entry's usage. Outside the ledger, only a Trial may call this."""
        if entry.node is not None:
            column = self._nodes.column(entry.node)
            self.count_presence(entry.occupant, column, sign, entry.terminating)
            self._nodes.charge(column, entry.requests, sign)
        if entry.app is not None:
            entry.app.charge(self.charge_of(entry) if self.models else entry.requests, sign)

    def _index(self, key: Hashable, old: Entry | None, new: Entry | None) -> None:
        if self.changed_keys is not None:
            self.changed_keys[key] = None
            if len(self.changed_keys) > 2 * len(self.entries) + 1024:
                self.changed_keys = None  # it is no longer asked for
        old_node, new_node = old and old.node, new and new.node
        if new is None:
            del self.entries[key]
        else:
            self.entries[key] = new
        if new is not None and new.terminating:
            self.terminating.add(key)
        elif old is not None and old.terminating:
            self.terminating.remove(key)
        if old_node == new_node:
            return
        if old_node:
            self.on_node[old_node].remove(key)
            if not self.on_node[old_node]:
                del self.on_node[old_node]
                if not self._nodes.get(old_node):
                    self.models.pop(old_node, None)
        if new_node:
            self.on_node.setdefault(new_node, set()).add(key)
