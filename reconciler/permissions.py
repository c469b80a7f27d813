"""What the daemon must be allowed to do, checked at start-up or as an optional kind appears.

The chart grants the scheduler's ServiceAccount the rights below. The scheduler checks them at
start-up, and `/readyz` fails while it lacks one that it cannot work without.

It cannot read Secrets or change webhook configurations. It can create pods in any namespace, so
treat access to its namespace as access to the cluster.

With `settings.requireToken`, it may also get its own sign-in policy and that policy's binding, and
create tokens of the sign-in account, in order to check that policy.
"""

from reconciler.engine.kind_groups import STORAGE_KINDS
from reconciler.kube import kinds
from reconciler.kube.access import Permission
from reconciler.kube.kinds import Kind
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
VERDICT_NEEDS = [Permission("list", kinds.CORE_EVENTS), Permission("watch", kinds.CORE_EVENTS)]
"""To quote an autoscaler, and to try another zone as soon as it refuses one."""


def needs(namespace: str) -> list[Permission]:
    return [
        *(Permission(verb, kind) for kind in WATCHED for verb in ("list", "watch")),
        Permission("create", kinds.PODS),
        Permission("delete", kinds.PODS),
        Permission("create", kinds.PODS, "binding"),
        Permission("create", kinds.PODS, "eviction"),
        Permission("patch", kinds.PODS, "status"),
        *(Permission("patch", kind) for kind in (kinds.CLAIMS, kinds.VOLUMES)),
        Permission("create", kinds.EVENTS),
        Permission("patch", kinds.EVENTS),
        *(
            Permission(verb, kind, namespace=namespace)
            for kind in (kinds.CONFIG_MAPS, kinds.LEASES)
            for verb in ("list", "watch", "create", "update")
        ),
        Permission("get", kinds.LEASES, namespace=namespace),
    ]


def provisioning_needs(namespace: str) -> list[Permission]:
    """Return the permissions for ProvisioningRequests. Without them, placeholders are used."""
    return [
        Permission(verb, kind, namespace=namespace)
        for kind in (kinds.POD_TEMPLATES, kinds.PROVISIONING_REQUESTS)
        for verb in ("list", "watch", "create", "delete")
    ]


def optional_needs(kind: Kind) -> list[Permission]:
    """Return the permissions for an optional kind. Without them, only that kind's work waits."""
    if kind.group == kinds.RESOURCE_CLAIMS.group:
        # From Kubernetes 1.36, `binding` is the permission to change an allocation.
        writes: list[tuple[str, str | None]] = [("patch", "status"), ("patch", "binding")]
        writes += [(verb, None) for verb in ("get", "create", "update", "patch")]
        more = writes if kind == kinds.RESOURCE_CLAIMS else []
        return [
            Permission("list", kind),
            Permission("watch", kind),
            *(Permission(v, kind, s) for v, s in more),
        ]
    needed = [Permission("list", kind), Permission("watch", kind)]
    if (api := APIS.get(kind.name)) and api.status:
        needed.append(Permission("patch", kind, api.status_subresource))
    if adapter := ADAPTERS.get(kind.name):
        needed += (Permission(verb, other or kind, part) for verb, other, part in adapter.rights)
    return needed
