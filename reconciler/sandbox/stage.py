"""Where the demo plays: a cluster with simulated nodes and a namespace of the demo's."""

from collections.abc import Iterable
from pathlib import Path

import yaml

from reconciler.kube.api import Api
from reconciler.kube.kinds import NODES, Kind
from reconciler.model.json import Json
from reconciler.sandbox.nodes import GPU, ready_node

NODE_COUNT = 4
NODE_SIZE = {"cpu": 64, "memory": "512Gi", GPU: 8}
RACK, RACK_SIZE = "example.com/rack", 2


class Stage:
    """A cluster that the demo has to itself."""

    has_webhooks = False

    def __init__(self, api: Api, kubeconfig: Path) -> None:
        self.api = api
        self.kubeconfig = self.replica_kubeconfig = kubeconfig
        self.namespace = self.scheduler_namespace = "default"
        self.scheduler_name, self.node_selector = "yunikorn", ""
        self.nodes = [f"gpu-{number}" for number in range(NODE_COUNT)]
        self.environment: dict[str, str] = {}
        """What a replica needs to reach the cluster, beside the kubeconfig."""
        self.shell_lines: list[str] = []
        """What a terminal needs to run kubectl, beside the kubeconfig."""

    def settings_for_new_replica(self) -> dict[str, object]:
        return {
            "namespace": self.scheduler_namespace,
            "scheduler_name": self.scheduler_name,
            "node_selector": self.node_selector,
            "topology_levels": RACK,
        }

    async def add_nodes(self) -> None:
        for name in self.nodes:
            await self.api.create(NODES.path(), self.node(name))

    def node(self, name: str) -> Json:
        return ready_node(name, NODE_SIZE, {RACK: self.rack_of(name)})

    def rack_of(self, node: str) -> str:
        return f"rack-{self.nodes.index(node) // RACK_SIZE}"

    async def create(self, manifests: Iterable[Json]) -> list[Json]:
        return [await self.api.create(self._path(each), self.adapted(each)) for each in manifests]

    def adapted(self, manifest: Json) -> Json:
        return manifest

    def simulates(self, pod: Json) -> bool:
        return True

    def _path(self, manifest: Json) -> str:
        name = manifest["kind"]  # every kind that the demo has is namespaced, and adds an s
        namespace = manifest["metadata"].get("namespace", self.namespace)
        return Kind(manifest["apiVersion"], name, f"{name.lower()}s").path(namespace)


def packaged(folder: str) -> Path:
    """Return `examples` or `helm`. A wheel has them beside this file, and a checkout at its top."""
    beside = Path(__file__).with_name(folder)
    return beside if beside.is_dir() else Path(__file__).parents[2] / folder


def read_manifests(*files: Path) -> list[Json]:
    return [each for file in files for each in yaml.safe_load_all(file.read_bytes())]
