"""The `cluster` fixture: an empty cluster on the real API server, and what a test can do to it.

    async def test_a_gang_waits_for_its_last_node(cluster):
        await cluster.add_nodes(3, gpus=8)
        await cluster.start_scheduler()
        await cluster.create(gang_job("training", members=4, gpus=8))
        await cluster.until(lambda: any(map(cluster.why_pending, cluster.pods("training"))))

        await cluster.add_nodes(1, gpus=8)
        await cluster.until(lambda: len(cluster.running("training")) == 4)

A write returns once the live copies show it. Afterwards the whole history is checked against the
invariants; a test that breaks one on purpose says so with `cluster.excuse("I2")`.
"""

import inspect
import itertools
import re
import secrets
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial

import anyio
import pytest

from reconciler.kube import kinds
from reconciler.kube.connection import connect
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import Kind
from reconciler.sandbox.device_driver import DeviceDriver
from reconciler.sandbox.kubelet import Kubelet, status_in_phase
from reconciler.sandbox.nodes import status_in_state, taints_in_state
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.sandbox.provisioner import Provisioner
from reconciler.sandbox.replica import ReplicaProcess
from tests.support import manifests
from tests.support.history import Recorder
from tests.support.invariants import INVARIANTS, violations
from tests.support.sweep import remove_gatekeepers, sweep
from tests.support.view import Absent, View

# Python's own header, also inside a JSON log line, or structlog's field for a structured one.
_TRACEBACK = re.compile(r'Traceback \(most recent call last\)|"exception": ?\[')
_DELETING_COMMANDS = {"delete", "drain", "replace", "--force", "--prune"}
_discovered = {}


class _NotingDeletes:
    """An API client that notes the pods deleted through it, so that no scheduler is blamed."""

    def __init__(self, api):
        self._api = api
        self.deleted = set()

    def __getattr__(self, name):
        return getattr(self._api, name)

    async def delete(self, path, **options):
        answer = await self._api.delete(path, **options)
        if answer["kind"] in ("Pod", "PodList"):
            self.deleted.update(map(uid_of, answer.get("items", [answer])))
        return answer

    @asynccontextmanager
    async def deleting_otherwise(self):
        before = await self._standing_pods()
        try:
            yield
        finally:
            self.deleted |= before - await self._standing_pods()

    async def _standing_pods(self):
        pods = (await self._api.get(kinds.PODS.path()))["items"]
        return {uid_of(pod) for pod in pods if "deletionTimestamp" not in pod["metadata"]}


