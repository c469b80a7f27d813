"""Listening on a port."""

import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

_LONGEST_HEADER = 2**16  # an OIDC token lists its user's groups, and can pass the usual 8 KiB


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Return False for the log record of a malformed request.

    That gets a 400 that names the cause, and its traceback could quote a token.
    """
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


logging.getLogger("aiohttp.server").addFilter(_is_our_fault)


class CannotListen(Exception):
    """A server cannot listen. The text says where, and why not."""


@asynccontextmanager
async def listening(
    app: web.Application, address: str, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[int]:
    """Yield the port, which the system chooses if it is given as 0."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, max_field_size=_LONGEST_HEADER)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address, port, ssl_context=tls).start()
        except OSError as error:
            raise CannotListen(f"Cannot listen on {address} port {port}: {error}") from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
