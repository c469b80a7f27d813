"""The gang that a pod is in by marks other than YuniKorn's."""

_GROUP_NAMES = (
    "scheduling.k8s.io/group-name",
    "scheduling.x-k8s.io/pod-group",
    "kueue.x-k8s.io/pod-group-name",
    "gang.scheduling.koordinator.sh/name",
    "pod-group.scheduling.sigs.k8s.io/name",
)
_WORKLOAD_NAMES = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "ray.io/cluster",
)
_LWS = "leaderworkerset.sigs.k8s.io/"


def marked_gang(pod):
    """Its name, or None."""
    says = (pod.meta.get("labels") or {}) | pod.annotations
    native = (pod.spec.get("schedulingGroup") or {}).get("podGroupName")
    if group := native or next(filter(None, map(says.get, _GROUP_NAMES)), None):
        return group
    if says.get("gang-reconciler/gang", "false") == "false":
        return None
    if _LWS + "name" in says:
        return f"{says[_LWS + 'name']}-{says[_LWS + 'group-index']}"
    owners = (owner["name"] for owner in pod.meta.get("ownerReferences", ()))
    return next(filter(None, (*map(says.get, _WORKLOAD_NAMES), *owners)), None)
