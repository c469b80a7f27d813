"""Running a controller as a loop: waiting for its keys, sending its writes, and dying loudly."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from reconciler.clock import CLOCK
from reconciler.controllers.base import Controller

K = TypeVar("K", bound=Hashable)

SLICE_SECONDS = 0.005  # the longest that a loop works before the others get a turn
SETTLE_SECONDS = 2.0  # how long writes in flight may go on once their loop is told to stop


class LoopDied(Exception):
    """A loop has ended. The argument is its name, and the cause is what went wrong."""


async def named(name: str, loop: Callable[..., Awaitable[object]], *arguments: object) -> None:
    """Run a loop that must never end."""
    try:
        await loop(*arguments)
    except Exception as error:
        raise LoopDied(name) from error
    raise LoopDied(name)


async def serve(
    controller: Controller[K],
    handle: Callable[[K], Awaitable[object]],
    workers: int,
    on_slice: Callable[[float], None] = lambda seconds: None,
) -> None:
    """Hand each key of the work queue to one of the workers, for ever.

    When cancelled it takes no more keys, and gives those in hand a moment to finish.
    """
    woken, turn, stopping = asyncio.Event(), asyncio.Lock(), False
    controller.work_queue.wake = woken.set

    async def sleep() -> None:
        """Sleep until woken. Call it right after finding no key, with no await in between."""
        woken.clear()
        timer = None
        if (deadline := controller.next_deadline) is not None:
            delay = deadline - CLOCK.now() + 0.002  # uvloop's timers can fire a millisecond early
            timer = asyncio.get_running_loop().call_later(delay, woken.set)
        try:
            await woken.wait()
        finally:
            if timer is not None:
                timer.cancel()

    async def wait_for_key() -> K | None:
        # The lock passes to one waiter in each turn of the event loop, so it is only for the idle.
        async with turn:
            while not stopping:
                if (key := controller.next_key(CLOCK.now())) is not None:
                    return key
                await sleep()
        return None

    async def work() -> None:
        while (key := await wait_for_key()) is not None:
            began = time.monotonic()
            while key is not None:
                if await handle(key):  # it has waited for a write
                    began = time.monotonic()
                elif (spent := time.monotonic() - began) > SLICE_SECONDS:
                    on_slice(spent)
                    await anyio.lowlevel.checkpoint()
                    began = time.monotonic()
                key = None if stopping else controller.next_key(CLOCK.now())
            on_slice(time.monotonic() - began)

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
            woken.set()


def log_event_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log what the event loop reports, except about a connection that we had given up.

    If a request is cancelled just as its TLS handshake ends, as at any shutdown or loss of the
    Lease, uvloop still writes to the closed socket and calls that fatal. Nothing is lost.
    """
    if not str(context.get("exception")).endswith("the handler is closed"):
        loop.default_exception_handler(context)
