import pytest
from aiohttp.test_utils import TestClient, TestServer

from reconciler.settings import Settings
from reconciler.state.journal import Journal
from reconciler.state.replica import Replica
from reconciler.web.app import web_app
from reconciler.web.metrics import Metrics
from reconciler.web.site import Site


@pytest.fixture
def site(world):
    replica = Replica("leader", world.now, world.cache, world.board, ready=True)
    replica.lease_holder = lambda: replica.identity
    replica.accounts = world.engine.replica.accounts
    return Site(replica, Journal(replica, lambda: world.now), Settings(), clock=lambda: world.now)


@pytest.fixture
async def client(site):
    """The HTTP port of the world's scheduler."""
    metrics = Metrics(site)
    site.replica.observe = metrics.observe
    async with TestClient(TestServer(web_app(site, metrics, reviews=None))) as client:
        yield client


@pytest.fixture
def get(client):
    async def get(path, status=200, **options):
        reply = await client.get(f"/ws/v1{path}", **options)
        assert reply.status == status, await reply.text()
        return await reply.json()

    return get
