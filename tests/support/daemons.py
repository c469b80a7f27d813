"""DaemonSets on virtual time, where no controller makes their pods."""

from reconciler.sandbox.objects import name_of, uid_of
from reconciler.simulation.store import merged
from tests.support.queues import as_daemon, daemon_set


def pod_of(daemons, pod, node):
    """The pod as the controller of that stored DaemonSet would make it."""
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": True}
    meta = {
        "namespace": daemons["metadata"]["namespace"],
        "labels": daemons["spec"]["selector"]["matchLabels"],
        "ownerReferences": [owner | {"name": name_of(daemons), "uid": uid_of(daemons)}],
    }
    return merged(as_daemon(pod, node), {"metadata": meta})


def add_daemon_set(world, pod, namespace="kube-system"):
    """Store a DaemonSet with the pod's name and spec, and return it."""
    manifest = merged(daemon_set(name_of(pod), pod), {"metadata": {"namespace": namespace}})
    world.add(manifest)
    return world.store.current(manifest)


def add_daemon(world, pod, node, namespace="kube-system"):
    """Store a DaemonSet and its pod for one node. Returns the pod, by which to look it up."""
    made = pod_of(add_daemon_set(world, pod, namespace), pod, node)
    world.add(made)
    return made
