"""The ClaimRules of devices: whether a pod may wait, for which nodes, and when it may bind."""

import math
from collections.abc import Hashable

import numpy as np

from reconciler.model.devices.claims import MOST_CONSUMERS, MOST_DEVICES, ResourceClaim
from reconciler.model.devices.needs import DeviceClaimRef, Needs
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.pod import Occupant, Pod
from reconciler.model.storage import ClaimKey
from reconciler.model.wait_reasons import DEVICES_NOT_READY, UNSUPPORTED, WAITING_FOR_DEVICES
from reconciler.scheduler.placement import node_rules
from reconciler.state.cache import Cache
from reconciler.state.devices.allocations import AssumedClaims, DeviceClaimUse, claim_keys
from reconciler.state.devices.catalog import NOT_LISTED
from reconciler.state.devices.inventory import mask_of
from reconciler.state.devices.survey import AT_ONCE_MICROSECONDS, FITS, URGENT_MICROSECONDS, Survey
from reconciler.state.nodes import Mask, Scores
from reconciler.state.reports import WaitReason

LOOKING = "Looking for its devices"
ATTACH_SECONDS = 600.0  # as long as kube-scheduler waits for binding conditions

_RANK_COST = 8.0  # more than any preference among nodes


def obstacle(cache: Cache, pod: Pod, now: float) -> WaitReason | None:
    devices = cache.devices
    if devices.unlisted:
        passing = devices.unlisted == NOT_LISTED
        return WaitReason(
            WAITING_FOR_DEVICES if passing else DEVICES_NOT_READY,
            "0 devices are known",
            devices.unlisted,
            not passing,
            True,
        )
    assert pod.devices is not None
    for entry in pod.devices.claims:
        if wait := _why_absent(cache, pod, entry):
            return wait
    for key in keys_of(cache, pod):
        tries, claim = devices.tries.get(key), devices.real.claim(key)
        cause = _fault(cache, pod, claim, now) if claim else None
        if cause := tries.error if tries and now < tries.rest_until else cause:
            detail = f"{cause} (0 devices are held for it)"
            return WaitReason(
                DEVICES_NOT_READY, f"ResourceClaim {key.name} is not ready", detail, exact=True
            )
    if any(amount > MOST_DEVICES for *_, amount in _needs(pod).extended):
        detail = f"a container can be given at most {MOST_DEVICES} devices of a class"
        return WaitReason(UNSUPPORTED, "The pod will not be scheduled", detail)
    return _survey_obstacle(cache, pod)


def exclusions(cache: Cache, occupant: Occupant) -> list[tuple[str, Mask]]:
    nodes, allocations = cache.nodes, cache.devices.allocations
    wanted, given = allocations.wanted(occupant)
    rules = allocations.surveys.of(wanted).rules() if wanted.demands or wanted.extended else []
    for use in given:
        assert use.allocation is not None
        if allocations.is_contested(use):
            rules.insert(0, ("its claim's devices are also another claim's", ~nodes.present))
        rules.insert(0, ("away from its claim's devices", mask_of(nodes, use.allocation.place)))
    if cache.devices.unlisted:
        return [("devices not listed yet", ~nodes.present)]
    return rules or [(FITS, nodes.present)]


def are_local(cache: Cache, occupant: Occupant) -> bool:
    """Return whether a pod's end on one node can never make another node fit the occupant."""
    wanted, _ = cache.devices.real.wanted(occupant)
    return cache.devices.real.surveys.of(wanted).is_local


def unsound_pools(cache: Cache, occupant: Occupant) -> list[tuple[str, Mask]]:
    """Return the rules that explain why a node seems to have too few devices."""
    return [rule for rule in exclusions(cache, occupant) if rule[0].endswith(" device pool")]


def describe_pool(cache: Cache, among: Mask) -> str:
    """Return a clause that says what is wrong with one of these nodes' pools, if anything is."""
    stocks = (cache.devices.inventory.stock(cache.nodes.names[i]) for i in np.flatnonzero(among))
    pool = next((pool for stock in stocks for pool, _ in stock.faults), None)
    return f"; pool {pool.key[1]} of driver {pool.key[0]} is {pool.fault}" if pool else ""


