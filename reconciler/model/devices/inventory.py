"""What drivers and administrators publish: slices of devices, classes and taint rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from msgspec import Struct

from reconciler.model.devices.selectors import (
    LIST,
    DeviceSchema,
    Field,
    Selector,
    layout_of,
    selectors_of,
)
from reconciler.model.json import Json
from reconciler.model.meta import parse_time
from reconciler.model.node import Taint
from reconciler.model.quantity import parse_millis
from reconciler.model.selectors import parse_node_term
from reconciler.model.storage import EVERYWHERE, NodeAffinity

CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
MOST_SHARES = 256  # of a device that sets no smallest share

_ATTRIBUTE_TYPES = ("string", "int", "bool", "version")
_UNHONOURED = ("nodeAllocatableResources", "nodeAllocatableResourceMappings", "skipNodeOperations")

Amounts = tuple[tuple[str, int], ...]
"""Names, each with a quantity in thousandths."""


class DeviceCapacity(NamedTuple):
    """One capacity of a device, in thousandths, and the sizes in which it is shared out."""

    value: int
    default: int | None = None
    sizes: tuple[int, ...] = ()
    least: int = 0
    most: int | None = None
    step: int | None = None

    def share(self, asked: int | None) -> int | None:
        """Return what a request takes, or None if the policy allows no share so large."""
        if asked is None:
            return self.value if self.default is None else self.default
        if self.sizes:
            return next((size for size in self.sizes if size >= asked), None)
        share = max(asked, self.least)
        share += -(share - self.least) % self.step if self.step else 0
        return share if self.most is None or share <= self.most else None


class DeviceLocation(NamedTuple):
    """From where a device can be used: one node, or those that a selector's term matches."""

    node: str | None
    node_affinity: NodeAffinity = EVERYWHERE


