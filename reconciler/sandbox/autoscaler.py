"""The stand-in autoscaler of `cloud.py`, on a real API server."""

import secrets
import time
from functools import partial

import anyio
from anyio.abc import TaskStatus

from reconciler.kube import kinds
from reconciler.kube.api import Api
from reconciler.kube.watch import Reflector
from reconciler.model.json import Json
from reconciler.sandbox import cloud
from reconciler.sandbox.actors import persist
from reconciler.sandbox.nodes import timestamp
from reconciler.sandbox.objects import Objects, name_of


class SandboxAutoscaler:
    def __init__(
        self, api: Api, groups: cloud.Cloud, *, answers: bool = False, scan_seconds: float = 0.5
    ) -> None:
        """One that `answers` ProvisioningRequests needs their CRD."""
        self.cloud, self._api, self._scan_seconds = groups, api, scan_seconds
        self._nodes, self._pods, self._templates, self._requests = (Objects() for _ in range(4))
        self._watched = {kinds.NODES: self._nodes, kinds.PODS: self._pods}
        if answers:
            self._watched[kinds.POD_TEMPLATES] = self._templates
            self._watched[kinds.PROVISIONING_REQUESTS] = self._requests

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        async with anyio.create_task_group() as tasks:
            self._reflectors = {
                k: Reflector(self._api, k, sink) for k, sink in self._watched.items()
            }
            for reflector in self._reflectors.values():
                tasks.start_soon(reflector.run)
                await reflector.synced.wait()
            task_status.started()
            while True:
                for action in self._scan():
                    await self._do(action)
                await anyio.sleep(self._scan_seconds)

    def _scan(self) -> list[cloud.Action]:
        live = [pod for pod in self._pods if pod["status"]["phase"] in ("Pending", "Running")]
        bound: dict[str, list[Json]] = {}
        for pod in live:
            bound.setdefault(pod["spec"].get("nodeName", ""), []).append(pod)
        requests = [
            (each, template)
            for each in self._requests
            for name in [each["spec"]["podSets"][0]["podTemplateRef"]["name"]]
            if (template := self._templates.get(name, each["metadata"]["namespace"]))
        ]
        asking = filter(cloud.is_unschedulable, live)
        return self.cloud.scan(time.time(), self._nodes, bound, asking, requests)

    async def _do(self, action: cloud.Action) -> None:
        api = self._api
        match action:
            case cloud.AddNode(node):
                if made := await persist(partial(api.create, kinds.NODES.path(), node)):
                    await self._reflectors[kinds.NODES].reached(
                        int(made["metadata"]["resourceVersion"])
                    )
            case cloud.RemoveNode(name, evicted):
                for pod in evicted:
                    path = kinds.PODS.path(pod["metadata"]["namespace"], name_of(pod))
                    await persist(partial(api.delete, path, grace_seconds=0))
                await persist(partial(api.delete, kinds.NODES.path(name=name)))
            case cloud.Say(pod):
                event = cloud.event_for(action, f"scale-up-{secrets.token_hex(6)}", timestamp())
                path = kinds.CORE_EVENTS.path(pod["metadata"]["namespace"])
                await persist(partial(api.create, path, event))
            case cloud.Answer(request):
                home = request["metadata"]["namespace"]
                path = kinds.PROVISIONING_REQUESTS.path(home, name_of(request), "status")
                await persist(partial(api.send, "merge", path, cloud.status_for(action)))
