"""Claims, volumes and the CSI objects, reduced to what scheduling reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import digest
from reconciler.model.quantity import INT64_MAX, parse_amount
from reconciler.model.records import Record, Time, read_record
from reconciler.model.selectors import (
    NOTHING,
    Requirement,
    Selector,
    parse_label_selector,
    requirements,
)

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
ZONE_LABELS = {  # each with the label that a node may have in its place
    "topology.kubernetes.io/zone": None,
    "topology.kubernetes.io/region": None,
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_LEGACY_CLASS = "volume.beta.kubernetes.io/storage-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
# Ours, and those that the volume controller adds in answer to ours.
_NOT_A_CHANGE = (
    SELECTED_NODE,
    keys.VOLUME_DEADLINE,
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
)
# In-tree plugins that a CSI driver now serves: provisioner, volume source, its id field, driver.
_MIGRATED = (
    ("kubernetes.io/aws-ebs", "awsElasticBlockStore", "volumeID", "ebs.csi.aws.com"),
    ("kubernetes.io/gce-pd", "gcePersistentDisk", "pdName", "pd.csi.storage.gke.io"),
    ("kubernetes.io/azure-disk", "azureDisk", "diskURI", "disk.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder", "volumeID", "cinder.csi.openstack.org"),
    ("kubernetes.io/portworx-volume", "portworxVolume", "volumeID", "pxd.portworx.com"),
)

NodeAffinity = tuple[Selector, ...]
"""The nodes that match any one of the selectors."""

EVERYWHERE: NodeAffinity = ((),)


class ClaimKey(NamedTuple):
    namespace: str
    name: str


class Disk(NamedTuple):
    """What takes one of a node's attach slots."""

    driver: str
    handle: str


class Traits(NamedTuple):
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str

    def serve(self, wanted: "Traits") -> bool:
        return self.access_modes >= wanted.access_modes and self[1:] == wanted[1:]


class BindDeadline(Record):
    """Until when a pod keeps its node while a claim is bound. It is written with the annotation
    that starts the binding."""

    deadline: Time
    """When the pod gives up its node."""
    claim: str
    """A fingerprint of the claim, which shows whether anyone has changed it since."""


@dataclass(frozen=True, slots=True)
class VolumeClaim:
    key: ClaimKey
    uid: str
    version: int
    fingerprint: str
    owner: str | None  # its controller's UID
    class_name: str
    size: int
    traits: Traits
    selector: Selector
    volume: str | None
    bound: bool
    lost: bool
    deleting: bool
    selected_node: str | None
    bind_deadline: BindDeadline | None

    @property
    def exclusive(self) -> bool:
        return "ReadWriteOncePod" in self.traits.access_modes


@dataclass(frozen=True, slots=True)
class Volume:
    name: str
    uid: str
    version: int
    labels: Mapping[str, str]
    class_name: str
    size: int
    traits: Traits
    node_affinity: NodeAffinity
    zones: Selector
    disk: Disk | None
    claim: ClaimKey | None
    claim_uid: str | None
    available: bool
    deleting: bool
    bind_deadline: BindDeadline | None

    def is_kept_for(self, claim: VolumeClaim) -> bool:
        """Return whether the volume controller will bind the two without more help."""
        return (
            self.claim == claim.key
            and self.claim_uid in (None, claim.uid)
            and self.size >= claim.size
            and self.traits.serve(claim.traits)
            and not self.deleting
        )


class StorageClass(NamedTuple):
    waits_for_node: bool
    driver: str | None  # None if its volumes are made by hand
    node_affinity: NodeAffinity


class NodeDriver(NamedTuple):
    """A CSI driver, as one node has registered it."""

    limit: int | None
    topology_keys: tuple[str, ...]


class StorageCapacity(NamedTuple):
    class_name: str
    node_affinity: NodeAffinity
    largest: int  # the size of one volume
    total: int


class Attachment(NamedTuple):
    node: str
    volume: str | None


def parse_claim(obj: Json) -> VolumeClaim:
    meta, spec = obj["metadata"], obj["spec"]
    annotations = meta.get("annotations", {})
    theirs = {key: value for key, value in annotations.items() if key not in _NOT_A_CHANGE}
    content = orjson.dumps((spec, meta.get("labels"), theirs), option=orjson.OPT_SORT_KEYS)
    owners = (each["uid"] for each in meta.get("ownerReferences", ()) if each.get("controller"))
    return VolumeClaim(
        key=ClaimKey(meta["namespace"], meta["name"]),
        uid=meta["uid"],
        version=int(meta["resourceVersion"]),
        fingerprint=digest(meta["uid"], content.decode()),
        owner=next(owners, None),
        class_name=_class_name(obj),
        size=_bytes(spec["resources"]["requests"]["storage"]),
        traits=_traits(spec),
        selector=parse_label_selector(spec.get("selector", {})),
        volume=spec.get("volumeName") or None,
        bound=bool(spec.get("volumeName")) and _BIND_COMPLETED in annotations,
        lost=obj.get("status", {}).get("phase") == "Lost",
        deleting="deletionTimestamp" in meta,
        selected_node=annotations.get(SELECTED_NODE) or None,
        bind_deadline=read_record(BindDeadline, annotations.get(keys.VOLUME_DEADLINE)),
    )


