"""The move controller: asks for moves when they are worth a search, and has them carried out.

A move is a plan to evict like a preemption, and is committed, recorded and carried out as one. A
successor plans again for the work that its predecessor had begun to move jobs for.
"""

import heapq
from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from reconciler.controllers.base import Controller
from reconciler.controllers.preemption.destinations import DestinationController
from reconciler.controllers.preemption.plans import Plans
from reconciler.controllers.writes import Write
from reconciler.model import events
from reconciler.model.config.calendar import Opening
from reconciler.model.pod import Pod
from reconciler.model.resources import describe
from reconciler.scheduler import order, windows
from reconciler.scheduler.decide import Assign, Wait, decide
from reconciler.scheduler.moves import policy
from reconciler.scheduler.moves.outcomes import Hindrance, Move, Relocation
from reconciler.scheduler.moves.plan import (
    Mover,
    plan_for_window,
    reserved_before,
    with_enough_free,
)
from reconciler.scheduler.moves.returning import is_party_to_a_move
from reconciler.scheduler.preemption import explain
from reconciler.scheduler.preemption.policy import earliest, is_daemon
from reconciler.scheduler.timeline import SOMETIME
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, EquivalenceClass, Owner, Tier
from reconciler.state.commitments import AnyCommitment, Commitment, Holder
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry
from reconciler.state.preemptions import MOVED, Preemption
from reconciler.state.reports import Notice
from reconciler.state.reservations import Reservation

_MOST_SEARCHES = 8  # in one round
# So that searches which find nothing cost about 1%.
_PAUSE_PER_POD, _PAUSE_PER_REQUEST = 0.001, 0.001
_BEHIND_GRANTS_SECONDS = 1.0


class Chore(Enum):
    ROUND = auto()  # of searches, as something has changed


class Gathered(NamedTuple):
    """The owner of what a request had reserved, which it keeps until its plan is sure to go on."""

    owner: Owner


