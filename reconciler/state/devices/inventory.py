"""Which devices each node can use, by class. Their numbers are rows of the node table.

A row is an upper bound, since classes can overlap and a device can serve several nodes. It lets
quotas, reservations and forecasts count devices as they count CPUs. The search has the last word.

Only a pool's latest generation is used, and only while it is complete and valid. A change to a
class or a slice is taken in at once for all the nodes that it reaches, which pauses scheduling for
about half a second at 5,000 nodes.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct, structs

from reconciler.model.devices.inventory import (
    CLASS_RESOURCE,
    Device,
    DeviceClass,
    DeviceLocation,
    Slice,
    TaintRule,
)
from reconciler.model.devices.selectors import Effort, SelectorError, select
from reconciler.model.resources import accumulate
from reconciler.model.selectors import NODE_NAME_FIELD, matches
from reconciler.state.nodes import Mask, NodeTable
from reconciler.state.storage_catalog import Index
from reconciler.state.supply import reached

PoolKey = tuple[str, str]  # the driver, and its name for the pool


class Shelf(Struct, frozen=True, gc=False):
    """The devices of one pool that serve the same nodes."""

    devices: tuple[Device, ...]
    by_class: Mapping[str, tuple[Device, ...]]
    errors: Mapping[str, str]  # of classes' selectors
    units: Mapping[str, int]  # by resource


@dataclass(slots=True, eq=False)
class Pool:
    key: PoolKey
    slices: dict[str, Slice] = field(default_factory=dict)  # by name, of any generation
    shelves: dict[DeviceLocation, Shelf] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)
    drawing: tuple[Device, ...] = ()  # on the counters
    fault: str | None = None


class Stock(Struct, frozen=True, gc=False):
    """What one node can use."""

    shelves: tuple[tuple[Pool, Shelf], ...]
    by_class: Mapping[str, tuple[Device, ...]]  # from sound pools
    errors: Mapping[str, str]
    faults: tuple[tuple[Pool, Shelf], ...]
    units: Mapping[str, int]
    remote: frozenset[str]  # classes with devices that other nodes' pods can take or affect


_NOTHING = Stock((), {}, {}, (), {}, frozenset())


def is_at(nodes: NodeTable, place: DeviceLocation, name: str) -> bool:
    if place.node is not None or (node := nodes.get(name)) is None:
        return place.node == name
    return any(
        matches(term, {**node.labels, NODE_NAME_FIELD: name}) for term in place.node_affinity
    )


def mask_of(nodes: NodeTable, place: DeviceLocation) -> Mask:
    if place.node is None:
        return reached(nodes, place.node_affinity)
    mask = np.zeros(nodes.width, np.bool_)
    if nodes.get(place.node):
        mask[nodes.columns[place.node]] = True
    return mask


class DeviceInventory:
    """The devices that each node can use. Each change returns the nodes whose stock it changed."""

    def __init__(self, nodes: NodeTable) -> None:
        self.nodes = nodes
        self.classes: dict[str, DeviceClass] = {}
        self.pools: dict[PoolKey, Pool] = {}
        self.epoch = 0  # moves with every change
        self.attaching = 0  # slices with binding conditions
        self.on_restock: Callable[[int], None] = lambda column: None
        self._rules: dict[str, TaintRule] = {}
        self._pool_of: dict[str, Pool] = {}  # by slice
        self._local: Index[str, Pool] = Index()  # by node
        self._remote: dict[Pool, None] = {}
        self._stocks: dict[str, Stock] = {}
        self._sizes: dict[str, dict[int, int]] = {}  # by class: how many nodes have so many

    def stock(self, node: str) -> Stock:
        return self._stocks.get(node, _NOTHING)

    def most_on_a_node(self) -> dict[str, int]:
        """Return the most devices that one node has, for each class that has any."""
        return {name: max(sizes) for name, sizes in self._sizes.items() if sizes}

    def class_for(self, resource: str) -> DeviceClass | None:
        """Return the class that serves an extended resource: of several, the newest."""
        if resource.startswith(CLASS_RESOURCE):
            return self.classes.get(resource.removeprefix(CLASS_RESOURCE))
        named = [each for each in self.classes.values() if each.extended_resource == resource]
        return min(named, key=lambda each: (-each.created, each.name), default=None)

    def set_class(self, name: str, new: DeviceClass | None) -> list[str]:
        self.classes.pop(name, None)
        if new is not None:
            self.classes[name] = new
        return self._rebuild(
            pool
            for pool in self.pools.values()
            if any(_concerns(shelf, name, new) for shelf in pool.shelves.values())
        )

    def set_rule(self, name: str, new: TaintRule | None) -> list[str]:
        if (old := self._rules.pop(name, None)) == new and new is None:
            return []
        if new is not None:
            self._rules[name] = new
        rules = [each for each in (old, new) if each and old != new]
        return self._rebuild(p for p in self.pools.values() if any(_covers(r, p) for r in rules))

    def set_slice(self, name: str, new: Slice | None) -> list[str]:
        if name in self._pool_of and self._pool_of[name].slices[name] == new:
            return []
        pools = []
        if (pool := self._pool_of.pop(name, None)) is not None:
            self.attaching -= _attaches(pool.slices.pop(name))
            pools.append(pool)
        if new is not None:
            key = new.driver, new.pool
            pool = self._pool_of[name] = self.pools.get(key) or self.pools.setdefault(
                key, Pool(key)
            )
            pool.slices[name] = new
            self.attaching += _attaches(new)
            pools.append(pool)
        return self._rebuild(dict.fromkeys(pools))

    def restock(self, node: str) -> None:
        """Work out a node's stock again, after a change to its pools or to the node itself."""
        old, stock = self._stocks.pop(node, _NOTHING), _NOTHING
        if self.nodes.get(node):
            pools = {*self._local.get(node, ()), *self._remote}
            stock = _stock_of(
                (pool, shelf, len(pool.shelves) > 1 or place.node is None)
                for pool in sorted(pools, key=lambda pool: pool.key)
                for place, shelf in pool.shelves.items()
                if is_at(self.nodes, place, node)
            )
            self.on_restock(self.nodes.columns[node])
        if stock is _NOTHING and old is _NOTHING:
            return
        self.epoch += 1
        if stock is not _NOTHING:
            self._stocks[node] = stock
        for each, sign in ((old, -1), (stock, 1)):
            sizes = Counter[str]()
            for _, shelf in each.shelves:
                sizes.update({name: len(devices) for name, devices in shelf.by_class.items()})
            for name, size in sizes.items():
                accumulate(self._sizes.setdefault(name, {}), {size: sign})
        self.nodes.supply(node, stock.units)

    def _rebuild(self, pools: Iterable[Pool]) -> list[str]:
        self.epoch += 1
        places: set[DeviceLocation] = set()
        for pool in list(pools):
            places.update(pool.shelves)
            for place in pool.shelves:
                self._local.unlink(place.node or "", pool)
            self._remote.pop(pool, None)
            self._shelve(pool)
            for place in pool.shelves:
                if place.node is None:
                    self._remote[pool] = None
                else:
                    self._local.link(place.node, pool)
            places.update(pool.shelves)
            if not pool.slices:
                del self.pools[pool.key]
        names = {place.node for place in places if place.node and self.nodes.get(place.node)}
        for place in (each for each in places if each.node is None):
            names.update(self.nodes.names[i] for i in np.flatnonzero(mask_of(self.nodes, place)))
        for name in names:
            self.restock(name)
        return sorted(names)

    def _shelve(self, pool: Pool) -> None:
        latest = max((each.generation for each in pool.slices.values()), default=0)
        current = [each for _, each in sorted(pool.slices.items()) if each.generation == latest]
        devices = [device for each in current for device in each.devices]
        if rules := [rule for rule in self._rules.values() if _covers(rule, pool)]:
            devices = [self._tainted(device, rules) for device in devices]
        pool.counters = {name: amount for each in current for name, amount in each.counters}
        pool.drawing = tuple(device for device in devices if device.counters)
        pool.fault = _fault(pool, current, devices) if current else None
        by_place: dict[DeviceLocation, list[Device]] = {
            each.place: [] for each in current if each.place
        }
        for device in devices:
            by_place.setdefault(device.place, []).append(device)
        pool.shelves = {place: self._shelf(each) for place, each in by_place.items()}

    def _shelf(self, devices: list[Device]) -> Shelf:
        by_class, errors, effort = {}, {}, Effort()
        counted: dict[str, dict[str, int]] = {}
        for name, each in self.classes.items():
            try:
                members = tuple(select(each.selectors, devices, effort))
            except SelectorError as error:
                errors[name] = str(error)
                continue
            if members:
                by_class[name] = members
                counted.setdefault(each.resource, {}).update((d.id, d.most_users) for d in members)
        units = {resource: sum(each.values()) for resource, each in counted.items()}
        return Shelf(tuple(devices), by_class, errors, units)

    def _tainted(self, device: Device, rules: list[TaintRule]) -> Device:
        def selects(rule: TaintRule) -> bool:
            of_class = self.classes.get(rule.class_name)
            if rule.device not in ("", device.name) or (rule.class_name and of_class is None):
                return False
            try:
                selectors = (*(of_class.selectors if of_class else ()), *rule.selectors)
                return bool(select(selectors, [device], Effort()))
            except SelectorError:
                return False

        added = tuple(rule.taint for rule in rules if selects(rule))
        return structs.replace(device, taints=device.taints + added) if added else device


