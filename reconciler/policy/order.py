"""Who goes first: priority, then fair share between queues, then age."""

from functools import partial

from reconciler.model.resources import Resources
from reconciler.state.backlog import Ask, Backlog, Branch, Line, SortKey, Tier
from reconciler.state.cache import Cache
from reconciler.state.nodes import NodeTable
from reconciler.state.queues import Queue

_INT32 = 2**31


def new_backlog(cache: Cache) -> Backlog:
    return Backlog(rank_line, partial(rank_branch, cache.nodes))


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


def rank_branch(nodes: NodeTable, branch: Branch) -> SortKey:
    """Also notes on the branch the priority and age of what it would offer next."""
    queue, first = branch.queue, branch.entries[0]
    if isinstance(first, Line):
        priority, branch.age = first.head.priority, first.head.order
    else:
        priority, branch.age = first.priority, first.age
    properties = queue.spec.properties
    priority = properties.priority_offset + (0 if properties.priority_fence else priority)
    branch.priority = max(-_INT32, min(priority, _INT32 - 1))
    claim = (not is_under_guarantee(queue), share(nodes, queue))
    if queue.parent is None or queue.parent.spec.properties.sort_by_priority:
        return -branch.priority, *claim, *branch.age
    return *claim, -branch.priority, *branch.age


def is_under_guarantee(queue: Queue) -> bool:
    guaranteed, used = queue.spec.guaranteed, queue.meter.used
    return bool(guaranteed) and all(used.get(n, 0) < amount for n, amount in guaranteed.items())


def share(nodes: NodeTable, queue: Queue) -> float:
    """The largest part that the queue uses of a guarantee or, lacking one, of what it may use."""
    cluster = cluster_size(nodes)
    most = 0.0
    for name, used in queue.meter.used.items():
        whole = queue.spec.guaranteed.get(name) or _nearest_max(queue, name) or cluster.get(name)
        if whole:
            most = max(most, used / whole)
    return most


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
