"""The clock, Hard and Soft outcomes, and the end of placeholders that nobody claims."""

import pytest

from reconciler.sandbox.objects import uid_of
from tests.cluster.gangs.helpers import (
    attempt_on,
    catch_up,
    driver,
    executors,
    limit_queues,
    placeholders_ever,
    run,
    until_event,
    until_failed,
    until_held,
    until_reported,
    workers,
)
from tests.support.manifests import config_map, gang_job, pod

TIMED_OUT = "ResourceReservationTimeout"


async def test_a_hard_timeout_fails_the_pods_and_new_ones_start_afresh(cluster):
    await cluster.add_nodes(1, cpu=3)
    await cluster.start_scheduler(gang_gather_seconds=60, gang_backoff_seconds=0.1)
    first = workers("ray", 4, style="Hard", timeout=2)
    await cluster.create(*first)

    message = await until_failed(cluster, TIMED_OUT, *first)
    assert message.startswith("Scheduling has timed out due to insufficient resources")
    assert (await until_event(cluster, "ApplicationFailed", first[3]))["type"] == "Warning"

    second = workers("ray", 4, range(4, 8), style="Hard", timeout=600)
    await cluster.create(*second)
    await until_reported(cluster, "Unschedulable", *second)
    await cluster.add_nodes(1, cpu=4)
    await cluster.until_running(*second)
    await until_failed(cluster, TIMED_OUT, *first)


async def test_a_hard_timeout_takes_the_placeholders_with_it(cluster):
    await cluster.add_nodes(1, cpu=2)
    await cluster.start_scheduler()
    await cluster.create(driver("spark", 3, style="hard", timeout=2))

    await until_failed(cluster, TIMED_OUT, "spark-driver")

    await until_held(cluster, 0)
    await run(cluster, pod("whole-node", cpu=2))


async def test_after_a_soft_timeout_pods_are_scheduled_singly_with_a_warning(cluster):
    await cluster.add_nodes(1, cpu=2)
    await cluster.start_scheduler()
    await cluster.create(driver("spark", 3, timeout=2))

    event = await until_event(cluster, "GangSchedulingFailed", "spark-driver")
    assert event["type"] == "Warning"
    await cluster.until_running("spark-driver")
    await until_held(cluster, 0)
    made = placeholders_ever(cluster)

    first, second = executors("spark", 2)
    await run(cluster, first)
    await cluster.create(second)
    await until_reported(cluster, "Unschedulable", second)
    assert placeholders_ever(cluster) == made


async def test_leftover_placeholders_end_at_the_timeout_and_the_gang_carries_on(cluster):
    await cluster.add_nodes(1)
    scheduler = await cluster.start_scheduler()
    await run(cluster, driver("spark", 3, style="Hard", timeout=5))

    event = await until_event(cluster, "PlaceholderTimeOut", "spark-driver")
    assert "3 slot(s)" in event["note"]
    await until_held(cluster, 0)
    await scheduler.terminate()
    await cluster.start_scheduler()

    await run(cluster, *executors("spark", 1))
    assert cluster.phase_of("spark-driver") == "Running"
    assert len(placeholders_ever(cluster)) == 3


@pytest.mark.parametrize("behind", ["nodes", "quota"])
async def test_waiting_in_line_does_not_use_the_clock_up(cluster, behind):
    await limit_queues(cluster, batch=2 if behind == "quota" else 8)
    await cluster.add_nodes(1, cpu=2 if behind == "nodes" else 8)
    await cluster.add_nodes(1, cpu="500m", labels={"size": "small"})
    on_small_node = {"cpu": "300m", "nodeSelector": {"size": "small"}, "queue": "root.other"}
    await cluster.start_scheduler(gang_gather_seconds=60)
    await run(cluster, pod("ahead", cpu=2, queue="root.batch"))
    members = workers("patient", 2, style="Hard", timeout=1, queue="root.batch")
    await cluster.create(*members)

    # The timeout of a later gang, of which one member fits, shows that the time has passed.
    await cluster.create(*workers("witness", 2, style="Hard", timeout=2, **on_small_node))
    await until_failed(cluster, TIMED_OUT, "witness-0")
    await cluster.finish("ahead")

    await cluster.until_running(*members)


async def test_a_job_that_keeps_timing_out_backs_off_longer_each_time(cluster):
    await cluster.add_nodes(1, cpu=1)
    await cluster.start_scheduler(gang_backoff_seconds=0.5)
    records = []
    for attempt in range(3):
        members = workers("ray", 2, [2 * attempt, 2 * attempt + 1], style="Hard", timeout=2)
        await cluster.create(*members)
        await until_failed(cluster, TIMED_OUT, *members)
        records.append(attempt_on(cluster.pod(members[0])))
        if attempt:  # an operator may or may not clear the failed pods away
            await cluster.delete(*cluster.pods("ray"))

    first, second, third = records
    assert second["not_before"] == pytest.approx(first["ended"] + 0.5, abs=0.01)
    assert third["not_before"] == pytest.approx(second["ended"] + 1, abs=0.01)
    assert second["clock"] >= second["not_before"] - 0.001
    assert third["clock"] >= third["not_before"] - 0.001


async def test_pods_that_are_backing_off_say_so_and_hold_nothing(cluster):
    await cluster.add_nodes(1, cpu=1)
    await cluster.start_scheduler(gang_backoff_seconds=300)
    await cluster.create(gang_job("ray", members=2, style="Hard", timeout=2))
    await cluster.until(lambda: len(cluster.pods("ray", phase="Failed")) == 2)

    again = await cluster.create(*workers("ray", 2, [0], style="Hard"))
    assert "1 in a row timed out" in await until_reported(cluster, "WaitingForGang", again)
    await cluster.add_nodes(1, cpu=1)
    await catch_up(cluster)

    assert cluster.bound("ray") == []
    assert not placeholders_ever(cluster)


@pytest.mark.parametrize("end", ["deleted", "succeeded"])
async def test_placeholders_go_with_their_driver_and_return_the_quota(cluster, end):
    await limit_queues(cluster, batch=11)
    await cluster.add_nodes(2)
    await cluster.start_scheduler(placeholder_linger_seconds=0.5)
    owner = await cluster.create(config_map("long-lived", {}))
    spark = driver("spark", 10, timeout=900, queue="root.batch")
    spark["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "ConfigMap", "name": "long-lived", "uid": uid_of(owner)}
    ]
    await run(cluster, spark)
    await until_held(cluster, 10)

    await (cluster.delete(spark) if end == "deleted" else cluster.finish(spark))

    await until_held(cluster, 0)
    await run(cluster, pod("a", cpu=6, queue="root.batch"), pod("b", cpu=5, queue="root.batch"))
    assert len(placeholders_ever(cluster)) == 10


async def test_a_job_that_runs_one_pod_at_a_time_uses_its_slots_in_turn(cluster):
    await cluster.add_nodes(1, cpu=3)
    await cluster.start_scheduler()

    await cluster.create(gang_job("serial", members=3, parallelism=1, run_seconds=0))

    await cluster.until(lambda: len(cluster.pods("serial", phase="Succeeded")) == 3)
    assert cluster.placeholders() == []
    assert len(placeholders_ever(cluster)) == 2
