"""When a seat's pod may be bound, and what each answer to a Binding means for its room.

A Binding names the pod's UID and version, so it cannot land once the pod has changed. That is how
a seat in doubt is given up: we change the pod ourselves, and free the room when we see it.
"""

from dataclasses import dataclass

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.resources import excess
from reconciler.policy import admission, node_rules, volumes
from reconciler.policy.backoff import backoff
from reconciler.state.board import Board, Refusal
from reconciler.state.outbox import PatchPod
from reconciler.state.reports import Notice, Wait
from reconciler.state.seats import Seat, Sent

_RECHECK_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Binding:
    pod: Pod
    node: str
    annotations: dict[str, str]

    @property
    def sent(self) -> Sent:
        return Sent(self.pod.uid, self.pod.version)

    @property
    def body(self) -> Json:
        meta = {
            "name": self.pod.name,
            "uid": self.pod.uid,
            "resourceVersion": str(self.pod.version),
            "annotations": self.annotations,
        }
        return {"metadata": meta, "target": {"kind": "Node", "name": self.node}}


def next_write(board: Board, seat: Seat, now: float) -> Binding | PatchPod | None:
    """What to send for the seat now. A Binding that is returned counts as sent."""
    cache = board.cache
    if seat not in board.seats or (seat.sent and not seat.in_doubt):
        return None
    if seat.sent and seat.recalled:
        return PatchPod(cache.pods[seat.sent.uid], {keys.FENCE: str(seat.sent.version)})
    pod = cache.pods[seat.sent.uid] if seat.sent else _ready_pod(board, seat, now)
    if pod is None or admission.halt(cache):
        return None
    if now < seat.retry_at:
        board.to_bind.mark_at(seat, seat.retry_at)
        return None
    overfull = _is_overfull(board, seat)
    if overfull and any(_awaits(board, each) for each in board.seats.on_node(seat.node)):
        board.to_bind.mark_at(seat, now + _RECHECK_SECONDS)
        return None
    column = cache.nodes.columns[seat.node]
    if overfull or not node_rules.allowed(cache.nodes, seat.occupant.shape)[column]:
        board.release(seat)
        return None
    binding = Binding(pod, seat.node, _records(board, seat, pod))
    seat.sent = binding.sent
    return binding


def note_landed(seat: Seat, binding: Binding) -> None:
    if seat.sent == binding.sent:
        seat.in_doubt = False


def note_retry(
    board: Board, seat: Seat, binding: Binding, error: str, now: float, *, may_land: bool
) -> None:
    """The Binding failed in a way that may pass. The seat keeps its room."""
    if seat.sent != binding.sent:
        return
    seat.in_doubt = seat.in_doubt or may_land
    seat.retries += 1
    seat.retry_at = now + backoff(seat.retries, first=0.05, longest=10)
    if not seat.in_doubt:
        seat.sent = None
    if seat.retries > 2:
        detail = f"{seat.retries} tries for node {seat.node}; the last said {error}"
        board.reports.wait(binding.pod.uid, Wait("SchedulerError", "Binding fails", detail))
    if seat.recalled:
        board.release(seat)
    else:
        board.to_bind.mark_at(seat, seat.retry_at)


def note_refused(board: Board, seat: Seat, binding: Binding, error: str, now: float) -> None:
    """Something such as an admission policy forbids the Binding."""
    if seat.sent != binding.sent:
        return
    pod, gang = binding.pod, board.gangs.get(seat.app)
    if not seat.in_doubt:
        seat.sent = None
    if pod.is_placeholder and gang is not None:
        gang.placeholder_refusal = error
    else:
        times = board.refusals[pod.uid].times + 1 if pod.uid in board.refusals else 1
        seat.retry_at = now + backoff(times, first=1, longest=60)
        wait = Wait("SchedulerError", "The API server refuses the binding", error)
        board.refusals[pod.uid] = Refusal(wait, times, seat.retry_at)
        board.reports.wait(pod.uid, wait)
        board.reports.notify(Notice(pod, "PodBindFailure", "PodBindFailure", error, True), now)
    if seat.group is None or seat.recalled:
        board.release(seat)
    else:
        board.to_admit.mark(seat.app)
        board.to_bind.mark_at(seat, seat.retry_at)


def _ready_pod(board: Board, seat: Seat, now: float) -> Pod | None:
    pods, gang = board.cache.pods, board.gangs.get(seat.app)
    if _awaits(board, seat):
        board.to_bind.mark_at(seat, now + _RECHECK_SECONDS)
        return None
    if seat.member is not None:
        member = pods.get(seat.member)
        held_back = seat.group is not None and not (gang and gang.secured)
        if member is None or not member.pending or held_back or seat.placeholder:
            return None
        return member if volumes.are_ready(board, seat) else None
    placeholder = pods.get(seat.placeholder or "")
    if placeholder is None or not placeholder.pending or gang is None:
        return None
    too_big = excess(placeholder.shape.requests, seat.occupant.shape.requests)
    unwanted = placeholder.uid in gang.leaving or gang.placeholder_refusal
    return None if too_big or unwanted else placeholder


def _awaits(board: Board, seat: Seat) -> bool:
    return any(uid in board.cache.ledger.entries for uid in seat.awaiting)


def _is_overfull(board: Board, seat: Seat) -> bool:
    """Another scheduler's pod may have taken the room since it was granted."""
    nodes = board.cache.nodes
    column = nodes.columns[seat.node]
    return any(nodes.free.item(nodes.rows[n], column) < 0 for n in seat.occupant.shape.requests)


def _records(board: Board, seat: Seat, pod: Pod) -> dict[str, str]:
    app = seat.app
    records = {keys.RECORDED_FOR: pod.uid, keys.RECORDED_QUEUE: app.account.queue.path}
    if app.user_info or pod.ours.user_info:
        records[keys.RECORDED_USER] = app.user_info or "{}"
    if (gang := board.gangs.get(app)) is not None:
        records[keys.ATTEMPT] = gang.attempt.text
    return records
