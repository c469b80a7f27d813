"""The kinds that never end."""

from reconciler.sandbox.objects import name_of, uid_of
from tests.support.job_controllers.base import Controller, is_live
from tests.support.manifests import manifest, pod_template


class Deployment(Controller):
    """With its one ReplicaSet. It leaves failed pods where they are."""

    @classmethod
    def of(cls, world, name, size, *, annotations=None, marks=None, **pod):
        template = pod_template(annotations=marks, restartPolicy="Always", **pod)
        spec = {"replicas": size, "template": template}
        return cls(
            world, manifest("apps/v1", "Deployment", name, annotations=annotations, spec=spec)
        )

    @property
    def as_owner(self):
        fields = {"kind": "ReplicaSet", "name": f"{self.name}-abc", "uid": f"{self.uid}-abc"}
        return {"ownerReferences": [fields | {"controller": True}]}

    def owns(self, obj):
        return obj["metadata"].get("ownerReferences") == self.as_owner["ownerReferences"]

    def reconcile(self):
        for _ in range(self.spec["replicas"] - sum(map(is_live, self.pods()))):
            name = f"{self.name}-abc-{next(self.serials)}"
            self.make_pod(name, self.spec["template"], {"pod-template-hash": "abc"})


class LeaderWorkerSet(Controller):
    """Of one group. Workers are made for their leader, and the loss of any pod has all made again.

    Its pods are really those of StatefulSets, which make each again as soon as its name is free.
    """

    _PREFIX = "leaderworkerset.sigs.k8s.io/"
    _group, _is_broken = frozenset(), False

    @classmethod
    def of(cls, world, name, size, *, annotations=None, marks=None, **pod):
        marks = (marks or {}) | {cls._PREFIX + "size": str(size)}
        template = pod_template(annotations=marks, restartPolicy="Always", **pod)
        spec = {"replicas": 1, "leaderWorkerTemplate": {"size": size, "workerTemplate": template}}
        api_version = "leaderworkerset.x-k8s.io/v1"
        return cls(
            world, manifest(api_version, cls.__name__, name, annotations=annotations, spec=spec)
        )

    def saw(self, pod, is_gone):
        if (is_gone or not is_live(pod)) and uid_of(pod) in self._group:
            self._is_broken = True

    def reconcile(self):
        if self._is_broken:
            self._group, self._is_broken = frozenset(), False
            self.delete_pods()
        templates = self.spec["leaderWorkerTemplate"]
        for index in range(templates["size"]):
            marks = {"name": self.name, "group-index": "0", "worker-index": str(index)}
            labels = {self._PREFIX + key: value for key, value in marks.items()}
            name = f"{self.name}-0-{index}" if index else f"{self.name}-0"
            if index == 0 or any(
                name_of(p) == f"{self.name}-0" for p in filter(is_live, self.pods())
            ):
                self.make_pod(name, templates["workerTemplate"], labels)
        self._group = frozenset(map(uid_of, filter(is_live, self.pods())))
