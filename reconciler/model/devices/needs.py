"""The devices that a pod asks for: as its spec names them, and once that has been looked up."""

from collections.abc import Iterable
from typing import NamedTuple

from reconciler.model.devices.claims import DeviceDemand, parse_demand
from reconciler.model.json import Json
from reconciler.model.memo import remembered
from reconciler.model.quantity import parse_amount
from reconciler.model.requests import is_sidecar
from reconciler.model.storage import ClaimKey

CLAIM_TEMPLATES = "resourceClaimTemplates"  # stands among the placement fields of a pod template


class DeviceClaimRef(NamedTuple):
    entry: str  # in spec.resourceClaims
    claim: str | None  # None until it has been made from the template
    template: str | None


class Extended(NamedTuple):
    """A container's request for an extended resource, which a class may stand behind."""

    container: str
    resource: str
    amount: int
    request: str  # in the claim that is made for it


class Asked(NamedTuple):
    claims: tuple[DeviceClaimRef, ...]
    extended: tuple[Extended, ...]
    extended_status: Json | None
    keys: tuple[ClaimKey, ...] = ()  # of the claims that have names, each once


class Needs(NamedTuple):
    """The part of a shape that is about devices."""

    own: tuple[DeviceDemand, ...] = ()  # of the claims that each pod gets from a template
    named: tuple[ClaimKey, ...] = ()  # claims that other pods may name too
    borne: tuple[ClaimKey, ...] = ()  # those of them for which this pod is charged
    extended: tuple[tuple[str, str, str, int], ...] = ()  # resource, request, class and count

    @property
    def rules(self) -> int:
        """Return how many selectors and constraints narrow its choice."""
        return sum(len(d.constraints) + sum(len(o.selectors) for o in d.options) for d in self.own)


def parse_asked(namespace: str, spec: Json, status: Json, resources: Iterable[str]) -> Asked | None:
    """Return the devices that a pod asks for, or None.

    Its containers' extended resources are noted only if `resources` has any.
    """
    entries, given = spec.get("resourceClaims"), status.get("extendedResourceClaimStatus")
    extended = _extended(spec) if "/" in "".join(resources) else ()
    if not (entries or given):
        return _only_extended(extended) if extended else None
    made = {e["name"]: e.get("resourceClaimName") for e in status.get("resourceClaimStatuses", ())}
    claims = tuple(
        DeviceClaimRef(
            each["name"],
            each.get("resourceClaimName") or made.get(each["name"]),
            each.get("resourceClaimTemplateName"),
        )
        for each in entries or ()
        if made.get(each["name"], True)  # a status with no name says that no claim is needed
    )
    keys = dict.fromkeys(ClaimKey(namespace, each.claim) for each in claims if each.claim)
    return Asked(claims, extended, given, tuple(keys))


def templates_of(spec: Json) -> list[str]:
    names = (each.get("resourceClaimTemplateName") for each in spec.get("resourceClaims") or ())
    return [name for name in names if isinstance(name, str)]


def extended_requests(extended: tuple[tuple[str, str, str, int], ...]) -> list[Json]:
    """Return the requests of the claim that stands for some extended resources."""
    return [
        {
            "name": request,
            "exactly": {"deviceClassName": name, "allocationMode": "ExactCount", "count": count},
        }
        for _, request, name, count in extended
    ]


@remembered(1024)
def extended_demand(extended: tuple[tuple[str, str, str, int], ...]) -> DeviceDemand:
    return parse_demand({"requests": extended_requests(extended)})


@remembered(1024)
def _only_extended(extended: tuple[Extended, ...]) -> Asked:
    return Asked((), extended, None)


def _extended(spec: Json) -> tuple[Extended, ...]:
    """Return a mapping for each request that a container uses, with the size of that request.

    An init container ends before the containers after it start, so it borrows their devices. What
    init containers need beyond those is one more request, which they share.
    """
    early = spec.get("initContainers", ())
    found: list[Extended] = []
    lasting: dict[str, list[Extended]] = {}  # of the containers after this one, by resource
    short: dict[str, list[Extended]] = {}  # what each init container still lacks
    for index, container in reversed(list(enumerate((*early, *spec["containers"])))):
        name, asked = container["name"], (container.get("resources") or {}).get("requests") or {}
        for number, resource in enumerate(sorted(each for each in asked if "/" in each)):
            count = parse_amount(resource, asked[resource])
            own = Extended(name, resource, count, f"container-{index}-request-{number}")
            if index >= len(early) or is_sidecar(container):
                lasting.setdefault(resource, []).extend([own] if count else [])
                continue
            # One of just its size shows it no device that it did not ask for.
            for lent in sorted(lasting.get(resource, ()), key=lambda e: e.amount != own.amount):
                if count > 0:
                    found.append(lent._replace(container=name))
                    count -= lent.amount
            if count > 0:
                short.setdefault(resource, []).append(own._replace(amount=count))
    for lacking in short.values():
        most = max(lacking, key=lambda each: each.amount)
        found += [most._replace(container=each.container) for each in lacking]
    return tuple(sorted([*found, *(each for own in lasting.values() for each in own)]))