def reluctance(cache: Cache, occupant: Occupant) -> Scores | None:
    """Return a cost by node that prefers those with an earlier entry of a `firstAvailable`."""
    allocations = cache.devices.allocations
    wanted, _ = allocations.wanted(occupant)
    ranks = allocations.surveys.of(wanted).ranks() if wanted.demands else None
    return None if ranks is None else _RANK_COST * ranks


def kind_of(cache: Cache, pod: Pod) -> Hashable:
    """Return the pod's UID if its own claims have devices already, which makes it unique."""
    real, named = cache.devices.real, _needs(pod).named
    own = (real.uses.get(key) for key in keys_of(cache, pod) if key not in named)
    return pod.uid if any(use and (use.recorded or use.sent) for use in own) else None


def still_suits(cache: Cache, occupant: Occupant, node: str) -> bool:
    assumed = cache.devices.real.assumed_claims(occupant, node)
    return assumed is not None and cache.devices.real.is_sound(assumed)


def are_bound(cache: Cache, pod: Pod) -> bool:
    assumed = assumed_claims(cache, pod)
    if assumed is None or cache.devices.unlisted:
        return False
    latest = cache.pods.get(pod.uid, pod).devices
    return all(_is_ready(use, pod) for use in assumed.uses) and (
        latest is not None and latest.extended_status == extended_status(pod, assumed)
    )


def is_under_way(cache: Cache, pod: Pod, now: float) -> bool:
    return pod.uid in cache.devices.real.reserved_for


def progress(cache: Cache, pod: Pod, node: str) -> WaitReason | None:
    assumed = assumed_claims(cache, pod)
    uses = [use for use in assumed.uses if not _is_ready(use, pod)] if assumed else []
    if not (assumed and uses and (key := uses[0].key)):
        return None
    claim, kept = uses[0].claim, f"room on node {node} is held"
    if claim and claim.attaching:
        unmet, first = claim.attaching[:2]
        until = f" until {format_time(end)}" if (end := deadline_of(claim)) < math.inf else ""
        detail = f"{unmet} binding condition(s) unmet, such as {first}; {kept}{until}"
        return WaitReason(
            WAITING_FOR_DEVICES, f"Waiting for the devices of claim {key.name}", detail, False, True
        )
    devices = cache.devices
    if any(
        use.plan and use.is_open and devices.real.recorded.would_overbook(use.plan) for use in uses
    ):
        detail = f"Kubernetes has yet to clear the claim of a pod that has ended; {kept}"
        return WaitReason(
            WAITING_FOR_DEVICES, f"Waiting for the devices of {len(uses)} claim(s)", detail, False
        )
    keys = (use.key if use.claim else own_key(pod) for use in uses)
    tries = max((t.failures for k in keys if k and (t := devices.tries.get(k))), default=0)
    if tries > 2:
        return WaitReason(
            WAITING_FOR_DEVICES, "Allocating its devices fails", f"{tries} tries so far; {kept}"
        )
    return None  # like a Binding, a write that is merely on its way is not worth another


def assumed_claims(cache: Cache, pod: Pod) -> AssumedClaims | None:
    real = cache.devices.real
    return real.assumed_claims(pod, real.node_of.get(pod.uid, ""))


def keys_of(cache: Cache, pod: Pod) -> list[ClaimKey]:
    """Return the keys of the pod's claims, with any that are for its extended resources."""
    made = cache.devices.real.made_for.get(pod.uid, ())
    return [*claim_keys(pod), *sorted(made), *([own_key(pod)] if _needs(pod).extended else [])]


def own_key(pod: Pod) -> ClaimKey:
    """Return a key that stands for the claim of a pod's extended resources until it exists."""
    return ClaimKey(pod.namespace, f"for the extended resources of {pod.name}")


def deadline_of(claim: ResourceClaim) -> float:
    since = claim.attaching.since if claim.attaching else None
    return math.inf if since is None else since + ATTACH_SECONDS


def why_not_attached(claim: ResourceClaim, now: float) -> str | None:
    if claim.attaching is None:
        return None
    if claim.attaching.failure or now < deadline_of(claim):
        return claim.attaching.failure
    return f"binding condition {claim.attaching.first} was not met in {ATTACH_SECONDS:.0f} s"


