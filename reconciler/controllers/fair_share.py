"""The fair-share controller: keeps past usage up to date, and reviews whose turn it is to reserve.

The backlog picks by usage as it is at that moment. Reservations need one order that changes only
when they are told, so they go by the last review, as Slurm's priorities do.
"""

import math
from collections.abc import Sequence
from itertools import groupby

from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Write
from reconciler.model.pod import Pod
from reconciler.scheduler.order import cluster_size, is_under_guarantee
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.queues import Account, Queue
from reconciler.state.ranking import SortKey
from reconciler.state.shares import part_of

_PAUSE_PER_ITEM = 0.001  # a review visits every line, queue and user
_REVIEW = "review"


class FairShareController(Controller[str]):
    name = "fair share"

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._cache, self._backlog = state.cache, state.backlog
        self._shares, self._reservations = state.cache.apps.shares, state.reservations
        self._not_before, self._all_stale = 0.0, False
        changes = state.cache.changes
        changes.ledger.subscribe(self._ledger_changed)
        changes.app.subscribe(self._app_changed)
        changes.node.subscribe(lambda name, replaced: self._outdate_all())
        changes.config.subscribe(self._config_changed)
        state.backlog.filed.subscribe(self._filed)
        state.backlog.withdrawn.subscribe(lambda owner: self._mark() if self._shares else None)
        self._shares.resume(cluster_size(self._cache.nodes), self._cache.now)
        self._review(self._cache.now)

    def reconcile(self, key: str, now: float) -> Sequence[Write]:
        visited = self._review(now)
        self._not_before = now + visited * _PAUSE_PER_ITEM
        return ()

    def _review(self, now: float) -> int:
        cache, shares = self._cache, self._shares
        if not shares:
            return 0
        if self._all_stale:
            self._all_stale, cluster = False, cluster_size(cache.nodes)
            for standing in shares:
                shares.follow(standing, cluster, now)
        oldest: dict[Account, float] = {}
        lines = list(self._backlog.lines())
        for line in lines:
            if (account := line.head.app.account).standings:
                oldest[account] = min(line.head.lead.created, oldest.get(account, math.inf))
        before = {account: account.turn for account in oldest}
        moved = self._note_ages(oldest)
        shares.review(now)
        for queue in cache.apps.tree.queues.values():
            if (own := queue.meter.standing) and is_under_guarantee(queue):
                own.turn = 0, own.turn[1]
        for queue in cache.apps.tree.queues.values():
            for account in queue.accounts.values():
                account.note_turn()
        order = sorted(oldest, key=lambda account: account.turn)
        moved |= self._has_a_holder_been_passed(order, before)
        self._backlog.reorder(order[0].turn if order else None, moved)
        return len(shares) + len(lines)

    def _has_a_holder_been_passed(
        self, order: list[Account], before: dict[Account, SortKey]
    ) -> bool:
        """Other changes of the order leave every reservation as it is."""
        holders = {each.ask.app.account for each in self._reservations}
        latest: SortKey = ()  # of the earlier turns of those that are now ahead
        for _, equals in groupby(order, key=lambda account: account.turn):
            earlier = {account: before[account] for account in equals}
            if any(latest >= earlier[each] for each in earlier.keys() & holders):
                return True
            latest = max(latest, *earlier.values())
        return False

    def _note_ages(self, oldest: dict[Account, float]) -> bool:
        """Returns whether any has changed."""
        ages: dict[Queue, float] = {}
        for account, created in oldest.items():
            for queue in account.queue.lineage():
                if queue.begins_fair_share:
                    ages[queue] = min(created, ages.get(queue, math.inf))
        changed = any(queue.oldest_waiting != age for queue, age in ages.items())
        for queue in self._cache.apps.tree.queues.values():
            queue.oldest_waiting = ages.get(queue, math.inf)
        return changed

    def _mark(self) -> None:
        if self._cache.now >= self._not_before:
            self.due.mark(_REVIEW)
        else:
            self.due.mark_at(_REVIEW, self._not_before)

    def _filed(self, ask: Ask) -> None:
        if ask.app.account.standings:
            self._mark()

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if not self._shares:
            return
        cluster, now = cluster_size(self._cache.nodes), self._cache.now
        for app in {old and old.app, new and new.app}:
            if app and app.account.standings:
                for standing in app.account.standings:
                    self._shares.follow(standing, cluster, now)
                self._mark()
        if new is None and old and old.app and old.app.account.standings:
            pod = old.occupant
            if isinstance(pod, Pod) and not pod.is_placeholder and (began := pod.ours.bound_at):
                self._shares.note_run(part_of(cluster, old.requests), max(now - began, 1))

    def _app_changed(self, app: Application, moved: bool) -> None:
        if moved and app.usage:  # it has left some meters, which are not known here
            self._outdate_all()

    def _config_changed(self) -> None:
        self._not_before = 0
        self._outdate_all()

    def _outdate_all(self) -> None:
        if self._shares:
            self._all_stale = True
            self._mark()
