"""Gangs from other sources than YuniKorn's annotations, on the real API server."""

from collections import Counter

import pytest

from reconciler.lifecycle.preflight import survey
from reconciler.sandbox.objects import labels_of, name_of
from reconciler.settings import Settings
from reconciler.simulation.store import merged
from tests.support import operator_crds as crds
from tests.support import operators as op
from tests.support.manifests import (
    container,
    job,
    manifest,
    pod,
    pod_template,
    pods,
    priority_class,
)
from tests.support.operator_pods import made_for
from tests.support.operators import COSCHEDULING, GANG, IMPATIENT, VOLCANO
from tests.support.proxy import fault_proxy

GANGS_OF_FOUR = {
    **op.EXAMPLES,
    "leader-worker-set": [merged(*op.EXAMPLES["leader-worker-set"], {"spec": {"replicas": 1}})],
    **{kind.lower(): [op.training_job(kind)] for kind in op.TRAINING_JOBS if kind != "PyTorchJob"},
    "koordinator": [job("g", 4, app=None, **op.in_koordinator("g", 4))],
    "older-labels": [job("g", 4, app=None, **op.in_older_coscheduling("g", 4))],
}


@pytest.fixture
async def install(plane):
    async with crds.installer(plane) as install:
        yield install


async def submit(cluster, namespace, *objects):
    """With all that their operators would make of them. Returns them as stored."""
    stored = []
    for obj in objects:
        stored.append(await cluster.create(merged(obj, {"metadata": {"namespace": namespace}})))
        made = made_for(stored[-1], objects)
        await submit(
            cluster, namespace, *(adopted(made) if obj["kind"] == "LeaderWorkerSet" else made)
        )
    return stored


def adopted(members):
    """No webhook is here to label a StatefulSet's pods, so they come first, and it adopts them."""
    by_owner = {}
    for each in members:
        by_owner.setdefault(each["metadata"].pop("ownerReferences")[0]["name"], []).append(each)
    yield from members
    for name, owned in by_owner.items():
        labels = dict(set.intersection(*(set(labels_of(each).items()) for each in owned)))
        spec = {
            "replicas": len(owned),
            "ordinals": {"start": int(name_of(owned[0]).rpartition("-")[2])},
            "selector": {"matchLabels": labels},
            "template": pod_template(labels=labels, restartPolicy="Always"),
            "updateStrategy": {"type": "OnDelete"},
        }
        yield manifest("apps/v1", "StatefulSet", name, spec=spec)


def by_namespace(members):
    return Counter(each["metadata"]["namespace"] for each in members)


async def until_phase(cluster, group, phase):
    async def reached():
        return (await cluster.get(group)).get("status", {}).get("phase") == phase

    await cluster.until(reached)


async def test_each_source_starts_whole_or_not_at_all_across_killed_leaders(install, cluster):
    await install(*crds.ALL)
    await cluster.add_nodes(1, cpu=3)
    first = await cluster.start_scheduler(lease_seconds=3)
    homes = {source: f"{cluster.namespace}-{source}" for source in GANGS_OF_FOUR}
    whole, stored = dict.fromkeys(homes.values(), 4), {}
    async with fault_proxy(cluster.plane) as proxy:
        for home in homes.values():
            proxy.on("POST", f"/{home}/pods/.*/binding$", skip=1, times=None).drop_request()
        second = await cluster.start_scheduler(lease_seconds=3, port=proxy.port, wait=False)
        for source, objects in GANGS_OF_FOUR.items():
            stored[source] = await submit(
                cluster, await cluster.add_namespace(homes[source]), *objects
            )
        await cluster.until(
            lambda: (
                by_namespace(p for p in cluster.pods() if "of 4 slots" in cluster.why_pending(p))
                == whole
            )
        )

        first.kill()
        await second.until_leader()
        await cluster.start_scheduler(lease_seconds=3, wait=False)
        await cluster.create(pod("bystander", cpu=0))
        await cluster.until_running("bystander")
        await cluster.delete("bystander", grace_seconds=0)
        assert not cluster.bound()

        await cluster.add_nodes(1, cpu=4 * len(whole) - 3, memory="128Gi")
        await cluster.until(lambda: by_namespace(cluster.bound()) == dict.fromkeys(whole, 1))
        second.kill()
    await cluster.create(priority_class("high", 100), pod("rival", priorityClassName="high"))

    await cluster.until(lambda: by_namespace(cluster.running()) == whole)
    assert not cluster.node_of("rival")
    await until_phase(cluster, stored["volcano"][0], "Running")
    await until_phase(cluster, stored["pod-group"][0], "Running")


