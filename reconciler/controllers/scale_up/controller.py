"""The scale-up controller: when the waiting work is reviewed, and what follows from that.

Until an autoscaler is found it follows no change, and only deletes what an earlier leader has left.
"""

from collections.abc import Sequence
from enum import Enum, auto
from functools import partial
from statistics import median_low

import structlog

from reconciler.controllers.base import Controller, OwnedTable
from reconciler.controllers.scale_up import tries as clock
from reconciler.controllers.scale_up.keeper import ScaleUpKeeper
from reconciler.controllers.scale_up.review import MOST_ASKS, Books, ScaleUpReview, request_of
from reconciler.controllers.scale_up.showing import Showcase
from reconciler.controllers.writes import Write
from reconciler.kube.kinds import POD_TEMPLATES, PROVISIONING_REQUESTS
from reconciler.model.pod import Pod
from reconciler.model.scale_up import ScaleUps
from reconciler.model.shape import Shape
from reconciler.scheduler.placement.levels import levels
from reconciler.scheduler.scale_up.pins import places_of
from reconciler.scheduler.scale_up.stand_ins import HOSTNAME, ZONE
from reconciler.scheduler.scale_up.words import reworded, sentence
from reconciler.state.allocations import Allocation
from reconciler.state.autoscaler import Name, ScaleUp
from reconciler.state.backlog import Owner
from reconciler.state.leader import LeaderState

log = structlog.get_logger()

_FIRST_BOOT_SECONDS, _BOOTS_KEPT = 180, 9
_MOST_PLACES = 256
_MOST_LABELS, _MOST_VALUES = 12, 16  # of a place, and of a label that is kept as gangs select on it
_PAUSE_SECONDS, _PAUSE_PER_CLASS, _PAUSE_PER_ROW = 0.1, 0.0005, 0.02
_REFILING_SECONDS = 15.0  # after a change of leader or config, a gang asks again within this
_WITHDRAWAL_SECONDS = 5.0  # the longest that Bindings wait for a request's objects to go
_REFUSED_SECONDS = 300.0


class Chore(Enum):
    REVIEW = auto()


