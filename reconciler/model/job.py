"""A Job, for how many pods it can still be expected to make."""

from reconciler.model.json import Json


def pods_wanted(job: Json) -> int:
    """How many pods the Job controller is trying to keep running."""
    spec, status = job["spec"], job.get("status", {})
    ending = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")
    if spec.get("suspend") or any(
        each["type"] in ending and each["status"] == "True" for each in status.get("conditions", ())
    ):
        return 0
    parallelism: int = spec.get("parallelism", 1)
    succeeded: int = status.get("succeeded", 0)
    if spec.get("completions") is None:
        return 0 if succeeded else parallelism
    return min(parallelism, int(spec["completions"]) - succeeded)
