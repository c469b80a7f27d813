"""One term as leader: catch up with the predecessor, open a board, and run the loops on it."""

import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import anyio
import structlog

from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError
from reconciler.kube.events import EventWriter
from reconciler.kube.kinds import PODS, Kind
from reconciler.kube.watch import Mirror
from reconciler.loops.binding import bind
from reconciler.loops.config import ConfigKeeper
from reconciler.loops.placeholders import keep_placeholders
from reconciler.loops.preemption import evict
from reconciler.loops.reservations import review_reservations
from reconciler.loops.running import named
from reconciler.loops.scheduling import schedule
from reconciler.loops.status import StatusWriter
from reconciler.loops.volumes import WRITTEN_KINDS, provision
from reconciler.loops.writes import deliver
from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.policy.scheduler import open_board
from reconciler.settings import Settings
from reconciler.state.board import Board
from reconciler.state.replica import Replica
from reconciler.state.reports import Notice
from reconciler.state.seats import Seat

log = structlog.get_logger()

_BARRIER_SECONDS = 5.0  # after which the pods are listed again instead


@dataclass(frozen=True)
class Leader:
    replica: Replica
    settings: Settings
    mirrors: Mapping[Kind, Mirror]
    config: ConfigKeeper
    writes: Api  # each client has its own connections, so no write waits behind a lesser one
    status: Api

    async def lead(self) -> None:
        async with anyio.create_task_group() as barrier:
            barrier.start_soon(self._catch_up_on_pods)
            for kind in WRITTEN_KINDS:  # a quiet kind sends nothing that could prove it current
                barrier.start_soon(self.mirrors[kind].relist)
        replica, workers = self.replica, self.settings.concurrent_writes
        board = replica.board = open_board(replica.cache, time.time())
        board.tally, board.observe = replica.tally, replica.observe
        board.on_bound = _announcer(board)
        events = EventWriter(self.status, self.settings.scheduler_name, replica.identity)
        status = StatusWriter(board, self.status, events, self.settings.status_writes_per_second)
        log.info("leading", identity=replica.identity)
        try:
            async with anyio.create_task_group() as loops:
                start = loops.start_soon
                start(named, "scheduling", schedule, board)
                start(named, "binding", bind, board, self.writes, workers)
                start(named, "placeholders", keep_placeholders, board, self.writes, workers)
                start(named, "volumes", provision, board, self.writes)
                start(named, "reservations", review_reservations, board)
                start(named, "preemption", evict, board, self.writes)
                start(named, "pod writes", deliver, board, board.pod_writes, self.status, 4)
                start(named, "status", status.run)
                start(named, "config events", self.config.publish, self.status, events)
        finally:
            replica.board = None
            board.close()
            log.info("no longer leading", identity=replica.identity)

    async def _catch_up_on_pods(self) -> None:
        """Prove that the cache has all that earlier leaders wrote: write, and see that write."""
        pods = self.mirrors[PODS]
        if (pod := self._pod_to_touch()) is not None:
            mark = {keys.FENCE: f"{self.replica.identity} {time.time():.3f}"}
            patch = {"metadata": {"uid": pod.uid, "annotations": mark}}
            try:
                with anyio.fail_after(_BARRIER_SECONDS):
                    path = PODS.path(pod.namespace, pod.name, "status")
                    touched = await self.writes.patch(path, patch)
                    return await pods.reached(int(touched["metadata"]["resourceVersion"]))
            except (ApiError, TimeoutError) as error:
                log.info("catching up by listing all pods", cause=str(error) or "the watch lags")
        return await pods.relist()

    def _pod_to_touch(self) -> Pod | None:
        """Our own if we run in the cluster, else one that we schedule."""
        own, fallback = (self.settings.namespace, socket.gethostname()), None
        for pod in self.replica.cache.pods.values():
            if (pod.namespace, pod.name) == own:
                return pod
            if fallback is None and pod.work and not (pod.deleting or pod.is_placeholder):
                fallback = pod
        return fallback


def _announcer(board: Board) -> Callable[[Pod, Seat], None]:
    def announce(pod: Pod, seat: Seat) -> None:
        board.tally["pods bound"] += 1
        note = f"Successfully assigned {pod.namespace}/{pod.name} to node {pod.node}"
        board.reports.notify(Notice(pod, "Scheduled", "Scheduled", note), time.time())

    return announce
