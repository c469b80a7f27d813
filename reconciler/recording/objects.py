"""Recording nodes, their daemons and namespaces: a line for each change that a replay can use.

Only a digest of each one's last line is kept, so a node's status and labels take no memory.
"""

import hashlib
from collections.abc import Callable, Container

import msgspec
from msgspec import structs

from reconciler.controllers.work_queue import WorkQueue
from reconciler.model.config.placement import parse_namespace_quota
from reconciler.model.history import MAX_COUNT, Moment, moment
from reconciler.model.json import Json, read
from reconciler.model.meta import parse_time
from reconciler.model.node import parse_node
from reconciler.model.recording import DaemonsRecord, NamespaceRecord, NodeRecord, ObjectRecord
from reconciler.model.requests import effective_requests
from reconciler.model.resources import Resources, format_resources, total
from reconciler.model.shape import make_shape
from reconciler.recording.pseudonyms import Renamer

_DAEMONS_SECONDS = 10.0  # for which a change waits, so that a replaced pod makes no line


def is_daemon(pod: Json) -> bool:
    """Return whether it is a DaemonSet's pod or a static pod, which is no job."""
    owners = pod["metadata"].get("ownerReferences", ())
    return any(each.get("controller") and each["kind"] in ("DaemonSet", "Node") for each in owners)


class ObjectRecorder:
    def __init__(self, append: Callable[[bytes], None], renamer: Renamer | None) -> None:
        self.unseen_from = 0.0  # what is listed may have been there since then
        self.daemon_nodes: dict[str, str] = {}  # by the UID of each daemon that holds capacity
        self._append, self._renamer = append, renamer
        # Here and below, names are as the file has them.
        self._written: dict[type, dict[str, bytes]] = {
            kind: {} for kind in (NodeRecord, DaemonsRecord, NamespaceRecord)
        }
        self._daemons: dict[str, dict[str, Resources]] = {}  # by node and UID
        self._changed_nodes = WorkQueue[str]()

    @property
    def nodes(self) -> int:
        return len(self._written[NodeRecord])

    def restore(self, record: ObjectRecord) -> None:
        """Take in a line that is in the file."""
        if record.gone:
            self._written[type(record)].pop(record.name, None)
        else:
            self._written[type(record)][record.name] = _digest(record)

    def put_node(self, obj: Json, now: float) -> None:
        node = read(parse_node, obj, now)
        record = NodeRecord(
            at=self._since(NodeRecord, obj, now),
            name=node.name,
            allocatable=format_resources({n: a for n, a in node.allocatable.items() if a}),
            labels=dict(node.labels),
            taints=tuple(sorted((each.key, each.value, each.effect) for each in node.taints)),
        )
        self._write(record)

    def put_namespace(self, obj: Json, now: float) -> None:
        meta = obj["metadata"]
        quota = parse_namespace_quota(meta.get("annotations"))
        record = NamespaceRecord(
            at=self._since(NamespaceRecord, obj, now),
            name=meta["name"],
            labels=meta.get("labels", {}),
            parent_queue=quota.parent_queue or "",
            max=format_resources(quota.max or {}),
            guaranteed=format_resources(quota.guaranteed or {}),
            max_applications=min(quota.max_applications or 0, MAX_COUNT),
        )
        self._write(record)

    def drop(self, kind: type[NodeRecord | NamespaceRecord], name: str, now: float) -> None:
        self._write(kind(moment(now), name, gone=True))

    def put_daemon(self, obj: Json, now: float) -> None:
        uid, spec, status = obj["metadata"]["uid"], obj["spec"], obj.get("status", {})
        if not spec.get("nodeName") or status.get("phase") in ("Succeeded", "Failed"):
            self.drop_daemon(uid, now)
            return
        node = self.daemon_nodes[uid] = self._in_file(spec["nodeName"])
        requests = make_shape(read(effective_requests, spec, status), {}, {}).requests
        self._daemons.setdefault(node, {})[uid] = requests
        self._changed_nodes.enqueue_at(node, now + _DAEMONS_SECONDS)

    def drop_daemon(self, uid: str, now: float) -> None:
        if (node := self.daemon_nodes.pop(uid, None)) is not None:
            self._daemons[node].pop(uid, None)
            if not self._daemons[node]:
                del self._daemons[node]
            self._changed_nodes.enqueue_at(node, now + _DAEMONS_SECONDS)

    def close_unlisted(self, kind: type[NodeRecord | NamespaceRecord], listed: list[str]) -> None:
        """Record as gone what the file has, and the first listing did not."""
        present: Container[str] = set(map(self._in_file, listed))
        for name in [name for name in self._written[kind] if name not in present]:
            self.drop(kind, name, self.unseen_from)
        for name in self._written[DaemonsRecord]:
            self._changed_nodes.enqueue(name)

    def write_next(self, until: float, now: float) -> bool:
        """Record the daemons of one node that is to be by `until`. Returns False if none is."""
        if (node := self._changed_nodes.pop(until)) is None:
            return False
        requests = total(self._daemons.get(node, {}).values())
        self._write(DaemonsRecord(moment(now), node, format_resources(requests)))
        return True

    def _in_file(self, name: str) -> str:
        return self._renamer.name(name) if self._renamer else name

    def _since(self, kind: type, obj: Json, now: float) -> Moment:
        meta = obj["metadata"]
        if self._in_file(meta["name"]) in self._written[kind]:
            return moment(now)
        return moment(min(max(parse_time(meta["creationTimestamp"]), self.unseen_from), now))

    def _write(self, record: ObjectRecord) -> None:
        record = self._renamer.record(record) if self._renamer else record
        last = self._written[type(record)].get(record.name)
        if last != (None if record.gone else _digest(record)):
            self._append(msgspec.json.encode(record))
            self.restore(record)


def _digest(record: ObjectRecord) -> bytes:
    text = msgspec.json.encode(structs.replace(record, at=moment(0)), order="deterministic")
    return hashlib.blake2b(text, digest_size=16).digest()
