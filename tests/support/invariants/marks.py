"""The gang that a pod is in by marks other than YuniKorn's, and its role and rank there."""

_GROUP_NAMES = (
    "scheduling.k8s.io/group-name",
    "scheduling.x-k8s.io/pod-group",
    "kueue.x-k8s.io/pod-group-name",
    "gang.scheduling.koordinator.sh/name",
    "pod-group.scheduling.sigs.k8s.io/name",
    "pod-group.scheduling.sigs.k8s.io",
)
_WORKLOAD_NAMES = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "ray.io/cluster",
)
_LWS = "leaderworkerset.sigs.k8s.io/"
_ROLES = (
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
    "ray.io/group",
    "volcano.sh/task-spec",
    "kueue.x-k8s.io/role-hash",
)
_INDEXES = (
    "training.kubeflow.org/replica-index",
    _LWS + "worker-index",
    "kueue.x-k8s.io/pod-group-pod-index",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
)


def marked_gang(pod):
    """Its name, or None."""
    says = (pod.meta.get("labels") or {}) | pod.annotations
    native = (pod.spec.get("schedulingGroup") or {}).get("podGroupName")
    if group := native or next(filter(None, map(says.get, _GROUP_NAMES)), None):
        owners = pod.meta.get("ownerReferences", ())
        if all(group != f"podgroup-{owner['uid']}" for owner in owners):  # or Volcano made it up
            return group
    if asks_for_gang(says) == "false":
        return None
    if _LWS + "name" in says:
        return f"{says[_LWS + 'name']}-{says[_LWS + 'group-index']}"
    revision = f"-{says.get('pod-template-hash')}"  # a Deployment is one gang across those
    owners = (each["name"].removesuffix(revision) for each in pod.meta.get("ownerReferences", ()))
    return next(filter(None, (*map(says.get, _WORKLOAD_NAMES), *owners)), None)


def is_marked_as_gang(pod):
    """Whether it names a pod group or asks for a gang. An owner alone makes none."""
    says = (pod.meta.get("labels") or {}) | pod.annotations
    named = pod.spec.get("schedulingGroup") or any(key in says for key in _GROUP_NAMES)
    return bool(named) or asks_for_gang(says) != "false"


def asks_for_gang(says):
    """The annotation's value. To ask for a domain is to ask for a gang."""
    implied = any(
        f"gang-reconciler/{kind}-topology" in says for kind in ("required", "preferred", "segment")
    )
    return says.get("gang-reconciler/gang", str(implied)).lower()


def role_of(pod):
    """What the pods of one template share."""
    labels = pod.meta.get("labels") or {}
    leads = labels.get(_LWS + "worker-index") == "0"
    launches = labels.get("training.kubeflow.org/job-role") == "launcher"
    return pod.group, leads, launches, *map((labels | pod.annotations).get, _ROLES)


def rank_of(pod, parallelism):
    """Its place in its role, or None. `parallelism` is that of each Job, by UID."""
    says = (pod.meta.get("labels") or {}) | pod.annotations
    try:
        rank = int(next(says[key] for key in _INDEXES if key in says))
        if job_index := int(says.get("jobset.sigs.k8s.io/job-index", 0)):
            rank += job_index * parallelism[pod.meta["ownerReferences"][0]["uid"]]
        return rank - int(says.get("kueue.x-k8s.io/pod-index-offset", 0))
    except (StopIteration, ValueError, KeyError):
        return None