def parse_volume(obj: Json) -> Volume:
    meta, spec = obj["metadata"], obj["spec"]
    labels, reference = meta.get("labels", {}), spec.get("claimRef")
    required = (spec.get("nodeAffinity") or {}).get("required")
    deleting = "deletionTimestamp" in meta
    return Volume(
        name=meta["name"],
        uid=meta["uid"],
        version=int(meta["resourceVersion"]),
        labels=labels,
        class_name=_class_name(obj),
        size=_bytes(spec["capacity"]["storage"]),
        traits=_traits(spec),
        node_affinity=tuple(map(_volume_term, required["nodeSelectorTerms"]))
        if required
        else EVERYWHERE,
        zones=_zones(labels),
        disk=_disk(spec),
        claim=None
        if reference is None
        else ClaimKey(reference.get("namespace", ""), reference.get("name", "")),
        claim_uid=(reference or {}).get("uid") or None,
        available=obj.get("status", {}).get("phase") == "Available"
        and reference is None
        and not deleting,
        deleting=deleting,
        bind_deadline=read_record(
            BindDeadline, meta.get("annotations", {}).get(keys.VOLUME_DEADLINE)
        ),
    )


def parse_storage_class(obj: Json) -> StorageClass:
    provisioner = obj["provisioner"]
    driver = next((row[-1] for row in _MIGRATED if row[0] == provisioner), provisioner)
    terms = [term.get("matchLabelExpressions", ()) for term in obj.get("allowedTopologies") or ()]
    node_affinity = tuple(
        requirements(each | {"operator": "In"} for each in term) or NOTHING for term in terms
    )
    return StorageClass(
        waits_for_node=obj.get("volumeBindingMode") == "WaitForFirstConsumer",
        driver=None if provisioner == _NO_PROVISIONER else driver,
        node_affinity=node_affinity or EVERYWHERE,
    )


def parse_csi_node(obj: Json) -> dict[str, NodeDriver]:
    return {
        each["name"]: NodeDriver(
            (each.get("allocatable") or {}).get("count"), tuple(each.get("topologyKeys") or ())
        )
        for each in obj["spec"].get("drivers") or ()
    }


def parse_capacity(obj: Json) -> StorageCapacity:
    total, largest = obj.get("capacity"), obj.get("maximumVolumeSize")
    return StorageCapacity(
        class_name=obj["storageClassName"],
        node_affinity=(parse_label_selector(obj.get("nodeTopology")),),
        largest=_bytes(largest or total or "0"),
        total=INT64_MAX if total is None else _bytes(total),
    )


def parse_attachment(obj: Json) -> Attachment:
    return Attachment(obj["spec"]["nodeName"], obj["spec"]["source"].get("persistentVolumeName"))


def _bytes(quantity: str) -> int:
    return min(parse_amount("storage", quantity), INT64_MAX)


def _class_name(obj: Json) -> str:
    legacy = obj["metadata"].get("annotations", {}).get(_LEGACY_CLASS)
    return str(obj["spec"].get("storageClassName") or "" if legacy is None else legacy)


def _traits(spec: Json) -> Traits:
    return Traits(
        frozenset(spec.get("accessModes", ())),
        spec.get("volumeMode") or "Filesystem",
        spec.get("volumeAttributesClassName") or "",
    )


def _volume_term(term: Json) -> Selector:
    """Return a volume's node term. Kubernetes matches it on labels alone, so any field passes."""
    return requirements(term.get("matchExpressions")) or (
        () if term.get("matchFields") else NOTHING
    )


def _zones(labels: Mapping[str, str]) -> Selector:
    listed = ((key, frozenset(labels[key].split("__"))) for key in ZONE_LABELS if key in labels)
    return tuple(Requirement(key, "In", values) for key, values in listed if "" not in values)


def _disk(spec: Json) -> Disk | None:
    if csi := spec.get("csi"):
        return Disk(csi["driver"], csi["volumeHandle"])
    sources = (row[1:] for row in _MIGRATED if row[1] in spec)
    return next((Disk(driver, spec[source][field]) for source, field, driver in sources), None)
