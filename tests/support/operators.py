"""What operators create: their objects, and their pods with the marks that they put on them."""

from pathlib import Path

from reconciler.simulation.manifests import read_objects
from reconciler.simulation.store import merged
from tests.support.manifests import manifest, pod, pod_template

GANG = {"gang-reconciler/gang": "true"}
# A patch for a member that runs. From the start, it would also time out members that start slowly.
IMPATIENT = {"metadata": {"annotations": {"gang-reconciler/recovery-timeout": "1s"}}}
VOLCANO, COSCHEDULING = "scheduling.volcano.sh/v1beta1", "scheduling.x-k8s.io/v1alpha1"
KOORDINATOR, NATIVE = "scheduling.sigs.k8s.io/v1alpha1", "scheduling.k8s.io/v1beta1"
JOBSET, LWS = "jobset.x-k8s.io/v1alpha2", "leaderworkerset.x-k8s.io/v1"
EXAMPLES = {
    path.stem: read_objects(path)
    for path in sorted((Path(__file__).parents[2] / "examples/operators").iterdir())
}
TRAINING_JOBS = {
    "PyTorchJob": ("pytorchReplicaSpecs", {"Master": 1, "Worker": 3}),
    "TFJob": ("tfReplicaSpecs", {"Worker": 2, "PS": 2}),
    "XGBoostJob": ("xgbReplicaSpecs", {"Master": 1, "Worker": 3}),
    "PaddleJob": ("paddleReplicaSpecs", {"Worker": 4}),
    "JAXJob": ("jaxReplicaSpecs", {"Worker": 4}),
}


def pod_group(api_version, name, **spec):
    return manifest(api_version, "PodGroup", name, spec=spec)


def native_group(name, count):
    return pod_group(NATIVE, name, schedulingPolicy={"gang": {"minCount": count}})


def in_volcano(group, task=None):
    role = {"volcano.sh/task-spec": task} if task else {}
    return {"annotations": {"scheduling.k8s.io/group-name": group, **role}}


def in_coscheduling(group, **labels):
    return {"labels": {"scheduling.x-k8s.io/pod-group": group, **labels}}


def in_kueue(group, count):
    return {
        "labels": {"kueue.x-k8s.io/pod-group-name": group},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": str(count)},
    }


def in_koordinator(group, count):
    marks = {"name": group, "min_available": count}
    return {"annotations": _prefixed("gang.scheduling.koordinator.sh/", marks)}


def in_older_coscheduling(group, count):
    marks = {"name": group, "min_available": count}
    return {"labels": _prefixed("pod-group.scheduling.sigs.k8s.io/", marks)}


def _prefixed(prefix, values):
    return {prefix + key.replace("_", "-"): str(value) for key, value in values.items()}


def owned_by(made, kind, name, uid=None):
    reference = {"apiVersion": "v1", "kind": kind, "name": name, "uid": uid or f"uid-of-{name}"}
    return merged(made, {"metadata": {"ownerReferences": [reference | {"controller": True}]}})


def replicas(deployment, revision, indexes, *, labels=None, **fields):
    """Pods of one of a Deployment's ReplicaSets."""
    owner, labels = f"{deployment}-{revision}", {"pod-template-hash": revision, **(labels or {})}
    made = (pod(f"{owner}-{n}", labels=labels, restartPolicy="Always", **fields) for n in indexes)
    return [owned_by(each, "ReplicaSet", owner) for each in made]


def jobset(name, *jobs, annotations=None, **spec):
    spec = {"replicatedJobs": list(jobs), **spec}
    return manifest(JOBSET, "JobSet", name, annotations=annotations, spec=spec)


def replicated_job(name, replicas, parallelism=1, *, cpu=1, **fields):
    job = {"parallelism": parallelism, "template": pod_template(cpu=cpu, annotations=GANG)}
    return {"name": name, "replicas": replicas, "template": {"spec": job}, **fields}


def jobset_pod(name, role, index, *, restart=0, **fields):
    marks = {"jobset_name": name, "replicatedjob_name": role, "restart_attempt": restart}
    labels = _prefixed("jobset.sigs.k8s.io/", marks)
    return pod(f"{name}-{role}-{index}-{restart}", labels=labels, annotations=GANG, **fields)


def leader_worker_set(name, size, *, worker_cpu=1):
    templates = {"size": size, "workerTemplate": pod_template(cpu=worker_cpu, annotations=GANG)}
    return manifest(LWS, "LeaderWorkerSet", name, spec={"leaderWorkerTemplate": templates})


def lws_pod(name, index, size, *, group=0, annotations=GANG, **fields):
    prefix = "leaderworkerset.sigs.k8s.io/"
    labels = _prefixed(prefix, {"name": name, "group_index": group, "worker_index": index})
    annotations = {**annotations, prefix + "size": str(size)}
    return pod(f"{name}-{group}-{index}", labels=labels, annotations=annotations, **fields)


def training_job(kind, name="g", marks=None, **spec):
    """Of four pods."""
    field, counts = TRAINING_JOBS[kind]
    template = pod_template(**marks or {"annotations": GANG})
    replicas = {role: {"replicas": count, "template": template} for role, count in counts.items()}
    return manifest("kubeflow.org/v1", kind, name, spec={field: replicas, **spec})


def mpi_job(name, workers, *, worker_cpu=1, launcher_cpu=1):
    replicas = {
        "Launcher": {"replicas": 1, "template": pod_template(cpu=launcher_cpu)},
        "Worker": {"replicas": workers, "template": pod_template(cpu=worker_cpu)},
    }
    return manifest("kubeflow.org/v2beta1", "MPIJob", name, spec={"mpiReplicaSpecs": replicas})


def mpi_pod(name, role, index, *, annotations=GANG, **fields):
    marks = {"job_name": name, "job_role": role, "operator_name": "mpi-operator"}
    labels = _prefixed("training.kubeflow.org/", marks)
    return pod(f"{name}-{role}-{index}", labels=labels, annotations=annotations, **fields)


def ray_cluster(name, workers, **spec):
    template = pod_template(annotations=GANG)
    group = {"groupName": "gpu", "replicas": workers, "minReplicas": 1, "template": template}
    spec = {"headGroupSpec": {"template": template}, "workerGroupSpecs": [group], **spec}
    return manifest("ray.io/v1", "RayCluster", name, spec=spec)


def ray_pods(name, workers):
    def member(suffix, kind, group):
        labels = _prefixed("ray.io/", {"cluster": name, "node_type": kind, "group": group})
        return pod(f"{name}-{suffix}", labels=labels, annotations=GANG)

    return [
        member("head", "head", "headgroup"),
        *(member(n, "worker", "gpu") for n in range(workers)),
    ]
