"""Plain manifests, as a user would write them. State only what matters to the test.

No builder sets a namespace unless asked: the cluster fixture supplies the test's own.
"""

import json

from reconciler.sandbox.nodes import GPU, HOSTNAME, ready_node
from reconciler.sandbox.provisioner import PROVISIONER
from reconciler.sandbox.script import EXECUTORS, RUN_SECONDS, STOP_SECONDS

APP_ID = "yunikorn.apache.org/app-id"
QUEUE = "yunikorn.apache.org/queue"
TASK_GROUPS = "yunikorn.apache.org/task-groups"
TASK_GROUP_NAME = "yunikorn.apache.org/task-group-name"
POLICY = "yunikorn.apache.org/schedulingPolicyParameters"
PLACEHOLDER = "gang-reconciler/placeholder"
ZONE = "topology.kubernetes.io/zone"
IMAGE = "registry.k8s.io/pause:3.10"


def _given(**fields):
    return _without_none(fields)


def _without_none(mapping):
    return {key: value for key, value in mapping.items() if value is not None}


def _strings(mapping):
    return {key: str(value) for key, value in _without_none(mapping).items()}


def manifest(api_version, kind, name, *, namespace=None, labels=None, annotations=None, **fields):
    metadata = _given(
        name=name, namespace=namespace, labels=labels or None, annotations=annotations or None
    )
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **_given(**fields)}


def amounts(cpu=None, memory=None, gpus=None, resources=None):
    return _strings({"cpu": cpu, "memory": memory, GPU: gpus or None, **(resources or {})})


def node(
    name,
    *,
    cpu=8,
    memory="32Gi",
    gpus=0,
    resources=None,
    zone=None,
    labels=None,
    annotations=None,
    **spec,
):
    """Further keywords are fields of the spec, such as `taints` or `unschedulable`."""
    labels = _strings({ZONE: zone, **(labels or {})})
    made = ready_node(name, amounts(cpu, memory, gpus, resources), labels)
    return made | {"metadata": made["metadata"] | _given(annotations=annotations), "spec": spec}


def taint(key, value=None, effect="NoSchedule"):
    return _given(key=key, value=value, effect=effect)


def container(name="main", *, cpu=None, memory=None, gpus=0, resources=None, **fields):
    requests = amounts(cpu, memory, gpus, resources)
    # The API server demands limits for extended resources and huge pages.
    limits = {key: value for key, value in requests.items() if "/" in key or "hugepages" in key}
    needs = _given(requests=requests, limits=limits or None)
    return {"name": name, "image": IMAGE, "resources": needs, **fields}


def pod(
    name,
    *,
    cpu=1,
    memory=None,
    gpus=0,
    resources=None,
    app=None,
    queue=None,
    node=None,
    claims=(),
    run_seconds=None,
    stop_seconds=None,
    namespace=None,
    labels=None,
    annotations=None,
    **spec,
):
    """A pod for our scheduler, or already bound to `node`. It runs until `run_seconds` are up.

    Further keywords are fields of the spec, such as `nodeSelector` or `schedulerName`.
    """
    volumes = [
        {"name": f"volume-{index}", "persistentVolumeClaim": {"claimName": claim_name}}
        for index, claim_name in enumerate(claims)
    ]
    return manifest(
        "v1",
        "Pod",
        name,
        namespace=namespace,
        labels=_strings({APP_ID: app, QUEUE: queue}) | (labels or {}),
        annotations=_strings({RUN_SECONDS: run_seconds, STOP_SECONDS: stop_seconds})
        | (annotations or {}),
        spec={
            "schedulerName": "yunikorn",
            "restartPolicy": "Never",
            "containers": [container(cpu=cpu, memory=memory, gpus=gpus, resources=resources)],
            **_given(nodeName=node, volumes=volumes or None),
            **spec,
        },
    )


def pods(prefix, count, **fields):
    """Pods named prefix-0, prefix-1 and so on."""
    return [pod(f"{prefix}-{index}", **fields) for index in range(count)]


