"""The status controllers: waiting pods' PodScheduled conditions, and events."""

from collections.abc import Hashable, Sequence

import structlog

from reconciler import logs
from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.writes import Event, PatchPod
from reconciler.kube.errors import ApiError, Refused, is_final
from reconciler.kube.kinds import Subject
from reconciler.model import events
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice
from reconciler.state.set_aside import SetAside
from reconciler.state.signals import Table

log = structlog.get_logger()

MAX_QUEUED_EVENTS = 100_000
"""Conditions and events that wait to be written. Further events are dropped, and counted."""
MAX_MESSAGE = 4096
"""Characters in the message of a pod's condition. A longer one is cut."""
_RETRY_SECONDS = 2.0
_REPEAT_SECONDS = 1800.0  # the API server keeps an event for an hour
_EVENT_LIFE_SECONDS = 300.0  # an event that could not be written for this long is dropped


class ConditionController(Controller[str]):
    name, lane = "conditions", Lane.PACED

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state = state
        self._not_before: dict[str, float] = {}
        state.reports.changed.subscribe(self._wait_changed)
        state.reports.cleared.subscribe(self._wait_cleared)
        state.cache.changes.pod.subscribe(self._pod_changed)

    def reconcile(self, key: str, now: float) -> Sequence[PatchPod]:
        write = _condition_write(self._state, key, now)
        return [write] if write else []

    def answered(self, key: str, write: PatchPod, error: ApiError | None, now: float) -> None:
        if error is not None:
            self.work_queue.enqueue_at(key, now + _RETRY_SECONDS)
        for notice in () if error else write.notices:
            self._state.reports.notify(notice, now)

    def _wait_changed(self, uid: str, not_before: float) -> None:
        self._not_before[uid] = not_before
        if not_before:
            self.work_queue.enqueue_at(uid, not_before)
        else:
            self.work_queue.enqueue(uid)

    def _wait_cleared(self, uid: str) -> None:
        del self._not_before[uid]
        self.work_queue.forget(uid)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and new.uid in self._not_before:
            self._wait_changed(new.uid, self._not_before[new.uid])


class EventController(Controller[Event]):
    """Sends events. Warnings have their own, so that they never wait behind routine events."""

    lane = Lane.PACED

    def __init__(self, state: LeaderState, *, warnings: bool) -> None:
        super().__init__()
        self.name, self._state, self._warnings = (
            "warnings" if warnings else "events",
            state,
            warnings,
        )
        state.reports.noticed.subscribe(self._noticed)
        if warnings:
            state.cache.changes.namespace_quota.subscribe(self._check_namespace)
            for name in state.cache.apps.namespace_quotas:
                self._check_namespace(name)

    def reconcile(self, key: Event, now: float) -> Sequence[Event]:
        return [key]

    def answered(self, key: Event, write: Event, error: ApiError | None, now: float) -> None:
        hopeless = isinstance(error, Refused) and error.code != 429
        if error is not None and (hopeless or now >= key.at + _EVENT_LIFE_SECONDS):
            self._state.tally["events dropped"] += 1
        elif error is not None:
            self.work_queue.enqueue_at(key, now + _RETRY_SECONDS)

    def _noticed(self, notice: Notice, now: float) -> None:
        if notice.warning is not self._warnings:
            return
        pod = notice.pod
        if notice.reason == "Scheduled":
            if logs.debugging:
                log.debug(notice.action, pod=f"{pod.namespace}/{pod.name}", note=notice.note)
        elif notice.reason not in ("FailedScheduling", "Scheduling"):
            report = log.warning if notice.warning else log.info
            report(notice.action, pod=f"{pod.namespace}/{pod.name}", note=notice.note)
        if len(self.work_queue) >= MAX_QUEUED_EVENTS:
            self.work_queue.pop(now)
            self._state.tally["events dropped"] += 1
        subject = Subject("v1", "Pod", pod.namespace, pod.name, pod.uid)
        self.work_queue.enqueue(
            Event(subject, notice.reason, notice.action, notice.note, notice.warning, now)
        )

    def _check_namespace(self, name: str) -> None:
        cache = self._state.cache
        if note := "; ".join(cache.apps.namespace_quotas[name].problems):
            log.warning("invalid namespace quota", namespace=name, note=note)
            # Filed in the namespace itself, where its users can see it.
            subject = Subject("v1", "Namespace", name, name, cache.namespace_meta[name]["uid"])
            self.work_queue.enqueue(Event(subject, *events.INVALID_QUOTA, note, True, cache.now))


class SetAsideController(Controller[Hashable]):
    """Sends an event that says why an object is set aside. A key is one of the table's."""

    name, lane = "set aside", Lane.PACED

    def __init__(self, table: Table[Hashable, SetAside]) -> None:
        super().__init__()
        self._table = table
        table.changed.subscribe(lambda key, old, new: self.work_queue.enqueue(key))
        for key in table.keys():  # noqa: SIM118 (a table iterates over its values)
            self.work_queue.enqueue(key)

    def reconcile(self, key: Hashable, now: float) -> Sequence[Event]:
        if (row := self._table.get(key)) is None:
            self.work_queue.forget(key)
            return []
        return [Event(row.subject, *events.SET_ASIDE, row.note, True, now)]

    def answered(self, key: Hashable, write: Event, error: ApiError | None, now: float) -> None:
        is_done = error is None or is_final(error)
        self.work_queue.enqueue_at(key, now + (_REPEAT_SECONDS if is_done else _RETRY_SECONDS))


def _condition_write(state: LeaderState, uid: str, now: float) -> PatchPod | None:
    pod, wait = state.cache.pods.get(uid), state.reports.waits.get(uid)
    if pod is None or wait is None or not pod.pending:
        return None
    allocation = state.allocations.of_pod.get(uid)
    if allocation is not None and allocation.sent is not None:
        return None  # a write would void the Binding that is on its way
    if len(wait.headline) + len(wait.detail) > MAX_MESSAGE:  # it quotes the pod's own text
        wait = wait._replace(headline=wait.headline[:512], detail=wait.detail[: MAX_MESSAGE - 514])
    # Autoscalers ignore a pod that names a node.
    stale_node = pod.nominated is not None and allocation is None
    if wait.shown_by(pod.ours.condition) and not stale_node:
        return None
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": wait.reason,
        "message": wait.message,
    }
    if pod.ours.condition is None:
        condition["lastTransitionTime"] = format_time(now)
    status: Json = {"conditions": [condition]}
    if stale_node:
        status["nominatedNodeName"] = None
    reason = "FailedScheduling" if wait.warning else "Scheduling"
    notice = Notice(pod, reason, wait.reason, wait.message, wait.warning)
    return PatchPod(pod, status=status, notices=() if pod.is_placeholder else (notice,))
