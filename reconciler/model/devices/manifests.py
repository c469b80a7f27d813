"""A claim's allocation and its consumers, as the API server takes them."""

import uuid
from collections.abc import Iterable, Mapping

import orjson

from reconciler.model.devices.claims import DeviceAllocation, DeviceChoice, ResourceClaim
from reconciler.model.devices.inventory import DeviceClass, DeviceLocation
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.quantity import format_amount
from reconciler.model.selectors import NODE_NAME_FIELD, Requirement
from reconciler.model.storage import EVERYWHERE


def format_quantity(millis: int) -> str:
    return f"{millis}m" if millis % 1000 else format_amount("memory", millis // 1000)


def allocation_manifest(
    claim: ResourceClaim, plan: DeviceAllocation, classes: Mapping[str, DeviceClass], now: float
) -> Json:
    devices: Json = {"results": [_result(claim, each) for each in plan.choices]}
    if config := _config(claim, plan, classes):
        devices["config"] = config
    manifest: Json = {"devices": devices}
    if selector := _node_selector(plan.place):
        manifest["nodeSelector"] = selector
    if any(each.device.conditions for each in plan.choices):
        manifest["allocationTimestamp"] = format_time(now)
    return manifest


def consumers_manifest(consumers: Iterable[tuple[str, str, str, str]]) -> list[Json]:
    return [
        {"uid": uid, "name": name, "resource": resource} | ({"apiGroup": group} if group else {})
        for uid, name, resource, group in consumers
    ]


def _result(claim: ResourceClaim, choice: DeviceChoice) -> Json:
    option, device, share = choice
    result: Json = {
        "request": option.name,
        "driver": device.driver,
        "pool": device.pool,
        "device": device.name,
        "adminAccess": option.admin,
        "tolerations": option.written_tolerations,
        "bindingConditions": list(device.conditions),
        "bindingFailureConditions": list(device.failure_conditions),
    }
    if share is not None:
        unique = f"{claim.uid}/{claim.version}/{option.name}/{device.id}"
        result["shareID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, unique))
        result["consumedCapacity"] = {name: format_quantity(amount) for name, amount in share}
    return {field: value for field, value in result.items() if value}


def _config(
    claim: ResourceClaim, plan: DeviceAllocation, classes: Mapping[str, DeviceClass]
) -> list[Json]:
    """Return the allocation's config, the classes' first, since later entries override."""
    options = list(dict.fromkeys(each.option for each in plan.choices))
    by_class: dict[str, list[str]] = {}
    for option in options:
        by_class.setdefault(option.class_name, []).append(option.name)
    entries = [
        entry | {"source": "FromClass", "requests": requests}
        for name, requests in by_class.items()
        for entry in classes[name].config
    ]
    return entries + [
        entry | {"source": "FromClaim"}
        for entry in orjson.loads(claim.config or "[]")
        if any(option.is_among(entry.get("requests") or ()) for option in options)
    ]


def _node_selector(place: DeviceLocation) -> Json | None:
    if place.node is None and place.node_affinity == EVERYWHERE:
        return None
    by_name = Requirement(NODE_NAME_FIELD, "In", frozenset([place.node or ""]))
    term: dict[str, list[Json]] = {}
    for key, operator, values in (by_name,) if place.node else place.node_affinity[0]:
        part = "matchFields" if key == NODE_NAME_FIELD else "matchExpressions"
        entry: Json = {"key": key.removeprefix("\0"), "operator": operator}
        term.setdefault(part, []).append(entry | ({"values": sorted(values)} if values else {}))
    return {"nodeSelectorTerms": [term]}
