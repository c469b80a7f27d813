"""Manifests of the objects that a CSI driver publishes, and readers for the marks on storage."""

import json

from reconciler.model import keys
from reconciler.sandbox.objects import annotations_of
from reconciler.sandbox.provisioner import PROVISIONER, SELECTED_NODE
from tests.support.manifests import manifest

BY_HAND = "kubernetes.io/no-provisioner"
_STORAGE = "storage.k8s.io/v1"


def csi_driver(name=PROVISIONER, *, publishes_capacity=False):
    spec = {"storageCapacity": publishes_capacity, "attachRequired": False}
    return manifest(_STORAGE, "CSIDriver", name, spec=spec)


def csi_node(node, *, driver=PROVISIONER, limit=None, topology_keys=()):
    entry = {"name": driver, "nodeID": node, "topologyKeys": list(topology_keys)}
    if limit is not None:
        entry["allocatable"] = {"count": limit}
    return manifest(_STORAGE, "CSINode", node, spec={"drivers": [entry]})


def capacity(name, storage_class, labels, *, total=None, largest=None):
    """With `labels=None` it serves no node."""
    return manifest(
        _STORAGE,
        "CSIStorageCapacity",
        name,
        storageClassName=storage_class,
        nodeTopology=None if labels is None else {"matchLabels": labels},
        capacity=total,
        maximumVolumeSize=largest,
    )


def attachment(volume, node, *, driver=PROVISIONER):
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}}
    return manifest(_STORAGE, "VolumeAttachment", f"{volume}-{node}", spec=spec)


def selected_node(claim):
    return annotations_of(claim).get(SELECTED_NODE)


def deadline(claim_or_volume):
    record = annotations_of(claim_or_volume).get(keys.VOLUME_DEADLINE)
    return record and json.loads(record)["deadline"]
