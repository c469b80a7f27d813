"""The writes by which a victim's pod is removed."""

from dataclasses import dataclass
from enum import Enum, auto

from reconciler.controllers.writes import Request
from reconciler.kube.kinds import PODS
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.workloads.batch import TRACKING_FINALIZER


class Step(Enum):
    DRY_RUN = auto()
    EVICT = auto()
    CONDEMN = auto()  # sets DisruptionTarget, by which a Job's failure policy knows a victim
    DELETE = auto()


@dataclass(frozen=True, slots=True)
class Eviction:
    pod: Pod
    step: Step
    grace: int
    at: float

    @property
    def dry_run(self) -> bool:
        return self.step is Step.DRY_RUN

    @property
    def request(self) -> Request:
        pod, where = self.pod, (PODS, self.pod.namespace, self.pod.name)
        if self.step is Step.CONDEMN:
            condition = {
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "PreemptionByScheduler",
                "message": "Its room is reclaimed, and preemption.budget-patience has run out",
                "lastTransitionTime": format_time(self.at),
            }
            patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
            return Request("patch", *where, patch, "status")
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": self.grace}
        if self.step is Step.DELETE:
            return Request("delete", *where, options)
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {**options, "dryRun": ["All"] * self.dry_run},
        }
        return Request("create", *where, body, "eviction")


@dataclass(frozen=True, slots=True)
class Tracking:
    """The write that has the Job controller count a pod's end or not, with our annotation."""

    pod: Pod
    on: bool

    @property
    def request(self) -> Request:
        pod = self.pod
        meta: Json = {"uid": pod.uid, "annotations": {keys.UNTRACKED: None if self.on else pod.uid}}
        if self.on:  # not if it has been evicted meanwhile, or is about to be
            meta |= {"finalizers": [TRACKING_FINALIZER], "resourceVersion": str(pod.version)}
        else:
            meta["$deleteFromPrimitiveList/finalizers"] = [TRACKING_FINALIZER]
            if pod.ours.untracked:  # a change, so that no write which gives it back can still land
                meta["annotations"][keys.FENCE] = str(pod.version)
        return Request("patch", PODS, pod.namespace, pod.name, {"metadata": meta}, "status")
