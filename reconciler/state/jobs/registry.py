"""All the jobs: those that have a pod of ours, and the batch workloads that name us.

Objects arrive in any order. A pod whose owner is not known yet is filed under that owner, and its
job gives way to the true one when the owner arrives. A pod stays in its job when its owner goes.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from typing import Any

from reconciler.model.memo import shared_copies, shared_path
from reconciler.model.pod import Pod
from reconciler.model.records import Extension, JobRecord
from reconciler.model.workloads.base import Outcome, Workload
from reconciler.state.applications import Application, Applications
from reconciler.state.jobs import clock
from reconciler.state.jobs.dependencies import Cause, Unmet, outcome_of, unmet
from reconciler.state.jobs.identity import (
    APPLICATION,
    POD,
    Origin,
    Workloads,
    is_called,
    path_of,
)
from reconciler.state.jobs.job import Job, JobState
from reconciler.state.jobs.records import JobRecords
from reconciler.state.signals import Signal

_PLAIN = {state: (state, None, ()) for state in JobState}  # shared, to spare the cycle collector
_shared = shared_copies(tuple[object, ...])


class Jobs:
    """All jobs, by pod and by name. Its signals run on every replica, after the change."""

    def __init__(self, apps: Applications, scheduler_names: Container[str]) -> None:
        self.of_pod: dict[str, Job] = {}
        self.workloads, self.records = Workloads(), JobRecords()
        self.unmet: dict[Job, Unmet] = {}
        self.pod_changed: Signal[[Job, Pod | None, Pod | None]] = Signal()
        # A job's state or record changed. True if that bears on whether or how long its pods run.
        self.changed: Signal[[Job, bool]] = Signal()
        # A job has no object left or, with True, has proved to be a part of another job.
        self.removed: Signal[[Job, bool]] = Signal()
        self._apps, self._names = apps, scheduler_names
        self._named: dict[str, tuple[Job, ...]] = {}  # by the path of their origin, oldest first
        self._dependents: dict[str, dict[Job, None]] = {}  # by the path of a name that they await
        self._awaited: dict[Job, tuple[str, ...]] = {}

    def __iter__(self) -> Iterator[Job]:
        return (job for namesakes in self._named.values() for job in namesakes)

    def named(self, namespace: str, name: str) -> tuple[Job, ...]:
        """Return the jobs whose origin has that name."""
        return self._named.get(path_of(namespace, name), ())

    def is_known(self, job: Job) -> bool:
        return job in self.named(job.namespace, job.origin.name)

    def find(self, namespace: str, text: str) -> Job | Workload | None:
        """Return the newest job that NAME or KIND/NAME means, or another scheduler's workload."""
        name, workloads = text.rpartition("/")[2], self.workloads
        jobs = [job for job in self.named(namespace, name) if is_called(job.origin, text)]
        if living := [job for job in jobs if not job.deleted]:
            return max(living, key=lambda job: job.submitted)
        others = workloads.named(namespace, name)
        called = (w for w in others if is_called(Origin(w.adapter.title, w.name), text))
        return next(called, jobs[-1] if jobs else None)

    def is_gone(self, namespace: str, text: str) -> bool:
        found = self.find(namespace, text)
        return found is None or (isinstance(found, Job) and found.deleted is not None)

    def follow_pod(self, old: Pod | None, new: Pod | None, app: Application, now: float) -> None:
        """Update the pod's job. `app` is the application that the pod is in, or has left."""
        pod = new or old
        assert pod is not None
        job = self.of_pod.get(pod.uid)
        if job is not None and (new is None or new.is_placeholder):
            self._update(job, job.pods[pod.uid], None, app, now)
        elif job is not None and new and old and old.ours.app_id == new.ours.app_id:
            self._update(job, old, new, app, now)
        elif new is not None and not new.is_placeholder:
            self._file(new, app, now)

    def put_workload(self, workload: Workload, now: float) -> list[str]:
        """Take in a workload, and return the UIDs of the pods that it has moved to another job."""
        old = self.workloads.by_uid.get(workload.uid)
        self.workloads.put(workload)
        moved = []
        if old is None or old.owner != workload.owner:
            for job in self.named(workload.namespace, workload.name):
                if job.origin.uid in ("", workload.uid) and job.kind != APPLICATION:
                    moved += self._file_again(job, now)
        jobs = self._jobs_of(workload)
        if not jobs and (top := self._top_to_open(workload)):
            jobs = [self._job_for(workload.namespace, top, None)]
        for job in jobs:
            if job.origin.uid == workload.uid:
                self._attach(job, workload, now)
            self._review(job, now)
        self._review_dependents(workload.namespace, workload.name, now)
        return moved

    def drop_workload(self, uid: str, now: float) -> None:
        if (workload := self.workloads.by_uid.get(uid)) is not None:
            self.workloads.drop(workload)
            for job in self._jobs_of(workload):
                job.deleted = now
                self._review(job, now)
            self._review_dependents(workload.namespace, workload.name, now)

    def follow_config(self) -> None:
        """Place the jobs that have not started in their queues again."""
        for job in self:
            if job.started is None and (pod := next(job.live_pods(), None)):
                job.queue = self._apps.of_pod[pod.uid].account.queue.path
            elif job.started is None and job.workload and job.end is None:
                self._place(job, job.workload)

    def revise(self, job: Job, now: float, **changes: Any) -> None:
        """Change the job's record. Only the leader does."""
        blank = JobRecord(namespace=job.namespace, name=job.origin.name, at=0)
        record = job.record or blank
        # Of two copies the later wins, so no two may have one time.
        at = max(round(now, 3), record.at + 0.001, job.submitted)
        job.record = self.records.current[job.key] = record.model_copy(update=changes | {"at": at})
        _count_doomed(job)
        self.records.revised.emit()
        self._review(job, now)

    def restore(
        self, current: dict[str, JobRecord], extensions: Mapping[str, Extension], now: float
    ) -> None:
        """Replace the records and extensions with these, and review the jobs that they change."""
        records = self.records
        news = {*_differing(records.current, current), *_differing(records.extensions, extensions)}
        records.current, records.extensions = current, extensions
        for namespace, name in sorted(news):
            for job in self.named(namespace, name):
                self._take_records(job)
                self._review(job, now)

    def _origin_of(self, pod: Pod, app: Application) -> Origin:
        origin = self.workloads.origin_of(pod)
        if origin.kind != POD:
            return origin
        if origin.uid != pod.uid and (parent := self.of_pod.get(origin.uid)):
            return parent.origin if parent.namespace == pod.namespace else origin
        if not app.implicit and (app.is_gang or pod.ours.app_id == app.key.id):
            return Origin(APPLICATION, app.key.id, app.key.discriminator)
        return origin

    def _file(self, pod: Pod, app: Application, now: float) -> None:
        origin, earlier = self._origin_of(pod, app), self.of_pod.get(pod.uid)
        if earlier is not None and earlier.origin == origin:
            self._update(earlier, earlier.pods[pod.uid], pod, app, now)
            return
        if earlier is not None:
            self._take_out(earlier, earlier.pods[pod.uid], app, now)
        self._update(self._job_for(pod.namespace, origin, pod), None, pod, app, now)
        if origin.uid != pod.uid:  # the pods that it has made may have been listed before it
            for job in self.named(pod.namespace, pod.name):
                if job.origin.uid == pod.uid:
                    self._file_again(job, now)

    def _file_again(self, job: Job, now: float) -> list[str]:
        pods = list(job.pods.values())
        for pod in pods:
            self._file(pod, self._apps.of_pod[pod.uid], now)
        return [pod.uid for pod in pods]

    def _take_out(self, job: Job, pod: Pod, app: Application, now: float) -> None:
        self._count(job, pod, -1, app, now)
        del job.pods[pod.uid], self.of_pod[pod.uid]
        if job.pods or job.workload:
            self._review(job, now)
        else:
            self._remove(job, merged=True)

    def _job_for(self, namespace: str, origin: Origin, pod: Pod | None) -> Job:
        path = path_of(namespace, origin.name)
        namesakes = self._named.get(path, ())
        for job in reversed(namesakes):
            if job.origin == origin and (pod is None or _is_of_run(job, pod)):
                return job
        workload = self.workloads.by_uid.get(origin.uid)
        if workload is not None and workload.namespace == namespace:
            uid = f"{workload.uid}-{origin.part}" if origin.part else workload.uid
            job = Job(
                namespace, origin, uid, pod.created if pod and origin.part else workload.created
            )
            self._attach(job, workload, 0)
        else:
            assert pod is not None
            is_named = origin.uid and origin.kind != APPLICATION
            job = Job(namespace, origin, origin.uid if is_named else pod.uid, pod.created)
        self._named[shared_path(path)] = (*namesakes, job)
        if self.records.current or self.records.extensions:
            for each in self._named[path]:
                self._take_records(each)
        return job

    def _jobs_of(self, workload: Workload) -> list[Job]:
        namesakes = self.named(workload.namespace, workload.name)
        return [job for job in namesakes if job.origin.uid == workload.uid]

    def _top_to_open(self, workload: Workload) -> Origin | None:
        """Return the origin of the workload's job, if that is to be listed before it has a pod.

        A TrainJob names no scheduler, and its JobSet, a namesake, may be listed before it.
        """
        workloads = self.workloads
        for each in filter(self._is_ours, workloads.named(workload.namespace, workload.name)):
            if (top := workloads.top_of(each)).uid in workloads.by_uid and (
                workload.uid in (each.uid, top.uid)
            ):
                return top
        return None

    def _is_ours(self, workload: Workload) -> bool:
        adapter, named = workload.adapter, workload.schedulers
        # One that we have suspended has no pods, and nothing else might show that it is ours.
        is_recorded = workload.creator or workload.suspension
        is_routed = is_recorded and adapter.has_templates and named <= {"default-scheduler"}
        return not adapter.is_service and bool(is_routed or any(n in self._names for n in named))

    def _attach(self, job: Job, workload: Workload, now: float) -> None:
        is_first, job.workload, asked = job.workload is None, workload, workload.time_limit
        if is_first and not job.origin.part:
            job.submitted = min(job.submitted, workload.created)
        if is_first and job.pods:  # its kind decides which pods share a clock
            job.clocks = None
            for pod in filter(_is_bound, job.pods.values()):
                app = self._apps.of_pod[pod.uid]
                clock.count(job, app, pod, pod.live, _ended_at(pod, now))
        tightest = job.time_limit if job.running else None
        job.time_limit = min(asked, tightest) if asked and tightest else asked or tightest
        if not (job.pods or job.started):
            self._place(job, workload)

    def _place(self, job: Job, workload: Workload) -> None:
        is_stamped = workload.creator and not workload.adapter.is_built_in
        job.user_info = workload.creator if is_stamped else workload.template_user
        job.queue = self._apps.queue_for(job.namespace, workload.queue, job.user_info)

    def _take_records(self, job: Job) -> None:
        """Give the job its record and extension.

        Of successive runs under one key, a record belongs to the last that had begun by its time.
        """
        runs = [each for each in self.named(job.namespace, job.origin.name) if each.key == job.key]

        def is_its_own(at: float) -> bool:
            begun = [each for each in runs if each.submitted <= at]
            return bool(begun) and max(begun, key=lambda each: each.submitted) is job

        record, extension = self.records.current.get(job.key), self.records.extensions.get(job.key)
        job.record = record if record and is_its_own(record.at) else None
        job.forced_extension = extension.seconds if extension and is_its_own(extension.at) else 0
        if job.record is not None:
            job.met |= frozenset(job.record.met)
        _count_doomed(job)

    def _update(
        self, job: Job, old: Pod | None, new: Pod | None, app: Application, now: float
    ) -> None:
        pod = new or old
        assert pod is not None
        if new is None:
            del job.pods[pod.uid], self.of_pod[pod.uid]
            job.last_application, job.was_gang = app.key, app.is_gang
            job.last_limit = clock.limit_of(job, pod) or job.last_limit
        else:
            job.pods[pod.uid], self.of_pod[pod.uid] = new, job
        if old is None or new is None or not _is_as_before(old, new):
            self._note(job, old, new, app, now)
            self._review(job, now, pod_change=(old, new))
            return
        if new.pending and not job.started:
            job.queue, job.user_info = app.account.queue.path, app.user_info
        self.pod_changed.emit(job, old, new)

    def _note(
        self, job: Job, old: Pod | None, new: Pod | None, app: Application, now: float
    ) -> None:
        pod = new or old
        assert pod is not None
        work = pod.ours
        if old is None:
            job.newest_pod = max(job.newest_pod, pod.created)
            job.submitted = min(job.submitted, pod.created)
            if pod.owner and pod.owner.kind == POD and pod.owner.uid not in job.parents:
                job.parents |= {pod.owner.uid}
        if pod.node is not None and not (old and old.node):
            bound_at = work.bound_at or now
            if job.started is None or bound_at < job.started:
                job.started = bound_at
                job.queue = work.recorded_queue or app.account.queue.path
                job.user_info = work.user_info
        elif job.started is None:
            job.queue, job.user_info = app.account.queue.path, app.user_info
        if new is not None and new.live:
            self._count(job, new, 1, app, now)  # first, so that its clock does not stop in between
        elif old is None or old.live:
            now = now if old else _ended_at(pod, now)
            job.note_end(pod, now)
            if old is None and pod.node:
                clock.count(job, app, pod, 0, now)
        if old is not None:
            self._count(job, old, -1, app, now, pod)

    def _count(
        self, job: Job, pod: Pod, sign: int, app: Application, now: float, last: Pod | None = None
    ) -> None:
        """Add or subtract a pod in the job's counts. `last` is the version that it ended with."""
        work = pod.ours
        if pod.pending:
            job.pending += sign
            job.held += sign * work.held
            if work.after:
                job.after = job.after or Counter()
                job.after[work.after] += sign
                job.after = +job.after
        elif pod.live:
            job.running += sign
            if job.record is not None:
                job.doomed += sign * _is_doomed(job, pod)
            if work.recorded_limit:
                clock.count(job, app, last or pod, sign, now)

    def _review(
        self, job: Job, now: float, pod_change: tuple[Pod | None, Pod | None] | None = None
    ) -> None:
        """Judge the job afresh, and signal what has changed. `pod_change` goes first."""
        if job.workload or not (job.pending or job.running) or job.end:
            job.end = job.judge(now)
        if job.after or (job.workload and job.workload.after) or job in self._awaited:
            self._follow_dependencies(job, now)
        if job.workload and not job.running:
            job.time_limit = job.workload.time_limit
        if pod_change is not None:
            self.pod_changed.emit(job, *pod_change)
        before, job.last_summary = job.last_summary, self._summary(job)
        if job.last_summary != before:
            self.changed.emit(job, bool(before) and job.last_summary[2] != before[2])
            if self._dependents:
                self._review_dependents(job.namespace, job.origin.name, now)
        if not (job.pods or job.is_wanted) and self.is_known(job):
            self._remove(job, merged=False)
            self._review_dependents(job.namespace, job.origin.name, now)

    def _summary(self, job: Job) -> tuple[object, ...]:
        workload, record, state = job.workload, job.record, job.state
        if workload is None and record is None and not (job.after or job.forced_extension):
            return _PLAIN[state]
        stops: tuple[object, ...] = (
            job.end is None,
            job.is_suspended,
            job.is_being_requeued,
            self.unmet.get(job),
        )
        stops += (sum(self.is_gone(job.namespace, name) for name in job.dependencies),)
        if workload and record and record.timed_out_tasks:  # which pods stand for those changes
            stops += (workload.version, record.timed_out_tasks)
        own = workload and (workload.bad_time_limit, workload.suspension, workload.status)
        edits = workload and workload.suspension and workload.generation
        summary = state, record, (*stops, job.time_limit, job.extension, own), edits
        return summary if record or (workload and workload.suspension) else _shared(summary)

    def _remove(self, job: Job, *, merged: bool) -> None:
        path = path_of(job.namespace, job.origin.name)
        if others := tuple(each for each in self._named.pop(path) if each is not job):
            self._named[path] = others
        if job in self._awaited:
            self._await(job, ())
        job.pods = {}  # the API still lists it, and the emptied table has kept its size
        self.removed.emit(job, merged)

    def _follow_dependencies(self, job: Job, now: float) -> None:
        names = job.dependencies
        done = (n for n in names if outcome_of(self.find(job.namespace, n)) is Outcome.COMPLETED)
        job.met = job.met.union(done)
        if names != self._awaited.get(job, ()):
            self._await(job, names)
        before, found = self.unmet.pop(job, None), unmet(job, self.find) if names else None
        if found is not None:
            self.unmet[job] = found
        if found != before and any(each and each.cause is Cause.CIRCLE for each in (found, before)):
            self._review_dependents(job.namespace, job.origin.name, now)

    def _await(self, job: Job, names: tuple[str, ...]) -> None:
        def paths(texts: tuple[str, ...]) -> set[str]:
            return {path_of(job.namespace, text.rpartition("/")[2]) for text in texts}

        self.unmet.pop(job, None)
        for path in paths(self._awaited.pop(job, ())):
            del self._dependents[path][job]
            if not self._dependents[path]:
                del self._dependents[path]
        for path in paths(names):
            self._dependents.setdefault(path, {})[job] = None
            self._awaited[job] = names

    def _review_dependents(self, namespace: str, name: str, now: float) -> None:
        for job in list(self._dependents.get(path_of(namespace, name), ())):
            self._review(job, now)


