"""The fair-share controller: keeps past usage up to date, and reviews the order of reservations.

The backlog picks by usage as it is at that moment. Reservations need one order that changes only at
a signal, so they go by the last review, as Slurm's priorities do.
"""

from collections.abc import Iterator, Mapping, Sequence

from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Write
from reconciler.model.pod import Pod
from reconciler.scheduler import order
from reconciler.scheduler.guarantees import cluster_size, is_under_guarantee
from reconciler.state.backlog import Ask
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.queues import QuotaUsage
from reconciler.state.reservations import Reservation, contention_of
from reconciler.state.shares import part_of

_PAUSE_PER_ITEM = 0.001  # a review visits every class, queue and user
_REVIEW = "review"


class FairShareController(Controller[str]):
    name = "fair share"

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._cache, self._backlog = state.cache, state.backlog
        self._shares, self._reservations = state.cache.apps.shares, state.reservations
        self._not_before, self._all_stale = 0.0, False
        self._is_needed = False  # some work has waited whose order a review can change
        changes = state.cache.changes
        changes.ledger.subscribe(self._ledger_changed)
        changes.account_left.subscribe(lambda account: self._outdate_all())
        changes.node.subscribe(lambda name, replaced: self._outdate_all())
        changes.config.subscribe(self._config_changed)
        state.backlog.filed.subscribe(self._filed)
        state.backlog.withdrawn.subscribe(
            lambda owner: self._enqueue() if self._is_needed else None
        )
        self._shares.resume(cluster_size(self._cache.nodes), self._cache.now)
        self._review(self._cache.now)

    def reconcile(self, key: str, now: float) -> Sequence[Write]:
        visited = self._review(now)
        self._not_before = now + visited * _PAUSE_PER_ITEM
        return ()

    def _review(self, now: float) -> int:
        """Set each queue's and user's turn, and return how many items were visited."""
        cache, shares, queues = self._cache, self._shares, self._cache.apps.tree.queues.values()
        if self._all_stale:
            self._all_stale, cluster = False, cluster_size(cache.nodes)
            for share in shares:
                shares.follow(share, cluster, now)
        firsts = [
            min(
                (eq_class.head for eq_class in classes),
                key=lambda ask: (ask.in_vain, order.age(ask)),
            )
            for classes in self._backlog.peers.values()
        ]
        holders = {each.ask: each for each in self._reservations}
        before = sorted({*firsts, *holders}, key=order.position)
        shares.review(now)
        for queue in queues:
            if (own := queue.quota.decayed_usage) and is_under_guarantee(queue):
                own.turn = 0, own.turn[1]
        order.review_fronts(queues, firsts)
        passed = list(_passed(before, holders))
        self._backlog.reorder(contention_of(passed) if passed else None)
        return len(shares) + sum(map(len, self._backlog.peers.values()))

    def _enqueue(self) -> None:
        if self._cache.now >= self._not_before:
            self.work_queue.enqueue(_REVIEW)
        else:
            self.work_queue.enqueue_at(_REVIEW, self._not_before)

    def _filed(self, ask: Ask) -> None:
        if not ask.app.account.queue.is_plain:
            self._is_needed = True
            self._enqueue()

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if not self._shares:
            return
        cluster, now = cluster_size(self._cache.nodes), self._cache.now
        for app in {old and old.app, new and new.app}:
            if app and app.account.decayed_usages:
                for share in app.account.decayed_usages:
                    self._shares.follow(share, cluster, now)
                self._enqueue()
        if new is None and old and old.app and old.app.account.decayed_usages:
            pod = old.occupant
            if isinstance(pod, Pod) and not pod.is_placeholder and (began := pod.ours.bound_at):
                self._shares.note_run(part_of(cluster, old.requests), max(now - began, 1))

    def _config_changed(self) -> None:
        self._not_before = 0
        self._outdate_all()

    def _outdate_all(self) -> None:
        if self._shares:
            self._all_stale = True
            self._enqueue()


def _passed(before: list[Ask], holders: Mapping[Ask, Reservation]) -> Iterator[Reservation]:
    """Yield the reservations that the new order puts behind a rival which they were ahead of.

    Other changes of the order leave every reservation as it is.
    """
    # Of the earlier places of those that are now ahead, the latest: in all, and under each quota.
    latest, latest_under = -1, dict[QuotaUsage, int]()
    for place, ask in sorted(enumerate(before), key=lambda pair: order.position(pair[1])):
        if kept := holders.get(ask):
            rivals = (latest_under.get(quota, -1) for quota in kept.quotas)
            if (latest if kept.is_on_nodes else max(rivals)) > place:
                yield kept
        latest = max(latest, place)
        for quota in ask.app.account.quotas:
            latest_under[quota] = max(latest_under.get(quota, -1), place)
