"""An API server's objects, with their versions and preconditions, and a kubelet for the pods.

It knows only what the engine leans on. Whether Kubernetes agrees is settled on a real API server.
Objects are replaced, never changed, so whoever watches can keep them.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count

from reconciler.controllers.writes import Request
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import RESOURCE_CLAIMS
from reconciler.model.json import Json
from reconciler.model.meta import format_time, parse_time
from reconciler.model.sources.catalog import APIS
from reconciler.model.workloads.catalog import ADAPTERS
from reconciler.sandbox.objects import Change, annotations_of, name_of, uid_of
from reconciler.sandbox.script import Script
from reconciler.simulation.clock import VirtualClock
from reconciler.state.signals import Signal

Key = tuple[str | None, str]

_CLUSTER_WIDE = {
    "Node",
    "Namespace",
    "PriorityClass",
    "PersistentVolume",
    "StorageClass",
    "DeviceClass",
    "DeviceTaintRule",
    "ResourceSlice",
}
_ENDED = ("Succeeded", "Failed")
_DEFAULT_GRACE_SECONDS = 30
_REMOVED_FINALIZERS = "$deleteFromPrimitiveList/finalizers"
_READY = {"type": "Ready", "status": "True"}


class Store:
    def __init__(self, clock: VirtualClock, namespace: str) -> None:
        self.clock, self.namespace = clock, namespace
        self.objects: defaultdict[str, dict[Key, Json]] = defaultdict(dict)  # by kind
        self.changed: Signal[[str, Change, Json]] = Signal()
        self._serials, self._versions = count(1), count(1)

    def key(self, obj: Json) -> Key:
        namespace = obj["metadata"].get("namespace", self.namespace)
        return None if obj["kind"] in _CLUSTER_WIDE else namespace, name_of(obj)

    def current(self, obj: Json) -> Json | None:
        return self.objects[kind_of(obj)].get(self.key(obj))

    def serve(self, request: Request) -> None:
        """Carry out a write of the engine's, or raise what the API server would answer."""
        body, name = request.body, request.name or name_of(request.body)
        where = {"name": name, "namespace": request.namespace}
        target = {
            "apiVersion": request.kind.api_version,
            "kind": request.kind.name,
            "metadata": where,
        }
        match request.verb, request.subresource:
            case "create", "binding":
                self._bind(target, body)
            case "create", "eviction":
                self._evict(target, body["deleteOptions"])
            case "create", _:
                self.create(merged(merged({}, body), target))  # a null field is an absent one
            case "delete", _:
                self._terminate(self._checked(target, body["preconditions"]), body)
            case "merge", _ if request.kind is RESOURCE_CLAIMS:
                self.patch(target, body)
            case "patch" | "amend", None if request.kind is RESOURCE_CLAIMS:
                had = self._checked(target, {})["metadata"].get("finalizers", ())
                both = [*dict.fromkeys((*had, *body["metadata"].get("finalizers", ())))]
                self.patch(target, merged(body, {"metadata": {"finalizers": both or None}}))
            case "merge", _ if "status" in body:
                old = self._checked(target, body.get("metadata", {}))
                self._record("put", old | {"status": old.get("status", {}) | body["status"]})
            case "replace", _:
                old = self._checked(target, body["metadata"])
                self._record("put", merged(target | {"metadata": old["metadata"]}, body))
            case _:
                self.patch(target, body)

    def create(self, obj: Json) -> Json:
        if self.current(obj):
            raise refusal(409, "AlreadyExists")
        stamp = {
            "namespace": self.key(obj)[0],
            "uid": f"uid-{next(self._serials)}",
            "creationTimestamp": format_time(self.clock.now),
        }
        changes: Json = {
            "metadata": stamp | ({"generation": 1} if kind_of(obj) in ADAPTERS else {})
        }
        if obj["kind"] == "Pod":
            named = self.objects["PriorityClass"].get((None, obj["spec"].get("priorityClassName")))
            changes["spec"] = {"priority": named["value"]} if named else {}
            changes["status"] = {"phase": "Pending"}
        obj = self._record("put", merged(obj, changes))
        if obj["kind"] == "Pod" and obj["spec"].get("nodeName"):
            self._later(0, obj, self._start)
        return obj

    def patch(self, obj: Json, changes: Json) -> Json:
        old = self._checked(obj, changes.get("metadata", {}))
        new = merged(old, changes)
        if new == old:
            return old
        if obj["kind"] != "Pod" and "generation" in old["metadata"] and "spec" in changes:
            generation = old["metadata"]["generation"] + (new["spec"] != old["spec"])
            new = merged(new, {"metadata": {"generation": generation}})
        new = self._record("put", new)
        if obj["kind"] == "Pod" and "activeDeadlineSeconds" in changes.get("spec", ()):
            self._enforce_deadline(new)
        return new

    def delete(self, obj: Json, *, uid: str | None = None, stop_seconds: float | None = 0) -> None:
        """Delete an object.

        A pod on a node stays terminating for `stop_seconds`, which None takes from the pod.
        """
        old = self._checked(obj, {"uid": uid})
        on_node = old["kind"] == "Pod" and old["spec"].get("nodeName") and not has_ended(old)
        if on_node and stop_seconds is None:
            stop_seconds = _script(old).stop_seconds
        if not (on_node and stop_seconds):
            self._record("drop", old)
        elif "deletionTimestamp" not in old["metadata"]:
            end = format_time(self.clock.now + _grace_of(old))
            self.patch(old, {"metadata": {"deletionTimestamp": end}})
            self._later(stop_seconds, old, partial(self._record, "drop"))

    def end(self, pod: Json, phase: str = "Succeeded", reason: str | None = None) -> None:
        if not has_ended(self._checked(pod, {})):
            self.patch(pod, {"status": {"phase": phase, "reason": reason}})

    def _bind(self, pod: Json, binding: Json) -> None:
        old = self._checked(pod, binding["metadata"])
        if old["spec"].get("nodeName") or "deletionTimestamp" in old["metadata"]:
            raise refusal(409, "Conflict")
        scheduled = {"type": "PodScheduled", "status": "True", "reason": None, "message": None}
        scheduled["lastTransitionTime"] = format_time(self.clock.now)
        changes = {
            "metadata": {"annotations": binding["metadata"]["annotations"]},
            "spec": {"nodeName": binding["target"]["name"]},
            "status": {"conditions": [scheduled], "nominatedNodeName": None},
        }
        self._later(0, self._record("put", merged(old, changes)), self._start)

    def _evict(self, pod: Json, options: Json) -> None:
        self._checked(pod, options["preconditions"])
        if not options["dryRun"]:
            condition = {"type": "DisruptionTarget", "status": "True"}
            self._terminate(self.patch(pod, {"status": {"conditions": [condition]}}), options)

    def _terminate(self, pod: Json, options: Json) -> None:
        """Delete a pod. It is killed at the end of a grace period that is shorter than it had."""
        meta, grace = pod["metadata"], options.get("gracePeriodSeconds")
        had = meta.get("deletionGracePeriodSeconds", _grace_of(pod))
        self.delete(pod, stop_seconds=0 if grace == 0 else None)
        if grace is not None and grace < had and (pod := self.current(pod) or {}):
            asked = parse_time(pod["metadata"]["deletionTimestamp"]) - had
            end = max(asked + grace, self.clock.now)
            changes = {"deletionTimestamp": format_time(end), "deletionGracePeriodSeconds": grace}
            self.patch(pod, {"metadata": changes})
            self._later(end - self.clock.now, pod, partial(self._record, "drop"))

    def _start(self, pod: Json) -> None:
        if has_ended(pod) or "deletionTimestamp" in pod["metadata"]:
            return
        status = {"phase": "Running", "startTime": format_time(self.clock.now)}
        self._enforce_deadline(self.patch(pod, {"status": status | {"conditions": [_READY]}}))
        script = _script(pod)
        wait = script.executors.after_seconds if script.executors else 0
        if script.executors:
            self._later(wait, pod, self._create_executors)
        if script.run_seconds is not None:
            self._later(wait + script.run_seconds, pod, self.end)

    def _enforce_deadline(self, pod: Json) -> None:
        limit, began = pod["spec"].get("activeDeadlineSeconds"), pod["status"].get("startTime")
        if limit and began:
            # The kubelet counts from a time that is cut to seconds. This errs by being late.
            left = parse_time(began) + 1 + limit - self.clock.now
            self._later(left, pod, partial(self.end, phase="Failed", reason="DeadlineExceeded"))

    def _create_executors(self, driver: Json) -> None:
        home, executors = {"namespace": driver["metadata"]["namespace"]}, _script(driver).executors
        for executor in executors.pods(driver) if executors and not has_ended(driver) else ():
            if not self.current(executor := merged(executor, {"metadata": home})):
                self.create(executor)

    def _later(self, seconds: float, pod: Json, action: Callable[[Json], object]) -> None:
        key, uid = self.key(pod), uid_of(pod)

        def act() -> None:
            if (current := self.objects["Pod"].get(key)) and uid_of(current) == uid:
                action(current)

        self.clock.after(seconds, act)

    def _checked(self, obj: Json, preconditions: Json) -> Json:
        if (current := self.current(obj)) is None:
            raise refusal(404, "NotFound")
        for field in ("uid", "resourceVersion"):
            if preconditions.get(field) not in (None, current["metadata"][field]):
                raise refusal(409, "Conflict")
        return current

    def _record(self, change: Change, obj: Json) -> Json:
        meta = obj["metadata"] | {"resourceVersion": str(next(self._versions))}
        obj = obj | {"metadata": meta}
        if change == "put":
            self.objects[kind_of(obj)][self.key(obj)] = obj
        else:
            del self.objects[kind_of(obj)][self.key(obj)]
        self.changed.emit(kind_of(obj), change, obj)
        return obj


