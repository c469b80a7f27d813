"""What an operator makes of a stored workload: its Jobs and pods, with their marks and owners."""

import hashlib

from reconciler.sandbox.objects import annotations_of, labels_of, name_of, uid_of
from reconciler.simulation.store import merged

_KUBEFLOW, _JOBSET = "training.kubeflow.org/", "jobset.sigs.k8s.io/"
_LWS = "leaderworkerset.sigs.k8s.io/"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def made_for(workload, beside=()):
    """A TrainJob's runtime is among the objects `beside` it."""
    if workload["kind"] == "TrainJob":
        return [_train_job(workload, beside)]
    return list(_MAKERS.get(workload["kind"], _training_job)(workload))


def made_by(world, job_name, *names):
    """More pods of a Job, since the world makes only its first."""
    job = world.store.objects["Job"]["default", job_name]
    return [_pod(name, job["spec"]["template"], job, {}) for name in names]


def submit(world, *objects):
    """Add the objects, and all that their operators make of them at once."""
    for each in objects:
        world.add(each)
        submit(world, *made_for(world.store.current(each), objects))


def submitter_of(ray_job):
    """The Job that KubeRay makes once the cluster is ready."""
    labels = _annotations(
        "ray.io/", originated_from_crd="RayJob", originated_from_cr_name=name_of(ray_job)
    )
    spec = {"template": ray_job["spec"]["submitterPodTemplate"]}
    return _job(name_of(ray_job), spec, ray_job, labels)


def exclusive_member(job, index, topology, domain=None):
    """A pod of a JobSet's Job as its webhook admits it. Followers get their leader's domain."""
    template = job["spec"]["template"]
    labels = {"batch.kubernetes.io/job-completion-index": str(index)}
    made = _pod(f"{name_of(job)}-{index}", template, job, labels)
    if index:
        return merged(made, {"spec": {"nodeSelector": {topology: domain}}})
    return _kept_apart(made, _JOBSET + "job-key", topology)


def _kept_apart(pod, key, topology):
    def terms(*expressions):
        selector = {"matchExpressions": [{"key": key, **each} for each in expressions]}
        return {_REQUIRED: [{"labelSelector": selector, "topologyKey": topology}]}

    own = [labels_of(pod)[key]]
    affinity = {
        "podAffinity": terms({"operator": "In", "values": own}),
        "podAntiAffinity": terms({"operator": "Exists"}, {"operator": "NotIn", "values": own}),
    }
    return merged(pod, {"spec": {"affinity": affinity}})


def _sha1(text):
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def _annotations(prefix, **values):
    return {prefix + key.replace("_", "-"): str(value) for key, value in values.items()}


def _owned_by(owner):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    return [reference | {"name": name_of(owner), "uid": uid_of(owner)}]


def _pod(name, template, owner, labels, annotations=None):
    meta = {"name": name, "labels": labels, "annotations": annotations or {}}
    meta["ownerReferences"] = _owned_by(owner)
    return merged(template, {"apiVersion": "v1", "kind": "Pod", "metadata": meta})


def _job(name, spec, owner, labels, annotations=None):
    spec = merged({"template": {"spec": {"restartPolicy": "OnFailure"}}}, spec)
    marked = {"template": {"metadata": {"labels": labels, "annotations": annotations or {}}}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "ownerReferences": _owned_by(owner)},
        "spec": merged({"parallelism": 1, **spec}, marked),
    }


def _jobset(jobset):
    name = name_of(jobset)
    for each in jobset["spec"]["replicatedJobs"]:
        replicas = each.get("replicas", 1)
        for index in range(replicas):
            marks = _annotations(
                _JOBSET,
                jobset_name=name,
                jobset_uid=uid_of(jobset),
                replicatedjob_name=each["name"],
                replicatedjob_replicas=replicas,
                restart_attempt=0,
                job_index=index,
                job_key=_sha1(f"{jobset['metadata']['namespace']}/{name}-{each['name']}-{index}"),
            )
            spec = {"completionMode": "Indexed", **each["template"]["spec"]}
            spec.setdefault("completions", spec.get("parallelism", 1))
            yield _job(f"{name}-{each['name']}-{index}", spec, jobset, marks, marks)


def _train_job(job, others):
    """The JobSet of its runtime, in which the trainer's Job has a pod for each node."""
    wanted = job["spec"]["runtimeRef"]
    [runtime] = (o for o in others if (o["kind"], name_of(o)) == (wanted["kind"], wanted["name"]))
    nodes, spec = job["spec"]["trainer"]["numNodes"], runtime["spec"]["template"]["spec"]
    sized = {"template": {"spec": {"parallelism": nodes, "completions": nodes}}}
    step = "trainer.kubeflow.org/trainjob-ancestor-step"
    jobs = [
        merged(each, sized) if labels_of(each["template"]).get(step) == "trainer" else each
        for each in spec["replicatedJobs"]
    ]
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": name_of(job), "ownerReferences": _owned_by(job)},
        "spec": spec | {"replicatedJobs": jobs},
    }


