"""Where one resource is free, by groups of nodes."""

from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

import numpy as np
from aiohttp import web

from reconciler.model.json import Json
from reconciler.model.selectors import parse_selector_text
from reconciler.scheduler.guarantees import cluster_size
from reconciler.web.groupings import model_label, rack_label
from reconciler.web.replies import send
from reconciler.web.site import SITE
from reconciler.web.usable_capacity import capacity_of


async def list_capacity(request: web.Request) -> web.StreamResponse:
    """Return where one resource is free, by groups of nodes.

    Query:
    - `resource`: The resource. By default it is the most plentiful accelerator, or else `cpu`.
    - `by` (repeated): A node label to group by, `model` or `rack`. The default is those two.
    - `selector`: A label selector for the nodes.
    """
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
    usual = {"model": model_label(site.cache), "rack": (rack := rack_label(site.cache))}
    named = (usual.get(each, each) for each in request.query.getall("by", list(usual)))
    labels = list(dict.fromkeys(filter(None, named)))
    legend: Json = {"resource": resource, "by": labels, "rack": rack}
    if not offered:
        return await send(request, legend | {"items": [], "acrossRacks": []})

    capacity, names = capacity_of(site, resource), list(nodes.names)
    total, unused, amounts = capacity.total, capacity.free, capacity._asdict()
    listed = np.flatnonzero(chosen & (total > 0)).tolist()
    labels_of = {column: node.labels for column in listed if (node := nodes.nodes[column])}

    def grouped(columns: Iterable[int], by: list[str]) -> list[tuple[tuple[str, ...], list[int]]]:
        groups = defaultdict[tuple[str, ...], list[int]](list)
        for column in columns:
            groups[tuple(labels_of[column].get(label, "") for label in by)].append(column)
        return sorted(groups.items())

    def describe(by: list[str], values: tuple[str, ...], columns: list[int]) -> Json:
        racks = grouped(columns, [rack]) if rack else []
        in_racks = (_largest_gang(unused[some]) for (name,), some in racks if name)
        return {
            "labels": dict(zip(by, values, strict=True)),
            "nodes": sorted(names[column] for column in columns),
            **{name: int(amount[columns].sum()) for name, amount in amounts.items()},
            "largestGang": _largest_gang(unused[columns]),
            "largestInRack": max(in_racks, key=itemgetter("each", "members"), default=None),
        }

    # A gang that may span racks is larger than any rack's row shows.
    wider = [label for label in labels if label != rack]
    totals = (describe(wider, *each) for each in grouped(labels_of, wider) if rack in labels)
    items = (describe(labels, *each) for each in grouped(labels_of, labels))
    return await send(request, legend | {"items": items, "acrossRacks": totals})


def _largest_gang(free: np.ndarray) -> Json:
    each = int(free.max())
    return {"members": each and int((free == each).sum()), "each": each}
