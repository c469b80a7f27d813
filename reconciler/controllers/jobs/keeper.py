"""Keeps the records about jobs in a ConfigMap, which a successor finds and no tenant can write."""

from collections import Counter
from collections.abc import Sequence

from reconciler.controllers.base import Controller
from reconciler.controllers.keeper import store
from reconciler.controllers.writes import Request
from reconciler.kube.errors import ApiError
from reconciler.model.json import Json
from reconciler.model.records import EXTENSION_SUFFIX, Extension, JobRecord, read_record
from reconciler.policy.backoff import backoff
from reconciler.state.cache import Cache

_MOST_BYTES = 900_000
_ORPHAN_SECONDS = 120.0  # for which a record outlives its job: a new leader may not have listed it

_Record = JobRecord | Extension


class JobRecordKeeper(Controller[str]):
    """Stores the records. Every replica reads the ConfigMap, and only the leader writes."""

    name = "job records"

    def __init__(self, cache: Cache, namespace: str) -> None:
        super().__init__()
        self._cache, self._namespace, self._jobs = cache, namespace, cache.jobs
        self._store_name = f"{cache.tuning.scheduler_name}-jobs"
        self._store: Json | None = None
        self._texts: dict[str, tuple[_Record, str]] = {}  # so that only a change is coded
        self._term_began: float | None = None
        self._failures = 0
        self._jobs.records.revised.subscribe(lambda: self.work_queue.enqueue(self._store_name))
        self._jobs.removed.subscribe(lambda job, merged: self._tidy_later() if job.record else None)

    def begin_term(self) -> None:
        self._term_began = self._cache.now
        self._tidy_later()

    def end_term(self) -> None:
        """Drop the records that were not stored, since the next leader does not know them."""
        self._term_began = None
        self._read(self._store)

    def put(self, config_map: Json) -> None:
        if config_map["metadata"]["name"] == self._store_name:
            self._read(config_map)

    def drop(self, name: str) -> None:
        if name == self._store_name:
            self._read(None)

    def reconcile(self, key: str, now: float) -> Sequence[Request]:
        records, entries = self._jobs.records, self._worth_keeping(now)
        if not records.current.keys() <= entries.keys():
            current = {name: each for name, each in records.current.items() if name in entries}
            self._jobs.restore(current, records.extensions, now)
        data = self._texts_that_fit(entries)
        if data == ((self._store or {}).get("data") or {}):
            return ()
        instance, old = self._cache.tuning.scheduler_name, self._store and self._store["metadata"]
        return [store(instance, self._namespace, key, {"data": data}, old)]

    def answered(self, key: str, write: Request, error: ApiError | None, now: float) -> None:
        self._failures = self._failures + 1 if error else 0
        if error is not None:
            self.work_queue.enqueue_at(key, now + backoff(self._failures, first=0.2, longest=30))

    def _read(self, config_map: Json | None) -> None:
        self._store, records = config_map, self._jobs.records
        stored, extensions = dict[str, JobRecord](), dict[str, Extension]()
        texts = dict[str, tuple[_Record, str]]()
        for name, text in ((config_map or {}).get("data") or {}).items():
            record = self._decode(name, text)
            if isinstance(record, JobRecord):
                stored[name] = record
            elif record is not None:
                extensions[name.removesuffix(EXTENSION_SUFFIX)] = record
            if record is not None:
                texts[name] = record, text
        self._texts = texts
        records.stored, current = stored, dict(stored)
        if self._term_began is not None:
            for name, own in records.current.items():
                if name not in stored or stored[name].at <= own.at:
                    current[name] = own
            self.work_queue.enqueue(self._store_name)
        self._jobs.restore(current, extensions, self._cache.now)
        self._cache.changes.job_records.emit()

    def _decode(self, name: str, text: str) -> _Record | None:
        if (known := self._texts.get(name)) and known[1] == text:
            return known[0]
        if name.endswith(EXTENSION_SUFFIX):
            return read_record(Extension, text)
        return read_record(JobRecord, text)

    def _worth_keeping(self, now: float) -> dict[str, tuple[_Record, bool]]:
        """Return each record whose job exists or may yet be listed, and whether that has ended."""
        records, kept = self._jobs.records, {}
        entries: list[tuple[str, str, _Record]] = [
            *((key, key, each) for key, each in records.current.items()),
            *((key + EXTENSION_SUFFIX, key, each) for key, each in records.extensions.items()),
        ]
        for name, key, record in entries:
            namesakes = self._jobs.named(record.namespace, record.name)
            if not (jobs := [job for job in namesakes if job.key == key]):
                if now >= max(record.at, self._term_began or 0) + _ORPHAN_SECONDS:
                    continue
                self.work_queue.enqueue_at(self._store_name, now + _ORPHAN_SECONDS)
            kept[name] = record, all(job.end for job in jobs)
        return kept

    def _texts_that_fit(self, entries: dict[str, tuple[_Record, bool]]) -> dict[str, str]:
        """Return the texts that fit in the ConfigMap, those of live jobs first.

        Of too many, the fullest namespace's oldest go, so no tenant can crowd out another's
        records. The leader still knows those left out.
        """
        ranked, taken = [], Counter[str]()
        for name in sorted(entries, key=lambda name: (entries[name][1], -entries[name][0].at)):
            (record, has_ended), known = entries[name], self._texts.get(name)
            text = known[1] if known and known[0] is record else record.text
            self._texts[name], size = (record, text), len(name) + len(text.encode())
            taken[record.namespace] += size
            is_owners = isinstance(record, JobRecord)
            ranked.append((has_ended, is_owners, taken[record.namespace], name, text, size))
        kept, free = {}, _MOST_BYTES
        for *_, name, text, size in sorted(ranked):
            if (free := free - size) > 0:
                kept[name] = text
        return kept

    def _tidy_later(self) -> None:
        if self._store and self._store.get("data"):
            self.work_queue.enqueue_at(self._store_name, self._cache.now + _ORPHAN_SECONDS)
