"""The commands' usual way to a scheduler in a cluster: the API server's proxy.

That proxy refuses loopback addresses, so the test runs again in a network namespace of its own.
"""

import os
import sys

import anyio
import pytest

from reconciler.kube.kinds import Kind
from reconciler.sandbox.binaries import FOLDER_VARIABLE, find_binaries
from reconciler.sandbox.process import dying_with_us
from tests.support.chart import NAME, render
from tests.support.commands import reconciler
from tests.support.manifests import manifest, pod
from tests.support.tenants import binding, with_a_certificate

ACCOUNTS = Kind("v1", "ServiceAccount", "serviceaccounts")
RBAC = "rbac.authorization.k8s.io"
POD_IP, POD_NAME = "192.0.2.7", "leader"
IS_INSIDE = "GANG_RECONCILER_OWN_NETWORK" in os.environ
OWN_NETWORK = ["unshare", "--user", "--map-root-user", "--net", "--uts", "sh", "-ec"]
SET_UP = f"hostname {POD_NAME}; ip link set lo up; ip address add {POD_IP}/32 dev lo"


async def in_its_own_network(tmp_path):
    tried = await anyio.run_process(["env", *OWN_NETWORK, SET_UP], check=False)
    if tried.returncode:
        pytest.skip(f"No network namespace can be made here: {tried.stderr.decode()}")
    again = [sys.executable, "-m", "pytest", __file__, "-q", f"--basetemp={tmp_path / 'inside'}"]
    variables = {"GANG_RECONCILER_OWN_NETWORK": "1", FOLDER_VARIABLE: str(await find_binaries())}
    done = await anyio.run_process(
        dying_with_us(["/usr/bin/env", *OWN_NETWORK, f'{SET_UP}; exec "$@"', "sh", *again]),
        env=os.environ | variables,
        check=False,
    )
    assert b"1 passed" in done.stdout, (done.stdout + done.stderr).decode()


async def through_the_proxy(cluster):
    home = cluster.scheduler_namespace
    replica = await cluster.start_scheduler(bind_address=POD_IP, require_token=True, wait=False)
    chart = await render(cluster.plane, namespace=home)
    labels = chart["Service", NAME]["spec"]["selector"]
    leader = pod(POD_NAME, namespace=home, labels=labels, node="node-0", schedulerName="none")
    port = {"name": "http", "containerPort": replica.settings["http_port"]}
    leader["spec"]["containers"][0]["ports"] = [port]
    await cluster.add_nodes(1)
    await cluster.create(pod("waiting", cpu=64), leader)
    await cluster.until_running(f"{home}/{POD_NAME}")
    status = {"podIP": POD_IP, "podIPs": [{"ip": POD_IP}]}
    await cluster.patch(f"{home}/{POD_NAME}", {"status": status}, subresource="status")
    for kind in ("Role", "ClusterRole"):
        bound = manifest(
            f"{RBAC}/v1",
            f"{kind}Binding",
            "viewers",
            namespace=home,
            roleRef={"apiGroup": RBAC, "kind": kind, "name": f"{NAME}-viewer"},
            subjects=[
                {"kind": "ServiceAccount", "name": "default", "namespace": cluster.namespace}
            ],
        )
        await cluster.create(chart[kind, f"{NAME}-viewer"], bound)
    path = ACCOUNTS.path(cluster.namespace, "default", "token")
    token = (await cluster.api.create(path, {"spec": {}}))["status"]["token"]
    viewer = cluster.plane.write_kubeconfig(cluster.directory / "viewer", token=token)
    await cluster.until(lambda: cluster.why_pending("waiting"))
    jobs = "jobs", "-n", cluster.namespace, "--scheduler-namespace", home

    ran = await reconciler(*jobs, "--token", token, kubeconfig=viewer)
    assert [(row["NAME"], row["STATE"]) for row in ran.rows] == [("waiting", "Waiting")]
    assert "Give one with --token" in (await reconciler(*jobs, kubeconfig=viewer)).err

    signing_in = [each for (_, name), each in chart.items() if name.endswith("-sign-in")]
    await cluster.create(chart["Service", NAME], *signing_in, binding("ana", "view", "user:ana"))
    ana = with_a_certificate(cluster, "ana", "vision")

    async def lists_her_jobs():
        ran = await reconciler("jobs", kubeconfig=ana)
        return ran.code == 0 and [row["NAME"] for row in ran.rows] == ["waiting"]

    await cluster.until(lists_her_jobs)  # once the Service has its endpoint

    await cluster.delete(f"{home}/{POD_NAME}", grace_seconds=0)
    assert replica.exit_code is None
    ran = await reconciler(*jobs, "--token", token, kubeconfig=viewer)
    assert "The API server cannot pass the question on" in ran.err


test_a_viewer_goes_through_the_pods_proxy_and_a_tenant_through_the_services = (
    through_the_proxy if IS_INSIDE else in_its_own_network
)
