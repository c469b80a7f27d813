"""The PodGroup of the coscheduling plugin, and the older one that Koordinator uses.

A pod names its group in the label `scheduling.x-k8s.io/pod-group`, or in the older
`pod-group.scheduling.sigs.k8s.io`. Of the group, `minMember` and `minResources` are read.
`scheduleTimeoutSeconds` has no effect: it bounds the wait of a gang that is partly placed, and
there is none here. The status of a group in `scheduling.sigs.k8s.io` is not written.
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
    min_resources,
    whole_number,
)

_LABEL, _OLDER_LABEL = "scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"
KEYS = (_LABEL, _OLDER_LABEL)


def membership_of(pod: PodMeta) -> Membership | None:
    if name := pod.says(_LABEL):
        return _in_either(pod, name, API, OLDER_API)
    return in_older_api(pod, name) if (name := pod.says(_OLDER_LABEL)) else None


def in_older_api(pod: PodMeta, name: str) -> Membership:
    return _in_either(pod, name, OLDER_API, API)


def _in_either(pod: PodMeta, name: str, usual: SourceKind, other: SourceKind) -> Membership:
    """Return a membership whose group may be in either API.

    Koordinator reads the labels of both, and keeps its groups in the older.
    """
    membership = group_reference(pod, name, usual.kind, "coscheduling")
    return membership._replace(
        other_ref=membership.ref and membership.ref._replace(kind=other.kind)
    )


def _read(spec: Json) -> GangDemand:
    quorum = whole_number(spec.get("minMember"), "minMember")
    return GangDemand(quorum=quorum, resources=min_resources(spec))


def _status(group: Stored, pods: PodGroupCounts, now: str) -> Json:
    quorum, live = max(group.demand.quorum or 0, 1), pods.pending + pods.bound
    if not live and pods.succeeded >= quorum:
        phase = "Finished"
    elif not live and pods.failed:
        phase = "Failed"
    elif pods.running + pods.succeeded >= quorum:
        phase = "Running"
    else:
        phase = "Scheduling" if live + pods.succeeded >= quorum else "Pending"
    counts = {"running": pods.running, "succeeded": pods.succeeded, "failed": pods.failed}
    return {"phase": phase, **counts}


API = SourceKind("PodGroup.scheduling.x-k8s.io", "podgroups", ("v1alpha1",), _read, _status)
OLDER_API = SourceKind("PodGroup.scheduling.sigs.k8s.io", "podgroups", ("v1alpha1",), _read)
