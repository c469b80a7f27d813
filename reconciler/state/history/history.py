"""Every replica follows the jobs, so that the next leader can record what the last one did not.

A pod costs one look-up for each change, and a note when it ends. The rest is done when a story is
written. Only the leader knows why jobs wait.
"""

from collections import OrderedDict

from reconciler.model.history import Story
from reconciler.model.pod import Pod
from reconciler.model.wait_reasons import WAITING_FOR_GANG
from reconciler.state.cache import Cache
from reconciler.state.history.archive import Archive, StoredStory, id_of
from reconciler.state.history.observed import Observed, Stay, Waiting, end_of, is_over, start_of
from reconciler.state.history.story import MAX_REQUEUES, has_lasting_uid, report, unreported
from reconciler.state.jobs.job import Job, JobState
from reconciler.state.leader import LeaderState
from reconciler.state.signals import Signal

MAX_GONE = 100_000
"""Deleted jobs that a replica keeps until a leader has stored them. Past that, the oldest get no
record."""
_MAX_STAYS, _STAYS_PER_LOOK = 50_000, 1024  # of one job, likewise
_MAX_WAITS = 64


class History:
    def __init__(self, cache: Cache) -> None:
        self.archive = Archive()
        self.observed: dict[Job, Observed] = {}
        self.noted: Signal[[Observed]] = Signal()  # its story has changed
        self.unseen_from = 0.0  # when the last leader before this one is last known to have run
        self._cache = cache
        self._leading: LeaderState | None = None
        self._gone: OrderedDict[Job, None] = OrderedDict()
        # The stories as they were when this process took them over.
        self._by_key: dict[str, list[StoredStory]] | None = None
        self._term_began = 0.0

    def follow(self) -> None:
        """Begin to follow the cache's jobs. Simulations do not."""
        jobs = self._cache.jobs
        jobs.pod_changed.subscribe(self._pod_changed)
        jobs.changed.subscribe(self._job_changed)
        jobs.removed.subscribe(self._job_removed)

    def begin_term(self, state: LeaderState, unseen_from: float) -> None:
        self._leading = state
        self.take_over(unseen_from)
        state.reports.changed.subscribe(self._wait_changed)

    def take_over(self, unseen_from: float) -> None:
        """Go on with the archive's stories, whose writer is last known to have run at that time."""
        self._term_began, self.unseen_from = self._cache.now, unseen_from
        self._by_key = {}
        for row in self.archive.rows.values():
            if row.key:
                self._by_key.setdefault(row.key, []).append(row)

    def end_term(self) -> None:
        self._leading, self._by_key = None, None

    def row_of(self, seen: Observed) -> StoredStory | None:
        """Return the last version of the job's story, under whichever UID it was begun."""
        job, rows = seen.job, self.archive.rows
        if not seen.is_matched and self._by_key is not None:
            seen.is_matched = True
            is_older = job.submitted <= self._term_began
            if is_older and seen.id not in rows and not has_lasting_uid(job):
                for row in self._by_key.get(job.key, ()):
                    if _is_about(row, job):
                        seen.id = row.id
        return rows.get(seen.id)

    def report(self, seen: Observed, now: float) -> Story:
        self._learn_declaration(seen)
        return report(self._cache, seen, self.row_of(seen), self.unseen_from, now)

    def is_reported(self, seen: Observed) -> bool:
        """Return whether the job has ended, and there is nothing to add to its story."""
        end, row = end_of(seen.job, self._cache.now), self.row_of(seen)
        if end is None:
            return False
        if row is None or row.end is None:
            return end <= self.archive.horizon
        return not unreported(seen, row)

    def note_reported(self, seen: Observed) -> None:
        seen.ended, seen.waits, seen.requeues = None, (), ()
        if seen.job in self._gone:
            del self._gone[seen.job], self.observed[seen.job]

    def successor_of(self, seen: Observed) -> Observed | None:
        """Return the job that goes on with the story of one that has ended.

        An owner that we do not watch may make another pod, and a listing may split a job in two.
        """
        job = seen.job
        for other in self._cache.jobs.named(job.namespace, job.origin.name):
            if other.end is None and (found := self.observed.get(other)):
                self.row_of(found)
                if found.id == seen.id:
                    return found
        return None

    def hand_over(self, seen: Observed, successor: Observed) -> None:
        successor.ended = [*unreported(seen, self.row_of(seen)), *(successor.ended or ())]
        successor.waits = (*seen.waits, *successor.waits)
        self.note_reported(seen)
        self.noted.emit(successor)

    def _of(self, job: Job) -> Observed:
        if (seen := self.observed.get(job)) is None:
            seen = self.observed[job] = Observed(job, id_of(job.namespace, job.uid))
        return seen

    def _pod_changed(self, job: Job, old: Pod | None, new: Pod | None) -> None:
        if old is not None and new is not None:
            if old.node == new.node and old.terminal == new.terminal and old.live == new.live:
                return
        elif old is not None and is_over(old):
            return
        seen, pod = self._of(job), new or old
        assert pod is not None
        if old is None and (app := self._cache.apps.of_pod.get(pod.uid)) and not app.implicit:
            seen.application = app.key.id
            if (declared := pod.ours.declaration) and seen.declared is None:
                seen.declared = declared
        if (new is None or is_over(new)) and not (old and is_over(old)):
            self._note_end(seen, pod, is_news=old is not None)
        elif pod.node and pod.ours.member and not (seen.declared and seen.declared.groups):
            self._learn_declaration(seen)
        self.noted.emit(seen)

    def _learn_declaration(self, seen: Observed) -> None:
        """Note the declaration of the job's gang. Only the leader knows what an operator asks."""
        pod = next(iter(seen.job.pods.values()), None)
        app = self._cache.apps.of_pod.get(pod.uid) if pod and pod.ours.member else None
        if app and self._leading and (gang := self._leading.gangs.get(app)):
            seen.declared = gang.declaration or seen.declared

    def _note_end(self, seen: Observed, pod: Pod, *, is_news: bool) -> None:
        now, start = self._cache.now, start_of(pod, self._cache.now)
        began = start or pod.created
        end = max(min(pod.ours.finished or (now if is_news else began), now) // 1, began)
        ended = seen.ended = seen.ended or []
        if len(ended) < _MAX_STAYS:
            ended.append(Stay(pod, start, end, now if is_news else end))
        if not len(ended) % _STAYS_PER_LOOK and len(ended) < _MAX_STAYS:
            seen.ended = unreported(seen, self.archive.rows.get(seen.id))

    def _job_changed(self, job: Job, has_new_terms: bool) -> None:
        seen, requeue = self._of(job), job.last_requeue
        if requeue is not None and requeue not in seen.requeues:
            seen.requeues = (*seen.requeues, requeue)[-MAX_REQUEUES:]
        if self._leading is not None:
            self.review_wait(seen)
        self.noted.emit(seen)

    def _job_removed(self, job: Job, merged: bool) -> None:
        if (seen := self.observed.get(job)) is None:
            return
        if merged:
            del self.observed[job]
            row = self.archive.rows.get(seen.id)
            if row is not None and row.is_own and (row.kind, row.name) == (job.kind, job.name):
                self.archive.forget(seen.id)
            return
        self._gone[job] = None
        self.noted.emit(seen)
        if self._leading is None:
            self._forget_some()

    def _forget_some(self) -> None:
        """Forget up to two gone jobs that the leader has stored, which keeps up with new ones."""
        for _ in range(min(len(self._gone), 2)):
            job = next(iter(self._gone))
            self._gone.move_to_end(job)
            if len(self._gone) > MAX_GONE or self.is_reported(self.observed[job]):
                self.note_reported(self.observed[job])

    def _wait_changed(self, uid: str, not_before: float) -> None:
        job, leading = self._cache.jobs.of_pod.get(uid), self._leading
        if job is None or leading is None:
            return
        seen, waits = self._of(job), leading.reports.waits
        if (said := waits.get(seen.speaker)) is None or said.reason == WAITING_FOR_GANG:
            seen.speaker = uid
        if seen.speaker == uid:
            self.review_wait(seen)

    def review_wait(self, seen: Observed) -> None:
        """Note the reason for which the job waits from now on."""
        assert self._leading is not None
        state, said = seen.job.state, self._leading.reports.waits.get(seen.speaker)
        if state is JobState.SUSPENDED:
            reason = state.value
        elif state not in (JobState.WAITING, JobState.HELD):
            reason = ""
        elif said is None and seen.reason is None:
            return  # what an earlier leader has stored may still be true
        else:
            reason = said.reason if said else ""
        self.note_wait(seen, reason)

    def note_wait(self, seen: Observed, reason: str) -> None:
        """Note that the job waits for this reason from now on or, with none, does not."""
        if reason != seen.reason:
            if reason or seen.reason:
                seen.waits = (*seen.waits[: _MAX_WAITS - 1], Waiting(self._cache.now, reason))
                self.noted.emit(seen)
            seen.reason = reason


def _is_about(row: StoredStory, job: Job) -> bool:
    """Return whether a story with the job's key is of this run, and not of another."""
    if row.id.partition("/")[2] in job.pods:
        return True
    if row.end is None:
        return row.submitted <= job.submitted <= row.as_of
    is_over_by_then = job.end is not None and (job.end.at or 0) // 1 <= row.end
    return row.submitted <= job.submitted and (job.submitted < row.end or is_over_by_then)
