"""Empties a cluster at once. Left to the namespace controller, that takes ten seconds a test."""

from contextlib import suppress

import anyio

from reconciler.engine.kind_groups import STORAGE_KINDS
from reconciler.kube import kinds
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import Kind
from tests.support.history import DEVICE_KINDS

_ADMISSION = "admissionregistration.k8s.io/v1"
_RBAC = "rbac.authorization.k8s.io/v1"
_GATEKEEPERS = (
    Kind(_ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
    Kind(_ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"),
    Kind(_ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    Kind(_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
)
_CONTENTS = (
    kinds.JOBS,
    kinds.PODS,
    kinds.NODES,
    *STORAGE_KINDS,
    kinds.PRIORITY_CLASSES,
    kinds.DISRUPTION_BUDGETS,
    kinds.RESOURCE_QUOTAS,
    kinds.LIMIT_RANGES,
    kinds.CONFIG_MAPS,
    kinds.LEASES,
    kinds.EVENTS,
    *(
        Kind("apps/v1", name, f"{name.lower()}s")
        for name in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
    ),
    *(Kind("v1", name, f"{name.lower()}s") for name in ("Secret", "Service", "ServiceAccount")),
    *(
        Kind(_RBAC, name, f"{name.lower()}s")
        for name in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
    ),
    Kind("batch/v1", "CronJob", "cronjobs"),
    Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
)
_SYSTEM_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}
_BUILT_IN = {
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("Service", "kubernetes"),
    ("PriorityClass", "system-cluster-critical"),
    ("PriorityClass", "system-node-critical"),
}


async def remove_gatekeepers(api):
    """Webhooks and admission policies, which could refuse the writes that end a test."""
    await _empty(api, _GATEKEEPERS)


async def sweep(api, *, has_devices=False):
    await remove_gatekeepers(api)
    listed = (await api.get(kinds.NAMESPACES.path()))["items"]
    names = {namespace["metadata"]["name"] for namespace in listed} - _SYSTEM_NAMESPACES
    # Controllers can create nothing more in a namespace that is terminating.
    for name in names:
        with suppress(Refused):
            await api.delete(kinds.NAMESPACES.path(name=name))
    await _empty(
        api, (*_CONTENTS, *DEVICE_KINDS, kinds.CLAIM_TEMPLATES) if has_devices else _CONTENTS
    )
    for name in names:
        finalized = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        with suppress(Refused):  # the namespace controller was quicker
            await api.replace(kinds.NAMESPACES.path(name=name, subresource="finalize"), finalized)


async def _empty(api, which):
    with anyio.fail_after(120):
        async with anyio.create_task_group() as tasks:
            for kind in which:
                tasks.start_soon(_remove_all, api, kind)


async def _remove_all(api, kind):
    selector = {"labelSelector": "!kubernetes.io/bootstrapping"}
    while True:
        listed = (await api.get(kind.path(), selector))["items"]
        left = [obj["metadata"] for obj in listed if not _is_built_in(kind, obj["metadata"])]
        if not left:
            return
        async with anyio.create_task_group() as tasks:
            limit = anyio.Semaphore(8)
            for metadata in left:
                tasks.start_soon(_remove, api, kind, metadata, limit)


async def _remove(api, kind, metadata, limit):
    path = kind.path(metadata.get("namespace"), metadata["name"])
    async with limit:
        try:
            await api.delete(path, grace_seconds=0)
            if metadata.get("finalizers"):
                await api.patch(path, {"metadata": {"finalizers": None}})
        except Refused as refusal:
            if refusal.code not in (404, 409):
                raise


def _is_built_in(kind, metadata):
    namespace = metadata.get("namespace")
    if "app.kubernetes.io/instance" in metadata.get("labels", ()):  # a chart's, in kube-public
        return False
    if namespace in (None, "default"):
        return (kind.name, metadata["name"]) in _BUILT_IN
    return namespace in _SYSTEM_NAMESPACES and kind not in (kinds.PODS, kinds.JOBS, kinds.EVENTS)
