"""The watches that fill the cache."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import structlog

from reconciler.kube import kinds
from reconciler.kube.api import Api
from reconciler.kube.kinds import Kind
from reconciler.kube.watch import Mirror, in_slices
from reconciler.loops.volumes import STORAGE_KINDS
from reconciler.model.json import Json
from reconciler.state.replica import Replica

log = structlog.get_logger()


class Feed:
    """Passes one kind's objects on. A namesake with a new UID is a deletion and an addition."""

    def __init__(
        self, replica: Replica, put: Callable[[Json], None], drop: Callable[[Any, str, str], None]
    ) -> None:
        self._replica, self._put, self._drop = replica, put, drop
        self._uids: dict[str, str] = {}  # by identity

    def put(self, obj: Json) -> None:
        meta = obj["metadata"]
        identity = _identity(meta)
        if (uid := self._uids.get(identity)) != meta["uid"]:
            if uid is not None:
                self._forget(identity)
            self._uids[identity] = meta["uid"]
        try:
            self._put(obj)
        except (ValueError, KeyError, TypeError):
            self._replica.tally["faults"] += 1
            log.exception(
                "cannot read an object", namespace=meta.get("namespace"), name=meta["name"]
            )

    def drop(self, obj: Json) -> None:
        meta = obj["metadata"]
        if self._uids.get(identity := _identity(meta)) == meta["uid"]:
            self._forget(identity)

    async def keep_only(self, uids: set[str]) -> None:
        def check(identity: str) -> None:
            if self._uids[identity] not in uids:
                self._forget(identity)

        await in_slices(check, list(self._uids))

    def _forget(self, identity: str) -> None:
        namespace, _, name = identity.partition("/")
        self._drop(namespace or None, name, self._uids.pop(identity))


def _identity(meta: Json) -> str:
    return f"{meta.get('namespace', '')}/{meta['name']}"


def cluster_mirrors(replica: Replica, api: Api) -> dict[Kind, Mirror]:
    return {kind: Mirror(api, kind, feed) for kind, feed in cluster_feeds(replica).items()}


def cluster_feeds(replica: Replica) -> dict[Kind, Feed]:
    cache = replica.cache
    return {
        kinds.NAMESPACES: Feed(
            replica, cache.put_namespace, lambda _, name, uid: cache.drop_namespace(name)
        ),
        kinds.NODES: Feed(
            replica,
            lambda obj: cache.put_node(obj, time.time()),
            lambda _, name, uid: cache.drop_node(name),
        ),
        kinds.RESOURCE_QUOTAS: Feed(
            replica,
            cache.put_resource_quota,
            lambda namespace, name, uid: cache.drop_resource_quota(namespace, name),
        ),
        kinds.JOBS: Feed(replica, cache.put_job, lambda _, name, uid: cache.drop_job(uid)),
        kinds.DISRUPTION_BUDGETS: Feed(
            replica,
            cache.put_budget,
            lambda namespace, name, uid: cache.drop_budget(namespace, name),
        ),
        kinds.PRIORITY_CLASSES: Feed(
            replica, cache.put_priority_class, lambda _, name, uid: cache.drop_priority_class(name)
        ),
        **{
            kind: Feed(
                replica,
                partial(cache.storage.put, kind.name),
                partial(cache.storage.drop, kind.name),
            )
            for kind in STORAGE_KINDS
        },
        kinds.PODS: Feed(
            replica,
            lambda obj: cache.put_pod(obj, time.time()),
            lambda _, name, uid: cache.drop_pod(uid),
        ),
    }