class Cluster(View):
    def __init__(self, plane, api, recorder, kubelet, directory):
        super().__init__(recorder, f"test-{secrets.token_hex(3)}")
        self.scheduler_namespace = f"{self.namespace}-scheduler"
        self.plane = plane
        self.api = _NotingDeletes(api)
        self.kubelet = kubelet
        self.directory = directory
        self.schedulers = []
        self.replica_class = ReplicaProcess
        self.expects_traceback = False
        self.expects_kubelet_rejection = False
        self._excused = set()
        self._node_numbers = itertools.count()

    def excuse(self, *invariants):
        """Name the invariants, such as "I2", that this test breaks on purpose."""
        assert set(invariants) <= INVARIANTS, f"Choose from {sorted(INVARIANTS)}"
        self._excused.update(invariants)

    def violations(self):
        """What the history so far shows against the invariants."""
        settings = [replica.settings for replica in self.schedulers] or [{}]
        return violations(
            self.history,
            {name for each in settings for name in _names_served(each)},
            namespace=settings[0].get("namespace", self.scheduler_namespace),
            excused=self._excused,
            deleted_by_others=self.api.deleted,
            linger=max(float(each.get("placeholder_linger_seconds", 15)) for each in settings),
            model_label=settings[0].get("model_label", "nvidia.com/gpu.product"),
        )

    async def until(self, condition, *, timeout=30):
        """Wait until the condition, plain or async, is true, and return its value."""
        __tracebackhide__ = True
        outcome = None
        with anyio.move_on_after(timeout):
            while True:
                try:
                    outcome = condition()
                    if inspect.isawaitable(outcome):
                        outcome = await outcome
                    if outcome:
                        return outcome
                except Absent as absent:
                    outcome = absent
                with anyio.move_on_after(0.1):  # it may depend on a log or a metric as well
                    await self._recorder.next_change()
        pytest.fail(f"Still {outcome!r} after {timeout:g} s.\n{self.describe()}")

    async def until_running(self, *pods, timeout=30):
        __tracebackhide__ = True
        assert pods
        await self.until(
            lambda: all(self.phase_of(pod) == "Running" for pod in pods), timeout=timeout
        )

    async def create(self, *objects):
        """Create manifests in order. Returns the stored object, or a list if given several."""
        stored = []
        for obj in objects:
            kind, namespace = await self._resolve(obj)
            stored.append(await self.api.create(kind.path(namespace), obj))
            await self._recorder.catch_up(kind, stored[-1])
            if kind.name == "PriorityClass":
                await self.until(partial(self._admission_knows, obj))
        return stored[0] if len(stored) == 1 else stored

    async def _admission_knows(self, priority_class):
        """The API server looks classes up in a cache of its own, which lags."""
        probe = manifests.pod("probe", priorityClassName=name_of(priority_class))
        with suppress(Refused):
            pod = await self.api.create(kinds.PODS.path(self.namespace), probe, dry_run=True)
            return pod["spec"]["priority"] == priority_class["value"]
        return False

    async def get(self, obj):
        """Read an object of any kind from the API server."""
        _, path = await self._address(obj)
        return await self.api.get(path)

    async def patch(self, obj, changes, *, subresource=None):
        """Apply a strategic merge patch to an object, or to the pod of this name."""
        kind, path = await self._address(obj, subresource)
        stored = await self.api.patch(path, changes)
        await self._recorder.catch_up(kind, stored)
        return stored

    async def delete(self, *objects, grace_seconds=None):
        """Delete as kubectl does, dependents too, without waiting for a pod to terminate."""
        for obj in objects:
            kind, path = await self._address(obj)
            answer = await self.api.delete(path, grace_seconds=grace_seconds)
            await self._recorder.catch_up(kind, answer)

    async def finish(self, *pods, phase="Succeeded"):
        """End pods as their containers' exit would."""
        await self.until_running(*pods)
        for pod in map(self.pod, pods):
            await self.patch(pod, {"status": status_in_phase(pod, phase)}, subresource="status")

    async def add_nodes(self, count, **fields):
        """Add nodes named node-0, node-1 and so on, and return their names."""
        names = [f"node-{next(self._node_numbers)}" for _ in range(count)]
        await self.create(*(manifests.node(name, **fields) for name in names))
        return names

    async def set_node_state(self, name, state):
        """Make a node "NotReady", "Unreachable" or "Ready", with its condition and its taints."""
        node = self.node(name)
        node = await self.patch(node, {"status": status_in_state(state)}, subresource="status")
        await self.until(lambda: (name in self.kubelet.unreachable) == (state == "Unreachable"))
        await self.patch(node, {"spec": {"taints": taints_in_state(node, state)}})

    async def add_namespace(self, name, **metadata):
        """Add a namespace that takes pods at once."""
        await self.create(manifests.manifest("v1", "Namespace", name, **metadata))
        with suppress(Refused):  # its controller was quicker
            await self.create(manifests.manifest("v1", "ServiceAccount", "default", namespace=name))
        return name

    async def start_scheduler(self, *, port=None, token=None, wait=True, **settings):
        """Start a replica, through a proxy's port or with another's token if given.

        Waits until it is ready and, if no other is alive, until it leads. A successor to a killed
        leader waits out its Lease, so pass `lease_seconds=3` to both.
        """
        name = f"scheduler-{len(self.schedulers)}"
        kubeconfig = self.plane.write_kubeconfig(
            self.directory / f"{name}.kubeconfig", port=port, token=token
        )
        alone = not self._live_schedulers()
        settings = {"namespace": self.scheduler_namespace, **settings}
        replica = self.replica_class(name, kubeconfig, self.directory, **settings)
        self.schedulers.append(replica)
        if wait:
            await replica.until_ready()
            if alone:
                await replica.until_leader()
        return replica

    async def leader(self):
        """The replica that leads, as soon as one does."""

        async def find():
            for replica in self._live_schedulers():
                if not replica.paused and await replica.is_leader():
                    return replica
            return None

        return await self.until(find)

    async def kubectl(self, *arguments, stdin=None):
        deletes = not _DELETING_COMMANDS.isdisjoint(arguments)
        namespace = f"--namespace={self.namespace}"
        async with self.api.deleting_otherwise() if deletes else nullcontext():
            return await self.plane.kubectl(namespace, *arguments, stdin=stdin)

    def describe(self, limit=60):
        logs = (
            f"{replica.name} (exit code {replica.exit_code}), {replica.log_file}:\n"
            + replica.log_tail(30)
            for replica in self.schedulers
        )
        return "\n".join([super().describe(limit), *logs])

    def faults(self):
        """What went wrong behind the test's back."""
        found = []
        if not self.expects_kubelet_rejection:
            found += [
                f"The kubelet failed {pod} with {rejection.reason}: {rejection.message}"
                for pod, rejection in self.kubelet.rejections.items()
            ]
        if not self.expects_traceback:
            found += [
                f"{replica.log_file} has a traceback:\n{match.string[match.start() :][:4000]}"
                for replica in self.schedulers
                if (match := _TRACEBACK.search(replica.log()))
            ]
        return found

    def _live_schedulers(self):
        return [replica for replica in self.schedulers if replica.exit_code is None]

    async def _address(self, obj, subresource=None):
        obj = self.pod(obj) if isinstance(obj, str) else obj
        kind, namespace = await self._resolve(obj)
        return kind, kind.path(namespace, name_of(obj), subresource)

    async def _resolve(self, obj):
        """The object's kind, and its namespace if the kind has them."""
        version, name = obj["apiVersion"], obj["kind"]
        if (version, name) not in _discovered:
            group = await self.api.get(f"/apis/{version}" if "/" in version else f"/api/{version}")
            for each in group["resources"]:
                if "/" not in each["name"]:
                    kind = Kind(version, each["kind"], each["name"])
                    _discovered[version, kind.name] = kind, each["namespaced"]
        kind, namespaced = _discovered[version, name]
        return kind, obj["metadata"].get("namespace", self.namespace) if namespaced else None


