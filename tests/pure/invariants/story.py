"""Builds a history step by step, as the API server would record it."""

import json
from copy import deepcopy
from datetime import UTC, datetime

from tests.support import manifests
from tests.support.invariants import violations

START = 1_800_000_000
OURS = "gang-reconciler/"
_CLUSTER_WIDE = ("Node", "Namespace", "PersistentVolume", "DeviceClass", "ResourceSlice")


class Story:
    """A leader is at work from the start. Pods are in the namespace `team`."""

    def __init__(self, nodes=0, **node_fields):
        self.history, self.now, self.deleted_by_test = [], START, set()
        self._objects = {}
        self.add(*(manifests.node(f"node-{n}", **node_fields) for n in range(nodes)))
        self.lead("first")

    def add(self, *objects):
        for obj in map(deepcopy, objects):
            meta = obj["metadata"]
            meta.update(uid=f"uid-{len(self.history)}", creationTimestamp=self._stamp())
            if obj["kind"] not in _CLUSTER_WIDE:
                meta.setdefault("namespace", "team")
            self._put(obj)

    def change(self, name, **parts):
        """Each keyword is `labels`, `annotations`, `spec` or `status`, with fields to set."""
        obj = dict(self._objects[name])
        meta = obj["metadata"] = obj["metadata"] | {"managedFields": [{"time": self._stamp()}]}
        for part, fields in parts.items():
            holder = meta if part in ("labels", "annotations") else obj
            holder[part] = holder.get(part, {}) | fields
        self._put(obj)

    def record(self, name, attempt=None, *, spec=None, status=None, **records):
        records["recorded-for"] = self._objects[name]["metadata"]["uid"]
        if attempt is not None:
            records["attempt"] = json.dumps(attempt)
        annotations = {OURS + key: value for key, value in records.items()}
        self.change(name, annotations=annotations, spec=spec or {}, status=status or {})

    def bind(self, name, node="node-0", attempt=None, *, queue="root.team", user=None):
        info = {"user": json.dumps({"user": user[0], "groups": user[1:]})} if user else {}
        self.record(name, attempt, spec={"nodeName": node}, queue=queue, **info)

    def run(self, name, node="node-0", *, queue="root.team", user=None, **pod_fields):
        self.add(manifests.pod(name, **pod_fields))
        self.bind(name, node, queue=queue, user=user)

    def stored(self, name):
        return self._objects[name]

    def explain(self, name, message="1 cpu short", reason="Unschedulable"):
        condition = {"type": "PodScheduled", "status": "False", "reason": reason}
        self.change(name, status={"conditions": [condition | {"message": message}]})

    def terminate(self, name, **metadata):
        obj, metadata["deletionTimestamp"] = self._objects[name], self._stamp()
        self._put(obj | {"metadata": obj["metadata"] | metadata})

    def drop(self, name, *, by_test=True):
        obj = self._objects.pop(name)
        if by_test:
            self.deleted_by_test.add(obj["metadata"]["uid"])
        self._note("drop", obj)

    def lead(self, holder):
        self._leader = holder
        spec = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": self._stamp()}
        self._put(manifests.manifest("v1", "Lease", "lease", namespace="team", spec=spec))

    def wait(self, seconds, *, leader_alive=True):
        for _ in range(seconds):
            self.now += 1
            if leader_alive:
                self.lead(self._leader)
            else:
                self.add(manifests.config_map("clock", {}))

    def violations(self, **options):
        return violations(self.history, deleted_by_others=self.deleted_by_test, **options)

    def shows(self, *phrases):
        """Asserts one violation, with these phrases; or none, given none."""
        found = self.violations()
        phrases = [phrase for phrase in phrases if phrase]
        assert len(found) == bool(phrases), found
        assert all(phrase in found[0] for phrase in phrases), found

    def _stamp(self):
        return datetime.fromtimestamp(self.now, UTC).isoformat()

    def _put(self, obj):
        self._objects[obj["metadata"]["name"]] = obj
        self._note("put", obj)

    def _note(self, change, obj):
        self.history.append((obj["kind"], change, obj))


def member(name, size=2, *, app="job", timeout=None, **pod_fields):
    marks = manifests.gang(manifests.task_group("workers", size), timeout=timeout)
    return manifests.pod(name, app=app, annotations=marks, **pod_fields)


def placeholder(name, size=2, *, attempt=None, stands_for=None, **fields):
    pod = member(name, size, labels={manifests.PLACEHOLDER: "true"}, **fields)
    pod["metadata"]["annotations"] |= {
        OURS + "attempt": json.dumps(attempt or {}),
        OURS + "stands-for": json.dumps({"size": "s", **(stands_for or {})}),
    }
    return pod


def promised(count, **fields):
    return {"promised": {"workers": count}, **fields}
