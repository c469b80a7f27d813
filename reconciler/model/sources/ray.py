"""A RayCluster before any autoscaling, and the submitter of the RayJob that it was made for."""

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.sources.base import (
    GangDemand,
    Membership,
    PodMeta,
    Ref,
    SourceKind,
    parent_of,
    role_of,
    whole_number,
)
from reconciler.model.topology_requests import read_topology_requests

_HEAD, _SUBMITTER = "headgroup", "submitter"
CLUSTER_NAME, JOB_NAME = "ray.io/cluster", "ray.io/originated-from-cr-name"
# What KubeRay's submitter asks for if the RayJob has no template for it.
_DEFAULT_SUBMITTER = {
    "spec": {"containers": [{"resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}]}
}


def membership_of(pod: PodMeta) -> Membership | None:
    name, kind = pod.labels.get(CLUSTER_NAME), pod.labels.get("ray.io/node-type")
    role = {"head": _HEAD, "worker": pod.labels.get("ray.io/group")}.get(kind or "")
    return _membership(Ref(CLUSTER.kind, pod.namespace, name), role) if name and role else None


def job_of_submitter(pod: PodMeta) -> Ref | None:
    if pod.labels.get("ray.io/originated-from-crd") != "RayJob" or CLUSTER_NAME in pod.labels:
        return None
    return Ref(JOB.kind, pod.namespace, pod.labels.get(JOB_NAME, ""))


def submitter_in(cluster: Ref) -> Membership:
    return _membership(cluster, _SUBMITTER)


def _membership(cluster: Ref, role: str) -> Membership:
    return Membership(f"{cluster.name}.raycluster", role, cluster)


def _read_cluster(spec: Json) -> GangDemand:
    roles = {_HEAD: role_of(spec["headGroupSpec"].get("template"), 1, least=1)}
    for group in spec.get("workerGroupSpecs") or ():
        count = least = whole_number(group.get("minReplicas"), "minReplicas")
        if not spec.get("enableInTreeAutoscaling"):
            count = max(count, whole_number(group.get("replicas"), "replicas"))
        count = min(count, whole_number(group.get("maxReplicas"), "maxReplicas", count))
        hosts = (
            0 if group.get("suspend") else whole_number(group.get("numOfHosts"), "numOfHosts", 1)
        )
        roles[group["groupName"]] = role_of(
            group.get("template"), count * hosts, least=min(least, count) * hosts
        )
    return GangDemand(roles, parent=parent_of(spec, JOB.kind))


def _read_job(spec: Json) -> GangDemand:
    """Return what a RayJob adds to its cluster's gang.

    The submitter is a member if it goes to the head's scheduler, and then opts in as the head does.
    """
    cluster, name = spec.get("rayClusterSpec"), spec["status"].get("rayClusterName")
    if not (cluster and name) or spec.get("submissionMode", "K8sJobMode") != "K8sJobMode":
        return GangDemand()
    head = cluster["headGroupSpec"].get("template") or {}
    submitter = spec.get("submitterPodTemplate") or _DEFAULT_SUBMITTER
    schedulers = {(each.get("spec") or {}).get("schedulerName") for each in (head, submitter)}
    if len(schedulers) > 1 or spec.get("clusterSelector"):
        return GangDemand()
    meta = head.get("metadata") or {}
    said = PodMeta.by(meta)
    value = said.says(keys.GANG) or (
        "true" if read_topology_requests(said.annotations).requests else None
    )
    has_ended = spec["status"].get("jobDeploymentStatus") in ("Complete", "Failed")
    template = submitter | {
        "metadata": _with_gang_annotation(submitter.get("metadata") or {}, value)
    }
    return GangDemand(
        {_SUBMITTER: role_of(template, 0 if has_ended else 1, later=True)},
        queue=said.says(keys.QUEUE) or said.labels.get("queue"),
        child=Ref(CLUSTER.kind, spec["metadata"]["namespace"], name),
    )


def _with_gang_annotation(meta: Json, value: str | None) -> Json:
    added = {keys.GANG: value} if value else {}
    return meta | {"annotations": added | (meta.get("annotations") or {})}


CLUSTER = SourceKind("RayCluster.ray.io", "rayclusters", ("v1",), _read_cluster)
JOB = SourceKind("RayJob.ray.io", "rayjobs", ("v1",), _read_job)
