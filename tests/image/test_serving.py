"""The replicas, as the API server, Prometheus and a user reach them."""

import json
import shutil
from contextlib import asynccontextmanager

import aiohttp
import anyio
import pytest

from reconciler.kube import kinds
from reconciler.kube.errors import ApiError
from reconciler.sandbox.objects import name_of
from reconciler.sandbox.process import LOOPBACK, Process, free_port
from release.images import version_of
from release.tools import ROOT
from tests.image.installed import NAMESPACE, runnable
from tests.image.node import GPUS, POD_ADDRESSES
from tests.support.chart import NAME, command, user_of
from tests.support.manifests import TASK_GROUPS, pod


async def test_both_replicas_are_ready_and_the_standby_forwards_to_the_leader(cluster, release):
    leader = name_of(release.leader())
    for replica in release.replicas():
        assert cluster.condition(replica, "Ready")["status"] == "True"
        overview = await release.get(replica, "/ws/v1/reconciler/overview")
        assert overview["replica"].startswith(leader)
        assert overview["version"] == version_of(ROOT)


async def test_the_webhooks_stamp_and_refuse_through_their_service(cluster, release):
    assert user_of(await cluster.create(runnable(pod("plain", cpu="10m")))) == "admin"
    await cluster.until_running("plain")
    misspelt = {TASK_GROUPS: '[{"name": "all", "minMembers": 2}]'}
    with pytest.raises(ApiError, match="did you mean 'minMember'"):
        await cluster.create(pod("faulty", app="faulty", annotations=misspelt))


async def test_explain_reaches_the_leader_through_the_api_server(cluster, release):
    await cluster.create(pod("large", cpu="10m", gpus=GPUS + 1))
    await cluster.until(lambda: cluster.why_pending("large"))
    code, said = await command(cluster, "explain", f"{cluster.namespace}/large")
    assert (code, "nvidia.com/gpu" in said) == (0, True), said


async def test_prometheus_scrapes_both_endpoints_of_the_service(cluster, release, tmp_path):
    slices = await cluster.api.get(
        f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices",
        {"labelSelector": f"kubernetes.io/service-name={NAME}"},
    )
    targets = [
        f"{endpoint['addresses'][0]}:{each['ports'][0]['port']}"
        for each in slices["items"]
        for endpoint in each["endpoints"]
    ]
    job = {"job_name": NAME, "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    (tmp_path / "config").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"{LOOPBACK}:{free_port()}"
    flags = [
        f"--config.file={tmp_path / 'config'}",
        "--storage.tsdb.path=/var/lib/prometheus",
        f"--web.listen-address={address}",
    ]
    prometheus = Process("prometheus", [shutil.which("prometheus"), *flags], tmp_path / "log")

    async def has_one_leader_and_one_standby():
        url, query = f"http://{address}/api/v1/query", {"query": "reconciler_leader"}
        try:
            async with aiohttp.request("GET", url, params=query, raise_for_status=True) as reply:
                samples = (await reply.json())["data"]["result"]
        except aiohttp.ClientError:
            return False
        return sorted(sample["value"][1] for sample in samples) == ["0", "1"]

    try:
        await cluster.until(has_one_leader_and_one_standby)
    finally:
        prometheus.kill()


@asynccontextmanager
async def private_gke_firewall():
    """Port 9080 stays open, because the kubelet's probes come from here too."""
    rule = ["OUTPUT", "-d", POD_ADDRESSES, "-p", "tcp", "-m", "multiport"]
    rule += ["!", "--dports", "443,10250,9080", "-m", "tcp", "!", "--sport", "443", "-j", "DROP"]
    await anyio.run_process(["iptables", "-A", *rule])
    try:
        yield
    finally:
        await anyio.run_process(["iptables", "-D", *rule])


async def test_behind_a_private_gke_firewall_the_webhooks_answer_on_port_10250(cluster, release):
    async with private_gke_firewall():
        with pytest.raises(ApiError, match="failed calling webhook"):
            await cluster.api.create(kinds.PODS.path(cluster.namespace), pod("a"), dry_run=True)
        await release.deploy(webhookPort=10250)
        await release.until_serving()
