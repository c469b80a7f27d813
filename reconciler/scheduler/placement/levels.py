"""The levels of the cluster's network, as node labels, and how far some nodes are spread."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from reconciler.state.cache import Cache
from reconciler.state.nodes import NodeTable

Codes = NDArray[np.intp]

# Widest first. A cluster has the labels of one cloud, so the clouds' order is of no account.
WELL_KNOWN = (
    "topology.kubernetes.io/zone",
    *(f"cloud.google.com/gce-topology-{each}" for each in ("block", "subblock", "host")),
    *(f"topology.k8s.aws/network-node-layer-{each}" for each in range(1, 5)),
    "topology.k8s.aws/ultraserver-id",
    "oci.oraclecloud.com/rdma.hpc_island_id",
    "oci.oraclecloud.com/rdma.network_block_id",
    "oci.oraclecloud.com/rdma.local_block_id",
    "oci.oraclecloud.com/host.rack_id",
    *("ib/pkey", "ib/torset"),
    *(f"fabric.topograph.run/tier-{each}" for each in reversed(range(4))),
    *(f"network.topology.nvidia.com/{each}" for each in ("core", "spine", "leaf", "accelerator")),
    *("accelerator.topograph.run/domain", "accelerator.topograph.run/sub-domain"),
    "nvidia.com/gpu.clique",
)


def levels(cache: Cache) -> tuple[str, ...]:
    """Return the level labels that some node has, widest first."""
    nodes, listed = cache.nodes, cache.tuning.topology_levels

    def find() -> tuple[str, ...]:
        if listed:
            return tuple(filter(nodes.any_has, listed.split(",")))
        return tuple(sorted(filter(nodes.any_has, WELL_KNOWN), key=narrowness))

    def narrowness(label: str) -> float:
        """Return a key that sorts by mean domain size, since two labellers' levels interleave."""
        codes = nodes.label(label).codes
        labelled = codes[codes > 0]
        outer = WELL_KNOWN[0] == label  # a small zone may hold no part of a large rack
        return -np.inf if outer else -len(labelled) / len(np.unique(labelled))

    return nodes.memo("levels", find)


def domain_codes(nodes: NodeTable, own: tuple[str, ...], around: tuple[str, ...] = ()) -> Codes:
    """Return a code by node for its values of the labels: 0 where one of `own` is missing."""

    def combine() -> Codes:
        codes = np.zeros(nodes.width, np.intp)
        for label in (*around, *own):
            each = nodes.label(label)
            codes = np.unique(codes * len(each.values) + each.codes, return_inverse=True)[1]
        labelled = np.logical_and.reduce([nodes.present, *(nodes.label(k).codes for k in own)])
        return np.where(labelled, codes + 1, 0)

    if len(own) == 1 and not around:
        return nodes.label(own[0]).codes
    return nodes.memo(("domains", own, around), combine)


def cell_codes(nodes: NodeTable, labels: tuple[str, ...]) -> Codes:
    """Return codes that are equal for nodes with equal labels. One lacking any stands alone."""

    def find() -> Codes:
        codes = domain_codes(nodes, tuple(filter(nodes.any_has, labels)))
        return np.unique(np.where(codes, codes, -1 - np.arange(len(codes))), return_inverse=True)[1]

    return nodes.memo(("cells", labels), find)


def labels_of_note(cache: Cache) -> list[str]:
    """Return the level and model labels that nodes have.

    When these change, so may the rules of any gang. It is cheap enough for every node event.
    """
    listed = cache.tuning.topology_levels
    labels = (*(listed.split(",") if listed else WELL_KNOWN), cache.tuning.model_label)
    return list(filter(cache.nodes.any_has, labels))


def spread(cache: Cache, node_names: Iterable[str], more: Iterable[str] = ()) -> dict[str, int]:
    """Return how many domains the nodes lie in, at each level and by any `more` labels.

    A node that lacks a label counts as a domain of its own.
    """
    nodes = [node for name in set(node_names) if (node := cache.nodes.get(name))]
    return {
        label: len({node.labels.get(label, (node.name,)) for node in nodes})
        for label in dict.fromkeys((*levels(cache), *more))
        if any(label in node.labels for node in nodes)
    }
