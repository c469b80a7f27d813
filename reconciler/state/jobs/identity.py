"""Which job a pod or a workload is part of.

A pod's job is the topmost workload above it, or else its owner. Pods with no owner that share an
application id are one job for as long as some of them wait or run. Any other pod is a job by
itself.
"""

from collections.abc import Mapping
from typing import NamedTuple

from reconciler.model.memo import shared_path
from reconciler.model.pod import Pod
from reconciler.model.sources.base import Owner
from reconciler.model.workloads.base import Workload
from reconciler.model.workloads.catalog import BY_TITLE

POD, SPARK, APPLICATION = "Pod", "Spark", "Application"  # the kinds that have no object above pods
_LWS, _LWS_GROUP = "leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index"
_SPARK_ID = "spark-app-selector"
# By these a pod names its workload, where no chain of owners that we watch need lead there.
_NAMING_LABELS = {
    _LWS: "LeaderWorkerSet",
    "sparkoperator.k8s.io/app-name": "SparkApplication",
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
}
_LONGEST_CHAIN = 4  # of owners, which a tenant can join in a circle


class Origin(NamedTuple):
    """The object that a job's owner submitted."""

    kind: str
    name: str
    uid: str = ""  # unknown while only a label has named it
    part: str = ""  # a LeaderWorkerSet's group


class Workloads:
    """The watched workloads, of all schedulers."""

    def __init__(self) -> None:
        self.by_uid: dict[str, Workload] = {}
        self._named: dict[str, tuple[str, ...]] = {}

    def put(self, workload: Workload) -> None:
        if workload.uid not in self.by_uid:
            key = path_of(workload.namespace, workload.name)
            self._named[shared_path(key)] = (*self._named.get(key, ()), workload.uid)
        self.by_uid[workload.uid] = workload

    def drop(self, workload: Workload) -> None:
        del self.by_uid[workload.uid]
        key = path_of(workload.namespace, workload.name)
        if others := tuple(uid for uid in self._named.pop(key) if uid != workload.uid):
            self._named[key] = others

    def named(self, namespace: str, name: str) -> list[Workload]:
        return [self.by_uid[uid] for uid in self._named.get(path_of(namespace, name), ())]

    def origin_of(self, pod: Pod) -> Origin:
        """Return the topmost object that is known to have led to the pod."""
        labels, owner = pod.labels, pod.owner
        if not _NAMING_LABELS.keys().isdisjoint(labels):
            label = next(each for each in _NAMING_LABELS if each in labels)
            origin = self._by_name(pod, _NAMING_LABELS[label], labels[label])
            return origin._replace(part=labels.get(_LWS_GROUP, "")) if label == _LWS else origin
        if owner is not None and owner.kind != POD:
            if owner.kind == "ReplicaSet" and (revision := labels.get("pod-template-hash")):
                return self._by_name(pod, "Deployment", owner.name.removesuffix(f"-{revision}"))
            return self._by_owner(pod.namespace, owner)
        if _SPARK_ID in labels:
            return _spark(labels)
        return Origin(POD, owner.name, owner.uid) if owner else Origin(POD, pod.name, pod.uid)

    def batch_job_of(self, pod: Pod) -> str | None:
        """Return what distinguishes the pod's job from others, if its kind runs to an end."""
        origin = self.origin_of(pod)
        adapter = BY_TITLE.get(origin.kind)
        return origin.uid or origin.name if adapter and not adapter.is_service else None

    def creator_of(self, pod: Pod) -> str:
        """Return the creator that admission stamped on the operator's object above the pod."""
        top = self.by_uid.get(self.origin_of(pod).uid)
        is_stamped = top and top.namespace == pod.namespace and not top.adapter.is_built_in
        return top.creator if top and is_stamped else ""

    def top_of(self, workload: Workload) -> Origin:
        for _ in range(_LONGEST_CHAIN):
            owner = workload.owner
            if owner is None or owner.kind not in BY_TITLE or BY_TITLE[owner.kind].is_service:
                break
            if (above := self._find(workload.namespace, owner)) is None:
                return Origin(*owner)
            workload = above
        return Origin(workload.adapter.title, workload.name, workload.uid)

    def _find(self, namespace: str, owner: Owner) -> Workload | None:
        found = self.by_uid.get(owner.uid)
        return found if found and found.namespace == namespace else None

    def _by_owner(self, namespace: str, owner: Owner) -> Origin:
        found = self._find(namespace, owner)
        return self.top_of(found) if found else Origin(*owner)

    def _by_name(self, pod: Pod, kind: str, name: str) -> Origin:
        for each in self.named(pod.namespace, name):
            if each.adapter.title == kind and each.created <= pod.created:
                return self.top_of(each)
        return Origin(kind, name)


def path_of(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


def is_called(origin: Origin, text: str) -> bool:
    """Return whether NAME or KIND/NAME means the origin. A kind is spelled as for kubectl."""
    kind, _, name = text.rpartition("/")
    adapter = BY_TITLE.get(origin.kind)
    kinds = ("", origin.kind.lower(), *((adapter.plural, *adapter.aliases) if adapter else ()))
    return kind.lower() in kinds and name in (origin.name, f"{origin.name}-{origin.part}")


def _spark(labels: Mapping[str, str]) -> Origin:
    return Origin(SPARK, labels.get("spark-app-name") or labels[_SPARK_ID], labels[_SPARK_ID])
