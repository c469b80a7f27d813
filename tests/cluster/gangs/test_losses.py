"""Placeholders, nodes, replies and members that go missing on the way."""

import pytest

from reconciler.sandbox.objects import name_of
from tests.cluster.gangs.helpers import (
    bind_order,
    catch_up,
    driver,
    executors,
    limit_queues,
    placeholders_ever,
    run,
    uids,
    until_event,
    until_held,
    until_reported,
    workers,
)
from tests.support.manifests import pod
from tests.support.proxy import fault_proxy


async def evict(cluster, victim):
    name = name_of(victim)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    async with cluster.api.deleting_otherwise():
        path = f"/api/v1/namespaces/{cluster.namespace}/pods/{name}/eviction"
        await cluster.api.create(path, eviction)


async def jam(cluster, placeholder):
    """Once deleted, it will neither end nor go."""
    cluster.kubelet.unresponsive.add(cluster.node_of(placeholder))
    await cluster.patch(placeholder, {"metadata": {"finalizers": ["example.com/keep"]}})


async def until_terminating(cluster, placeholder):
    await cluster.until(lambda: "deletionTimestamp" in cluster.pod(placeholder)["metadata"])


@pytest.mark.parametrize("loss", ["evicted", "failed"])
async def test_a_lost_placeholder_is_made_again_before_other_work_gets_its_room(cluster, loss):
    await cluster.add_nodes(1, cpu=5)
    await cluster.start_scheduler()
    await run(cluster, driver("spark", 4))
    victim, *_ = await until_held(cluster, 4)
    await cluster.create(pod("rival"))
    await until_reported(cluster, "Unschedulable", "rival")

    await (evict(cluster, victim) if loss == "evicted" else cluster.finish(victim, phase="Failed"))

    await cluster.until(lambda: len(placeholders_ever(cluster)) == 5)
    await until_held(cluster, 4)
    await run(cluster, *executors("spark", 4))
    assert cluster.node_of("rival") is None


async def test_a_deleted_pending_placeholder_is_made_again(cluster):
    await cluster.add_nodes(1, cpu=2)
    await cluster.start_scheduler()
    await cluster.create(driver("spark", 3))
    # Once they have their reason, the scheduler has seen them and repeats no create.
    await cluster.until(
        lambda: sum(map(bool, map(cluster.why_pending, cluster.placeholders()))) == 3
    )

    await cluster.delete(cluster.placeholders()[0])

    await cluster.until(lambda: len(placeholders_ever(cluster)) == 4)
    await cluster.add_nodes(1, cpu=2)
    await cluster.until_running("spark-driver")
    await run(cluster, *executors("spark", 3))
    assert len(placeholders_ever(cluster)) == 4


@pytest.mark.parametrize("moves", [False, True], ids=["swap in place", "swap to another node"])
async def test_a_member_whose_target_node_goes_mid_swap_binds_once_to_a_live_one(cluster, moves):
    await limit_queues(cluster, batch=4)
    await cluster.add_nodes(1, cpu=1)
    await cluster.add_nodes(1, cpu=1)
    async with fault_proxy(cluster.plane) as proxy:
        await cluster.start_scheduler(port=proxy.port, placeholder_stuck_seconds=600)
        await run(cluster, driver("spark", 1, queue="root.batch"))
        (placeholder,) = await until_held(cluster, 1)
        await jam(cluster, placeholder)
        (member,) = executors("spark", 1, cpu=2 if moves else 1, queue="root.batch")

        if moves:
            (target,) = await cluster.add_nodes(1, cpu=2)
            with proxy.on("POST", "exec-0/binding", times=None).answer(500) as failing:
                await cluster.create(member)
                assert (await failing.reached()).json["target"]["name"] == target
                await cluster.delete(cluster.node(target))
                await until_reported(cluster, "Unschedulable", member)
        else:
            target = cluster.node_of(placeholder)
            await cluster.create(member)
            await until_terminating(cluster, placeholder)
            assert cluster.pod(member)["status"]["nominatedNodeName"] == target
            await cluster.delete(cluster.node(target))
        (live,) = await cluster.add_nodes(1, cpu=2)

        await cluster.until_running(member)
        assert cluster.node_of(member) == live
        await cluster.add_nodes(1)
        await run(cluster, pod("rest-of-quota", cpu=1 if moves else 2, queue="root.batch"))
        await cluster.patch(placeholder, {"metadata": {"finalizers": None}})
        await until_held(cluster, 0)


async def test_a_member_behind_a_stuck_placeholder_asks_for_a_node_and_takes_it(cluster):
    await cluster.add_nodes(2, cpu=1)
    await cluster.start_scheduler(placeholder_stuck_seconds=0.5)
    await run(cluster, driver("spark", 1))
    (placeholder,) = await until_held(cluster, 1)
    await jam(cluster, placeholder)

    member = await cluster.create(*executors("spark", 1))
    await until_reported(cluster, "Unschedulable", member)
    await cluster.until(lambda: "nominatedNodeName" not in cluster.pod(member)["status"])
    (bought,) = await cluster.add_nodes(1, cpu=1)

    await cluster.until_running(member)
    assert cluster.node_of(member) == bought


