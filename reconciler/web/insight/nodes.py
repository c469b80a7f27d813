"""All nodes as columns, for the heat map, and one node in full."""

from collections import defaultdict

import numpy as np
from aiohttp import web

from reconciler.model.json import Json
from reconciler.model.node import CORDON, Taint
from reconciler.model.pod import Pod
from reconciler.web.groupings import groupings
from reconciler.web.insight.devices import devices_of
from reconciler.web.jobs.describing import Describer
from reconciler.web.jobs.explaining import named_reservation
from reconciler.web.jobs.members import belonging, member
from reconciler.web.replies import send
from reconciler.web.site import SITE, Site
from reconciler.web.usable_capacity import CONDITIONS, capacity_of, causes
from reconciler.web.viewer import VIEWER
from reconciler.web.yunikorn.nodes import pods_on


async def nodes(request: web.Request) -> web.StreamResponse:
    """Return all nodes as columns, in order of name.

    Query:
    - `resource` (repeated): Keeps only the rows of this resource.
    - `label`: Fills `labelValues` with each node's value of this label.
    """
    site = request.app[SITE]
    table, names = site.cache.nodes, site.node_names()
    offered, wanted = sorted(table.totals(table.allocatable)), request.query.getall("resource", [])
    resources = [name for name in offered if name in wanted] if wanted else offered
    rows, columns = [table.rows[name] for name in resources], [table.columns[n] for n in names]
    capacity = table.allocatable[rows][:, columns]
    in_order = [node for column in columns if (node := table.nodes[column])]
    tainted: dict[Taint, list[int]] = defaultdict(list)
    for index, node in enumerate(in_order):
        for taint in node.taints:
            tainted[taint].append(index)
    label = request.query.get("label")
    reply = {
        "names": names,
        "allResources": offered,
        "resources": resources,
        "capacity": capacity.tolist(),
        "used": (capacity - table.free[rows][:, columns]).tolist(),
        "free": [capacity_of(site, name).free[columns].tolist() for name in resources],
        "unusable": [_unusable(site, name, columns) for name in resources],
        "cordoned": tainted.get(CORDON, []),
        "taints": [_taint(taint) | {"nodes": tainted[taint]} for taint in sorted(tainted)],
        "groupings": [
            {"label": key, "meaning": each} for key, each in groupings(site.cache).items()
        ],
        "labelValues": [node.labels.get(label) for node in in_order] if label else None,
        "reservations": (named_reservation(site, each) for each in site.reservations),
    }
    return await send(request, reply)


def _unusable(site: Site, resource: str, columns: list[int]) -> list[Json]:
    """Return each cause with the nodes, by their places in `columns`."""
    found = (
        {"cause": cause, "nodes": np.flatnonzero(mask[columns]).tolist()}
        for cause, mask in causes(site.cache, resource).items()
    )
    return [each for each in found if each["nodes"]]


def _taint(taint: Taint) -> Json:
    return taint._asdict() | {"condition": CONDITIONS.get(taint.key)}


async def node(request: web.Request) -> web.StreamResponse:
    """Return one node, with its pods, reservations and devices."""
    site, name = request.app[SITE], request.match_info["name"]
    table = site.cache.nodes
    if (found := table.get(name)) is None:
        raise web.HTTPNotFound(text="Node not found")
    pods, others = request[VIEWER].split(pods_on(site.cache, name))
    reply = {
        "name": name,
        "labels": found.labels,
        "taints": list(map(_taint, sorted(found.taints))),
        "capacity": {**found.allocatable, **table.amounts(table.allocatable, table.columns[name])},
        "used": table.amounts(table.allocatable - table.free, table.columns[name]),
        "reservations": [
            named_reservation(site, r) for r in site.reservations if name in r.capacities
        ],
        "pods": _pods(site, pods),
        "others": others,
        "devices": devices_of(site.cache, name),
    }
    return await send(request, reply)


def _pods(site: Site, pods: list[Pod]) -> list[Json]:
    pods = sorted(pods, key=lambda pod: (pod.namespace, pod.name))
    describer = Describer(site)
    return [member(site, pod) | belonging(site, describer, pod) for pod in pods]
