"""How each kind of object gets into the cache."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from reconciler.engine.kind_groups import DEVICE_KINDS, STORAGE_KINDS
from reconciler.kube import kinds
from reconciler.kube.kinds import Kind
from reconciler.model.json import Json
from reconciler.model.memo import shared_path
from reconciler.model.sources.base import SourceKind
from reconciler.model.sources.catalog import APIS
from reconciler.model.workloads.base import Adapter
from reconciler.model.workloads.catalog import ADAPTERS
from reconciler.state.cache import Cache

_READERS: dict[str, SourceKind | Adapter] = {**ADAPTERS, **APIS}
WORKLOAD_KINDS = tuple(
    Kind(f"{name.partition('.')[2]}/{each.versions[0]}", name, each.plural)
    for name, each in _READERS.items()
    if name != kinds.JOBS.name
)
"""Workloads and pod groups. Their names include their API groups."""
OPTIONAL_KINDS = (*WORKLOAD_KINDS, *DEVICE_KINDS)
"""A cluster may lack these, or serve another version."""


class ConfigMapReader(Protocol):
    """It is given every ConfigMap in the scheduler's namespace, and picks its own."""

    def put(self, config_map: Json, /) -> None: ...

    def drop(self, name: str, /) -> None: ...


class Informer:
    """Passes one kind's objects on. A namesake with a new UID is a deletion and an addition."""

    def __init__(self, put: Callable[[Json], None], drop: Callable[[Any, str, str], None]) -> None:
        self.uids: dict[str, str] = {}  # by namespace/name
        self._put, self._drop = put, drop

    def put(self, obj: Json) -> None:
        meta = obj["metadata"]
        identity = identity_of(obj)
        if (uid := self.uids.get(identity)) != meta["uid"]:
            if uid is not None:
                self.drop(identity, uid)
            self.uids[shared_path(identity)] = meta["uid"]
        self._put(obj)

    def drop(self, identity: str, uid: str) -> None:
        if self.uids.get(identity) == uid:
            namespace, _, name = identity.partition("/")
            self._drop(namespace or None, name, self.uids.pop(identity))


def identity_of(obj: Json) -> str:
    return f"{obj['metadata'].get('namespace', '')}/{obj['metadata']['name']}"


def informers_of(cache: Cache, readers: Sequence[ConfigMapReader]) -> dict[Kind, Informer]:
    """Return an informer for each kind, in the order of a first listing.

    Pods are last, so that each is placed in its queue once.
    """

    def by_name(drop: Callable[[str], None]) -> Callable[[Any, str, str], None]:
        return lambda namespace, name, uid: drop(name)

    def by_uid(drop: Callable[[str], None]) -> Callable[[Any, str, str], None]:
        return lambda namespace, name, uid: drop(uid)

    def namespaced(drop: Callable[[str, str], None]) -> Callable[[Any, str, str], None]:
        return lambda namespace, name, uid: drop(namespace, name)

    def put_config_map(obj: Json) -> None:
        for each in readers:
            each.put(obj)

    def drop_config_map(name: str) -> None:
        for each in readers:
            each.drop(name)

    def of_devices(kind: str) -> Informer:
        devices, follow = cache.devices, cache.follow_devices
        may_ask_for_nodes = kind == kinds.CLAIM_TEMPLATES.name

        def put(obj: Json) -> None:
            follow(devices.put(kind, obj))
            if may_ask_for_nodes and obj["metadata"]["namespace"] == autoscaler.namespace:
                autoscaler.put(kind, obj)

        def drop(namespace: str, name: str, uid: str) -> None:
            follow(devices.drop(kind, namespace, name))
            if may_ask_for_nodes and namespace == autoscaler.namespace:
                autoscaler.drop(kind, name)

        return Informer(put, drop)

    def of_workloads(kind: str) -> Informer:
        """Return the informer for a kind that is a job's, a source of gangs, or both."""

        def put(obj: Json) -> None:
            if kind == kinds.JOBS.name:
                cache.put_job(obj)
            elif kind in APIS:
                cache.put_source(kind, obj)
            if kind in ADAPTERS:
                cache.put_workload(kind, obj)

        def drop(namespace: str, name: str, uid: str) -> None:
            cache.jobs.drop_workload(uid, cache.now)
            cache.drop_job(uid)
            if kind in APIS:
                cache.drop_source(kind, namespace, name)

        return Informer(put, drop)

    def of_requests(kind: str) -> Informer:
        return Informer(partial(autoscaler.put, kind), by_name(partial(autoscaler.drop, kind)))

    storage, autoscaler = cache.storage, cache.autoscaler
    return {
        kinds.CONFIG_MAPS: Informer(put_config_map, by_name(drop_config_map)),
        kinds.NAMESPACES: Informer(cache.put_namespace, by_name(cache.drop_namespace)),
        kinds.NODES: Informer(lambda obj: cache.put_node(obj, cache.now), by_name(cache.drop_node)),
        kinds.RESOURCE_QUOTAS: Informer(
            cache.put_resource_quota, namespaced(cache.drop_resource_quota)
        ),
        kinds.JOBS: of_workloads(kinds.JOBS.name),
        kinds.DAEMON_SETS: Informer(cache.put_daemon_set, by_uid(cache.drop_daemon_set)),
        kinds.DISRUPTION_BUDGETS: Informer(cache.put_budget, namespaced(cache.drop_budget)),
        kinds.PRIORITY_CLASSES: Informer(
            cache.put_priority_class, by_name(cache.drop_priority_class)
        ),
        **{
            kind: Informer(partial(storage.put, kind.name), partial(storage.drop, kind.name))
            for kind in STORAGE_KINDS
        },
        **{kind: of_workloads(kind.name) for kind in WORKLOAD_KINDS},
        **{kind: of_devices(kind.name) for kind in DEVICE_KINDS},
        kinds.CORE_EVENTS: Informer(autoscaler.put_event, by_uid(autoscaler.drop_event)),
        kinds.POD_TEMPLATES: of_requests(kinds.POD_TEMPLATES.name),
        kinds.PROVISIONING_REQUESTS: of_requests(kinds.PROVISIONING_REQUESTS.name),
        kinds.PODS: Informer(lambda obj: cache.put_pod(obj, cache.now), by_uid(cache.drop_pod)),
    }


def versions_of(kind: Kind) -> tuple[str, ...]:
    """Return the versions of an optional kind that we can read, the best first."""
    if kind is kinds.DEVICE_TAINT_RULES:
        return "v1", "v1beta2", "v1alpha3"
    return ("v1",) if kind in DEVICE_KINDS else _READERS[kind.name].versions
