"""The placeholder controller: which gangs are synced, and when."""

from collections import Counter, OrderedDict
from collections.abc import Container, Sequence
from enum import Enum, auto

from reconciler.controllers.base import Controller, Lane, OwnedTable
from reconciler.controllers.outbox import Order, Outbox
from reconciler.controllers.placeholders import extras, securing
from reconciler.controllers.placeholders.advance import advance
from reconciler.controllers.placeholders.gang import Gang, Progress
from reconciler.controllers.placeholders.sync import Peers
from reconciler.controllers.writes import CreatePlaceholder, DeletePlaceholder, Write
from reconciler.kube.errors import ApiError, is_final
from reconciler.model.pod import Pod
from reconciler.model.records import Attempt, Phase
from reconciler.scheduler.placement.levels import labels_of_note
from reconciler.state.allocations import Allocation
from reconciler.state.applications import AppKey, Application
from reconciler.state.backlog import Owner
from reconciler.state.gangs import GangStatus
from reconciler.state.leader import LeaderState
from reconciler.state.ledger import Entry

_PAUSE_PER_POD = 50e-6  # between syncs of a gang of more than _SMALL_GANG pods
_SMALL_GANG = 200
_FIRST = Attempt()
_REMEMBERED_FAILURES = 10_000
_RECHECK_SECONDS, _RECHECK_SECONDS_PER_GANG = 30.0, 0.1


class Chore(Enum):
    RECHECK_CLOCKS = auto()  # what is expected to end, or the nodes, have changed


