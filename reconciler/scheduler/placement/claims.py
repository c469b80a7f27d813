"""Claims: what a pod needs besides capacity, and has to be given before it is bound.

Every kind goes through the same steps. Its rules leave some nodes usable; the ledger assumes its
claims on the node of an allocation or a trial; and its controller (`ClaimController`)
writes that choice down, waits for the claims to be bound, or gives the allocation up.
"""

from typing import Protocol

from reconciler.model.pod import Occupant, Pod, with_claims
from reconciler.scheduler.placement import devices, volumes
from reconciler.state.allocations import Allocation
from reconciler.state.cache import Cache
from reconciler.state.nodes import Mask
from reconciler.state.reports import WaitReason


class ClaimRules(Protocol):
    def obstacle(self, cache: Cache, pod: Pod, now: float) -> WaitReason | None:
        """Return why the pod's claims would stop it on any node."""

    def exclusions(self, cache: Cache, pod: Pod) -> list[tuple[str, Mask]]:
        """Return each rule that concerns the pod, and the nodes that pass it."""

    def still_suits(self, cache: Cache, pod: Pod, node: str) -> bool:
        """Return whether a pod with no obstacle can use its claims on its allocated node."""

    def are_bound(self, cache: Cache, pod: Pod) -> bool: ...

    def is_under_way(self, cache: Cache, pod: Pod, now: float) -> bool:
        """Return whether the claims are being bound, so that the pod is owed its allocation."""

    def progress(self, cache: Cache, pod: Pod, node: str) -> WaitReason | None:
        """Return the reason to report for an allocated pod while its claims are bound."""


def kinds_of(pod: Pod) -> tuple[ClaimRules, ...]:
    if pod.shape.devices is None:
        return (volumes,) if pod.claims else ()
    return (volumes, devices) if pod.claims else (devices,)


def obstacle(cache: Cache, pod: Pod, now: float) -> WaitReason | None:
    return next(filter(None, (kind.obstacle(cache, pod, now) for kind in kinds_of(pod))), None)


def exclusions(cache: Cache, occupant: Occupant) -> list[tuple[str, Mask]]:
    """Return the claims' rules, each with the nodes that pass it.

    A member that does not exist yet has no volumes, but its devices may be known.
    """
    if not isinstance(occupant, Pod):
        return devices.exclusions(cache, occupant) if occupant.shape.devices else []
    return [rule for kind in kinds_of(occupant) for rule in kind.exclusions(cache, occupant)]


def are_bound(cache: Cache, allocation: Allocation) -> bool:
    pod = with_claims(allocation.occupant)
    return pod is None or all(kind.are_bound(cache, pod) for kind in kinds_of(pod))


def still_suit(cache: Cache, allocation: Allocation) -> bool:
    if not isinstance(pod := allocation.occupant, Pod):
        return pod.shape.devices is None or devices.still_suits(cache, pod, allocation.node)
    return all(kind.still_suits(cache, pod, allocation.node) for kind in kinds_of(pod))


def are_under_way(cache: Cache, occupant: Occupant, now: float) -> bool:
    pod = with_claims(occupant)
    return pod is not None and any(kind.is_under_way(cache, pod, now) for kind in kinds_of(pod))


def progress(cache: Cache, allocation: Allocation) -> WaitReason | None:
    if (pod := with_claims(allocation.occupant)) is None:
        return None
    waits = (kind.progress(cache, pod, allocation.node) for kind in kinds_of(pod))
    return next(filter(None, waits), None)
