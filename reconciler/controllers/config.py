"""The config controllers: every replica applies the ConfigMaps, and the leader reports.

The leader also keeps the last good pair in a ConfigMap of its own. Its binaryData key
`sources.json.gz` is a JSON object from each ConfigMap's name to that ConfigMap, cut down to its
data and resourceVersion.
"""

import base64
import gzip
import zlib
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import orjson
import structlog

from reconciler.controllers.base import Controller, Lane
from reconciler.controllers.keeper import store
from reconciler.controllers.writes import Computation, Event, Request
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import Subject
from reconciler.model import events
from reconciler.model.config import calendar_checks
from reconciler.model.config.calendar import KEY as CALENDAR_KEY
from reconciler.model.config.configmaps import Config, read_config, with_calendar_of
from reconciler.model.config.findings import Finding
from reconciler.model.config.tree import Partition
from reconciler.model.json import Json
from reconciler.policy.unknown_limits import MOST_NAMED, limited_names, unknown_limits
from reconciler.state.changes import Changes
from reconciler.state.replica import ConfigVerdict, Replica
from reconciler.state.signals import Signal

log = structlog.get_logger()

Sources = dict[str, Json]
_STORED_KEY = "sources.json.gz"
_RETRY_SECONDS = 2.0
_NODES_SETTLE_SECONDS = 10.0
_CHANGED, _LIMITS = "changed", "limits"


class _Reading(NamedTuple):
    present: Sources
    good: Sources | None
    config: Config | None
    verdict: ConfigVerdict


class ConfigController(Controller[str]):
    name = "config"

    def __init__(self, replica: Replica, namespace: str, prefix: str) -> None:
        super().__init__()
        self.namespace, self.names = namespace, (f"{prefix}-defaults", f"{prefix}-configs")
        self.store_name = f"{replica.cache.tuning.scheduler_name}-last-good-config"
        self.config_maps: Sources = {}
        self.good: Sources | None = None
        self.judged: Sources = {}
        self.applied: Signal[[]] = Signal()
        self._replica = replica
        self.work_queue.enqueue(_CHANGED)

    def put(self, obj: Json) -> None:
        name = obj["metadata"]["name"]
        if name in (*self.names, self.store_name):
            self.config_maps[name] = obj
            self.work_queue.enqueue(_CHANGED)

    def drop(self, name: str) -> None:
        if self.config_maps.pop(name, None):
            self.work_queue.enqueue(_CHANGED)

    def reconcile(self, key: str, now: float) -> Sequence[Computation[_Reading]]:
        """Parse the ConfigMaps in a thread.

        A file of thousands of queues takes a second, which probes and renewals cannot spare.
        """
        present = {name: self.config_maps[name] for name in self.names if name in self.config_maps}
        known = [each for each in (self.good, self.stored()) if each is not None]
        good = max(known, key=_newest_version, default=None)
        return [Computation(partial(_read, self.names, present, good))]

    def answered(
        self, key: str, write: Computation[_Reading], error: ApiError | None, now: float
    ) -> None:
        assert write.result is not None
        self.judged, self.good, config, verdict = write.result
        replica, in_force = self._replica, self._replica.cache.config
        if config is not None and (in_force is None or in_force.checksum != config.checksum):
            replica.cache.configure(config)
            queues = len(config.partition.queues)
            log.info("config applied", checksum=config.checksum, queues=queues)
        if verdict != replica.config:
            replica.config = verdict
            for finding in verdict.warnings:
                log.warning("config warning", finding=str(finding))
            if not verdict.valid:
                log.error("config not applied", cause=_complaint(replica))
        self.applied.emit()

    def stored(self) -> Sources | None:
        store = self.config_maps.get(self.store_name)
        if store is None:
            return None
        try:
            packed = base64.b64decode(store["binaryData"][_STORED_KEY])
            sources: Sources = orjson.loads(gzip.decompress(packed))
            _newest_version(sources)
        except (KeyError, ValueError, TypeError, AttributeError, OSError, EOFError, zlib.error):
            log.error("the stored last good config is unreadable", config_map=self.store_name)
            return None
        return sources


