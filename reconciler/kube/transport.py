"""Requests on the library's ApiClient. No write is sent twice, or once the Lease has lapsed."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
import anyio
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError
from yarl import URL

from reconciler.kube.credentials import Credentials
from reconciler.kube.errors import ApiError, Fenced, Unknown, Unreachable
from reconciler.kube.library import ApiClient

Headers = Mapping[str, str]

CONNECT_SECONDS = 10.0
_HEADERS = {"User-Agent": "gang-reconciler", "Accept-Encoding": "identity"}
_NO_CONNECTION = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_FAULTS = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError)


class Reply(NamedTuple):
    status: int
    reason: str
    body: bytes
    headers: Headers


class _GuardedBody(aiohttp.BytesPayload):
    """The body of a write, which is sent at most once, and only if `may_write` then allows it.

    aiohttp sends the headers with the body, and lets no task run between our check and the socket.
    """

    def __init__(self, data: bytes, may_write: Callable[[], bool]) -> None:
        super().__init__(data)
        self._may_write, self.fenced = may_write, False

    async def write_with_length(self, writer: AbstractStreamWriter, length: int | None) -> None:
        if self.consumed:
            raise ConnectionAbortedError("it has been sent already")
        if not self._may_write():
            self.fenced = True
            raise Fenced("this replica does not lead")
        self._consumed = True  # or the session would repeat a PUT or DELETE whose reply is lost
        await super().write_with_length(writer, length)


class Transport:
    """One pool of connections, which is replaced when a certificate is."""

    def __init__(self, credentials: Credentials, may_write: Callable[[], bool]) -> None:
        self.credentials, self._may_write = credentials, may_write
        self._server = str(URL(credentials.server).with_user(None)).rstrip("/")
        self._certificates: list[bytes] | None = None
        self._clients: list[ApiClient] = []  # the last is in use, and the one before winds down

    @asynccontextmanager
    async def request(
        self, method: str, target: str, headers: Headers, data: bytes, timeout: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the reply, of any status. `timeout` and the ApiErrors cover its reading too."""
        body = None if method == "GET" else _GuardedBody(data, self._may_write)
        try:
            rest = (await self._client_for(target)).rest_client
            # `call_api` would follow a redirect, with our credentials.
            async with rest.pool_manager.request(
                method,
                URL(self._server + target, encoded=True),
                data=body,
                headers=[*_HEADERS.items(), *self.credentials.headers, *headers.items()],
                timeout=aiohttp.ClientTimeout(timeout, min(timeout / 2, CONNECT_SECONDS)),
                proxy=rest.proxy,
                server_hostname=rest.server_hostname,
                allow_redirects=False,
            ) as reply:
                if body and not body.consumed:
                    raise Unreachable(f"{self._server} answered before it was asked")
                yield reply
        except _FAULTS as error:
            request = f"{method} {target.partition('?')[0]}"
            if body and body.fenced:
                raise Fenced(f"{request} was not sent: this replica does not lead") from None
            raise self._failure(request, error, sent=not body or body.consumed) from None

    async def bind(self, target: str, data: bytes, timeout: float) -> Reply:
        """Write a Binding straight on a pooled connection. The session would bind 6% slower."""
        connection = None
        try:
            pool = (await self._client_for(target)).rest_client.pool_manager.connector
            assert pool is not None
            patience = aiohttp.ClientTimeout(connect=min(timeout / 2, CONNECT_SECONDS))
            connection = await pool.connect(route := self._route, [], patience)
            replies, stream = connection.protocol, connection.transport
            if replies is None or stream is None or replies.should_close:
                raise Unreachable(f"{self._server} hung up, or answered before it was asked")
            if not self._may_write():  # no task runs between this and the write
                raise Fenced(f"POST {target} was not sent: this replica does not lead")
            fields = (*route.headers.items(), *self.credentials.headers)
            head = f"POST {route.url.raw_path.rstrip('/')}{target} HTTP/1.1\r\n"
            head += "".join([f"{name}: {value}\r\n" for name, value in fields])
            head += f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n"
            replies.set_response_params(read_until_eof=True)
            stream.write(head.encode() + data)
            async with asyncio.timeout(timeout):
                message, content = await replies.read()
                while message.code < 200:  # an interim reply
                    message, content = await replies.read()
                reply = Reply(message.code, message.reason, await content.read(), message.headers)
            connection.release()
            return reply
        except _FAULTS as error:
            raise self._failure(f"POST {target}", error, sent=bool(connection)) from None
        finally:
            if connection:
                connection.close()  # unless it was released

    async def aclose(self, keep: int = 0) -> None:
        with anyio.CancelScope(shield=True):
            while len(self._clients) > keep:
                await self._clients.pop(0).close()

    async def _client_for(self, target: str) -> ApiClient:
        if not target.isprintable() or " " in target:
            raise ValueError(f"{target!r} is not a quoted path")
        self.credentials.refresh_if_stale()
        if self._certificates is not self.credentials.certificates:
            self._certificates = self.credentials.certificates
            self._clients.append(ApiClient(self.credentials.configuration))
            # As in kubectl, an authority may be an intermediate. The library has no such setting.
            rest = self._clients[-1].rest_client
            vars(rest.pool_manager.connector)["_ssl"].verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            url, name = URL(self._server), rest.server_hostname
            self._route = aiohttp.ClientRequest("GET", url, headers=_HEADERS, server_hostname=name)
            await self.aclose(keep=2)
        return self._clients[-1]

    def _failure(self, request: str, error: Exception, *, sent: bool) -> ApiError:
        cause = (
            "no reply in time" if isinstance(error, TimeoutError) else f"connection lost ({error})"
        )
        # The text of these errors has a URL in it, which for a proxy has its password.
        if isinstance(error, aiohttp.ClientHttpProxyError):
            cause, sent = f"the proxy answered {error.status}", False
        elif isinstance(error, aiohttp.ClientResponseError | HttpProcessingError):
            cause = f"the reply is not HTTP ({' '.join(error.message.split())})"
        elif isinstance(error, _NO_CONNECTION):
            cause, sent = str(error), False
        if sent:
            return Unknown(f"{request}: {cause}")
        return Unreachable(f"no connection to {self._server}: {cause}")
