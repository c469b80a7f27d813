"""Whether work fits the cluster as it is, or as it would be without some pods.

Every placement is tried, so the answer is exact, and this is for small clusters only.
"""

import math
from collections import Counter
from typing import NamedTuple

from tests.support.invariants.allocations import selects as selects_device
from tests.support.invariants.config import lineage
from tests.support.invariants.matching import (
    hard_spreads,
    node_objections,
    ports_clash,
    required,
    selects,
)
from tests.support.invariants.work import Slot, slot_of


class Kept(NamedTuple):
    """What is reserved for a waiting pod or gang."""

    holder: str | None  # the UID of one of its pods, if it has any
    capacities: dict  # amounts, by node
    quota: dict  # amounts, by the name of a limit
    start: float | None = None  # work that is gone by then may use it
    is_ordinary: bool = True  # else it is a preemptor's, or a gang's that has begun
    is_strict: bool = True  # else work with a limit may pass it by a shorter guess
    like: Slot | None = None  # what will run there, if it has no holder


class Cluster:
    def __init__(self, world, without=()):
        self._world, self._config = world, world.config.current
        self._now = world.time.latest[world.time.now]
        self._nodes = [each.current for each in world.nodes.values() if each.current]
        self._labels = {node.name: node.labels for node in self._nodes}
        self._running = [
            pod for pods in world.on_node.values() for pod in pods.values() if pod not in without
        ]
        self._free = {node.name: Counter(node.allocatable) for node in self._nodes}
        for pod in self._running:
            self._free.get(pod.node, Counter()).subtract(pod.requests)
        self._classes = world.inventory.class_specs()
        self._devices = self._free_devices(without)
        self.charges = {pod: self._charge(pod) for pod in self._running if pod.ours and pod.queue}

    def free_on(self, node):
        return self._free[node]

    def usage(self, queue):
        """Of a queue and all below it."""
        return _total(its for pod, its in self.charges.items() if queue in lineage(pod.queue))

    def demand(self, work, nodes=None):
        """What it would be charged; by model too, given a node for each slot."""
        total = Counter()
        for slot, node in zip(work.slots, nodes or [None] * len(work.slots), strict=True):
            total.update(self._by_model(slot.requests + self._counted(slot.devices), node))
        return total

    def shortages(self, work, kept=(), nodes=None):
        """Each limit that it would pass, as its name and a resource."""
        demand, found = self.demand(work, nodes), []
        for name, path, limit, covers in self._config.limits_on(work.queue, *work.lead.user):
            for resource in limit.resources.keys() & demand.keys():
                used = sum(
                    charge[resource]
                    for pod, charge in self.charges.items()
                    if path in lineage(pod.queue) and covers(pod.queue, *pod.user)
                )
                used += sum(each.quota.get(name, {}).get(resource, 0) for each in kept)
                if used + demand[resource] > limit.resources[resource]:
                    found.append((name, resource))
        return found

    def fits(self, work, kept=()):
        if self.shortages(work, kept):
            return False
        return any(not self.shortages(work, kept, each) for each in self.placements(work, kept))

    def placements(self, work, kept=()):
        """Each way to give every slot a node, whatever the limits."""
        unused = {name: Counter(free) for name, free in self._free.items()}
        others = [(pod, pod.node) for pod in self._running]
        devices = {name: list(each) for name, each in self._devices.items()}
        holders = []
        for name in self._in_windows(work):
            unused[name] = Counter()
        for each in kept:
            slots = [each.like] if each.like else self._slots_of(each.holder)
            for name, free in each.capacities.items():
                if name in unused:
                    unused[name].subtract(free)
                    holders += ((slot, name) for slot in slots)
                    if any(each.get("selectors") for slot in slots for each in slot.devices):
                        devices[name] = []  # which of them the holder is to get is left open
        search = _Search(self, work, unused, devices, others, holders)
        return search.extend([]) if search.may_hold() else iter(())

    def _in_windows(self, work):
        """The nodes that a window may keep from it. A booked amount may lie on any of its nodes."""
        for window in self._world.calendar.current or ():
            stay = window.lead if work.longest_run == math.inf else work.longest_run
            if not window.is_for(work.queue) and self._now + stay >= window.next_start(self._now):
                labels = window.labels.items()
                yield from (name for name, its in self._labels.items() if labels <= its.items())

    def _slots_of(self, uid):
        """One of each group. A reservation does not say which member is to go where."""
        if (pod := self._world.pods.get(uid)) is None:
            return []
        siblings = pod.app.live.values() if pod.ours and pod.group else [pod]
        members = {each.group: each for each in siblings if each.pending}
        members = {None: pod} if uid in self._world.jobs.moves else members
        return [*filter(None, (slot_of(self._world, each) for each in members.values()))]

    def _selects(self, request, device):
        return selects_device(request, device, self._classes)

    def _counted(self, requests):
        name_of = self._world.inventory.resource_of
        return _total({name_of(each["deviceClassName"]): 1000} for each in requests)

    def _by_model(self, amounts, node):
        if model := self._labels.get(node, {}).get(self._world.model_label):
            amounts.update({f"{name}@{model}": amount for name, amount in amounts.items()})
        return amounts

    def _charge(self, pod):
        return self._by_model(pod.requests + self._world.inventory.charge(pod), pod.node)

    def _free_devices(self, without):
        """By node. They count as room too, under the name of each class that selects them."""
        inventory, found = self._world.inventory, {name: [] for name in self._free}
        gone = {pod.uid for pod in without}
        for key, pool in inventory.pools.items():
            for name, device in pool.current.devices.items() if pool.current else ():
                node, held = device.reach["nodeName"], inventory.holders[key][name]
                if node in found and all(c.users and gone >= set(c.users) for c, _ in held):
                    found[node].append(device)
                    wanted = ({"deviceClassName": each} for each in self._classes)
                    self._free[node].update(
                        self._counted(r for r in wanted if self._selects(r, device))
                    )
        return found


