"""Simulated nodes. The API server takes a Node with its status, so nothing has to register."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

from reconciler.model.json import Json

GPU = "nvidia.com/gpu"
HOSTNAME = "kubernetes.io/hostname"

NodeState = Literal["Ready", "NotReady", "Unreachable"]
_CONDITIONS = {
    "Ready": ("True", "KubeletReady"),
    "NotReady": ("False", "KubeletNotReady"),
    "Unreachable": ("Unknown", "NodeStatusUnknown"),
}
_TAINTS = {
    "NotReady": "node.kubernetes.io/not-ready",
    "Unreachable": "node.kubernetes.io/unreachable",
}


def ready_node(
    name: str, allocatable: Mapping[str, object], labels: Mapping[str, str] | None = None
) -> Json:
    amounts = {"pods": "110"} | {resource: str(amount) for resource, amount in allocatable.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {HOSTNAME: name, "kubernetes.io/os": "linux", **(labels or {})},
        },
        "spec": {},
        "status": {
            "capacity": dict(amounts),
            "allocatable": amounts,
            "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}],
        },
    }


def status_in_state(state: NodeState) -> Json:
    """Return the status patch of a kubelet, or of the node lifecycle controller for a lost one."""
    status, reason = _CONDITIONS[state]
    ready = {"type": "Ready", "status": status, "reason": reason, "lastTransitionTime": timestamp()}
    return {"conditions": [ready]}


def taints_in_state(node: Json, state: NodeState) -> list[Json]:
    """Return the node's taints, as the node lifecycle controller would leave them."""
    kept = [each for each in node["spec"].get("taints", ()) if each["key"] not in _TAINTS.values()]
    effects = ("NoSchedule", "NoExecute") if state in _TAINTS else ()
    added = ({"key": _TAINTS[state], "effect": each, "timeAdded": timestamp()} for each in effects)
    return [*kept, *added]


def is_unreachable(node: Json) -> bool:
    conditions = node["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "Unknown") for each in conditions)


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
