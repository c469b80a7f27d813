"""How large one object may be. An excess is a phrase such as "1200 labels (the limit is 1000)".

The API server stores objects that would stall any scheduler. So each object is measured where it is
read, and one that is past a limit is *set aside*. Other work is still scheduled, and every replica
comes to the same verdict. The aim is that no object costs over 250 ms of CPU in one step, or 50
MiB. To limit how many objects a namespace may have, use a ResourceQuota.

The webhooks refuse a pod or a pod template that is past a limit. An object that is stored all the
same gets a Warning event every 30 minutes. `kubectl get events -A --field-selector reason=SetAside`
finds them all. The object is read again as soon as it is within the limits, and can always be
deleted. Meanwhile:

- A waiting pod is not scheduled, and its condition names the limit.
- A bound pod still counts on its node and in its queue. Its affinity rules are not applied to other
  pods.
- A ResourceClaim keeps its allocated devices. Pods that wait for it name the limit.
- The gang of a PodGroup or of an operator's workload is invalid, and its pods name the limit.
- A Namespace's labels and annotations are still read.
- The scheduler acts as if an object of any other kind did not exist. The API server still enforces
  a ResourceQuota or a disruption budget.

Some gangs are within the limits, since real jobs come near them, and still take longer in one step.
None comes near the Lease's 15 s. These are CPU times on virtual time, with 200 nodes, on a shared
core of an AMD EPYC:

- A gang whose members have rules about other pods: 0.13 to 0.2 ms a member, so up to 2 s.
- A gang of 20,000: 0.3 s. With a segment for each member: 1.1 s and 63 MiB.
- A gang of up to 8 different members whose rules cannot be met: 0.5 s.
- 64 terms of 15 requirements that must each look at all of 400 running pods: 0.12 s.

A *value* is one item of a JSON array or one field of a JSON object, at any depth.
"""

from collections.abc import Iterator
from typing import Any

from reconciler.decoding.objects import UNREAD
from reconciler.model.json import Json

MAX_LABELS = 1000
"""Labels of a pod."""
MAX_AMOUNTS = 10_000
"""Requests and limits, in all the containers of a pod."""
MAX_SELECTORS = 1000
"""Device selectors in one ResourceClaim, its template or a DeviceClass."""
MAX_SELECTOR_TEXT = 100_000
"""Characters in all those selectors."""
MAX_CONFIG_DEPTH = 200
"""Levels of nesting in a claim's opaque parameters. The scheduler copies them, and its encoder
stops at 255."""

POD_LISTS = {"volumes": 1000, "resourceClaims": 64, "schedulingGates": 100, "imagePullSecrets": 100}
"""The most entries in each list of a pod's spec."""
PARTS: dict[str, dict[str, int]] = {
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
"""The most values in each part that is matched against many other objects."""
_DEVICE_PARTS = {
    "ResourceClaim": "spec.devices",
    "ResourceClaimTemplate": "spec.spec.devices",
    "DeviceClass": "spec",
}


def past(count: int, what: str, most: int) -> str | None:
    """Return the excess, if the count is one."""
    return f"{count} {what} (the limit is {most})" if count > most else None


def too_many_values(value: Any, where: str, most: int) -> str | None:
    """Return the excess, if the JSON value contains more than so many others."""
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
    for path, most in PARTS.get(kind, {}).items():
        if excess := too_many_values(_part(obj, path), path, most):
            return excess
    return None


def pod_excess(meta: Json, spec: Json) -> str | None:
    """Return why a pod is not to be read whole.

    Its placement rules are judged with its shape, once for all pods that have them.
    """
    if UNREAD in meta:
        return str(meta[UNREAD])
    for name, most in POD_LISTS.items():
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
