from reconciler.kube.kinds import VOLUMES
from reconciler.sandbox.nodes import HOSTNAME
from reconciler.sandbox.objects import annotations_of
from reconciler.sandbox.provisioner import SELECTED_NODE
from tests.support.manifests import ZONE, claim, storage_class, volume


async def reach_once_bound(cluster, name):
    await cluster.until(lambda: cluster.claim(name)["status"]["phase"] == "Bound")
    bound = await cluster.until(lambda: cluster.volume(cluster.claim(name)["spec"]["volumeName"]))
    [term] = bound["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    return {rule["key"]: rule["values"] for rule in term["matchExpressions"]}


async def select_node(cluster, name, node):
    await cluster.patch(cluster.claim(name), {"metadata": {"annotations": {SELECTED_NODE: node}}})


async def test_an_immediate_volume_lies_in_an_allowed_zone_and_goes_with_its_claim(cluster):
    await cluster.create(storage_class("now", mode="Immediate", zones=["b"]), claim("data", "now"))
    assert await reach_once_bound(cluster, "data") == {ZONE: ["b"]}

    await cluster.delete(cluster.claim("data"))
    await cluster.until(lambda: not cluster.all(VOLUMES))


async def test_a_refused_node_is_unselected_and_another_gets_the_volume(cluster):
    refused, accepted = await cluster.add_nodes(2, zone="a")
    [elsewhere] = await cluster.add_nodes(1, zone="b")
    await cluster.create(
        storage_class("choosy", refuse_nodes=[refused], zones=["a"]), claim("data", "choosy")
    )
    for node in (refused, elsewhere):
        await select_node(cluster, "data", node)
        await cluster.until(lambda: SELECTED_NODE not in annotations_of(cluster.claim("data")))

    await select_node(cluster, "data", accepted)
    assert await reach_once_bound(cluster, "data") == {HOSTNAME: [accepted]}


async def test_stuck_and_slow_classes_hold_up_only_their_own_claims(cluster):
    await cluster.add_nodes(1, zone="a")
    await cluster.create(
        storage_class("stuck", stuck=True),
        storage_class("slow", delay_seconds=600),
        storage_class("quick", delay_seconds=0.2, topology_key=ZONE),
    )
    for name in ("stuck", "slow", "quick"):
        await cluster.create(claim(name, name, annotations={SELECTED_NODE: "node-0"}))

    assert await reach_once_bound(cluster, "quick") == {ZONE: ["a"]}
    assert len(cluster.all(VOLUMES)) == 1


async def test_a_stuck_claim_binds_to_a_volume_made_by_hand(cluster):
    await cluster.create(
        storage_class("stuck", mode="Immediate", stuck=True),
        volume("by-hand", "stuck", node="node-0"),
        claim("data", "stuck"),
    )
    assert await reach_once_bound(cluster, "data") == {HOSTNAME: ["node-0"]}
