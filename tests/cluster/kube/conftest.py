import secrets

import pytest

from reconciler.kube.connection import connect
from reconciler.kube.kinds import NAMESPACES
from tests.support.proxy import fault_proxy


@pytest.fixture
async def admin(plane):
    """A client that goes straight to the API server."""
    async with connect(plane.kubeconfig) as connection, connection.client() as api:
        yield api


@pytest.fixture
async def namespace(admin):
    name = f"kube-{secrets.token_hex(4)}"
    await admin.create(NAMESPACES.path(), {"metadata": {"name": name}})
    yield name
    await admin.delete(NAMESPACES.path(name=name))


@pytest.fixture
async def proxy(plane):
    async with fault_proxy(plane) as running:
        yield running


@pytest.fixture
async def connection(plane, proxy, tmp_path):
    """A connection through the fault proxy."""
    async with connect(plane.write_kubeconfig(tmp_path / "proxied", port=proxy.port)) as opened:
        yield opened


@pytest.fixture
async def api(connection):
    async with connection.client() as client:
        yield client
