"""The recorder is told of objects and is handed the time, as the engine is, and appends lines.

It reads pods, gangs and workloads into the scheduler's own cache, as if all of them named us.
"""

from collections.abc import Container, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from sys import intern

import msgspec
import structlog

from reconciler.engine.engine import CacheFault
from reconciler.engine.informers import WORKLOAD_KINDS, Informer, identity_of, informers_of
from reconciler.engine.reading import Reader
from reconciler.kube.kinds import JOBS, NAMESPACES, NODES, PODS, PRIORITY_CLASSES, Kind
from reconciler.model.history import moment
from reconciler.model.json import Json
from reconciler.model.meta import digest
from reconciler.model.pod import Pod
from reconciler.model.recording import Heartbeat, NamespaceRecord, NodeRecord
from reconciler.model.tuning import Tuning
from reconciler.recording.file import BadRecording, RecordingFile
from reconciler.recording.jobs import JobRecorder
from reconciler.recording.objects import ObjectRecorder, is_daemon
from reconciler.recording.pseudonyms import Renamer, keyed_pseudonyms
from reconciler.state.cache import Cache

log = structlog.get_logger()

ESSENTIAL_KINDS = (NAMESPACES, NODES, PRIORITY_CLASSES, JOBS, PODS)
HEARTBEAT_SECONDS = 30.0
_JOB_UIDS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_NOT_RECORDED = ("volumes", "resourceClaims")


class _EveryName(frozenset[str]):
    def __contains__(self, name: object) -> bool:
        return True


class _ForEveryScheduler(Tuning):
    @property
    def scheduler_names(self) -> frozenset[str]:
        return _EveryName()


class _CacheWithoutUsage(Cache):
    """It counts no pod into nodes or queues, since nothing is scheduled."""

    def _entry(self, pod: Pod) -> None:
        return None


