from contextlib import AsyncExitStack

import pytest

from reconciler.sandbox.control_plane import control_plane
from tests.support.cluster import empty_cluster
from tests.support.forked import ForkedReplica


@pytest.fixture(scope="session")
async def plane(tmp_path_factory):
    """A real control plane, one for each pytest-xdist worker."""
    async with AsyncExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            # Lightly loaded Go programs spend much of their CPU on collecting and on idle threads.
            patch.setenv("GOGC", "300")
            patch.setenv("GOMAXPROCS", "1")
            running = await stack.enter_async_context(
                control_plane(tmp_path_factory.mktemp("plane"))
            )
        yield running


@pytest.fixture
def needs_devices(plane):
    if not plane.has_devices:
        pytest.skip("this Kubernetes does not serve resource.k8s.io/v1")


@pytest.fixture
async def cluster(plane, tmp_path):
    """An empty cluster with stand-ins for kubelets and drivers. See tests/support/cluster.py."""
    async with empty_cluster(plane, tmp_path) as cluster:
        cluster.replica_class = ForkedReplica
        yield cluster
    if faults := cluster.faults() + cluster.violations()[:20]:
        pytest.fail("\n".join([*faults, cluster.describe()]), pytrace=False)
