"""The schedulers' Lease, as a test sees and hurries it."""

from reconciler.kube import kinds


async def free_lease(cluster):
    """Spare a successor the wait. Only for a holder that is dead, with no write on its way."""
    path = kinds.LEASES.path(cluster.scheduler_namespace, "yunikorn")
    await cluster.api.patch(path, {"spec": {"holderIdentity": ""}})
