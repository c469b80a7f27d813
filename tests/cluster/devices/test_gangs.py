"""Gangs with claims, against the real Job and resource-claim controllers."""

import pytest

from reconciler.sandbox.objects import labels_of
from tests.support.devices import (
    attached,
    claim_template,
    device,
    device_class,
    from_templates,
    gpus,
    opaque,
    request,
    resource_slice,
)
from tests.support.fabric import CLIQUE
from tests.support.manifests import job

pytestmark = pytest.mark.usefixtures("needs_devices")

GANG = {"gang-reconciler/gang": "true"}
DOMAINS = "compute-domain.nvidia.com"


async def test_a_compute_domain_runs_within_one_clique(cluster):
    """Each node has one channel, so its claim spreads the gang that the GPUs alone would pack."""
    nodes = {}
    for clique, size in (("small", 2), ("large", 3), ("smaller", 1)):
        nodes |= dict.fromkeys(await cluster.add_nodes(size, labels={CLIQUE: clique}), clique)
    domain = opaque({"domainID": "d1", "kind": "ComputeDomainChannelConfig"}, driver=DOMAINS)
    await cluster.create(
        device_class(),
        device_class("channel", driver=DOMAINS),
        *(resource_slice(name, gpus(4)) for name in nodes),
        *(resource_slice(name, [device("channel-0")], driver=DOMAINS) for name in nodes),
        claim_template("gpus", request(count=2)),
        claim_template("domain", request("channel", "channel"), config=[domain]),
    )
    await cluster.start_scheduler()
    marks = GANG | {"gang-reconciler/required-topology": CLIQUE}
    claims = from_templates("gpus", "domain")
    await cluster.create(job("first", 3, annotations=marks, resourceClaims=claims))
    await cluster.until(lambda: len(cluster.bound("first")) == 3 and len(cluster.devices_of()) == 9)
    members = cluster.bound("first")
    homes = {each["spec"]["nodeName"] for each in members}
    assert [labels_of(cluster.node(name))[CLIQUE] for name in homes] == ["large"] * 3
    channel = cluster.resource_claims_of(members[0])[1]["status"]["allocation"]
    assert channel["devices"]["config"] == [domain | {"source": "FromClaim"}]

    await cluster.create(job("second", 3, annotations=marks, resourceClaims=claims))
    await cluster.until(
        lambda: any(CLIQUE in (cluster.why_pending(p) or "") for p in cluster.pods("second"))
    )
    assert len(cluster.devices_of()) == 9


async def test_a_gang_gives_all_back_when_one_device_fails_to_attach(cluster):
    good, bad, spare = await cluster.add_nodes(3)
    await cluster.create(
        device_class(),
        claim_template("one"),
        resource_slice(good, [device("d", **attached())]),
        resource_slice(bad, [device("d", **attached("fails"))]),
    )
    await cluster.start_scheduler()
    await cluster.create(job("g", 2, annotations=GANG, resourceClaims=from_templates("one")))
    await cluster.until(
        lambda: any("AttachFailed" in (cluster.why_pending(p) or "") for p in cluster.pods("g"))
    )
    await cluster.until(lambda: not cluster.devices_of())
    assert not cluster.bound("g")

    await cluster.create(resource_slice(spare, [device("d")]))
    await cluster.until(lambda: len(cluster.bound("g")) == 2)
    assert {each["spec"]["nodeName"] for each in cluster.bound("g")} == {good, spare}