def kind_of(obj: Json) -> str:
    """Return the object's kind.

    Several APIs have a PodGroup, so an optional kind is named with its API group.
    """
    kind: str = obj["kind"]
    if kind == "Pod":
        return kind
    qualified = f"{kind}.{obj.get('apiVersion', '').rpartition('/')[0]}"
    return qualified if qualified in APIS or qualified in ADAPTERS else kind


def refusal(code: int, reason: str = "Refused") -> Refused:
    return Refused(code, reason, f"{reason} ({code})")


def merged(old: Json, changes: Json) -> Json:
    """Return the result of a strategic merge patch.

    None removes a key, and conditions merge by type.
    """
    new = dict(old)
    for key, value in changes.items():
        if value is None:
            new.pop(key, None)
        elif isinstance(value, dict):
            new[key] = merged(old.get(key) or {}, value)
        elif key == _REMOVED_FINALIZERS:
            new["finalizers"] = [each for each in old.get("finalizers", ()) if each not in value]
        elif key == "conditions":
            by_type = {each["type"]: each for each in old.get(key, ())}
            for each in value:
                by_type[each["type"]] = merged(by_type.get(each["type"], {}), each)
            new[key] = list(by_type.values())
        else:
            new[key] = value
    return new


def has_ended(pod: Json) -> bool:
    return pod["status"]["phase"] in _ENDED


def _grace_of(pod: Json) -> int:
    return int(pod.get("spec", {}).get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS))


def _script(pod: Json) -> Script:
    return Script.model_validate(annotations_of(pod))
