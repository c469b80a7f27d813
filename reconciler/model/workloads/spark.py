"""The Spark operator's SparkApplication."""

from collections.abc import Mapping, Sequence

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.records import Suspension
from reconciler.model.workloads.base import (
    TIME_LIMIT_REACHED,
    Outcome,
    Status,
    Suspending,
    Workload,
    WorkloadEdit,
    end_of,
)

_ATTEMPTS = ("executionAttempts", "submissionAttempts")


class SparkApplication(Suspending):
    kind, plural = "SparkApplication.sparkoperator.k8s.io", "sparkapplications"
    versions, aliases = ("v1beta2",), ("sparkapp",)
    rights = (("patch", None, None), ("patch", None, "status"))

    def status(self, obj: Json, spec: Json, status: Json) -> Status:
        own = status.get("applicationState") or {}
        state, message = own.get("state", ""), own.get("errorMessage")
        failed = Outcome.TIMED_OUT if message == TIME_LIMIT_REACHED else Outcome.FAILED
        outcome = {"COMPLETED": Outcome.COMPLETED, "FAILED": failed}.get(state)
        end = end_of(outcome, status.get("terminationTime"), message) if outcome else None
        return Status(end, bool(spec.get("suspend")), state == "SUSPENDED")

    def facts(self, spec: Json, status: Json) -> Json:
        return {name: int(status.get(name) or 0) for name in _ATTEMPTS}

    def queue(self, spec: Json) -> object:
        options, driver = spec.get("batchSchedulerOptions") or {}, spec.get("driver") or {}
        labels = driver.get("labels") or {}
        return labels.get(keys.QUEUE) or options.get("queue") or labels.get("queue")

    def is_vital(self, workload: Workload, labels: Mapping[str, str]) -> bool:
        return labels.get("spark-role") != "executor"

    def refund(self, workload: Workload, suspension: Suspension) -> WorkloadEdit | None:
        """Return the edit that gives back the retry that the operator counts for a resumption."""
        before = {name: suspension.saved.get(name, 0) for name in _ATTEMPTS}
        owed = {name: n - 1 for name, n in before.items() if 0 < n <= workload.facts.get(name, 0)}
        return workload.patch({"status": owed}, "status", exact=True) if owed else None

    def end(self, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        state = {"state": "FAILED", "errorMessage": TIME_LIMIT_REACHED}
        status = {"applicationState": state, "terminationTime": format_time(now)}
        return [workload.patch({"status": status}, "status")]
