"""The cluster's claims, volumes, classes and CSI objects, with their indexes."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import TypeVar

from reconciler.model.json import Json, read
from reconciler.model.storage import (
    Attachment,
    ClaimKey,
    Disk,
    StorageCapacity,
    StorageClass,
    Volume,
    VolumeClaim,
    parse_attachment,
    parse_capacity,
    parse_claim,
    parse_csi_node,
    parse_storage_class,
    parse_volume,
)
from reconciler.state.attachments import Attachments
from reconciler.state.nodes import NodeTable
from reconciler.state.supply import AvailableVolumes, Pools

K = TypeVar("K")
V = TypeVar("V")


class Index(dict[K, set[V]]):
    """A dict of sets, none of which is empty."""

    def link(self, key: K, value: V) -> None:
        self.setdefault(key, set()).add(value)

    def unlink(self, key: K, value: V) -> None:
        if key in self:
            self[key].discard(value)
            if not self[key]:
                del self[key]


class Catalog(ABC):
    def __init__(self, nodes: NodeTable) -> None:
        self.nodes = nodes
        self.claims: dict[ClaimKey, VolumeClaim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, bool] = {}  # CSIDrivers, and whether each publishes capacity
        # By class.
        self.available: defaultdict[str, AvailableVolumes] = defaultdict(
            lambda: AvailableVolumes(nodes)
        )
        self.attachments = Attachments(nodes)
        self.epoch = 0  # moves with every change
        self._pools: defaultdict[str, Pools] = defaultdict(lambda: Pools(nodes))  # by class
        self._claims_naming: Index[str, ClaimKey] = Index()  # by volume
        self._volumes_naming: Index[ClaimKey, str] = Index()
        self._capacities: dict[str, StorageCapacity] = {}  # by UID
        self._attached: dict[str, tuple[Attachment, Disk | None]] = {}
        self._attachments_of: Index[str | None, str] = Index()  # by volume

    def put(self, kind: str, obj: Json) -> None:
        meta = obj["metadata"]
        self._set(kind, meta.get("namespace"), meta["name"], meta["uid"], obj)

    def drop(self, kind: str, namespace: str | None, name: str, uid: str) -> None:
        self._set(kind, namespace, name, uid, None)

    def selected_node(self, claim: VolumeClaim) -> str | None:
        """Return the node that is selected for the claim, unless that node is gone."""
        node = claim.selected_node
        return node if node and self.nodes.get(node) else None

    def kept_volume(self, claim: VolumeClaim) -> Volume | None:
        """Return a volume whose `claimRef` names the claim."""
        volumes = (self.volumes[name] for name in sorted(self._volumes_naming.get(claim.key, ())))
        return next((volume for volume in volumes if volume.is_kept_for(claim)), None)

    def pools_for(self, claim: VolumeClaim) -> Pools | None:
        """Return the pools of the claim's class, or None if its driver publishes no capacity."""
        driver = self.classes[claim.class_name].driver
        return self._pools[claim.class_name] if self.drivers.get(driver or "") else None

    @abstractmethod
    def _claim_changed(
        self, key: ClaimKey, old: VolumeClaim | None, new: VolumeClaim | None
    ) -> None: ...

    @abstractmethod
    def _volume_changed(self, name: str, claims: set[ClaimKey]) -> None:
        """Follow a change to a volume. `claims` name it or are named by it, now or before."""

    @abstractmethod
    def _class_changed(self, name: str) -> None: ...

    @abstractmethod
    def _supply_changed(self) -> None:
        """Follow a change after which any pod's verdict may be different."""

    def _set(self, kind: str, namespace: str | None, name: str, uid: str, obj: Json | None) -> None:
        self.epoch += 1
        match kind:
            case "PersistentVolumeClaim":
                self._set_claim(
                    ClaimKey(namespace or "", name), read(parse_claim, obj) if obj else None
                )
            case "PersistentVolume":
                self._set_volume(name, read(parse_volume, obj) if obj else None)
            case "StorageClass":
                storage_class = read(parse_storage_class, obj) if obj else None
                if _assign(self.classes, name, storage_class) != storage_class:
                    self._class_changed(name)
            case "CSIStorageCapacity":
                self._set_capacity(uid, read(parse_capacity, obj) if obj else None)
            case "VolumeAttachment":
                self._set_attachment(name, read(parse_attachment, obj) if obj else None)
            case "CSINode":
                self.attachments.register(name, read(parse_csi_node, obj) if obj else {})
                self._supply_changed()
            case "CSIDriver":
                publishes = bool(obj["spec"].get("storageCapacity")) if obj else None
                _assign(self.drivers, name, publishes)
                self._supply_changed()

    def _set_claim(self, key: ClaimKey, new: VolumeClaim | None) -> None:
        old = _assign(self.claims, key, new)
        if old == new:
            return
        if old and old.volume:
            self._claims_naming.unlink(old.volume, key)
        if new and new.volume:
            self._claims_naming.link(new.volume, key)
        self._claim_changed(key, old, new)

    def _set_volume(self, name: str, new: Volume | None) -> None:
        old = _assign(self.volumes, name, new)
        if old == new:
            return
        concerned = set(self._claims_naming.get(name, ()))
        if old and old.claim:
            self._volumes_naming.unlink(old.claim, name)
            concerned.add(old.claim)
        if new and new.claim:
            self._volumes_naming.link(new.claim, name)
            concerned.add(new.claim)
        if old and old.available:
            self.available[old.class_name].drop(name)
        if new and new.available:
            self.available[new.class_name].put(new)
        for each in list(self._attachments_of.get(name, ())):
            self._set_attachment(each, self._attached[each][0])
        self._volume_changed(name, concerned)
        emptied = old and old.available and not self.available[old.class_name].volumes
        if emptied or (new and new.available):
            self._supply_changed()

    def _set_capacity(self, uid: str, new: StorageCapacity | None) -> None:
        old = _assign(self._capacities, uid, new)
        if new is not None and new != old:
            self._pools[new.class_name].put(uid, new)
            self._supply_changed()
        elif new is None and old is not None:
            self._pools[old.class_name].drop(uid)

    def _set_attachment(self, name: str, new: Attachment | None) -> None:
        volume = self.volumes.get(new.volume or "") if new else None
        disk = volume.disk if volume else None
        old, old_disk = _assign(self._attached, name, new and (new, disk)) or (None, None)
        if old is not None:
            self.attachments.count(old_disk, old.node, -1)
            self._attachments_of.unlink(old.volume, name)
        if new is not None:
            self.attachments.count(disk, new.node, 1)
            self._attachments_of.link(new.volume, name)
        if old_disk is not None and disk is None:
            self._supply_changed()


def _assign(mapping: dict[K, V], key: K, value: V | None) -> V | None:
    """Set or (with None) remove an item, and return what it was."""
    old = mapping.pop(key, None)
    if value is not None:
        mapping[key] = value
    return old
