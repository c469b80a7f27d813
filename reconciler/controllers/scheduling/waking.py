"""Which parked lines are worth trying again after a change.

When room comes free, only the foremost of the lines that may fit are offered to the backlog. They
are chosen again after as many tries as each leaf has offered, so the order is that of trying all.
"""

from collections.abc import Callable, Hashable, Iterable

import numpy as np

from reconciler.model.pod import Occupant, with_claims
from reconciler.model.resources import excess
from reconciler.model.shape import Shape
from reconciler.scheduler.flavors import idle_under
from reconciler.scheduler.placement import conflicts, fit
from reconciler.scheduler.queue import ParkedLines
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Line
from reconciler.state.cache import Cache
from reconciler.state.commitments import AnyCommitment
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.queues import Meter

_MOST_MOVED = 64  # past this many, trying a line costs less than looking at each


class Waker:
    def __init__(self, state: LeaderState, on_change: Callable[[], None]) -> None:
        self.neighbours_changed = False
        self.parked = ParkedLines(state)
        self._state, self._backlog, self._on_change = state, state.backlog, on_change
        self.lacking_a_domain: dict[Line, None] = {}  # and nothing else
        self._mind_neighbours: dict[Line, None] = {}  # a rule about other pods may hold them back
        self._moved: list[Occupant] | None = []  # neighbours that came or went; None for any
        self._news_nodes: set[str] = set()  # freed since hopes were last raised
        self._news_meters: set[Meter] = set()
        self._freed: set[str] = set()  # since no line was hopeful
        self._offered: list[Line] = []
        self._batch = self._tries_left = 0
        changes = state.cache.changes
        changes.ledger.subscribe(self._ledger_changed)
        changes.node.subscribe(lambda name, replaced: self._note_freed([name], ()))
        changes.app.subscribe(self._app_changed)
        changes.claims.subscribe(self._claims_changed)
        changes.devices.subscribe(self._devices_changed)
        changes.namespace_labels.subscribe(lambda: self._neighbours_changed(None))
        state.commitments.changed.subscribe(self._commitment_changed)
        state.backlog.unparked.subscribe(self._unparked)
        state.backlog.reordered.subscribe(self._reordered)

    @property
    def must_offer(self) -> bool:
        spent = self._offered and (
            self._tries_left <= 0 or not any(each.offered for each in self._offered)
        )
        return bool(self._news_nodes or self._news_meters or spent)

    def note_parked(self, line: Line, hardest: Shape | None, lacks_a_domain: bool = False) -> None:
        self.parked.add(line, hardest)
        if lacks_a_domain:
            self.lacking_a_domain[line] = None
        if hardest and _minds_neighbours(self._state, line.head):
            self._mind_neighbours[line] = None

    def note_try(self) -> None:
        self._tries_left -= 1

    def offer(self, now: float) -> None:
        nodes, meters, self._news_nodes, self._news_meters = (
            self._news_nodes,
            self._news_meters,
            set(),
            set(),
        )
        offered, self._offered = self._offered, []
        for line in offered:
            if line.offered:
                self._backlog.offer(line, False)
        self._batch = self._tries_left = 1 if nodes or meters else 2 * self._batch
        if self._state.cache.ledger.named_by_model:
            nodes.update(idle_under(self._state.cache, meters))
        self._freed |= nodes
        self.parked.raise_hopes(nodes=bool(nodes), meters=meters)
        table = self._state.cache.nodes
        freed = np.array([table.columns[name] for name in self._freed if table.get(name)], np.intp)
        self._offered = self.parked.foremost(self.parked.sift(freed, now), self._batch)
        for line in self._offered:
            self._backlog.offer(line)
        if not self._offered:
            self._freed.clear()

    def wake_for_neighbours(self) -> None:
        topology, moved = self._state.cache.topology, self._moved
        self.neighbours_changed, self._moved = False, []
        for line in list(self._mind_neighbours):
            if (
                moved is None
                or len(line.head.shapes) > conflicts.MOST_KINDS
                or any(
                    with_claims(pod) or conflicts.are_related(topology, pod, other)
                    for pod in line.head.examples
                    for other in moved
                )
            ):
                self._backlog.wake(line)

    def wake_those_lacking_a_domain(self) -> None:
        for line in list(self.lacking_a_domain):
            self._backlog.wake(line)

    def _unparked(self, line: Line) -> None:
        self.parked.remove(line)
        self._mind_neighbours.pop(line, None)
        self.lacking_a_domain.pop(line, None)

    def _note_freed(self, nodes: Iterable[str], meters: Iterable[Meter]) -> None:
        if self.parked.lines:
            self._news_nodes.update(nodes)
            self._news_meters.update(meters)
            self._on_change()

    def _neighbours_changed(self, moved: list[Occupant] | None) -> None:
        if self._mind_neighbours:
            if moved is None or self._moved is None or len(self._moved) > _MOST_MOVED:
                self._moved = None
            else:
                self._moved += moved
            self.neighbours_changed = True
            self._on_change()

    def _devices_changed(self, node: str | None) -> None:
        if node is not None:
            self._note_freed([node], ())
            return
        for line in [e for e in self.parked.lines if any(s.devices for s in e.head.shapes)]:
            self._backlog.wake(line)
            self._on_change()

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if self._mind_neighbours:
            self._neighbours_changed([each.occupant for each in (old, new) if each])
        if old is not None:
            # With its last victim gone, from any node, a preemptor may pass more reservations.
            for plan in self._state.preemptions if old.terminating else ():
                self._note_freed(plan.rooms, ())
            self._note_freed(
                [old.node] if old.node else (), old.app.account.meters if old.app else ()
            )
            if old.app and self._state.commitments and _is_newly_owed(self._state.cache, old):
                self._reordered(changed=True)  # its queue's work may now pass some

    def _app_changed(self, app: Application, moved: bool) -> None:
        if moved and app.usage:  # it has left some meters, which are not known here
            self._note_freed((), {meter for line in self.parked.lines for meter in line.meters})

    def _claims_changed(self, uid: str) -> None:
        for owner in (uid, self._state.cache.apps.of_pod[uid]):
            if (ask := self._backlog.asks.get(owner)) is not None and ask.line is not None:
                self._backlog.wake(ask.line)
                self._on_change()

    def _reordered(self, changed: bool) -> None:
        for each in self._state.commitments if changed else ():
            self._note_freed(each.rooms, each.meters)

    def _commitment_changed(
        self, owner: Hashable, old: AnyCommitment | None, new: AnyCommitment | None
    ) -> None:
        if old is None:
            return
        is_easier = new is None or _is_easier_to_pass(old, new, self._state.cache.now)
        if self._mind_neighbours and (is_easier or (new and new.rooms != old.rooms)):
            self._neighbours_changed([*old.holder.examples] if isinstance(old.holder, Ask) else [])
        if new is None or is_easier:
            self._note_freed(old.rooms, old.meters)
        elif new.rooms is not old.rooms:
            given_up = [node for node, room in old.rooms.items() if new.rooms.get(node) != room]
            self._note_freed(given_up, set(old.meters) - set(new.meters))


def _minds_neighbours(state: LeaderState, ask: Ask) -> bool:
    """Whether it can come to fit a node on which no capacity comes free."""
    cache, nodes = state.cache, state.cache.nodes
    rooms = (fit.with_room(nodes, nodes.free, each.requests, nodes.present) for each in ask.shapes)
    if not any(each.any() for each in rooms):
        return False
    kinds = {fit.kind_of(cache, each): each for each in ask.occupants}.values()
    holders = state.reservations.on_nodes.values()
    return any(fit.minds_neighbours(cache, each) for each in kinds) or any(
        shape.pod_rules for each in holders for shape in each.ask.shapes
    )


def _is_newly_owed(cache: Cache, gone: Entry) -> bool:
    """Whether the entry's going has taken some queue below a guarantee."""
    charge = cache.ledger.charge_of(gone)
    return gone.app is not None and any(
        0 < amount - queue.meter.used.get(name, 0) <= charge.get(name, 0)
        for queue in gone.app.account.queue.lineage()
        for name, amount in queue.spec.guaranteed.items()
    )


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
    )
