from functools import partial

import anyio
import pytest
from aiohttp.test_utils import TestClient, TestServer
from typer.testing import CliRunner

from reconciler.cli import app
from reconciler.commands import asking
from reconciler.settings import Settings
from reconciler.state.journal import Journal
from reconciler.state.replica import Replica
from reconciler.web.app import web_app
from reconciler.web.metrics import Metrics
from reconciler.web.site import Site
from tests.support.commands import Ran


@pytest.fixture
def site(world):
    replica = Replica("leader", world.now, world.cache, world.board, ready=True)
    replica.lease_holder = lambda: replica.identity
    replica.accounts, replica.history = world.engine.replica.accounts, world.engine.replica.history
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


@pytest.fixture
def run(client, monkeypatch):
    monkeypatch.setattr(asking, "tune_collector", lambda: None)
    monkeypatch.setenv("KUBECONFIG", "/dev/null")

    async def run(*arguments):
        invoke = partial(CliRunner().invoke, catch_exceptions=False)
        done = await anyio.to_thread.run_sync(
            invoke, app, [*arguments, "--url", str(client.make_url(""))]
        )
        return Ran(done.exit_code, done.stdout, done.stderr)

    return run
