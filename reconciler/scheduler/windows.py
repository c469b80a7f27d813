"""Which nodes a window of the calendar takes, and which running work is in its way.

A booking's nodes can change until it opens. Its work may outlast it, so others get an expected
start on those nodes, but no promise.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import cast

import numpy as np
from numpy.typing import NDArray

from reconciler.model.config.calendar import Opening, Window
from reconciler.model.node import CORDON
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, accumulate
from reconciler.model.selectors import equalities
from reconciler.scheduler.preemption.victims import is_elastic
from reconciler.scheduler.reservations import columns_of
from reconciler.state.backlog import Duration
from reconciler.state.cache import Cache
from reconciler.state.commitments import CapacityByNode, Commitment, Holder, Purpose
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask, NodeTable

Closings = NDArray[np.float64]
"""Two rows by node: when work with a time limit must have ended, and other work have started."""

_OUT_OF_USE = {CORDON.key, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}


def openings(state: LeaderState) -> Iterator[tuple[Opening, Commitment[Holder]]]:
    """Yield each window's next openings, with what is kept for them."""
    for kept in state.commitments:
        if isinstance(kept.holder, Holder) and isinstance(kept.holder.owner, Opening):
            yield kept.holder.owner, cast(Commitment[Holder], kept)


def nodes_of(nodes: NodeTable, window: Window) -> Mask:
    return nodes.matching(equalities(dict(window.nodes)))


def whole_nodes(nodes: NodeTable, window: Window) -> CapacityByNode:
    columns = np.flatnonzero(nodes_of(nodes, window)).tolist()
    return {nodes.names[each]: nodes.amounts(nodes.allocatable, each) for each in columns}


def is_whole(nodes: NodeTable, name: str, amounts: Resources) -> bool:
    return bool(nodes.get(name)) and amounts == nodes.amounts(
        nodes.allocatable, nodes.columns[name]
    )


def maintenance_closings(state: LeaderState) -> Closings | None:
    """Return when maintenance closes each node, or None if none is planned."""
    if len(state.commitments) == len(state.reservations):
        return None
    nodes = state.cache.nodes
    return _closings(nodes, nodes.epoch, tuple(state.commitments.fixed(Duration())))


@lru_cache(maxsize=1)
def _closings(nodes: NodeTable, epoch: int, fixed: Sequence[Commitment[Holder]]) -> Closings | None:
    closings = np.full((2, nodes.width), math.inf)
    for each in (windows := [each for each in fixed if each.purpose is Purpose.MAINTENANCE]):
        columns, times = columns_of(nodes, each), [[each.start], [each.last_backfill(Duration())]]
        closings[:, columns] = np.minimum(closings[:, columns], np.array(times))
    return closings if windows else None


def booked_capacities(
    cache: Cache,
    opening: Opening,
    others: Sequence[CapacityByNode],
    before: CapacityByNode,
    now: float,
) -> CapacityByNode:
    """Return where to keep a booking's amounts, beside what other windows have at that time.

    It takes whole nodes, first those that will be clear when it opens and those that it had. Once
    it is open, what its queues use counts as met, and free capacity makes up for what others still
    use.
    """
    nodes, window = cache.nodes, opening.window
    names = [name for name in window.resources if name in nodes.rows]
    rows, selected = [nodes.rows[name] for name in names], nodes_of(nodes, window)
    own, blocked = _usage(cache, opening, rows, now)
    wanted = np.array([window.resources[name] for name in names]) - own.sum(axis=1, where=selected)
    left = nodes.allocatable[rows] - own
    for node, amounts in chain.from_iterable(each.items() for each in others):
        if node in nodes.columns:
            left[:, nodes.columns[node]] -= [amounts.get(name, 0) for name in names]

    sizes = nodes.allocatable[rows].clip(1)
    in_use = (blocked / sizes).sum(axis=0)

    def badness(column: int) -> tuple[object, ...]:
        node = nodes.nodes[column]
        assert node is not None
        is_out = any(taint.key in _OUT_OF_USE for taint in node.taints)
        return is_out, in_use[column], node.name not in before, -left[0, column], node.name

    columns = sorted(np.flatnonzero(selected & (left > 0).any(axis=0)).tolist(), key=badness)
    taken = _in_turn(wanted, left, columns)
    if opening.start <= now:
        clear = (left - blocked).clip(0)
        lacking = wanted - np.minimum(taken, clear).sum(axis=1)
        taken += _in_turn(lacking, (clear - taken).clip(0), columns)
    capacities = {}
    for column in np.flatnonzero(taken.any(axis=0)).tolist():
        # An amount is of no use without its share of the node's CPU and memory.
        share = float((taken[:, column] / sizes[:, column]).max())
        whole = nodes.amounts(nodes.allocatable, column)
        amounts = {name: math.floor(amount * share) for name, amount in whole.items()}
        capacities[nodes.names[column]] = amounts | dict(
            zip(names, taken[:, column].tolist(), strict=True)
        )
    return capacities


