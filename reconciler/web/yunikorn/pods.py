"""A pod as an allocation or a request. An allocation depends on nothing that a restart loses."""

from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.state.leader import LeaderState
from reconciler.state.reports import UNSCHEDULABLE
from reconciler.web.viewer import NAMESPACE_TAG
from reconciler.web.yunikorn.units import amounts, filled, nanoseconds


def tags(pod: Pod) -> dict[str, str]:
    found = {
        NAMESPACE_TAG: pod.namespace,
        "kubernetes.io/meta/podName": pod.name,
        "creationTime": str(int(pod.created)),
    }
    for key, value in pod.labels.items():
        found[f"kubernetes.io/label/{key}"] = value
    if node := pod.daemon_node:
        found["yunikorn.apache.org/requiredNode"] = node
    if pod.work is None:
        found["foreign"] = "static" if _is_static(pod) else "default"
    return found


def allocation(pod: Pod, app_id: str) -> Json:
    created = nanoseconds(pod.created)
    return _common(pod) | filled(
        applicationId=app_id,
        nodeId=pod.node,
        taskGroupName=pod.ours.group,
        allocationTime=created,
        requestTime=created,
        placeholder=pod.is_placeholder,
    )


def foreign_allocation(pod: Pod) -> Json:
    return _common(pod) | filled(
        nodeId=pod.node, allocationTime=nanoseconds(pod.created), preemptable=not _is_static(pod)
    )


def request(pod: Pod, app_id: str, leading: LeaderState | None, *, originator: bool) -> Json:
    cause = (leading and leading.reports.waits.get(pod.uid)) or pod.ours.condition
    return _common(pod) | filled(
        applicationId=app_id,
        requestTime=nanoseconds(pod.created),
        requiredNodeId=pod.daemon_node,
        taskGroupName=pod.ours.group,
        allocationLog=cause and [{"message": cause.message, "count": 1}],
        placeholder=pod.is_placeholder,
        originator=originator,
        schedulingAttempted=cause is not None,
        triggeredScaleUp=cause is not None and cause.reason == UNSCHEDULABLE,
    )


def stable_order(pod: Pod) -> tuple[float, str]:
    """`age_order` breaks ties by what this process happened to see first."""
    return pod.created, pod.name


def _common(pod: Pod) -> Json:
    return {
        "allocationKey": pod.uid,
        "allocationTags": tags(pod),
        "resource": amounts(pod.shape.requests),
        "priority": str(pod.priority),
    }


def _is_static(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "Node"
