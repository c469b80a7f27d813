import asyncio
from contextlib import asynccontextmanager, suppress

import anyio

from reconciler.kube.kinds import CONFIG_MAPS, Kind

SERVICE_ACCOUNTS = Kind("v1", "ServiceAccount", "serviceaccounts")


async def until(condition):
    with anyio.fail_after(30):
        while not condition():  # noqa: ASYNC110 (any condition, so there is no event to wait on)
            await anyio.sleep(0.01)


@asynccontextmanager
async def running(function, *args):
    """Run a task for the length of a block. Yields a scope that cancels it sooner."""
    scope = anyio.CancelScope()

    async def run():
        with scope:
            await function(*args)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        yield scope
        scope.cancel()


async def add_map(api, namespace, name, *, labels=None, **data):
    body = {"metadata": {"name": name, "labels": labels}, "data": data}
    return await api.create(CONFIG_MAPS.path(namespace), body)


async def map_names(api, namespace):
    """The config maps that a test made, without the one that every namespace is given."""
    listed = await api.get(CONFIG_MAPS.path(namespace))
    return {item["metadata"]["name"] for item in listed["items"]} - {"kube-root-ca.crt"}


async def account_token(admin, namespace, name):
    """The token of a new service account, which has no permissions."""
    await admin.create(SERVICE_ACCOUNTS.path(namespace), {"metadata": {"name": name}})
    request = await admin.create(SERVICE_ACCOUNTS.path(namespace, name, "token"), {"spec": {}})
    return request["status"]["token"]


@asynccontextmanager
async def tunnelling_proxy(plane, *, on_connect, reply=b"HTTP/1.1 200 OK", tls=None):
    """Yields the port of a proxy that leads to the API server, whichever host is asked for."""

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        on_connect((await reader.readuntil(b"\r\n\r\n")).decode())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", plane.port)
        writer.write(reply + b"\r\n\r\n")
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls) as server:
        yield server.sockets[0].getsockname()[1]
