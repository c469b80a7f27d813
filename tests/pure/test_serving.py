import asyncio

import anyio

from reconciler.controllers.base import Controller
from reconciler.loops.running import serve


async def test_workers_with_keys_waiting_do_not_take_turns():
    """Another loop may use 5 ms of each turn, so one key a turn would be 200 binds a second."""
    controller, handled, turns = Controller(), [], 0

    async def handle(key):
        handled.append(key)
        await asyncio.sleep(0)
        return True

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve, controller, handle, 20)
        await anyio.wait_all_tasks_blocked()
        for key in range(1000):
            controller.work_queue.enqueue(key)
        while len(handled) < 1000:
            turns += 1
            await asyncio.sleep(0)
        tasks.cancel_scope.cancel()

    assert handled == list(range(1000))
    assert turns < 100
