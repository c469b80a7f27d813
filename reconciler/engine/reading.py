"""Passes each object to its informer, or sets it aside if it is past a limit or meets a bug.

Whatever becomes of a bound pod, its capacity on its node is counted.
"""

from collections.abc import Callable, Container, Hashable, Mapping

import structlog

from reconciler.controllers.base import OwnedTable
from reconciler.engine.informers import Informer, identity_of
from reconciler.kube.kinds import PODS, RESOURCE_CLAIMS, Kind, Subject
from reconciler.model.json import Json, Unreadable, read
from reconciler.model.limits import excess_of
from reconciler.model.requests import effective_requests
from reconciler.model.resources import Resources
from reconciler.model.stand_ins import stand_ins
from reconciler.state.cache import Cache
from reconciler.state.set_aside import SetAside

log = structlog.get_logger()

_BUG = "something that a bug in the scheduler keeps it from reading (see the scheduler's log)"
_WHOLE_NODE = {"pods": 2**31}


class Reader:
    def __init__(
        self,
        cache: Cache,
        informers: Mapping[Kind, Informer],
        suspects: Container[str],
        on_unreadable: Callable[[Exception, str], None],
    ) -> None:
        """`suspects` are the UIDs of objects that have left an earlier cache half changed."""
        self.set_aside = OwnedTable[Hashable, SetAside]()  # by kind and identity
        self._cache, self._informers = cache, informers
        self._suspects, self._on_unreadable = suspects, on_unreadable
        self._uncached: dict[str, tuple[str, Resources]] = {}  # bound pods' nodes and requests

    def put(self, kind: Kind, obj: Json) -> None:
        uid = obj["metadata"]["uid"]
        if uid in self._suspects:
            self._put_lesser(kind, obj, _BUG, try_stand_ins=kind == RESOURCE_CLAIMS)
        elif excess := excess_of(kind.name, obj):
            self._put_lesser(kind, obj, excess)
        elif not self._try(kind, obj):
            self._put_lesser(kind, obj, _BUG)
        elif kind is PODS and (excess := self._cache.pods[uid].shape.excess):
            self._note(kind, obj, excess)
        elif self.set_aside:
            self._forget(kind, identity_of(obj))

    def drop(self, kind: Kind, identity: str, uid: str) -> None:
        informer = self._informers[kind]
        if self.set_aside and informer.uids.get(identity) == uid:
            self._forget(kind, identity)
        informer.drop(identity, uid)

    def _try(self, kind: Kind, obj: Json) -> bool:
        try:
            self._informers[kind].put(obj)
        except Unreadable as error:
            self._on_unreadable(error, identity_of(obj))
            return False
        return True

    def _put_lesser(self, kind: Kind, obj: Json, reason: str, try_stand_ins: bool = True) -> None:
        lesser = stand_ins(kind.name, obj, reason, self._cache.nodes.rows) if try_stand_ins else ()
        if any(self._try(kind, each) for each in lesser):
            self._note(kind, obj, reason)
            return
        self._note(kind, obj, reason, _usage_of(obj) if kind is PODS else None)
        informer, identity = self._informers[kind], identity_of(obj)
        informer.drop(identity, informer.uids.get(identity, ""))
        # So that a new list shows when it has gone.
        informer.uids[identity] = obj["metadata"]["uid"]

    def _note(
        self, kind: Kind, obj: Json, reason: str, usage: tuple[str, Resources] | None = None
    ) -> None:
        meta, identity = obj["metadata"], identity_of(obj)
        if kind is PODS:
            self._charge(identity, usage)
        version, name = obj.get("apiVersion", kind.api_version), kind.name.partition(".")[0]
        subject = Subject(version, name, meta.get("namespace"), meta["name"], meta["uid"])
        if (row := SetAside(subject, reason)) != self.set_aside.get((kind, identity)):
            log.warning("set aside", kind=kind.name, object=identity, cause=reason)
            self.set_aside.set((kind, identity), row)

    def _forget(self, kind: Kind, identity: str) -> None:
        if self.set_aside.get((kind, identity)):
            self.set_aside.set((kind, identity), None)
            if kind is PODS:
                self._charge(identity, None)

    def _charge(self, identity: str, usage: tuple[str, Resources] | None) -> None:
        """Count a pod on the node table alone, where no code that it could upset sees it."""
        nodes, old = self._cache.nodes, self._uncached.pop(identity, None)
        if usage is not None:
            self._uncached[identity] = usage
            nodes.charge(nodes.column(usage[0]), usage[1], 1)
        if old is not None:
            nodes.charge(nodes.column(old[0]), old[1], -1)
            if old != usage and nodes.get(old[0]):
                self._cache.changes.node.emit(old[0], False)


def _usage_of(pod: Json) -> tuple[str, Resources] | None:
    spec, status = pod["spec"], pod.get("status", {})
    if not spec.get("nodeName") or status.get("phase") in ("Succeeded", "Failed"):
        return None
    try:
        return spec["nodeName"], read(effective_requests, spec, status)
    except Unreadable:
        return spec["nodeName"], _WHOLE_NODE
