"""What every loop has in common: waiting on an agenda, and being loud when it dies."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from reconciler.state.agenda import Agenda

K = TypeVar("K", bound=Hashable)

SLICE_SECONDS = 0.005  # the longest that a loop works before the others get a turn
SETTLE_SECONDS = 2.0  # how long writes in flight may go on once their loop is told to stop


class LoopDied(Exception):
    """Its argument is the loop's name, and its cause what went wrong."""


async def named(name: str, loop: Callable[..., Awaitable[object]], *arguments: object) -> None:
    """Run a loop that must never end."""
    try:
        await loop(*arguments)
    except Exception as error:
        raise LoopDied(name) from error
    raise LoopDied(name)


class Wakeup:
    """Wakes one sleeper when any of its agendas is marked."""

    def __init__(self, *agendas: Agenda[Any]) -> None:
        self._rung = asyncio.Event()
        self.ring = self._rung.set
        for agenda in agendas:
            agenda.wake = self.ring

    async def wait(self, deadline: float | None = None) -> None:
        """Call it right after finding nothing to do, with no await in between."""
        self._rung.clear()
        if deadline is None:
            await self._rung.wait()
            return
        # uvloop's timers can fire a millisecond early.
        timer = asyncio.get_running_loop().call_later(deadline - time.time() + 0.002, self.ring)
        try:
            await self._rung.wait()
        finally:
            timer.cancel()


async def serve(agenda: Agenda[K], handle: Callable[[K], Awaitable[None]], workers: int) -> None:
    """Hand each key that is due to one of the workers, for ever.

    When cancelled it takes no more keys, and gives those in hand a moment to finish.
    """
    wakeup, turn, stopping = Wakeup(agenda), asyncio.Lock(), False

    async def next_key() -> K | None:
        # The lock passes to one waiter in each turn of the event loop, so it is only for the idle.
        if not stopping and (key := agenda.pop(time.time())) is not None:
            return key
        async with turn:
            while not stopping:
                if (key := agenda.pop(time.time())) is not None:
                    return key
                await wakeup.wait(agenda.next_deadline)
        return None

    async def work() -> None:
        handled = 0
        while (key := await next_key()) is not None:
            await handle(key)
            handled += 1
            if handled % 64 == 0:  # a key that needs no write never waits
                await anyio.lowlevel.checkpoint()

    async def run_workers(scope: anyio.CancelScope) -> None:
        with scope:
            async with anyio.create_task_group() as pool:
                for _ in range(workers):
                    pool.start_soon(work)

    settling = anyio.CancelScope(shield=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run_workers, settling)
        try:
            await anyio.sleep_forever()
        finally:
            stopping = True
            settling.deadline = anyio.current_time() + SETTLE_SECONDS
            wakeup.ring()
