"""The ClaimRules of volumes: whether they let a pod wait for capacity, and let it be bound."""

from reconciler.model.meta import format_time
from reconciler.model.pod import ClaimRef, Pod
from reconciler.model.storage import BindDeadline, ClaimKey, Volume, VolumeClaim
from reconciler.model.wait_reasons import VOLUME_NOT_READY, WAITING_FOR_VOLUME
from reconciler.scheduler.placement import volume_rules
from reconciler.state.cache import Cache
from reconciler.state.reports import WaitReason
from reconciler.state.storage import Storage, claim_keys

exclusions = volume_rules.exclusions
still_suits = volume_rules.still_suits


def obstacle(cache: Cache, pod: Pod, now: float) -> WaitReason | None:
    storage, causes = cache.storage, []
    for reference in pod.claims:
        if (cause := _fault(storage, pod, reference)) is None:
            claim = storage.claims[ClaimKey(pod.namespace, reference.name)]
            cause = None if claim.bound else _binding_fault(storage, claim, now)
        if cause is not None:
            causes.append((reference.name, cause))
    if not causes:
        return None
    name, cause = causes[0]
    detail = f"{cause} ({len(causes)} of {len(pod.claims)} claim(s) not ready)"
    return WaitReason(VOLUME_NOT_READY, f"Claim {name} is not ready", detail, exact=True)


def are_bound(cache: Cache, pod: Pod) -> bool:
    faults = (_fault(cache.storage, pod, reference) for reference in pod.claims)
    return not (any(faults) or unbound(cache.storage, pod))


def is_under_way(cache: Cache, pod: Pod, now: float) -> bool:
    records = (bind_deadline_of(cache.storage, claim) for claim in unbound(cache.storage, pod))
    return any(record is not None and now < record.deadline for record in records)


def progress(cache: Cache, pod: Pod, node: str) -> WaitReason | None:
    claims = unbound(cache.storage, pod)
    if not claims or (record := bind_deadline_of(cache.storage, claims[0])) is None:
        return None
    detail = (
        f"{len(claims)} of {len(pod.claims)} claim(s) unbound; room on node {node} is held "
        f"until {format_time(record.deadline)}"
    )
    headline = f"Waiting for claim {claims[0].key.name} to bind"
    return WaitReason(WAITING_FOR_VOLUME, headline, detail, warning=False, exact=True)


def unbound(storage: Storage, pod: Pod) -> list[VolumeClaim]:
    claims = (storage.claims.get(key) for key in claim_keys(pod))
    return [claim for claim in claims if claim is not None and not claim.bound]


def deadline_carrier(storage: Storage, claim: VolumeClaim) -> VolumeClaim | Volume | None:
    """Return the claim or volume that was written to start the claim's binding."""
    return claim if storage.selected_node(claim) else storage.kept_volume(claim)


def bind_deadline_of(storage: Storage, claim: VolumeClaim) -> BindDeadline | None:
    carrier = deadline_carrier(storage, claim)
    return carrier.bind_deadline if carrier else None


def _fault(storage: Storage, pod: Pod, reference: ClaimRef) -> str | None:
    """Return what is wrong with a claim that no choice of node can put right."""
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


def _why_others_must_bind(storage: Storage, claim: VolumeClaim) -> str | None:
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


def _binding_fault(storage: Storage, claim: VolumeClaim, now: float) -> str | None:
    """Return why it is no use keeping capacity for a claim that waits for its first consumer."""
    if (tries := storage.progress.get(claim.key)) is not None and now < tries.rest_until:
        return f"the write that would bind it fails with {tries.error}"
    carrier = deadline_carrier(storage, claim)
    if carrier is None:
        by_hand = storage.classes[claim.class_name].driver is None
        if by_hand and not storage.available[claim.class_name].has_any_for(claim):
            return f"no available volume of class {claim.class_name} suits it, and none is made"
    elif (
        (record := carrier.bind_deadline)
        and record.claim == claim.fingerprint
        and now >= record.deadline
    ):
        return _overdue(claim, carrier, record)
    return None


def _overdue(claim: VolumeClaim, carrier: VolumeClaim | Volume, record: BindDeadline) -> str:
    what = (
        f"binding it to volume {carrier.name}"
        if isinstance(carrier, Volume)
        else f"provisioning for node {claim.selected_node}"
    )
    return (
        f"{what} timed out at {format_time(record.deadline)}; no room is held until it binds or "
        "is changed"
    )
