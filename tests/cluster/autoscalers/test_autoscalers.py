"""Requests for nodes on the real API server, with the stand-in autoscaler."""

from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from reconciler.kube import kinds
from reconciler.kube.errors import Refused
from reconciler.sandbox.autoscaler import SandboxAutoscaler
from reconciler.sandbox.cloud import Cloud
from reconciler.sandbox.objects import annotations_of
from tests.support import devices, operator_crds
from tests.support.clouds import IN_ONE_ZONE, bought, group, training, with_volumes
from tests.support.commands import reconciler
from tests.support.manifests import config_map

STATUS = "cluster-autoscaler-status"


@pytest.fixture
async def install(plane):
    async with operator_crds.installer(plane) as install:
        yield install


@asynccontextmanager
async def autoscaling(cluster, *groups, answers=False):
    """The scheduler is to find it by the ConfigMap that cluster-autoscaler keeps."""
    autoscaler = SandboxAutoscaler(cluster.api, Cloud(groups), answers=answers)
    await cluster.api.create(kinds.CONFIG_MAPS.path("kube-system"), config_map(STATUS, {}))
    try:
        async with anyio.create_task_group() as tasks:
            await tasks.start(autoscaler.run)
            yield autoscaler
            tasks.cancel_scope.cancel()
    finally:
        with suppress(Refused):
            await cluster.api.delete(kinds.CONFIG_MAPS.path("kube-system", STATUS))


async def requests_in(cluster):
    paths = (kinds.PROVISIONING_REQUESTS.path(), kinds.POD_TEMPLATES.path())
    return [each for path in paths for each in (await cluster.api.get(path))["items"]]


async def test_pinned_placeholders_buy_a_zone_and_a_refusal_is_quoted(cluster):
    await cluster.add_nodes(1, cpu="100m", zone="b")
    async with autoscaling(cluster, group(zones=("a", "b"), most=4, boot_seconds=1)) as autoscaler:
        scheduler = await cluster.start_scheduler()
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        await cluster.create(training(annotations=IN_ONE_ZONE, affinity=apart))
        await cluster.until(lambda: len(cluster.running("train")) == 4)
        assert bought(autoscaler) == [("gpu", "b")] * 4
        assert not cluster.placeholders()
        assert annotations_of(cluster.pods("train")[0])["karpenter.sh/do-not-disrupt"] == "true"
        assert await scheduler.metric("reconciler_scale_up_nodes_used_total") == 4

        await cluster.create(training("next", 2, annotations=IN_ONE_ZONE))
        await cluster.until(
            lambda: any("no node group" in cluster.why_pending(p) for p in cluster.pods("next"))
        )


async def test_karpenter_is_found_by_its_api_and_its_events_are_quoted(install, cluster):
    await install(operator_crds.schemaless("karpenter.sh/v1", "NodePool"))
    cloud = Cloud([group(zones=("a", "b"), most=2, boot_seconds=1)], program="karpenter")
    autoscaler = SandboxAutoscaler(cluster.api, cloud)
    await cluster.add_nodes(1, cpu="100m", zone="a")
    async with anyio.create_task_group() as tasks:
        await tasks.start(autoscaler.run)
        await cluster.start_scheduler()
        await cluster.create(*with_volumes("topology.gke.io/zone", "b", None, None))
        await cluster.until(lambda: "no node group" in (cluster.why_pending("train-1") or ""))
        assert bought(autoscaler) == [("gpu", "b")] * 2
        tasks.cancel_scope.cancel()


async def test_placeholders_get_copies_of_their_members_device_claims(cluster):
    async def has(*counts):
        paths = (
            k.path(cluster.scheduler_namespace)
            for k in (kinds.CLAIM_TEMPLATES, kinds.RESOURCE_CLAIMS)
        )
        return counts == tuple([len((await cluster.api.get(each))["items"]) for each in paths])

    if not cluster.plane.has_devices:
        pytest.skip("This version of Kubernetes has no device claims")
    await cluster.add_nodes(1, zone="a", annotations=devices.published(devices.gpus(1)))
    await cluster.create(devices.device_class(), devices.claim_template("one"))
    await cluster.start_scheduler(autoscaler="cluster-autoscaler")
    claims = devices.from_templates("one")
    job = training(members=2, gpus=0, annotations=IN_ONE_ZONE, resourceClaims=claims)
    await cluster.create(job)
    await cluster.until(lambda: has(1, 2))
    await cluster.delete(job)
    await cluster.until(lambda: has(0, 0))


async def test_a_provisioning_request_buys_all_or_nothing(install, cluster):
    await install(operator_crds.PROVISIONING_REQUEST)
    async with autoscaling(cluster, group(most=4, boot_seconds=1), answers=True) as autoscaler:
        scheduler = await cluster.start_scheduler()
        await cluster.create(training("large", 6))
        await cluster.until(
            lambda: any("no node group" in cluster.why_pending(p) for p in cluster.pods("large"))
        )
        assert not bought(autoscaler)

        await cluster.create(training())
        await cluster.until(lambda: len(cluster.running("train")) == 4)
        assert len(bought(autoscaler)) == 4
        assert len(await requests_in(cluster)) == 2  # the large gang's, and its template

    await scheduler.terminate()
    home, kubeconfig = cluster.scheduler_namespace, cluster.plane.kubeconfig
    assert (await reconciler("cleanup", "-n", home, kubeconfig=kubeconfig)).code == 0
    assert not await requests_in(cluster)
