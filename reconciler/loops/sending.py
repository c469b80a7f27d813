"""One controller's loop: each key is reconciled, and its writes are sent and answered."""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import anyio
import anyio.to_thread

from reconciler.clock import CLOCK
from reconciler.controllers.base import Controller
from reconciler.controllers.writes import Computation, Event, Write, request_of
from reconciler.engine.engine import Engine
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.events import EventWriter
from reconciler.loops.running import serve

# How long a paced write waits for binds. Also the least that it waits for its turn, because writes
# in runs cost less CPU than as many evenly spaced.
_PAUSE_SECONDS = 0.05
_OUTAGE_SECONDS = 2.0
_TIMED = {"scheduling": ("tries", "try"), "preemption": ("victim searches", "preemption")}


class Pacer:
    """Keeps writes to a rate, and behind those of busier loops."""

    def __init__(self, per_second: float, is_busy: Callable[[], bool]) -> None:
        self._interval, self._is_busy = 1 / per_second, is_busy
        self._next_turn = 0.0
        self._turnstile = asyncio.Lock()

    async def take_turn(self) -> None:
        async with self._turnstile:
            now = time.monotonic()
            turn = self._next_turn = max(self._next_turn + self._interval, now - 2 * _PAUSE_SECONDS)
            if turn > now or self._is_busy():
                await anyio.sleep(max(turn - now, _PAUSE_SECONDS))


@dataclass(frozen=True)
class Loop:
    engine: Engine
    controller: Controller[Any]
    api: Api
    workers: int = 1
    events: EventWriter | None = None
    pacer: Pacer | None = None

    async def run(self) -> None:
        name, observe = self.controller.name, self.engine.replica.observe
        handle = self._handle_timed if name in _TIMED else self._handle
        timed = name == "scheduling"
        await serve(
            self.controller, handle, self.workers, lambda s: observe(name, s) if timed else None
        )

    async def _handle_timed(self, key: Hashable) -> bool:
        replica, (count, timing) = self.engine.replica, _TIMED[self.controller.name]
        before, began = replica.tally[count], time.monotonic()
        wrote = await self._handle(key)
        if replica.tally[count] != before:
            replica.observe(timing, time.monotonic() - began)
        return wrote

    async def _handle(self, key: Hashable) -> bool:
        """Reconcile a key and send its writes, and return whether there were any."""
        engine, controller = self.engine, self.controller
        writes = engine.reconcile(controller, key, CLOCK.now())
        if writes and self.pacer is not None:
            await self.pacer.take_turn()
            writes = engine.reconcile(controller, key, CLOCK.now())
        for write in writes:
            try:
                await self._send(write)
            except ApiError as error:
                engine.answered(controller, key, write, error, CLOCK.now())
                if self.pacer is not None and not isinstance(error, Refused):
                    await anyio.sleep(_OUTAGE_SECONDS)
            except Exception as fault:
                engine.set_aside(controller, key, fault, CLOCK.now())
            else:
                engine.answered(controller, key, write, None, CLOCK.now())
        return bool(writes)

    async def _send(self, write: Write) -> None:
        if isinstance(write, Computation):
            await anyio.to_thread.run_sync(write.run, abandon_on_cancel=True)
        elif isinstance(write, Event):
            assert self.events is not None
            await self.events.write(
                write.subject,
                warning=write.warning,
                reason=write.reason,
                action=write.action,
                note=write.note,
                at=write.at,
            )
        else:
            request = request_of(write)
            await self.api.send(request.verb, request.path, request.body)
