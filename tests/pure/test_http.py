"""What may stand in front of an API server does not always speak HTTP as that does."""

import asyncio
import itertools
import socket
import sys
from contextlib import asynccontextmanager, suppress

import pytest
import yaml

from reconciler.kube.connection import connect
from reconciler.kube.errors import Fenced, Refused, Unknown, Unreachable


def ok(body, *headers):
    return b"\r\n".join(
        [b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(body), *headers, b"", body]
    )


CALLS = {
    "read": lambda api: api.get("/a"),
    "write": lambda api: api.replace("/a", {}),
    "binding": lambda api: api.send("create", "/a/binding", {}),
}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


@pytest.fixture(params=["write", "binding"])
def write(request):
    return CALLS[request.param]


@pytest.fixture
def answering(tmp_path):
    @asynccontextmanager
    async def serve(*replies, hang_up=False, **options):
        """Yields a client, and a list that gains an item for each connection."""
        left, connections = itertools.cycle(replies), []

        async def talk(reader, writer):
            connections.append(writer)
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while head := await reader.readuntil(b"\r\n\r\n"):
                    reply = next(left)
                    await reader.readexactly(0 if head.startswith(b"GET") else len(b"{}"))
                    writer.write(reply)
                    if hang_up:
                        break
            writer.close()

        async with await asyncio.start_server(talk, "127.0.0.1", 0) as server:
            address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            config = {
                "current-context": "it",
                "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
                "clusters": [{"name": "it", "cluster": {"server": address}}],
                "users": [{"name": "it", "user": {"token": "token"}}],
            }
            (tmp_path / "config").write_text(yaml.safe_dump(config))
            async with (
                connect(tmp_path / "config") as connection,
                connection.client(**options) as api,
            ):
                yield api, connections

    return serve


@pytest.mark.parametrize(
    ("first", "connections"),
    [(ok(b"1"), 1), (ok(b"1", b"Connection: close"), 2), (ok(b"1") + ok(b"9"), 2)],
    ids=["kept alive", "told to close", "answered twice"],
)
async def test_a_connection_is_used_again_only_if_it_is_clean(answering, call, first, connections):
    async with answering(first, ok(b"2")) as (api, opened):
        assert [await call(api), await call(api)] == [1, 2]
    assert len(opened) == connections


async def test_a_body_of_no_stated_length_ends_with_the_connection(answering, call):
    reply = b"HTTP/1.0 429 Slow Down\r\nretry-after: 60\r\n\r\n<h1>Busy</h1>"
    async with answering(reply, hang_up=True) as (api, _):
        with pytest.raises(Refused, match="Busy") as raised:
            await call(api)
    assert (raised.value.code, raised.value.retry_after) == (429, 60)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "connection lost"),
        (ok(b"1234")[:-1], "connection lost"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n1\r\n", "connection lost"),
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n", "connection lost"),
        (ok(b"<html>Sign in</html>"), "not JSON"),
    ],
)
async def test_a_reply_that_is_not_whole_leaves_the_outcome_unknown(answering, call, reply, cause):
    async with answering(reply, hang_up=True) as (api, _):
        with pytest.raises(Unknown, match=cause):
            await call(api)


@pytest.mark.parametrize("code", [302, 307])
async def test_a_redirect_is_not_followed(answering, call, code):
    moved = b"HTTP/1.1 %d Moved\r\nLocation: /b\r\nContent-Length: 0\r\n\r\n" % code
    async with answering(moved, ok(b"1")) as (api, _):
        with pytest.raises(Refused, match="Moved"):
            await call(api)


async def test_an_interim_reply_is_passed_over(answering, call):
    interim = b"HTTP/1.1 103 Early Hints\r\n\r\n"
    async with answering(interim + ok(b"1"), ok(b"2")) as (api, _):
        assert [await call(api), await call(api)] == [1, 2]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="aiohttp then writes before it reads")
async def test_a_reply_that_comes_before_its_write_is_not_believed(answering, write):
    async with answering(ok(b"1"), ok(b"2")) as (api, opened):
        assert await write(api) == 1
        opened[0].write(ok(b"9"))
        for _ in range(5):  # turns of the event loop, in which the client receives it
            await asyncio.sleep(0)
        with pytest.raises(Unreachable, match="before it was asked"):
            await write(api)
        assert await write(api) == 2


async def test_the_lease_is_checked_in_the_step_that_sends_a_write(answering, write, monkeypatch):
    """Any task that ran in between could be one that takes seconds."""
    order = []

    def may_write():
        order.append("checked")
        asyncio.get_running_loop().call_soon(order.append, "another task")
        return True

    def send(peer, data, send=socket.socket.send):
        if bytes(data).startswith((b"PUT", b"POST")):
            order.append(bytes(data)[-2:])
        return send(peer, data)

    monkeypatch.setattr(socket.socket, "send", send)
    async with answering(ok(b"1"), may_write=may_write) as (api, _):
        await write(api)
    assert order == ["checked", b"{}", "another task"]


async def test_a_fenced_write_sends_not_even_its_headers(answering, write):
    verdicts = iter([False, True])
    async with answering(ok(b"1"), ok(b"2"), may_write=verdicts.__next__) as (api, _):
        with pytest.raises(Fenced):
            await write(api)
        assert await write(api) == 1


async def test_a_watch_that_outruns_its_reader_loses_no_line(answering):
    lines = [b"%07d" % number * 100 for number in range(10_000)]
    got = []
    async with answering(ok(b"\n".join([*lines, b""]))) as (api, _):
        async for batch in api.watch("/a", {}, timeout=60):
            got += batch
            for _ in range(100):
                await asyncio.sleep(0)
    assert got == lines