class Recorder:
    """List every kind, pods last, and call `begin`. Then call `write_next` about each second."""

    def __init__(
        self,
        file: RecordingFile,
        cluster_uid: str,
        now: float,
        *,
        anonymize: bool = False,
        suspects: Container[str] = (),
    ) -> None:
        """`suspects` are the UIDs of objects that have met a bug. Raises BadRecording."""
        self._file, self._suspects = file, suspects
        self._cache = _CacheWithoutUsage(_ForEveryScheduler())
        first = next(file.entries(), None)
        if isinstance(first, Heartbeat) and bool(first.key) != anonymize:
            made = "with" if first.key else "without"
            raise BadRecording(f"{file.path} was begun {made} --anonymize, and must go on so")
        renamer = Renamer(keyed_pseudonyms(file.key())) if anonymize else None
        cluster = renamer.name(cluster_uid) if renamer else digest(cluster_uid)
        self._identity = cluster, renamer.name("key") if renamer else ""
        self.objects = ObjectRecorder(file.append, renamer)
        self.jobs = JobRecorder(self._cache, file, renamer)
        self.began = first.at.timestamp() if first else now // 1
        last_beat = self._restore()
        self._unseen_from = self.objects.unseen_from = last_beat or self.began
        self._informers = self._informers_of_cache()
        self._reader = Reader(self._cache, self._informers, suspects, _log_unreadable)
        self._next_beat = now
        self.beat(now, last_beat)

    def put(self, kind: Kind, obj: Json, now: float) -> None:
        """Take in an object. After a CacheFault, a new recorder has to list everything."""
        self._cache.now, uid = now, obj["metadata"]["uid"]
        with _blaming(kind, identity_of(obj), uid):
            if kind is not PODS:
                self.jobs.note_queue(obj)
                self._reader.put(kind, obj)
            elif is_daemon(obj) and uid not in self._suspects:
                self._reader.drop(kind, identity_of(obj), uid)
                self.objects.put_daemon(obj, now)
            else:
                self.objects.drop_daemon(uid, now)
                self._reader.put(kind, _lean(obj))

    def drop(self, kind: Kind, identity: str, uid: str, now: float) -> None:
        self._cache.now = now
        with _blaming(kind, identity, uid):
            self.objects.drop_daemon(uid, now)
            self._reader.drop(kind, identity, uid)
            self.jobs.forget_queue(uid)

    def keep_only(self, kind: Kind, uids: Container[str], now: float) -> None:
        """Drop each object of the kind that a new listing lacks."""
        known = self._informers[kind].uids
        gone = [(identity, uid) for identity, uid in known.items() if uid not in uids]
        if kind is PODS:
            gone += (("", uid) for uid in self.objects.daemon_nodes if uid not in uids)
        for identity, uid in gone:
            self.drop(kind, identity, uid, now)

    def begin(self, now: float) -> None:
        """Record what has gone since the file's last line, now that everything is listed."""
        self._cache.now = now
        for kind, record in ((NODES, NodeRecord), (NAMESPACES, NamespaceRecord)):
            names = [identity.removeprefix("/") for identity in self._informers[kind].uids]
            self.objects.close_unlisted(record, names)
        self.jobs.take_over(self.began, self._unseen_from)

    def write_next(self, now: float, *, ending: bool = False) -> bool:
        """Append one line whose time has come or, when `ending`, any. Returns False if none is."""
        self._cache.now, until = now, float("inf") if ending else now
        if self.jobs.write_next(until) or self.objects.write_next(until, now):
            return True
        if ending or now >= self._next_beat:
            self.beat(now)
        self._file.flush()
        return False

    def beat(self, now: float, unseen_since: float | None = None) -> None:
        """Append that the recorder runs, and since when it has missed changes, if it has."""
        since = None if unseen_since is None else moment(unseen_since)
        self._file.append(msgspec.json.encode(Heartbeat(moment(now), *self._identity, since)))
        self._file.flush()
        self._next_beat = now + HEARTBEAT_SECONDS

    def _restore(self) -> float | None:
        """Take in the file's nodes and namespaces. Returns the time of its last heartbeat."""
        last = None
        for entry in self._file.entries():
            if not isinstance(entry, Heartbeat):
                self.objects.restore(entry)
            elif (entry.cluster, entry.key) == self._identity:
                last = entry.at.timestamp()
            else:
                other = "cluster" if entry.key == self._identity[1] else "key"
                raise BadRecording(
                    f"{self._file.path} was begun with another {other}; record to another file"
                )
        return last

    def _informers_of_cache(self) -> dict[Kind, Informer]:
        cache, objects = self._cache, self.objects

        def drop(kind: type[NodeRecord | NamespaceRecord], _: Hashable, name: str, __: str) -> None:
            objects.drop(kind, name, cache.now)

        informers = informers_of(cache, ())
        return {kind: informers[kind] for kind in (*ESSENTIAL_KINDS, *WORKLOAD_KINDS)} | {
            NODES: Informer(
                lambda obj: objects.put_node(obj, cache.now), partial(drop, NodeRecord)
            ),
            NAMESPACES: Informer(
                lambda obj: objects.put_namespace(obj, cache.now), partial(drop, NamespaceRecord)
            ),
        }


@contextmanager
def _blaming(kind: Kind, identity: str, uid: str) -> Iterator[None]:
    """Turn a bug of ours into a CacheFault that names this object."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise CacheFault(f"{kind.name} {identity}", uid) from error


def _lean(pod: Json) -> Json:
    """Return the pod without what no record has, and sharing its owner's text with its workload."""
    meta = pod["metadata"]
    labels = {k: intern(text) for k, text in meta.get("labels", {}).items() if k not in _JOB_UIDS}
    owners = [
        each | {field: intern(each[field]) for field in ("kind", "name", "uid")}
        for each in meta.get("ownerReferences", ())
    ]
    spec = {name: value for name, value in pod["spec"].items() if name not in _NOT_RECORDED}
    has_rules = "affinity" in spec or "topologySpreadConstraints" in spec  # which may select those
    meta = meta | {"ownerReferences": owners} | ({} if has_rules else {"labels": labels})
    return pod | {"metadata": meta, "spec": spec}


def _log_unreadable(fault: Exception, identity: str) -> None:
    log.error("cannot read an object", exc_info=fault, object=identity)
