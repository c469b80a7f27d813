"""The write that brings a waiting pod's PodScheduled condition up to date, if one is due."""

from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.state.board import Board
from reconciler.state.outbox import PatchPod
from reconciler.state.reports import Notice


def condition_write(board: Board, uid: str, now: float) -> PatchPod | None:
    pod, wait = board.cache.pods.get(uid), board.reports.waits.get(uid)
    if pod is None or wait is None or not pod.pending:
        return None
    seat = board.seats.of_pod.get(uid)
    if seat is not None and seat.sent is not None:
        return None  # a write would void the Binding that is on its way
    # Autoscalers ignore a pod that names a node.
    stale_node = pod.ours.nominated is not None and seat is None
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
