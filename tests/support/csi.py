"""For tests of volumes: what a CSI driver publishes, and the marks on claims."""

import json

from reconciler.kube import kinds
from reconciler.model import keys
from reconciler.sandbox.objects import annotations_of, name_of
from reconciler.sandbox.provisioner import PROVISIONER, SELECTED_NODE
from tests.support.manifests import gang, manifest, pod, task_group, volume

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


def attachment(name, node, *, driver=PROVISIONER):
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": name}}
    return manifest(_STORAGE, "VolumeAttachment", f"{name}-{node}", spec=spec)


def selected_node(claim):
    return annotations_of(claim).get(SELECTED_NODE)


def deadline(claim_or_volume):
    record = annotations_of(claim_or_volume).get(keys.VOLUME_DEADLINE)
    return record and json.loads(record)["deadline"]


def members(*claims, cpu=8, app="job", prefix="member"):
    """A gang with one pod for each claim."""
    annotations = gang(task_group("workers", len(claims), cpu=cpu))
    return [
        pod(f"{prefix}-{index}", cpu=cpu, app=app, annotations=annotations, claims=[name])
        for index, name in enumerate(claims)
    ]


def bind(world, name, **volume_fields):
    """In a World, bind a claim to the volume that is marked for it, or else to a new one."""
    claim = world.claim(name)
    reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    volumes = world.all(kinds.VOLUMES)
    kept = (each for each in volumes if each["spec"].get("claimRef", {}).get("name") == name)
    if (chosen := next(kept, None)) is None:
        fields = volume_fields or {"node": selected_node(claim)}
        chosen = volume(f"volume-{name}", "", claimRef=reference, **fields)
        world.add(chosen)
    done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    world.patch(claim, {"metadata": done, "spec": {"volumeName": name_of(chosen)}})
