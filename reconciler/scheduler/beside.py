"""What a firm holder may take of nodes and quotas that it shares with earlier reservations.

Two holders that were planned beside each other would otherwise each keep the one free place from
the other, although a victim or a time limit will make a second.
"""

from collections.abc import Hashable, Iterable, Iterator, Set
from itertools import chain

from msgspec.structs import replace

from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, excess, total
from reconciler.scheduler import order
from reconciler.scheduler.placement.fit import has_capacity
from reconciler.scheduler.preemption.grace import is_leaving, leaving_pods
from reconciler.scheduler.quota import shortages
from reconciler.state.backlog import Ask
from reconciler.state.commitments import Purpose
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import NodeTable
from reconciler.state.queues import QuotaUsage
from reconciler.state.reservations import Reservation


def on_shared_nodes(
    state: LeaderState, own: Reservation, ahead: list[Reservation]
) -> list[Reservation]:
    """Return the reservations less what is sure to come free for them on the holder's nodes."""
    mine, entries, counted = own.capacities.keys(), state.cache.ledger.entries, set[Hashable]()
    sharing = [each for each in ahead if not mine.isdisjoint(each.capacities) and each.is_sure]
    if not (sharing and _has_a_free_place(state.cache.nodes, own)):
        return ahead

    def freed_by(keys: Iterable[Hashable]) -> dict[str, Resources]:
        freed: dict[str, Resources] = {}
        for key in keys:
            entry = None if key in counted else entries.get(key)
            if entry and entry.node and entry.node in mine:
                counted.add(key)
                freed[entry.node] = total((freed.get(entry.node, {}), entry.requests))
        return freed

    for_plans, less = freed_by(_counted_on(state, own.ask, ahead, _leaving(state, mine))), {}
    for each in sharing:
        capacities, coming = dict(each.capacities), for_plans
        if each.promised:
            is_later = own.proven and (own.start or 0) <= (each.start or 0)
            coming = freed_by(chain(each.awaited, own.awaited if is_later else ()))
        for node in capacities.keys() & coming.keys():
            needed, there = capacities[node], coming[node]
            capacities[node], coming[node] = excess(needed, there), excess(there, needed)
        less[each] = replace(each, capacities=capacities)
    return [less.get(each, each) for each in ahead]


def in_shared_quotas(state: LeaderState, ask: Ask, ahead: list[Reservation]) -> list[Reservation]:
    """Return the reservations less the quota that leaving pods will give back to preemptors."""
    cache, parts = state.cache, list[Reservation]()
    if not shortages(ask.app, ask.requests, state.reservations.in_quota):
        return ahead
    leaving = (pod.uid for pod in leaving_pods(cache, cache.now))
    coming: dict[QuotaUsage, Resources] = {quota: {} for quota in ask.app.account.quotas}
    for uid in _counted_on(state, ask, ahead, leaving):
        if (entry := cache.ledger.entries.get(uid)) and entry.app:
            for quota in coming.keys() & entry.app.account.quotas:
                coming[quota] = total((coming[quota], cache.ledger.charge_of(entry)))
    for each in ahead:
        if not order.goes_before(each.ask, ask):
            parts.append(replace(each, quotas=()))  # it keeps only its nodes from the preemptor
        elif each.purpose is not Purpose.PREEMPTION:
            parts.append(each)
        else:
            parts.append(replace(each, quotas=()))
            for quota in (quota for quota in each.quotas if quota in coming):
                parts.append(replace(each, capacities={}, quotas=(quota,), covered=coming[quota]))
                coming[quota] = excess(coming[quota], each.charge)
    return parts


def victims_of(state: LeaderState, ask: Ask) -> Iterable[str]:
    """Return the UIDs of the victims that this leader, or an earlier one, chose for the ask."""
    plan = state.preemptions.get(ask.owner) or ask.lead.ours.preempting
    return chain.from_iterable(plan.victims if plan else ())


def _counted_on(
    state: LeaderState, ask: Ask, ahead: list[Reservation], leaving: Iterable[str]
) -> set[str]:
    """Return the pods whose going the plans ahead count on, other than the ask's own victims.

    A plan counts on all that is leaving, such as what another's victims leave over.
    """
    plans = [victims_of(state, each.ask) for each in ahead if each.purpose is Purpose.PREEMPTION]
    return set(leaving).union(*plans).difference(victims_of(state, ask)) if plans else set()


def _has_a_free_place(nodes: NodeTable, own: Reservation) -> bool:
    columns = (nodes.columns[name] for name in own.capacities if nodes.get(name))
    shapes = own.ask.shapes
    return any(has_capacity(nodes, nodes.free, s.requests, c) for c in columns for s in shapes)


def _leaving(state: LeaderState, nodes: Set[str]) -> Iterator[str]:
    cache, ledger = state.cache, state.cache.ledger
    for key in chain.from_iterable(ledger.on_node.get(node, ()) for node in nodes):
        pod = ledger.entries[key].occupant
        if key in ledger.terminating and isinstance(pod, Pod) and is_leaving(cache, pod, cache.now):
            yield pod.uid