def extended_status(pod: Pod, assumed: AssumedClaims) -> Json | None:
    """Return the pod status from which the kubelet learns which devices each container gets."""
    if not (assumed.extended and pod.devices and (key := assumed.uses[-1].key)):
        return None
    requests = {request for _, request, _, _ in assumed.extended}
    mappings = [
        {"containerName": container, "resourceName": resource, "requestName": request}
        for container, resource, _, request in pod.devices.extended
        if request in requests
    ]
    return {"requestMappings": mappings, "resourceClaimName": key.name}


def survey_for(cache: Cache, pod: Pod) -> Survey:
    real = cache.devices.real
    return real.surveys.of(real.wanted(pod)[0])


def _needs(occupant: Occupant) -> Needs:
    assert occupant.shape.devices is not None
    return occupant.shape.devices


def _is_ready(use: DeviceClaimUse, pod: Pod) -> bool:
    claim = use.claim
    return (
        claim is not None
        and use.sent is None
        and claim.attaching is None
        and claim.is_reserved_for(pod.uid)
    )


def _why_absent(cache: Cache, pod: Pod, entry: DeviceClaimRef) -> WaitReason | None:
    devices = cache.devices
    claim = devices.real.claim(ClaimKey(pod.namespace, entry.claim or ""))
    headline = f"ResourceClaim {entry.claim or entry.entry} is not ready"
    if claim is not None:
        if entry.template and claim.owner != pod.uid:
            return WaitReason(
                DEVICES_NOT_READY, headline, "it was not made for this pod (0 devices)", exact=True
            )
        return None
    if entry.template is None:
        return WaitReason(DEVICES_NOT_READY, headline, "it does not exist (0 devices)", exact=True)
    if (
        not entry.claim
        and ClaimKey(pod.namespace, entry.template) not in devices.charging.templates
    ):
        detail = f"its template {entry.template} does not exist (0 devices)"
        return WaitReason(DEVICES_NOT_READY, headline, detail, exact=True)
    detail = f"0 exist for {entry.entry}; Kubernetes makes one from template {entry.template}"
    return WaitReason(WAITING_FOR_DEVICES, "Waiting for its ResourceClaim", detail, warning=False)


def _fault(cache: Cache, pod: Pod, claim: ResourceClaim, now: float) -> str | None:
    """Return what is wrong with a claim that no choice of node can put right."""
    if claim.deleting:
        return "it is being deleted"
    if claim.excess:
        return f"it has {claim.excess}"
    if claim.allocation is not None:
        if len(claim.consumers) >= MOST_CONSUMERS and not claim.is_reserved_for(pod.uid):
            return f"it is reserved for {MOST_CONSUMERS} pods, which is all that Kubernetes allows"
        return why_not_attached(claim, now)
    if claim.demand.unsupported:
        return f"this scheduler cannot honour {claim.demand.unsupported}"
    for option in claim.demand.options:
        if option.class_name not in cache.devices.inventory.classes:
            return f"the class {option.class_name} of request {option.name} does not exist"
    return None


def _survey_obstacle(cache: Cache, pod: Pod) -> WaitReason | None:
    real = cache.devices.real
    wanted, _ = real.wanted(pod)
    if not (wanted.demands or wanted.extended) or pod.uid in real.node_of:
        return None
    survey = real.surveys.of(wanted)
    if not survey.complete or survey.epoch != cache.devices.inventory.epoch:
        app = cache.apps.of_pod[pod.uid]
        survey.look(URGENT_MICROSECONDS if app.is_gang and app.usage else AT_ONCE_MICROSECONDS)
    if survey.errors:
        allowed = node_rules.allowed(cache.nodes, pod.shape)
        if columns := [column for column in survey.errors if allowed[column]]:
            detail = f"on node {cache.nodes.names[columns[0]]}, {survey.errors[columns[0]]}"
            return WaitReason(
                DEVICES_NOT_READY, "A device selector fails, so 0 nodes are tried", detail
            )
    if survey.complete:
        return None
    if not survey.is_unfinished:
        detail = (
            f"judging the devices of {cache.nodes.count} nodes takes more work than one claim may "
            "cause; have its selectors name the attributes that they read, and use fewer loops"
        )
        return WaitReason(DEVICES_NOT_READY, "Its device selectors are too costly", detail)
    detail = f"its selectors are being evaluated for {cache.nodes.count} nodes"
    return WaitReason(WAITING_FOR_DEVICES, LOOKING, detail, warning=False)
