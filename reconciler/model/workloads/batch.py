"""A Job, and the kinds that run Jobs: a JobSet, and Kubeflow Trainer's TrainJob.

The Job controller counts a pod only while the pod has its finalizer. So one that loses the
finalizer before it is evicted spends no retry, causes no back-off, and does not count as a success.
"""

from collections.abc import Mapping, Sequence
from functools import cache

from reconciler.kube.kinds import JOBS, Kind
from reconciler.model.json import Json
from reconciler.model.meta import format_time, parse_time
from reconciler.model.workloads.base import (
    TIME_LIMIT_REACHED,
    Adapter,
    End,
    Outcome,
    Status,
    Workload,
    WorkloadEdit,
    end_by_conditions,
)

TRACKING_FINALIZER = "batch.kubernetes.io/job-tracking"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_JOB_SETS = Kind("jobset.x-k8s.io/v1alpha2", "JobSet.jobset.x-k8s.io", "jobsets")


def past_deadline(name: str) -> WorkloadEdit:
    """Return the edit that fails the Job of this name with DeadlineExceeded."""
    return WorkloadEdit("merge", JOBS, name, {"spec": {"activeDeadlineSeconds": 1}})


class BatchJobAdapter(Adapter):
    kind, plural, is_built_in = JOBS.name, JOBS.plural, True

    def status(self, obj: Json, spec: Json, status: Json) -> Status:
        end = end_by_conditions(
            status, ("SuccessCriteriaMet", "Complete"), ("FailureTarget", "Failed")
        )
        # At the deadline its controller deletes the pods, and then writes why. If that write meets
        # a conflict, the next turn counts them as failures, and blames `backoffLimit`.
        if end and end.outcome is Outcome.FAILED and _is_past_deadline(spec, status, end.at):
            end = End(Outcome.TIMED_OUT, end.at, "It has reached its activeDeadlineSeconds")
        return Status(end, bool(spec.get("suspend")))

    def facts(self, spec: Json, status: Json) -> Json:
        is_sweep = max(spec.get("parallelism", 1), spec.get("completions") or 1) > 1
        return _job_facts(is_sweep, "backoffLimitPerIndex" in spec, _fails_on_exit(spec))

    def is_vital(self, workload: Workload, labels: Mapping[str, str]) -> bool:
        return False

    def why_not_requeued(self, workload: Workload) -> str | None:
        if workload.facts.get("failsOnExit"):
            return (
                "a FailJob rule of its podFailurePolicy can match an evicted pod. Put an Ignore "
                "rule for the condition DisruptionTarget before it"
            )
        return None

    def end(self, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        return [workload.patch(past_deadline(workload.name).body)]


class JobSet(Adapter):
    kind, plural, versions = _JOB_SETS.name, _JOB_SETS.plural, ("v1alpha2",)
    rights = (("patch", None, "status"),)

    def status(self, obj: Json, spec: Json, status: Json) -> Status:
        end = end_by_conditions(status, ("Completed",), ("Failed",))
        return Status(end, bool(spec.get("suspend")))

    def end(self, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        return [workload.patch(_failed_job_set(now), "status")]


class TrainJob(Adapter):
    kind, plural, versions = "TrainJob.trainer.kubeflow.org", "trainjobs", ("v1alpha1",)
    has_templates, rights = False, (("patch", _JOB_SETS, "status"),)

    def status(self, obj: Json, spec: Json, status: Json) -> Status:
        end = end_by_conditions(status, ("Complete",), ("Failed",))
        return Status(end, bool(spec.get("suspend")))

    def end(self, workload: Workload, now: float) -> Sequence[WorkloadEdit]:
        """Fail its JobSet, whose end it takes on. Its own deadline cannot be changed once set."""
        return [WorkloadEdit("merge", _JOB_SETS, workload.name, _failed_job_set(now), "status")]


@cache
def _job_facts(is_sweep: bool, retries_by_index: bool, fails_on_exit: bool) -> Json:
    """Return one copy for all Jobs that are alike, of which a cluster can have 50,000."""
    return {"sweep": is_sweep, "retriesByIndex": retries_by_index, "failsOnExit": fails_on_exit}


def _is_past_deadline(spec: Json, status: Json, at: float | None) -> bool:
    seconds, started = spec.get("activeDeadlineSeconds"), status.get("startTime")
    return bool(at and seconds and started and at >= parse_time(started) + seconds)


def _failed_job_set(now: float) -> Json:
    condition = {
        "type": "Failed",
        "status": "True",
        "reason": TIME_LIMIT_REACHED,
        "message": "It has reached its time limit",
        "lastTransitionTime": format_time(now),
    }
    return {"status": {"terminalState": "Failed", "conditions": [condition]}}


def _fails_on_exit(spec: Json) -> bool:
    """Return whether a FailJob rule can match an evicted pod.

    Such a rule is tried on every pod that ends, whether or not it has the finalizer.
    """
    for rule in (spec.get("podFailurePolicy") or {}).get("rules") or ():
        conditions = [each["type"] for each in rule.get("onPodConditions") or ()]
        if "DisruptionTarget" in conditions:
            return bool(rule["action"] == "FailJob")
        if rule["action"] == "FailJob" and rule.get("onExitCodes"):
            return True
    return False