def _leader_worker_set(lws):
    """One StatefulSet owns all the leaders, and each leader has one for its workers."""
    name, templates = name_of(lws), lws["spec"]["leaderWorkerTemplate"]
    prefix, worker = _LWS, templates["workerTemplate"]
    for group in range(lws["spec"].get("replicas", 1)):
        leader = f"{name}-{group}"
        for index in range(templates["size"]):
            labels = _annotations(
                prefix,
                name=name,
                group_index=group,
                group_key=f"key-{group}",
                worker_index=index,
                template_revision_hash="5c5fcdfb44",
            )
            annotations = _annotations(prefix, size=templates["size"])
            owner = leader if index else name
            meta = {"name": owner, "uid": f"uid-of-{owner}"}
            made = _pod(
                f"{leader}-{index}" if index else leader,
                worker if index else templates.get("leaderTemplate", worker),
                {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": meta},
                labels,
                annotations | (_annotations(prefix, leader_name=leader) if index else {}),
            )
            yield _in_subgroup(made, lws, leader, index) if "subGroupPolicy" in templates else made


def _in_subgroup(pod, lws, leader, index):
    """If the workers fill the subgroups by themselves, the leader is one more in the first."""
    templates, key = lws["spec"]["leaderWorkerTemplate"], _LWS + "subgroup-exclusive-topology"
    size, topology = templates["subGroupPolicy"]["subGroupSize"], annotations_of(lws)[key]
    part = max(index - bool(templates["size"] % size), 0) // size
    labels = _annotations(_LWS, subgroup_index=part, subgroup_key=_sha1(f"{leader}/{part}"))
    meta = {
        "labels": labels,
        "annotations": _annotations(_LWS, subgroup_size=size) | {key: topology},
    }
    return _kept_apart(merged(pod, {"metadata": meta}), _LWS + "subgroup-key", topology)


def _training_job(job):
    """The first pod has the role `master`, whichever its type."""
    name, role = name_of(job), _annotations(_KUBEFLOW, job_role="master")
    [replicas] = (value for key, value in job["spec"].items() if key.endswith("ReplicaSpecs"))
    for kind, each in replicas.items():
        for index in range(each.get("replicas", 1)):
            labels = _annotations(
                _KUBEFLOW,
                operator_name=f"{job['kind'].lower()}-controller",
                job_name=name,
                replica_type=kind.lower(),
                replica_index=index,
            )
            yield _pod(f"{name}-{kind.lower()}-{index}", each["template"], job, labels | role)
            role = {}


def _mpi_job(job):
    """The workers are the MPIJob's own, and the launcher is a Job's."""
    name, replicas = name_of(job), job["spec"]["mpiReplicaSpecs"]
    common = _annotations(_KUBEFLOW, operator_name="mpi-operator", job_name=name)
    for index in range(replicas["Worker"]["replicas"]):
        labels = common | _annotations(_KUBEFLOW, job_role="worker", replica_index=index)
        yield _pod(f"{name}-worker-{index}", replicas["Worker"]["template"], job, labels)
    spec = {"template": replicas["Launcher"]["template"]}
    yield _job(f"{name}-launcher", spec, job, common | _annotations(_KUBEFLOW, job_role="launcher"))


def _ray_cluster(cluster):
    def member(suffix, spec, kind, group):
        name = name_of(cluster)
        labels = _annotations(
            "ray.io/", cluster=name, node_type=kind, group=group, is_ray_node="yes"
        )
        return _pod(f"{name}-{suffix}", spec["template"], cluster, labels)

    yield member("head", cluster["spec"]["headGroupSpec"], "head", "headgroup")
    for group in cluster["spec"]["workerGroupSpecs"]:
        for index in range(group["replicas"] * group.get("numOfHosts", 1)):
            name = group["groupName"]
            yield member(f"{name}-worker-{index}", group, "worker", name)


def _ray_job(job):
    """Its annotations are copied to its cluster, whose name it has in its status."""
    meta = {"name": job["status"]["rayClusterName"], "annotations": annotations_of(job)}
    yield {
        "apiVersion": job["apiVersion"],
        "kind": "RayCluster",
        "metadata": meta | {"ownerReferences": _owned_by(job)},
        "spec": job["spec"]["rayClusterSpec"],
    }


_MAKERS = {
    "JobSet": _jobset,
    "LeaderWorkerSet": _leader_worker_set,
    "MPIJob": _mpi_job,
    "RayCluster": _ray_cluster,
    "RayJob": _ray_job,
    # A Job's pods come from the Job controller, or from the world.
    **dict.fromkeys(("Job", "Pod", "PodGroup", "StatefulSet", "TrainingRuntime"), lambda obj: ()),
}
