"""Objects as a real cluster's API server sends them, and a stand-in that lists and watches pods."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import cache
from uuid import NAMESPACE_OID, uuid5

import anyio.lowlevel
import orjson

from bench import workloads
from reconciler.kube.api import Json, Page, Params, read_page
from reconciler.sandbox.kubelet import status_in_phase

_TIME = "2025-01-01T00:00:00Z"
_ENVIRONMENT = [{"name": f"TRAINER_OPTION_{n}", "value": f"/srv/data/part-{n}"} for n in range(31)]
_DEFAULT_TOLERATIONS = [
    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
]


def stored(obj: Json, version: int = 1) -> Json:
    uid = str(uuid5(NAMESPACE_OID, obj["metadata"]["name"]))
    meta = {"uid": uid, "resourceVersion": str(version), "creationTimestamp": _TIME}
    return obj | {"metadata": obj["metadata"] | meta}


def stored_pod(manifest: Json, version: int = 1) -> bytes:
    """About 5 KB, with what a Job, the admission plugins and field management add."""
    pod = stored(manifest, version)
    meta, spec = pod["metadata"], pod["spec"]
    job = meta["labels"].get("yunikorn.apache.org/app-id", "job")
    token = f"kube-api-access-{meta['uid'][:5]}"
    mount = {"name": token, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
    sources = [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": True}
    pod["metadata"] = meta | {
        "namespace": "default",
        "labels": meta["labels"] | {"batch.kubernetes.io/job-name": job, "job-name": job},
        "ownerReferences": [owner],
        "managedFields": _managed_fields(),
    }
    pod["spec"] = spec | {
        "containers": [spec["containers"][0] | {"env": _ENVIRONMENT, "volumeMounts": [mount]}],
        "volumes": [{"name": token, "projected": {"sources": sources, "defaultMode": 420}}],
        "tolerations": spec.get("tolerations", []) + _DEFAULT_TOLERATIONS,
        "serviceAccountName": "default",
        "dnsPolicy": "ClusterFirst",
        "terminationGracePeriodSeconds": 30,
        "priority": 0,
        "preemptionPolicy": "PreemptLowerPriority",
    }
    pod["status"] = status_in_phase(pod, "Running") if "nodeName" in spec else {"phase": "Pending"}
    return orjson.dumps(pod)


@cache
def _managed_fields() -> list[Json]:
    named = {
        f'k:{{"name":"{each["name"]}"}}': {"f:name": {}, "f:value": {}} for each in _ENVIRONMENT
    }
    fields = {"f:spec": {"f:containers": {'k:{"name":"main"}': {"f:env": named}}}}
    entry = {"operation": "Update", "apiVersion": "v1", "time": _TIME, "fieldsType": "FieldsV1"}
    return [entry | {"manager": "kube-controller-manager", "fieldsV1": fields}]


class PodServer:
    """Takes the client's place under a Mirror. Its pods are made as they are sent, from a
    template, so that they add little to the time and nothing to the memory."""

    def __init__(self, nodes: int, pods: int) -> None:
        self._nodes, self._pods = nodes, pods
        self._batches: asyncio.Queue[list[bytes]] = asyncio.Queue(1)
        self.version = pods
        pod = orjson.loads(stored_pod(workloads.plain(0, app="app-@APP", node="node-@NODE")))
        pod["metadata"] |= {"name": "pod-@POD", "uid": "@UID", "resourceVersion": "@VERSION"}
        self._template = orjson.dumps(pod)
        for mark, form in {
            "APP": "d",
            "NODE": "d",
            "POD": "d",
            "UID": "036d",
            "VERSION": "d",
        }.items():
            self._template = self._template.replace(
                f"@{mark}".encode(), f"%({mark}){form}".encode()
            )

    async def page(self, path: str, params: Params) -> Page:
        await anyio.lowlevel.checkpoint()
        first = int(params.get("continue", 0))
        end = min(first + int(params["limit"]), self._pods)
        items = b",".join(self._pod(index, index + 1) for index in range(first, end))
        meta = {"resourceVersion": str(self.version), "continue": end if end < self._pods else ""}
        return read_page(b'{"metadata":%b,"items":[%b]}' % (orjson.dumps(meta), items))

    async def watch(self, path: str, params: Params, timeout: float) -> AsyncIterator[list[bytes]]:
        while True:
            yield await self._batches.get()

    async def replace(self, indexes: Iterable[int]) -> None:
        """Tell the watch that each of these pods has gone, and that a new one has its place."""
        lines = []
        for index in indexes:
            for change, number in ((b"DELETED", index), (b"ADDED", index + self._pods)):
                self.version += 1
                pod = self._pod(number, self.version)
                lines.append(b'{"type":"%b","object":%b}' % (change, pod))
        await self._batches.put(lines)

    def _pod(self, index: int, version: int) -> bytes:
        return self._template % {
            b"APP": index // workloads.APP_PODS,
            b"NODE": index % self._nodes,
            b"POD": index,
            b"UID": index,
            b"VERSION": version,
        }
