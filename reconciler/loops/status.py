"""The status loop: conditions and events, at a capped rate and behind binds."""

import asyncio
import time

import anyio
import structlog

from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.events import EventWriter, Subject
from reconciler.loops.running import Wakeup, serve
from reconciler.loops.writes import patch_pod
from reconciler.policy.status import condition_write
from reconciler.state.board import Board
from reconciler.state.reports import Notice

log = structlog.get_logger()

_WORKERS = 8  # for conditions, and as many for events
# How long a write waits for binds. Also the least that it waits for its turn, because writes in
# runs cost less CPU than as many evenly spaced.
_PAUSE_SECONDS = 0.05
_RETRY_SECONDS = 2.0
_EVENT_LIFE_SECONDS = 300.0  # an event that could not be written for this long is dropped


class StatusWriter:
    def __init__(self, board: Board, api: Api, events: EventWriter, per_second: float) -> None:
        self._board, self._api, self._events = board, api, events
        self._interval = 1 / per_second
        self._next_turn = 0.0
        self._turnstile = asyncio.Lock()
        self._wakeup = Wakeup()
        board.reports.on_notice = self._note

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                for _ in range(_WORKERS):
                    tasks.start_soon(self._write_events)
                tasks.start_soon(serve, self._board.faulty_namespaces, self._warn_namespace, 1)
                await serve(self._board.reports.conditions, self._write_condition, _WORKERS)
        finally:
            self._board.reports.on_notice = lambda notice, displaced: None

    def _note(self, notice: Notice, displaced: bool) -> None:
        self._board.tally["events dropped"] += displaced
        if notice.reason not in ("FailedScheduling", "Scheduling"):
            pod = f"{notice.pod.namespace}/{notice.pod.name}"
            routine = log.debug if notice.reason == "Scheduled" else log.info
            report = log.warning if notice.warning else routine
            report(notice.action, pod=pod, note=notice.note)
        self._wakeup.ring()

    async def _write_condition(self, uid: str) -> None:
        board = self._board
        if condition_write(board, uid, time.time()) is None:
            return
        await self._take_turn()
        if (write := condition_write(board, uid, time.time())) is None:
            return
        try:
            await patch_pod(self._api, write)
        except ApiError as error:
            if not (isinstance(error, Refused) and error.code in (404, 409)):
                log.warning("condition not written", pod=write.pod.name, error=str(error))
            board.reports.conditions.mark_at(uid, time.time() + _RETRY_SECONDS)
        else:
            for notice in write.notices:
                board.reports.notify(notice, time.time())

    async def _warn_namespace(self, name: str) -> None:
        cache = self._board.cache
        quota = cache.apps.namespace_quotas.get(name)
        if quota is None or not quota.problems:
            return
        note = "; ".join(quota.problems)
        log.warning("invalid namespace quota", namespace=name, note=note)
        # Filed in the namespace itself, where its users can see it.
        subject = Subject("v1", "Namespace", name, name, cache.namespace_meta[name]["uid"])
        try:
            await self._events.write(
                subject,
                warning=True,
                reason="InvalidQuota",
                action="Reload",
                note=note,
                at=time.time(),
            )
        except ApiError as error:
            log.warning("event not written", namespace=name, error=str(error))

    async def _write_events(self) -> None:
        reports = self._board.reports
        while True:
            while not (reports.warnings or reports.notices):
                await self._wakeup.wait()
            await self._take_turn()
            if queue := reports.warnings or reports.notices:
                notice, at = queue.popleft()
                if not await self._write_event(notice, at):
                    queue.append((notice, at))
                    await anyio.sleep(_RETRY_SECONDS)

    async def _write_event(self, notice: Notice, at: float) -> bool:
        """Returns False if it is worth trying again."""
        pod = notice.pod
        try:
            await self._events.write(
                Subject("v1", "Pod", pod.namespace, pod.name, pod.uid),
                warning=notice.warning,
                reason=notice.reason,
                action=notice.action,
                note=notice.note,
                at=at,
            )
        except ApiError as error:
            hopeless = isinstance(error, Refused) and error.code != 429
            if not hopeless and time.time() < at + _EVENT_LIFE_SECONDS:
                return False
            self._board.tally["events dropped"] += 1
            log.warning("event not written", pod=pod.name, error=str(error))
        return True

    async def _take_turn(self) -> None:
        async with self._turnstile:
            now = time.monotonic()
            turn = self._next_turn = max(self._next_turn + self._interval, now - 2 * _PAUSE_SECONDS)
            if turn > now or self._board.to_bind or self._board.gang_writes.due:
                await anyio.sleep(max(turn - now, _PAUSE_SECONDS))
