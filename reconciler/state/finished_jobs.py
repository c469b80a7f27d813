"""What each job has done, until it has finished and has its record in the log."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from reconciler.model.job import Job
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, accumulate, format_resources
from reconciler.state.app_records import REJECTED, TIMED_OUT
from reconciler.state.applications import Application
from reconciler.state.names import workload_of

MAX_UNLOGGED = 100_000  # while no leader takes them; past that the oldest get no record
_MAX_SPANS = 50_000  # a job's size is taken from its first so many pods
_RETRY_SECONDS = 600  # for a Job's next pod, which a back-off delays by up to six minutes
_UNSTARTED = {REJECTED: "Rejected", TIMED_OUT: "TimedOut"}


@dataclass(slots=True, eq=False)
class _Run:
    app: Application
    first: Pod
    live: int = 0
    spans: list[tuple[float, float, Resources]] = field(default_factory=list)  # of ended pods
    end: float = 0
    limit: int | None = None
    outcome: str = "Cancelled"
    judged: float = 0  # the creation of the pods that the outcome is of


class FinishedJobs:
    """A job is an application or, among pods with no id, the pods of one controller."""

    def __init__(self, jobs: Mapping[str, Job]) -> None:
        self._jobs = jobs
        self._of_pod: dict[str, Hashable] = {}
        self._runs: dict[Hashable, _Run] = {}
        self._ended: dict[Hashable, None] = {}  # those with no live pod

    def __len__(self) -> int:
        return len(self._ended)

    def follow(self, pod: Pod, app: Application, ended: float | None) -> None:
        key = self._of_pod.get(pod.uid) or _key(pod, app)
        if (run := self._runs.get(key)) is None:
            run = self._runs[key] = _Run(app, pod)
        if pod.uid not in self._of_pod:
            self._of_pod[pod.uid] = key
            self._ended.pop(key, None)
            run.live += 1
            if pod.age_order < run.first.age_order:
                run.first = pod
        if ended is not None:
            run.app = app
            self._end(key, run, pod, ended)

    def take(self, until: float) -> list[Json]:
        """The records of those that had finished by then. They are forgotten."""
        return [_record(self._forget(key)) for key in self._finished(until)]

    def drop(self, until: float) -> None:
        for key in self._finished(until):
            self._forget(key)

    def _end(self, key: Hashable, run: _Run, pod: Pod, time: float) -> None:
        del self._of_pod[pod.uid]
        run.live, run.end = run.live - 1, max(run.end, time)
        if (began := pod.ours.bound_at) and len(run.spans) < _MAX_SPANS:
            # A start is in whole seconds, and must not seem to be before the end that it followed.
            run.spans.append((began, max(time // 1, began + 0.5), pod.shape.requests))
            run.limit = max(run.limit or 0, pod.own_limit or 0) or None
        # Operators delete workers when all is done, and a driver judges its executors.
        made_by_a_pod = pod.owner is not None and pod.owner.kind == "Pod"
        if pod.terminal and not (pod.deleting or made_by_a_pod) and pod.created >= run.judged:
            reason = pod.ours.condition.reason if pod.ours.condition else ""
            if pod.phase == "Failed":
                run.outcome = _UNSTARTED.get(reason, "Failed")
            elif pod.created > run.judged or run.outcome == "Cancelled":
                run.outcome = "Succeeded"
            run.judged = pod.created
        if not run.live:
            self._ended[key] = None
            if len(self._ended) > MAX_UNLOGGED:
                self._forget(next(iter(self._ended)))

    def _finished(self, until: float) -> list[Hashable]:
        def is_over(run: _Run) -> bool:
            job = self._jobs.get(run.first.owner.uid) if run.first.owner else None
            return run.end + (_RETRY_SECONDS if job and job.wanted > 0 else 0) <= until

        return [key for key in self._ended if is_over(self._runs[key])]

    def _forget(self, key: Hashable) -> _Run:
        del self._ended[key]
        return self._runs.pop(key)


def _key(pod: Pod, app: Application) -> Hashable:
    if app.implicit:
        return pod.owner.uid if pod.owner else pod.uid
    return app


def _peak(run: _Run) -> tuple[int, Resources]:
    """The most pods that were bound at once, and what they asked for."""
    steps = [(began, 1, requests) for began, _, requests in run.spans]
    steps += [(ended, -1, requests) for _, ended, requests in run.spans]
    bound, most, used, peak = 0, 0, dict[str, int](), dict[str, int]()
    for _, sign, requests in sorted(steps, key=lambda step: step[:2]):
        bound += sign
        accumulate(used, requests, sign)
        if bound > most:
            most, peak = bound, dict(used)
    return most, peak


def _record(run: _Run) -> Json:
    first, account, (members, peak) = run.first, run.app.account, _peak(run)
    start = min((began for began, _, _ in run.spans), default=None)
    workload = workload_of(first)
    by_id = workload.kind == "Pod" and first.ours.app_id == run.app.key.id and not run.app.implicit
    return {
        "namespace": first.namespace,
        "name": run.app.key.id if by_id else workload.name,
        "uid": first.uid,
        "user": account.user.name,
        "queue": account.queue.path,
        "submit": format_time(first.created),
        "start": start and format_time(start),
        "end": format_time(max(run.end, start or 0)),
        "outcome": run.outcome,
        "members": members,
        "resources": format_resources(peak),
        "limit": run.limit,
        "priority": first.priority,
    }
