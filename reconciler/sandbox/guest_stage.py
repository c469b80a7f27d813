"""The demo's stage in a cluster of the user's, where it must touch nothing but its own.

One random name is the namespace's, the scheduler's, the start of each node's, and the value of the
label and the taint that keep the demo's pods on its nodes and all other pods off them.
"""

import json
import os
import secrets
import shlex
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path

import anyio

from reconciler.clock import micro_time
from reconciler.kube.api import Api
from reconciler.kube.connection import connect
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import LEASES, NAMESPACES, NODES, PODS, Kind
from reconciler.model.json import Json
from reconciler.model.keys import PREFIX, TASK_GROUPS
from reconciler.sandbox.actors import persist
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.narration import heading, say
from reconciler.sandbox.nodes import GPU
from reconciler.sandbox.objects import annotations_of, name_of, uid_of
from reconciler.sandbox.script import EXECUTORS
from reconciler.sandbox.stage import NODE_COUNT, NODE_SIZE, Stage

DEMO_KEY = PREFIX + "demo"
_NODE_LEASES = "kube-node-lease"
_SERVICE_ACCOUNTS = Kind("v1", "ServiceAccount", "serviceaccounts")
_HEARTBEAT_SECONDS = 5
_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 60


def new_name() -> str:
    return f"demo-{secrets.token_hex(3)}"


async def announcement(kubeconfig: Path, name: str) -> str:
    """Return what the demo would do in that cluster. This writes nothing."""
    async with connect(kubeconfig) as connection, connection.client() as api:
        version = (await api.get("/version"))["gitVersion"]
    return f"""\
In the cluster at {connection.server} (Kubernetes {version}), the demo will create:

  - the namespace {name}, with a queue config, example workloads and a Role for one of them
  - {NODE_COUNT} fake nodes of {NODE_SIZE[GPU]} GPUs, {name}-0 to {name}-{NODE_COUNT - 1}, \
tainted {DEMO_KEY}={name}:NoSchedule
  - a Lease for each of those nodes, in {_NODE_LEASES}

No container runs. The scheduler runs on this machine, and serves only those pods and nodes.
All of it is removed at the end, and on Ctrl-C. If the demo is killed, remove it with:

  {_removal(kubeconfig, name)}
"""


class GuestStage(Stage):
    def __init__(self, api: Api, kubeconfig: Path, name: str) -> None:
        super().__init__(api, kubeconfig)
        self.namespace = self.scheduler_namespace = self.scheduler_name = name
        self.node_selector = f"{DEMO_KEY}={name}"
        self.nodes = [f"{name}-{number}" for number in range(NODE_COUNT)]
        self.environment = {k: v for k, v in os.environ.items() if k.lower().endswith("_proxy")}
        self._labels = {DEMO_KEY: name}
        self._taint = {"key": DEMO_KEY, "value": name, "effect": "NoSchedule"}
        self._beating: list[str] = []

    async def add_namespace(self) -> None:
        metadata = {"name": self.namespace, "labels": self._labels}
        await self.api.create(NAMESPACES.path(), {"metadata": metadata})
        with anyio.move_on_after(_PATIENCE_SECONDS):
            path = _SERVICE_ACCOUNTS.path(self.namespace, "default")
            while not await _unless_gone(self.api.get(path)):  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
            return
        raise SandboxError(f"namespace {self.namespace} got no default ServiceAccount.")

    async def add_nodes(self) -> None:
        for name in self.nodes:
            node = self.node(name)
            node["metadata"]["labels"] |= self._labels
            node["spec"]["taints"] = [self._taint]
            # Network and proxy daemons tolerate every taint, but ask for this label.
            del node["metadata"]["labels"]["kubernetes.io/os"]
            node = await self.api.create(NODES.path(), node)
            owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid_of(node)}
            metadata = {"name": name, "labels": self._labels, "ownerReferences": [owner]}
            # The controller sees no renewal of a Lease that it first saw without a time.
            await self.api.create(LEASES.path(_NODE_LEASES), {"metadata": metadata} | _beat(name))
            self._beating.append(name)

    async def send_heartbeats(self) -> None:
        """Renew the nodes' Leases, or the node lifecycle controller would find them unreachable."""
        while True:
            for name in self._beating:
                await persist(partial(self.api.patch, LEASES.path(_NODE_LEASES, name), _beat(name)))
            await anyio.sleep(_HEARTBEAT_SECONDS)

    def adapted(self, manifest: Json) -> Json:
        """Return the manifest with its pods, placeholders and executors sent to our nodes."""
        manifest = deepcopy(manifest)
        pod = manifest.get("spec", {}).get("template", manifest)
        if "containers" in pod.get("spec", {}):
            placement = {"nodeSelector": self._labels, "tolerations": [self._taint]}
            ours = placement | {"schedulerName": self.scheduler_name}
            selector = pod["spec"].get("nodeSelector", {}) | self._labels
            pod["spec"] |= ours | {"nodeSelector": selector}
            annotations = annotations_of(pod)
            if groups := annotations.get(TASK_GROUPS):
                annotations[TASK_GROUPS] = json.dumps([g | placement for g in json.loads(groups)])
            if executors := json.loads(annotations.get(EXECUTORS, "{}")):
                annotations[EXECUTORS] = json.dumps(executors | {"spec": executors["spec"] | ours})
        return manifest

    def simulates(self, pod: Json) -> bool:
        return pod["spec"]["nodeName"] in self.nodes

    async def remove(self) -> None:
        """Delete the demo's objects by label, so that an interrupted request leaves nothing."""
        selector = {"labelSelector": self.node_selector}
        for kind, namespace in ((NAMESPACES, None), (LEASES, _NODE_LEASES), (NODES, None)):
            for obj in (await self.api.get(kind.path(namespace), selector))["items"]:
                path = kind.path(namespace, name_of(obj))
                await _unless_gone(self.api.delete(path, uid=uid_of(obj)))
        while (await self.api.get(NAMESPACES.path(), selector))["items"]:
            # No kubelet will confirm that they have stopped.
            await _unless_gone(self.api.delete(PODS.path(self.namespace), grace_seconds=0))
            await anyio.sleep(_POLL_SECONDS)


@asynccontextmanager
async def guest_stage(kubeconfig: Path, name: str, _directory: Path) -> AsyncIterator[Stage]:
    async with connect(kubeconfig) as connection, connection.client() as api:
        heading(f"Setting up in the cluster at {connection.server}")
        stage = GuestStage(api, kubeconfig, name)
        try:
            await stage.add_namespace()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(stage.send_heartbeats)
                yield stage
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await _remove(stage)


async def _remove(stage: GuestStage) -> None:
    heading("Removing the demo from the cluster")
    try:
        with anyio.fail_after(_PATIENCE_SECONDS):
            await stage.remove()
    except (ApiError, TimeoutError) as error:
        raise SandboxError(
            f"it could not remove all that it made ({str(error) or 'timed out'}). Run:\n"
            f"  {_removal(stage.kubeconfig, stage.namespace)}"
        ) from None
    say("Its namespace and its nodes are gone.")


def _beat(node: str) -> Json:
    return {"spec": {"holderIdentity": node, "renewTime": micro_time(time.time())}}


def _removal(kubeconfig: Path, name: str) -> str:
    file = shlex.quote(str(kubeconfig))
    return f"kubectl --kubeconfig {file} delete nodes,namespaces -l {DEMO_KEY}={name}"


async def _unless_gone(call: Awaitable[Json]) -> Json | None:
    try:
        return await call
    except Refused as refusal:
        if refusal.code != 404:
            raise
        return None
