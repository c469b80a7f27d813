"""Live copies of the cluster's objects, and every change that they went through."""

from functools import partial

import anyio

from reconciler.kube import kinds
from reconciler.kube.watch import Reflector
from reconciler.sandbox.objects import Objects, version_of
from tests.support import devices, manifests
from tests.support.invariants.minimums import GANG_APIS

RECORDED = (
    kinds.PODS,
    kinds.NODES,
    kinds.NAMESPACES,
    kinds.CLAIMS,
    kinds.VOLUMES,
    kinds.CONFIG_MAPS,
    kinds.LEASES,
    kinds.JOBS,
)
DEVICE_KINDS = (kinds.DEVICE_CLASSES, kinds.RESOURCE_SLICES, kinds.RESOURCE_CLAIMS)


class Recorder:
    def __init__(self, api, *, has_devices=False):
        self._api = api
        self._changes = []
        self._changed = anyio.Event()
        self._last_version = None
        recorded = (*RECORDED, *DEVICE_KINDS)
        self.objects = {kind: Objects(partial(self._note, kind)) for kind in recorded}
        self.objects[kinds.EVENTS] = Objects(lambda _change, _event: self._changed.set())
        self._reflectors = {
            kind: Reflector(api, kind, sink)
            for kind, sink in self.objects.items()
            if has_devices or kind not in DEVICE_KINDS
        }

    async def start(self, tasks):
        for reflector in self._reflectors.values():
            tasks.start_soon(reflector.run)
        for reflector in self._reflectors.values():
            await reflector.synced.wait()

    @property
    def history(self):
        changes = sorted(self._changes, key=lambda change: version_of(change[2]))
        if self._last_version is None:
            return changes
        return [change for change in changes if version_of(change[2]) <= self._last_version]

    async def next_change(self):
        if self._changed.is_set():
            self._changed = anyio.Event()
        await self._changed.wait()

    async def catch_up(self, kind, obj):
        """Wait until our copy has the write that returned this object.

        Operators' kinds come and go, and are not watched: the test's own writes are their history.
        """
        if "resourceVersion" not in obj["metadata"]:
            return
        if kind in self._reflectors:
            with anyio.fail_after(30):
                await self._reflectors[kind].reached(version_of(obj))
        elif kind.group in GANG_APIS and "namespace" in obj["metadata"]:
            self._note(kind, "put", obj)

    async def finish(self):
        """End the history now, with nothing missing.

        A watch says nothing when it is up to date, so each kind is sent a marker to wait for. The
        markers come after the end, and are left out.
        """
        name = "end-of-history"
        first = await self._api.create(
            kinds.NAMESPACES.path(), manifests.manifest("v1", "Namespace", name)
        )
        self._last_version = version_of(first) - 1
        await self._api.create(
            f"/api/v1/namespaces/{name}/serviceaccounts",
            manifests.manifest("v1", "ServiceAccount", name),
        )
        markers = {
            kinds.PODS: manifests.pod(name, namespace=name, serviceAccountName=name),
            kinds.JOBS: manifests.job(name, 0, completions=1, namespace=name),
            kinds.NODES: manifests.node(name),
            kinds.CLAIMS: manifests.claim(name, "", namespace=name),
            kinds.VOLUMES: manifests.volume(name, name),
            kinds.CONFIG_MAPS: manifests.config_map(name, {}, namespace=name),
            kinds.LEASES: manifests.manifest(
                kinds.LEASES.api_version, "Lease", name, namespace=name
            ),
            kinds.DEVICE_CLASSES: devices.device_class(name),
            kinds.RESOURCE_SLICES: devices.resource_slice(name, []),
            kinds.RESOURCE_CLAIMS: devices.resource_claim(name, namespace=name),
        }

        async def mark(kind, marker):
            path = kind.path(marker["metadata"].get("namespace"))
            await self.catch_up(kind, await self._api.create(path, marker))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.catch_up, kinds.NAMESPACES, first)
            for kind, marker in markers.items():
                if kind in self._reflectors:
                    tasks.start_soon(mark, kind, marker)

    def _note(self, kind, change, obj):
        # The items of a list do not say what they are.
        obj.update(apiVersion=kind.api_version, kind=kind.name)
        for each in obj["metadata"].get("managedFields", ()):
            each.pop("fieldsV1", None)  # half of a long history's memory, and of no use to it
        self._changes.append((kind.name, change, obj))
        self._changed.set()
