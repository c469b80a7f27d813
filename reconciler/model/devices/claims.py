"""ResourceClaims and their templates: what they ask for, and what they have been given."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from sys import intern
from typing import NamedTuple
from weakref import WeakValueDictionary

import orjson
from msgspec import Struct

from reconciler.decoding.objects import UNREAD
from reconciler.model.devices.inventory import (
    Amounts,
    Device,
    DeviceLocation,
    device_id,
    parse_node_affinity,
)
from reconciler.model.devices.selectors import Selector, selectors_of
from reconciler.model.json import Json
from reconciler.model.memo import remembered
from reconciler.model.meta import parse_time
from reconciler.model.node import Toleration
from reconciler.model.quantity import parse_millis
from reconciler.model.selectors import NODE_NAME_FIELD
from reconciler.model.storage import ClaimKey

FINALIZER = "resource.kubernetes.io/delete-protection"
FOR_EXTENDED_RESOURCES = "resource.kubernetes.io/extended-resource-claim"
MOST_DEVICES = 32  # in one allocation
MOST_CONSUMERS = 256

_OPTION_FIELDS = {
    *("name", "deviceClassName", "selectors", "allocationMode", "count"),
    *("adminAccess", "tolerations", "capacity"),
}
_CONSTRAINT_FIELDS = {"requests", "matchAttribute", "distinctAttribute"}


@dataclass(frozen=True, slots=True, eq=False)
class Option:
    """A request, or one entry of its `firstAvailable`."""

    name: str  # as a result has it: REQUEST, or REQUEST/ENTRY
    class_name: str
    selectors: tuple[Selector, ...]
    count: int | None  # None is all
    admin: bool
    capacity: Mapping[str, int]
    tolerations: tuple[Toleration, ...]
    written_tolerations: list[Json]

    def is_among(self, names: tuple[str, ...] | list[str]) -> bool:
        """Return whether a constraint's or config's list of requests has it. None means all."""
        return not names or self.name in names or self.name.partition("/")[0] in names


class Constraint(NamedTuple):
    attribute: str
    distinct: bool  # or else equal
    requests: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class DeviceDemand:
    """All of a claim that decides which devices will do. It is interned."""

    requests: tuple[tuple[Option, ...], ...]
    constraints: tuple[Constraint, ...]
    unsupported: str | None
    written: bytes = b""  # its requests and its constraints, as a pair in JSON

    @property
    def options(self) -> Iterator[Option]:
        return (option for request in self.requests for option in request)


class AllocatedDevice(Struct, frozen=True, gc=False):
    request: str
    device: str  # its id
    admin: bool = False
    share: Amounts | None = None  # None takes the whole device


class DeviceChoice(NamedTuple):
    option: Option
    device: Device
    share: Amounts | None


class DeviceAllocation(Struct, frozen=True, gc=False):
    results: tuple[AllocatedDevice, ...]
    place: DeviceLocation
    choices: tuple[DeviceChoice, ...] = ()  # if it is a plan of ours


class Attaching(NamedTuple):
    """The binding conditions of an allocation that are not met."""

    unmet: int
    first: str
    failure: str | None
    since: float | None
    device: str  # the id of one that has failed, or else of the first that is awaited


class ResourceClaim(Struct, frozen=True, gc=False):
    key: ClaimKey
    uid: str
    version: int
    owner: str | None  # a UID
    for_extended_resources: bool
    protected: bool  # by the finalizer, without which nothing would ever free its devices
    deleting: bool
    demand: DeviceDemand
    config: bytes  # JSON, or empty
    allocation: DeviceAllocation | None
    attaching: Attaching | None
    consumers: tuple[tuple[str, str, str, str], ...]  # UID, name, resource and API group
    excess: str | None = None  # why only its devices and its consumers were read

    def is_reserved_for(self, uid: str) -> bool:
        return any(each[0] == uid for each in self.consumers)


_demands: WeakValueDictionary[bytes, DeviceDemand] = WeakValueDictionary()


def parse_demand(devices: Json) -> DeviceDemand:
    requests, constraints = devices.get("requests") or (), devices.get("constraints") or ()
    key = orjson.dumps((requests, constraints))
    if (demand := _demands.get(key)) is None:
        entries = [_entries(each) for each in requests]
        demand = _demands[key] = DeviceDemand(
            tuple(tuple(_option(*entry) for entry in each) for each in entries),
            tuple(
                Constraint(
                    each.get("matchAttribute") or each.get("distinctAttribute", ""),
                    "distinctAttribute" in each,
                    tuple(each.get("requests") or ()),
                )
                for each in constraints
            ),
            next(_unsupported(entries, constraints), None),
            key,
        )
    return demand


def parse_template(obj: Json) -> DeviceDemand:
    return parse_demand(obj["spec"]["spec"].get("devices") or {})


def parse_claim(obj: Json) -> ResourceClaim:
    meta, devices, status = obj["metadata"], obj["spec"].get("devices") or {}, obj.get("status", {})
    owners = (each["uid"] for each in meta.get("ownerReferences", ()) if each.get("controller"))
    allocation = status.get("allocation")
    return ResourceClaim(
        key=ClaimKey(intern(meta["namespace"]), meta["name"]),
        uid=meta["uid"],
        version=int(meta["resourceVersion"]),
        owner=next(owners, None),
        for_extended_resources=FOR_EXTENDED_RESOURCES in meta.get("annotations", ()),
        protected=FINALIZER in meta.get("finalizers", ()),
        deleting="deletionTimestamp" in meta,
        demand=parse_demand(devices),
        config=_shared(orjson.dumps(devices["config"])) if devices.get("config") else b"",
        allocation=None if allocation is None else _allocation(allocation),
        attaching=None if allocation is None else _attaching(allocation, status),
        consumers=tuple(
            (each["uid"], each["name"], intern(each["resource"]), each.get("apiGroup", ""))
            for each in status.get("reservedFor") or ()
        ),
        excess=meta.get(UNREAD),
    )


@remembered(1024)
def _shared(text: bytes) -> bytes:
    return bytes(memoryview(text))  # orjson's own buffer is far larger than its content


def _entries(request: Json) -> list[tuple[str, Json]]:
    if "exactly" in request:
        return [(request["name"], request["exactly"])]
    return [(f"{request['name']}/{e['name']}", e) for e in request.get("firstAvailable") or ()]


def _option(name: str, obj: Json) -> Option:
    asked = (obj.get("capacity") or {}).get("requests") or {}
    tolerations = obj.get("tolerations") or []
    return Option(
        name=name,
        class_name=obj["deviceClassName"],
        selectors=selectors_of(obj),
        count=None if obj.get("allocationMode") == "All" else obj.get("count", 1),
        admin=bool(obj.get("adminAccess")),
        capacity={each: parse_millis(text) for each, text in asked.items()},
        tolerations=tuple(
            Toleration(
                each.get("key", ""),
                each.get("operator") or "Equal",
                each.get("value", ""),
                each.get("effect", ""),
            )
            for each in tolerations
        ),
        written_tolerations=tolerations,
    )


def _unsupported(
    entries: list[list[tuple[str, Json]]], constraints: list[Json] | tuple[()]
) -> Iterator[str]:
    """Yield each field that we do not know.

    One from a later Kubernetes may narrow the choice, so none is ignored.
    """
    if not all(entries):
        yield "a request with neither exactly nor firstAvailable"
    for name, option in (entry for each in entries for entry in each):
        yield from (
            f"{field} in request {name}" for field in sorted(option.keys() - _OPTION_FIELDS)
        )
        if (mode := option.get("allocationMode", "All")) not in ("All", "ExactCount"):
            yield f"allocationMode {mode} in request {name}"
    for each in constraints:
        yield from (f"the constraint {field}" for field in sorted(each.keys() - _CONSTRAINT_FIELDS))
        if each.keys() <= {"requests"}:
            yield "a constraint with no attribute"
    fewest = sum(min((e.get("count", 1) for _, e in each), default=0) for each in entries)
    if fewest > MOST_DEVICES:
        yield f"{fewest} devices in one claim (Kubernetes allows {MOST_DEVICES})"


def _results(allocation: Json) -> list[Json]:
    return (allocation.get("devices") or {}).get("results") or []


def _allocation(obj: Json) -> DeviceAllocation:
    results = tuple(
        AllocatedDevice(
            intern(each["request"]),
            device_id(each["driver"], each["pool"], each["device"]),
            bool(each.get("adminAccess")),
            tuple((n, parse_millis(q)) for n, q in (each.get("consumedCapacity") or {}).items())
            if each.get("shareID")
            else None,
        )
        for each in _results(obj)
    )
    match node_affinity := parse_node_affinity(obj.get("nodeSelector")):
        case ((only,),) if only[:2] == (NODE_NAME_FIELD, "In") and len(only.values) == 1:
            return DeviceAllocation(results, DeviceLocation(intern(*only.values)))
    return DeviceAllocation(results, DeviceLocation(None, node_affinity))


def _attaching(allocation: Json, status: Json) -> Attaching | None:
    def identity(each: Json) -> tuple[str | None, ...]:
        return each["driver"], each["pool"], each["device"], each.get("shareID")

    unmet, failure, culprit = list[str](), None, ""
    for result in (each for each in _results(allocation) if each.get("bindingConditions")):
        true = {
            condition["type"]: condition.get("message", "")
            for each in status.get("devices") or ()
            if identity(each) == identity(result)
            for condition in each.get("conditions") or ()
            if condition["status"] == "True"
        }
        name = result["device"]
        its_id = device_id(result["driver"], result["pool"], name)
        culprit = culprit if unmet or failure else its_id
        unmet += [f"{c} of device {name}" for c in result["bindingConditions"] if c not in true]
        for condition in true.keys() & set(result.get("bindingFailureConditions") or ()):
            said = f" ({true[condition][:200]})" if true[condition] else ""
            failure, culprit = f"device {name} reports {condition}{said}", its_id
    if not (unmet or failure):
        return None
    since = parse_time(stamp) if (stamp := allocation.get("allocationTimestamp")) else None
    return Attaching(len(unmet), "".join(unmet[:1]), failure, since, culprit)
