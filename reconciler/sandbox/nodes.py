"""Simulated nodes. The API server takes a Node with its status, so nothing has to register."""

from collections.abc import Mapping

from reconciler.model.json import Json

GPU = "nvidia.com/gpu"
HOSTNAME = "kubernetes.io/hostname"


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
