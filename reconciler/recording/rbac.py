"""The rights that the recorder needs, as manifests."""

from collections import defaultdict

from reconciler.engine.informers import WORKLOAD_KINDS
from reconciler.model.json import Json
from reconciler.recording.recorder import ESSENTIAL_KINDS

NAME = "gang-reconciler-record"
VERBS = ("list", "watch")
_API = "rbac.authorization.k8s.io"


def rbac_manifests(namespace: str) -> list[Json]:
    """Return a service account in that namespace, its role, and their binding."""
    plurals = defaultdict[str, list[str]](list)
    for kind in (*ESSENTIAL_KINDS, *WORKLOAD_KINDS):
        plurals[kind.group].append(kind.plural)
    account = {"name": NAME, "namespace": namespace}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        {
            "apiVersion": f"{_API}/v1",
            "kind": "ClusterRole",
            "metadata": {"name": NAME},
            "rules": [
                {"apiGroups": [group], "resources": sorted(names), "verbs": list(VERBS)}
                for group, names in sorted(plurals.items())
            ],
        },
        {
            "apiVersion": f"{_API}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": NAME},
            "roleRef": {"apiGroup": _API, "kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", **account}],
        },
    ]
