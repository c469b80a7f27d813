"""The preemption loop: evicts chosen victims through the Eviction API, so that budgets hold."""

import time
from functools import partial

from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import PODS
from reconciler.loops.running import serve
from reconciler.policy.preemption import evictions
from reconciler.state.board import Board
from reconciler.state.preemptions import Preemption

_WORKERS = 8


async def evict(board: Board, api: Api) -> None:
    await serve(board.preemptions.due, partial(_carry_out, board, api, set()), _WORKERS)


async def _carry_out(board: Board, api: Api, busy: set[Preemption], preemption: Preemption) -> None:
    if preemption in busy:
        return  # the worker that has it looks again after each answer
    busy.add(preemption)
    try:
        while eviction := evictions.next_eviction(board, preemption, time.time()):
            pod = eviction.pod
            try:
                await api.create(PODS.path(pod.namespace, pod.name, "eviction"), eviction.body)
            except ApiError as error:
                refused = isinstance(error, Refused)
                if isinstance(error, Refused) and error.code == 404:
                    evictions.note_gone(preemption, eviction)
                else:
                    now = time.time()
                    evictions.note_failed(
                        board, preemption, eviction, str(error), now, final=refused
                    )
            else:
                evictions.note_done(board, preemption, eviction, time.time())
    finally:
        busy.remove(preemption)
