"""Which waiting work asks for nodes, and with which pods. It changes nothing.

An autoscaler first fits the pods that it sees into all free capacity, and buys for the rest. So
work shows it every member, which also keeps the nodes that have come. Where free capacity is
reserved for others, it shows as many more pods as that capacity would swallow.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import Resources, accumulate
from reconciler.model.scale_up import ANY_OTHER, Pins, Tries
from reconciler.model.shape import Shape, Template
from reconciler.model.storage import EVERYWHERE, NodeAffinity
from reconciler.model.wait_reasons import NO_DOMAIN_FITS
from reconciler.scheduler import reservations
from reconciler.scheduler.moves.plan import may_be_moved_for
from reconciler.scheduler.placement import node_rules
from reconciler.scheduler.placement.domains.search import place
from reconciler.scheduler.placement.fit import with_capacity
from reconciler.scheduler.placement.plan import Plan, capacity, has_slots, plan
from reconciler.scheduler.preemption.outcomes import Delayed
from reconciler.scheduler.preemption.plan import eligible_flavors
from reconciler.scheduler.quota import shortages
from reconciler.scheduler.scale_up.pins import Cell, PinChooser, cells_of, newest, nodes_in
from reconciler.scheduler.scale_up.stand_ins import HOSTNAME, volume_affinity_of
from reconciler.scheduler.timeline import Basis, Timeline
from reconciler.state.backlog import Ask
from reconciler.state.commitments import AnyCommitment, Purpose
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask
from reconciler.state.queues import QuotaUsage
from reconciler.state.reservations import Reservation
from reconciler.state.supply import reached

MOST_FILLERS = 256  # for one kind of pod
_Kind = tuple[Shape, NodeAffinity | None]  # of a member


class Part(NamedTuple):
    """Equal members with the same pins, whose volumes allow the same nodes."""

    members: Sequence[Occupant]
    pins: Pins
    shunned: dict[str, list[str]]  # by each label that is pinned to `ANY_OTHER`
    lacking: int  # of them, that have no capacity
    fillers: int  # more like them, for the capacity that is reserved for others
    last_node: float = 0  # when the newest node that could take one was created
    volume_affinity: NodeAffinity | None = EVERYWHERE  # None if no placeholder can stand in


class Buy(NamedTuple):
    parts: list[Part]
    pins: list[Pins]  # of each cell
    nodes: frozenset[str]  # whose free capacity it counts on


def asks_alone(ask: Ask) -> bool:
    """Return whether any node that fits the pod would start it, so it needs no pin or clock."""
    colocations = ask.layout.colocations if ask.layout else ()
    return not (ask.is_gang or any(each.domain or each.absent for each in colocations))


class NodeDemand:
    """Works out what each request asks for.

    Give it the requests in the queues' order. Each gets what those before it have left.
    """

    def __init__(self, state: LeaderState, now: float, boot: float, places: Sequence[Pins]) -> None:
        self._state, self._cache, self._nodes = state, state.cache, state.cache.nodes
        self._now, self._booted, self._places = now, now + boot, places
        self._spare = self._nodes.free.copy()  # in which the autoscaler has no pod of ours yet
        self._awaited = np.zeros_like(self._spare)  # by work that waits for running work to end
        self._set_aside: dict[QuotaUsage, dict[str, int]] = {}
        by = self._cache.endings.current()[3][1]
        self._some_end_soon = bool((by <= self._booted).any())
        self._may_be_closed = _closes_all(list(state.commitments), self._nodes.count)
        self._blocked_by: dict[Ask, list[AnyCommitment]] = {}
        self.weighed = 0  # choices of pins so far
        self.shut_out: set[Shape] = set()  # that free capacity would take, were it not reserved

    def has_quota(self, ask: Ask) -> bool:
        if not ask.app.account.limited:
            return True
        if shortages(ask.app, ask.requests, self._set_aside):
            return False
        if not shortages(ask.app, ask.requests, self._state.commitments.in_quota):
            return True  # even beside the commitments that it goes before
        kept = reservations.available(self._cache, ask, self._blocking(ask)).kept
        return not shortages(ask.app, ask.requests, kept)

    def set_aside_quota(self, ask: Ask, count: int = 1, by_model: Resources | None = None) -> None:
        """Set aside the quota of so many such requests."""
        for quota in ask.app.account.quotas if ask.app.account.limited else ():
            amounts = {**ask.requests, **(by_model or {})}
            accumulate(self._set_aside.setdefault(quota, {}), amounts, count)

    def may_preempt(self, ask: Ask) -> bool:
        """Return whether preemption will be tried before a node could boot, and may succeed."""
        if ask.eq_class is None or ask.eq_class.no_victims is not None:
            return False
        outcome = eligible_flavors(self._state, ask, self._now)
        is_ready = isinstance(outcome, Delayed) and outcome.until <= self._booted
        return (is_ready or isinstance(outcome, list)) and has_slots(
            self._nodes, self._nodes.allocatable, ask.members
        )

    def may_move(self, ask: Ask) -> bool:
        """Return whether a search for moves comes before a node could boot, and has a chance."""
        return may_be_moved_for(self._state, ask, self._now, self._booted)

    def start_soon(self, asks: Sequence[Ask]) -> int:
        """Return how many of these equal requests will start by time limits before a node boots."""
        if not self._some_end_soon:
            return 0
        cache, first = self._cache, asks[0]
        timeline = Timeline(self._state, first, self._now, Basis.LIMITS)
        later = timeline.free_at(self._booted)
        ahead = [each for each in self._blocking(first) if isinstance(each, Reservation)]
        free = later - np.maximum(reservations.capacity_kept(self._nodes, ahead), self._awaited)
        occupants = [occupant for each in asks for occupant in each.occupants]
        with timeline.cluster_at(self._booted):
            found = place(cache, free, first) if len(asks) == 1 else self._plan(free, occupants)
        if len(asks) == 1 and not found.whole:
            return 0
        self._take(self._awaited, occupants, found, sign=-1)
        return found.placed // len(first.needs)

    def fillers_for(self, ask: Ask) -> Part | None:
        """Return the fillers that a pod which asks alone has to show the autoscaler beside it."""
        (pod,) = ask.occupants
        if not (blocking := self._in_the_way(ask)):
            return None
        part = self._filled(
            Part([pod], {}, {}, 1, 0, volume_affinity=volume_affinity_of(self._cache, pod)),
            blocking,
        )
        return part if part.fillers else None

    def buy(self, ask: Ask, tries: Tries) -> Buy | None:
        """Return what to show the autoscaler for the ask, or None if no choice is left for it."""
        cache, nodes, blocking = self._cache, self._nodes, self._in_the_way(ask)
        cells, affinities = (
            cells_of(cache, ask),
            [volume_affinity_of(cache, each) for each in ask.occupants],
        )
        if _closes_all(blocking, nodes.count):
            return None
        if None in affinities or any(
            colocation.label == HOSTNAME for cell in cells for colocation in cell.colocations
        ):
            if ask.wait is not None and ask.wait.reason == NO_DOMAIN_FITS:
                return None
            cells = [Cell(tuple(range(len(ask.needs))), ())]  # nothing can be pinned
        free = np.minimum(reservations.available(cache, ask, blocking).free, self._spare)
        before = free.copy()
        chooser = PinChooser(cache, ask, affinities, tries, self._places, self._set_aside)
        earlier = tries.pins if tries.since and len(tries.pins) == len(cells) else None
        parts, chosen, weighed = list[Part](), list[Pins](), self.weighed
        for number, cell in enumerate(cells):
            pins = chooser.choose(cell, free, earlier[number] if earlier else None)
            self.weighed = weighed + chooser.weighed
            if pins is None:
                return None
            chosen.append(pins)
            members = [ask.needs[slot].occupant for slot in cell.slots]
            kinds = [(ask.needs[n].occupant.shape, affinities[n]) for n in cell.slots]
            if ANY_OTHER not in pins.values():
                parts += self._parts(members, kinds, pins, free)
            elif not any(each.shunned for each in parts):
                shunned = chooser.shunned(cell, pins)
                parts.append(Part(members[:1], pins, shunned, 1, 0, volume_affinity=kinds[0][1]))
        self._spare -= before - free
        self._awaited += before - free
        self.set_aside_quota(ask, by_model=chooser.by_model)
        parts = [self._filled(each, blocking) for each in parts]
        used = np.flatnonzero((before != free).any(axis=0)).tolist()
        return Buy(parts, chosen, frozenset(nodes.names[column] for column in used))

    def _parts(
        self, members: list[Occupant], kinds: list[_Kind], pins: Pins, free: Amounts
    ) -> Iterator[Part]:
        nodes, found = self._nodes, self._plan(free * nodes_in(self._nodes, pins), members)
        self._take(free, members, found)
        alike, lacking = dict[_Kind, list[Occupant]](), Counter[_Kind]()
        for member, kind, column in zip(members, kinds, found.columns, strict=True):
            alike.setdefault(kind, []).append(member)
            lacking[kind] += column is None
        for (shape, affinity), each in alike.items():
            part = Part(each, pins, {}, lacking[shape, affinity], 0, volume_affinity=affinity)
            suited = with_capacity(nodes, nodes.allocatable, shape.requests, self._allowed(part))
            yield part._replace(last_node=newest(nodes, suited))

    def _allowed(self, part: Part) -> Mask:
        nodes = self._nodes
        allowed = nodes_in(nodes, part.pins) & node_rules.allowed(nodes, part.members[0].shape)
        return allowed & reached(nodes, part.volume_affinity or EVERYWHERE)

    def _filled(self, part: Part, blocking: Sequence[AnyCommitment]) -> Part:
        """Return the part with as many fillers as fit the free capacity reserved for others.

        Windows and gangs that reserve all new nodes get no fillers: they would close new nodes too.
        """
        if not (blocking and part.lacking) or part.shunned:
            return part
        nodes, like, among = self._nodes, part.members[0], np.zeros_like(self._nodes.present)
        for each in blocking:
            if isinstance(each, Reservation) and not each.for_new_nodes:
                among[reservations.columns_of(nodes, each)] = True
        among &= self._allowed(part)
        if with_capacity(nodes, nodes.free, like.shape.requests, among).any():
            self.shut_out.add(like.shape)
        count = int(capacity(nodes, self._spare, like.shape.requests, among).sum())
        if part.volume_affinity is None or not 0 < count <= MOST_FILLERS:
            return part
        fillers = [Template(like.namespace, like.labels, like.shape)] * count
        found = self._plan(self._spare * among, fillers)
        self._take(self._spare, fillers, found)
        return part._replace(fillers=found.placed)

    def _in_the_way(self, ask: Ask) -> list[AnyCommitment]:
        """Return what keeps the ask off nodes. None is sought if it fits no node anyway."""
        fits = self._may_fit(self._nodes.free, ask.shapes)
        return self._blocking(ask) if fits or self._may_be_closed else []

    def _may_fit(self, free: Amounts, shapes: Iterable[Shape]) -> bool:
        nodes = self._nodes
        return any(
            with_capacity(nodes, free, each.requests, nodes.present).any() for each in shapes
        )

    def _blocking(self, ask: Ask) -> list[AnyCommitment]:
        if ask not in self._blocked_by:
            self._blocked_by[ask] = reservations.blocking(self._state, ask, self._now)
        return self._blocked_by[ask]

    def _plan(self, free: Amounts, occupants: Sequence[Occupant]) -> Plan:
        if self._may_fit(free, {each.shape for each in occupants}):
            return plan(self._cache, free, occupants)
        return Plan([None] * len(occupants))

    def _take(self, free: Amounts, members: Sequence[Occupant], at: Plan, sign: int = 1) -> None:
        for member, column in zip(members, at.columns, strict=True):
            for name, amount in member.shape.requests.items() if column is not None else ():
                free[self._nodes.rows[name], column] -= sign * amount


def _closes_all(blocking: Sequence[AnyCommitment], nodes: int) -> bool:
    return any(
        c.purpose is Purpose.MAINTENANCE and len(c.capacities) >= nodes > 1 for c in blocking
    )