def _is_as_before(old: Pod, new: Pod) -> bool:
    was, now = old.ours, new.ours
    return (
        old.node == new.node
        and old.live == new.live
        and was.held == now.held
        and was.after == now.after
        and was.recorded_limit == now.recorded_limit
    )


def _is_of_run(job: Job, pod: Pod) -> bool:
    """Return whether the pod belongs to this run of the job.

    Bare pods under one id are one job for as long as some of them wait or run.
    """
    if job.kind != APPLICATION:
        return True
    if pod.live:
        return bool(job.pending or job.running) or pod.created < job.last_end // 1
    is_later = not (job.pending or job.running) and pod.created > job.last_end
    return not is_later and (pod.ours.finished or job.submitted) >= job.submitted


def _is_bound(pod: Pod) -> bool:
    return pod.node is not None


def _is_doomed(job: Job, pod: Pod) -> bool:
    return bool((requeue := job.last_requeue) and requeue.whole and job.was_taken(pod))


def _count_doomed(job: Job) -> None:
    job.doomed = sum(_is_doomed(job, pod) for pod in job.live_pods() if pod.node)


def _ended_at(pod: Pod, now: float) -> float:
    """Return when a pod ended that had ended before we saw it, going by its own times."""
    return min(pod.ours.finished or pod.ours.bound_at or pod.created, now)


def _differing(
    old: Mapping[str, JobRecord | Extension], new: Mapping[str, JobRecord | Extension]
) -> Iterator[tuple[str, str]]:
    """Yield the namespace and name of each job that has another record."""
    for key, record in (*old.items(), *new.items()):
        if old.get(key) != new.get(key):
            yield record.namespace, record.name
