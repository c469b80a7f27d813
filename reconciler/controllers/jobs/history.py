"""Writes jobs' stories, stores them in ConfigMaps, and logs each job that has ended.

An end is stored within 10 s, or within a minute if pods are still stopping or an owner that we do
not watch may make another. A new reason or a requeue is stored within 15 s, and a second later for
each 100 pods. A failover can lose that much of the reasons.

A job that is deleted while no replica runs is Cancelled, or is missing if it had not been stored
yet.

A job is logged just before its end is stored, as the next leader logs only what is not. So none is
left out, but one can be logged twice with one `uid`: if the leader dies in between, or if the job's
owner takes it up again.

A damaged or deleted ConfigMap loses only its own records, and none while a replica runs. If all are
deleted while none runs, that looks like a first start.
"""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import islice

import msgspec
import orjson
import structlog
from msgspec import structs

from reconciler.controllers.base import Controller
from reconciler.controllers.keeper import store
from reconciler.controllers.writes import Event, Request
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import Subject
from reconciler.model import events, keys
from reconciler.model import history as stored
from reconciler.model.history import MAX_PARTS, PART_KEY, Header, Story
from reconciler.model.json import Json
from reconciler.policy.backoff import backoff
from reconciler.state.history.archive import MAX_OPEN_BYTES, StoredStory, row_of
from reconciler.state.history.history import History
from reconciler.state.history.observed import Observed, is_over
from reconciler.state.history.story import close_unseen
from reconciler.state.jobs.identity import APPLICATION, POD
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.replica import Replica

log = structlog.get_logger()

_APART_SECONDS, _LEAST_APART_SECONDS = 5.0, 1.0  # writes; the less while more than a part is new
# From news of a job until its story is written: later for a large one.
_OPEN_SECONDS, _PODS_PER_SECOND = (
    10.0,
    100,
)
_PLAIN_SECONDS = 120.0  # for a lone pod that shows it all, so a short one is written only once
_ENDED_SECONDS = 3.0
_UNOWNED_SECONDS = 30.0  # in which an owner that we do not watch may make another pod
_STOPPING_SECONDS = 45.0  # for which the pods of a job that has ended are waited for
_UNMATCHED_SECONDS = 30.0  # for a new leader to find the job of each story
_PER_STEP = 100


class Chore(Enum):
    WRITE = auto()
    SURVEY = auto()
    CLOSE = auto()


