"""What may stand in front of an API server does not always speak HTTP as that does."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest
import yaml

from reconciler.kube.connection import connect
from reconciler.kube.errors import Refused, Unknown


def ok(body, *headers):
    return b"\r\n".join(
        [b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(body), *headers, b"", body]
    )


@pytest.fixture
def answering(tmp_path):
    @asynccontextmanager
    async def serve(*replies, hang_up=False):
        """Yields a client, and a list that gains an item for each connection."""
        left, connections = iter(replies), []

        async def talk(reader, writer):
            connections.append(writer)
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while await reader.readuntil(b"\r\n\r\n"):
                    writer.write(next(left))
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
            async with connect(tmp_path / "config") as connection, connection.client() as api:
                yield api, connections

    return serve


@pytest.mark.parametrize(
    ("first", "connections"),
    [(ok(b"1"), 1), (ok(b"1", b"Connection: close"), 2), (ok(b"1") + ok(b"9"), 2)],
    ids=["kept alive", "told to close", "answered twice"],
)
async def test_a_connection_is_used_again_only_if_it_is_clean(answering, first, connections):
    async with answering(first, ok(b"2")) as (api, opened):
        assert [await api.get("/a"), await api.get("/b")] == [1, 2]
    assert len(opened) == connections


async def test_a_body_of_no_stated_length_ends_with_the_connection(answering):
    reply = b"HTTP/1.0 429 Slow Down\r\nretry-after: 60\r\n\r\n<h1>Busy</h1>"
    async with answering(reply, hang_up=True) as (api, _):
        with pytest.raises(Refused, match="Busy") as raised:
            await api.get("/a")
    assert (raised.value.code, raised.value.retry_after) == (429, 60)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "connection lost"),
        (ok(b"1234")[:-1], "connection lost"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n1\r\n", "connection lost"),
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n", "103"),
        (ok(b"<html>Sign in</html>"), "not JSON"),
    ],
)
async def test_a_reply_that_is_not_whole_leaves_the_outcome_unknown(answering, reply, cause):
    async with answering(reply, hang_up=True) as (api, _):
        with pytest.raises(Unknown, match=cause):
            await api.get("/a")


async def test_a_watch_that_outruns_its_reader_loses_no_line(answering):
    lines = [b"%07d" % number * 100 for number in range(10_000)]
    got = []
    async with answering(ok(b"\n".join([*lines, b""]))) as (api, _):
        async for batch in api.watch("/a", {}, timeout=60):
            got += batch
            for _ in range(100):
                await asyncio.sleep(0)
    assert got == lines
