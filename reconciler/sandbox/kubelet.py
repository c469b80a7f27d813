"""One simulated kubelet for all nodes: it admits, starts, finishes and terminates bound pods.

Pods are admitted strictly in the order of the watch, so an over-commit is caught however briefly
it lasts. A pod keeps its capacity until it has ended or is gone. Nothing is reported from an
unreachable node until it is back. `activeDeadlineSeconds` counts from the pod's start, also when it
is added or lowered later. Host ports and taints are not checked, and no pod waits for its volumes.
"""

import math
import time
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime
from functools import partial

import anyio
from anyio.abc import TaskStatus
from pydantic import ValidationError

from reconciler.kube.api import Api
from reconciler.kube.kinds import NODES, PODS
from reconciler.kube.watch import Reflector
from reconciler.model.json import Json
from reconciler.sandbox.actors import Actors, persist
from reconciler.sandbox.admission import Rejection, admit, effective_request
from reconciler.sandbox.nodes import is_unreachable, timestamp
from reconciler.sandbox.objects import Change, Objects, name_of, uid_of
from reconciler.sandbox.script import Script

ENDED = ("Succeeded", "Failed")
_PAST_DEADLINE = {
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}


class Kubelet:
    def __init__(self, api: Api, *, executors_may_start: anyio.Event | None = None) -> None:
        self.rejections: dict[str, Rejection] = {}
        """Each pod that did not belong on its node, by namespace/name."""
        self.unresponsive: set[str] = set()
        """Nodes whose pods are never stopped."""
        self.unreachable: dict[str, anyio.Event] = {}
        """Nodes whose Ready condition is Unknown, each with the event of its return."""
        self._api = api
        self._executors_may_start = executors_may_start
        self._pods = Objects(self._note_pod)
        self._nodes = Objects(self._note_node)
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._admitted: dict[str, Counter[str]] = {}
        self._rejected: set[str] = set()
        self._awaiting_node: defaultdict[str, dict[str, Json]] = defaultdict(dict)

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        self._changes, changes = anyio.create_memory_object_stream[tuple[Change, Json]](math.inf)
        with self._changes, changes:
            async with anyio.create_task_group() as tasks:
                self._actors = Actors(tasks)
                for reflector in (
                    Reflector(self._api, NODES, self._nodes),
                    Reflector(self._api, PODS, self._pods, field_selector="spec.nodeName!="),
                ):
                    tasks.start_soon(reflector.run)
                    await reflector.synced.wait()
                task_status.started()
                async for change, pod in changes:
                    await self._follow(change, pod)

    def _note_pod(self, change: Change, pod: Json) -> None:
        self._changes.send_nowait((change, pod))

    def _note_node(self, change: Change, node: Json) -> None:
        name = name_of(node)
        if change != "drop" and is_unreachable(node):
            self.unreachable.setdefault(name, anyio.Event())
        elif back := self.unreachable.pop(name, None):
            back.set()
        for pod in self._awaiting_node.pop(name, {}).values():
            self._look_again(pod)

    def _look_again(self, pod: Json) -> None:
        if latest := self._pods.get(name_of(pod), pod["metadata"]["namespace"]):
            self._note_pod("put", latest)

    async def _follow(self, change: Change, pod: Json) -> None:
        uid, node_name = uid_of(pod), pod["spec"]["nodeName"]
        charged = self._admitted.pop(uid, None)
        self._used[node_name].subtract(charged)
        alarm = f"{uid}/deadline"
        self._actors.dismiss(alarm)
        if change == "drop":
            self._rejected.discard(uid)
            self._actors.dismiss(uid)
            return
        ended = pod["status"]["phase"] in ENDED
        if not ended and charged is None and not await self._admits(pod):
            return
        if not ended:
            self._admitted[uid] = effective_request(pod)
            self._used[node_name].update(self._admitted[uid])
        if "deletionTimestamp" in pod["metadata"]:
            goal = ("stop", ended, pod["metadata"].get("deletionGracePeriodSeconds"))
            self._actors.pursue(uid, goal, partial(self._stop, pod))
        elif ended:
            self._actors.dismiss(uid)
        elif (seconds := _seconds_to_deadline(pod)) <= 0:
            self._actors.pursue(uid, "expire", partial(self._expire, pod))
        else:
            self._actors.pursue(uid, "run", partial(self._live, pod))
            if seconds < math.inf:
                self._actors.pursue(alarm, "wake", partial(self._look_again_after, seconds, pod))

    async def _look_again_after(self, seconds: float, pod: Json) -> None:
        await anyio.sleep(seconds)
        self._look_again(pod)

    async def _admits(self, pod: Json) -> bool:
        uid, node_name = uid_of(pod), pod["spec"]["nodeName"]
        if uid in self._rejected:
            return False
        node = self._nodes.get(node_name)
        used = self._used[node_name]
        if node and (pod["status"]["phase"] == "Running" or not admit(pod, node, used)):
            return True
        # Our copy of the node may be older than the one that the scheduler saw.
        self._awaiting_node[node_name][uid] = pod
        node = await persist(partial(self._api.get, NODES.path(name=node_name)))
        if node is None:
            return False
        self._awaiting_node[node_name].pop(uid, None)
        if rejection := admit(pod, node, used):
            self._rejected.add(uid)
            self.rejections[f"{pod['metadata']['namespace']}/{name_of(pod)}"] = rejection
            self._actors.pursue(uid, "reject", partial(self._reject, pod, rejection))
        return rejection is None

    async def _live(self, pod: Json) -> None:
        try:
            script = Script.of(pod)
        except ValidationError as error:
            faults = (f"{' '.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            await self._reject(pod, Rejection("InvalidSandboxAnnotation", "; ".join(faults)))
            return
        if pod["status"]["phase"] == "Pending":
            await self._report(pod, status_in_phase(pod, "Running"))
        if script.executors:
            await anyio.sleep(script.executors.after_seconds)
            if self._executors_may_start:
                await self._executors_may_start.wait()
            for executor in script.executors.pods(pod):
                path = PODS.path(pod["metadata"]["namespace"])
                await persist(partial(self._api.create, path, executor))
        if script.run_seconds is not None:
            await anyio.sleep(script.run_seconds)
            await self._report(pod, status_in_phase(pod, "Succeeded"))

    async def _stop(self, pod: Json) -> None:
        """End the pod. Once that shows in the watch, this runs again and removes it."""
        if pod["spec"]["nodeName"] in self.unresponsive:
            return
        await self._until_reachable(pod)
        if pod["status"]["phase"] in ENDED:
            await persist(partial(self._api.delete, _path(pod), uid=uid_of(pod), grace_seconds=0))
            return
        await _stop_containers(pod, pod["metadata"].get("deletionGracePeriodSeconds", 0))
        await self._report(pod, status_in_phase(pod, "Failed"))

    async def _expire(self, pod: Json) -> None:
        await _stop_containers(pod, pod["spec"]["terminationGracePeriodSeconds"])
        await self._report(pod, status_in_phase(pod, "Failed") | _PAST_DEADLINE)

    async def _until_reachable(self, pod: Json) -> None:
        while back := self.unreachable.get(pod["spec"]["nodeName"]):
            await back.wait()

    async def _reject(self, pod: Json, rejection: Rejection) -> None:
        await self._report(
            pod, {"phase": "Failed", "reason": rejection.reason, "message": rejection.message}
        )

    async def _report(self, pod: Json, status: Json) -> None:
        await self._until_reachable(pod)
        patch = {"metadata": {"uid": uid_of(pod)}, "status": status}
        await persist(partial(self._api.patch, _path(pod, "status"), patch))


def _seconds_to_deadline(pod: Json) -> float:
    started, allowed = pod["status"].get("startTime"), pod["spec"].get("activeDeadlineSeconds")
    if started is None or allowed is None:
        return math.inf
    return datetime.fromisoformat(started).timestamp() + int(allowed) - time.time()


async def _stop_containers(pod: Json, grace_seconds: float) -> None:
    script = Script()
    with suppress(ValidationError):
        script = Script.of(pod)
    await anyio.sleep(min(script.stop_seconds, grace_seconds))


def status_in_phase(pod: Json, phase: str) -> Json:
    """Return a kubelet's status patch for a pod that is Running, Succeeded or Failed."""
    now = timestamp()
    running = phase == "Running"
    state = {
        "Running": {"running": {"startedAt": now}},
        "Succeeded": {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}},
        "Failed": {"terminated": {"exitCode": 143, "reason": "Error", "finishedAt": now}},
    }[phase]
    return {
        "phase": phase,
        **({"startTime": now} if running else {}),
        "conditions": [
            {"type": kind, "status": str(running), "lastTransitionTime": now}
            for kind in ("ContainersReady", "Ready")
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], "ready": running, "state": state}
            for each in pod["spec"]["containers"]
        ],
    }


def _path(pod: Json, subresource: str | None = None) -> str:
    return PODS.path(pod["metadata"]["namespace"], name_of(pod), subresource)
