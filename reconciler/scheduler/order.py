"""Who goes first: priority, then fair share between queues, then age."""

import math
from collections.abc import Container
from functools import partial

from reconciler.model.resources import Resources, split_model
from reconciler.scheduler.flavors import models_of
from reconciler.state.backlog import Ask, Backlog, Branch, Line, Tier
from reconciler.state.cache import Cache
from reconciler.state.nodes import NodeTable
from reconciler.state.queues import Queue
from reconciler.state.ranking import SortKey

_INT32 = 2**31


def new_backlog(cache: Cache) -> Backlog:
    return Backlog(rank_line, partial(rank_branch, cache))


def rank_line(line: Line) -> SortKey:
    return rank_ask(line.head)


def rank_ask(ask: Ask) -> SortKey:
    """Among the asks of its leaf or, if it is ahead of the queues, among those that are."""
    if ask.tier is not Tier.QUEUED:
        return ask.rank
    leaf = ask.app.account.queue
    properties = leaf.spec.properties
    claim = _application_share(ask.app.usage, leaf) if properties.fair else ask.order[0]
    if properties.sort_by_priority:
        return -ask.priority, claim, *ask.order
    return claim, -ask.priority, *ask.order


def rank_branch(cache: Cache, branch: Branch) -> SortKey:
    """Also notes on the branch the priority and age of what it would offer next."""
    queue, first = branch.queue, branch.entries.first
    assert first is not None
    if isinstance(first, Line):
        priority, age = first.head.priority, first.head.order
    else:
        priority, age = first.priority, first.age
    properties, shares = queue.spec.properties, cache.apps.shares
    if branch.user and (standing := branch.user.standing):
        branch.priority, branch.age, used = priority, age, shares.level(standing, cache.now)
        return (-priority, used, *age) if properties.sort_by_priority else (used, -priority, *age)
    priority = properties.priority_offset + (0 if properties.priority_fence else priority)
    if not -_INT32 <= priority < _INT32:
        priority = -_INT32 if priority < 0 else _INT32 - 1
    branch.priority, branch.age = priority, age
    models, standing = _models_next(cache, branch), queue.meter.standing
    served = not is_under_guarantee(queue, models=models)
    used = (
        shares.level(standing, cache.now)
        if served and standing
        else share(cache.nodes, queue, models)
    )
    if queue.parent is None or queue.parent.spec.properties.sort_by_priority:
        return -priority, served, used, *age
    return served, used, -priority, *age


def goes_by_priority_and_usage(leaf: Queue) -> bool:
    """Whether its siblings need know only its standing and the highest priority in it."""
    own = leaf.spec.properties
    return (
        not (leaf.spec.guaranteed or own.priority_offset or own.priority_fence)
        and own.sort_by_priority
        and leaf.parent is not None
        and leaf.parent.spec.properties.sort_by_priority
    )


def is_under_guarantee(
    queue: Queue, asked: Resources | None = None, models: Container[str] | None = None
) -> bool:
    """And would still be within it, given what is `asked`. Of its guarantees by model, it is
    enough that one has room, among those of the `models` that are in question."""
    plain: list[bool] = []
    by_model: list[bool] = []
    for name, amount in queue.spec.guaranteed.items():
        resource, model = split_model(name)
        if not model or models is None or model in models:
            more = asked.get(name, asked.get(resource, 1)) if asked else 1
            (by_model if model else plain).append(queue.meter.used.get(name, 0) + more <= amount)
    return all(plain) and (any(by_model) if by_model else bool(plain))


def share(nodes: NodeTable, queue: Queue, models: Container[str] | None = None) -> float:
    """The largest part that the queue uses of a guarantee or, lacking one, of what it may use.

    Where it has guarantees for the `models` in question, the one that it uses least counts.
    """
    cluster, guaranteed, used = cluster_size(nodes), queue.spec.guaranteed, queue.meter.used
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


def _models_next(cache: Cache, branch: Branch) -> Container[str] | None:
    """Those that the work which it would offer next could run on, if guarantees name any."""
    if not (cache.ledger.named_by_model and branch.queue.spec.guaranteed):
        return None
    first = branch.first_line
    return models_of(cache, first.head) if first else None


def cluster_size(nodes: NodeTable) -> Resources:
    return nodes.memo("cluster size", lambda: nodes.totals(nodes.allocatable))


def _nearest_max(queue: Queue | None, resource: str) -> int | None:
    while queue is not None and resource not in queue.spec.max:
        queue = queue.parent
    return None if queue is None else queue.spec.max[resource]


def _application_share(usage: Resources, leaf: Queue) -> float:
    guaranteed = leaf.spec.guaranteed
    measured = usage.keys() & guaranteed.keys() or usage.keys()
    return max((usage[name] / guaranteed.get(name, 1) for name in measured), default=0.0)
