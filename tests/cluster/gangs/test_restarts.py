"""A new leader takes a gang over as it stands, from its predecessor or from YuniKorn."""

import time

from reconciler.kube.kinds import NODES
from reconciler.sandbox.objects import annotations_of, name_of, uid_of
from tests.cluster.gangs.helpers import (
    attempt_on,
    bound_before,
    catch_up,
    driver,
    executors,
    nodes_of,
    placeholders_ever,
    run,
    uids,
    until_event,
    until_failed,
    until_held,
    until_reported,
    workers,
)
from tests.support.manifests import POLICY, TASK_GROUP_NAME, TASK_GROUPS, gang_job, pod
from tests.support.proxy import fault_proxy

TIMED_OUT = "ResourceReservationTimeout"


def left_by_yunikorn(originator, group, nodes):
    """One placeholder on each node, or pending for None, as YuniKorn writes them."""
    app = originator["metadata"]["labels"]["yunikorn.apache.org/app-id"]
    copied = {k: v for k, v in annotations_of(originator).items() if k in (TASK_GROUPS, POLICY)}
    marks = {"internal.yunikorn.apache.org/placeholder": "true", TASK_GROUP_NAME: group}
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name_of(originator), "controller": False}
    placeholders = [
        pod(f"tg-{app}-{group}-{n}", app=app, queue="", node=node, annotations=copied | marks)
        for n, node in enumerate(nodes)
    ]
    for each in placeholders:
        each["metadata"]["ownerReferences"] = [owner | {"uid": uid_of(originator)}]
        each["spec"]["terminationGracePeriodSeconds"] = 0
    return placeholders


async def test_after_a_kill_the_same_placeholders_keep_later_members_ahead_of_older_pods(cluster):
    await cluster.add_nodes(4, cpu=1)
    scheduler = await cluster.start_scheduler(lease_seconds=3)
    job = await cluster.create(gang_job("training", members=4, parallelism=1))
    held = await until_held(cluster, 3)
    places = nodes_of(cluster, held)
    await cluster.until(lambda: cluster.running("training"))
    await cluster.create(pod("older"))

    scheduler.kill()
    await cluster.start_scheduler(lease_seconds=3)
    await catch_up(cluster)
    assert uids(cluster.placeholders()) == uids(held)

    await cluster.patch(job, {"spec": {"parallelism": 4}})
    await cluster.until(lambda: len(cluster.running("training")) == 4)
    assert set(places) < set(nodes_of(cluster, cluster.running("training")))
    assert cluster.node_of("older") is None
    assert cluster.placeholders() == []
    assert placeholders_ever(cluster) == uids(held)


