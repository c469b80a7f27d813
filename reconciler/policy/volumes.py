"""Whether a pod's claims let it wait for room, and let it be bound.

docs/volumes.md describes the outcome for operators.
"""

from reconciler.model.meta import format_time
from reconciler.model.pod import ClaimRef, Occupant, Pod, with_claims
from reconciler.model.storage import Claim, ClaimKey, Hold, Volume
from reconciler.policy.volume_rules import exclusions, still_suits
from reconciler.state.board import Board
from reconciler.state.reports import Wait
from reconciler.state.seats import Seat
from reconciler.state.storage import Storage, claim_keys

__all__ = [
    "are_ready",
    "exclusions",
    "hold_on",
    "is_under_way",
    "marked",
    "obstacle",
    "progress",
    "unbound",
]

NOT_READY = "VolumeNotReady"
PROVISIONING = "WaitingForVolume"
_LONGEST_AVOIDANCE_SECONDS = 60.0


def obstacle(board: Board, pod: Pod, now: float) -> Wait | None:
    """Why the pod's claims would stop it on any node. It is admitted again when that may change."""
    storage, causes = board.cache.storage, []
    if pod.uid not in board.seats.of_pod:  # a seat is checked again before its Binding
        storage.listen(pod)
    for reference in pod.claims:
        if (cause := _fault(storage, pod, reference)) is None:
            claim = storage.claims[ClaimKey(pod.namespace, reference.name)]
            cause = None if claim.bound else _binding_fault(board, pod, claim, now)
        if cause is not None:
            causes.append((reference.name, cause))
    if not causes:
        return None
    if storage.awaited_since.pop(pod.uid, None) is not None:
        holds = (hold_on(storage, claim) for claim in unbound(storage, pod))
        board.tally["volume timeouts"] += any(hold and hold.deadline <= now for hold in holds)
    name, cause = causes[0]
    detail = f"{cause} ({len(causes)} of {len(pod.claims)} claim(s) not ready)"
    return Wait(NOT_READY, f"Claim {name} is not ready", detail, exact=True)


def are_ready(board: Board, seat: Seat) -> bool:
    """Whether the seat's pod may be bound. If not, the seat is put on `board.to_provision`."""
    if (pod := with_claims(seat.occupant)) is None:
        return True
    storage = board.cache.storage
    if not storage.is_pending(pod):
        return False
    ready = (
        not any(_fault(storage, pod, reference) for reference in pod.claims)
        and not unbound(storage, pod)
        and still_suits(board.cache, pod, seat.node)
    )
    if ready and (since := storage.awaited_since.pop(pod.uid, None)) is not None:
        board.reports.clear(pod.uid)
        storage.ended_waits.append(since)
    if not ready or storage.ended_waits:
        board.to_provision.mark(seat)
    return ready


def is_under_way(board: Board, occupant: Occupant, now: float) -> bool:
    """Whether a volume is being made for the pod, so that it is owed the room it was granted."""
    if (pod := with_claims(occupant)) is None:
        return False
    storage = board.cache.storage
    holds = (hold_on(storage, claim) for claim in unbound(storage, pod))
    return any(hold is not None and now < hold.deadline for hold in holds)


def progress(board: Board, seat: Seat) -> Wait | None:
    """What to tell a seated pod whose claims are being bound."""
    storage, pod = board.cache.storage, with_claims(seat.occupant)
    if pod is None or not (claims := unbound(storage, pod)):
        return None
    claim = claims[0]
    if (hold := hold_on(storage, claim)) is None:
        return None
    detail = (
        f"{len(claims)} of {len(pod.claims)} claim(s) unbound; room on node {seat.node} is held "
        f"until {format_time(hold.deadline)}"
    )
    headline = f"Waiting for claim {claim.key.name} to bind"
    return Wait(PROVISIONING, headline, detail, warning=False, exact=True)