def _in_turn(wanted: np.ndarray, free: Amounts, columns: list[int]) -> Amounts:
    """Return what is taken from each node, if each gives what it can until the amounts are met."""
    offered, taken = free[:, columns].clip(0), np.zeros_like(free)
    taken[:, columns] = (wanted[:, None] - (offered.cumsum(axis=1) - offered)).clip(0, offered)
    return taken


def in_the_way(state: LeaderState, kept: Commitment[Holder]) -> list[Pod]:
    """Return our pods that may still be running in a window when it opens, and may not use it.

    Where it has only a part of a node, those are the newest pods that keep that part from it.
    """
    cache, holder, found = state.cache, kept.holder, list[Pod]()
    nodes, ledger, ends = cache.nodes, cache.ledger, cache.endings.current()[3][1]
    for node, amounts in kept.capacities.items():
        if node not in ledger.on_node or not nodes.get(node):
            continue
        column, staying = nodes.columns[node], list[Pod]()
        takes_all, lacking = is_whole(nodes, node, amounts), dict(amounts)
        accumulate(lacking, nodes.amounts(nodes.free, column), -1)
        for key in ledger.on_node[node]:
            pod, app = (entry := ledger.entries[key]).occupant, entry.app
            if not (isinstance(pod, Pod) and pod.node and app) or pod.is_placeholder:
                continue
            if pod.deleting or ends[cache.endings.rows[key]] <= (kept.start or 0):
                accumulate(lacking, entry.requests, -1)
            elif not (pod.permanent or holder.is_for(app.account.queue)):
                staying.append(pod)
        for pod in sorted(staying, key=attrgetter("age_order"), reverse=True):
            if takes_all or any(lacking.get(name, 0) > 0 for name in pod.shape.requests):
                accumulate(lacking, pod.shape.requests, -1)
                found.append(pod)
    return found


def going_together(state: LeaderState, pods: Sequence[Pod]) -> list[list[Pod]]:
    """Return the pods in groups, each with the rest of a gang or job that is lost with it."""
    cache, groups, grouped = state.cache, list[list[Pod]](), set[str]()
    for pod in sorted(pods, key=lambda pod: not cache.jobs.of_pod[pod.uid].is_vital(pod)):
        if pod.uid in grouped:
            continue
        job, app = cache.jobs.of_pod[pod.uid], cache.apps.of_pod[pod.uid]
        gang, others = state.gangs.get(app), list(job.pods.values()) if job.is_vital(pod) else []
        if gang and gang.declaration and (pod.is_head or not is_elastic(app, [pod])):
            others += app.pods.values()
        running = (each for each in (pod, *others) if each.node and each.live)
        group = list(dict.fromkeys(each for each in running if each.uid not in grouped))
        groups.append(sorted(group, key=attrgetter("is_head")))
        grouped.update(each.uid for each in group)
    return groups


def _usage(cache: Cache, opening: Opening, rows: list[int], now: float) -> tuple[Amounts, Amounts]:
    """Return, by node, what an open booking's queues use, and what others keep from it."""
    nodes, queues = cache.nodes, set(opening.window.queues)
    columns, codes, amounts, (_, by, _, borrowed) = cache.endings.current()
    accounts = (each.queue.lineage() if each else () for each in cache.endings.account_codes)
    is_booked = np.array([any(q.path in queues for q in each) for each in accounts], np.bool_)
    is_own = is_booked[codes] if len(codes) else np.zeros(0, np.bool_)
    stays = ~is_own & (by > max(opening.start, now)) & (borrowed == 0)
    own, blocked = np.zeros((2, len(rows), nodes.width), np.int64)
    for index, row in enumerate(rows):
        if opening.start <= now:
            np.add.at(own[index], columns[is_own], amounts[row, is_own])
        np.add.at(blocked[index], columns[stays], amounts[row, stays])
    return own, blocked