@asynccontextmanager
async def empty_cluster(plane, directory):
    """On exit the schedulers are dead, `history` is complete, and the cluster is empty again."""
    async with connect(plane.kubeconfig) as connection, connection.client(connections=6) as api:
        if await _has_leftovers(api):
            await sweep(api, has_devices=plane.has_devices)
        recorder, kubelet = Recorder(api, has_devices=plane.has_devices), Kubelet(api)
        cluster = Cluster(plane, api, recorder, kubelet, directory)
        try:
            async with anyio.create_task_group() as watches:
                await recorder.start(watches)
                async with anyio.create_task_group() as stand_ins:
                    await stand_ins.start(kubelet.run)
                    await stand_ins.start(Provisioner(api).run)
                    if plane.has_devices:
                        await stand_ins.start(DeviceDriver(api).run)
                    await cluster.add_namespace(cluster.namespace)
                    await cluster.add_namespace(cluster.scheduler_namespace)
                    try:
                        yield cluster
                    finally:
                        for replica in cluster.schedulers:
                            replica.kill()
                    stand_ins.cancel_scope.cancel()
                await remove_gatekeepers(api)
                await recorder.finish()
                watches.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await sweep(api, has_devices=plane.has_devices)


def _names_served(settings):
    others = settings.get("other_scheduler_names", "").replace(",", " ").split()
    return settings.get("scheduler_name", "yunikorn"), *others


async def _has_leftovers(api):
    """Tests that use the control plane directly need not clean up."""
    for kind in (kinds.PODS, kinds.NODES):
        if (await api.get(kind.path(), {"limit": "1"}))["items"]:
            return True
    return False
