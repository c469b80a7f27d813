"""Volcano's Job. It has no `suspend`, and its own commands for a restart spend a retry."""

from collections.abc import Mapping, Sequence

from reconciler.kube.kinds import PODS, Kind
from reconciler.model.json import Json
from reconciler.model.workloads.base import (
    TIME_LIMIT_REACHED,
    Adapter,
    Outcome,
    Status,
    Workload,
    WorkloadEdit,
    end_of,
)

COMMANDS = Kind("bus.volcano.sh/v1alpha1", "Command.bus.volcano.sh", "commands")
# The controller's private annotation for a pod that it is to delete and make again.
OUT_OF_SYNC = "volcano.sh/controller-out-of-sync"
_OUTCOMES = {
    **dict.fromkeys(("Completing", "Completed"), Outcome.COMPLETED),
    **dict.fromkeys(("Terminating", "Terminated"), Outcome.CANCELLED),
    "Failed": Outcome.FAILED,
}
_LOSSES = {"PodEvicted", "PodFailed", "*"}


class VolcanoJob(Adapter):
    kind, plural, versions = "Job.batch.volcano.sh", "jobs", ("v1alpha1",)
    aliases = ("vcjob", "vj")
    shows_timeouts = False
    rights = (("create", COMMANDS, None),)

    @property
    def title(self) -> str:
        return "VolcanoJob"

    def status(self, obj: Json, spec: Json, status: Json) -> Status:
        state = status.get("state") or {}
        phase = state.get("phase", "")
        if (outcome := _OUTCOMES.get(phase)) is None:
            return Status(suspended=phase in ("Aborting", "Aborted"))
        return Status(end_of(outcome, state.get("lastTransitionTime"), state.get("message")))

    def facts(self, spec: Json, status: Json) -> Json:
        owners = (spec, *(spec.get("tasks") or ()))
        policies = [each for owner in owners for each in owner.get("policies") or ()]
        events = {e for each in policies for e in (each.get("event"), *(each.get("events") or ()))}
        return {"fragile": not _LOSSES.isdisjoint(events)}

    def is_vital(self, workload: Workload, labels: Mapping[str, str]) -> bool:
        return bool(workload.facts.get("fragile"))

    def requeue(self, workload: Workload, pods: Sequence[str]) -> Sequence[WorkloadEdit]:
        body = {"metadata": {"annotations": {OUT_OF_SYNC: "true"}}}
        return [WorkloadEdit("merge", PODS, name, body) for name in pods]

    def end(self, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        target = {
            "apiVersion": workload.api_version,
            "kind": "Job",
            "name": workload.name,
            "uid": workload.uid,
            "controller": True,
        }
        command = {
            "apiVersion": COMMANDS.api_version,
            "kind": "Command",
            "metadata": {"name": f"time-limit-{workload.uid}", "ownerReferences": [target]},
            "action": "TerminateJob",
            "target": target,
            "reason": TIME_LIMIT_REACHED,
        }
        return [WorkloadEdit("create", COMMANDS, None, command)]