class ScaleUpController(Controller[Chore]):
    name = "scale-up"

    def __init__(
        self, state: LeaderState, table: OwnedTable[Owner, ScaleUp], keeper: ScaleUpKeeper
    ) -> None:
        super().__init__()
        self._state, self._table, self._keeper = state, table, keeper
        self._autoscaler, self._showcase = state.cache.autoscaler, Showcase(state.cache)
        self.senders = [self._showcase, keeper]
        keeper.begin_term()
        stored = keeper.stored
        self._books = Books(dict(stored.tries), stored.places, stored.unanswered_until)
        self._boots = stored.boots
        self._judged: dict[Owner, str] = {}
        self._shut_out: set[Shape] = set()
        self._last_seen = dict.fromkeys(stored.tries, state.cache.now)
        self._withdrawn: dict[Owner, tuple[str, float]] = {}  # with its lead, and its `since`
        self._used: set[str] = set()  # new nodes, by the requests just withdrawn
        self._not_before, self._is_following = 0.0, False
        self._showcase.refused.subscribe(self._refused)
        state.cache.changes.autoscaler.subscribe(self._autoscaler_changed)
        if self._autoscaler.name or self._autoscaler.shown:
            self._autoscaler_changed(None)

    def reconcile(self, key: Chore, now: float) -> Sequence[Write]:
        state, books = self._state, self._books
        if not self._autoscaler.name:
            self._showcase.show({}, ())
            return ()
        self._autoscaler.boot_seconds = median_low(self._boots or [_FIRST_BOOT_SECONDS])
        self._remember_places()
        review = ScaleUpReview(state, books, now)
        review.run()
        self._judged, self._shut_out = review.judged, review.shut_out
        self._showcase.show(review.wanted, self._tidy(now))
        for owner in {*self._table.keys(), *review.rows}:
            self._publish(owner, review.rows.get(owner))
        self._let_bind(now)
        self._keeper.keep(
            ScaleUps(
                tries=dict(books.tries),
                places=books.places,
                boots=self._boots,
                unanswered_until=books.unanswered_until,
            )
        )
        classes = sum(state.backlog.classes_in.values())
        pause = _PAUSE_SECONDS + classes * _PAUSE_PER_CLASS + len(review.judged) * _PAUSE_PER_ROW
        self._not_before = now + pause
        self.work_queue.enqueue_at(key, max(review.again_at, self._not_before))
        return ()

    def _autoscaler_changed(self, name: Name | None) -> None:
        state = self._state
        if self._autoscaler.name and not self._is_following:
            self._is_following = True
            state.reports.reword_with(partial(reworded, state))
            state.backlog.unschedulable.subscribe(lambda eq_class: self._enqueue())
            state.backlog.reported.subscribe(lambda ask: self._enqueue())
            state.backlog.withdrawn.subscribe(self._ask_withdrawn)
            state.reports.changed.subscribe(lambda uid, not_before: self._enqueue())
            state.commitments.changed.subscribe(lambda owner, old, new: self._enqueue())
            state.allocations.granted.subscribe(self._granted)
            state.cache.changes.node.subscribe(lambda name, replaced: self._enqueue())
            state.cache.changes.ledger.subscribe(lambda old, new: self._enqueue_if_asking())
            state.cache.changes.pod.subscribe(lambda old, new: self._enqueue_if_asking())
        if name is not None and name not in self._autoscaler.shown:
            self._let_bind(state.cache.now)
        self._enqueue()

    def _enqueue(self) -> None:
        self.work_queue.enqueue_at(Chore.REVIEW, self._not_before)

    def _enqueue_if_asking(self) -> None:
        if self._table or self._autoscaler.shown or self._books.tries:
            self._enqueue()

    def _publish(self, owner: Owner, row: ScaleUp | None) -> None:
        if (old := self._table.get(owner)) == row:
            return
        self._table.set(owner, row)
        if not (old and row and (sentence(old), old.themselves) == (sentence(row), row.themselves)):
            self._state.reports.report_again([owner] if isinstance(owner, str) else owner.pods)

    def _tidy(self, now: float) -> set[str]:
        """Drop the records of work that waits no more. Returns the requests that may come back."""
        records, judged, spared = self._books.tries, set(self._judged.values()), set()
        self._last_seen = {u: now if u in judged else self._last_seen.get(u, 0) for u in records}
        for uid, tries in list(records.items()):
            pod, deadline = (
                self._state.cache.pods.get(uid),
                self._last_seen[uid] + _REFILING_SECONDS,
            )
            if tries.since and uid in judged:
                continue
            if tries.since and pod and pod.live and now < deadline:
                spared.add(request_of(uid))
                self.work_queue.enqueue_at(Chore.REVIEW, deadline)
            elif tries.failures and pod and (pod.pending or uid in judged):
                records[uid] = clock.withdrawn(tries)
            else:
                del records[uid]
        for uid in [uid for uid in records if uid not in judged][MOST_ASKS:]:
            del records[uid]
        return spared

    def _remember_places(self) -> None:
        """Remember the nodes' labels: a node group that shrinks to nothing leaves no trace."""
        cache, books = self._state.cache, self._books
        pinned = (label for each in books.tries.values() for pins in each.pins for label in pins)
        known = (label for each in books.places for label in each)
        labels = {ZONE, cache.tuning.model_label, *levels(cache), *pinned, *known}
        for label in sorted(self._selected_labels() - labels):
            if len(labels) < _MOST_LABELS and len(places_of(cache.nodes, (label,))) <= _MOST_VALUES:
                labels.add(label)
        labels.discard(HOSTNAME)
        present = places_of(cache.nodes, tuple(sorted(labels)))[:_MOST_PLACES]
        if new := [each for each in present if each not in books.places]:
            # One that has only gained a label is not gone.
            gone = [p for p in books.places if not any(p.items() <= e.items() for e in present)]
            kept = [each for each in books.places if each in present]
            books.places = [*gone, *kept, *new][-_MOST_PLACES:]

    def _selected_labels(self) -> set[str]:
        """Return the node labels by which gangs that ask choose, such as a pool's name."""
        asks = filter(None, map(self._state.backlog.asks.get, self._judged))
        rules = {shape.node_rules for ask in asks for shape in ask.shapes}
        terms = (term for each in rules for term in (each.selector, *(each.required or ())))
        return {r.key for term in terms for r in term if self._state.cache.nodes.any_has(r.key)}

    def _ask_withdrawn(self, owner: Owner) -> None:
        """Withdraw an ask's request for nodes, and have its Bindings wait until that is gone.

        If it was given capacity, an autoscaler would otherwise buy for its placeholders.
        """
        uid = self._judged.pop(owner, "")
        if (tries := self._books.tries.get(uid)) and tries.since:
            self._books.tries[uid] = clock.withdrawn(tries)
            self._withdrawn[owner] = uid, tries.since
            self._state.withdrawing[owner] = self._state.cache.now + _WITHDRAWAL_SECONDS
            self._let_bind(self._state.cache.now, forget=False)
            self.work_queue.enqueue(Chore.REVIEW)
        self._enqueue()

    def _let_bind(self, now: float, *, forget: bool = True) -> None:
        withdrawing = self._state.withdrawing
        shown = {each.request for each in self._autoscaler.shown.values()} if withdrawing else ()
        for owner, (uid, _) in list(self._withdrawn.items()):
            if request_of(uid) not in shown or now >= withdrawing.get(owner, 0):
                withdrawing.pop(owner, None)
                if forget:
                    del self._withdrawn[owner]
        if not self._withdrawn:
            self._used.clear()

    def _granted(self, allocation: Allocation) -> None:
        owner = allocation.member if allocation.member in self._withdrawn else allocation.app
        node, tally = self._state.cache.nodes.get(allocation.node), self._state.tally
        if node and isinstance(pod := allocation.occupant, Pod) and pod.shape in self._shut_out:
            allocation.protected = node.created > pod.created
        if not (owner and node and (found := self._withdrawn.get(owner))):
            return
        uid, since = found
        if (node.created, node.seen) > (since // 1, since) and node.name not in self._used:
            tally["scale-up nodes used"] += 1
            if uid not in self._used:
                tally["scale-ups met"] += 1
                self._boots = [*self._boots, round(allocation.granted - since)][-_BOOTS_KEPT:]
            self._used |= {node.name, uid}

    def _refused(self, request: str | None, kind: str, cause: str) -> None:
        """Bar only that request, since a limit on pods' sizes may well admit the others."""
        log.warning("cannot ask for nodes", kind=kind, cause=cause)
        now, books = self._state.cache.now, self._books
        is_atomic = kind in (POD_TEMPLATES.name, PROVISIONING_REQUESTS.name)
        books.barred = {each: until for each, until in books.barred.items() if now < until}
        until = books.barred[request, is_atomic] = round(now + _REFUSED_SECONDS)
        self._enqueue()
        self.work_queue.enqueue_at(Chore.REVIEW, until)
