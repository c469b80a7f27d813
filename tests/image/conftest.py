import os
from functools import partial

import anyio
import pytest

from reconciler.kube import kinds
from reconciler.kube.connection import connect
from reconciler.sandbox.objects import name_of
from tests.image.installed import NAMESPACE, PATIENCE, Installed
from tests.image.node import real_node
from tests.support.cluster import Cluster
from tests.support.history import Recorder

INSIDE = os.environ.get("GANG_RECONCILER_IMAGE_TEST") == "inside"
collect_ignore_glob = [] if INSIDE else ["*"]


@pytest.fixture(scope="session")
async def plane(tmp_path_factory):
    if not INSIDE:
        pytest.exit("These tests would start a kubelet on this machine. Run `make test-image`.")
    async with real_node(tmp_path_factory.mktemp("node")) as running:
        yield running


@pytest.fixture
async def cluster(plane, tmp_path):
    """A namespace for the test. The release is as the last test left it."""
    async with (
        connect(plane.kubeconfig) as connection,
        connection.client() as api,
        anyio.create_task_group() as watches,
    ):
        recorder = Recorder(api)
        await recorder.start(watches)
        cluster = Cluster(plane, api, recorder, None, tmp_path)
        cluster.scheduler_namespace = NAMESPACE
        cluster.until = partial(cluster.until, timeout=PATIENCE)
        await cluster.add_namespace(cluster.namespace)
        yield cluster
        faults = cluster.violations() + Installed(cluster).faults() + _refused(cluster)
        description = cluster.describe()
        await cluster.kubectl("delete", "jobs,pods", "--all")
        await cluster.until(lambda: not cluster.placeholders())
        watches.cancel_scope.cancel()
    if faults:
        pytest.fail("\n".join([*faults, description]), pytrace=False)


@pytest.fixture
async def release(cluster):
    """This checkout's chart and image."""
    installed = Installed(cluster)
    await installed.deploy()
    await installed.until_serving()
    return installed


def _refused(cluster):
    return [
        f"The kubelet refused {name_of(pod)}: {pod['status']['message']}"
        for kind, _, pod in cluster.history
        if kind == kinds.PODS.name and pod["status"].get("reason", "").startswith("OutOf")
    ]
