"""Kubernetes' own PodGroup, from 1.36 on.

A pod names its group in `spec.schedulingGroup.podGroupName`. Of the group, `minCount`, the
priority, `preemptionPolicy` and `disruptionMode` are read. A `basic` group is no gang. With
`parentCompositePodGroupName` the pods wait as `InvalidGang`, and with Kubernetes 1.35's
`spec.workloadRef` as `Unsupported`.
"""

from reconciler.model.json import Json
from reconciler.model.sources.base import (
    GangDemand,
    Membership,
    PodGroupCounts,
    PodMeta,
    SourceKind,
    Stored,
    group_reference,
    whole_number,
)
from reconciler.model.topology_requests import TopologyRequest, TopologyRequests, label_in

FIELD = "spec.schedulingGroup.podGroupName"  # is kept among the pod's annotations under this name


def membership_of(pod: PodMeta) -> Membership | None:
    name = pod.annotations.get(FIELD)
    return group_reference(pod, name, API.kind, "podgroup") if name else None


def _read(spec: Json) -> GangDemand:
    field = "schedulingConstraints.topology"
    topology_requests = tuple(
        TopologyRequests((TopologyRequest(field, label_in(field, each["key"]), required=True),))
        for each in (spec.get("schedulingConstraints") or {}).get("topology") or ()
    )
    if spec.get("parentCompositePodGroupName"):
        raise ValueError("this scheduler cannot honour parentCompositePodGroupName")
    mode = spec.get("disruptionMode") or {}
    indivisible = mode == "PodGroup" if isinstance(mode, str) else "all" in mode
    gang, priority = (spec.get("schedulingPolicy") or {}).get("gang"), spec.get("priority")
    return GangDemand(
        # To share a domain or a fate, its pods are a gang that may start with any one of them.
        quorum=1 if gang is None else whole_number(gang.get("minCount"), "minCount"),
        is_gang=gang is not None or bool(topology_requests) or indivisible,
        priority=spec.get("priorityClassName") if priority is None else int(priority),
        topology_requests=topology_requests,
        indivisible=indivisible,
        preempts=spec.get("preemptionPolicy") != "Never",
    )


def _status(group: Stored, pods: PodGroupCounts, now: str) -> Json:
    older = group.api_version.endswith("/v1alpha2")
    kind = "PodGroupScheduled" if older else "PodGroupInitiallyScheduled"
    conditions = {each["type"]: each for each in group.status.get("conditions", ())}
    old = conditions.get(kind, {})
    if pods.bound + pods.succeeded >= (group.demand.quorum or 1) or old.get("status") == "True":
        new = {"status": "True", "reason": "Scheduled", "message": "The gang has started"}
    elif pods.why:
        new = {"status": "False", "reason": "Unschedulable", "message": pods.why}
    else:
        return {}
    since = old.get("lastTransitionTime") if old.get("status") == new["status"] else now
    conditions[kind] = {
        "type": kind,
        **new,
        "lastTransitionTime": since,
        "observedGeneration": group.generation,
    }
    return {"conditions": list(conditions.values())}


API = SourceKind(
    "PodGroup.scheduling.k8s.io",
    "podgroups",
    ("v1", "v1beta1", "v1alpha3", "v1alpha2"),
    _read,
    _status,
)
