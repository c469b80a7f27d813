"""Claims that wait for their first consumer, against the real volume controller."""

from reconciler.kube import kinds
from reconciler.sandbox.objects import annotations_of, name_of
from reconciler.sandbox.provisioner import SELECTED_NODE
from tests.support.csi import BY_HAND, csi_driver, csi_node, deadline, selected_node
from tests.support.manifests import claim, pod, pods, storage_class, volume
from tests.support.proxy import fault_proxy


async def test_a_slow_volume_whose_first_mark_conflicts_holds_up_no_other_pod(cluster):
    await cluster.add_nodes(2, cpu=64)
    async with fault_proxy(cluster.plane) as proxy:
        conflict = proxy.on("PATCH", "/persistentvolumeclaims/").answer(409)
        lost = proxy.on("PATCH", "/persistentvolumeclaims/").drop_request()
        unanswered = proxy.on("PATCH", "/persistentvolumeclaims/").drop_reply()
        await cluster.start_scheduler(port=proxy.port, volume_bind_timeout_seconds=600)
        await cluster.create(
            storage_class("slow", stuck=True), claim("data", "slow"), pod("slow", claims=["data"])
        )
        await cluster.create(*pods("plain", 100, app="plain"))
        await cluster.until(lambda: len(cluster.bound("plain")) == 100)
        for fault in (conflict, lost, unanswered):
            await fault.reached()
        node = await cluster.until(lambda: selected_node(cluster.claim("data")))
        assert not cluster.node_of("slow")

        reference = {"namespace": cluster.namespace, "name": "data"}
        await cluster.create(volume("made", "slow", node=node, claimRef=reference))
        assert await cluster.until(lambda: cluster.node_of("slow")) == node


async def test_the_loser_of_the_only_local_volume_gets_the_next(cluster):
    first, second = await cluster.add_nodes(2)
    await cluster.create(
        storage_class("local", provisioner=BY_HAND),
        volume("only", "local", node=first),
        *(claim(name, "local") for name in "ab"),
        *(pod(name, claims=[name]) for name in "ab"),
    )
    await cluster.start_scheduler()
    [winner] = await cluster.until(cluster.bound)
    loser = "a" if name_of(winner) == "b" else "b"
    assert cluster.node_of(winner) == first
    assert annotations_of(cluster.volume("only"))["pv.kubernetes.io/bound-by-controller"] == "yes"
    await cluster.until(lambda: f"Claim {loser} is not ready" in cluster.why_pending(loser))

    await cluster.create(volume("next", "local", node=second))
    assert await cluster.until(lambda: cluster.node_of(loser)) == second


async def test_a_volume_that_another_takes_while_our_mark_is_on_its_way_is_left_to_it(cluster):
    [node] = await cluster.add_nodes(1)
    await cluster.create(
        storage_class("local", provisioner=BY_HAND),
        volume("small", "local", node=node),
        volume("large", "local", node=node, size="9Gi"),
        claim("data", "local"),
    )
    await cluster.until(
        lambda: all(each["status"]["phase"] == "Available" for each in cluster.all(kinds.VOLUMES))
    )
    async with fault_proxy(cluster.plane) as proxy:
        await cluster.start_scheduler(port=proxy.port)
        with proxy.on("PATCH", "/persistentvolumes/small").hold() as ours:
            await cluster.create(pod("user", claims=["data"]))
            await ours.reached()
            theirs = {"namespace": "elsewhere", "name": "theirs"}
            await cluster.patch(cluster.volume("small"), {"spec": {"claimRef": theirs}})
        await cluster.until_running("user")
    assert cluster.claim("data")["spec"]["volumeName"] == "large"
    assert cluster.volume("small")["spec"]["claimRef"] == theirs


async def test_refused_and_vanished_nodes_are_left_and_a_mark_by_another_is_kept(cluster):
    *refused, accepted = await cluster.add_nodes(3, zone="a")
    [outside] = await cluster.add_nodes(1, zone="b")
    await cluster.create(
        storage_class("choosy", zones=["a"], refuse_nodes=refused),
        storage_class("stuck", zones=["b"], stuck=True),
        claim("choosy", "choosy"),
        claim("orphan", "stuck", annotations={SELECTED_NODE: "long-gone"}),
        claim("inherited", "stuck", annotations={SELECTED_NODE: outside}),
        *(pod(name, claims=[name]) for name in ("choosy", "orphan", "inherited")),
        pod("busy", cpu=4, node=accepted),
    )
    await cluster.start_scheduler()
    assert await cluster.until(lambda: cluster.node_of("choosy")) == accepted
    for name in ("orphan", "inherited"):
        await cluster.until(lambda name=name: deadline(cluster.claim(name)))
        assert selected_node(cluster.claim(name)) == outside


async def test_a_node_takes_no_volume_before_its_driver_registers_nor_beyond_its_limit(cluster):
    names = [f"user-{index}" for index in range(10)]
    await cluster.create(csi_driver(), storage_class("now", mode="Immediate"))
    await cluster.create(*(claim(name, "now") for name in names))
    await cluster.create(*(pod(name, app="users", claims=[name]) for name in names))
    await cluster.start_scheduler()

    def waiting_with(text):
        return sum(text in cluster.why_pending(name) for name in names)

    [node] = await cluster.add_nodes(1, cpu=64)
    await cluster.until(lambda: waiting_with("is not registered") == 10)

    entry = await cluster.create(csi_node(node, limit=2))
    await cluster.until(lambda: waiting_with("volume limit") == 8 and len(cluster.bound()) == 2)

    await cluster.delete(entry)
    await cluster.until(lambda: waiting_with("is not registered") == 8)
    await cluster.create(csi_node(node, limit=2))
    await cluster.finish(cluster.bound()[0])
    await cluster.until(lambda: waiting_with("volume limit") == 7 and len(cluster.bound()) == 3)
