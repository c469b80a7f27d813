"""A pod as an allocation or a request."""

from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.state.app_records import AppRecord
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


def allocation(pod: Pod, record: AppRecord) -> Json:
    return _of_application(pod, record) | filled(
        nodeId=pod.node, allocationTime=nanoseconds(pod.created)
    )


def foreign_allocation(pod: Pod) -> Json:
    return _common(pod) | filled(
        nodeId=pod.node, allocationTime=nanoseconds(pod.created), preemptable=not _is_static(pod)
    )


def request(pod: Pod, record: AppRecord) -> Json:
    return _of_application(pod, record) | filled(requiredNodeId=pod.daemon_node)


def stable_order(pod: Pod) -> tuple[float, str]:
    """Return a sort key that is the same on all replicas.

    `age_order` breaks ties by what this process happened to see first.
    """
    return pod.created, pod.name


def _of_application(pod: Pod, record: AppRecord) -> Json:
    return _common(pod) | filled(
        applicationId=record.app.key.id,
        requestTime=nanoseconds(pod.created),
        taskGroupName=pod.ours.group,
        placeholder=pod.is_placeholder,
        originator=pod.uid == record.founder.uid and not pod.is_placeholder,
    )


def _common(pod: Pod) -> Json:
    return {
        "allocationKey": pod.uid,
        "allocationTags": tags(pod),
        "resource": amounts(pod.shape.requests),
        "priority": str(pod.priority),
    }


def _is_static(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "Node"
