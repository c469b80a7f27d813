"""Permissions, `preflight` and `cleanup` on a cluster with devices."""

import json

import pytest

from reconciler import permissions
from reconciler.engine.kind_groups import DEVICE_KINDS
from tests.support.chart import command
from tests.support.devices import (
    FINALIZER,
    allocated,
    claim_template,
    device_class,
    from_claims,
    from_templates,
    gpus,
    opaque,
    published,
    request,
    resource_claim,
)
from tests.support.manifests import manifest, pod

pytestmark = pytest.mark.usefixtures("needs_devices")


async def grant(cluster, name, needs):
    rules = [
        {
            "apiGroups": [need.kind.group],
            "resources": ["/".join(filter(None, (need.kind.plural, need.subresource)))],
            "verbs": [need.verb],
        }
        for need in needs
    ]
    name, account = f"{cluster.namespace}-{name}", f"--serviceaccount={cluster.namespace}:default"
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", name, rules=rules)
    await cluster.kubectl("create", "-f", "-", stdin=json.dumps(role))
    await cluster.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", account)


async def test_without_the_permissions_only_pods_with_claims_wait(cluster):
    await grant(cluster, "basic", permissions.needs(cluster.scheduler_namespace))
    await cluster.add_nodes(1, annotations=published(gpus(1)))
    await cluster.create(device_class(), claim_template("t", config=[opaque({"a": 1})]))
    await cluster.create(pod("plain"), pod("gpu", resourceClaims=from_templates("t")))
    await cluster.start_scheduler(
        token=(await cluster.kubectl("create", "token", "default")).strip()
    )
    await cluster.until(lambda: "may not list and watch" in (cluster.why_pending("gpu") or ""))
    await cluster.until(lambda: cluster.node_of("plain"))

    await grant(
        cluster, "devices", [n for k in DEVICE_KINDS for n in permissions.optional_needs(k)]
    )
    await cluster.until(lambda: cluster.node_of("gpu"))


async def test_preflight_names_a_selector_that_we_cannot_evaluate(cluster):
    await cluster.create(
        device_class(),
        claim_template("fine"),
        claim_template("odd", request(where="isURL(device.driver)")),
        *(pod(name, resourceClaims=from_templates(name)) for name in ("fine", "odd")),
    )
    code, said = await command(cluster, "preflight", "-n", cluster.scheduler_namespace)
    assert (code, said.splitlines()[-1]) == (1, "1 blocker(s), 0 change(s)")
    assert f"Pod {cluster.namespace}/odd: " in said
    assert "uses isURL, which this scheduler cannot evaluate" in said


async def test_cleanup_frees_the_devices_of_our_pending_pods_only(cluster):
    cluster.excuse("I12")  # these allocations are made up
    for name, scheduler in (("ours", "yunikorn"), ("theirs", "other")):
        claim = resource_claim(name)
        await cluster.create(
            claim, pod(name, schedulerName=scheduler, resourceClaims=from_claims(name))
        )
        await cluster.patch(claim, {"metadata": {"finalizers": [FINALIZER]}})
        status = allocated("node", name, to=[cluster.pod(name)])
        await cluster.patch(claim, {"status": status}, subresource="status")
    code, said = await command(cluster, "cleanup", "-n", cluster.scheduler_namespace)
    assert (code, said.splitlines()[0]) == (0, f"released ResourceClaim {cluster.namespace}/ours")
    await cluster.until(lambda: cluster.devices_of() == ["node/theirs"])
