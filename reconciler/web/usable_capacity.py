"""How much of each node's idle capacity new work could use. The commands and the pages share
this."""

from typing import NamedTuple

import numpy as np

from reconciler.model.devices.inventory import Device
from reconciler.model.node import CORDON, Node
from reconciler.scheduler.reservations import capacity_kept
from reconciler.state.cache import Cache
from reconciler.state.devices.inventory import Pool, mask_of
from reconciler.state.nodes import Amounts, Mask
from reconciler.web.site import Site

CONDITIONS = {  # the taints by which Kubernetes reports a node's conditions
    "node.kubernetes.io/not-ready": "not ready",
    "node.kubernetes.io/unreachable": "unreachable",
    "node.kubernetes.io/memory-pressure": "memory pressure",
    "node.kubernetes.io/disk-pressure": "disk pressure",
    "node.kubernetes.io/pid-pressure": "PID pressure",
    "node.kubernetes.io/network-unavailable": "no network",
    CORDON.key: "cordoned",
}
_NEEDED_BY_ALL = {"cpu": "no CPU left", "memory": "no memory left", "pods": "no pod slot left"}
# Other taints keep a node for some work. These keep all work off it.
_OUT_OF_SERVICE = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupt")


class CapacityBreakdown(NamedTuple):
    """One resource's amounts, by node table column. The last four add up to the first."""

    total: Amounts
    used: Amounts
    free: Amounts
    reserved: Amounts
    unusable: Amounts


def capacity_of(site: Site, resource: str) -> CapacityBreakdown:
    cache, nodes = site.cache, site.cache.nodes
    row = nodes.rows[resource]
    total, idle = nodes.allocatable[row].copy(), np.maximum(nodes.free[row], 0)
    usable = np.maximum(idle - _unfit_devices(cache, resource), 0)
    for closed in _closed(cache, resource).values():
        usable[closed] = 0
    reserved = np.minimum(capacity_kept(nodes, site.reservations)[row], usable)
    return CapacityBreakdown(total, total - idle, usable - reserved, reserved, idle - usable)


def causes(cache: Cache, resource: str) -> dict[str, Mask]:
    """Return the nodes on which the resource cannot be used, or not all of it, by the cause."""
    unfit = {"tainted or faulty devices": _unfit_devices(cache, resource) > 0}
    return {cause: mask for cause, mask in (_closed(cache, resource) | unfit).items() if mask.any()}


def is_unfit(pool: Pool, device: Device) -> bool:
    """Return whether a claim with no toleration cannot have the device."""
    is_tainted = any(taint.effect in ("NoSchedule", "NoExecute") for taint in device.taints)
    return is_tainted or bool(pool.fault or device.unsupported)


def _closed(cache: Cache, resource: str) -> dict[str, Mask]:
    nodes = cache.nodes

    def out_of_service() -> dict[str, Mask]:
        masks: dict[str, Mask] = {}
        for column, node in enumerate(nodes.nodes):
            for cause in _conditions(node) if node and node.taints else ():
                masks.setdefault(cause, np.zeros(nodes.width, np.bool_))[column] = True
        return masks

    closed = dict(nodes.memo("out of service", out_of_service))
    has_idle = nodes.free[nodes.rows[resource]] > 0
    for name, cause in _NEEDED_BY_ALL.items():
        if name != resource and (row := nodes.rows.get(name)) is not None:
            closed[cause] = (nodes.free[row] <= 0) & (nodes.allocatable[row] > 0) & has_idle
    return closed


def _conditions(node: Node) -> list[str]:
    return [
        CONDITIONS.get(taint.key, "out of service")
        for taint in node.taints
        if taint.key.startswith(_OUT_OF_SERVICE) and taint.effect != "PreferNoSchedule"
    ]


def _unfit_devices(cache: Cache, resource: str) -> Amounts:
    """Return how many of each node's idle devices that count as the resource are unfit."""
    inventory, nodes = cache.devices.inventory, cache.nodes
    counts = np.zeros(nodes.width, np.int64)
    classes = [name for name, each in inventory.classes.items() if each.resource == resource]
    for pool in inventory.pools.values() if classes else ():
        for place, shelf in pool.shelves.items():
            members = (each for name in classes for each in shelf.by_class.get(name, ()))
            unfit = {each.id: each for each in members if is_unfit(pool, each)}.values()
            idle = sum(
                each.most_users for each in unfit if not cache.devices.real.usage.is_used(each)
            )
            if idle:
                counts[mask_of(nodes, place)] += idle
    return counts
