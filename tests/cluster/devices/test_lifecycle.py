"""`preflight` and `cleanup` on a cluster with devices."""

import pytest

from tests.support.chart import command
from tests.support.devices import (
    FINALIZER,
    allocated,
    claim_template,
    device_class,
    from_claims,
    from_templates,
    request,
    resource_claim,
)
from tests.support.manifests import pod

pytestmark = pytest.mark.usefixtures("needs_devices")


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
