"""A scheduler that has lost its permissions is not ready, and says why."""

import aiohttp

from tests.support.manifests import manifest, pod

RBAC = "rbac.authorization.k8s.io"


async def test_leader_and_standby_are_ready_only_while_they_have_their_permissions(cluster):
    async def readiness(replica):
        async with aiohttp.request("GET", f"{replica.url}/readyz") as reply:
            return reply.status, await reply.text()

    await cluster.add_nodes(1)
    account = {"kind": "ServiceAccount", "name": "scheduler", "namespace": cluster.namespace}
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"}
    binding = manifest(f"{RBAC}/v1", "ClusterRoleBinding", "s", roleRef=role, subjects=[account])
    await cluster.create(manifest("v1", "ServiceAccount", "scheduler"), binding)
    path = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts/scheduler/token"
    token = (await cluster.api.create(path, {"spec": {}}))["status"]["token"]
    replicas = [await cluster.start_scheduler(token=token, lease_seconds=6) for _ in range(2)]

    await cluster.delete(binding)
    for replica in replicas:
        await cluster.until(lambda replica=replica: "permissions are missing" in replica.log())
        status, text = await readiness(replica)
        assert status == 503
        assert "create pods/binding" in text

    await cluster.create(binding, pod("p"))
    await cluster.until_running("p")
    for replica in replicas:
        await replica.until_ready()
