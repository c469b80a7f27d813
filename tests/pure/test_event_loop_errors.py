"""What the daemon logs of the event loop's own reports."""

import asyncio
import select
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trustme
import uvloop

from reconciler.loops.running import log_event_loop_error


async def give_up_as_the_handshake_ends(handler):
    loop, authority = asyncio.get_running_loop(), trustme.CA()
    loop.set_exception_handler(handler)
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("localhost").configure_cert(serving)
    authority.configure_trust(trusting)
    ours, theirs = socket.socketpair()

    def answer():
        with suppress(OSError):
            serving.wrap_socket(theirs, server_side=True).close()

    with ours, theirs, ThreadPoolExecutor() as threads:
        answered = loop.run_in_executor(threads, answer)
        connecting = asyncio.create_task(
            loop.create_connection(
                asyncio.Protocol, sock=ours, ssl=trusting, server_hostname="localhost"
            )
        )
        for _ in range(2):  # turns of the event loop, in which the client says hello
            await asyncio.sleep(0)
        assert select.select([ours], [], [], 30)[0]
        connecting.cancel()
        await asyncio.wait([connecting, answered])


@pytest.mark.parametrize(("handler", "errors"), [(None, 1), (log_event_loop_error, 0)])
def test_a_connection_given_up_in_its_handshake_is_no_error(caplog, handler, errors):
    """Once uvloop's own handler logs nothing either, ours can go."""
    uvloop.run(give_up_as_the_handshake_ends(handler))
    assert len([each for each in caplog.records if each.name == "asyncio"]) == errors


def test_any_other_error_is_logged(caplog):
    async def fail_in_a_callback():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(log_event_loop_error)
        loop.call_soon(int, "no number")
        await asyncio.sleep(0)

    uvloop.run(fail_in_a_callback())
    assert "no number" in caplog.text
