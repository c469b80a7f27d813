import random

import pytest

from tests.support.forked import ForkedReplica
from tests.support.proxy import fault_proxy


@pytest.fixture
def cluster(cluster):
    cluster.replica_class = ForkedReplica
    return cluster


@pytest.fixture
async def proxy(plane):
    async with fault_proxy(plane) as running:
        yield running


@pytest.fixture
def chance(request):
    """The same for the same test and --fault-seed."""
    return random.Random(f"{request.node.name} {request.config.getoption('fault_seed')}")
