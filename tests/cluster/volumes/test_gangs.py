"""A gang binds only when all its members' volumes are ready."""

from tests.support.csi import csi_node, members, selected_node
from tests.support.manifests import ZONE, claim, pod, storage_class, volume


async def test_no_member_binds_until_every_volume_is_ready(cluster):
    await cluster.add_nodes(2, cpu=8)
    await cluster.create(
        storage_class("fast"),
        storage_class("stuck", stuck=True),
        claim("quick", "fast"),
        claim("slow", "stuck"),
        *members("quick", "slow"),
    )
    await cluster.start_scheduler()
    await cluster.until(lambda: cluster.claim("quick")["status"]["phase"] == "Bound")
    await cluster.until(lambda: "Waiting for claim slow" in cluster.why_pending("member-1"))
    await cluster.create(pod("probe", cpu=0))
    await cluster.until_running("probe")
    assert not cluster.bound("job")

    node = selected_node(cluster.claim("slow"))
    reference = {"namespace": cluster.namespace, "name": "slow"}
    await cluster.create(volume("at-last", "stuck", node=node, claimRef=reference))
    await cluster.until_running("member-0", "member-1")


async def test_members_that_share_a_claim_share_its_zone(cluster):
    zones = {}
    for zone, count in (("a", 1), ("b", 2), ("c", 3)):
        zones |= dict.fromkeys(await cluster.add_nodes(count, cpu=8, zone=zone), zone)
    await cluster.create(
        *(csi_node(node, topology_keys=[ZONE]) for node in zones),
        storage_class("shared", topology_key=ZONE),
        claim("data", "shared", accessModes=["ReadWriteMany"]),
        *members("data", "data", "data"),
    )
    await cluster.start_scheduler()
    bound = await cluster.until(lambda: len(cluster.bound("job")) == 3 and cluster.bound("job"))
    assert {zones[cluster.node_of(each)] for each in bound} == {"c"}
