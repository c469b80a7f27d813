"""A RayCluster: its head, and the workers that it has before any autoscaling."""

from reconciler.model.json import Json
from reconciler.model.sources.base import Api, Demand, Mark, Marked, Ref, role_of, whole_number

_HEAD = "headgroup"


def mark_of(pod: Marked) -> Mark | None:
    name, kind = pod.labels.get("ray.io/cluster"), pod.labels.get("ray.io/node-type")
    role = {"head": _HEAD, "worker": pod.labels.get("ray.io/group")}.get(kind or "")
    if not (name and role):
        return None
    return Mark(f"{name}.raycluster", role, Ref(API.kind, pod.namespace, name))


def _read(spec: Json) -> Demand:
    roles = {_HEAD: role_of(spec["headGroupSpec"].get("template"), 1)}
    for group in spec.get("workerGroupSpecs") or ():
        count = whole_number(group.get("minReplicas"), "minReplicas")
        if not spec.get("enableInTreeAutoscaling"):
            count = max(count, whole_number(group.get("replicas"), "replicas"))
        count = min(count, whole_number(group.get("maxReplicas"), "maxReplicas", count))
        count *= (
            0 if group.get("suspend") else whole_number(group.get("numOfHosts"), "numOfHosts", 1)
        )
        roles[group["groupName"]] = role_of(group.get("template"), count)
    return Demand(roles)


API = Api("RayCluster.ray.io", "rayclusters", ("v1",), _read)