async def test_operators_that_wait_for_the_scheduler_get_to_make_their_pods(install, cluster):
    await install(crds.VOLCANO_GROUP)
    await cluster.add_nodes(1, cpu=3)
    await cluster.start_scheduler(other_scheduler_names="volcano")
    group = await cluster.create(op.pod_group(VOLCANO, "g", minMember=3, minResources={"cpu": "3"}))
    await until_phase(cluster, group, "Inqueue")

    marks = op.in_volcano("g") | {"schedulerName": "volcano"}
    await cluster.create(*(op.mpi_pod("g", "worker", n, **marks) for n in (0, 1)))
    await cluster.until_running("g-worker-0", "g-worker-1")
    await cluster.create(pod("rival"), op.mpi_pod("g", "launcher", 0, **marks))

    await cluster.until_running("g-launcher-0")
    await until_phase(cluster, group, "Running")
    assert not cluster.node_of("rival")


async def test_an_api_may_come_and_go_while_the_scheduler_runs(install, cluster):
    await cluster.add_nodes(1)
    scheduler = await cluster.start_scheduler()
    await cluster.create(*pods("g", 2, **op.in_coscheduling("g")))
    await cluster.until(lambda: "does not exist" in cluster.why_pending("g-0"))

    await install(crds.COSCHEDULING_GROUP)
    await cluster.create(op.pod_group(COSCHEDULING, "g", minMember=2))
    await cluster.until_running("g-0", "g-1")

    await cluster.delete(crds.COSCHEDULING_GROUP)
    await cluster.until(lambda: "no longer watching" in scheduler.log())
    await cluster.create(pod("later"))
    await cluster.until_running("later", "g-0", "g-1")


async def test_a_job_that_cannot_recover_is_evicted_and_starts_again_whole(cluster):
    await cluster.add_nodes(2, cpu=1)
    await cluster.start_scheduler()
    training = job("g", 2, backoff_limit=6, annotations=GANG)
    disrupted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    training["spec"]["podFailurePolicy"] = {"rules": [disrupted]}
    await cluster.create(training)
    await cluster.until(lambda: len(cluster.running()) == 2)
    lost, survivor = cluster.running()
    await cluster.patch(survivor, IMPATIENT)
    await cluster.patch(cluster.node(cluster.node_of(lost)), {"spec": {"unschedulable": True}})
    await cluster.delete(lost)

    await cluster.until(lambda: cluster.events(survivor, action="GangRecoveryTimeout"))
    await cluster.until(lambda: not cluster.exists(survivor))
    assert not cluster.running()


async def test_preflight_names_a_rival_scheduler_and_marks_that_make_no_gang(cluster):
    labels = {"app": "volcano-scheduler"}
    containers = [container(image="docker.io/volcanosh/vc-scheduler:v1.15.1")]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    await cluster.create(
        manifest("apps/v1", "Deployment", "volcano-scheduler", spec=spec),
        pod("kai", schedulerName="volcano", annotations={"pod-group-name": "g"}),
    )
    found = await survey(cluster.api, Settings(other_scheduler_names="volcano"))
    assert [each.blocks for each in found if "serves the name volcano" in each.message] == [True]
    assert any("pod-group-name makes no gang" in each.message for each in found)
    assert not any("volcano" in each.message for each in await survey(cluster.api, Settings()))
