"""Recording jobs: the history's stories, of every scheduler's pods, appended to a file.

A job's last record is kept in memory while the job has an object, since its next is made from it.
"""

from collections.abc import Iterator
from sys import intern

import structlog
from msgspec import Struct, structs

from reconciler.controllers.work_queue import WorkQueue
from reconciler.model.history import Story, encode_story
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.recording import MERGED
from reconciler.model.sources import volcano
from reconciler.model.sources.base import GangDemand
from reconciler.recording.file import RecordingFile
from reconciler.recording.gangs import declaration_of, with_assembly
from reconciler.recording.packed import PackedRows
from reconciler.recording.pseudonyms import Renamer
from reconciler.state.cache import Cache
from reconciler.state.history.archive import StoredStory, id_of, row_of
from reconciler.state.history.history import History
from reconciler.state.history.observed import Observed, Stay, is_over, start_of
from reconciler.state.history.story import close_unseen, has_lasting_uid, unreported
from reconciler.state.jobs.job import Job, JobState

log = structlog.get_logger()

_KUEUE = "kueue.x-k8s.io/"
_KUEUE_QUEUES = (_KUEUE + "queue-name", _KUEUE + "local-queue-name")
_DELAY_SECONDS = 5.0  # from news of a job until its record, so that a burst makes one line
_BYTES_PER_SECOND = 40  # packed. A long record waits longer, which bounds what a busy job appends.


class _Terms(Struct, gc=False):
    """What a job's objects said while they were there."""

    demand: GangDemand | None = None
    kueue_queue: str = ""


