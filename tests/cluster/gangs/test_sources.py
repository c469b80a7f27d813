"""Gangs from other sources than YuniKorn's annotations, on the real API server."""

from contextlib import suppress

import pytest

from reconciler.kube.errors import Refused
from reconciler.lifecycle.preflight import survey
from reconciler.settings import Settings
from tests.support import operators as op
from tests.support.manifests import container, job, manifest, pod, pods
from tests.support.operators import COSCHEDULING, GANG, VOLCANO

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@pytest.fixture
async def install(cluster):
    names = []

    async def is_served(definition):
        spec = definition["spec"]
        with suppress(Refused):
            served = await cluster.api.get(f"/apis/{spec['group']}/{spec['versions'][0]['name']}")
            return any(each["name"] == spec["names"]["plural"] for each in served["resources"])
        return False

    async def is_gone():
        return not any(
            each["metadata"]["name"] in names for each in (await cluster.api.get(CRDS))["items"]
        )

    async def add(*definitions):
        for each in definitions:
            names.append((await cluster.api.create(CRDS, each))["metadata"]["name"])
        for each in definitions:
            await cluster.until(lambda each=each: is_served(each))

    yield add
    for name in names:
        with suppress(Refused):
            await cluster.api.delete(f"{CRDS}/{name}")
    await cluster.until(is_gone)


async def until_phase(cluster, group, phase):
    async def reached():
        return (await cluster.get(group)).get("status", {}).get("phase") == phase

    await cluster.until(reached)


async def test_each_source_starts_whole_or_not_at_all_across_a_killed_leader(cluster, install):
    await install(
        op.crd(VOLCANO, "PodGroup", status=False),
        op.crd(COSCHEDULING, "PodGroup"),
        op.crd(op.JOBSET, "JobSet"),
        op.crd(op.LWS, "LeaderWorkerSet"),
        op.crd("kubeflow.org/v2beta1", "MPIJob"),
        op.crd("ray.io/v1", "RayCluster"),
    )
    await cluster.add_nodes(1, cpu=1)
    settings = {"lease_seconds": 3, "other_scheduler_names": "volcano"}
    first = await cluster.start_scheduler(**settings)
    volcano = await cluster.create(op.pod_group(VOLCANO, "vc", minMember=2))
    await until_phase(cluster, volcano, "Inqueue")
    await cluster.create(
        job("job", 2, annotations=GANG),
        *pods("vc", 2, schedulerName="volcano", **op.in_volcano("vc")),
        coscheduling := op.pod_group(COSCHEDULING, "co", minMember=2),
        *pods("co", 2, **op.in_coscheduling("co")),
        *pods("kueue", 2, **op.in_kueue("kueue", 2)),
        op.jobset("set", op.replicated_job("w", 2)),
        *(op.jobset_pod("set", "w", n) for n in (0, 1)),
        op.leader_worker_set("lws", 2),
        *(op.lws_pod("lws", n, 2) for n in (0, 1)),
        op.mpi_job("mpi", 1),
        op.mpi_pod("mpi", "worker", 0),
        op.ray_cluster("ray", 1),
        *op.ray_pods("ray", 1),
    )
    await cluster.until(
        lambda: sum("of 2 slots" in cluster.why_pending(p) for p in cluster.pods()) == 15
    )
    assert not cluster.bound()

    first.kill()
    await cluster.start_scheduler(**settings)
    assert not cluster.bound()
    await cluster.add_nodes(1, cpu=16)
    await cluster.until(lambda: len(cluster.running()) == 15)
    assert len(cluster.placeholders(bound=True)) == 1
    await cluster.create(launcher := op.mpi_pod("mpi", "launcher", 0))
    await cluster.until_running(launcher)
    await until_phase(cluster, volcano, "Running")
    await until_phase(cluster, coscheduling, "Running")


async def test_an_api_may_come_and_go_while_the_scheduler_runs(cluster, install):
    await cluster.add_nodes(1)
    scheduler = await cluster.start_scheduler()
    await cluster.create(*pods("g", 2, **op.in_coscheduling("g")))
    await cluster.until(lambda: "does not exist" in cluster.why_pending("g-0"))

    await install(definition := op.crd(COSCHEDULING, "PodGroup"))
    await cluster.create(op.pod_group(COSCHEDULING, "g", minMember=2))
    await cluster.until_running("g-0", "g-1")

    await cluster.delete(definition)
    await cluster.until(lambda: "no longer watching" in scheduler.log())
    await cluster.create(pod("later"))
    await cluster.until_running("later", "g-0", "g-1")


async def test_a_job_that_cannot_recover_is_evicted_and_starts_again_whole(cluster):
    await cluster.add_nodes(2, cpu=1)
    await cluster.start_scheduler()
    marks = GANG | {"gang-reconciler/recovery-timeout": "1s"}
    training = job("g", 2, backoff_limit=6, annotations=marks)
    disrupted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    training["spec"]["podFailurePolicy"] = {"rules": [disrupted]}
    await cluster.create(training)
    await cluster.until(lambda: len(cluster.running()) == 2)
    lost, survivor = cluster.running()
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