class MoveController(Controller[Owner | Opening | Chore]):
    """Searches for moves. It has no key while no running pod has consented, or no work waits."""

    name = "moves"

    def __init__(
        self, state: LeaderState, plans: Plans, destinations: DestinationController
    ) -> None:
        super().__init__()
        self._state, self._cache, self._plans = state, state.cache, plans
        self._destinations, self._consenting = destinations, state.moves.consenting
        # The requests whose turn it is, and the near windows: when each was last searched for.
        self._waiting: dict[Owner | Opening, float] = {}
        self._refused_until: dict[Owner | Opening, float] = {}  # unless something changes
        self._next_round = 0.0
        changes = state.cache.changes
        changes.pod.subscribe(self._pod_changed)
        changes.app.subscribe(self._app_changed)
        changes.config.subscribe(self._find_consenting)
        changes.ledger.subscribe(self._ledger_changed)
        changes.node.subscribe(lambda name, replaced: self._changed())
        changes.protection.subscribe(self._changed)
        state.commitments.changed.subscribe(self._commitment_changed)
        state.reservations.changed.subscribe(self._reservation_judged)
        state.preemptions.changed.subscribe(self._plan_changed)
        state.backlog.unschedulable.subscribe(self._unschedulable)
        state.backlog.withdrawn.subscribe(self._forget)
        plans.refused.subscribe(self._eviction_refused)
        self._find_consenting()
        requeues = (each.requeue for each in state.cache.jobs.records.current.values())
        moves = (each.move for each in requeues if each and each.move)
        state.moves.inherited.update(m.for_pod for m in moves if state.cache.now < m.until)

    def reconcile(self, key: Owner | Opening | Chore, now: float) -> Sequence[Write]:
        if key is Chore.ROUND:
            self._begin_round(now)
        elif isinstance(key, Opening):
            self._clear(key, now)
        elif (ask := self._state.backlog.asks.get(key)) is not None:
            self._move_for(ask, now)
        return ()

    def _begin_round(self, now: float) -> None:
        """Enqueue a search for the first waiting request, and for those searched longest ago."""
        if not self._consenting:
            return
        self._next_round = now + len(self._waiting) * _PAUSE_PER_REQUEST
        asks = list[Ask]()
        for key in self._waiting:
            ask = None if isinstance(key, Opening) else self._state.backlog.asks.get(key)
            if now < (ready := max(self._refused_until.get(key, 0), earliest(ask) if ask else 0)):
                self._enqueue_round(ready)
            elif isinstance(key, Opening):
                self.work_queue.enqueue(key)
            elif ask and self._waits_for_nodes(ask):
                asks.append(ask)
        asks = with_enough_free(self._state, asks)
        rest = heapq.nsmallest(_MOST_SEARCHES - 1, asks[1:], lambda a: self._waiting[a.owner])
        for ask in sorted((*asks[:1], *rest), key=order.position):
            # Only a holder is known to go before the work that could use what has just come free.
            if self._state.reservations.get(ask.owner):
                self.work_queue.enqueue(ask.owner)
            else:
                self.work_queue.enqueue_at(ask.owner, now + _BEHIND_GRANTS_SECONDS)
        if len(asks) > _MOST_SEARCHES:
            self._enqueue_round(now + 2 * _BEHIND_GRANTS_SECONDS)

    def _waits_for_nodes(self, ask: Ask) -> bool:
        eq_class = ask.eq_class
        is_refused = eq_class is not None and eq_class.head is ask and not eq_class.quotas
        return is_refused and not (ask.destinations or self._state.preemptions.get(ask.owner))

    def _move_for(self, ask: Ask, now: float) -> None:
        state, owner, current = self._state, ask.owner, self._state.preemptions.get(ask.owner)
        retry_at = now + self._cache.tuning.preemption_retry_seconds
        if ask.destinations or (current and current.reason != MOVED):
            return
        if current and self._plans.is_still_valid(ask, current, now):
            if not all(map(self._runs, (uid for each in current.victims for uid in each))):
                state.commitments.put(Gathered(owner), None)
            self.work_queue.enqueue_at(owner, retry_at)
            return
        if not (ask.eq_class and ask.eq_class.unschedulable):
            self.work_queue.enqueue_at(owner, now + _BEHIND_GRANTS_SECONDS)
            return
        if not (resuming := is_party_to_a_move(state, ask)) and self._would_overtake(ask, now):
            self.work_queue.enqueue_at(owner, now + _BEHIND_GRANTS_SECONDS)
            return
        if resuming:
            state.moves.inherited.difference_update(ask.app.pods if ask.is_gang else [owner])
        if current:
            self._plans.call_off(current)
            self._destinations.commit_all(now)
        decision = decide(state, ask, now, move=Mover(self._plans.candidates(now), resuming))
        if isinstance(decision, Move):
            self._apply(decision, now)
            self.work_queue.enqueue_at(owner, retry_at)
        elif isinstance(decision, Wait) and decision.no_move:
            is_costly = decision.no_move.hindrance is Hindrance.NO_PLAN
            self._note_refusal(owner, decision.no_move.stands_until, now, is_costly=is_costly)
            if resuming:
                self._plans.end(owner)
        else:  # it fits, and is about to be tried
            self.work_queue.enqueue_at(owner, now + _BEHIND_GRANTS_SECONDS)

    def _would_overtake(self, ask: Ask, now: float) -> bool:
        """Return whether work ahead of the request is yet to be offered what is free."""
        state, first = self._state, order.next_to_try(self._state)
        if first is not None and order.reserves_before(first.head, ask):
            return True
        ahead = (each.ask for each in reserved_before(state, ask))
        return any(isinstance(decide(state, each, now), Assign) for each in ahead)

    def _apply(self, move: Move, now: float) -> None:
        state, ask, current = self._state, move.ask, self._state.reservations.get(move.ask.owner)
        if move.relocations and current and ask.tier >= Tier.RESERVED:
            # A dry run may yet be refused, which must not cost it the nodes that it has reserved.
            others = {n: each for n, each in current.capacities.items() if n not in move.capacities}
            holder = Holder(ask.owner, ask.requests, Tier.RESERVED)
            kept = Commitment(holder, capacities=others, start=current.start, end=SOMETIME)
            state.commitments.put(Gathered(ask.owner), kept if others else None)
        name, queue = partial(explain.name_of, self._cache, ask), ask.app.account.queue.path
        self._begin(move.relocations, lambda reader: f"for {name(reader)} in queue {queue}", move)
        if pods := [pod for each in move.relocations for pod in each.group.pods]:
            names = explain.names_of(pods, ask.lead.namespace)
            note = f"Moving {len(pods)} pod(s) to other nodes, to get {describe(ask.requests)}"
            state.reports.notify(Notice(ask.lead, *events.MOVING, f"{note}: {names}"), now)

    def _clear(self, opening: Opening, now: float) -> None:
        kept = next((kept for each, kept in windows.openings(self._state) if each == opening), None)
        if kept is None:
            return
        self._waiting.setdefault(opening, now)
        if not self._consenting:
            return
        found = plan_for_window(self._plans.candidates(now), kept, now)
        self._note_refusal(opening, found.stands_until, now, is_costly=True)
        if found.relocations:
            cause = f"for the window {opening.window.name} of the calendar"
            self._begin(found.relocations, lambda reader: cause, None)

    def _begin(
        self, relocations: list[Relocation], cause: Callable[[str], str], move: Move | None
    ) -> None:
        now = self._cache.now
        records = self._destinations.plan(relocations, move.ask.lead.uid if move else "", now)
        self._plans.begin([each.group for each in relocations], cause, now, move, records)
        self._destinations.commit_all(now)

    def _note_refusal(
        self, key: Owner | Opening, until: float, now: float, *, is_costly: bool
    ) -> None:
        if key in self._waiting:
            self._waiting[key], self._refused_until[key] = now, until
        pause = len(self._cache.ledger.entries) * _PAUSE_PER_POD * (1 if is_costly else 0.1)
        self._next_round = max(self._next_round, now) + pause
        self._enqueue_round(until)

    def _runs(self, uid: str) -> bool:
        return (pod := self._cache.pods.get(uid)) is not None and pod.live

    def _enqueue_round(self, when: float) -> None:
        if not (self._waiting and self._consenting):
            return
        if (when := max(when, self._next_round)) <= self._cache.now:
            self.work_queue.enqueue(Chore.ROUND)  # before what has come free is granted
        else:
            self.work_queue.enqueue_at(Chore.ROUND, when)

    def _changed(self) -> None:
        if self._waiting:
            self._refused_until.clear()
            self._enqueue_round(0)

    def _near_from(self, opening: Opening) -> float:
        """Return the earliest time at which a pod may be moved out of the window's way."""
        queues = self._cache.apps.tree.queues.values()
        return (
            opening.start - policy.SOON_SECONDS - max(q.spec.properties.max_grace for q in queues)
        )

    def _forget(self, key: Owner | Opening) -> None:
        if self._waiting.pop(key, None) is not None:
            self._refused_until.pop(key, None)
            self.work_queue.forget(key)

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        if old is not None:
            self._changed()
            plans = self._state.preemptions if new is None or new.terminating else ()
            for owner in (each.ask.owner for each in plans if each.reason == MOVED and each.ask):
                if self._state.commitments.get(Gathered(owner)):
                    self.work_queue.enqueue(owner)

    def _commitment_changed(
        self, owner: Hashable, old: AnyCommitment | None, new: AnyCommitment | None
    ) -> None:
        if isinstance(owner, Opening) and new is None:
            self._forget(owner)
        elif isinstance(owner, Opening) and old is None:
            self.work_queue.enqueue_at(owner, self._near_from(owner))
        if old is not None and (new is None or new.capacities != old.capacities):
            self._changed()

    def _reservation_judged(
        self, owner: Owner, old: Reservation | None, new: Reservation | None
    ) -> None:
        """Note a request that jobs may be moved for.

        That is one that reserves, rests from reserving, or waits for what never ends.
        """
        if owner in self._waiting or (ask := self._state.backlog.asks.get(owner)) is None:
            return
        if (old or new or ask.in_vain or ask.lead.ours.reserved) and not is_daemon(ask):
            self._waiting[owner] = 0
            self._enqueue_round(earliest(ask))

    def _plan_changed(self, owner: Owner, old: Preemption | None, new: Preemption | None) -> None:
        if new is None:
            self._state.commitments.put(Gathered(owner), None)

    def _unschedulable(self, eq_class: EquivalenceClass) -> None:
        ask = eq_class.head
        if is_party_to_a_move(self._state, ask):
            self.work_queue.enqueue(ask.owner)
        elif (
            self._consenting and ask.owner in self._waiting and ask.owner not in self._refused_until
        ):
            self._enqueue_round(earliest(ask))

    def _eviction_refused(self, plan: Preemption, guarded: Pod | None, now: float) -> None:
        if plan.reason == MOVED and plan.ask:
            self.work_queue.enqueue(plan.ask.owner)
        self._changed()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and policy.consents(self._cache, new):
            if new.uid not in self._consenting:
                self._consenting[new.uid] = None
                self._changed()
        elif old is not None and self._consenting:
            self._consenting.pop(old.uid, None)

    def _app_changed(self, app: Application, moved: bool) -> None:
        for pod in app.pods.values() if moved else ():
            self._pod_changed(pod, pod)

    def _find_consenting(self) -> None:
        cache = self._cache
        self._consenting.clear()
        ours = (pod for pod in cache.pods.values() if pod.work and policy.consents(cache, pod))
        self._consenting.update((pod.uid, None) for pod in ours)
        self._changed()
