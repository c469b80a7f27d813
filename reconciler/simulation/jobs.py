"""A job of a trace, and the pods that it is submitted as."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

import orjson

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.resources import Resources, format_resources, scaled, total
from reconciler.sandbox.nodes import GPU
from reconciler.sandbox.script import STOP_SECONDS

MAX_SECONDS = 10**10
"""Any time in a trace, in seconds. Unix time fits, and Unix time in milliseconds does not."""
TOTALS = ("total", "totals", "sum")  # the ids of a row that a spreadsheet's user has added
ONE_CPU: Resources = {"cpu": 1000}
# What the admission plugin ExtendedResourceToleration gives a pod that asks for GPUs.
GPU_TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
_GROUP = "members"
_TIME_LIMIT = keys.PREFIX + "time-limit"


class BadInput(Exception):
    """An input is invalid. The text names the place, and what is wrong there."""


class RealState(Enum):
    """What had really become of a job when its trace ended."""

    ENDED = auto()
    RUNNING = auto()
    WAITING = auto()
    WITHDRAWN = auto()  # while it waited


class Group(NamedTuple):
    """Equal members of a job."""

    name: str
    members: int
    minimum: int  # that its gang needs to start, or 0 for a pod that is in none
    requests: Resources
    placement: Json
    labels: Mapping[str, str] = {}
    host_ports: Sequence[tuple[str, str, int]] = ()


@dataclass(frozen=True, slots=True)
class Job:
    """A rigid gang, or one pod. Times are seconds on the trace's clock."""

    id: str
    submit: float
    run: float
    members: int = 1
    requests: Resources = field(default_factory=lambda: ONE_CPU)  # of each, on average
    limit: float | None = None
    user: str | None = None
    queue: str | None = None
    priority: int = 0
    annotations: Mapping[str, str] | None = None
    line: int | None = None  # in its file
    # Only the records of a real cluster give the rest.
    namespace: str | None = None
    user_groups: Sequence[str] = ()
    groups: Sequence[Group] = ()  # or else its members are equal
    sequence: int = 0  # orders the jobs of one moment
    waits_since: float | None = None  # for its queue position, if that is before its submission
    held_until: float | None = None
    grace: int = 0
    stop_seconds: float = 0  # that its pods take to go when they are evicted
    preempts: bool = True
    comes_back: bool = True  # after a preemption
    longer_runs: Sequence[float] = ()  # of its first tries, if it saves its work when preempted
    started: float | None = None  # when its last run really did
    real_state: RealState = RealState.ENDED
    until: float | None = None  # of any other state: when the trace ended, or it was withdrawn
    likely_run: float | None = None  # or else such a job runs until then
    was_running: bool = False  # when the trace began
    ran_on: Sequence[str] = ()  # each member's node, if that is known

    @property
    def is_unfinished(self) -> bool:
        return self.real_state is RealState.RUNNING

    @property
    def never_ran(self) -> bool:
        return self.real_state in (RealState.WAITING, RealState.WITHDRAWN)

    def open_run(self, seconds_left: float) -> float:
        """Return how long it runs if the trace has no end of it, given the time to `until`."""
        run = self.likely_run or max(self.run, seconds_left)
        return min(run, max(seconds_left, 1)) if self.real_state is RealState.WITHDRAWN else run

    @property
    def all_groups(self) -> Sequence[Group]:
        if self.groups:
            return self.groups
        placement = {"tolerations": [GPU_TOLERATION]} if GPU in self.requests else {}
        minimum = self.members if self.members > 1 else 0
        return [Group(_GROUP, self.members, minimum, self.requests, placement)]


class Skipped(NamedTuple):
    """A row that cannot run."""

    id: str
    line: int | None
    reason: str


def torn(line: int, error: Exception) -> str:
    """Return the warning for a last line that its writer did not finish."""
    return f"line {line} is the last, is cut short, and is dropped: {error}"


def made_of(job: Job, groups: Sequence[Group]) -> Job:
    """Return the job with these members."""
    members = sum(group.members for group in groups)
    requests = total(scaled(group.requests, group.members) for group in groups)
    return replace(job, groups=groups, members=members, requests=split(requests, members))


def split(amounts: Resources, members: int) -> Resources:
    return {name: -(-amount // members) for name, amount in amounts.items()}


def pods_of(job: Job, application: str, *, limits: bool = True) -> list[Json]:
    """Return the job's pods in rank order. Those of one group share all but their names."""
    spec: Json = {
        "schedulerName": "yunikorn",
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": job.grace,
        "priority": job.priority,
    }
    if not job.preempts:
        spec["preemptionPolicy"] = "Never"
    groups, annotations = job.all_groups, {STOP_SECONDS: f"{job.stop_seconds:g}"}
    if declared := [_task_group(group) for group in groups if group.minimum]:
        annotations[keys.TASK_GROUPS] = _json(declared)
    if job.user:
        of_groups = {"groups": job.user_groups} if job.user_groups else {}
        annotations[keys.USER_INFO] = _json({"user": job.user, **of_groups})
    if job.queue:
        annotations[keys.QUEUE] = job.queue
    annotations |= job.annotations or {}
    if not limits:
        annotations.pop(_TIME_LIMIT, None)
    elif job.limit is not None:
        spec["activeDeadlineSeconds"] = math.ceil(job.limit)
    home, pods = {"namespace": job.namespace} if job.namespace else {}, list[Json]()
    for group in groups:
        of_group = {keys.TASK_GROUP_NAME: group.name} if group.minimum else {}
        labels = {**group.labels, keys.APP_ID: application}
        meta = {**home, "labels": labels, "annotations": of_group | annotations}
        own = {**group.placement, **spec, "containers": [_container(group)]}
        pods += (
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": f"{application}-{rank}", **meta},
                "spec": own,
            }
            for rank in range(len(pods), len(pods) + group.members)
        )
    return pods


def _task_group(group: Group) -> Json:
    size = {"minMember": group.minimum, "minResource": format_resources(group.requests)}
    labels = {"labels": group.labels} if group.labels else {}
    return {"name": group.name, **size, **labels, **group.placement}


def _container(group: Group) -> Json:
    requests = format_resources(group.requests)
    extended = {name: amount for name, amount in requests.items() if "/" in name}
    resources = {"requests": requests} | ({"limits": extended} if extended else {})
    container: Json = {"name": "main", "image": "simulated", "resources": resources}
    if group.host_ports:
        container["ports"] = [
            {"hostIP": ip, "protocol": protocol, "hostPort": port, "containerPort": port}
            for ip, protocol, port in group.host_ports
        ]
    return container


def _json(value: object) -> str:
    return orjson.dumps(value).decode()
