"""`reconciler run` says what is wrong and what to do, without a traceback."""

import json
import os
import socket
import sys

import anyio
import pytest

from tests.support.manifests import manifest, pod


async def refusal(kubeconfig, **settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        settings = {"http_port": probe.getsockname()[1], **settings}
    environment = {f"RECONCILER_{key.upper()}": str(value) for key, value in settings.items()}
    environment |= {"KUBECONFIG": str(kubeconfig), "PATH": os.environ["PATH"]}
    command = [sys.executable, "-m", "reconciler", "run"]
    done = await anyio.run_process(command, env=environment, check=False)
    assert done.returncode == 1
    (line,) = map(json.loads, done.stderr.splitlines())
    return line["cause"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("lease_seconds", "15s"), ("node_scoring", "tight"), ("node_selector", "a b")],
)
async def test_a_bad_setting_stops_the_start_with_its_name(tmp_path, name, value):
    assert f"RECONCILER_{name.upper()} is {value!r}" in await refusal(
        tmp_path / "none", **{name: value}
    )


async def test_without_credentials_it_says_where_it_looked(tmp_path):
    assert str(tmp_path / "none") in await refusal(tmp_path / "none")


async def test_without_a_cluster_it_says_what_it_tried(plane, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        cause = await refusal(plane.write_kubeconfig(tmp_path / "config", port=port))
    assert f"Cannot reach the API server at https://127.0.0.1:{port}" in cause


async def test_without_permissions_it_lists_them(cluster, tmp_path):
    await cluster.create(manifest("v1", "ServiceAccount", "powerless"))
    path = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts/powerless/token"
    token = (await cluster.api.create(path, {"spec": {}}))["status"]["token"]
    cause = await refusal(cluster.plane.write_kubeconfig(tmp_path / "config", token=token))
    assert "create pods/binding" in cause
    assert "update leases.coordination.k8s.io in namespace default" in cause


async def test_a_missing_home_namespace_is_named(plane):
    assert "Namespace nowhere" in await refusal(plane.kubeconfig, namespace="nowhere")


async def test_it_logs_json_and_exits_cleanly_on_sigterm(cluster):
    await cluster.add_nodes(1)
    scheduler = await cluster.start_scheduler(lease_secnds=3)
    await cluster.create(pod("p"))
    await cluster.until_running("p")
    assert await scheduler.terminate() == 0
    lines = {each["event"]: each for each in map(json.loads, scheduler.log().splitlines())}
    assert {"ready", "leading", "stopping"} <= lines.keys()
    assert lines["unknown environment variable"]["did_you_mean"] == "RECONCILER_LEASE_SECONDS"
