"""How many members an operator's gang needs, read from its pods and its objects."""

import math

from tests.support.invariants.marks import asks_for_gang

_LWS_SIZE = "leaderworkerset.sigs.k8s.io/size"
_VOLCANO, _COSCHEDULING = "scheduling.volcano.sh", "scheduling.x-k8s.io"
_COUNTS = {
    "kueue.x-k8s.io/pod-group-name": "kueue.x-k8s.io/pod-group-total-count",
    "gang.scheduling.koordinator.sh/name": "gang.scheduling.koordinator.sh/min-available",
    "pod-group.scheduling.sigs.k8s.io/name": "pod-group.scheduling.sigs.k8s.io/min-available",
}
_GROUPS = {
    "scheduling.k8s.io/group-name": _VOLCANO,
    "scheduling.x-k8s.io/pod-group": _COSCHEDULING,
}
_WORKLOADS = {
    "jobset.sigs.k8s.io/jobset-name": "jobset.x-k8s.io",
    "training.kubeflow.org/job-name": "kubeflow.org",
    "ray.io/cluster": "ray.io",
}


def minimum_of(pod, objects):
    """The least that the scheduler may have believed; 0 if the history does not say.

    `objects` has the Versions of each spec, by API group, namespace and name.
    """

    def read(group, name):
        specs = filter(None, objects[group, pod.namespace, name].believable())
        return min((_READERS[group](spec) for spec in specs), default=0)

    try:
        return int(_minimum(pod, read))
    except (ValueError, TypeError, LookupError, AttributeError):
        return 0


def _minimum(pod, read):
    says = (pod.meta.get("labels") or {}) | pod.annotations
    if name := (pod.spec.get("schedulingGroup") or {}).get("podGroupName"):
        return read("scheduling.k8s.io", name)
    for key, group in _GROUPS.items():
        if key in says:
            # A group may count Jobs of a JobSet that run one after the other.
            at_once = read("jobset.x-k8s.io", says.get("jobset.sigs.k8s.io/jobset-name"))
            return min(read(group, says[key]), at_once or math.inf)
    for key, count in _COUNTS.items():
        if key in says:
            return says.get(count) or read(_COSCHEDULING, says[key])
    if asks_for_gang(says) != "true":
        return asks_for_gang(says)
    for key, group in _WORKLOADS.items():
        if key in says:
            return read(group, says[key])
    return says.get(_LWS_SIZE) or read("batch", pod.meta["ownerReferences"][0]["name"])


def _job(spec):
    return min(spec.get("parallelism", 1), spec.get("completions", spec.get("parallelism", 1)))


def _of_marked(roles):
    """Each is a pod template and a count. If only some templates are marked, those are the gang."""

    def is_recorded(template):
        meta = (template or {}).get("metadata") or {}
        says = (meta.get("labels") or {}) | (meta.get("annotations") or {})
        return asks_for_gang(says) != "false"

    marked = [count for template, count in roles if is_recorded(template)]
    return sum(marked or [count for _, count in roles])


def _jobset(spec):
    """Jobs that wait for others to be complete are a later gang, so the smallest stage counts."""
    stage_of, stages = {}, {}
    for each in spec["replicatedJobs"]:
        needs = each.get("dependsOn") or ()
        after = (stage_of[need["name"]] + (need["status"] == "Complete") for need in needs)
        stage = stage_of[each["name"]] = max(after, default=0)
        job = each["template"]["spec"]
        stages.setdefault(stage, []).append((job["template"], each.get("replicas", 1) * _job(job)))
    return min(map(_of_marked, stages.values()))


def _training_job(spec):
    [replicas] = (value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
    counts = {role: each.get("replicas", 1) for role, each in replicas.items()}
    if least := spec.get("elasticPolicy", {}).get("minReplicas"):
        counts["Worker"] = min(counts["Worker"], least)
    given = spec.get("runPolicy", {}).get("schedulingPolicy", {}).get("minAvailable")
    return given or _of_marked([(each.get("template"), counts[r]) for r, each in replicas.items()])


def _ray_cluster(spec):
    roles = [(spec["headGroupSpec"].get("template"), 1)]
    for group in spec.get("workerGroupSpecs") or ():
        field = "minReplicas" if spec.get("enableInTreeAutoscaling") else "replicas"
        count = min(group.get(field, 0), group.get("maxReplicas", group.get(field, 0)))
        hosts = 0 if group.get("suspend") else group.get("numOfHosts", 1)
        roles.append((group.get("template"), count * hosts))
    return _of_marked(roles)


_READERS = {
    "scheduling.k8s.io": lambda spec: spec["schedulingPolicy"]["gang"]["minCount"],
    _VOLCANO: lambda spec: spec["minMember"],
    _COSCHEDULING: lambda spec: spec["minMember"],
    "batch": _job,
    "jobset.x-k8s.io": _jobset,
    "kubeflow.org": _training_job,
    "ray.io": _ray_cluster,
}
GANG_APIS = frozenset(_READERS)
