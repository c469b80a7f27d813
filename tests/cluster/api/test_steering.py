"""`hold`, `release`, `top` and `usage`, as a tenant and as an operator."""

import csv

from reconciler.kube.kinds import Kind
from tests.support.commands import reconciler
from tests.support.manifests import gang_job, manifest, pod

ACCOUNTS = Kind("v1", "ServiceAccount", "serviceaccounts")
RBAC = "rbac.authorization.k8s.io"


async def tenants_kubeconfig(cluster):
    """Of someone who may do anything in one namespace, and nothing elsewhere."""
    binding = manifest(
        f"{RBAC}/v1",
        "RoleBinding",
        "tenant",
        roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        subjects=[{"kind": "ServiceAccount", "name": "default"}],
    )
    await cluster.create(binding)
    path = ACCOUNTS.path(cluster.namespace, "default", "token")
    token = (await cluster.api.create(path, {"spec": {}}))["status"]["token"]
    return cluster.plane.write_kubeconfig(cluster.directory / "tenant", token=token)


async def test_a_hold_a_top_and_the_accounts_outlast_a_failover(cluster):
    await cluster.add_nodes(1, gpus=2, labels={"nvidia.com/gpu.product": "H100"})
    leader = await cluster.start_scheduler(lease_seconds=3)
    standby = await cluster.start_scheduler(lease_seconds=3)
    tenant, operator = await tenants_kubeconfig(cluster), cluster.plane.kubeconfig
    await cluster.create(pod("running", gpus=2))
    await cluster.until_running("running")
    await cluster.create(gang_job("first", 2, gpus=1))
    await cluster.until(lambda: len(list(filter(cluster.why_pending, cluster.pods("first")))) == 2)
    theirs = pod("theirs", gpus=3, namespace="default")
    await cluster.create(pod("second", gpus=2), pod("third", gpus=2), theirs)
    await cluster.until(lambda: cluster.why_pending("third") and cluster.why_pending(theirs))

    def run(who, *arguments, namespace=cluster.namespace):
        return reconciler(*arguments, "-n", namespace, "--url", standby.url, kubeconfig=who)

    assert await run(tenant, "hold", "first") == (0, "job/first held\n", "")
    refused = await run(tenant, "hold", "theirs", namespace="default")
    assert (refused.code, "patch pods in namespace default" in refused.err) == (1, True), refused
    refused = await run(tenant, "top", "second")
    assert f"ConfigMaps in namespace {cluster.scheduler_namespace}" in refused.err
    assert await run(operator, "top", "pod/third") == (0, "pod/third moved to the front\n", "")

    leader.kill()
    await standby.until_leader()
    await cluster.finish("running")
    await cluster.finish("third")
    await cluster.finish("second")
    assert [(row["NAME"], row["STATE"]) for row in (await run(tenant, "jobs")).rows] == [
        ("first", "Held")
    ]
    assert await run(tenant, "release", "first") == (0, "job/first released\n", "")
    await cluster.until(lambda: len(cluster.running("first")) == 2)

    used = await reconciler("usage", "--by", "model", "-o", "csv", "--url", standby.url)
    rows = {row["model"]: row for row in csv.DictReader(used.out.splitlines())}
    assert float(rows["H100"]["nvidia.com/gpu-hours"]) > 0
