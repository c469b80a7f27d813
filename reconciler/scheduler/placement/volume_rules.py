"""Which nodes a pod's claims leave open to it.

A node that `exclusions` passes must pass `still_suits` once the pod is allocated there, or the
allocation would be granted and given up without end.

The rules are kube-scheduler's, but for these cases:

- A node that does not list a known CSI driver takes none of its volumes. A new node would otherwise
  get more than its limit before the driver registers.
- A `selected-node` that names a node which is gone is replaced.
- If a volume has a `claimRef` for an unbound claim, the pod goes only where that volume reaches.
- Claims that are being provisioned are taken off their CSIStorageCapacity until they bind.
- An existing CSI volume takes an attach slot as soon as it is chosen.
- A volume with a VolumeAttachment on a node needs no second slot there.

Only claims take attach slots, and not disks that are named in a pod's spec. A gang's members take
existing volumes in turn, each the smallest that suits it. So one can take the only volume that
suits another, and the gang then waits.
"""

from collections import defaultdict

import numpy as np

from reconciler.model.pod import Pod
from reconciler.model.selectors import Requirement, equalities
from reconciler.model.storage import EVERYWHERE, ZONE_LABELS, Disk, Volume, VolumeClaim
from reconciler.state.attachments import UNLISTED
from reconciler.state.cache import Cache
from reconciler.state.nodes import Amounts, Mask, NodeTable
from reconciler.state.storage import Storage, ToProvision, claim_keys
from reconciler.state.supply import NONE, Rows, reached

Rules = list[tuple[str, Mask]]


def exclusions(cache: Cache, pod: Pod) -> Rules:
    """Return each volume rule that concerns the pod, and the nodes that pass it."""
    storage, nodes = cache.storage, cache.nodes
    demand = _Demand(cache)
    for key in storage.smallest_first(pod):
        claim = storage.claims.get(key)
        if claim is None or not _can_be_judged(storage, claim):
            return [(f"claim {key.name} is not ready", np.zeros(nodes.width, np.bool_))]
        if _is_used_by_another(storage, claim, pod):
            rule = f"ReadWriteOncePod claim {key.name} is in use"
            return [(rule, np.zeros(nodes.width, np.bool_))]
        demand.add(claim)
    return demand.rules + demand.slot_rules()


def still_suits(cache: Cache, pod: Pod, node: str) -> bool:
    """Return whether a pod with no obstacle can use its claims on its allocated node."""
    storage, column = cache.storage, cache.nodes.columns[node]
    for key in claim_keys(pod):
        storage.settle(key)  # nodes may have changed
        claim, use = storage.claims[key], storage.uses[key]
        rules = _where_decided(storage, claim)
        if rules is None or not all(passing[column] for _, passing in rules):
            return False
        if _is_used_by_another(storage, claim, pod):
            return False
        if use.disk and len(use.pods[node]) == 1 and _lacks_slot(cache, use.disk, node):
            return False
    return True


class _Demand:
    """The claims of one pod, which compete with each other for volumes and attach slots."""

    def __init__(self, cache: Cache) -> None:
        self.rules: Rules = []
        self._cache, self._storage = cache, cache.storage
        self._taken: defaultdict[str, list[Rows]] = defaultdict(list)  # by class
        self._slots: dict[str, Amounts] = {}  # by driver: how many more it needs on each node

    def add(self, claim: VolumeClaim) -> None:
        storage = self._storage
        disk = storage.disk_for(claim)
        if (decided := _where_decided(storage, claim)) is not None:
            self.rules += decided
            needs_disk = self._cache.nodes.present
        else:
            needs_disk = ~self._choose_source(claim)
        if disk is not None and _is_counted(self._cache, disk.driver):
            self._need(disk.driver, needs_disk & storage.attachments.lacking(disk))

    def slot_rules(self) -> Rules:
        rules = []
        for driver, wanted in self._slots.items():
            limits, used = self._storage.attachments.slots[driver].limits_and_use()
            unlisted, indifferent = limits == UNLISTED, wanted == 0
            if self._cache.tuning.require_csi_node:
                rules.append((f"CSI driver {driver} is not registered", indifferent | ~unlisted))
            within = indifferent | unlisted | (used + wanted <= limits)
            rules.append((f"volume limit of {driver}", within))
        return rules

    def _choose_source(self, claim: VolumeClaim) -> Mask:
        """Add an unbound claim's rules, and return the nodes where it takes an existing volume."""
        storage, nodes, name = self._storage, self._cache.nodes, claim.key.name
        storage_class, available = (
            storage.classes[claim.class_name],
            storage.available[claim.class_name],
        )
        existing = np.zeros(nodes.width, np.bool_)
        if (selected := storage.selected_node(claim)) is not None:
            self.rules.append((_elsewhere(claim, selected), _only(nodes, {selected})))
        elif available.volumes:
            rows = available.smallest(claim, self._taken[claim.class_name])
            self._taken[claim.class_name].append(rows)
            existing = rows != NONE
            for driver, where in available.by_driver(rows):
                if _is_counted(self._cache, driver):
                    self._need(driver, where)
        if storage_class.driver is None:
            self.rules.append((f"no free volume for claim {name}", existing))
            return existing
        allowed = reached(nodes, storage_class.node_affinity)
        self.rules.append((f"outside the allowedTopologies of claim {name}", existing | allowed))
        if (pools := storage.pools_for(claim)) is not None:
            spacious = pools.with_capacity(claim.size) != NONE
            self.rules.append(
                (f"too little storage capacity for claim {name}", existing | spacious)
            )
        if selected is None and (avoided := storage.avoided(claim)):
            rule = f"refused by the provisioner of claim {name}"
            self.rules.append((rule, existing | ~_only(nodes, avoided)))
        return existing

    def _need(self, driver: str, where: Mask) -> None:
        self._slots[driver] = where.astype(np.int64) + self._slots.get(driver, 0)