def task_group(name, members, *, cpu=1, memory=None, gpus=0, resources=None, **fields):
    """Further keywords are fields of the group, such as `nodeSelector` or `tolerations`."""
    size = amounts(cpu, memory, gpus, resources)
    return {"name": name, "minMember": members, "minResource": size, **fields}


def gang(*groups, member_of=None, style=None, timeout=None):
    """A pod's gang annotations. It is a member of the first group unless `member_of` says another.

    With no groups, they are those of an executor: `gang(member_of="executors")`.
    """
    policy = _given(gangSchedulingStyle=style, placeholderTimeoutInSeconds=timeout)
    return _strings(
        {
            TASK_GROUP_NAME: member_of or groups[0]["name"],
            TASK_GROUPS: json.dumps(groups) if groups else None,
            POLICY: " ".join(f"{key}={value}" for key, value in policy.items()) or None,
        }
    )


def executors(count, *, after_seconds=0, **pod_fields):
    """The annotation that has a running driver create pods named DRIVER-exec-1 and so on."""
    wanted = {"count": count, "afterSeconds": after_seconds, **pod_template(**pod_fields)}
    return {EXECUTORS: json.dumps(wanted)}


def pod_template(**pod_fields):
    model = pod(None, **pod_fields)
    return {"metadata": model["metadata"], "spec": model["spec"]}


def job(name, parallelism, *, completions=None, backoff_limit=0, namespace=None, **pod_fields):
    """A Job whose pods are the application of the same name."""
    spec = {
        "parallelism": parallelism,
        "completions": completions or parallelism,
        "backoffLimit": backoff_limit,
        "template": pod_template(**{"app": name, **pod_fields}),
    }
    return manifest("batch/v1", "Job", name, namespace=namespace, spec=spec)


def gang_job(name, members, *, parallelism=None, style=None, timeout=None, **job_fields):
    """A Job that is one task group, `workers`, of just the size that its pods ask for."""
    size = {
        key: job_fields[key] for key in ("cpu", "memory", "gpus", "resources") if key in job_fields
    }
    annotations = gang(task_group("workers", members, **size), style=style, timeout=timeout)
    annotations |= job_fields.pop("annotations", {})
    parallelism = members if parallelism is None else parallelism
    return job(name, parallelism, completions=members, annotations=annotations, **job_fields)


def storage_class(
    name,
    *,
    mode="WaitForFirstConsumer",
    provisioner=PROVISIONER,
    zones=(),
    delay_seconds=None,
    stuck=False,
    refuse_nodes=(),
    topology_key=None,
    **fields,
):
    parameters = {
        "delaySeconds": delay_seconds,
        "stuck": "true" if stuck else None,
        "refuseNodes": ",".join(refuse_nodes) or None,
        "topologyKey": topology_key,
    }
    topology = {"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}
    return manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        name,
        provisioner=provisioner,
        volumeBindingMode=mode,
        parameters=_strings(parameters),
        allowedTopologies=[topology] if zones else None,
        **fields,
    )


def claim(name, storage_class, *, size="1Gi", namespace=None, annotations=None, **spec):
    spec = {
        "storageClassName": storage_class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
        **spec,
    }
    return manifest(
        "v1", "PersistentVolumeClaim", name, namespace=namespace, annotations=annotations, spec=spec
    )


def volume(name, storage_class, *, size="1Gi", node=None, zone=None, labels=None, **spec):
    """A static volume, which only `node` or `zone` can reach if one is given."""
    rules = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in _without_none({HOSTNAME: node, ZONE: zone}).items()
    ]
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": rules}]}}
    spec = {
        "storageClassName": storage_class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "csi": {"driver": PROVISIONER, "volumeHandle": name},
        **_given(nodeAffinity=affinity if rules else None),
        **spec,
    }
    return manifest("v1", "PersistentVolume", name, labels=labels, spec=spec)


def priority_class(name, value, **fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def resource_quota(name, hard, *, namespace=None):
    return manifest("v1", "ResourceQuota", name, namespace=namespace, spec={"hard": _strings(hard)})


def config_map(name, data, *, namespace=None):
    return manifest("v1", "ConfigMap", name, namespace=namespace, data=data)
