"""The World's objects: versions, preconditions, and pods that start and stop on virtual time.

It knows only what policy leans on. Whether Kubernetes agrees is settled in tests/cluster/.
Objects are replaced, never changed, so the history can share them.
"""

import heapq
import itertools
from collections import defaultdict
from functools import partial

from reconciler.kube.errors import Refused
from reconciler.model.meta import format_time
from reconciler.sandbox.objects import annotations_of, name_of, uid_of
from reconciler.sandbox.script import Script

_CLUSTER_WIDE = {"Node", "Namespace", "PriorityClass", "PersistentVolume", "StorageClass"}
_ENDED = ("Succeeded", "Failed")


class Clock:
    def __init__(self, now):
        self.now = now
        self._timers, self._ties = [], itertools.count()

    def after(self, seconds, action):
        heapq.heappush(self._timers, (self.now + seconds, next(self._ties), action))

    def fire(self):
        """Run one timer that is due. Returns whether there was one."""
        due = bool(self._timers) and self._timers[0][0] <= self.now
        if due:
            heapq.heappop(self._timers)[2]()
        return due

    @property
    def next_deadline(self):
        return self._timers[0][0] if self._timers else None


class Store:
    def __init__(self, clock, namespace):
        self.clock, self.namespace = clock, namespace
        self.objects = defaultdict(dict)  # by kind, then by namespace and name
        self.history, self.times = [], []
        self._serial = itertools.count(1)

    def key(self, obj):
        namespace = obj["metadata"].get("namespace", self.namespace)
        return None if obj["kind"] in _CLUSTER_WIDE else namespace, name_of(obj)

    def current(self, obj):
        return self.objects[obj["kind"]].get(self.key(obj))

    def create(self, obj):
        if self.current(obj):
            raise refusal(409, "AlreadyExists")
        stamp = {
            "namespace": self.key(obj)[0],
            "uid": f"uid-{next(self._serial)}",
            "creationTimestamp": format_time(self.clock.now),
        }
        obj = merged(merged({}, obj), {"metadata": stamp})
        if obj["kind"] == "Pod":
            named = self.objects["PriorityClass"].get((None, obj["spec"].get("priorityClassName")))
            spec = {"priority": named["value"]} if named else {}
            obj = merged(obj, {"spec": spec, "status": {"phase": "Pending"}})
        obj = self._record("put", obj)
        if obj["kind"] == "Pod" and obj["spec"].get("nodeName"):
            self._later(0, obj, self._start)
        return obj

    def patch(self, obj, changes):
        old = self._checked(obj, changes.get("metadata", {}))
        new = merged(old, changes)
        return old if new == old else self._record("put", new)

    def bind(self, pod, binding):
        old = self._checked(pod, binding["metadata"])
        if old["spec"].get("nodeName") or "deletionTimestamp" in old["metadata"]:
            raise refusal(409, "Conflict")
        scheduled = {"type": "PodScheduled", "status": "True", "reason": None, "message": None}
        changes = {
            "metadata": {"annotations": binding["metadata"]["annotations"]},
            "spec": {"nodeName": binding["target"]["name"]},
            "status": {"conditions": [scheduled], "nominatedNodeName": None},
        }
        self._later(0, self.patch(old, changes), self._start)

    def delete(self, obj, *, uid=None, stop_seconds=0):
        """A pod on a node stays, terminating, for `stop_seconds`; None takes them from the pod."""
        old = self._checked(obj, {"uid": uid} if uid else {})
        on_node = old["kind"] == "Pod" and old["spec"].get("nodeName") and not _ended(old)
        if on_node and stop_seconds is None:
            stop_seconds = _script(old).stop_seconds
        if not (on_node and stop_seconds):
            self._record("drop", old)
        elif "deletionTimestamp" not in old["metadata"]:
            self.patch(old, {"metadata": {"deletionTimestamp": format_time(self.clock.now + 30)}})
            self._later(stop_seconds, old, partial(self._record, "drop"))

    def end(self, pod, phase="Succeeded"):
        if not _ended(self.current(pod)):
            self.patch(pod, {"status": {"phase": phase}})

    def _start(self, pod):
        if _ended(pod) or "deletionTimestamp" in pod["metadata"]:
            return
        self.patch(pod, {"status": {"phase": "Running"}})
        script = _script(pod)
        wait = script.executors.after_seconds if script.executors else 0
        if script.executors:
            self._later(wait, pod, self._create_executors)
        if script.run_seconds is not None:
            self._later(wait + script.run_seconds, pod, self.end)

    def _create_executors(self, driver):
        home = {"metadata": {"namespace": driver["metadata"]["namespace"]}}
        for executor in _script(driver).executors.pods(driver) if not _ended(driver) else ():
            if not self.current(executor := merged(executor, home)):
                self.create(executor)

    def _later(self, seconds, pod, action):
        def act():
            if (current := self.current(pod)) and uid_of(current) == uid_of(pod):
                action(current)

        self.clock.after(seconds, act)

    def _checked(self, obj, preconditions):
        if (current := self.current(obj)) is None:
            raise refusal(404, "NotFound")
        for field in ("uid", "resourceVersion"):
            if preconditions.get(field) not in (None, current["metadata"][field]):
                raise refusal(409, "Conflict")
        return current

    def _record(self, change, obj):
        obj = merged(obj, {"metadata": {"resourceVersion": str(len(self.history) + 1)}})
        if change == "put":
            self.objects[obj["kind"]][self.key(obj)] = obj
        else:
            del self.objects[obj["kind"]][self.key(obj)]
        self.history.append((obj["kind"], change, obj))
        self.times.append(self.clock.now)
        return obj


def refusal(code, reason="Refused"):
    return Refused(code, reason, f"{reason} ({code})")


def merged(old, changes):
    """A strategic merge patch: None removes a key, and conditions merge by type."""
    new = dict(old)
    for key, value in changes.items():
        if value is None:
            new.pop(key, None)
        elif isinstance(value, dict):
            new[key] = merged(old.get(key) or {}, value)
        elif key == "conditions":
            by_type = {each["type"]: each for each in old.get(key, ())}
            for each in value:
                by_type[each["type"]] = merged(by_type.get(each["type"], {}), each)
            new[key] = list(by_type.values())
        else:
            new[key] = value
    return new


def _script(pod):
    return Script.model_validate(annotations_of(pod))


def _ended(pod):
    return pod["status"]["phase"] in _ENDED