def _can_be_judged(storage: Storage, claim: VolumeClaim) -> bool:
    if claim.volume is not None:
        return claim.volume in storage.volumes
    return claim.class_name in storage.classes


def _where_decided(storage: Storage, claim: VolumeClaim) -> Rules | None:
    """Return the rules for a claim that has a volume or a source, or None if it has neither."""
    nodes, name = storage.nodes, claim.key.name
    if (volume := storage.volume_for(claim)) is not None:
        rules = []
        if volume.node_affinity != EVERYWHERE:
            rules.append((f"out of reach of claim {name}", reached(nodes, volume.node_affinity)))
        if volume.zones and claim.bound:
            rules.append((f"outside the zone of claim {name}", _in_zone(nodes, volume)))
        return rules
    use = storage.uses.get(claim.key)
    if use is None or not isinstance(use.source, ToProvision):
        return None
    return [(_elsewhere(claim, use.source.node), _sharing_topology(storage, claim, use.source))]


def _elsewhere(claim: VolumeClaim, node: str) -> str:
    return f"claim {claim.key.name} is being provisioned for node {node}"


def _sharing_topology(storage: Storage, claim: VolumeClaim, source: ToProvision) -> Mask:
    """Return the nodes that are expected to reach a volume made for another node."""
    nodes, storage_class = storage.nodes, storage.classes[source.class_name]
    node = nodes.get(source.node)
    entry = storage.attachments.registered.get(source.node, {}).get(storage_class.driver or "")
    if not (entry and entry.topology_keys) and claim.traits.access_modes <= {"ReadWriteOnce"}:
        return _only(nodes, {source.node})  # nothing says that it will not be a local disk
    labels = node.labels if node else {}
    keys = entry.topology_keys if entry else ()
    alike = nodes.matching(equalities({key: labels[key] for key in keys if key in labels}))
    return alike & reached(nodes, storage_class.node_affinity)


def _in_zone(nodes: NodeTable, volume: Volume) -> Mask:
    def absent(key: str) -> Requirement:
        return Requirement(key, "DoesNotExist", frozenset())

    mask = nodes.present
    for zone in volume.zones:
        passing = nodes.matching((zone,))
        if stand_in := ZONE_LABELS[zone.key]:
            passing = passing | nodes.matching((absent(zone.key), zone._replace(key=stand_in)))
        mask = mask & passing
    return mask | nodes.matching(tuple(map(absent, ZONE_LABELS)))


def _only(nodes: NodeTable, names: set[str]) -> Mask:
    mask = np.zeros(nodes.width, np.bool_)
    mask[[nodes.columns[name] for name in names if name in nodes.columns]] = True
    return mask


def _is_used_by_another(storage: Storage, claim: VolumeClaim, pod: Pod) -> bool:
    use = storage.uses.get(claim.key) if claim.exclusive else None
    return use is not None and any(uid != pod.uid for uids in use.pods.values() for uid in uids)


def _is_counted(cache: Cache, driver: str) -> bool:
    """Return whether the driver has attach slots. A provisioner that is not CSI has none."""
    return driver in cache.storage.drivers or cache.storage.attachments.slots[driver].ever_listed


def _lacks_slot(cache: Cache, disk: Disk, node: str) -> bool:
    attachments = cache.storage.attachments
    if not _is_counted(cache, disk.driver) or attachments.holders(disk, node) > 1:
        return False
    limit, used = attachments.slots[disk.driver].limits_and_use()[:, cache.nodes.columns[node]]
    return cache.tuning.require_csi_node if limit == UNLISTED else bool(used > limit)
