"""Placeholders pass whatever their members pass, and other controllers leave them alone."""

from collections import Counter

import pytest

from reconciler.kube.errors import Refused
from reconciler.kube.kinds import PODS
from reconciler.sandbox.objects import labels_of
from tests.cluster.gangs.helpers import (
    catch_up,
    driver,
    executors,
    placeholders_ever,
    requests_of,
    run,
    uids,
    until_event,
    until_held,
    until_reported,
    workers,
)
from tests.support.manifests import (
    ZONE,
    container,
    gang,
    manifest,
    pod,
    pod_template,
    priority_class,
    resource_quota,
    task_group,
)


async def set_quota(cluster, hard):
    quota = await cluster.create(resource_quota("team", hard))

    async def is_counted():
        return (await cluster.get(quota))["status"].get("used")

    await cluster.until(is_counted)
    return quota


async def until_refused(cluster, offender):
    """Admission learns of a new policy from a cache of its own."""

    async def is_refused():
        path = PODS.path(offender["metadata"].get("namespace", cluster.namespace))
        try:
            await cluster.api.create(f"{path}?dryRun=All", offender)
        except Refused:
            return True
        return False

    await cluster.until(is_refused)


@pytest.mark.parametrize(
    "hard",
    [{"requests.cpu": 5}, {"requests.cpu": 6}, {"pods": 5}, {"requests.nvidia.com/gpu": 4}],
    ids=["5 CPU", "6 CPU", "5 pods", "4 GPUs"],
)
async def test_a_gang_whose_real_pods_fit_the_resource_quota_runs(cluster, hard):
    await set_quota(cluster, hard)
    await cluster.add_nodes(1, cpu=5, gpus=4)
    await cluster.start_scheduler()
    await run(cluster, driver("spark", 4, style="Hard", declared={"gpus": 1}))
    event = await until_event(cluster, "HoldingWithoutPlaceholders", "spark-driver")
    assert "ResourceQuota team" in event["note"]

    rival = await cluster.create(pod("rival", namespace=cluster.scheduler_namespace))
    await until_reported(cluster, "Unschedulable", rival)
    await run(cluster, *executors("spark", 4, gpus=1))

    assert not placeholders_ever(cluster)


async def test_a_gang_over_its_resource_quota_holds_nothing_until_the_quota_is_raised(cluster):
    quota = await set_quota(cluster, {"requests.cpu": 4})
    await cluster.add_nodes(1, cpu=5)
    await cluster.start_scheduler()
    await cluster.create(driver("spark", 4, style="Hard"))

    event = await until_event(cluster, "OverResourceQuota", "spark-driver")
    assert "ResourceQuota team" in event["note"]
    assert "requests.cpu needs 4 more, with 1 of 4 in use" in event["note"]
    rival = pod("whole-node", cpu=5, namespace=cluster.scheduler_namespace)
    await run(cluster, rival)
    assert not placeholders_ever(cluster)

    await cluster.finish(rival)
    await cluster.patch(quota, {"spec": {"hard": {"requests.cpu": "9"}}})
    await cluster.until_running("spark-driver")


async def test_two_gangs_do_not_both_start_on_a_quota_that_has_room_for_one(cluster):
    await set_quota(cluster, {"requests.cpu": 6})
    await cluster.add_nodes(2)
    await cluster.create(driver("first", 4), driver("second", 4))
    await cluster.start_scheduler()

    await cluster.until_running("first-driver")
    await until_reported(cluster, "OverResourceQuota", "second-driver")
    arriving = executors("first", 4)
    await run(cluster, *arriving)

    await cluster.finish(*arriving)
    await cluster.until_running("second-driver")


async def test_placeholders_give_way_to_a_quota_that_comes_later_and_the_holds_survive(cluster):
    await cluster.add_nodes(1, cpu=5)
    scheduler = await cluster.start_scheduler()
    await run(cluster, driver("spark", 4))
    await until_held(cluster, 4)
    rival = await cluster.create(pod("rival", namespace=cluster.scheduler_namespace))

    await cluster.create(resource_quota("team", {"requests.cpu": 5}))
    await until_held(cluster, 0)
    await scheduler.terminate()
    await cluster.start_scheduler()
    await catch_up(cluster)

    assert cluster.node_of(rival) is None
    await run(cluster, *executors("spark", 4))
    assert len(placeholders_ever(cluster)) == 4


async def test_placeholders_set_limits_so_that_a_limit_range_accepts_them(cluster):
    limits = [{"type": "Container", "default": {"cpu": "500m", "memory": "256Mi"}}]
    await cluster.create(manifest("v1", "LimitRange", "defaults", spec={"limits": limits}))
    await until_refused(cluster, pod("no-limit", cpu=2))
    await cluster.add_nodes(1, gpus=3, resources={"hugepages-2Mi": "1Gi"})
    await cluster.start_scheduler()
    size = {"cpu": 2, "gpus": 1, "resources": {"hugepages-2Mi": "64Mi"}}
    main = container(**size)
    main["resources"]["limits"] = main["resources"]["requests"]
    first, *others = workers("training", 3, containers=[main], **size)

    await run(cluster, first)
    for each in await until_held(cluster, 2):
        resources = each["spec"]["containers"][0]["resources"]
        assert resources["limits"] == resources["requests"] == requests_of(cluster.pod(first))
    await run(cluster, *others)
    assert len(placeholders_ever(cluster)) == 2


