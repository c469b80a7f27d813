"""The node labels by which clouds and operators say where a node is, and of what kind."""

from reconciler.scheduler.placement.levels import levels
from reconciler.state.cache import Cache
from reconciler.state.nodes import NodeTable

# Widest first, and then the kinds of machine.
_GROUPINGS = {
    "topology.kubernetes.io/zone": "zone",
    "cloud.google.com/gce-topology-block": "block",
    "oci.oraclecloud.com/rdma.network_block_id": "block",
    "topology.k8s.aws/network-node-layer-2": "block",
    "network.topology.nvidia.com/spine": "block",
    "fabric.topograph.run/tier-1": "block",
    "topology.kubernetes.io/rack": "rack",
    "cloud.google.com/gce-topology-subblock": "rack",
    "oci.oraclecloud.com/host.rack_id": "rack",
    "topology.k8s.aws/network-node-layer-3": "leaf switch",
    "oci.oraclecloud.com/rdma.local_block_id": "leaf switch",
    "network.topology.nvidia.com/leaf": "leaf switch",
    "fabric.topograph.run/tier-0": "leaf switch",
    "nvidia.com/gpu.clique": "NVLink domain",
    "topology.k8s.aws/ultraserver-id": "NVLink domain",
    "network.topology.nvidia.com/accelerator": "NVLink domain",
    "accelerator.topograph.run/domain": "NVLink domain",
    "nvidia.com/gpu.product": "model",
    "cloud.google.com/gke-accelerator": "model",
    "node.kubernetes.io/instance-type": "instance type",
}
_NO_RACKS = ("zone", "region", "hostname", "gce-topology-host")


def groupings(cache: Cache) -> dict[str, str]:
    """Return the labels by which nodes can be grouped, and what each means.

    Those from the settings come first.
    """
    known, model = _well_known(cache.nodes), model_label(cache)
    own = {label: known.get(label, _last_part(label)) for label in levels(cache)}
    return (
        ({model: "model"} if model else {}) | own | {k: v for k, v in known.items() if k != model}
    )


def model_label(cache: Cache) -> str | None:
    own = cache.tuning.model_label
    return own if cache.nodes.any_has(own) else _first(cache.nodes, "model")


def rack_label(cache: Cache) -> str | None:
    """Return a label that means a rack, or else the narrowest topology level.

    Levels that were set explicitly go first.
    """
    inner = [each for each in levels(cache) if _last_part(each) not in _NO_RACKS]
    known = _first(cache.nodes, "rack")
    if known in inner or not (inner and (cache.tuning.topology_levels or known is None)):
        return known
    return inner[-1]


def _first(nodes: NodeTable, meaning: str) -> str | None:
    return next((label for label, each in _well_known(nodes).items() if each == meaning), None)


def _last_part(label: str) -> str:
    return label.rpartition("/")[2]


def _well_known(nodes: NodeTable) -> dict[str, str]:
    """Return the well-known labels that some node has, and what each means.

    A site's own label that ends in `rack` counts too.
    """

    def find() -> dict[str, str]:
        present = set[str]().union(*(node.labels for node in nodes))
        own = {key: "rack" for key in sorted(present) if _last_part(key) == "rack"}
        return {key: meaning for key, meaning in (_GROUPINGS | own).items() if key in present}

    return nodes.memo("groupings", find)
