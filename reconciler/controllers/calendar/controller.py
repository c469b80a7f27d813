"""The calendar controller: keeps a commitment for each opening of a window, and clears it.

It stores nothing. A successor makes the same commitments from the config and the cluster.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice

from msgspec.structs import replace

from reconciler.controllers.base import Controller
from reconciler.controllers.calendar import clearing
from reconciler.controllers.writes import Write
from reconciler.model.config.calendar import Opening, Window
from reconciler.model.resources import Resources, total
from reconciler.scheduler import windows
from reconciler.scheduler.timeline import SOMETIME
from reconciler.state.backlog import EquivalenceClass, Tier
from reconciler.state.commitments import CapacityByNode, Commitment, Holder, Purpose
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry

_MOST_OPENINGS = 16  # of one window that are on the timeline
_NEAR_SECONDS = 3600.0  # before it opens, a window's capacity begins to be cleared
_RECHOOSE_SECONDS = 300.0  # the nodes for a booked amount, as work comes and goes
_APART_SECONDS = 1.0


class Chore(Enum):
    PLAN = auto()


class CalendarController(Controller[Chore | Opening]):
    """Plans the windows. An opening is enqueued when its capacity may have to be cleared."""

    name = "calendar"

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state, self._cache = state, state.cache
        self._kept: dict[Opening, Commitment[Holder]] = {}
        self._near: dict[Opening, None] = {}
        self._open: set[Opening] = set()
        self._recalled: set[Opening] = set()  # bookings that lend nothing: their own work waits
        self._whole: dict[tuple[tuple[str, str], ...], tuple[int, CapacityByNode]] = {}  # by labels
        changes = state.cache.changes
        changes.config.subscribe(self._plan_again)
        changes.node.subscribe(lambda name, replaced: self._plan_again())
        changes.ledger.subscribe(self._ledger_changed)
        state.backlog.unschedulable.subscribe(self._unschedulable)
        state.backlog.withdrawn.subscribe(lambda owner: self._look_soon(self._recalled))
        self._plan_again()

    def reconcile(self, key: Chore | Opening, now: float) -> Sequence[Write]:
        if key is Chore.PLAN:
            self._plan(now)
        elif kept := self._kept.get(key):
            cleared = clearing.clear(self._state, key, kept, now)
            self.work_queue.enqueue_at(key, cleared.again_at)
            if cleared.is_recalled != (key in self._recalled):
                self._recalled ^= {key}
                self._put(key, replace(kept, lent_until=self._lent_until(key)), anew=True)
        return ()

    def _plan(self, now: float) -> None:
        calendar = self._cache.config.calendar if self._cache.config else ()
        planned: dict[Opening, Commitment[Holder]] = {}
        # Amounts are fitted around whole nodes, and around the amounts that open sooner.
        for window in sorted(calendar, key=lambda each: (bool(each.resources), each.start)):
            planned |= self._commitments(window, planned, now)
        for opening in self._kept.keys() - planned.keys():
            self._put(opening, None)
            self.work_queue.forget(opening)
        self._recalled &= planned.keys()
        self._whole = {w.nodes: self._whole[w.nodes] for w in calendar if w.nodes in self._whole}
        self._near = {each: None for each in planned if now >= each.start - _NEAR_SECONDS}
        was_open, self._open = self._open, {each for each in self._near if now >= each.start}
        for opening, kept in planned.items():
            self._put(opening, kept, anew=opening in self._open and opening not in was_open)
            moments = opening.start - _NEAR_SECONDS, opening.start, opening.end
            self.work_queue.enqueue_at(Chore.PLAN, min(each for each in moments if each > now))
        for opening in self._near:
            self.work_queue.enqueue(opening)

    def _commitments(
        self, window: Window, planned: dict[Opening, Commitment[Holder]], now: float
    ) -> Iterator[tuple[Opening, Commitment[Holder]]]:
        coming = list(islice(window.openings(now), _MOST_OPENINGS))
        horizon = now + self._cache.tuning.reservation_horizon
        del coming[max(sum(each.start <= horizon for each in coming), 1) + 1 :]
        for opening in coming:
            capacities = self._capacities(opening, planned, now)
            requests = window.resources or self._sum_of(opening, capacities)
            holder = Holder(opening, requests, Tier.BEGUN, queues=window.queues, name=window.name)
            # No start is planned past the last that we list of a window that repeats.
            is_last = window.every is not None and opening is coming[-1]
            kept = Commitment(
                holder,
                Purpose.BOOKING if window.queues else Purpose.MAINTENANCE,
                capacities,
                start=opening.start,
                end=SOMETIME if is_last else opening.end,
                lead=window.lead,
                lent_until=self._lent_until(opening),
            )
            yield opening, kept

    def _capacities(
        self, opening: Opening, planned: dict[Opening, Commitment[Holder]], now: float
    ) -> CapacityByNode:
        nodes, window = self._cache.nodes, opening.window
        if window.resources:
            others = [kept.capacities for each, kept in planned.items() if each.overlaps(opening)]
            before = self._kept[opening].capacities if opening in self._kept else {}
            self.work_queue.enqueue_at(
                Chore.PLAN, max(now + _RECHOOSE_SECONDS, opening.start - window.lead)
            )
            return windows.booked_capacities(self._cache, opening, others, before, now)
        epoch, capacities = self._whole.get(window.nodes, (-1, {}))
        if epoch != nodes.epoch:
            # An equal one is kept, so that the commitments are quick to compare.
            found = windows.whole_nodes(nodes, window)
            self._whole[window.nodes] = nodes.epoch, capacities if found == capacities else found
        return self._whole[window.nodes][1]

    def _sum_of(self, opening: Opening, capacities: CapacityByNode) -> Resources:
        old = self._kept.get(opening)
        return (
            old.holder.requests
            if old and old.capacities is capacities
            else total(capacities.values())
        )

    def _lent_until(self, opening: Opening) -> float:
        is_lent = opening.window.queues and opening not in self._recalled
        return math.inf if is_lent else opening.start

    def _put(
        self, opening: Opening, kept: Commitment[Holder] | None, *, anew: bool = False
    ) -> None:
        """Set or remove an opening's commitment. `anew` retries the work that waits for it."""
        if kept is None or anew:
            self._kept.pop(opening, None)
            self._state.commitments.put(opening, None)
        if kept is not None:
            self._kept[opening] = kept
            self._state.commitments.put(opening, kept)

    def _plan_again(self) -> None:
        if self._kept or (self._cache.config and self._cache.config.calendar):
            self.work_queue.enqueue(Chore.PLAN)

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        entry = new or old
        if not (self._near and entry and entry.app and entry.node):
            return
        for opening in self._near:
            kept = self._kept[opening]
            is_own = kept.holder.is_for(entry.app.account.queue)
            if (is_own or new is None) and opening.window.resources and opening in self._open:
                self.work_queue.enqueue(Chore.PLAN)
            elif entry.node in kept.capacities:
                self._look_soon([opening])

    def _unschedulable(self, eq_class: EquivalenceClass) -> None:
        if self._near:
            self._look_soon([e for e in self._near if self._kept[e].holder.is_for(eq_class.queue)])

    def _look_soon(self, openings: Iterable[Opening]) -> None:
        for each in openings:
            self.work_queue.enqueue_at(each, self._cache.now + _APART_SECONDS)