class Device(Struct, frozen=True, gc=False):
    id: str
    driver: str
    pool: str
    name: str
    place: DeviceLocation
    layout: DeviceSchema
    values: tuple[Any, ...]  # of the layout's fields
    capacity: Mapping[str, DeviceCapacity]
    shareable: bool
    counters: Amounts  # that it draws from its pool, as SET/COUNTER
    taints: tuple[Taint, ...]
    binds_to_node: bool
    conditions: tuple[str, ...]  # that must be true before a pod is bound
    failure_conditions: tuple[str, ...]
    unsupported: str | None

    @property
    def most_users(self) -> int:
        if not self.shareable:
            return 1
        smallest = ((c.value, min(c.sizes, default=c.least)) for c in self.capacity.values())
        return min([MOST_SHARES, *(value // least for value, least in smallest if least)])

    def attribute(self, name: str) -> tuple[str, Any] | None:
        """Return the type and value of an attribute, by its full name."""
        index = self.layout.attributes.get(name)
        return None if index is None else (self.layout.fields[index].type, self.values[index])


class Slice(Struct, frozen=True, gc=False):
    driver: str
    pool: str
    generation: int
    pool_size: int  # in slices
    place: DeviceLocation | None  # None if each device has its own
    devices: tuple[Device, ...]
    counters: Amounts


@dataclass(frozen=True, slots=True)
class DeviceClass:
    name: str
    created: float
    selectors: tuple[Selector, ...]
    config: list[Json]
    extended_resource: str | None

    @property
    def resource(self) -> str:
        """Return the resource that its devices count as, on nodes and against quota."""
        return self.extended_resource or CLASS_RESOURCE + self.name


class TaintRule(NamedTuple):
    """A DeviceTaintRule. An empty field matches every device."""

    driver: str
    pool: str
    device: str
    class_name: str
    selectors: tuple[Selector, ...]
    taint: Taint


def device_id(driver: str, pool: str, name: str) -> str:
    """Return a device's id. Only a pool's name can have a slash, so it is unique."""
    return f"{driver}/{pool}/{name}"


def split_id(device: str) -> tuple[str, str, str]:
    driver, _, rest = device.partition("/")
    pool, _, name = rest.rpartition("/")
    return driver, pool, name


def parse_slice(obj: Json) -> Slice:
    spec = obj["spec"]
    driver, pool, place = intern(spec["driver"]), spec["pool"], _place(spec)
    unsupported = next(filter(spec.get, _UNHONOURED), None)
    return Slice(
        driver=driver,
        pool=pool["name"],
        generation=pool.get("generation", 0),
        pool_size=pool.get("resourceSliceCount", 1),
        place=place,
        devices=tuple(
            _device(each, driver, pool["name"], place, unsupported)
            for each in spec.get("devices") or ()
        ),
        counters=_counters(spec.get("sharedCounters"), "name"),
    )


def parse_class(obj: Json) -> DeviceClass:
    meta, spec = obj["metadata"], obj.get("spec", {})
    return DeviceClass(
        name=meta["name"],
        created=parse_time(meta["creationTimestamp"]),
        selectors=selectors_of(spec),
        config=spec.get("config") or [],
        extended_resource=spec.get("extendedResourceName"),
    )


def parse_taint_rule(obj: Json) -> TaintRule | None:
    """Return the rule, or None if it has no selector at all, and so taints nothing."""
    if (which := obj["spec"].get("deviceSelector")) is None:
        return None
    driver, pool, device, class_name = (
        which.get(field, "") for field in ("driver", "pool", "device", "deviceClassName")
    )
    taint = _taint(obj["spec"]["taint"])
    return TaintRule(driver, pool, device, class_name, selectors_of(which), taint)


def parse_node_affinity(node_selector: Json | None) -> NodeAffinity:
    if node_selector is None:
        return EVERYWHERE
    return tuple(map(parse_node_term, node_selector.get("nodeSelectorTerms") or ()))


def _place(holder: Json) -> DeviceLocation | None:
    if node := holder.get("nodeName"):
        return DeviceLocation(intern(node))
    if holder.get("allNodes") or holder.get("nodeSelector"):
        return DeviceLocation(None, parse_node_affinity(holder.get("nodeSelector")))
    return None


def _device(
    obj: Json, driver: str, pool: str, place: DeviceLocation | None, unsupported: str | None
) -> Device:
    fields: list[Field] = []
    values: list[Any] = []
    for name, typed in (obj.get("attributes") or {}).items():
        ((kind, value),) = typed.items()
        if kind not in _ATTRIBUTE_TYPES:
            kind, value = LIST, None
        fields.append(("attributes", name, kind))
        values.append(intern(value) if isinstance(value, str) else value)
    capacity = {name: _capacity(each) for name, each in (obj.get("capacity") or {}).items()}
    fields += [("capacity", name, "quantity") for name in capacity]
    values += [each.value for each in capacity.values()]
    consumed = obj.get("consumesCounters") or ()
    if any(each.get("compatibilityGroups") for each in consumed):
        unsupported = "compatibilityGroups"
    shareable = bool(obj.get("allowMultipleAllocations"))
    return Device(
        id=device_id(driver, pool, obj["name"]),
        driver=driver,
        pool=pool,
        name=intern(obj["name"]),
        place=place or _place(obj) or DeviceLocation(None, ()),
        layout=layout_of(driver, shareable, tuple(fields)),
        values=tuple(values),
        capacity=_shared_capacity(tuple(capacity.items())),
        shareable=shareable,
        counters=_counters(consumed, "counterSet"),
        taints=tuple(map(_taint, obj.get("taints") or ())),
        binds_to_node=bool(obj.get("bindsToNode")),
        conditions=tuple(obj.get("bindingConditions") or ()),
        failure_conditions=tuple(obj.get("bindingFailureConditions") or ()),
        unsupported=next(filter(obj.get, _UNHONOURED), unsupported),
    )


@lru_cache(maxsize=1024)
def _shared_capacity(pairs: tuple[tuple[str, DeviceCapacity], ...]) -> Mapping[str, DeviceCapacity]:
    return dict(pairs)


def _capacity(obj: Json) -> DeviceCapacity:
    def millis(holder: Json, field: str) -> int | None:
        return parse_millis(holder[field]) if field in holder else None

    if not (policy := obj.get("requestPolicy")):
        return DeviceCapacity(parse_millis(obj["value"]))
    span = policy.get("validRange") or {}
    return DeviceCapacity(
        value=parse_millis(obj["value"]),
        default=millis(policy, "default"),
        sizes=tuple(sorted(map(parse_millis, policy.get("validValues") or ()))),
        least=millis(span, "min") or 0,
        most=millis(span, "max"),
        step=millis(span, "step"),
    )


def _counters(sets: list[Json] | tuple[()] | None, name_field: str) -> Amounts:
    return tuple(
        (intern(f"{each[name_field]}/{name}"), parse_millis(counter["value"]))
        for each in sets or ()
        for name, counter in (each.get("counters") or {}).items()
    )


def _taint(obj: Json) -> Taint:
    return Taint(obj["key"], obj.get("value", ""), obj["effect"])
