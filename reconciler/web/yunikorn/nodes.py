"""Nodes, and how full they are."""

import numpy as np
from numpy.typing import NDArray

from reconciler.model.json import Json
from reconciler.model.node import CORDON
from reconciler.model.pod import Pod
from reconciler.model.resources import total
from reconciler.state.allocations import Allocation
from reconciler.state.cache import Cache
from reconciler.state.nodes import NodeTable
from reconciler.web.site import Site
from reconciler.web.viewer import Viewer
from reconciler.web.yunikorn import pods
from reconciler.web.yunikorn.queues import cluster_id
from reconciler.web.yunikorn.units import PARTITION, amounts, filled, percent, resource_name


def node(site: Site, viewer: Viewer, name: str) -> Json | None:
    cache = site.cache
    if (found := cache.nodes.get(name)) is None:
        return None
    present = sorted(pods_on(cache, name), key=pods.stable_order)
    ours = [pod for pod in present if pod.work]
    foreign = [pod for pod in present if not pod.work]
    allocated, occupied = (total(pod.shape.requests for pod in each) for each in (ours, foreign))
    available = {
        resource: most - allocated.get(resource, 0) - occupied.get(resource, 0)
        for resource, most in found.allocatable.items()
    }
    reserved = [each.ask.lead for each in site.reservations if name in each.capacities]
    ours, foreign, holders = (
        [pod for pod in each if viewer.sees(pod.namespace)] for each in (ours, foreign, reserved)
    )
    return {
        "nodeID": name,
        "schedulable": CORDON not in found.taints,
        "isReserved": bool(reserved),
    } | filled(
        hostName=name,
        attributes={
            **found.labels,
            "si.io/hostname": name,
            "si.io/rackname": "/rack-default",
            "si/node-partition": f"[{cluster_id(site)}]{PARTITION}",
        },
        capacity=amounts(found.allocatable),
        allocated=amounts(allocated),
        occupied=amounts(occupied),
        available=amounts(available),
        utilized=percent(allocated, found.allocatable),
        allocations=[pods.allocation(pod, site.journal.record_of(pod)) for pod in ours],
        foreignAllocations=list(map(pods.foreign_allocation, foreign)),
        reservations=[pod.uid for pod in holders],
    )


def pods_on(cache: Cache, name: str) -> list[Pod]:
    """Return the pods that are bound to the node.

    On the leader, a placeholder is in the ledger under its allocation.
    """
    keys = cache.ledger.on_node.get(name, ())
    uids = (key.placeholder if isinstance(key, Allocation) else key for key in keys)
    found = (cache.pods[uid] for uid in uids if isinstance(uid, str) and uid in cache.pods)
    return [pod for pod in found if pod.node == name]


def tenths_in_use(nodes: NodeTable) -> dict[str, list[NDArray[np.intp]]]:
    """Return, for each resource, the columns of the nodes that use up to 10%, up to 20%, ..."""
    found = {}
    for name, row in sorted(nodes.rows.items()):
        columns = np.flatnonzero(nodes.allocatable[row] > 0)
        if len(columns):
            capacity = nodes.allocatable[row, columns]
            tenth = np.clip((10 * (capacity - nodes.free[row, columns]) - 1) // capacity, 0, 9)
            found[resource_name(name)] = [columns[tenth == index] for index in range(10)]
    return found


def utilizations(site: Site) -> Json:
    nodes = site.cache.nodes

    def bucket(index: int, columns: NDArray[np.intp]) -> Json:
        return filled(
            bucketName=f"{10 * index}-{10 * index + 10}%",
            numOfNodes=len(columns),
            nodeNames=[nodes.names[column] for column in columns.tolist()],
        )

    by_resource = [
        {"type": name, "utilization": [bucket(*each) for each in enumerate(tenths)]}
        for name, tenths in tenths_in_use(nodes).items()
    ]
    return {"clusterId": cluster_id(site), "partition": PARTITION} | filled(
        utilizations=by_resource
    )