async def test_placeholders_that_a_limit_range_enlarges_are_not_made_again(cluster):
    limits = [{"type": "Container", "default": {"cpu": "1", "memory": "1Gi"}}]
    await cluster.create(manifest("v1", "LimitRange", "defaults", spec={"limits": limits}))
    await until_refused(cluster, pod("no-limit", cpu=2))
    await cluster.add_nodes(1)
    await cluster.start_scheduler()

    await run(cluster, driver("spark", 2))
    assert [requests_of(each)["memory"] for each in await until_held(cluster, 2)] == ["1Gi"] * 2
    await run(cluster, *executors("spark", 2))

    assert len(placeholders_ever(cluster)) == 2


@pytest.mark.parametrize("ids", [{}, {"runAsUser": 1234, "runAsGroup": 2345, "fsGroup": 3456}])
async def test_placeholders_pass_pod_security_restricted(cluster, ids):
    enforced = {"pod-security.kubernetes.io/enforce": "restricted"}
    locked = await cluster.add_namespace(f"{cluster.namespace}-locked", labels=enforced)
    await until_refused(cluster, pod("bare", namespace=locked))
    await cluster.add_nodes(1)
    names = "placeholder_run_as_user", "placeholder_run_as_group", "placeholder_fs_group"
    await cluster.start_scheduler(**dict(zip(names, ids.values(), strict=False)))
    context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    careful = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    main = container(cpu=1, securityContext=careful)
    first, *others = workers("mpi", 3, namespace=locked, securityContext=context, containers=[main])

    await run(cluster, first)

    for each in await until_held(cluster, 2):
        assert each["spec"]["securityContext"] == context | ids
    await run(cluster, *others)


async def test_room_is_held_without_placeholders_where_admission_refuses_them(cluster):
    limits = [{"type": "Container", "max": {"cpu": "1"}}]
    await cluster.create(manifest("v1", "LimitRange", "small", spec={"limits": limits}))
    await until_refused(cluster, pod("big", cpu=2))
    await cluster.add_nodes(1, cpu=5)
    await cluster.start_scheduler()

    await run(cluster, driver("spark", 2, style="Hard", declared={"cpu": 2}))
    event = await until_event(cluster, "PlaceholderCreateFailed", "spark-driver")
    assert "maximum cpu usage per Container is 1" in event["note"]

    await cluster.create(pod("rival"))
    await until_reported(cluster, "Unschedulable", "rival")
    halves = [container("main", cpu=1), container("sidecar", cpu=1)]
    await run(cluster, *executors("spark", 2, containers=halves))


async def test_placeholders_carry_the_priority_pull_secret_and_spread_of_their_members(cluster):
    await cluster.create(priority_class("urgent", 1000))
    await cluster.add_nodes(4, zone="east")
    await cluster.add_nodes(1, cpu=2, zone="west")
    await cluster.start_scheduler()
    role = {"role": "executor"}
    spread = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": role},
    }
    placed = {"labels": role, "topologySpreadConstraints": [spread]}
    ranked = {"priorityClassName": "urgent", "imagePullSecrets": [{"name": "registry"}]}

    def zones(pods):
        return Counter(labels_of(cluster.node(cluster.node_of(each)))[ZONE] for each in pods)

    await run(cluster, driver("spark", 4, declared=placed, nodeSelector={ZONE: "east"}, **ranked))
    held = await until_held(cluster, 4)
    assert zones(held) == {"east": 2, "west": 2}
    expected = ranked | {"priority": 1000, "topologySpreadConstraints": [spread]}
    for each in held:
        assert {field: each["spec"].get(field) for field in expected} == expected

    arriving = executors("spark", 4, **placed, **ranked)
    await run(cluster, *arriving)
    assert zones(arriving) == {"east": 2, "west": 2}
    assert len(placeholders_ever(cluster)) == 4


async def test_a_replica_set_does_not_adopt_a_placeholder_of_its_group(cluster):
    await cluster.add_nodes(1)
    await cluster.start_scheduler()
    labels = {"role": "server"}
    annotations = gang(task_group("servers", 3, labels=labels))
    template = pod_template(
        app="Serving_V2", labels=labels, annotations=annotations, restartPolicy="Always"
    )
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    servers = await cluster.create(manifest("apps/v1", "ReplicaSet", "servers", spec=spec))
    held = await until_held(cluster, 2)
    first = await cluster.until(cluster.running)

    # Only after a sync that has seen the placeholders does the count reach 2.
    await cluster.patch(servers, {"spec": {"replicas": 2}})
    await cluster.until(lambda: len(cluster.running()) == 2)

    assert uids(first) < uids(cluster.running())
    (left,) = await until_held(cluster, 1)
    assert uids([left]) < uids(held)
    assert "ownerReferences" not in left["metadata"]
    assert "role" not in labels_of(left)