def _concerns(shelf: Shelf, name: str, new: DeviceClass | None) -> bool:
    """Return whether any of the shelf's devices were in a class, or are now."""
    if name in shelf.by_class or name in shelf.errors:
        return True
    try:
        return new is not None and bool(select(new.selectors, shelf.devices, Effort()))
    except SelectorError:
        return True


def _attaches(each: Slice) -> bool:
    return any(device.conditions for device in each.devices)


def _covers(rule: TaintRule, pool: Pool) -> bool:
    return rule.driver in ("", pool.key[0]) and rule.pool in ("", pool.key[1])


def _fault(pool: Pool, current: list[Slice], devices: list[Device]) -> str | None:
    if len(current) != (size := current[0].pool_size):
        return f"incomplete: generation {current[0].generation} has {len(current)} of {size} slices"
    names = Counter(device.name for device in devices)
    if len(names) < len(devices):
        return f"invalid: it lists device {names.most_common(1)[0][0]} more than once"
    if len(pool.counters) < sum(len(each.counters) for each in current):
        return "invalid: it lists a counter more than once"
    for device in pool.drawing:
        for name, _ in device.counters:
            if name not in pool.counters:
                return f"invalid: device {device.name} draws on counter {name}, which it lacks"
    return None


def _stock_of(found: Iterable[tuple[Pool, Shelf, bool]]) -> Stock:
    shelves, faults, remote = [], [], set[str]()
    by_class: dict[str, tuple[Device, ...]] = {}
    errors: dict[str, str] = {}
    units: dict[str, int] = {}
    for pool, shelf, is_remote in found:
        shelves.append((pool, shelf))
        accumulate(units, shelf.units)  # a pool that is being republished keeps its capacity
        if pool.fault:
            faults.append((pool, shelf))
            continue
        errors |= shelf.errors
        remote.update(shelf.by_class if is_remote else ())
        for name, devices in shelf.by_class.items():
            by_class[name] = by_class.get(name, ()) + devices
    for name, devices in by_class.items():
        # Those that need no attaching go first.
        if len({bool(each.conditions) for each in devices}) > 1:
            by_class[name] = tuple(sorted(devices, key=lambda each: bool(each.conditions)))
    if not shelves:
        return _NOTHING
    shared = frozenset(remote) if remote else _NOTHING.remote
    return Stock(tuple(shelves), by_class, errors, tuple(faults), units, shared)
