"""The devices that one node can use, and who has them."""

from collections import defaultdict

from reconciler.model.devices.inventory import Device
from reconciler.model.devices.manifests import format_quantity
from reconciler.model.json import Json
from reconciler.state.cache import Cache
from reconciler.state.devices.inventory import Pool
from reconciler.web.usable_capacity import is_unfit


def devices_of(cache: Cache, node: str) -> list[Json]:
    shelves, real = cache.devices.inventory.stock(node).shelves, cache.devices.real
    claims: dict[str, list[Json]] = defaultdict(list)
    for result, claim in real.allocated_of({d.id for _, shelf in shelves for d in shelf.devices}):
        pods = [name for _, name, resource, _ in claim.consumers if resource == "pods"]
        claims[result.device].append(
            claim.key._asdict() | {"adminAccess": result.admin, "pods": pods}
        )
    return [
        _describe(cache, pool, device)
        | {
            "classes": sorted(
                name for name, members in shelf.by_class.items() if device in members
            ),
            "claims": claims[device.id],
        }
        for pool, shelf in shelves
        for device in shelf.devices
    ]


def _describe(cache: Cache, pool: Pool, device: Device) -> Json:
    real, fault = cache.devices.real, None
    if pool.fault:
        fault = f"pool {device.pool} is {pool.fault}"
    elif device.unsupported:
        fault = f"this scheduler cannot honour {device.unsupported}"
    state = "unusable" if fault else "free"
    if real.recorded.is_used(device) or real.usage.is_used(device):
        state = "allocated" if real.recorded.is_used(device) else "held"
    fields = zip(device.layout.written, device.values, strict=True)
    return {
        "driver": device.driver,
        "pool": device.pool,
        "name": device.name,
        "local": device.place.node is not None,
        "shareable": device.shareable,
        "state": state,
        "usable": not is_unfit(pool, device),
        "fault": fault,
        "attributes": {name: value for (part, name, _), value in fields if part == "attributes"},
        "capacity": {name: format_quantity(each.value) for name, each in device.capacity.items()},
        "consumed": {name: format_quantity(a) for name, a in real.usage.consumed(device).items()},
        "taints": [each._asdict() for each in device.taints],
    }