class _Search:
    def __init__(self, cluster, work, free, devices, others, holders):
        self._cluster, self._slots, self._labels = cluster, work.slots, cluster._labels
        self._free, self._devices, self._others, self._holders = free, devices, others, holders
        self._domains = work.domains(cluster._now) if work.is_gang else []
        self._model_label = cluster._world.model_label
        self._peers = [pod for pod in work.lead.app.running.values() if pod.group]
        self._sizes = [slot.requests + cluster._counted(slot.devices) for slot in work.slots]
        self._allowed = [
            [node.name for node in cluster._nodes if not any(node_objections(slot.spec, node))]
            for slot in work.slots
        ]

    def may_hold(self):
        usable = {name for names in self._allowed for name in names}
        return _total(self._sizes) <= _total(+self._free[name] for name in usable)

    def extend(self, chosen):
        index = len(chosen)
        if index == len(self._slots):
            yield list(chosen)
            return
        size, names = self._sizes[index], self._allowed[index]
        if index and self._is_like_the_last(index):
            names = names[names.index(chosen[-1]) :]
        for name in names:
            free = self._free[name]
            if all(free[key] >= amount for key, amount in size.items()) and self._suits(
                chosen, name
            ):
                free.subtract(size)
                yield from self.extend([*chosen, name])
                free.update(size)

    def _is_like_the_last(self, index):
        """If so, to swap their nodes would change nothing."""
        slot, last = self._slots[index], self._slots[index - 1]
        return (
            (slot.group, slot.spec, slot.devices) == (last.group, last.spec, last.devices)
            and not hard_spreads(slot.spec)
            and all(index % count for _, count in self._domains)
        )

    def _suits(self, chosen, node):
        slot, placed = self._slots[len(chosen)], list(zip(self._slots, chosen, strict=False))
        present = self._others + placed
        wanted = [
            each for other, at in (*placed, (slot, node)) if at == node for each in other.devices
        ]
        return (
            self._keeps_together(slot, chosen, placed, node)
            and not any(self._clash(slot, node, *other) for other in present + self._holders)
            and not any(self._would_skew(slot, node, *holder) for holder in self._holders)
            and self._is_attracted(slot, node, present)
            and all(self._spreads(rule, slot, node, present) for rule in hard_spreads(slot.spec))
            and self._can_allocate(wanted, self._devices[node])
        )

    def _keeps_together(self, slot, chosen, placed, node):
        for label, count in self._domains:
            first = (*chosen, node)[len(chosen) // count * count]
            if not self._share(label, node, first):
                return False
        if not slot.group or not (slot.devices or any("/" in name for name in slot.requests)):
            return True
        models = {
            self._labels.get(at, {}).get(self._model_label)
            for other, at in (*placed, *((pod, pod.node) for pod in self._peers), (slot, node))
            if other.group == slot.group
        }
        return len(models) == 1

    def _share(self, label, one, other):
        value = self._labels[one].get(label)
        return value is not None and value == self._labels.get(other, {}).get(label)

    def _clash(self, slot, node, other, at):
        if at == node and any(ports_clash(a, b) for a in slot.ports for b in other.ports):
            return True
        return any(
            _matches(term, owner, target) and self._share(term["topologyKey"], node, at)
            for owner, target in ((slot, other), (other, slot))
            for term in required(owner.spec, "podAntiAffinity") or ()
        )

    def _would_skew(self, slot, node, holder, at):
        return any(
            _matches(rule, holder, slot) and self._share(rule["topologyKey"], node, at)
            for rule in hard_spreads(holder.spec)
        )

    def _is_attracted(self, slot, node, present):
        if not (terms := required(slot.spec, "podAffinity")):
            return True
        places = [at for other, at in present if all(_matches(t, slot, other) for t in terms)]
        if not places:
            return all(_matches(term, slot, slot) for term in terms)
        return all(any(self._share(t["topologyKey"], node, at) for at in places) for t in terms)

    def _spreads(self, rule, slot, node, present):
        key = rule["topologyKey"]
        eligible = {
            each.name: each.labels[key]
            for each in self._cluster._nodes
            if not any(node_objections(slot.spec, each._replace(taints=[])))
        }
        crowd = dict.fromkeys(eligible.values(), 0)
        for other, at in present:
            leaving = not isinstance(other, Slot) and not other.live
            if at in eligible and not leaving and _matches(rule, slot, other):
                crowd[eligible[at]] += 1
        added = _matches(rule, slot, slot)
        return crowd[eligible[node]] + added - min(crowd.values()) <= rule["maxSkew"]

    def _can_allocate(self, requests, devices):
        return not requests or any(
            self._cluster._selects(requests[0], device)
            and self._can_allocate(requests[1:], [each for each in devices if each is not device])
            for device in devices
        )


def _matches(term, owner, other):
    """A namespace selector is taken to be the empty one, which selects all."""
    everywhere = term.get("namespaceSelector") is not None
    in_scope = everywhere or other.namespace in (term.get("namespaces") or [owner.namespace])
    return in_scope and selects(term.get("labelSelector"), other.labels)


def _total(amounts):
    total = Counter()
    for each in amounts:
        total.update(each)
    return total