async def test_slots_on_a_lost_node_are_planned_again_first(cluster):
    await cluster.add_nodes(3, cpu=1)
    await cluster.start_scheduler()
    await cluster.create(pod("older", nodeSelector={"pool": "new"}))
    await run(cluster, driver("spark", 2))
    victim, _ = await until_held(cluster, 2)

    await cluster.delete(cluster.node(cluster.node_of(victim)))
    assert (await until_event(cluster, "GangIncomplete", "spark-driver"))["type"] == "Warning"
    await cluster.add_nodes(1, cpu=1, labels={"pool": "new"})

    await run(cluster, *executors("spark", 2))
    assert cluster.node_of("older") is None


async def test_failed_and_unanswered_bindings_keep_their_room_and_count_once(cluster):
    await cluster.add_nodes(1, cpu=5)
    async with fault_proxy(cluster.plane) as proxy:
        await cluster.start_scheduler(port=proxy.port, gang_gather_seconds=60)
        failing = proxy.on("POST", "/mpi-1/binding", times=3).answer(500)
        last_try = proxy.on("POST", "/mpi-1/binding").hold()
        proxy.on("POST", "/mpi-2/binding").drop_reply()
        members = workers("mpi", 4)
        await cluster.create(*members)
        await last_try.reached()

        await cluster.create(pod("too-big", cpu=2))
        await until_reported(cluster, "Unschedulable", "too-big")
        last_try.lift()
        await cluster.until_running(*members)

        assert len(failing.hits) == 3
        await run(cluster, pod("last-cpu"))
        assert cluster.node_of("too-big") is None


async def test_a_replacement_binds_alone_and_ahead_of_older_pods(cluster):
    await cluster.add_nodes(3, cpu=1)
    await cluster.start_scheduler(gang_gather_seconds=60)
    await cluster.create(pod("older", nodeSelector={"pool": "new"}))
    await run(cluster, *workers("mpi", 3))
    for name in ("mpi-1", "mpi-2"):
        await cluster.delete(cluster.node(cluster.node_of(name)))
        await cluster.delete(name, grace_seconds=0)
    replacement = await cluster.create(*workers("mpi", 3, [3]))
    await until_reported(cluster, "Unschedulable", replacement)

    await cluster.add_nodes(1, cpu=1, labels={"pool": "new"})

    await cluster.until_running(replacement)
    assert "older" not in bind_order(cluster)
    assert not placeholders_ever(cluster)


async def test_a_lost_members_quota_is_kept_for_its_replacement(cluster):
    await limit_queues(cluster, batch=3)
    await cluster.add_nodes(1)
    await cluster.start_scheduler(gang_gather_seconds=60, gang_replacement_grace_seconds=600)
    await run(cluster, *workers("mpi", 3, queue="root.batch"))
    await cluster.create(pod("rival", queue="root.batch"))
    await until_reported(cluster, "OverQuota", "rival")

    await cluster.finish("mpi-1", phase="Failed")
    await cluster.delete("mpi-2")
    await cluster.until(lambda: not cluster.exists("mpi-2"))
    await catch_up(cluster)
    await run(cluster, *workers("mpi", 3, [3, 4], queue="root.batch"))
    assert cluster.node_of("rival") is None

    await cluster.finish("mpi-0")  # done rather than lost
    await cluster.until_running("rival")


async def test_kept_quota_is_given_up_when_no_replacement_comes(cluster):
    await limit_queues(cluster, batch=2)
    await cluster.add_nodes(1)
    await cluster.start_scheduler(gang_gather_seconds=60, gang_replacement_grace_seconds=0.5)
    await run(cluster, *workers("mpi", 2, queue="root.batch"))
    await cluster.create(pod("rival", queue="root.batch"))

    await cluster.finish("mpi-1", phase="Failed")

    await cluster.until_running("rival")


async def test_once_all_members_are_gone_new_pods_are_a_gang_again(cluster):
    await cluster.add_nodes(1, cpu=3)
    await cluster.start_scheduler(gang_gather_seconds=60)
    first = workers("mpi", 2)
    await run(cluster, *first)
    await run(cluster, pod("tensorboard", app="mpi"))
    await cluster.finish(*first)
    await run(cluster, pod("neighbour"))

    second = workers("mpi", 2, [2, 3])
    await cluster.create(*second)
    await until_reported(cluster, "Unschedulable", *second)

    await cluster.finish("neighbour")
    await cluster.until_running(*second)
    assert uids(cluster.running("mpi")) == uids(map(cluster.pod, [*second, "tensorboard"]))


async def test_a_plain_pod_with_a_finished_gangs_id_revives_nothing(cluster):
    await cluster.add_nodes(1, cpu=2)
    await cluster.start_scheduler(gang_gather_seconds=60)
    members = workers("mpi", 2)
    await run(cluster, *members)
    await cluster.finish(*members)

    await run(cluster, pod("report", app="mpi"))
    await run(cluster, pod("neighbour"))

    assert not placeholders_ever(cluster)
