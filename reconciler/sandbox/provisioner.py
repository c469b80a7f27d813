"""A stand-in for a CSI provisioner, which a StorageClass can make slow, stuck or choosy."""

from functools import partial

import anyio
import structlog
from anyio.abc import TaskStatus
from pydantic import BaseModel, Field, ValidationError

from reconciler.kube.api import Api
from reconciler.kube.kinds import CLAIMS, NODES, STORAGE_CLASSES, VOLUMES
from reconciler.kube.watch import Reflector
from reconciler.model.json import Json
from reconciler.sandbox.actors import Actors, persist
from reconciler.sandbox.admission import matches
from reconciler.sandbox.nodes import HOSTNAME
from reconciler.sandbox.objects import Change, Objects, annotations_of, labels_of, name_of, uid_of
from reconciler.sandbox.script import Seconds

PROVISIONER = "sandbox.gang-reconciler"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_ASKED_OF = "volume.kubernetes.io/storage-provisioner"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_LEGACY_CLASS = "volume.beta.kubernetes.io/storage-class"

log = structlog.get_logger()


class Parameters(BaseModel):
    delay_seconds: Seconds = Field(default=0, alias="delaySeconds")
    stuck: bool = False
    """Provisioning never ends."""
    refuse_nodes: str = Field(default="", alias="refuseNodes")
    """Nodes, with commas, for which the claim's selection is removed, to ask for another."""
    topology_key: str = Field(default=HOSTNAME, alias="topologyKey")
    """The volume reaches the nodes that share this label's value with the selected node."""

    def refuses(self, node_name: str) -> bool:
        return node_name in self.refuse_nodes.replace(",", " ").split()


class Provisioner:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        async with anyio.create_task_group() as tasks:
            self._actors = Actors(tasks)
            for kind, listener in ((CLAIMS, self._note_claim), (VOLUMES, self._note_volume)):
                reflector = Reflector(self._api, kind, Objects(listener))
                tasks.start_soon(reflector.run)
                await reflector.synced.wait()
            task_status.started()

    def _note_claim(self, change: Change, claim: Json) -> None:
        annotations = annotations_of(claim)
        wanted = annotations.get(_ASKED_OF) == PROVISIONER and not claim["spec"].get("volumeName")
        if change == "put" and wanted:
            node_name = annotations.get(SELECTED_NODE)
            self._actors.pursue(uid_of(claim), node_name, partial(self._serve, claim, node_name))
        else:
            self._actors.dismiss(uid_of(claim))

    def _note_volume(self, change: Change, volume: Json) -> None:
        uid = uid_of(volume)
        if (
            change == "put"
            and annotations_of(volume).get(_PROVISIONED_BY) == PROVISIONER
            and volume["status"].get("phase") == "Released"
            and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        ):
            delete = partial(self._api.delete, VOLUMES.path(name=name_of(volume)), uid=uid)
            self._actors.pursue(uid, "delete", partial(persist, delete))
        else:
            self._actors.dismiss(uid)

    async def _serve(self, claim: Json, node_name: str | None) -> None:
        class_name = annotations_of(claim).get(_LEGACY_CLASS) or claim["spec"]["storageClassName"]
        storage_class = await persist(partial(self._api.get, STORAGE_CLASSES.path(name=class_name)))
        if storage_class is None:
            return
        try:
            parameters = Parameters.model_validate(storage_class.get("parameters", {}))
        except ValidationError as error:
            log.warning("invalid parameters", storage_class=class_name, cause=str(error))
            return
        waits_for_node = storage_class["volumeBindingMode"] == "WaitForFirstConsumer"
        if parameters.stuck or (waits_for_node and not node_name):
            return
        await anyio.sleep(parameters.delay_seconds)

        allowed = [
            _term({rule["key"]: rule["values"] for rule in topology["matchLabelExpressions"]})
            for topology in storage_class.get("allowedTopologies", ())
        ]
        node_affinity = allowed[:1]
        if node_name:
            node = await persist(partial(self._api.get, NODES.path(name=node_name)))
            if (
                node is None
                or parameters.refuses(node_name)
                or parameters.topology_key not in labels_of(node)
                or (allowed and not any(matches(term, node) for term in allowed))
            ):
                await self._ask_for_another_node(claim)
                return
            node_affinity = [
                _term({parameters.topology_key: [labels_of(node)[parameters.topology_key]]})
            ]
        volume = _volume(claim, storage_class, node_affinity)
        await persist(partial(self._api.create, VOLUMES.path(), volume))

    async def _ask_for_another_node(self, claim: Json) -> None:
        path = CLAIMS.path(claim["metadata"]["namespace"], name_of(claim))
        patch = {"metadata": {"uid": uid_of(claim), "annotations": {SELECTED_NODE: None}}}
        await persist(partial(self._api.patch, path, patch))


def _term(values_by_label: dict[str, list[str]]) -> Json:
    return {
        "matchExpressions": [
            {"key": key, "operator": "In", "values": values}
            for key, values in values_by_label.items()
        ]
    }


def _volume(claim: Json, storage_class: Json, node_affinity: list[Json]) -> Json:
    name = f"pvc-{uid_of(claim)}"
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {_PROVISIONED_BY: PROVISIONER}},
        "spec": {
            "capacity": {"storage": claim["spec"]["resources"]["requests"]["storage"]},
            "accessModes": claim["spec"]["accessModes"],
            "volumeMode": claim["spec"]["volumeMode"],
            "storageClassName": name_of(storage_class),
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": PROVISIONER, "volumeHandle": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": node_affinity}}
            if node_affinity
            else None,
        },
    }
