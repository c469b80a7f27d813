"""When each reservation is chosen again. `repicking.py` says which changes are worth that."""

from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

from reconciler.controllers.reservations import repicking
from reconciler.controllers.work_queue import WorkQueue
from reconciler.scheduler import order
from reconciler.state.backlog import Owner
from reconciler.state.commitments import AnyCommitment
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.queues import QuotaUsage
from reconciler.state.ranking import SortKey
from reconciler.state.reservations import Reservation

REPICK_SECONDS = 5.0
_REPICK_SECONDS_PER_HOLDER, _REFRESH_SECONDS, _REFRESH_SECONDS_PER_REQUEST = 0.5, 30.0, 0.05
_STALE_SECONDS, _MOST_REFRESHED = 300.0, 2
# A choice looks at all running pods, so on a large cluster it is made less often.
_SMALL_LEDGER, _PAUSE_PER_ENTRY = 2000, 50e-6


class Sweep(NamedTuple):
    """Of the outdated choices, in order, since each one that moves can displace those behind it."""

    after: SortKey = ()


class Round(Enum):
    REPICK = auto()  # those that follow every change, and those whose nodes have changed
    REFRESH = auto()  # the stalest of the others, and the requests for which no end was in sight


class ChoiceSchedule:
    """Puts holders into the controller's work queue as their choices go out of date."""

    def __init__(self, state: LeaderState, work_queue: WorkQueue[Any]) -> None:
        self._state, self._work_queue = state, work_queue
        self._no_end_in_sight: dict[Owner, None] = {}
        self._chosen_at: dict[Owner, float] = {}  # the earliest first
        self._outdated: dict[Owner, SortKey] = {}  # with their positions
        self._changed_nodes: set[str] = set()
        self._changed_quotas: set[QuotaUsage] = set()
        self._repick_at = 0.0
        changes = state.cache.changes
        state.commitments.changed.subscribe(self._commitment_changed)
        changes.ledger.subscribe(self._ledger_changed)
        changes.node.subscribe(lambda name, replaced: self.capacity_changed(name, ()))
        changes.account_left.subscribe(lambda old: self.capacity_changed(None, old.quotas))
        changes.protection.subscribe(self._budgets_changed)
        changes.limit.subscribe(
            lambda pod: self.capacity_changed(pod.node, self._quotas_of(pod.uid))
        )

    def run(self, key: Round | Sweep, now: float) -> None:
        if isinstance(key, Sweep):
            self._sweep(key.after)
        elif key is Round.REPICK:
            self._enqueue_affected(now)
        else:
            for owner in (*islice(self._stale(now), _MOST_REFRESHED), *self._no_end_in_sight):
                self._work_queue.enqueue(owner)

    def note_judged(self, owner: Owner, now: float) -> None:
        self._no_end_in_sight.pop(owner, None)
        self._outdated.pop(owner, None)
        if self._chosen_at.pop(owner, None):
            self._chosen_at[owner] = now

    def note_chosen(self, made: Reservation, now: float) -> None:
        owner = made.ask.owner
        self._chosen_at[owner] = now
        if now < (not_before := order.age(made.ask)[0]):  # from then on its start can be promised
            self._work_queue.enqueue_at(owner, not_before)
        if made.for_new_nodes:
            self.note_no_end_in_sight(owner)
        if made.start is not None:  # by then an estimate may have been outlived
            soon = 1.0 if made.first and made.start > now else _REFRESH_SECONDS
            soon += repicking.slack(made, now)
            self._work_queue.enqueue_at(owner, max(made.start, now + soon))

    def note_no_end_in_sight(self, owner: Owner) -> None:
        self._no_end_in_sight[owner] = None

    def note_withdrawn(self, owner: Owner) -> None:
        self._no_end_in_sight.pop(owner, None)

    def note_moved(self, made: Reservation, now: float, *, is_new: bool) -> None:
        """Enqueue the later reservations that one on other nodes than before may displace."""
        state = self._state
        for other in state.reservations.concerning(made.ask):
            if not order.reserves_before(made.ask, other.ask):
                continue
            overlaps = not made.capacities.keys().isdisjoint(other.capacities)
            if is_new and (overlaps or repicking.is_a_new_rival(state, made, other)):
                self._enqueue_from(other.ask.owner, 0 if other.first else self._after_pause(now))
            elif overlaps:
                self._repick(other, now)

    def note_ended(self, owner: Owner) -> None:
        self._chosen_at.pop(owner, None)
        self._outdated.pop(owner, None)

    def capacity_changed(self, node: str | None, quotas: Sequence[QuotaUsage]) -> None:
        state, unseen = self._state, len(self._no_end_in_sight)
        if state.reservations:
            self._changed_nodes.add(node or "")
            self._changed_quotas.update(quotas)
            self._enqueue_from(Round.REPICK, self._repick_at)
        if unseen or state.reservations:
            deadline = state.cache.now + _REFRESH_SECONDS + _REFRESH_SECONDS_PER_REQUEST * unseen
            self._work_queue.enqueue_at(Round.REFRESH, deadline)

    def _enqueue_affected(self, now: float) -> None:
        nodes, quotas = self._changed_nodes, self._changed_quotas
        self._changed_nodes, self._changed_quotas = set(), set()
        self._repick_at = self._after_pause(now)
        for each in repicking.affected(self._state, nodes, quotas, now):
            self._repick(each, now)

    def _repick(self, reservation: Reservation, now: float) -> None:
        """Enqueue a reservation to be chosen again: at once only if it is first and cheap."""
        if reservation.first and not reservation.keeps_together:
            self._work_queue.enqueue(reservation.ask.owner)
        else:
            pause = max(REPICK_SECONDS, _REPICK_SECONDS_PER_HOLDER * len(self._state.reservations))
            pause = max(min(pause, _REFRESH_SECONDS), repicking.slack(reservation, now))
            self._outdated[reservation.ask.owner] = order.position(reservation.ask)
            self._work_queue.enqueue_at(Sweep(), now + pause)

    def _sweep(self, after: SortKey) -> None:
        if left := [owner for owner, position in self._outdated.items() if position > after]:
            owner = min(left, key=self._outdated.__getitem__)
            self._work_queue.enqueue(owner)
            self._work_queue.enqueue(Sweep(self._outdated.pop(owner)))

    def _stale(self, now: float) -> Iterator[Owner]:
        for owner, at in self._chosen_at.items():
            if (overdue := now - at - _STALE_SECONDS) < 0:
                return
            current = self._state.reservations.get(owner)
            if current is None or overdue >= repicking.slack(current, now):
                yield owner

    def _after_pause(self, now: float) -> float:
        entries = len(self._state.cache.ledger.entries)
        return now + entries * _PAUSE_PER_ENTRY if entries > _SMALL_LEDGER else 0

    def _enqueue_from(self, key: Owner | Round, when: float) -> None:
        if when <= self._state.cache.now:
            self._work_queue.enqueue(key)
        else:
            self._work_queue.enqueue_at(key, when)

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if entry := old or (new if new and new.app is None else None):
            self.capacity_changed(entry.node, entry.app.account.quotas if entry.app else ())

    def _commitment_changed(
        self, owner: Hashable, old: AnyCommitment | None, new: AnyCommitment | None
    ) -> None:
        for each in (old, new):
            if each is not None and not isinstance(each, Reservation):
                self._changed_nodes.update(each.capacities)
                self.capacity_changed(None, each.quotas)

    def _budgets_changed(self) -> None:
        for each in self._state.reservations:
            if each.borrowers or not each.proven:
                self._work_queue.enqueue_at(each.ask.owner, self._state.cache.now + REPICK_SECONDS)

    def _quotas_of(self, uid: str) -> Sequence[QuotaUsage]:
        app = self._state.cache.apps.of_pod.get(uid)
        return app.account.quotas if app else ()
