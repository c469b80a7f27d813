"""A claim that is not ready costs other pods nothing, and its pod runs once it is."""

from reconciler.kube import kinds
from reconciler.sandbox.objects import annotations_of
from tests.support.csi import deadline, selected_node
from tests.support.manifests import claim, pod, storage_class, volume


async def test_a_stuck_immediate_claim_leaves_the_node_to_others_at_once(cluster):
    [node] = await cluster.add_nodes(1, cpu=8, zone="a")
    await cluster.start_scheduler(reservation_delay_seconds=0)
    await cluster.create(
        storage_class("zonal", mode="Immediate", zones=["a"], stuck=True),
        claim("data", "zonal"),
        pod("large", cpu=7, claims=["data"]),
    )
    await cluster.until(lambda: "Immediate" in cluster.why_pending("large"))
    assert "Claim data" in cluster.why_pending("large")
    assert cluster.condition("large")["reason"] == "VolumeNotReady"

    await cluster.create(pod("other", cpu=8))
    await cluster.finish("other")
    assert not cluster.events("large", action="Reserved")

    await cluster.create(volume("by-hand", "zonal", node=node))
    await cluster.until_running("large")


async def test_a_stuck_first_consumer_claim_holds_its_request_only_until_the_timeout(cluster):
    [node] = await cluster.add_nodes(1, cpu=8, zone="a")
    await cluster.start_scheduler(volume_bind_timeout_seconds=4)
    await cluster.create(
        storage_class("zonal", zones=["a"], stuck=True),
        claim("data", "zonal"),
        pod("large", cpu=7, claims=["data"]),
    )
    await cluster.until(lambda: selected_node(cluster.claim("data")) == node)
    due = deadline(cluster.claim("data"))

    await cluster.create(pod("beside", cpu=1), pod("instead", cpu=7))
    await cluster.until_running("beside", "instead")
    await cluster.until(lambda: "timed out" in cluster.why_pending("large"))
    assert cluster.condition("large")["reason"] == "VolumeNotReady"

    await cluster.finish("instead")
    await cluster.create(pod("later", cpu=7))
    await cluster.finish("later")
    assert deadline(cluster.claim("data")) == due

    reference = {
        key: cluster.claim("data")["metadata"][key] for key in ("namespace", "name", "uid")
    }
    await cluster.create(volume("at-last", "zonal", node=node, claimRef=reference))
    await cluster.until_running("large")


async def test_a_missing_claim_is_named_and_holds_nothing_until_it_is_made(cluster):
    await cluster.add_nodes(1, cpu=8)
    await cluster.start_scheduler()
    await cluster.create(pod("early", cpu=8, claims=["later"]))
    [event] = await cluster.until(lambda: cluster.events("early", type="Warning"))
    assert "Claim later is not ready: it does not exist" in event["note"]

    await cluster.create(pod("other", cpu=8))
    await cluster.finish("other")

    await cluster.create(storage_class("now", mode="Immediate"), claim("later", "now"))
    await cluster.until_running("early")


async def test_an_ephemeral_volume_is_provisioned_but_a_namesake_claim_is_not_used(cluster):
    [node] = await cluster.add_nodes(1)
    await cluster.start_scheduler()
    template = {"spec": claim(None, "fast")["spec"]}
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]
    await cluster.create(
        storage_class("fast"),
        claim("squatted-scratch", "fast"),
        pod("squatted", volumes=volumes),
        pod("plain", volumes=volumes),
    )
    await cluster.until_running("plain")
    await cluster.until(lambda: "not made for this pod" in cluster.why_pending("squatted"))
    marks = {each["metadata"]["name"]: selected_node(each) for each in cluster.all(kinds.CLAIMS)}
    assert marks == {"plain-scratch": node, "squatted-scratch": None}


async def test_a_deadline_and_a_mark_outlive_the_leader_that_wrote_them(cluster):
    await cluster.add_nodes(2, cpu=8)
    first = await cluster.start_scheduler(lease_seconds=3, volume_bind_timeout_seconds=600)
    await cluster.create(
        storage_class("stuck", stuck=True),
        claim("data", "stuck"),
        pod("slow", cpu=7, claims=["data"]),
    )
    await cluster.until(lambda: "Waiting for claim data" in cluster.why_pending("slow"))
    marks = annotations_of(cluster.claim("data"))

    first.kill()
    await cluster.start_scheduler(lease_seconds=3, volume_bind_timeout_seconds=900)
    await cluster.create(pod("one", cpu=7), pod("two", cpu=7))
    await cluster.until(lambda: cluster.node_of("one") and cluster.why_pending("two"))
    assert cluster.node_of("one") != selected_node(cluster.claim("data"))
    assert annotations_of(cluster.claim("data")) == marks
