"""Where one resource is free, by groups of nodes. docs/commands.md describes the route."""

from collections import defaultdict

import numpy as np
from aiohttp import web

from reconciler.model.json import Json
from reconciler.model.node import Node
from reconciler.model.selectors import parse_selector_text
from reconciler.policy.order import cluster_size
from reconciler.policy.reservations import room_kept
from reconciler.state.nodes import NodeTable
from reconciler.web.groupings import groupings
from reconciler.web.replies import send
from reconciler.web.site import SITE

_NEEDED_BY_ALL = ("cpu", "memory", "pods")
# Other taints keep a node for some work. These keep all work off it.
_OUT_OF_SERVICE = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupt")


async def list_room(request: web.Request) -> web.StreamResponse:
    site = request.app[SITE]
    nodes, offered = site.cache.nodes, cluster_size(site.cache.nodes)
    accelerator = max(filter(nodes.is_accelerator, offered), key=offered.__getitem__, default=None)
    resource = request.query.get("resource") or accelerator or "cpu"
    if offered and resource not in offered:
        text = f"No node has {resource[:80]}. They have {', '.join(sorted(offered))}"
        raise web.HTTPBadRequest(text=text)
    try:
        chosen = nodes.matching(parse_selector_text(request.query.get("selector", "")))
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"The selector is invalid: {error}") from error
    labels = request.query.getall("by", None) or _usual_labels(nodes)
    if not offered:
        return await send(request, {"resource": resource, "by": labels, "items": []})

    row = nodes.rows[resource]
    total, idle = nodes.allocatable[row].copy(), np.maximum(nodes.free[row], 0)
    usable = nodes.memo("in service", lambda: np.array(list(map(_in_service, nodes.nodes)))).copy()
    for other in (nodes.rows[name] for name in _NEEDED_BY_ALL if name in nodes.rows):
        usable &= (nodes.free[other] > 0) | (nodes.allocatable[other] == 0)
    reserved = np.minimum(room_kept(nodes, site.reservations)[row], idle) * usable
    free, names = idle * usable - reserved, list(nodes.names)
    amounts = {"total": total, "used": total - idle, "free": free, "reserved": reserved}
    amounts["unusable"] = idle * ~usable
    groups = defaultdict[tuple[str, ...], list[int]](list)
    for column in np.flatnonzero(chosen & (total > 0)).tolist():
        if node := nodes.nodes[column]:
            groups[tuple(node.labels.get(label, "") for label in labels)].append(column)

    def describe(values: tuple[str, ...], columns: list[int]) -> Json:
        each = int(free[columns].max())
        return {
            "labels": dict(zip(labels, values, strict=True)),
            "nodes": sorted(names[column] for column in columns),
            **{name: int(amount[columns].sum()) for name, amount in amounts.items()},
            "largestGang": {"members": each and int((free[columns] == each).sum()), "each": each},
        }

    items = (describe(values, groups[values]) for values in sorted(groups))
    return await send(request, {"resource": resource, "by": labels, "items": items})


def _in_service(node: Node | None) -> bool:
    return node is not None and not any(
        taint.key.startswith(_OUT_OF_SERVICE) and taint.effect != "PreferNoSchedule"
        for taint in node.taints
    )


def _usual_labels(nodes: NodeTable) -> list[str]:
    """One for the model and one for the rack, where the nodes have them."""
    first = {meaning: label for label, meaning in reversed(groupings(nodes).items())}
    return [first[meaning] for meaning in ("model", "rack") if meaning in first]
