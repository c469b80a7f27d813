"""The writes that get a seated pod's claims bound, and when its seat is given up instead.

A mark is `selected-node` on a claim, or `claimRef` on a volume. It goes out with its deadline, and
names the version that it changes. So repeating one whose outcome is unknown does no harm, and of
two that race for a volume only one lands. A pod is bound only once its claims are seen to be.
"""

from dataclasses import dataclass

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.pod import with_claims
from reconciler.model.storage import BOUND_BY_CONTROLLER, SELECTED_NODE, Claim, Hold, Volume
from reconciler.policy import admission, volumes
from reconciler.policy.backoff import backoff
from reconciler.policy.volume_rules import still_suits
from reconciler.state.board import Board
from reconciler.state.seats import Seat
from reconciler.state.storage import BindProgress, ToProvision

_UNSEEN_SECONDS = 5.0  # a mark that the watch has not shown by then is sent again
_BRIEF_WAIT_SECONDS = 1.0  # a wait that is often over by then is not written before
_CLOCK_SKEW_SECONDS = 30.0  # between replicas


@dataclass(frozen=True, slots=True)
class Mark:
    claim: Claim
    target: Claim | Volume
    hold: Hold
    node: str | None = None  # to select

    @property
    def body(self) -> Json:
        target, claim = self.target, self.claim
        annotations = {keys.VOLUME_DEADLINE: self.hold.text}
        meta = {"uid": target.uid, "resourceVersion": str(target.version)}
        patch: Json = {"metadata": meta | {"annotations": annotations}}
        if self.node is not None:
            annotations[SELECTED_NODE] = self.node
        if isinstance(target, Volume) and target.claim is None:
            annotations[BOUND_BY_CONTROLLER] = "yes"
            reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.uid}
            patch["spec"] = {"claimRef": reference | claim.key._asdict()}
        return patch


def next_marks(board: Board, seat: Seat, now: float) -> list[Mark]:
    """What to send for the seat now. A mark that is returned counts as sent."""
    cache, storage = board.cache, board.cache.storage
    while storage.ended_waits:
        board.observe("volume wait", now - storage.ended_waits.pop())
    pod = with_claims(seat.occupant)
    if pod is None or seat not in board.seats or seat.recalled or not storage.is_pending(pod):
        return []
    if volumes.obstacle(board, pod, now) is not None:
        if seat.group is None:
            board.release(seat)
        else:
            board.to_admit.mark(seat.app)  # whether a slot keeps its room is the gang's affair
        return []
    if not still_suits(cache, pod, seat.node):
        storage.awaited_since.pop(pod.uid, None)
        board.release(seat)
        return []
    if not (claims := volumes.unbound(storage, pod)) or admission.halt(cache):
        return []
    storage.awaited_since.setdefault(pod.uid, now)
    if seat.group is None and (wait := volumes.progress(board, seat)):
        board.reports.wait(pod.uid, wait, now + _BRIEF_WAIT_SECONDS)
    wanted = (_mark_for(board, seat, claim, now) for claim in claims)
    return [mark for mark in wanted if mark and _is_due(board, seat, mark, now)]


def note_landed(board: Board, mark: Mark) -> None:
    board.tally["volumes requested"] += _begins_binding(mark)
    if (progress := board.cache.storage.progress.get(mark.claim.key)) is not None:
        progress.failures, progress.failing_since = 0, None


def note_failed(
    board: Board, seat: Seat, mark: Mark, error: str, now: float, *, final: bool
) -> None:
    """The seat is kept for another try, unless the server objects or has failed for too long."""
    storage = board.cache.storage
    if (progress := storage.progress.get(mark.claim.key)) is None:
        return
    progress.failures += 1
    progress.error = error
    progress.failing_since = progress.failing_since or now
    progress.retry_at = now + backoff(progress.failures, first=0.05, longest=5)
    board.to_provision.mark_at(seat, progress.retry_at)
    if final or now >= progress.failing_since + board.cache.tuning.volume_bind_timeout_seconds:
        progress.rest_until = now + backoff(progress.failures, first=1, longest=60)
        progress.failing_since = None
        storage.wake(mark.claim.key)


def _mark_for(board: Board, seat: Seat, claim: Claim, now: float) -> Mark | None:
    storage, timeout = board.cache.storage, board.cache.tuning.volume_bind_timeout_seconds
    fresh = Hold(deadline=round(now + timeout, 3), claim=claim.fingerprint)
    if (carrier := volumes.marked(storage, claim)) is None:
        source = storage.uses[claim.key].source
        if isinstance(source, ToProvision):
            return Mark(claim, claim, fresh, source.node)
        volume = storage.volume_for(claim)
        return Mark(claim, volume, fresh) if volume else None
    hold = carrier.hold
    if hold is None or not now < hold.deadline <= fresh.deadline + _CLOCK_SKEW_SECONDS:
        # Another scheduler left the mark, or the claim has been changed since it timed out.
        return Mark(claim, carrier, fresh)
    board.to_provision.mark_at(seat, hold.deadline)
    if hold.claim == claim.fingerprint:
        return None
    # A change before the deadline buys no time, neither now nor once it has passed.
    return Mark(claim, carrier, Hold(deadline=hold.deadline, claim=claim.fingerprint))


def _is_due(board: Board, seat: Seat, mark: Mark, now: float) -> bool:
    progress = board.cache.storage.progress.setdefault(mark.claim.key, BindProgress())
    version = mark.target.uid, mark.target.version
    due = progress.sent != version or now >= progress.retry_at
    if due:
        progress.sent, progress.retry_at = version, now + _UNSEEN_SECONDS
        progress.volume = mark.target.name if isinstance(mark.target, Volume) else None
    board.to_provision.mark_at(seat, progress.retry_at)
    return due


def _begins_binding(mark: Mark) -> bool:
    return mark.node is not None or (isinstance(mark.target, Volume) and mark.target.available)
