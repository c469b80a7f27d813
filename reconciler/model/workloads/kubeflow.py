"""The jobs of Kubeflow's training operator and MPI operator."""

from collections.abc import Mapping, Sequence

from reconciler.kube.kinds import JOBS
from reconciler.model.json import Json
from reconciler.model.records import Suspension
from reconciler.model.workloads.base import (
    Outcome,
    Status,
    Suspending,
    Workload,
    WorkloadEdit,
    end_by_conditions,
    true_conditions,
)
from reconciler.model.workloads.batch import past_deadline

_ROLE, _INDEX = "training.kubeflow.org/replica-type", "training.kubeflow.org/replica-index"


class TrainingJob(Suspending):
    def __init__(self, title: str) -> None:
        self.kind, self.plural = f"{title}.kubeflow.org", f"{title.lower()}s"

    def status(self, obj: Json, spec: Json, status: Json) -> Status:
        policy = spec.get("runPolicy") or {}
        end = end_by_conditions(status, ("Succeeded",), ("Failed",))
        if end and end.outcome is Outcome.FAILED and "longer than specified" in end.message:
            end = end._replace(outcome=Outcome.TIMED_OUT)
        return Status(end, bool(policy.get("suspend")), "Suspended" in true_conditions(status))

    def facts(self, spec: Json, status: Json) -> Json:
        workers = (spec.get("pytorchReplicaSpecs") or {}).get("Worker") or {}
        return {"elastic": "elasticPolicy" in spec and workers.get("restartPolicy") != "Never"}

    def is_vital(self, workload: Workload, labels: Mapping[str, str]) -> bool:
        """Return True, except for an elastic job's later workers: the first has the rendezvous."""
        is_spare = labels.get(_ROLE, "").lower() == "worker" and labels.get(_INDEX) != "0"
        return not (is_spare and workload.facts.get("elastic"))

    def suspended_spec(self, workload: Workload) -> Json:
        return {"runPolicy": {"suspend": True}}

    def resumed_spec(self, workload: Workload, suspension: Suspension) -> Json:
        return {"runPolicy": {"suspend": False}}

    def end(self, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        policy = {"activeDeadlineSeconds": 1, "cleanPodPolicy": "Running"}
        return [workload.patch({"spec": {"runPolicy": policy}})]


class MPIJob(TrainingJob):
    """An MPIJob, which the MPI operator serves as v2beta1, and the training operator as v1."""

    versions = ("v2beta1", "v1")
    rights = (("patch", None, None), ("patch", JOBS, None))

    def end(self, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        """End the launcher's Job too.

        The MPI operator reads its own deadline only when it makes that.
        """
        edits = super().end(workload, now)
        has_job = workload.api_version.endswith("v2beta1")
        return [*edits, past_deadline(f"{workload.name}-launcher")] if has_job else edits


ADAPTERS = (
    *map(TrainingJob, ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")),
    MPIJob("MPIJob"),
)
