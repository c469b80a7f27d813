"""The name that its owner gave to the work that a pod is part of."""

from typing import NamedTuple

from reconciler.model.pod import Pod

# These make pods through objects whose names nobody chose.
_NAMING_LABELS = {
    "sparkoperator.k8s.io/app-name": "SparkApplication",
    "spark-app-name": "Spark",
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
    "training.kubeflow.org/job-name": "Kubeflow job",
    "ray.io/cluster": "RayCluster",
}


class Workload(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def workload_of(pod: Pod) -> Workload:
    labels, owner = pod.labels, pod.owner
    if not _NAMING_LABELS.keys().isdisjoint(labels):
        label = next(each for each in _NAMING_LABELS if each in labels)
        return Workload(_NAMING_LABELS[label], labels[label])
    if owner is None:
        return Workload("Pod", pod.name)
    if owner.kind == "ReplicaSet" and (revision := labels.get("pod-template-hash")):
        return Workload("Deployment", owner.name.removesuffix(f"-{revision}"))
    return Workload(owner.kind, owner.name)