class JobRecorder:
    def __init__(self, cache: Cache, file: RecordingFile, renamer: Renamer | None) -> None:
        self._cache, self._file, self._renamer = cache, file, renamer
        self._history = History(cache)
        self._rows = self._history.archive.rows = PackedRows()
        self._listed: list[Observed] | None = None  # the first listing's jobs, until recorded
        self._changed = WorkQueue[Observed]()
        self._terms: dict[Observed, _Terms] = {}
        self._kueue_queues: dict[str, str] = {}  # by a workload's UID
        cache.jobs.removed.subscribe(self._job_removed)  # before the history forgets it
        self._history.follow()
        self._history.noted.subscribe(self._noted)
        cache.jobs.pod_changed.subscribe(self._pod_changed)
        cache.jobs.changed.subscribe(lambda job, _: self._note_wait(job, None))

    def __len__(self) -> int:
        return len(self._history.observed)

    def note_queue(self, obj: Json) -> None:
        """Note the queue of Kueue's that a workload names."""
        meta = obj["metadata"]
        if queue := (meta.get("labels") or {}).get(_KUEUE_QUEUES[0]):
            self._kueue_queues[intern(meta["uid"])] = intern(queue)

    def forget_queue(self, uid: str) -> None:
        self._kueue_queues.pop(uid, None)

    def take_over(self, began: float, unseen_from: float) -> None:
        """Go on with the file's stories, and end those whose jobs the first listing lacks."""
        history, now = self._history, self._cache.now
        history.archive.horizon = began - 1
        history.unseen_from = unseen_from
        for row in self._rows_in_file():
            self._rows[row.id] = row
        history.take_over(unseen_from)
        self._listed = list(history.observed.values())[::-1]
        claimed = {seen.id for seen in self._listed if history.row_of(seen)}
        for id_ in sorted(id_ for id_ in self._rows if id_ not in claimed):
            if (row := self._rows.pop(id_)).end is None:
                self._append(close_unseen(row.story, unseen_from, now))

    def write_next(self, until: float) -> bool:
        """Record one job that is to be by `until`. Returns False if none is."""
        if (seen := self._listed.pop() if self._listed else self._changed.pop(until)) is None:
            return False
        try:
            if self._observed(seen.job) is seen:
                self._record(seen)
        except OSError:
            raise
        except Exception as fault:  # a bug with one job must not end a week's recording
            job = f"{seen.job.namespace}/{seen.job.name}"
            log.error("cannot record a job", exc_info=fault, job=job)
            self._history.note_reported(seen)
        if not self._cache.jobs.is_known(seen.job):
            self._forget(seen)
        return True

    def _record(self, seen: Observed) -> None:
        history, job = self._history, seen.job
        if history.is_reported(seen):
            history.note_reported(seen)
        elif job.end is not None and (successor := history.successor_of(seen)):
            history.hand_over(seen, successor)
        else:
            story = self._append(self._story_of(seen))
            row = row_of(story, encode_story(story))
            row.is_own = True
            self._rows[seen.id] = row
            history.note_reported(seen)

    def _noted(self, seen: Observed) -> None:
        if self._listed is not None:
            size = self._rows.packed_size(seen.id) if seen.job.end is None else 0
            delay = max(_DELAY_SECONDS, size / _BYTES_PER_SECOND)
            self._changed.enqueue_at(seen, self._cache.now + delay)

    def _job_removed(self, job: Job, merged: bool) -> None:
        if merged and (seen := self._history.observed.get(job)):
            self._changed.forget(seen)
            self._terms.pop(seen, None)
            if (row := self._rows.get(seen.id)) and (row.kind, row.name) == (job.kind, job.name):
                self._append(structs.replace(self._rows.pop(seen.id).story, state=MERGED))

    def _forget(self, seen: Observed) -> None:
        self._changed.forget(seen)
        self._terms.pop(seen, None)
        namesakes = self._cache.jobs.named(seen.job.namespace, seen.job.origin.name)
        if all(each.id != seen.id for each in filter(None, map(self._observed, namesakes))):
            self._rows.pop(seen.id, None)

    def _observed(self, job: Job) -> Observed | None:
        return self._history.observed.get(job)

    def _pod_changed(self, job: Job, old: Pod | None, new: Pod | None) -> None:
        if new is None or (seen := self._observed(job)) is None:
            return
        if old is None or old.pending:
            self._note_terms(seen, new)
            self._note_wait(job, new)

    def _note_terms(self, seen: Observed, pod: Pod) -> None:
        """Note the job's pod group and Kueue queue, which may be gone when its record is made."""
        member, workload = pod.ours.member, seen.job.workload
        demand = self._cache.sources.demand_of(member) if member else None
        if demand and (demand.fault or not _wants_pods(demand)):
            demand = None
        queue = self._kueue_queues.get(workload.uid) if workload else None
        queue = queue or next(filter(None, map(pod.labels.get, _KUEUE_QUEUES)), None)
        if demand or queue:
            terms = self._terms.setdefault(seen, _Terms())
            terms.demand, terms.kueue_queue = demand or terms.demand, queue or terms.kueue_queue

    def _note_wait(self, job: Job, pod: Pod | None) -> None:
        """Note the waits that no scheduler could end. Kueue's are those of a scheduler."""
        if (seen := self._observed(job)) is None:
            return
        state, reason = job.state, ""
        if state is JobState.HELD or (job.is_suspended and not _is_kueues(job)):
            reason = state.value
        elif job in self._cache.jobs.unmet:
            reason = "Dependency"
        elif state is JobState.WAITING and (pod := pod or next(job.live_pods(), None)):
            is_gated = any(not gate.startswith(_KUEUE) for gate in pod.ours.gates)
            reason = "SchedulingGated" if is_gated else ""
        self._history.note_wait(seen, reason)

    def _story_of(self, seen: Observed) -> Story:
        job, now, last = seen.job, self._cache.now, self._history.row_of(seen)
        present = (pod for pod in job.pods.values() if not is_over(pod))
        stays = [*unreported(seen, last), *(Stay(pod, start_of(pod, now)) for pod in present)]
        if waiting := next((stay.pod for stay in stays if stay.start is None), None):
            self._note_terms(seen, waiting)
        terms = self._terms.get(seen) or _Terms()
        if terms.demand and (members := [stay.pod for stay in stays if stay.pod.ours.member]):
            seen.declared = declaration_of(terms.demand, members)
        story = self._history.report(seen, now)
        if any(role.minimum for role in story.roles):
            story = with_assembly(story, stays, last.story.runs if last else ())
        # The cache has placed it by no config of this cluster's. The replay's will place it.
        works = (stay.pod.ours for stay in sorted(stays, key=lambda stay: stay.pod.age_order))
        named = next(filter(None, (work.recorded_queue or work.queue for work in works)), None)
        kueues = terms.kueue_queue or self._kueue_queues.get(job.origin.uid)
        return structs.replace(
            story,
            queue=(named or (last and last.queue) or kueues or "")[:1000],
            gated=story.gated or _is_gated(job),
        )

    def _append(self, story: Story) -> Story:
        """Write a story without its message, since an operator's may quote a command or a log."""
        story = structs.replace(story, message="", revision=self._file.lines + 1)
        self._file.append(encode_story(self._renamer.story(story) if self._renamer else story))
        return story

    def _rows_in_file(self) -> Iterator[StoredStory]:
        """Yield the last record of each job that had not ended, or that still has an object."""
        in_file = self._renamer.name if self._renamer else str
        by_uid, by_key = dict[str, Observed](), dict[str, Observed]()
        for seen in self._history.observed.values():
            by_uid[in_file(seen.job.uid)] = seen
            if not has_lasting_uid(seen.job):
                by_key[in_file(seen.job.key)] = seen

        def job_of(story: Story) -> Observed | None:
            return by_uid.get(story.uid) or by_key.get(story.key)

        newest: dict[str, int] = {}  # the file is read twice, so that only numbers are held
        for number, story in enumerate(self._file.stories()):
            newest.pop(id_ := id_of(story.namespace, story.uid), None)
            if story.state != MERGED and (story.end is None or job_of(story)):
                newest[id_] = number
        wanted = set(newest.values())
        newest.clear()
        for number, story in enumerate(self._file.stories() if wanted else ()):
            if number in wanted:
                if self._renamer and (found := job_of(story)):
                    story = self._with_real_names(story, found, self._renamer)
                yield row_of(story, encode_story(story))

    def _with_real_names(self, story: Story, seen: Observed, renamer: Renamer) -> Story:
        """Return a story from the file with the names that its job's objects show, put back."""
        real: dict[str, str] = {}

        def note(name: str) -> str:
            real[pseudonym := renamer.name(name)] = name
            return pseudonym

        Renamer(note).story(self._story_of(seen))
        for uid in seen.job.pods:
            note(uid)
        return Renamer(lambda name: real.get(name, name)).story(story)


def _wants_pods(demand: GangDemand) -> bool:
    return not demand.roles or any(role.count for role in demand.roles.values())


def _is_kueues(job: Job) -> bool:
    return job.workload is not None and job.workload.under_kueue


def _is_gated(job: Job) -> bool:
    """Return whether its pods are made only once Kueue or Volcano has admitted it."""
    if not (job.workload and job.is_batch):
        return False
    return _is_kueues(job) or volcano.SCHEDULER in job.workload.schedulers