async def test_after_a_kill_timeouts_end_when_they_would_have(cluster):
    """Three gangs: one that holds placeholders, one that lacks a node, one sent in the outage."""
    timeout = 8
    await cluster.add_nodes(1, cpu=5)
    scheduler = await cluster.start_scheduler(lease_seconds=3)
    await cluster.create(
        gang_job("holding", members=3, parallelism=1, timeout=timeout, style="Hard")
    )
    held = await until_held(cluster, 2)
    (holder,) = await cluster.until(lambda: cluster.running("holding"))
    # It does not fit in the slots that the first frees at its timeout either.
    lacking = await cluster.create(*workers("lacking", 5, timeout=timeout, style="Hard"))
    await cluster.until(lambda: attempt_on(cluster.pod(lacking[0])).get("clock"))
    scheduler.kill()
    clocks = [attempt_on(cluster.pod(each))["clock"] for each in (holder, lacking[0])]

    unseen = await cluster.create(*workers("unseen", 6, timeout=timeout // 2, style="Hard"))
    await cluster.until(lambda: time.time() > max(clocks) + timeout / 2)
    restarted = time.time()
    await cluster.start_scheduler(lease_seconds=3)
    await until_failed(cluster, TIMED_OUT, *lacking, *unseen)
    await until_held(cluster, 0)

    fresh = attempt_on(cluster.pod(unseen[0]))
    assert fresh["ended"] - timeout // 2 >= fresh["clock"] > restarted
    for each, clock in zip((holder, lacking[0]), clocks, strict=True):
        record = attempt_on(cluster.pod(each))
        assert record["clock"] == clock
        # Had its clock started again, it would have outlasted the one with half the time.
        assert clock + timeout <= record["ended"] <= fresh["ended"]
    assert placeholders_ever(cluster) == uids(held)


async def test_half_bound_placeholders_are_finished_before_any_member_binds(cluster):
    await cluster.add_nodes(6, cpu=1)
    async with fault_proxy(cluster.plane) as proxy:
        scheduler = await cluster.start_scheduler(port=proxy.port, lease_seconds=3)
        stalled = proxy.on("POST", "/tg-.*/binding", skip=3, times=None).hold()
        spark = await cluster.create(driver("spark", 5))
        await stalled.reached(2)
        await cluster.until(lambda: len(cluster.placeholders(bound=True)) == 3)
        scheduler.kill()
        stalled.discard()
    taken = nodes_of(cluster, cluster.placeholders(bound=True))
    await cluster.delete(*[node for node in cluster.all(NODES) if name_of(node) not in taken][:2])

    await cluster.start_scheduler(lease_seconds=3)
    await until_reported(cluster, "Unschedulable", *cluster.placeholders(bound=False))
    await cluster.add_nodes(2, cpu=1)
    await cluster.until_running(spark)

    assert bound_before(cluster, await until_held(cluster, 5), [spark])
    await run(cluster, *executors("spark", 5))
    assert len(placeholders_ever(cluster)) == 5


async def test_a_swap_cut_short_keeps_the_room_of_the_deleted_placeholder(cluster):
    await cluster.add_nodes(2, cpu=1)
    async with fault_proxy(cluster.plane) as proxy:
        scheduler = await cluster.start_scheduler(port=proxy.port, lease_seconds=3)
        await cluster.create(pod("older", nodeSelector={"open": "yes"}))
        await run(cluster, driver("spark", 1))
        (place,) = nodes_of(cluster, await until_held(cluster, 1))
        await cluster.patch(cluster.node(place), {"metadata": {"labels": {"open": "yes"}}})
        stalled = proxy.on("POST", "exec-0/binding").hold()
        member = await cluster.create(*executors("spark", 1))
        await stalled.reached()
        scheduler.kill()
        stalled.discard()
    await until_held(cluster, 0)

    await cluster.start_scheduler(lease_seconds=3)

    await cluster.until_running(member)
    assert (cluster.node_of(member), cluster.node_of("older")) == (place, None)


async def test_a_gang_that_yunikorn_was_still_reserving_is_finished_first(cluster):
    nodes = await cluster.add_nodes(3, cpu=1)
    await cluster.create(pod("older"))
    members = await cluster.create(*workers("mpi", 5))
    theirs = await cluster.create(*left_by_yunikorn(members[0], "workers", [*nodes, None, None]))

    await cluster.start_scheduler()
    await until_reported(cluster, "Unschedulable", "older")
    await cluster.until(lambda: all(map(cluster.why_pending, members)))
    assert cluster.bound("mpi") == list(map(cluster.pod, theirs[:3]))
    await cluster.add_nodes(2, cpu=1)

    await cluster.until_running(*members)
    assert not any(map(cluster.exists, theirs))
    assert cluster.node_of("older") is None
    assert not placeholders_ever(cluster)


async def test_yunikorns_pending_placeholders_are_bound_as_they_are(cluster):
    nodes = await cluster.add_nodes(4, cpu=1)
    spark = await cluster.create(driver("spark", 3))
    await cluster.create(*left_by_yunikorn(spark, "driver", nodes[:1]))
    theirs = await cluster.create(*left_by_yunikorn(spark, "executors", [nodes[1], None, None]))

    await cluster.start_scheduler()
    await cluster.until_running(spark)

    assert cluster.node_of(spark) == nodes[0]
    assert bound_before(cluster, theirs, [spark])
    assert uids(map(cluster.pod, theirs)) == uids(theirs)
    await run(cluster, *executors("spark", 3))
    assert not placeholders_ever(cluster)


async def test_a_gang_that_yunikorn_started_owes_only_the_slots_that_it_still_holds(cluster):
    nodes = await cluster.add_nodes(4, cpu=1)
    await cluster.create(pod("older", nodeSelector={"kubernetes.io/hostname": nodes[3]}))
    spark = await cluster.create(driver("spark", 5, node=nodes[0]))
    await cluster.create(*executors("spark", 1, prefix="early", node=nodes[1]))
    theirs = await cluster.create(*left_by_yunikorn(spark, "executors", nodes[2:]))

    await cluster.start_scheduler()
    await until_reported(cluster, "Unschedulable", "older")
    assert uids(map(cluster.pod, theirs)) == uids(theirs)

    arriving = executors("spark", 2)
    await run(cluster, *arriving)
    assert nodes_of(cluster, arriving) == nodes[2:]
    assert not any(map(cluster.exists, theirs))
    assert not placeholders_ever(cluster)


async def test_of_two_gangs_that_yunikorn_left_deadlocked_the_younger_gives_way(cluster):
    nodes = await cluster.add_nodes(4, cpu=1)
    gangs = {}
    for app, half in (("older", nodes[:2]), ("younger", nodes[2:])):
        gangs[app] = await cluster.create(*workers(app, 3, style="Hard"))
        await cluster.create(*left_by_yunikorn(gangs[app][0], "workers", [*half, None]))

    await cluster.start_scheduler()

    await cluster.until_running(*gangs["older"])
    assert "older" in (await until_event(cluster, "GangYielded", "younger-0"))["note"]
    await cluster.finish(*gangs["older"])
    await cluster.until_running(*gangs["younger"])
