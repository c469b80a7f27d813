"""Admitting a pod that names its node, and would so pass every queue, limit and reservation."""

from reconciler.model.json import Json, read
from reconciler.model.requests import effective_requests
from reconciler.policy.webhooks.queues import Queues
from reconciler.policy.webhooks.review import Denied
from reconciler.policy.webhooks.templates import PodTemplate

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def send_through_queue(pod: PodTemplate, queues: Queues | None) -> list[str]:
    """Turn `spec.nodeName` into affinity to that node. Returns warnings.

    Whoever names a node expects no wait, so a pod that its limits would delay is refused. A
    controller's pod waits instead, since its workload was accepted.
    """
    spec, node = pod.stored["spec"], pod.node
    requests = read(effective_requests, spec, {})
    if queues and not pod.has_controller and (cause := queues.shortage(pod, requests)):
        raise Denied(f"spec.nodeName passes no limit. {cause}")
    pod.node, pod.affinity = "", read(_confined, spec.get("affinity") or {}, node)
    return [f"spec.nodeName becomes affinity to node {node}, where the pod starts in its turn"]


def _confined(affinity: Json, node: str) -> Json:
    by_name = {"key": "metadata.name", "operator": "In", "values": [node]}
    to_nodes = affinity.get("nodeAffinity") or {}
    terms = (to_nodes.get(_REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
    terms = [term | {"matchFields": [*(term.get("matchFields") or ()), by_name]} for term in terms]
    return affinity | {"nodeAffinity": to_nodes | {_REQUIRED: {"nodeSelectorTerms": terms}}}
