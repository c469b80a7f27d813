"""What a gang that is too big for the cluster can use of the nodes that joined as it waited."""

from collections.abc import Iterable

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.shape import Template, make_shape
from reconciler.scheduler.placement.fit import with_capacity
from reconciler.scheduler.placement.plan import plan
from reconciler.scheduler.reservations import capacities_of, usable_nodes
from reconciler.scheduler.scale_up.pins import newest, nodes_in
from reconciler.state.autoscaler import ScaleUp
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.commitments import CapacityByNode
from reconciler.state.nodes import Amounts, Mask, NodeTable


def capacities_on_new_nodes(
    cache: Cache, ask: Ask, left: Amounts, since: float, now: float, asked: ScaleUp | None
) -> tuple[CapacityByNode, float | None]:
    """Return what to keep on new nodes, and until when the first may wait for its GPUs."""
    nodes, lead, occupants = cache.nodes, ask.lead, ask.occupants
    after = max((lead.created, lead.seen), (since // 1, since))
    counted_on = asked.nodes if asked else ()
    new = [node for node in nodes if (node.created, node.seen) > after or node.name in counted_on]
    if asked:
        left = left * _asked_for(nodes, asked)
    if not new:
        return {}, None

    def only(names: Iterable[str]) -> Amounts:
        free = np.zeros_like(left)
        columns = [nodes.columns[name] for name in names]
        free[:, columns] = left[:, columns]
        return free

    first = plan(cache, only(node.name for node in new), occupants)
    capacities, warm_at = dict(capacities_of(nodes, occupants, first)), None
    # A node registers its GPUs some time after it joins. Until then the rest of it is kept.
    rest = [each for each, column in zip(occupants, first.columns, strict=True) if column is None]
    devices = {name for each in rest for name in each.shape.requests if "/" in name}
    warmup = cache.tuning.node_warmup_seconds
    # The table's amounts, unlike a node's own, have DRA's devices too.
    equipped = with_capacity(nodes, nodes.allocatable, dict.fromkeys(devices, 1), nodes.present)
    warming = [
        node
        for node in new
        if node.name not in capacities
        and now < node.created + warmup
        and not equipped[nodes.columns[node.name]]
    ]
    if warming:
        rest = [each for each in rest if not devices.isdisjoint(each.shape.requests)]
        plain = {each: _without(each, devices) for each in set(rest)}
        second = plan(cache, only(node.name for node in warming), [plain[each] for each in rest])
        capacities |= capacities_of(nodes, rest, second)
        warm_at = min(node.created for node in warming) + warmup
    return capacities, warm_at


def has_got_a_node(nodes: NodeTable, ask: Ask, asked: ScaleUp) -> bool:
    """Return whether a usable node has joined, where and since the request asked for one."""
    among = usable_nodes(nodes, ask) & _asked_for(nodes, asked)
    return asked.since is not None and newest(nodes, among) > asked.since


def _asked_for(nodes: NodeTable, asked: ScaleUp) -> Mask:
    known = ({label: value for label, value in each.items() if value} for each in asked.pins)
    mask: Mask = np.logical_or.reduce([nodes_in(nodes, each) for each in known])
    return mask


def _without(occupant: Occupant, resources: set[str]) -> Template:
    shape = occupant.shape
    requests = {name: a for name, a in shape.requests.items() if name not in resources}
    plain = make_shape(requests, {}, shape.placement, shape.host_ports)
    return Template(occupant.namespace, occupant.labels, plain)
