"""A job of a trace, and the pods that it is submitted as."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.resources import Resources, format_resources
from reconciler.sandbox.nodes import GPU
from reconciler.sandbox.script import STOP_SECONDS

ONE_CPU: Resources = {"cpu": 1000}
# What the admission plugin ExtendedResourceToleration gives a pod that asks for GPUs.
GPU_TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
_GROUP = "members"
_TIME_LIMIT = keys.PREFIX + "time-limit"


class BadInput(Exception):
    """Its text names the place and what is wrong there."""


@dataclass(frozen=True, slots=True)
class Job:
    """A rigid gang of equal members. Times are seconds on the trace's clock."""

    id: str
    submit: float
    run: float
    members: int = 1
    requests: Resources = field(default_factory=lambda: ONE_CPU)  # of each member
    limit: float | None = None
    user: str | None = None
    queue: str | None = None
    priority: int = 0
    annotations: Mapping[str, str] | None = None
    line: int | None = None  # in its file


class Skipped(NamedTuple):
    """A row that cannot run."""

    id: str
    line: int | None
    reason: str


def pods_of(job: Job, application: str, *, limits: bool = True) -> list[Json]:
    """In rank order. They share all but their names."""
    requests = format_resources(job.requests)
    tolerations = {"tolerations": [GPU_TOLERATION]} if GPU in requests else {}
    extended = {name: amount for name, amount in requests.items() if "/" in name}
    resources = {"requests": requests} | ({"limits": extended} if extended else {})
    spec = {
        "schedulerName": "yunikorn",
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "priority": job.priority,
        "containers": [{"name": "main", "image": "simulated", "resources": resources}],
        **tolerations,
    }
    annotations = {STOP_SECONDS: "0"}
    if job.members > 1:
        group = {"name": _GROUP, "minMember": job.members, "minResource": requests, **tolerations}
        annotations |= {keys.TASK_GROUPS: _json([group]), keys.TASK_GROUP_NAME: _GROUP}
    if job.user:
        annotations[keys.USER_INFO] = _json({"user": job.user})
    if job.queue:
        annotations[keys.QUEUE] = job.queue
    annotations |= job.annotations or {}
    if not limits:
        annotations.pop(_TIME_LIMIT, None)
    elif job.limit is not None:
        spec["activeDeadlineSeconds"] = math.ceil(job.limit)
    meta = {"labels": {keys.APP_ID: application}, "annotations": annotations}
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"{application}-{rank}", **meta},
            "spec": spec,
        }
        for rank in range(job.members)
    ]


def _json(value: object) -> str:
    return orjson.dumps(value).decode()
