"""KubeRay's RayCluster and RayJob.

A RayJob can be suspended only with `shutdownAfterJobFinishes: true`. One that its owner keeps
suspended after a requeue therefore keeps that field too.
"""

from collections.abc import Mapping, Sequence

from reconciler.kube.kinds import JOBS
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.records import Suspension
from reconciler.model.workloads.base import (
    Adapter,
    End,
    Outcome,
    Status,
    Suspending,
    Workload,
    WorkloadEdit,
    end_of,
)
from reconciler.model.workloads.batch import past_deadline

_SHUTDOWN = "shutdownAfterJobFinishes"
_COMPLETE = {"FAILED": Outcome.FAILED, "STOPPED": Outcome.CANCELLED}


def _is_worker(labels: Mapping[str, str]) -> bool:
    return labels.get("ray.io/node-type") == "worker"


class RayCluster(Adapter):
    """A RayCluster has no failed state, so at its limit it is left suspended, and annotated."""

    kind, plural = "RayCluster.ray.io", "rayclusters"

    def status(self, obj: Json, spec: Json, status: Json) -> Status:
        meta, suspended = obj["metadata"], bool(spec.get("suspend"))
        annotated_at = (meta.get("annotations") or {}).get(keys.TIMED_OUT)
        timed_out = suspended and annotated_at == str(meta.get("generation", 0))
        return Status(End(Outcome.TIMED_OUT) if timed_out else None, suspended)

    def is_vital(self, workload: Workload, labels: Mapping[str, str]) -> bool:
        return not _is_worker(labels)

    def end(self, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        generation = workload.generation + (not workload.status.suspended)
        meta = {"annotations": {keys.TIMED_OUT: str(generation)}}
        return [workload.patch({"metadata": meta, "spec": {"suspend": True}}, exact=True)]


class RayJob(Suspending):
    kind, plural = "RayJob.ray.io", "rayjobs"
    rights = (("patch", None, None), ("patch", JOBS, None))

    def status(self, obj: Json, spec: Json, status: Json) -> Status:
        state, outcome = status.get("jobDeploymentStatus"), None
        if state == "Complete":
            outcome = _COMPLETE.get(status.get("jobStatus", ""), Outcome.COMPLETED)
        elif state in ("Failed", "ValidationFailed"):
            is_late = status.get("reason") == "DeadlineExceeded"
            outcome = Outcome.TIMED_OUT if is_late else Outcome.FAILED
        end = end_of(outcome, status.get("endTime"), status.get("message")) if outcome else None
        return Status(end, bool(spec.get("suspend")), state == "Suspended")

    def facts(self, spec: Json, status: Json) -> Json:
        mode, strategy = (
            spec.get("submissionMode", "K8sJobMode"),
            spec.get("deletionStrategy") or {},
        )
        policies = [(strategy.get(end) or {}).get("policy") for end in ("onSuccess", "onFailure")]
        return {
            _SHUTDOWN: bool(spec.get(_SHUTDOWN)),
            "guest": bool(spec.get("clusterSelector")),
            "interactive": mode == "InteractiveMode",
            "submitted": mode == "K8sJobMode" and status.get("jobDeploymentStatus") == "Running",
            # KubeRay takes either of these beside shutdownAfterJobFinishes for an invalid spec.
            "neverShutDown": bool(strategy.get("deletionRules")) or "DeleteNone" in policies,
        }

    def is_vital(self, workload: Workload, labels: Mapping[str, str]) -> bool:
        return not _is_worker(labels)

    def why_not_requeued(self, workload: Workload) -> str | None:
        if workload.facts.get("guest"):
            return "a RayJob with a clusterSelector cannot be suspended"
        if workload.facts.get("neverShutDown"):
            return "a RayJob with deletionRules, or the policy DeleteNone, cannot be suspended"
        if workload.facts.get("interactive"):
            return "nothing would submit a RayJob in InteractiveMode again"
        return super().why_not_requeued(workload)

    def suspended_spec(self, workload: Workload) -> Json:
        """Return both fields, since KubeRay fails a job that is suspended without the second."""
        return {"suspend": True, _SHUTDOWN: True}

    def resumed_spec(self, workload: Workload, suspension: Suspension) -> Json:
        return {"suspend": False, _SHUTDOWN: bool(suspension.saved.get(_SHUTDOWN))}

    def end(self, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        """End the submitter's Job too, which KubeRay would leave to go on making pods."""
        shutdown = {} if workload.facts.get("neverShutDown") else {_SHUTDOWN: True}
        own = workload.patch({"spec": {"activeDeadlineSeconds": 1, **shutdown}})
        return [own, past_deadline(workload.name)] if workload.facts.get("submitted") else [own]
