"""Making a job's reply. Its identity and state are the job's own, and nothing here judges them."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter

from reconciler.model.job_reply import JobName, JobReply, OtherJob, PodCounts, RequeueReply, tag_of
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.records import Requeue
from reconciler.model.resources import accumulate, scaled, total
from reconciler.model.time_limit import format_duration
from reconciler.model.wait_reasons import APPLICATION_REJECTED, NO_PODS, REQUEUED, SUSPENDED
from reconciler.model.workloads.base import End, Outcome
from reconciler.scheduler.explain import explain, owed_by_group
from reconciler.scheduler.scale_up.words import reworded
from reconciler.state.applications import Application, is_refused, read_user
from reconciler.state.cache import Cache
from reconciler.state.jobs import clock
from reconciler.state.jobs.job import Job
from reconciler.state.reports import WaitReason
from reconciler.web.site import Site

_age = attrgetter("age_order")

Cause = tuple[str | None, str | None]  # a reason and a message


class Describer:
    """Makes the job replies of one request, and remembers what the jobs have in common.

    A recorded wait has the figures of the last try. Given `explaining_seconds` of CPU, they are
    worked out afresh, as `explain` does, and left out once that time is spent.
    """

    def __init__(self, site: Site, *, explaining_seconds: float | None = None) -> None:
        self._site, self._cache, self._seconds_left = site, site.cache, explaining_seconds
        self._namesakes: dict[tuple[str, str, bool], Counter[str]] = {}
        self._replies: dict[Job, Json] = {}

    def name(self, job: Job) -> JobName:
        return JobName(job.namespace, job.name, job.kind, job.uid, self._ref(job))

    def reply(self, job: Job) -> JobReply:
        cache, app = self._cache, application_of(self._cache, job)
        pending = [pod for pod in job.pods.values() if pod.pending]
        bound = [pod for pod in job.pods.values() if pod.node and not pod.terminal]
        running = [pod for pod in bound if pod.live]
        counts = PodCounts(len(bound), len(pending), terminating=len(bound) - len(running))
        counts.rejected = sum(map(is_refused, pending))
        used, asked = _requests(bound), _requests(pending)
        size = dict(total((_requests(running) if counts.terminating else used, asked)))
        if app is not None and app.is_gang and leads_its_gang(cache, job, app):
            placeholders = [
                pod for pod in app.placeholders.values() if pod.node and not pod.terminal
            ]
            counts.placeholders = len(placeholders)
            accumulate(used, _requests(placeholders))
            counts.absent = self._add_absent_members(app, size) if job.end is None else 0
        key, limit = app.key if app else job.last_application, _time_limit(cache, job, running)
        reason, message = self._cause(job, app, pending, limit)
        return JobReply(
            namespace=job.namespace,
            name=job.name,
            kind=job.kind,
            uid=job.uid,
            ref=self._ref(job),
            state=job.state.value,
            application=key.id if key else None,
            user=user_name(job),
            queue=job.queue,
            gang=app.is_gang if app else job.was_gang,
            pods=counts,
            used=used,
            pending=asked,
            size=size,
            nodes=sorted({pod.node for pod in running if pod.node}),
            submitted=job.submitted,
            started=first_start(job),
            finished=job.end.at if job.end else None,
            time_limit=limit,
            ends_by=_ends_by(job, running),
            requeue=_requeue(job.last_requeue) if job.last_requeue else None,
            reason=reason,
            message=message,
        )

    def shared_reply(self, job: Job) -> Json:
        """Return the reply, made only once, for a job that has several rows."""
        if job not in self._replies:
            self._replies[job] = self.reply(job).as_json()
        return self._replies[job]

    def _ref(self, job: Job) -> str:
        """Return the shortest name that means this job alone.

        A name means an active job before an ended one, so ended namesakes do not force a tag on an
        active job.
        """
        key = job.namespace, job.origin.name, job.end is not None
        if (counts := self._namesakes.get(key)) is None:
            rivals = self._cache.jobs.named(job.namespace, job.origin.name)
            if job.end is not None:
                rivals += tuple(self._departed.get(key[:2], ()))
            if len(rivals) < 2:
                return job.name
            rivals = tuple(each for each in rivals if job.end or each.end is None)
            counts = self._namesakes[key] = Counter(n for each in rivals for n in _names(each))
        unique = (name for name in _names(job) if counts[name] < 2)
        return next(unique, None) or f"{_names(job)[1]}@{tag_of(job.uid)}"

    @cached_property
    def _departed(self) -> dict[tuple[str, str], list[Job]]:
        by_name: dict[tuple[str, str], list[Job]] = {}
        for job in self._site.journal.departed:
            by_name.setdefault((job.namespace, job.origin.name), []).append(job)
        return by_name

    def _add_absent_members(self, app: Application, size: dict[str, int]) -> int:
        """Add to `size` the slots of the gang that no pod waits for, and return their number."""
        leading = self._site.replica.leading
        if leading is None or (gang := leading.gangs.get(app)) is None or not gang.declaration:
            return 0
        present = Counter(pod.ours.group for pod in app.pods.values() if pod.pending)
        absent = Counter(owed_by_group(gang))
        for name, group in gang.declaration.groups.items():
            absent[name] = max(absent[name] - present[name], 0)
            shape = (gang.templates.get(name) or group).shape
            accumulate(size, scaled(shape.requests, absent[name]) if absent[name] else {})
        return absent.total()

    def _cause(
        self, job: Job, app: Application | None, pending: list[Pod], limit: int | None
    ) -> Cause:
        if job.end is not None:
            return _how_it_ended(job, job.end, limit)
        if job.is_suspended:
            return SUSPENDED, f"{job.kind} {job.name} gets no room until it is resumed"
        if pending and app is not None:
            return self._why_it_waits(job, app)
        if job.is_being_requeued and job.last_requeue:
            return REQUEUED, "Its next pods are made once the old ones have stopped"
        if job.running:
            return None, None
        failed = last_failure(job)
        if failed is not None and is_refused(failed):
            return APPLICATION_REJECTED, how_it_failed(failed)
        hint = how_it_failed(failed) if failed else "`kubectl describe` says why, if that lasts"
        return NO_PODS, f"None of its pods waits or runs. {hint}"

    def _why_it_waits(self, job: Job, app: Application) -> Cause:
        site, leading = self._site, self._site.replica.leading
        pod = first_waiting(site, job)
        assert pod is not None
        if leading is None or (wait := wait_of(site, job, app)) is None:
            condition = pod.ours.condition
            return condition if condition and (leading is None or is_refused(pod)) else (None, None)
        if wait.exact or self._seconds_left is None:
            return wait.reason, wait.message
        if self._seconds_left <= 0:
            return wait.reason, wait.headline
        began = time.thread_time()
        answer = explain(leading, pod, site.clock())
        self._seconds_left -= time.thread_time() - began
        return answer["reason"], answer["message"]


def first_start(job: Job) -> float | None:
    """Return when the job first started, or None.

    A replica that never saw the pods that were requeued has only the record of them.
    """
    requeues = (job.record.earlier, job.record.requeue) if job.record else ()
    starts = (job.started, *(each.last_bound for each in requeues if each))
    return min(filter(None, starts), default=None)


def user_name(job: Job) -> str:
    return read_user(job.user_info).name


def application_of(cache: Cache, job: Job) -> Application | None:
    """Return the application of its pods: of one that waits or runs, if there is one."""
    pod = next(job.live_pods(), None) or next(reversed(job.pods.values()), None)
    return cache.apps.of_pod.get(pod.uid) if pod else None


def job_of_pod(cache: Cache, pod: Pod) -> Job | None:
    """Return the pod's job. A placeholder is in no job, and counts for that of its gang."""
    if not pod.is_placeholder:
        return cache.jobs.of_pod.get(pod.uid)
    app = cache.apps.of_pod.get(pod.uid)
    return job_of_gang(cache, app) if app else None


