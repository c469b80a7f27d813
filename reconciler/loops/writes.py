"""Delivering the writes in an outbox, each until policy no longer wants it."""

import time
from collections.abc import Callable

import structlog

from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import PODS
from reconciler.loops.running import serve
from reconciler.policy.backoff import backoff
from reconciler.state.board import Board
from reconciler.state.outbox import CreatePlaceholder, Order, Outbox, PatchPod, Write

log = structlog.get_logger()

_UNSEEN_SECONDS = 5.0  # a write whose effect the watch has not shown by then is sent again


def is_final(error: ApiError) -> bool:
    """Whether the server objects to the write itself, rather than to its moment."""
    return isinstance(error, Refused) and error.code in (400, 403, 413, 422)


async def patch_pod(api: Api, write: PatchPod) -> None:
    await api.patch(PODS.path(write.pod.namespace, write.pod.name, "status"), write.body)


async def deliver(
    board: Board,
    outbox: Outbox,
    api: Api,
    workers: int,
    on_answer: Callable[[Order, ApiError | None], None] = lambda order, error: None,
) -> None:
    async def handle(order: Order) -> None:
        if not order.wanted:
            return
        write, pause = order.write, _UNSEEN_SECONDS
        try:
            await _send(api, write)
        except ApiError as error:
            order.failures += 1
            pause = max(backoff(order.failures, first=0.1, longest=30), error.retry_after or 0)
            if not (isinstance(error, Refused) and error.code in (404, 409)):
                log.warning("write failed", write=_name(write), error=str(error))
            on_answer(order, error)
        else:
            for notice in write.notices if isinstance(write, PatchPod) else ():
                board.reports.notify(notice, time.time())
            on_answer(order, None)
        if order.wanted:
            outbox.due.mark_at(order, time.time() + pause)

    await serve(outbox.due, handle, workers)


async def _send(api: Api, write: Write) -> None:
    if isinstance(write, PatchPod):
        await patch_pod(api, write)
    elif isinstance(write, CreatePlaceholder):
        await api.create(PODS.path(write.namespace), write.body)
    else:
        pod = write.pod
        await api.delete(PODS.path(pod.namespace, pod.name), uid=pod.uid, grace_seconds=0)


def _name(write: Write) -> str:
    target = write if isinstance(write, CreatePlaceholder) else write.pod
    return f"{type(write).__name__} {target.namespace}/{target.name}"