class PlaceholderController(Controller[Application | Chore]):
    name = "placeholders"

    def __init__(self, state: LeaderState, table: OwnedTable[Application, GangStatus]) -> None:
        super().__init__()
        self._state, self._table = state, table
        self._gangs: dict[Application, Gang] = {}
        self.peers = Peers()
        # As a resourceVersion, since a pod may join its gang only once its workload is seen.
        self._term_began = max((pod.sequence for pod in state.cache.pods.values()), default=0)
        self._labels = labels_of_note(state.cache)
        self._failed_attempts: OrderedDict[AppKey, Attempt] = OrderedDict()
        self._outbox = Outbox("placeholder writes", state.reports, Lane.BULK)
        self._outbox.on_answer, self.senders = self._note_answer, [self._outbox]
        changes, allocations = state.cache.changes, state.allocations
        changes.app.subscribe(lambda app, moved: self._enqueue(app))
        changes.claims.subscribe(self._enqueue)
        changes.node.subscribe(self._node_changed)
        changes.namespace.subscribe(self._namespace_changed)
        changes.config.subscribe(self._enqueue_all)
        changes.autoscaler.subscribe(lambda name: self._enqueue_those_with_unbound_placeholders())
        changes.config.subscribe(self._recheck_clocks)
        changes.ledger.subscribe(self._ledger_changed)
        allocations.granted.subscribe(self._granted)
        allocations.deserted.subscribe(self._unsecure)
        allocations.released.subscribe(self._released)
        allocations.freed.subscribe(lambda allocation: self._enqueue(allocation.app))
        allocations.filled.subscribe(self._filled)
        allocations.refused.subscribe(
            lambda allocation, error: self._placeholders_refused(allocation.app, error)
        )
        state.backlog.outdated.subscribe(self._enqueue)
        state.backlog.reported.subscribe(lambda ask: self._enqueue(ask.app))
        state.refusals.changed.subscribe(lambda uid, old, new: self._enqueue(uid))
        state.reservations.changed.subscribe(lambda owner, old, new: self._enqueue_outgrown())
        state.victim_chosen.subscribe(self._victim_chosen)
        self._enqueue_all()

    def reconcile(self, key: Application | Chore, now: float) -> Sequence[Write]:
        if key is Chore.RECHECK_CLOCKS:
            for each in self.peers.queued:
                self.work_queue.enqueue(each.app)
            self.peers.queued.clear()
            return ()
        state, app = self._state, key
        if not (app.pods or app.placeholders):
            self._close(app)
            return ()
        if (gang := self._gangs.get(app)) is None:
            pods = (*app.pods.values(), *app.placeholders.values())
            progress = Progress(taking_over=any(pod.sequence <= self._term_began for pod in pods))
            attempt = self._failed_attempts.pop(app.key, _FIRST)
            gang = self._gangs[app] = Gang(app, attempt, progress)
        # One that has lost an allocation asks at once, or other work would be given what it needs.
        must_ask = gang.allocated.shrunk and app not in state.backlog.asks
        if now < gang.next_sync and not must_ask:
            self.work_queue.enqueue_at(app, gang.next_sync)
            return ()
        uncounted = self.peers.uncounted(gang)
        sync = advance(state, gang, self.peers, now)
        self._outbox.post(app, sync.writes)
        self._table.set(app, gang.status)
        if uncounted and uncounted - (self.peers.uncounted(gang) or Counter()):
            self._namespace_changed(app.key.namespace)
        self.work_queue.dequeue(app)  # what the sync itself changed, it has seen
        for refusal in filter(None, map(state.refusals.get, app.pods)) if state.refusals else ():
            sync.is_before(refusal.until)
        self.work_queue.enqueue_at(app, sync.recheck)
        size = len(app.pods) + len(app.placeholders) + len(gang.allocations)
        gang.next_sync = now + size * _PAUSE_PER_POD if size > _SMALL_GANG else 0
        return ()

    def _close(self, app: Application) -> None:
        """Forget a gang whose pods are gone, except a failed attempt, so the next backs off."""
        if (gang := self._gangs.get(app)) is None:
            return
        for allocation in list(gang.allocations):
            self._state.allocations.release(allocation)
        self._state.backlog.withdraw(app)
        self._state.commitments.put(gang, None)
        self._outbox.post(app, ())
        self.peers.forget(gang)
        self.work_queue.forget(app)
        del self._gangs[app]
        self._table.set(app, None)
        if gang.attempt.phase is Phase.FAILED:
            self._failed_attempts[app.key] = gang.attempt
            if len(self._failed_attempts) > _REMEMBERED_FAILURES:
                self._failed_attempts.popitem(last=False)

    def _note_answer(self, order: Order, error: ApiError | None) -> None:
        app, write, tally = order.owner, order.write, self._state.tally
        assert isinstance(app, Application)
        if isinstance(write, DeletePlaceholder):
            tally[f"placeholders {write.cause}"] += error is None
        elif isinstance(write, CreatePlaceholder):
            tally["placeholders created"] += error is None
            if error is not None and is_final(error) and order.wanted:
                self._placeholders_refused(app, str(error))

    def _enqueue(self, owner: Owner) -> None:
        app = self._state.cache.apps.of_pod.get(owner) if isinstance(owner, str) else owner
        if app is not None and app.is_gang:
            self.work_queue.enqueue(app)

    def _enqueue_all(self) -> None:
        for app in self._state.cache.apps:
            self._enqueue(app)

    def _enqueue_those_with_unbound_placeholders(self) -> None:
        for gang in self.peers.unallocated_placeholders:
            self.work_queue.enqueue(gang.app)

    def _enqueue_outgrown(self) -> None:
        for gang in self.peers.outgrown:
            self.work_queue.enqueue(gang.app)

    def _recheck_clocks(self) -> None:
        if gangs := len(self.peers.queued):
            pause = max(_RECHECK_SECONDS, gangs * _RECHECK_SECONDS_PER_GANG)
            self.work_queue.enqueue_at(Chore.RECHECK_CLOCKS, self._state.cache.now + pause)

    def _ledger_changed(self, old: Entry | None, new: Entry | None) -> None:
        entry = new or old
        if entry and isinstance(pod := entry.occupant, Pod) and pod.restarts_always:
            self._recheck_clocks()

    def _node_changed(self, name: str, replaced: bool) -> None:
        self._recheck_clocks()
        cache, ledger = self._state.cache, self._state.cache.ledger
        if (labels := labels_of_note(cache)) != self._labels:
            self._labels = labels
            self._enqueue_all()
        for key in ledger.on_node.get(name, ()):
            app = ledger.entries[key].app
            if app is not None and (app.placeholders or key in self._allocations_of(app)):
                self.work_queue.enqueue(app)

    def _allocations_of(self, app: Application) -> Container[object]:
        return self._gangs[app].allocations if app in self._gangs else ()

    def _namespace_changed(self, namespace: str) -> None:
        for gang in self.peers.with_vacancies.get(namespace, ()):
            self.work_queue.enqueue(gang.app)

    def _granted(self, allocation: Allocation) -> None:
        if allocation.group is not None:
            self._gangs[allocation.app].allocated.note_granted(allocation)
            self.work_queue.enqueue(allocation.app)

    def _unsecure(self, allocation: Allocation) -> None:
        if (gang := self._gangs.get(allocation.app)) is not None and gang.allocated.whole:
            gang.allocated.judge(whole=False)
            self._table.set(allocation.app, gang.status)

    def _released(self, allocation: Allocation, cause: str | None) -> None:
        if (gang := self._gangs.get(allocation.app)) is not None and allocation in gang.allocations:
            if cause and allocation.placeholder:
                securing.dismiss(gang, allocation.placeholder, cause)
            if cause == "preempted":
                gang.grant.revoke()
            gang.allocated.note_released(allocation)
            self._unsecure(allocation)
            self.work_queue.enqueue(allocation.app)

    def _filled(self, allocation: Allocation, pod: Pod) -> None:
        if (gang := self._gangs.get(allocation.app)) is not None:
            gang.grant.note_bound([pod.uid])
            if allocation.group is not None:
                gang.allocated.note_filled(allocation, allocation.group)

    def _placeholders_refused(self, app: Application, error: str) -> None:
        if (gang := self._gangs.get(app)) is not None:
            securing.refuse(gang, error)
            self._table.set(app, gang.status)
            self.work_queue.enqueue(app)

    def _victim_chosen(self, app: Application) -> None:
        if (gang := self._gangs.get(app)) is not None:
            extras.note_preempted(gang, self._state.cache.now)