class ConfigPublisher(Controller[str]):
    """Stores the last good config, and sends the events about it, on the leader.

    It outlives a term, so that the next repeats no event.
    """

    name, lane = "config events", Lane.SERIAL

    def __init__(self, replica: Replica, config: ConfigController) -> None:
        super().__init__()
        self._replica, self._config = replica, config
        self._reported: Hashable = None
        self._limited: tuple[Partition | None, dict[str, str]] = None, {}
        self._unknown: set[Finding] = set()  # limits that have had their warning
        self._follows: Changes | None = None
        config.applied.subscribe(self.enqueue)

    def enqueue(self) -> None:
        """Enqueue all its keys. It is also called at the start of each term."""
        self.work_queue.enqueue(_CHANGED)
        self.work_queue.enqueue(_LIMITS)
        cache = self._replica.cache
        if self._follows is not cache.changes:
            self._follows = cache.changes
            cache.changes.node.subscribe(lambda name, replaced: self._nodes_changed())

    def _nodes_changed(self) -> None:
        config = self._replica.cache.config
        if self._limited[1] or (config and config.calendar):
            self.work_queue.enqueue_at(_LIMITS, self._replica.cache.now + _NODES_SETTLE_SECONDS)

    def reconcile(self, key: str, now: float) -> Sequence[Request | Event]:
        return self._check_limits(now) if key == _LIMITS else [*self._store(), *self._report(now)]

    def answered(
        self, key: str, write: Request | Event, error: ApiError | None, now: float
    ) -> None:
        if key == _LIMITS:
            return  # the log has it
        # After a conflict the watch is about to show a newer one.
        if error is not None and not (isinstance(error, Refused) and error.code == 409):
            self._reported = None if isinstance(write, Event) else self._reported
            self.work_queue.enqueue_at(key, now + _RETRY_SECONDS)

    def _store(self) -> list[Request]:
        config = self._config
        if config.good is None or config.good == config.stored():
            return []
        packed = gzip.compress(orjson.dumps(config.good), mtime=0)
        content = {"binaryData": {_STORED_KEY: base64.b64encode(packed).decode()}}
        instance, name = self._replica.cache.tuning.scheduler_name, config.store_name
        old = config.config_maps.get(name)
        return [store(instance, config.namespace, name, content, old and old["metadata"])]

    def _report(self, now: float) -> list[Event]:
        judged = self._config.judged
        verdict, in_force = self._replica.config, self._replica.cache.config
        subject = self._subject()
        news = (verdict, in_force and in_force.checksum, _newest_version(judged))
        if subject is None or news == self._reported or (verdict.valid and not judged):
            return []
        notes = [(events.CONFIG_WARNING, str(each), True) for each in verdict.warnings[:10]]
        if verdict.valid and in_force:
            queues = len(in_force.partition.queues)
            note = f"In force, with {queues} queue(s) (checksum {in_force.checksum[:12]})"
            notes.append((events.CONFIG_APPLIED, note, False))
        else:
            notes.append(
                (
                    events.CONFIG_REFUSED if verdict.errors else events.CONFIG_GONE,
                    _complaint(self._replica),
                    True,
                )
            )
        self._reported = news
        return [Event(subject, *kind, note, bad, now) for kind, note, bad in notes]

    def _check_limits(self, now: float) -> list[Event]:
        cache, subject = self._replica.cache, self._subject()
        if self._limited[0] is not (partition := cache.apps.tree.partition):
            self._limited, self._unknown = (partition, limited_names(partition)), set()
        found = list(islice(unknown_limits(cache, self._limited[1]), MOST_NAMED))
        if cache.config and (calendar := cache.config.calendar):
            nodes = list(cache.nodes)
            found += calendar_checks.ended(calendar, now)[:MOST_NAMED]
            found += calendar_checks.collisions(calendar, now, nodes)
            found += calendar_checks.shortfalls(calendar, now, nodes)
        notes = [str(each) for each in found if each not in self._unknown]
        self._unknown = set(found)
        for note in notes:
            log.warning("config warning", finding=note)
        if subject is None:
            return []
        return [Event(subject, *events.UNKNOWN_RESOURCE, note, True, now) for note in notes]

    def _subject(self) -> Subject | None:
        stored = self._config.config_maps.get(self._config.store_name)
        if (about := max(self._config.judged.values(), key=_version, default=stored)) is None:
            return None
        meta = about["metadata"]
        return Subject("v1", "ConfigMap", meta["namespace"], meta["name"], meta["uid"])


def _read(names: tuple[str, str], present: Sources, good: Sources | None) -> _Reading:
    vanished = tuple(name for name in good or () if name not in present)
    sources = {**(good or {}), **{name: _content(each) for name, each in present.items()}}
    report = read_config(*map(sources.get, names))
    verdict = ConfigVerdict((*report.errors, *report.calendar_errors), report.warnings, vanished)
    if report.config is not None and report.calendar_errors:
        sources = {n: with_calendar_of(each, (good or {}).get(n)) for n, each in sources.items()}
        config = read_config(*map(sources.get, names), stored=True).config
        return _Reading(present, sources, config, verdict)
    if report.config is not None or good is None:
        return _Reading(present, sources if report.config else None, report.config, verdict)
    return _Reading(present, good, read_config(*map(good.get, names), stored=True).config, verdict)


def _complaint(replica: Replica) -> str:
    verdict, in_force = replica.config, replica.cache.config
    causes = [f"ConfigMap {name} is gone" for name in verdict.vanished]
    consequence = (
        f"The last good config ({in_force.checksum[:12]}) stays in force"
        if in_force
        else "There is no earlier good config, so nothing is scheduled"
    )
    if in_force and not causes and all(each.source == CALENDAR_KEY for each in verdict.errors):
        consequence = "The last good calendar stays in force, and all else is applied"
    return f"{consequence}: {'; '.join([*causes, *map(str, verdict.errors)])}"


def _content(config_map: Json) -> Json:
    data: Json = {key: config_map[key] for key in ("data", "binaryData") if key in config_map}
    meta = {key: config_map["metadata"][key] for key in ("name", "resourceVersion")}
    return {"metadata": meta, **data}


def _version(config_map: Json) -> int:
    return int(config_map["metadata"]["resourceVersion"])


def _newest_version(sources: Sources) -> int:
    return max(map(_version, sources.values()), default=0)
