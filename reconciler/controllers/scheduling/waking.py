"""Which parked lines are worth trying again after a change."""

from collections.abc import Callable, Hashable, Iterable

import numpy as np

from reconciler.model.shape import Shape
from reconciler.policy import fit, node_rules
from reconciler.state.applications import Application
from reconciler.state.backlog import Line, Owner
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.queues import Meter
from reconciler.state.reservations import Reservation


class Waker:
    """Gathers what has happened since parked lines were last looked at."""

    def __init__(self, state: LeaderState, on_change: Callable[[], None]) -> None:
        self.room_changed = self.neighbours_changed = False
        self._state, self._backlog, self._on_change = state, state.backlog, on_change
        self._freed_nodes: set[str] = set()
        self._freed_meters: dict[Meter, None] = {}
        self._nodes_changed = False
        changes = state.cache.changes
        changes.ledger.subscribe(self._ledger_changed)
        changes.node.subscribe(self._node_changed)
        changes.app.subscribe(self._app_changed)
        changes.claims.subscribe(self._claims_changed)
        changes.namespace_labels.subscribe(self._neighbours_changed)
        state.reservations.changed.subscribe(self._reservation_changed)

    def wake_for_room(self) -> None:
        backlog, nodes, meters = self._backlog, self._freed_nodes, self._freed_meters
        everything, self._nodes_changed = self._nodes_changed, False
        self.room_changed, self._freed_nodes, self._freed_meters = False, set(), {}
        woken = [line for meter in meters for line in backlog.on_meter.get(meter, ())]
        if everything:
            # A new node can also change the reason, or make it worth gathering quota.
            woken += [line for line in backlog.lines() if line.parked]
        elif nodes and backlog.on_nodes:
            woken += _helped_by(self._state, nodes)
        for line in woken:
            backlog.wake(line)

    def wake_for_neighbours(self) -> None:
        """Pods came or went, which matters to lines that a rule about other pods holds back."""
        self.neighbours_changed = False
        for line in [line for line in self._backlog.on_nodes if line.minds_neighbours]:
            self._backlog.wake(line)

    def _freed(self, nodes: Iterable[str], meters: Iterable[Meter]) -> None:
        self._freed_nodes.update(nodes)
        self._freed_meters.update(dict.fromkeys(meters))
        self.room_changed = True
        self._on_change()

    def _neighbours_changed(self) -> None:
        self.neighbours_changed = True
        self._on_change()

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        self._neighbours_changed()
        if old is not None:
            self._freed([old.node] if old.node else (), old.app.account.meters if old.app else ())

    def _node_changed(self, name: str, replaced: bool) -> None:
        self._nodes_changed = True
        self._freed((), ())

    def _app_changed(self, app: Application, moved: bool) -> None:
        if moved:
            self._freed((), self._backlog.on_meter)

    def _claims_changed(self, uid: str) -> None:
        for owner in (uid, self._state.cache.apps.of_pod[uid]):
            if (ask := self._backlog.asks.get(owner)) is not None and ask.line is not None:
                self._backlog.wake(ask.line)
                self._on_change()

    def _reservation_changed(
        self, owner: Owner, old: Reservation | None, new: Reservation | None
    ) -> None:
        if old and (new is None or (old.rooms, old.meters) != (new.rooms, new.meters)):
            self._freed(old.rooms, old.meters)


def _helped_by(state: LeaderState, freed: set[str]) -> list[Line]:
    nodes = state.cache.nodes
    columns = np.array([nodes.columns[name] for name in freed if name in nodes.columns], np.intp)
    free, present = nodes.free[:, columns], nodes.present[columns]
    by_size: dict[Hashable, np.ndarray] = {}

    def fits_there(shape: Shape) -> bool:
        size = tuple(shape.requests.items())
        if size not in by_size:
            by_size[size] = columns[fit.with_room(nodes, free, shape.requests, present)]
        roomy = by_size[size]
        return len(roomy) > 0 and bool(node_rules.allowed(nodes, shape)[roomy].any())

    return [line for line in state.backlog.on_nodes if any(map(fits_there, line.shapes))]