def job_of_gang(cache: Cache, app: Application) -> Job | None:
    """Return the job of the gang's oldest live member.

    Several jobs can make one gang, and its slots count for this one.
    """
    first = app.originator
    if first is None or not first.live:
        live = [pod for pod in app.pods.values() if pod.live]
        first = min(live, key=_age) if live else max(app.pods.values(), key=_age, default=None)
    return cache.jobs.of_pod.get(first.uid) if first else None


def leads_its_gang(cache: Cache, job: Job, app: Application) -> bool:
    return job_of_gang(cache, app) is job


def first_waiting(site: Site, job: Job) -> Pod | None:
    """Return the job's oldest pending pod, preferring one that has a wait reason."""
    waits = site.replica.leading.reports.waits if site.replica.leading else {}
    pending = [pod for pod in job.pods.values() if pod.pending] if job.pending else []
    with_reason = [pod for pod in pending if pod.uid in waits and not is_refused(pod)]
    return min(with_reason or pending, key=_age, default=None)


def wait_of(site: Site, job: Job, app: Application) -> WaitReason | None:
    leading, pod = site.replica.leading, first_waiting(site, job)
    if leading is None or pod is None:
        return None
    ask = leading.backlog.asks.get(app)
    if ask and ask.wait:
        return reworded(leading, pod.uid, ask.wait)
    return leading.reports.waits.get(pod.uid)


