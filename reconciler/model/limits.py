"""How large one object may be. docs/limits.md lists the limits, and what happens past them.

An excess is a phrase that names the limit, such as "1200 labels (the limit is 1000)".
"""

from collections.abc import Iterator
from typing import Any

from reconciler.decoding.objects import UNREAD
from reconciler.model.json import Json

MAX_LABELS = 1000
MAX_AMOUNTS = 10_000  # requests and limits, in all the containers of a pod
MAX_SELECTORS, MAX_SELECTOR_TEXT = 1000, 100_000  # in one claim
MAX_CONFIG_DEPTH = 200  # of opaque parameters: we copy them, and our encoder stops at 255

_POD_LISTS = (
    ("volumes", 1000),
    ("resourceClaims", 64),
    ("schedulingGates", 100),
    ("imagePullSecrets", 100),
)
# The most values in each part that is matched against many other objects.
_PARTS: dict[str, dict[str, int]] = {
    "Node": {"metadata.labels": 2000, "spec.taints": 2000, "status.allocatable": 256},
    "PodDisruptionBudget": {"spec.selector": 1000},
    "DaemonSet": {"spec.selector": 1000},
    "ResourceQuota": {"spec": 2000},
    "PersistentVolumeClaim": {"spec.selector": 1000},
    "PersistentVolume": {"spec.nodeAffinity": 10_000},
    "StorageClass": {"allowedTopologies": 10_000},
    "CSINode": {"spec.drivers": 1000},
    "CSIStorageCapacity": {"nodeTopology": 10_000},
}
_DEVICE_PARTS = {
    "ResourceClaim": "spec.devices",
    "ResourceClaimTemplate": "spec.spec.devices",
    "DeviceClass": "spec",
}


def past(count: int, what: str, most: int) -> str | None:
    """Return the excess, if the count is one."""
    return f"{count} {what} (the limit is {most})" if count > most else None


def too_many_values(value: Any, where: str, most: int) -> str | None:
    """Return the excess, if the JSON value holds more than so many others."""
    count = 0
    for level in _levels(value):
        if (count := count + sum(map(len, level))) > most:
            return f"over {most} values in {where}, which is the limit"
    return None


def excess_of(kind: str, obj: Json) -> str | None:
    """Return why an object is not to be read whole."""
    if kind == "Pod":
        return pod_excess(obj["metadata"], obj["spec"])
    if unread := obj["metadata"].get(UNREAD):
        return str(unread)
    if path := _DEVICE_PARTS.get(kind):
        return _device_excess(_part(obj, path))
    for path, most in _PARTS.get(kind, {}).items():
        if excess := too_many_values(_part(obj, path), path, most):
            return excess
    return None


def pod_excess(meta: Json, spec: Json) -> str | None:
    """Its placement rules are judged with its shape, once for all pods that have them."""
    if UNREAD in meta:
        return str(meta[UNREAD])
    for name, most in _POD_LISTS:
        if name in spec and len(spec[name] or ()) > most:
            return past(len(spec[name]), name, most)
    return past(len(meta.get("labels") or ()), "labels", MAX_LABELS) or past(
        count_amounts(spec), "requests and limits", MAX_AMOUNTS
    )


def count_amounts(spec: Json) -> int:
    count = 0
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        if size := container.get("resources"):
            count += len(size.get("requests") or ()) + len(size.get("limits") or ())
    return count


def _device_excess(devices: Json) -> str | None:
    depth = sum(1 for _ in _levels(devices.get("config")))
    options = [
        option
        for request in devices.get("requests") or ()
        for option in request.get("firstAvailable") or [request.get("exactly") or {}]
    ]
    selectors = [each for holder in (devices, *options) for each in holder.get("selectors") or ()]
    text = sum(len(_part(each, "cel").get("expression", "")) for each in selectors)
    return (
        past(depth, "levels of nesting in its config", MAX_CONFIG_DEPTH)
        or past(len(selectors), "selectors", MAX_SELECTORS)
        or past(text, "characters of selectors", MAX_SELECTOR_TEXT)
    )


def _part(obj: Json, path: str) -> Json:
    for name in path.split("."):
        obj = obj.get(name) or {}
    return obj


def _levels(value: Any) -> Iterator[list[Any]]:
    """Yield the arrays and objects at each depth."""
    level = [value]
    while level := [each for each in level if isinstance(each, list | dict)]:
        yield level
        level = [v for each in level for v in (each.values() if isinstance(each, dict) else each)]
