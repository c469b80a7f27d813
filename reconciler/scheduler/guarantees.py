"""How much of its guarantee, or of the cluster, a queue uses."""

import math
from collections.abc import Container

from reconciler.model.resources import Resources, split_model
from reconciler.state.nodes import NodeTable
from reconciler.state.queues import Queue


def is_under_guarantee(
    queue: Queue, asked: Resources | None = None, models: Container[str] | None = None
) -> bool:
    """Return whether the queue is within its guarantee, and would be with what is `asked`.

    Of its guarantees by model, it is enough that one of the `models` in question has some left.
    """
    plain: list[bool] = []
    by_model: list[bool] = []
    for name, amount in queue.spec.guaranteed.items():
        resource, model = split_model(name)
        if not model or models is None or model in models:
            more = asked.get(name, asked.get(resource, 1)) if asked else 1
            (by_model if model else plain).append(queue.quota.used.get(name, 0) + more <= amount)
    return all(plain) and (any(by_model) if by_model else bool(plain))


def share(nodes: NodeTable, queue: Queue, models: Container[str] | None = None) -> float:
    """Return the largest part that the queue uses of a guarantee, or else of what it may use.

    Where it has guarantees for the `models` in question, the one that it uses least counts.
    """
    cluster, guaranteed, used = cluster_size(nodes), queue.spec.guaranteed, queue.quota.used
    by_model: dict[str, float] = {}
    for name, amount in guaranteed.items() if models else ():
        resource, model = split_model(name)
        if models and model and model in models:
            by_model[resource] = min(by_model.get(resource, math.inf), used.get(name, 0) / amount)
    most = max(by_model.values(), default=0.0)
    for name, size in cluster.items():
        if name in used and (name in guaranteed or not by_model):
            most = max(
                most, used[name] / (guaranteed.get(name) or _nearest_max(queue, name) or size)
            )
    return most


def cluster_size(nodes: NodeTable) -> Resources:
    return nodes.memo("cluster size", lambda: nodes.totals(nodes.allocatable))


def _nearest_max(queue: Queue | None, resource: str) -> int | None:
    while queue is not None and resource not in queue.spec.max:
        queue = queue.parent
    return None if queue is None else queue.spec.max[resource]


def application_share(usage: Resources, leaf: Queue) -> float:
    guaranteed = leaf.spec.guaranteed
    measured = usage.keys() & guaranteed.keys() or usage.keys()
    return max((usage[name] / guaranteed.get(name, 1) for name in measured), default=0.0)
