"""A faulty declaration is rejected with its cause, and never runs as if it were no gang."""

import json

from tests.cluster.gangs.helpers import (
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
from tests.support.manifests import (
    TASK_GROUP_NAME,
    TASK_GROUPS,
    gang,
    manifest,
    pod,
    pod_template,
    task_group,
)

REJECTED = "ApplicationRejected"
BROKEN = {TASK_GROUP_NAME: "workers", TASK_GROUPS: '[{"name": "workers",\n "minMember" 2}]'}
WHERE = "invalid JSON at line 2, column 14"


async def test_each_faulty_pod_is_told_its_fault_and_a_valid_gang_is_unaffected(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    valid = gang(task_group("workers", 2))
    faults = {
        WHERE: BROKEN,
        "[0].minResource: cpu is -1, and must not be negative": gang(task_group("w", 2, cpu=-1)),
        "minResource.memory overflows": gang(task_group("w", 2_000_000_000, memory="8Ei")),
        "adds up to 20001, and the limit is 20000": gang(task_group("w", 20_001)),
        f"did you mean {TASK_GROUPS}?": {TASK_GROUPS.removesuffix("s"): valid[TASK_GROUPS]},
    }
    bad = [pod(f"bad-{n}", app=f"bad-{n}", annotations=a) for n, a in enumerate(faults.values())]
    await cluster.create(*bad)

    await run(cluster, driver("spark", 2))
    for each, fault in zip(bad, faults, strict=True):
        assert fault in await until_failed(cluster, REJECTED, each)
        event = await until_event(cluster, "TaskGroupsError", each)
        assert (event["type"], event["reason"]) == ("Warning", "GangScheduling")
        assert fault in event["note"]
    assert len(placeholders_ever(cluster)) == 2


async def test_pods_that_rely_on_a_faulty_declaration_are_rejected_until_it_is_fixed(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    await cluster.create(pod("typo", app="spark", annotations=BROKEN))
    await until_failed(cluster, REJECTED, "typo")

    orphan = await cluster.create(*executors("spark", 1, prefix="orphan"))
    message = await until_failed(cluster, REJECTED, orphan)
    assert "pod typo of the same application" in message
    assert WHERE in message

    await run(cluster, driver("spark", 1))
    await run(cluster, *executors("spark", 1))


async def test_a_bad_latecomer_is_rejected_alone(cluster):
    await cluster.add_nodes(1, cpu=2)
    await cluster.start_scheduler(gang_gather_seconds=60)
    await run(cluster, *workers("running", 2))
    waiting = await cluster.create(*workers("waiting", 2))
    late = [pod(f"{app}-late", app=app, annotations=BROKEN) for app in ("running", "waiting")]

    await cluster.create(*late)
    await cluster.patch("running-0", {"metadata": {"annotations": BROKEN}})

    assert WHERE in await until_failed(cluster, REJECTED, *late)
    await cluster.add_nodes(1, cpu=2)
    await cluster.until_running(*waiting, "running-0", "running-1")


async def test_a_pod_that_would_be_made_again_stays_pending_until_it_is_corrected(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    labels = {"role": "server"}
    template = pod_template(app="web", labels=labels, annotations=BROKEN, restartPolicy="Always")
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    deployment = await cluster.create(manifest("apps/v1", "Deployment", "web", spec=spec))
    await cluster.until(lambda: len(cluster.pods("web")) == 2)

    assert WHERE in await until_reported(cluster, REJECTED, *cluster.pods("web"))
    await catch_up(cluster)
    assert [each["status"]["phase"] for each in cluster.pods("web")] == ["Pending"] * 2

    corrected = {"metadata": {"annotations": gang(task_group("workers", 2))}}
    await cluster.patch(deployment, {"spec": {"template": corrected}})
    await cluster.until(lambda: len(cluster.running("web")) == len(cluster.pods("web")) == 2)


async def test_the_migration_setting_only_warns(cluster):
    await cluster.add_nodes(1, cpu=2)
    await cluster.start_scheduler(invalid_gangs="warn", gang_gather_seconds=60)

    await run(cluster, pod("legacy", app="legacy", annotations=BROKEN))
    assert WHERE in (await until_event(cluster, "TaskGroupsError", "legacy"))["note"]

    # Valid groups still make a gang when only a policy parameter is at fault.
    members = workers("mpi", 2, timeout="10m")
    await cluster.create(*members)
    await until_reported(cluster, "Unschedulable", *members)
    assert "'10m'" in (await until_event(cluster, "TaskGroupsWarning", members[0]))["note"]


async def test_a_gang_that_asks_for_nothing_runs(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    nothing = {"zero": json.dumps([task_group("workers", 0)]), "empty": "[]", "null": "null"}

    await run(cluster, *(pod(n, app=n, annotations={TASK_GROUPS: t}) for n, t in nothing.items()))

    assert not placeholders_ever(cluster)


async def test_a_gang_larger_than_its_queue_is_refused_at_once(cluster):
    await limit_queues(cluster, batch=8)
    await cluster.add_nodes(2)
    await cluster.start_scheduler()

    await cluster.create(driver("spark", 9, queue="root.batch"))

    message = await until_failed(cluster, REJECTED, "spark-driver")
    assert "needs 10 of cpu, and the max of queue root.batch is 8" in message
    assert not placeholders_ever(cluster)


async def test_past_the_limit_on_unbound_placeholders_a_gang_is_warned_and_still_runs(cluster):
    await cluster.start_scheduler(max_unbound_placeholders=4)
    await cluster.create(driver("first", 3))
    await cluster.until(lambda: len(cluster.placeholders()) == 3)

    await cluster.create(driver("second", 3))
    event = await until_event(cluster, "PlaceholderLimitReached", "second-driver")
    assert "RECONCILER_MAX_UNBOUND_PLACEHOLDERS" in event["note"]
    assert len(placeholders_ever(cluster)) == 3

    await cluster.add_nodes(1)
    await cluster.until_running("first-driver", "second-driver")
    await until_held(cluster, 6)
