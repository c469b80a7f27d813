"""Which unschedulable classes are worth trying again after a change.

When capacity comes free, only the foremost of the classes that may fit are offered to the backlog.
They are chosen again after as many tries as each leaf has offered, so the order is that of trying
all.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain

import numpy as np

from reconciler.model.pod import Occupant, with_claims
from reconciler.model.resources import excess
from reconciler.model.shape import Shape
from reconciler.scheduler.flavors import idle_under
from reconciler.scheduler.guarantees import is_under_guarantee
from reconciler.scheduler.order import position
from reconciler.scheduler.placement import conflicts, fit
from reconciler.scheduler.queue import UnschedulableClasses
from reconciler.state.backlog import Ask, EquivalenceClass
from reconciler.state.cache import Cache
from reconciler.state.commitments import AnyCommitment, Purpose
from reconciler.state.contention import Contention
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.queues import Queue, QuotaUsage
from reconciler.state.reservations import Reservation

_MOST_MOVED = 64  # past this many, trying a class costs less than looking at each


class Waker:
    def __init__(self, state: LeaderState, on_change: Callable[[], None]) -> None:
        self.neighbours_changed = False
        self.neighbours_may_help = False  # so the order calls for waking before the next try
        self.unschedulable = UnschedulableClasses(state)
        self._state, self._backlog, self._on_change = state, state.backlog, on_change
        self.lacking_a_domain: dict[EquivalenceClass, None] = {}  # and nothing else
        # The classes that a rule about other pods may stop.
        self._mind_neighbours: dict[EquivalenceClass, None] = {}
        self._seek_neighbours: set[EquivalenceClass] = set()  # those that an arrival can help
        self._moved: list[Occupant] | None = []  # neighbours that came or went; None for any
        self._news_nodes: set[str] = set()  # freed since hopes were last raised
        self._news_quotas: set[QuotaUsage] = set()
        self._freed: set[str] = set()  # since no class was hopeful
        self._offered: dict[EquivalenceClass, None] = {}
        self._batch = self._tries_left = 0
        changes = state.cache.changes
        changes.ledger.subscribe(self._ledger_changed)
        changes.node.subscribe(lambda name, replaced: self._note_freed([name], ()))
        changes.account_left.subscribe(lambda account: self._note_freed((), account.quotas))
        changes.claims.subscribe(self._claims_changed)
        changes.devices.subscribe(self._devices_changed)
        changes.namespace_labels.subscribe(lambda: self._neighbours_changed(None))
        state.commitments.changed.subscribe(self._commitment_changed)
        state.backlog.activated.subscribe(self._activated)
        state.backlog.reordered.subscribe(self._reordered)

    @property
    def must_offer(self) -> bool:
        spent = self._offered and (
            self._tries_left <= 0 or not any(each.offered for each in self._offered)
        )
        return bool(self._news_nodes or self._news_quotas or spent)

    def note_unschedulable(
        self, eq_class: EquivalenceClass, hardest: Shape | None, lacks_a_domain: bool = False
    ) -> None:
        self.unschedulable.add(eq_class, hardest)
        if lacks_a_domain:
            self.lacking_a_domain[eq_class] = None
        if hardest and _minds_neighbours(self._state, eq_class.head):
            self._mind_neighbours[eq_class] = None
            rules = filter(None, (shape.pod_rules for shape in eq_class.head.shapes))
            if any(each.affinity or each.spread for each in rules):
                self._seek_neighbours.add(eq_class)

    def note_try(self) -> None:
        self._tries_left -= 1

    def offer(self, now: float) -> None:
        nodes, quotas, self._news_nodes, self._news_quotas = (
            self._news_nodes,
            self._news_quotas,
            set(),
            set(),
        )
        self._batch = self._tries_left = 1 if nodes or quotas else 2 * self._batch
        if self._state.cache.ledger.named_by_model:
            nodes.update(idle_under(self._state.cache, quotas))
        self._freed |= nodes
        self.unschedulable.raise_hopes(nodes=bool(nodes), quotas=quotas)
        table = self._state.cache.nodes
        freed = np.array([table.columns[name] for name in self._freed if table.get(name)], np.intp)
        before, hopeful = self._offered, self.unschedulable.may_fit(freed, now)
        self._offered = dict.fromkeys(self.unschedulable.foremost(hopeful, self._batch))
        for eq_class in (*before, *self._offered):
            if eq_class.offered != (eq_class in self._offered):
                self._backlog.offer(eq_class, not eq_class.offered)
        if not self._offered:
            self._freed.clear()

    def wake_for_neighbours(self) -> None:
        topology, moved = self._state.cache.topology, self._moved
        self.neighbours_changed, self.neighbours_may_help, self._moved = False, False, []
        for eq_class in list(self._mind_neighbours):
            if (
                moved is None
                or len(eq_class.head.shapes) > conflicts.MOST_KINDS
                or any(
                    with_claims(pod) or conflicts.are_related(topology, pod, other)
                    for pod in eq_class.head.examples
                    for other in moved
                )
            ):
                self._backlog.wake(eq_class)

    def wake_those_lacking_a_domain(self) -> None:
        for eq_class in list(self.lacking_a_domain):
            self._backlog.wake(eq_class)

    def _activated(self, eq_class: EquivalenceClass) -> None:
        self.unschedulable.remove(eq_class)
        self._mind_neighbours.pop(eq_class, None)
        self._seek_neighbours.discard(eq_class)
        self.lacking_a_domain.pop(eq_class, None)

    def _note_freed(self, nodes: Iterable[str], quotas: Iterable[QuotaUsage]) -> None:
        if self.unschedulable.classes:
            self._news_nodes.update(nodes)
            self._news_quotas.update(quotas)
            self._on_change()

    def _neighbours_changed(self, moved: list[Occupant] | None, *, left: bool = True) -> None:
        if self._mind_neighbours:
            if moved is None or self._moved is None or len(self._moved) > _MOST_MOVED:
                self._moved = None
            else:
                self._moved += moved
            self.neighbours_changed = True
            self.neighbours_may_help |= left or bool(self._seek_neighbours)
            self._on_change()

    def _devices_changed(self, node: str | None) -> None:
        if node is not None:
            self._note_freed([node], ())
            return
        for eq_class in [
            e for e in self.unschedulable.classes if any(s.devices for s in e.head.shapes)
        ]:
            self._backlog.wake(eq_class)
            self._on_change()

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if self._mind_neighbours:
            left = old is not None and (new is None or new.node != old.node)
            self._neighbours_changed([each.occupant for each in (old, new) if each], left=left)
        if old is not None:
            # With its last victim gone, from any node, a preemptor may pass more reservations.
            if new is None and (plans := self._state.preemptions):
                self._note_freed(chain.from_iterable(each.capacities for each in plans), ())
            self._note_freed(
                [old.node] if old.node else (), old.app.account.quotas if old.app else ()
            )
            if old.app and self._state.commitments and _is_newly_owed(self._state.cache, old):
                # Its queue's work may now pass some commitments.
                above = old.app.account.queue.lineage()
                quotas = (quota for q in above for quota in (q.quota, *q.limit_quotas.values()))
                self._reordered(Contention(on_nodes=True, quotas=frozenset(quotas)))
        elif new is not None and self._state.reservations:
            for queue in _drawn_on(self._state.cache, new):
                self._note_served(queue)

    def _claims_changed(self, uid: str) -> None:
        for owner in (uid, self._state.cache.apps.of_pod[uid]):
            if (ask := self._backlog.asks.get(owner)) is not None and ask.eq_class is not None:
                self._backlog.wake(ask.eq_class)
                self._on_change()

    def _reordered(self, contention: Contention | None) -> None:
        if contention and (kept := self._state.commitments):
            on_nodes = kept.on_nodes.values() if contention.on_nodes else ()
            nodes = chain.from_iterable(each.capacities for each in on_nodes)
            self._note_freed(nodes, filter(kept.by_quota.get, contention.quotas))

    def _commitment_changed(
        self, owner: Hashable, old: AnyCommitment | None, new: AnyCommitment | None
    ) -> None:
        if isinstance(new, Reservation) and new.firm and _may_share_more(old, new):
            self._note_shared(new)
        if old is None:
            return
        is_easier = new is None or _is_easier_to_pass(old, new, self._state.cache.now)
        is_as_before = new is not None and new.capacities == old.capacities
        if self._mind_neighbours and (is_easier or not is_as_before):
            self._neighbours_changed([*old.holder.examples], left=not is_as_before)
        if new is None or is_easier:
            self._note_freed(old.capacities, old.quotas)
        elif new.capacities is not old.capacities:
            given_up = [
                node for node, free in old.capacities.items() if new.capacities.get(node) != free
            ]
            self._note_freed(given_up, set(old.quotas) - set(new.quotas))

    def _note_shared(self, new: Reservation) -> None:
        """Of what it shares with a sure reservation, a firm holder may take more than others."""
        nodes = self._state.cache.nodes
        if new.purpose is Purpose.PREEMPTION and len(self._state.preemptions) > 1:
            self._note_freed((), new.quotas)
        for other in self._state.reservations.on_nodes.values():
            if other is new or new.capacities.keys().isdisjoint(other.capacities):
                continue
            shapes = (*new.ask.shapes, *other.ask.shapes)
            if (new.is_sure or other.is_sure) and fit.some_node_has_capacity(nodes, shapes):
                self._note_freed(new.capacities.keys() & other.capacities.keys(), ())

    def _note_served(self, queue: Queue) -> None:
        """Owed work may pass what is reserved for a queue beyond what is left of its guarantee."""
        for each in self._state.reservations:
            is_below = queue.quota in each.ask.app.account.quotas
            if is_below and not is_under_guarantee(queue, each.charge, each.models):
                self._note_freed(each.capacities, each.quotas)


def _minds_neighbours(state: LeaderState, ask: Ask) -> bool:
    """Return whether the ask can come to fit a node on which no resources come free."""
    cache = state.cache
    if not fit.some_node_has_capacity(cache.nodes, ask.shapes):
        return False
    kinds = {fit.kind_of(cache, each): each for each in ask.occupants}.values()
    holders = state.commitments.on_nodes.values()
    return any(fit.minds_neighbours(cache, each) for each in kinds) or any(
        shape.pod_rules for each in holders for shape in each.holder.shapes
    )


def _is_newly_owed(cache: Cache, gone: Entry) -> bool:
    """Return whether the entry's going has taken some queue below a guarantee."""
    charge = cache.ledger.charge_of(gone)
    return gone.app is not None and any(
        0 < amount - queue.quota.used.get(name, 0) <= charge.get(name, 0)
        for queue in gone.app.account.queue.lineage()
        for name, amount in queue.spec.guaranteed.items()
    )


