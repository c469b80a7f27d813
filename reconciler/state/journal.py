"""What has happened, as far as this process has seen: application states, events and history.

It is kept only in memory, is bounded, and nothing is decided from it. Every replica keeps one, but
only the leader counts and times, so that a sum over replicas has each thing once.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator
from enum import Enum, IntEnum, auto
from itertools import chain, islice
from typing import NamedTuple

from msgspec import Struct

from reconciler.model.config.configmaps import Config
from reconciler.model.node import CORDON, Node
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources
from reconciler.model.wait_reasons import APPLICATION_REJECTED
from reconciler.state.app_records import (
    TIMED_OUT,
    ApplicationState,
    AppRecord,
    is_refused,
)
from reconciler.state.applications import AppKey, Application
from reconciler.state.jobs.job import Job
from reconciler.state.replica import Replica

MAX_ENDED = 1000
"""Completed, failed and rejected applications, and deleted jobs, that the API lists. Those whose
pods still exist come back after a restart."""
MAX_SAMPLES = 1440
"""Samples, one a minute, in the API's history of applications and containers."""
MAX_STATES = 16
"""States in an application's `stateLog`. After a restart its times are the pods' own, and an end
that the replica did not see has none."""
MAX_COUNTED_QUEUES = 10_000
"""Queues for which `yunikorn_queue_app_total` is kept. They are the latest."""
DEFAULT_EVENTS = 100_000
MAX_EVENTS = 1_000_000
"""Events that the API keeps, whatever `event.ringBufferCapacity` says."""


class JournalSubject(IntEnum):
    """What an event is about. This and the next two enums have YuniKorn's numbers."""

    APP = 2
    NODE = 3


class Change(IntEnum):
    SET = 1
    ADD = 2
    REMOVE = 3


class Detail(IntEnum):
    NONE = 0
    REQUEST_CANCEL = 100
    APP_ALLOC = 200
    APP_REQUEST = 201
    APP_REJECT = 202
    APP_NEW = 203
    APP_ACCEPTED = 204
    APP_RUNNING = 206
    APP_COMPLETING = 207
    APP_COMPLETED = 208
    APP_FAILED = 210
    NODE_DECOMMISSION = 300
    NODE_SCHEDULABLE = 302
    NODE_ALLOC = 303
    NODE_CAPACITY = 304
    ALLOC_CANCEL = 500


_DETAILS = {
    ApplicationState.NEW: Detail.APP_NEW,
    ApplicationState.ACCEPTED: Detail.APP_ACCEPTED,
    ApplicationState.RUNNING: Detail.APP_RUNNING,
    ApplicationState.COMPLETING: Detail.APP_COMPLETING,
    ApplicationState.COMPLETED: Detail.APP_COMPLETED,
    ApplicationState.FAILED: Detail.APP_FAILED,
    ApplicationState.REJECTED: Detail.APP_REJECT,
}
_ENTERING = {state: (JournalSubject.APP, Change.SET, detail) for state, detail in _DETAILS.items()}


class JournalEntry(Struct, gc=False):
    time: float
    what: tuple[JournalSubject, Change, Detail]
    namespace: str | None  # of the work that it is about
    name: str  # an application's id, or a node's name
    uid: str  # a pod's
    amount: Resources | None


_SUBMITTED = JournalSubject.APP, Change.ADD, Detail.NONE
_ASKED = JournalSubject.APP, Change.ADD, Detail.APP_REQUEST
_WITHDRAWN = JournalSubject.APP, Change.REMOVE, Detail.REQUEST_CANCEL
_BOUND = JournalSubject.APP, Change.ADD, Detail.APP_ALLOC
_RELEASED = JournalSubject.APP, Change.REMOVE, Detail.ALLOC_CANCEL
_ARRIVED = JournalSubject.NODE, Change.ADD, Detail.NODE_ALLOC
_LEFT = JournalSubject.NODE, Change.REMOVE, Detail.NODE_ALLOC


class _Role(Enum):
    ASKING = auto()
    BOUND = auto()


_IS_ASKING, _IS_BOUND = _Role  # a global is quicker to read than an enum's member
_RUNNING = ApplicationState.RUNNING


class Sample(NamedTuple):
    time: float
    applications: int
    containers: int