def failed_pods(job: Job) -> Iterator[Pod]:
    """Yield the pods that failed by themselves, and were not deleted or evicted."""
    return (pod for pod in job.pods.values() if pod.phase == "Failed" and not pod.deleting)


def last_failure(job: Job) -> Pod | None:
    return max(failed_pods(job), key=_age, default=None)


def how_it_failed(pod: Pod) -> str:
    if pod.ours.expired:
        return f"Pod {pod.name} reached its time limit"
    if pod.node is None and pod.ours.condition is not None:
        return pod.ours.condition.message
    return f"Pod {pod.name} failed" + (f" on node {pod.node}" if pod.node else "")


def _how_it_ended(job: Job, end: End, limit: int | None) -> Cause:
    reason, message = end.outcome.value, end.message
    if end.outcome is Outcome.COMPLETED:
        return None, None
    if end.outcome is Outcome.TIMED_OUT and limit:
        return reason, f"It has reached its time limit of {format_duration(limit)}"
    if end.outcome is Outcome.FAILED and (pod := last_failure(job)):
        reason = APPLICATION_REJECTED if is_refused(pod) and not job.started else reason
        if job.workload is not None:
            message = ". ".join(filter(None, (message.rstrip("."), how_it_failed(pod))))
    return reason, message or None


def _time_limit(cache: Cache, job: Job, running: list[Pod]) -> int | None:
    """Return the longest limit of its pods, or the deadline of its Job if that is tighter."""

    def limit_of(pod: Pod) -> int | None:
        if pod.pending:
            asked = cache.timing.time_limit(pod, cache.apps.of_pod[pod.uid])
            return asked and asked + job.extension
        return _least(clock.limit_of(job, pod), pod.deadline if pod.own_limit else None)

    # Pods that are alike have one limit, and a sweep may have thousands.
    examples = {pod.own_limit: pod for pod in running or job.pods.values()}.values()
    limit = max(filter(None, map(limit_of, examples)), default=None) or job.last_limit
    if limit is None and (workload := job.workload):
        asked = _least(workload.time_limit, workload.template_time_limit)
        limit = asked and asked + job.extension
    batch_job = cache.batch_jobs.get(job.origin.uid)
    # To end a Job at its limit, we give it a deadline of 1 s.
    return _least(limit, batch_job.deadline if batch_job and batch_job.deadline != 1 else None)


def _least(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def _ends_by(job: Job, running: list[Pod]) -> float | None:
    last = 0.0
    for pod in running:
        began = pod.started or pod.ours.bound_at or pod.created
        ends = filter(None, (clock.ends_at(job, pod), pod.deadline and began + pod.deadline))
        if (end := min(ends, default=None)) is None:
            return None
        last = max(last, end)
    return last or None


def _requeue(requeue: Requeue) -> RequeueReply:
    namespace, _, name = requeue.by.partition("/")
    other = OtherJob(namespace, name) if name else None
    return RequeueReply(
        requeue.at, requeue.count, requeue.reason, requeue.note, other, requeue.lost
    )


def _requests(pods: list[Pod]) -> dict[str, int]:
    amounts: dict[str, int] = {}
    for pod in pods:
        accumulate(amounts, pod.shape.requests)
    return amounts


def _names(job: Job) -> tuple[str, str]:
    return job.name, f"{job.kind.lower()}/{job.name}"
