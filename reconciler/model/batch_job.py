"""A Job, for how many pods it can still be expected to make, and for how long they may run."""

from typing import NamedTuple

from reconciler.model.json import Json
from reconciler.model.memo import shared_copies
from reconciler.model.meta import parse_time
from reconciler.model.topology_requests import (
    NO_TOPOLOGY_REQUESTS,
    TopologyRequests,
    read_topology_requests,
)


class BatchJob(NamedTuple):
    wanted: int  # how many pods its controller is trying to keep running
    completions: int | None
    succeeded: int
    deadline: int | None  # activeDeadlineSeconds
    started: float | None  # only if it has a deadline
    topology_requests: TopologyRequests = NO_TOPOLOGY_REQUESTS

    def seconds_left(self, now: float) -> int | None:
        if self.deadline is None:
            return None
        return max(round((self.started or now) + self.deadline - now), 1)


_shared = shared_copies(BatchJob)


def parse_job(job: Json) -> BatchJob:
    spec, status = job["spec"], job.get("status", {})
    completions, succeeded = spec.get("completions"), status.get("succeeded", 0)
    succeeded += len(status.get("uncountedTerminatedPods", {}).get("succeeded", ()))
    ending = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")
    wanted = spec.get("parallelism", 1)
    if spec.get("suspend") or any(
        each["type"] in ending and each["status"] == "True" for each in status.get("conditions", ())
    ):
        wanted = 0
    elif completions is not None:
        wanted = min(wanted, completions - succeeded - _count(status.get("failedIndexes") or ""))
    elif succeeded:
        wanted = 0
    deadline = spec.get("activeDeadlineSeconds")
    is_timed = deadline is not None and status.get("startTime")
    started = parse_time(status["startTime"]) if is_timed else None
    topology_requests = read_topology_requests(job["metadata"].get("annotations") or {})
    return _shared(BatchJob(wanted, completions, succeeded, deadline, started, topology_requests))


def _count(indexes: str) -> int:
    """Return how many indexes a list such as `1,3-5` has."""
    ranges = (part.split("-") for part in indexes.split(",") if part)
    return sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges)
