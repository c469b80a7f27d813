"""What a controller can ask of its driver."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from reconciler.kube.kinds import PODS, Kind, Subject
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.workloads.base import WorkloadEdit
from reconciler.state.jobs.job import Job
from reconciler.state.reports import Notice

T = TypeVar("T")


class Request(NamedTuple):
    verb: Literal["create", "replace", "patch", "merge", "amend", "delete"]
    kind: Kind
    namespace: str | None
    name: str | None
    body: Json
    subresource: str | None = None

    @property
    def path(self) -> str:
        return self.kind.path(self.namespace, self.name, self.subresource)


class ObjectWrite(Protocol):
    @property
    def request(self) -> Request: ...


@dataclass(frozen=True, slots=True, eq=False)
class Event:
    subject: Subject
    reason: str
    action: str
    note: str
    warning: bool
    at: float


@dataclass(slots=True)
class Computation(Generic[T]):
    """Pure work that takes too long for one step. The daemon does it in a thread."""

    work: Callable[[], T]
    result: T | None = None

    def run(self) -> None:
        self.result = self.work()


Write = Request | ObjectWrite | Event | Computation[Any]


def request_of(write: Request | ObjectWrite) -> Request:
    return write if isinstance(write, Request) else write.request


@dataclass(frozen=True, slots=True)
class PatchPod:
    """Lands only on this very version of the pod. It goes through the status subresource, which
    takes annotations too, so we need no permission to change a pod's spec."""

    pod: Pod
    annotations: Mapping[str, str] = field(default_factory=dict)
    status: Json = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()  # sent once it has landed

    @property
    def key(self) -> Hashable:
        return self.pod.uid, self.pod.version, *self.annotations.items(), *self.status

    @property
    def request(self) -> Request:
        meta: Json = {"uid": self.pod.uid, "resourceVersion": str(self.pod.version)}
        if self.annotations:
            # Records that came with a copied manifest must not become this pod's own.
            work = self.pod.ours
            records = {
                keys.ATTEMPT: work.attempt,
                keys.RESERVATION: work.reserved,
                keys.PREEMPTION: work.preempting,
                keys.RUN_TIME: self.pod.node,
            }
            copied = {key: None for key, record in records.items() if record is None}
            meta["annotations"] = {**copied, **self.annotations, keys.RECORDED_FOR: self.pod.uid}
        body = {"metadata": meta, "status": self.status}
        return Request("patch", PODS, self.pod.namespace, self.pod.name, body, "status")


@dataclass(frozen=True, slots=True)
class CreatePlaceholder:
    namespace: str
    name: str
    manifest: Json  # shared by a group's placeholders, so it has no name

    @property
    def key(self) -> Hashable:
        return self.name

    @property
    def request(self) -> Request:
        body = {**self.manifest, "metadata": {**self.manifest["metadata"], "name": self.name}}
        return Request("create", PODS, self.namespace, None, body)


@dataclass(frozen=True, slots=True)
class DeletePlaceholder:
    pod: Pod
    cause: str

    @property
    def key(self) -> Hashable:
        return self.pod.uid

    @property
    def request(self) -> Request:
        options = {"preconditions": {"uid": self.pod.uid}, "gracePeriodSeconds": 0}
        return Request("delete", PODS, self.pod.namespace, self.pod.name, options)


@dataclass(frozen=True, slots=True)
class EditWorkload:
    namespace: str
    edit: WorkloadEdit
    job: Job | None = None  # for whoever handles the answer

    @property
    def request(self) -> Request:
        verb, kind, name, body, subresource = self.edit
        return Request(verb, kind, self.namespace, name, body, subresource)


PodWrite = PatchPod | CreatePlaceholder | DeletePlaceholder