def _drawn_on(cache: Cache, come: Entry) -> Iterator[Queue]:
    """Yield the queues of whose guarantees the entry has just taken a part."""
    for queue in come.app.account.queue.lineage() if come.app else ():
        charge = cache.ledger.charge_of(come) if queue.spec.guaranteed else {}
        if any(
            name in charge and queue.quota.used.get(name, 0) - charge[name] < amount
            for name, amount in queue.spec.guaranteed.items()
        ):
            yield queue


def _may_share_more(old: AnyCommitment | None, new: Reservation) -> bool:
    if not isinstance(old, Reservation) or new.purpose is Purpose.PREEMPTION:  # with new victims
        return True
    return not old.firm or (old.capacities, old.proven) != (new.capacities, new.proven)


def _is_easier_to_pass(old: AnyCommitment, new: AnyCommitment, now: float) -> bool:
    # A start that only moves along with the clock lets nothing pass.
    later = (new.start or 0) > max(old.start or 0, now)
    waits_for_others = new.awaited is not old.awaited and not set(new.awaited) <= set(old.awaited)
    shrunk = old.charge is not new.charge and excess(old.charge, new.charge)
    return (
        later
        or bool(shrunk)
        or (old.proven, old.strict) > (new.proven, new.strict)
        or waits_for_others
        or not _gathered_nodes(old) <= _gathered_nodes(new)
        or _has_fallen_back(old, new)
    )


def _has_fallen_back(old: AnyCommitment, new: AnyCommitment) -> bool:
    """Return whether the holder was filed again, at a later place in the order."""
    if not (isinstance(old, Reservation) and isinstance(new, Reservation)) or old.ask is new.ask:
        return False
    return position(old.ask) < position(new.ask)


def _gathered_nodes(kept: AnyCommitment) -> frozenset[str]:
    return kept.gathered.nodes if isinstance(kept, Reservation) and kept.gathered else frozenset()
