"""Queue configs, and pods as the webhook would stamp them."""

import json

import yaml

from tests.support.manifests import config_map, manifest


def queue(name, *children, max=None, guaranteed=None, **fields):
    """`max` and `guaranteed` are maps of resources, or just a number of CPUs."""
    amounts = {
        key: value if isinstance(value, dict) else {"vcore": value}
        for key, value in (("max", max), ("guaranteed", guaranteed))
        if value is not None
    }
    parts = {"resources": amounts, "queues": list(children)}
    return {"name": name, **{key: value for key, value in parts.items() if value}, **fields}


def queues_yaml(*children, root=None, **partition):
    """Pods name their queue, unless `placementrules` says otherwise."""
    top = queue("root", *children, **{"submitacl": "*", **(root or {})})
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [top], **partition}]})


def configs(cluster, text, *, name="yunikorn-configs", **other_keys):
    data = {"queues.yaml": text, **other_keys}
    return config_map(name, data, namespace=cluster.scheduler_namespace)


def submitted_by(user, *groups):
    return {"yunikorn.apache.org/user.info": json.dumps({"user": user, "groups": list(groups)})}


def recorded_queue(pod):
    return pod["metadata"].get("annotations", {}).get("gang-reconciler/queue")


def as_daemon(pod, node):
    """The pod as the DaemonSet controller would make it."""
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [by_name]}}
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "agent"}
    return pod | {
        "metadata": pod["metadata"] | {"ownerReferences": [owner | {"controller": True}]},
        "spec": pod["spec"] | {"affinity": {"nodeAffinity": required}},
    }


def daemon_set(name, template):
    labels = {"daemon": name}
    template = {
        "metadata": {"labels": labels},
        "spec": template["spec"] | {"restartPolicy": "Always"},
    }
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", "DaemonSet", name, spec=spec)


def budget(name, labels, **spec):
    spec = {"selector": {"matchLabels": labels}, **spec}
    return manifest("policy/v1", "PodDisruptionBudget", name, spec=spec)
