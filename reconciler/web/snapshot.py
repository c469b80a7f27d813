"""The cluster as `what-if` needs it, for a caller who may not list it.

The reply has the nodes, the cluster's classes, devices and volumes, and stand-ins for the work of
other namespaces. The caller adds the objects of its own namespaces, with its own credentials.
"""

from collections.abc import Collection, Iterator

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from async_lru import alru_cache

from reconciler.engine.informers import versions_of
from reconciler.engine.kind_groups import DEVICE_KINDS
from reconciler.kube import kinds
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import Kind
from reconciler.lifecycle.access import each_listed
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import digest
from reconciler.model.node import Node
from reconciler.model.quantity import format_amount
from reconciler.model.storage import parse_volume
from reconciler.state.cache import Cache
from reconciler.web.replies import send
from reconciler.web.site import SITE
from reconciler.web.stand_ins import StandIns, bare_object
from reconciler.web.viewer import VIEWER, Viewer

_LISTING_SECONDS = 30  # for which one listing serves all callers, so that none can cause many
# What placement reads of each kind. The rest can contain credentials, as a driver's parameters do.
_FIELDS: dict[Kind, tuple[str, ...]] = {
    kinds.PRIORITY_CLASSES: ("value", "globalDefault", "preemptionPolicy"),
    kinds.STORAGE_CLASSES: ("provisioner", "volumeBindingMode", "allowedTopologies"),
    kinds.CSI_NODES: ("spec",),
    kinds.CSI_DRIVERS: ("spec",),
    kinds.CSI_CAPACITIES: ("storageClassName", "nodeTopology", "capacity", "maximumVolumeSize"),
    kinds.VOLUMES: (
        *("spec.capacity", "spec.accessModes", "spec.volumeMode", "spec.nodeAffinity"),
        *("spec.storageClassName", "spec.volumeAttributesClassName", "spec.claimRef"),
        "status.phase",
    ),
    kinds.DEVICE_CLASSES: ("spec.selectors", "spec.extendedResourceName"),
    kinds.DEVICE_TAINT_RULES: ("spec",),
    kinds.RESOURCE_SLICES: ("spec",),
}
_ANNOTATIONS = (keys.ALLOW_PREEMPTION, "storageclass.kubernetes.io/is-default-class")


def snapshot_route(api: Api) -> Handler:
    @alru_cache(maxsize=1, ttl=_LISTING_SECONDS)
    async def list_shared() -> list[Json]:
        return [obj for kind in _FIELDS for obj in await _list(api, kind)]

    async def snapshot(request: web.Request) -> web.StreamResponse:
        """Return the cluster for a tenant's `what-if`, with stand-ins for others' work.

        Query:
        - `namespace` (repeated): For a caller who may see everything, a namespace that it will list
          itself.
        """
        site, viewer = request.app[SITE], request[VIEWER]
        try:
            shared = await list_shared()
        except ApiError as error:
            text = f"The scheduler cannot list the cluster: {error}"
            raise web.HTTPServiceUnavailable(text=text) from error
        if (state := site.replica.leading) is None:
            raise web.HTTPServiceUnavailable(text="The leader has just changed; try again")
        named = viewer.namespaces or frozenset(request.query.getall("namespace", ()))
        own = site.cache.namespace_meta.keys() & named
        stand_ins = StandIns(state, viewer, own)

        def objects() -> Iterator[Json]:
            yield from _namespaces(state.cache, own)
            yield from map(_node, list(state.cache.nodes))
            yield from (obj for obj in shared if _claimed_in(obj) in (None, *own))
            yield from stand_ins.objects()

        reply = {
            "namespaces": sorted(own),
            "runTimes": _run_times(state.cache, viewer, own),
            "pastUsage": msgspec.to_builtins(stand_ins.past_usage(site.clock())),
            "topped": stand_ins.topped(),
            "objects": objects(),
            "standIns": stand_ins.homes(),
        }
        return await send(request, reply, verbatim=True)

    return snapshot


async def _list(api: Api, kind: Kind) -> list[Json]:
    """Return the kind's objects, cut down to `_FIELDS`. The cluster need not have devices."""
    own_version = kind.api_version.rpartition("/")[2]
    for version in versions_of(kind) if kind in DEVICE_KINDS else [own_version]:
        served = Kind(f"{kind.group}/{version}".lstrip("/"), kind.name, kind.plural)
        try:
            return [_cut(served, _FIELDS[kind], o) async for o in each_listed(api, served.path())]
        except Refused as refusal:
            if refusal.code not in (403, 404) or kind not in DEVICE_KINDS:
                raise
    return []


def _cut(kind: Kind, fields: Collection[str], obj: Json) -> Json:
    meta = obj["metadata"]
    kept = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp", "labels")
    cut: Json = {"apiVersion": kind.api_version, "kind": kind.name}
    cut["metadata"] = {key: meta[key] for key in kept if key in meta}
    annotations = meta.get("annotations", {})
    cut["metadata"]["annotations"] = {k: v for k, v in annotations.items() if k in _ANNOTATIONS}
    for field in fields:
        part, _, key = field.rpartition(".")
        source, target = (obj.get(part, {}), cut.setdefault(part, {})) if part else (obj, cut)
        if key in source:
            target[key] = source[key]
    if kind == kinds.VOLUMES and (disk := parse_volume(obj).disk):
        cut["spec"]["csi"] = {"driver": disk.driver, "volumeHandle": meta["uid"]}
    return cut


def _claimed_in(obj: Json) -> str | None:
    """Return the namespace of a volume's claim."""
    namespace: str | None = obj.get("spec", {}).get("claimRef", {}).get("namespace")
    return namespace


def _namespaces(cache: Cache, own: Collection[str]) -> list[Json]:
    metas = ((name, cache.namespace_meta[name]) for name in own)
    return [bare_object("Namespace", name, **meta) for name, meta in metas]


def _node(node: Node) -> Json:
    allocatable = {name: format_amount(name, amount) for name, amount in node.allocatable.items()}
    return bare_object("Node", node.name, node.created, labels=node.labels, uid=node.uid) | {
        "spec": {"taints": [taint._asdict() for taint in sorted(node.taints)]},
        "status": {"allocatable": allocatable, "declaredFeatures": node.features},
    }


def _run_times(cache: Cache, viewer: Viewer, own: Collection[str]) -> dict[str, list[int]]:
    """Return the last run times of the users of these namespaces, whatever the size of the work."""
    users = {app.account.user.name for app in cache.apps if app.key.namespace in own}
    wanted = {digest(name, user) for name in own for user in (*users, viewer.user or "")}
    return {key: runs for key, runs in cache.run_times.history.runs.items() if key in wanted}