class Journal:
    def __init__(self, replica: Replica, clock: Callable[[], float]) -> None:
        self.live: dict[AppKey, AppRecord] = {}
        self.ended: OrderedDict[AppKey, AppRecord] = OrderedDict()
        self.departed = deque[Job](maxlen=MAX_ENDED)  # the latest jobs that have no object left
        self.history: deque[Sample] = deque(maxlen=MAX_SAMPLES)
        self.events: deque[JournalEntry] = deque(maxlen=DEFAULT_EVENTS)
        self.next_event = 0  # the id that the next one gets
        self.totals: Counter[str] = Counter()
        self.by_queue: dict[str, Counter[str]] = {}
        self._of_pod: dict[str, AppRecord] = {}
        self._config: Config | None = None
        self._replica, self._clock = replica, clock
        replica.cache.on_pod, replica.cache.on_node = self._pod_changed, self._node_changed
        replica.cache.jobs.removed.subscribe(self._job_removed)

    def __iter__(self) -> Iterator[AppRecord]:
        return chain(self.ended.values(), self.live.values())

    @property
    def first_event(self) -> int:
        return self.next_event - len(self.events)

    def events_from(self, start: int, count: int) -> list[JournalEntry]:
        skipped, left = start - self.first_event, self.next_event - start
        if left <= count:  # a stream reads at the end, which a deque reaches fast only backwards
            return list(islice(reversed(self.events), left))[::-1]
        return list(islice(self.events, skipped, skipped + count))

    def record_of(self, pod: Pod) -> AppRecord:
        """Return the record of a pod that is waiting or bound."""
        return self._of_pod[pod.uid]

    def take_sample(self) -> None:
        records = self.live.values()
        running = sum(record.yunikorn_state is _RUNNING for record in records)
        containers = sum(record.bound + record.placeholders for record in records)
        self.history.append(Sample(self._clock(), running, containers))

    def _pod_changed(self, old: Pod | None, new: Pod | None, app: Application) -> None:
        if old is not None and new is not None and _same_for_us(old, new):
            known = self._of_pod.get(new.uid)
            if known is None or known.app is app:
                return
        before, after = _role(old), _role(new)
        pod = new or old
        assert pod is not None
        left = self._of_pod.get(pod.uid)
        if left is None and after is None and old is not None:
            return  # it had ended already
        now = self._clock()
        if self._replica.cache.config is not self._config:
            self._follow_config()
        record = self.live.get(app.key) or self._open(app, pod)
        if left is not None:
            assert old is not None
            left.count(old, -1)
        if left is not record and (record.admit(pod) or not record.log):
            record.log.clear()
            self._emit(now, _SUBMITTED, app.key.namespace, app.key.id)
            self._enter(record, ApplicationState.NEW, now, record.began)
        if after is None:
            self._of_pod.pop(pod.uid, None)
        else:
            self._of_pod[pod.uid] = record
            record.count(pod, 1)
        if (after is None or pod.deleting) and not (old and old.deleting):
            self._note_end(record, pod, None if old is None else now)
        if before is not after:
            self._note_move(record, pod, before, after, now)
        if not (record.bound and record.log[-1][1] is _RUNNING):
            self._settle(record, now, now if old is not None else _last_change(pod))
        if left is not None and left is not record:
            self._settle(left, now, now)

    def _open(self, app: Application, pod: Pod) -> AppRecord:
        record = self.ended.pop(app.key, None)
        if record is not None and pod.is_placeholder:
            record.app = app  # one that was on its way can outlast all else of its application
        if record is None or record.app is not app:
            record = AppRecord(app, pod, pod.waiting_since)
        elif record.log[-1][0] is None:
            record.log.pop()  # it had not ended: the rest of its pods were still to be listed
        elif record.setback is not None and pod.live:
            record.began = pod.waiting_since
        record.finished = None
        self.live[app.key] = record
        return record

    def _note_end(self, record: AppRecord, pod: Pod, at: float | None) -> None:
        record.note_end(pod, at)
        condition = pod.ours.condition if pod.node is None and pod.terminal else None
        if condition is not None and condition.reason in (APPLICATION_REJECTED, TIMED_OUT):
            self._tally(record, "refused")

    def _note_move(
        self, record: AppRecord, pod: Pod, before: _Role | None, after: _Role | None, now: float
    ) -> None:
        namespace, name, requests = pod.namespace, record.app.key.id, pod.shape.requests
        if after is _IS_ASKING:
            self._emit(now, _ASKED, namespace, name, pod.uid, requests)
        elif pod.node is None:
            self._emit(now, _WITHDRAWN, namespace, name, pod.uid, requests)
        elif after is None:
            self._emit(now, _RELEASED, namespace, name, pod.uid, requests)
            self._emit(now, _LEFT, namespace, pod.node, pod.uid, requests)
            self._tally(record, "released")
        else:
            self._emit(now, _BOUND, namespace, name, pod.uid, requests)
            self._emit(now, _ARRIVED, namespace, pod.node, pod.uid, requests)
            self._tally(record, "allocated")
            self._note_bound(record, pod, now if before else None)

    def _note_bound(self, record: AppRecord, pod: Pod, seen_at: float | None) -> None:
        peak = record.peak
        for name, amount in record.app.usage.items():
            if amount > peak.get(name, 0):
                peak[name] = amount
        if pod.is_placeholder:
            return
        if seen_at is not None and self._replica.leading is not None:
            self._replica.observe("pod wait", seen_at - pod.waiting_since)
            if record.started is None and record.app.is_gang:
                self._replica.observe("gang wait", seen_at - record.began)
        record.started = record.started or seen_at

    def _settle(self, record: AppRecord, now: float, since: float | None) -> None:
        state = record.yunikorn_state
        if state is not record.log[-1][1]:
            self._enter(record, state, now, since)
        if not record.live:
            record.finished = since
            self.ended[record.app.key] = self.live.pop(record.app.key)
            if len(self.ended) > MAX_ENDED:
                self.ended.popitem(last=False)

    def _enter(
        self, record: AppRecord, state: ApplicationState, now: float, since: float | None
    ) -> None:
        record.log.append((since, state))
        del record.log[:-MAX_STATES]
        self._emit(now, _ENTERING[state], record.app.key.namespace, record.app.key.id)
        self._tally(record, state.lower())

    def _tally(self, record: AppRecord, what: str) -> None:
        if self._replica.leading is None:
            return
        self.totals[what] += 1
        path = record.app.account.queue.spec.path
        counts = self.by_queue.get(path)
        if counts is None:
            if len(self.by_queue) >= MAX_COUNTED_QUEUES:
                del self.by_queue[next(iter(self.by_queue))]
            counts = self.by_queue[path] = Counter()
        counts[what] += 1

    def _job_removed(self, job: Job, is_merged: bool) -> None:
        if not is_merged:
            self.departed.append(job)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node is not None
        self._follow_config()
        changes = []
        if old is None:
            changes.append((Change.ADD, Detail.NONE))
        elif new is None:
            changes.append((Change.REMOVE, Detail.NODE_DECOMMISSION))
            self.totals["nodes removed"] += self._replica.leading is not None
        else:
            if old.allocatable != new.allocatable:
                changes.append((Change.SET, Detail.NODE_CAPACITY))
            if (CORDON in old.taints) != (CORDON in new.taints):
                changes.append((Change.SET, Detail.NODE_SCHEDULABLE))
        for change in changes:
            self._emit(
                self._clock(), (JournalSubject.NODE, *change), None, node.name, "", node.allocatable
            )

    def _emit(
        self,
        now: float,
        what: tuple[JournalSubject, Change, Detail],
        namespace: str | None,
        subject: str,
        uid: str = "",
        amount: Resources | None = None,
    ) -> None:
        self.events.append(JournalEntry(now, what, namespace, subject, uid, amount))
        self.next_event += 1

    def _follow_config(self) -> None:
        config = self._replica.cache.config
        if config is not None and config is not self._config:
            self._config, service = config, config.service
            capacity = min(service.event_ring_buffer_capacity or DEFAULT_EVENTS, MAX_EVENTS)
            self.events = deque(
                self.events, 0 if service.event_tracking_enabled is False else capacity
            )


def _role(pod: Pod | None) -> _Role | None:
    if pod is None or pod.terminal:
        return None
    if pod.node is not None:
        return _IS_BOUND
    return None if pod.deleting else _IS_ASKING


def _same_for_us(old: Pod, new: Pod) -> bool:
    """Return whether the journal can ignore this change, as it can most changes of status."""
    return (
        old.node == new.node
        and old.terminal == new.terminal
        and old.deleting == new.deleting
        and old.shape is new.shape
        and old.is_placeholder == new.is_placeholder
        and (new.node is not None or is_refused(old) == is_refused(new))
    )


def _last_change(pod: Pod) -> float | None:
    """Return when a newly seen pod began to wait or was bound, or None if it has ended."""
    if pod.terminal or pod.deleting:
        return None
    return pod.waiting_since if pod.node is None else pod.ours.bound_at
