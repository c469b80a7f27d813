"""The jobs that the demo's scenes submit. Each pod takes all of a node's GPUs."""

import json
from collections.abc import Awaitable, Callable, Mapping

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.sandbox.nodes import GPU
from reconciler.sandbox.stage import NODE_SIZE

Until = Callable[[Callable[[], bool], str], Awaitable[None]]
"""Waits for a condition, and is told what for."""

_WHOLE_NODE = {GPU: str(NODE_SIZE[GPU])}


def gang_of(job: str, size: int, annotations: Mapping[str, str]) -> list[Json]:
    groups = json.dumps([{"name": "workers", "minMember": size, "minResource": _WHOLE_NODE}])
    metadata = {**annotations, keys.TASK_GROUP_NAME: "workers", keys.TASK_GROUPS: groups}
    return [whole_node_pod(job, metadata, name=f"{job}-{rank}") for rank in range(size)]


def whole_node_pod(job: str, annotations: Mapping[str, str], *, name: str = "") -> Json:
    container = {"name": "main", "image": "busybox:1.37", "resources": {"limits": _WHOLE_NODE}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name or job,
            "labels": {keys.APP_ID: job, keys.QUEUE: "root.research"},
            "annotations": dict(annotations),
        },
        "spec": {"schedulerName": "yunikorn", "restartPolicy": "Never", "containers": [container]},
    }
