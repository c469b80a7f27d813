"""The writes to a ResourceClaim. Each names the version that it changes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from reconciler.controllers.writes import Request
from reconciler.kube.kinds import RESOURCE_CLAIMS
from reconciler.model import keys
from reconciler.model.devices.claims import FINALIZER, FOR_EXTENDED_RESOURCES, ResourceClaim
from reconciler.model.devices.manifests import consumers_manifest
from reconciler.model.devices.needs import extended_requests
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.storage import ClaimKey
from reconciler.state.devices.survey import Extended

Consumer = tuple[str, str, str, str]
Step = Literal["create", "protect", "allocate", "reserve", "unreserve", "touch"]


@dataclass(frozen=True, slots=True)
class ClaimWrite:
    step: Step
    key: ClaimKey
    version: int
    request: Request

    @property
    def changes_status(self) -> bool:
        return self.request.subresource == "status"


def create(key: ClaimKey, pod: Pod, extended: Extended) -> ClaimWrite:
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    meta = {
        "name": key.name,
        "annotations": {FOR_EXTENDED_RESOURCES: "true"},
        "finalizers": [FINALIZER],
        "ownerReferences": [owner | {"controller": True}],
    }
    body = {
        "apiVersion": RESOURCE_CLAIMS.api_version,
        "kind": RESOURCE_CLAIMS.name,
        "metadata": meta,
        "spec": {"devices": {"requests": extended_requests(extended)}},
    }
    return ClaimWrite(
        "create", key, 0, Request("create", RESOURCE_CLAIMS, key.namespace, None, body)
    )


def protect(claim: ResourceClaim) -> ClaimWrite:
    """Return the write that adds the finalizer, which the status subresource would drop."""
    return _of_metadata("protect", claim, {"finalizers": [FINALIZER]})


def reserve(
    claim: ResourceClaim, pods: Iterable[Pod], allocation: Json | None = None
) -> ClaimWrite:
    consumers = [*claim.consumers, *((pod.uid, pod.name, "pods", "") for pod in pods)]
    status: Json = {"reservedFor": consumers_manifest(consumers)}
    if allocation is None:
        return _of_status("reserve", claim, status)
    return _of_status("allocate", claim, status | {"allocation": allocation})


def unreserve(claim: ResourceClaim, staying: list[Consumer]) -> ClaimWrite:
    """Return the write that leaves only these consumers and, with none, clears the allocation.

    With no finalizer, the allocation is not a scheduler's to clear.
    """
    status: Json = {"reservedFor": consumers_manifest(staying) or None}
    if claim.protected and not staying:
        status |= {"allocation": None, "devices": None}
    return _of_status("unreserve", claim, status)


def touch(claim: ResourceClaim) -> ClaimWrite:
    """Return a write that gives the claim a new version, so that no write in doubt can land."""
    return _of_metadata("touch", claim, {"annotations": {keys.FENCE: str(claim.version)}})


def _of_metadata(step: Step, claim: ResourceClaim, added: Json) -> ClaimWrite:
    """Return a write to the metadata.

    It amends a claim that has a config, since a patch would reformat the opaque parameters, which
    may not change.
    """
    body = {"metadata": _precondition(claim) | added}
    request = Request("amend" if claim.config else "patch", RESOURCE_CLAIMS, *claim.key, body)
    return ClaimWrite(step, claim.key, claim.version, request)


def _of_status(step: Step, claim: ResourceClaim, status: Json) -> ClaimWrite:
    body = {"metadata": _precondition(claim), "status": status}
    request = Request("merge", RESOURCE_CLAIMS, *claim.key, body, "status")
    return ClaimWrite(step, claim.key, claim.version, request)


def _precondition(claim: ResourceClaim) -> Json:
    return {"uid": claim.uid, "resourceVersion": str(claim.version)}