def unbound(storage: Storage, pod: Pod) -> list[Claim]:
    claims = (storage.claims.get(key) for key in claim_keys(pod))
    return [claim for claim in claims if claim is not None and not claim.bound]


def marked(storage: Storage, claim: Claim) -> Claim | Volume | None:
    """The object whose mark has set the claim's binding going."""
    return claim if storage.selected_node(claim) else storage.kept_volume(claim)


def hold_on(storage: Storage, claim: Claim) -> Hold | None:
    carrier = marked(storage, claim)
    return carrier.hold if carrier else None


def _fault(storage: Storage, pod: Pod, reference: ClaimRef) -> str | None:
    """What is wrong with a claim that no choice of node can put right."""
    claim = storage.claims.get(ClaimKey(pod.namespace, reference.name))
    if claim is None:
        by_whom = "; the ephemeral volume controller creates it" if reference.ephemeral else ""
        return f"it does not exist{by_whom}"
    if claim.deleting:
        return "it is being deleted"
    if claim.lost:
        return f"it has lost its volume {claim.volume}"
    if reference.ephemeral and claim.owner != pod.uid:
        return "it was not made for this pod's ephemeral volume"
    if claim.bound:
        exists = claim.volume in storage.volumes
        return None if exists else f"its volume {claim.volume} does not exist"
    return _why_others_must_bind(storage, claim)


def _why_others_must_bind(storage: Storage, claim: Claim) -> str | None:
    storage_class = storage.classes.get(claim.class_name)
    if claim.volume is not None:
        return f"it is not yet bound to the volume that it names, {claim.volume}"
    if not claim.class_name:
        return "it is unbound, and has no storage class"
    if storage_class is None:
        return f"it is unbound, and its storage class {claim.class_name} does not exist"
    if not storage_class.waits_for_node:
        return f"it is unbound, and its storage class {claim.class_name} has Immediate binding"
    return None


def _binding_fault(board: Board, pod: Pod, claim: Claim, now: float) -> str | None:
    """Why it is no use holding room for a claim that waits for its first consumer."""
    storage = board.cache.storage
    _time_avoidance(board, pod, claim, now)
    if (progress := storage.progress.get(claim.key)) is not None and now < progress.rest_until:
        board.to_admit.mark_at(pod.uid, progress.rest_until)
        return f"the write that would bind it fails with {progress.error}"
    carrier = marked(storage, claim)
    if carrier is None:
        by_hand = storage.classes[claim.class_name].driver is None
        if by_hand and not storage.available[claim.class_name].has_any_for(claim):
            return f"no available volume of class {claim.class_name} suits it, and none is made"
    elif (hold := carrier.hold) is not None and hold.claim == claim.fingerprint:
        if now >= hold.deadline:
            return _overdue(claim, carrier, hold)
        board.to_admit.mark_at(pod.uid, hold.deadline)
    return None


def _overdue(claim: Claim, carrier: Claim | Volume, hold: Hold) -> str:
    what = (
        f"binding it to volume {carrier.name}"
        if isinstance(carrier, Volume)
        else f"provisioning for node {claim.selected_node}"
    )
    return (
        f"{what} timed out at {format_time(hold.deadline)}; no room is held until it binds or "
        "is changed"
    )


def _time_avoidance(board: Board, pod: Pod, claim: Claim, now: float) -> None:
    """Nodes that the provisioner has refused are passed over, for longer after each refusal."""
    storage = board.cache.storage
    if (progress := storage.progress.get(claim.key)) is None or not progress.avoiding:
        return
    if progress.avoid_until is None:
        pause = min(2.0 ** min(progress.refusals - 1, 30), _LONGEST_AVOIDANCE_SECONDS)
        progress.avoid_until = now + pause
        board.tally["volume refusals"] += 1
    if now < progress.avoid_until:
        board.to_admit.mark_at(pod.uid, progress.avoid_until)
    else:
        progress.avoiding = False
        storage.wake(claim.key)