class Historian(Controller[Job | Chore]):
    """Keeps the history. Every replica reads the ConfigMaps, and only the leader writes."""

    name = "history"

    def __init__(self, replica: Replica, namespace: str) -> None:
        super().__init__()
        self._replica, self._cache, self._namespace = replica, replica.cache, namespace
        self._history = replica.history = History(replica.cache)
        self._archive, self._scheduler = self._history.archive, replica.cache.tuning.scheduler_name
        self._numbers = {stored.part_name(self._scheduler, n): n for n in range(MAX_PARTS)}
        self._metadata: dict[int, Json] = {}  # of the parts that exist
        self._is_leading = False
        self._sent: tuple[str, list[StoredStory]] = "", []
        self._last_write, self._failures = 0.0, 0
        self._unlogged: dict[str, None] = {}  # the ids of stories that have ended, in order
        self._logged_until = 0.0  # by a release that kept no history
        self._unreported: dict[int, str] = {}
        self._unsurveyed: list[Observed] = []
        self._unmatched: dict[str, StoredStory] = {}

    def follow(self) -> None:
        self._history.follow()
        self._history.noted.subscribe(self._noted)

    def begin_term(self, state: LeaderState) -> None:
        archive, replica = self._archive, self._replica
        unseen_from = min(replica.accounts.through or 0, replica.started)
        self._history.begin_term(state, unseen_from)
        self._is_leading, self._last_write = True, self._cache.now - _APART_SECONDS + 1
        if not archive.part_count:
            self._logged_until = replica.accounts.through or 0
            archive.stale.add(0)  # even empty, it tells the next leader that a history was kept
        for number in set(range(archive.part_count)) - archive.parts.keys():
            self._lose(number, "is missing")
        self._unsurveyed = list(self._history.observed.values())[::-1]
        self._unmatched = {id_: row for id_, row in archive.rows.items() if row.end is None}
        self.work_queue.enqueue(Chore.SURVEY)
        self._write_soon()

    def end_term(self) -> None:
        self._is_leading, self._unsurveyed, self._unmatched = False, [], {}
        self._history.end_term()

    def put(self, config_map: Json) -> None:
        meta = config_map["metadata"]
        if (number := self._numbers.get(meta["name"])) is None:
            return
        self._metadata[number] = {name: meta[name] for name in ("uid", "resourceVersion")}
        try:
            header, rows, bad_lines = self._read(number, config_map.get("binaryData") or {})
        except ValueError as error:
            self._lose(number, f"cannot be read ({str(error)[:100]})")
            return
        archive = self._archive
        if bad_lines:
            self._lose(number, f"has {bad_lines} record(s) that cannot be read")
        archive.put_part(number, rows, min(header.horizon, self._cache.now))
        archive.part_count = max(archive.part_count, header.parts)
        if bad_lines:
            archive.stale.add(number)
        elif not self._is_leading:  # the leader has seen to it
            self._unreported.pop(number, None)

    def drop(self, name: str) -> None:
        if (number := self._numbers.get(name)) is not None:
            self._metadata.pop(number, None)
            self._lose(number, "was deleted")

    def reconcile(self, key: Job | Chore, now: float) -> Sequence[Request | Event]:
        match key:
            case Chore.WRITE:
                return self._write(now)
            case Chore.SURVEY:
                self._survey_some(now)
            case Chore.CLOSE:
                self._close_some(now)
            case _ if seen := self._history.observed.get(key):
                self._report(seen, now)
        return ()

    def answered(
        self, key: Job | Chore, write: Request | Event, error: ApiError | None, now: float
    ) -> None:
        if isinstance(write, Event):
            return
        self._failures = self._failures + 1 if error else 0
        number = self._numbers[write.body["metadata"]["name"]]
        if error is None and write.verb == "create" and number:
            self._archive.stale.add(0)  # so that another part lists it, should it be lost
        is_outdated = isinstance(error, Refused) and error.code in (404, 409)
        if error is not None and not is_outdated:
            self._replica.tally["account faults"] += 1
        self.work_queue.enqueue_at(Chore.WRITE, now + _LEAST_APART_SECONDS)

    def _noted(self, seen: Observed) -> None:
        if not self._is_leading:
            return
        if seen.job.end is not None:
            delay = _ENDED_SECONDS
        elif seen.is_plain and len(seen.job.pods) < 2:
            delay = _PLAIN_SECONDS
        else:
            delay = _OPEN_SECONDS + len(seen.job.pods) / _PODS_PER_SECOND
        self.work_queue.enqueue_at(seen.job, self._cache.now + delay)

    def _report(self, seen: Observed, now: float) -> None:
        history, job = self._history, seen.job
        last = history.row_of(seen)
        if history.is_reported(seen):
            history.note_reported(seen)
        elif job.end is None:
            if self._has_space_for(seen, last):
                self._keep(history.report(seen, now), seen.id, last)
                history.note_reported(seen)
        elif successor := history.successor_of(seen):
            history.hand_over(seen, successor)
        elif now < (settled := _settled_at(job)) <= now + _STOPPING_SECONDS:
            self.work_queue.enqueue_at(job, settled)
        else:
            self._keep(history.report(seen, now), seen.id, last)
            history.note_reported(seen)

    def _has_space_for(self, seen: Observed, last: StoredStory | None) -> bool:
        """Return whether the archive has space for an open job's story.

        Half of the space is kept for stories that could not be rebuilt from the cluster's objects.
        """
        return last is not None or self._archive.open_bytes < MAX_OPEN_BYTES / (1 + seen.is_plain)

    def _keep(self, story: Story, id_: str, last: StoredStory | None) -> None:
        story = structs.replace(story, revision=self._archive.next_revision(id_))
        row = row_of(story, stored.encode_story(story))
        row.is_own = True
        if row.end and row.end > self._logged_until and not (last and last.end == row.end):
            self._unlogged[id_] = None
        self._archive.add(row)
        self._write_soon()

    def _write_soon(self) -> None:
        if self._is_leading:
            self.work_queue.enqueue_at(Chore.WRITE, self._last_write + _LEAST_APART_SECONDS)

    def _write(self, now: float) -> list[Request | Event]:
        archive = self._archive
        if not (archive.unsaved or archive.stale):
            return []
        is_behind = archive.stale or len(archive.unsaved) > _PER_STEP
        pause = _LEAST_APART_SECONDS if is_behind else _APART_SECONDS
        if self._failures:
            pause = backoff(self._failures, first=_LEAST_APART_SECONDS, longest=10)
        if self._last_write <= now < self._last_write + pause:
            self.work_queue.enqueue_at(Chore.WRITE, self._last_write + pause)
            return []
        self._log_some()
        if self._unlogged:
            self.work_queue.enqueue(Chore.WRITE)
            return []
        number, rows = archive.next_write()
        header = Header(max(archive.part_count, number + 1), archive.horizon)
        text = stored.pack_part(header, (row.text for row in rows))
        self._sent, self._last_write = (text, rows), now
        name = stored.part_name(self._scheduler, number)
        old, content = self._metadata.get(number), {"binaryData": {PART_KEY: text}}
        request = store(self._scheduler, self._namespace, name, content, old)
        if (note := self._unreported.pop(number, None)) is None:
            return [request]
        subject = Subject("v1", "ConfigMap", self._namespace, name, old["uid"] if old else "")
        return [request, Event(subject, *events.HISTORY_LOST, note, True, now)]

    def _read(self, number: int, data: Json) -> tuple[Header, list[StoredStory], int]:
        """Return a part's header and rows, and how many lines are no story. Raises ValueError."""
        if PART_KEY not in data:
            raise ValueError(f"{PART_KEY} is missing")
        header, lines = stored.unpack_part(data[PART_KEY])
        known = {row.text: row for row in self._archive.parts.get(number, {}).values()}
        if data[PART_KEY] == self._sent[0]:
            known |= {row.text: row for row in self._sent[1] if row.id in self._archive.unsaved}
        rows = []
        for line in lines:
            try:
                rows.append(known.get(line) or row_of(stored.read_story(line), line))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                continue
        return header, rows, len(lines) - len(rows)

    def _lose(self, number: int, what: str) -> None:
        known = self._archive.lose_part(number)
        kept = "It is written again from memory" if known else "What cannot be read is lost"
        note = f"ConfigMap {stored.part_name(self._scheduler, number)} {what}. {kept}"
        log.error("history lost", cause=note)
        self._replica.tally["account faults"] += 1
        self._archive.problem, self._unreported[number] = (self._cache.now, note), note
        self._write_soon()

    def _log_some(self) -> None:
        for id_ in list(islice(self._unlogged, _PER_STEP)):
            del self._unlogged[id_]
            # Another leader has logged any that it stored while this one stood by.
            if (row := self._archive.unsaved.get(id_)) and row.end is not None:
                log.info(keys.JOB_RECORD, **orjson.loads(row.text))

    def _survey_some(self, now: float) -> None:
        """Find the stories of the jobs that were there before this term, and go on with them."""
        history = self._history
        for _ in range(min(len(self._unsurveyed), _PER_STEP)):
            seen = self._unsurveyed.pop()
            if not history.is_reported(seen):
                self._unmatched.pop(seen.id, None)
            history.review_wait(seen)
            self._noted(seen)
        if self._unsurveyed:
            self.work_queue.enqueue(Chore.SURVEY)
        elif self._unmatched:
            self.work_queue.enqueue_at(Chore.CLOSE, now + _UNMATCHED_SECONDS)

    def _close_some(self, now: float) -> None:
        """End the stories of the jobs that are gone."""
        archive = self._archive
        for _ in range(min(len(self._unmatched), _PER_STEP)):
            id_, row = self._unmatched.popitem()
            if archive.rows.get(id_) is not row:
                continue
            if row.as_of <= archive.horizon:  # an old copy, of a story that has been dropped
                archive.forget(id_)
                self._write_soon()
            else:
                self._keep(close_unseen(row.story, self._history.unseen_from, now), id_, row)
        if self._unmatched:
            self.work_queue.enqueue(Chore.CLOSE)


def _settled_at(job: Job) -> float:
    """Return when an ended job's story is unlikely to go on."""
    assert job.end is not None
    ended = job.end.at or 0
    if not all(map(is_over, job.pods.values())):
        return ended + _STOPPING_SECONDS
    is_final = job.workload is not None or job.kind in (POD, APPLICATION)
    return ended if is_final else ended + _UNOWNED_SECONDS
