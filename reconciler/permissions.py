"""What the daemon must be allowed to do, checked at start-up or as an optional kind appears."""

from reconciler.kube import kinds
from reconciler.kube.access import Need
from reconciler.kube.kinds import STORAGE_KINDS, Kind
from reconciler.model.sources.catalog import APIS
from reconciler.model.workloads.catalog import ADAPTERS

WATCHED = (
    kinds.PODS,
    kinds.NODES,
    kinds.NAMESPACES,
    kinds.RESOURCE_QUOTAS,
    kinds.JOBS,
    kinds.DAEMON_SETS,
    kinds.PRIORITY_CLASSES,
    kinds.DISRUPTION_BUDGETS,
    *STORAGE_KINDS,
)
VERDICT_NEEDS = [Need("list", kinds.CORE_EVENTS), Need("watch", kinds.CORE_EVENTS)]
"""To quote an autoscaler, and to try another zone as soon as it refuses one."""


def needs(namespace: str) -> list[Need]:
    return [
        *(Need(verb, kind) for kind in WATCHED for verb in ("list", "watch")),
        Need("create", kinds.PODS),
        Need("delete", kinds.PODS),
        Need("create", kinds.PODS, "binding"),
        Need("create", kinds.PODS, "eviction"),
        Need("patch", kinds.PODS, "status"),
        *(Need("patch", kind) for kind in (kinds.CLAIMS, kinds.VOLUMES)),
        Need("create", kinds.EVENTS),
        Need("patch", kinds.EVENTS),
        *(
            Need(verb, kind, namespace=namespace)
            for kind in (kinds.CONFIG_MAPS, kinds.LEASES)
            for verb in ("list", "watch", "create", "update")
        ),
        Need("get", kinds.LEASES, namespace=namespace),
    ]


def provisioning_needs(namespace: str) -> list[Need]:
    """Without them, nodes are asked for with placeholders."""
    return [
        Need(verb, kind, namespace=namespace)
        for kind in (kinds.POD_TEMPLATES, kinds.PROVISIONING_REQUESTS)
        for verb in ("list", "watch", "create", "delete")
    ]


def optional_needs(kind: Kind) -> list[Need]:
    """For a workload, a pod group, or devices. Without them, only those are held up."""
    if kind.group == kinds.RESOURCE_CLAIMS.group:
        # From Kubernetes 1.36, `binding` is the permission to change an allocation.
        writes: list[tuple[str, str | None]] = [("patch", "status"), ("patch", "binding")]
        writes += [(verb, None) for verb in ("get", "create", "update", "patch")]
        more = writes if kind == kinds.RESOURCE_CLAIMS else []
        return [Need("list", kind), Need("watch", kind), *(Need(v, kind, s) for v, s in more)]
    needed = [Need("list", kind), Need("watch", kind)]
    if (api := APIS.get(kind.name)) and api.status:
        needed.append(Need("patch", kind, api.status_subresource))
    if adapter := ADAPTERS.get(kind.name):
        needed += (Need(verb, other or kind, part) for verb, other, part in adapter.rights)
    return needed
