"""Requests on the library's ApiClient. No write is sent twice, or once the Lease has lapsed."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
import anyio
from aiohttp.http import HttpProcessingError
from yarl import URL

from reconciler.kube.credentials import Credentials
from reconciler.kube.errors import ApiError, Fenced, Unknown, Unreachable
from reconciler.kube.library import ApiClient

Headers = Mapping[str, str]

CONNECT_SECONDS = 10.0
_HEADERS = {"User-Agent": "gang-reconciler", "Accept-Encoding": "identity"}
_FAULTS = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError)
_NO_CONNECTION = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class Reply(NamedTuple):
    status: int
    reason: str
    body: bytes
    headers: Headers


class Transport:
    """One pool of connections, which is replaced when a certificate is."""

    def __init__(self, credentials: Credentials, may_write: Callable[[], bool]) -> None:
        self.credentials, self._may_write = credentials, may_write
        self._server = URL(credentials.server).with_user(None)
        self._certificates: list[bytes] | None = None
        self._clients: list[ApiClient] = []  # the last is in use, and the one before winds down

    @asynccontextmanager
    async def get(
        self, target: str, headers: Headers, timeout: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the reply, of any status. `timeout` and the ApiErrors cover its reading too."""
        try:
            session = await self._session(target)
            async with session.get(  # `call_api` would follow a redirect, with our credentials
                URL(str(self._server).rstrip("/") + target, encoded=True),
                headers=[*_HEADERS.items(), *self.credentials.headers, *headers.items()],
                timeout=aiohttp.ClientTimeout(timeout, min(timeout / 2, CONNECT_SECONDS)),
                proxy=self._route.proxy,
                server_hostname=self._route.server_hostname,
                allow_redirects=False,
            ) as reply:
                yield reply
        except _FAULTS as error:
            raise self._failure(f"GET {target}", error, sent=True) from None

    async def write(
        self, method: str, target: str, headers: Headers, body: bytes, timeout: float
    ) -> Reply:
        """Send on a connection of the session's. The session itself repeats a PUT or DELETE whose
        reply is lost, lets other tasks run before it sends, and costs more CPU."""
        connection = None
        try:
            pool = (await self._session(target)).connector
            assert pool is not None
            patience = aiohttp.ClientTimeout(connect=min(timeout, CONNECT_SECONDS))
            connection = await pool.connect(self._route, [], patience)
            replies, stream = connection.protocol, connection.transport
            if replies is None or stream is None or replies.should_close:
                raise Unreachable(f"{self._server} closed the connection, or spoke out of turn")
            if not self._may_write():  # no await comes between this and the write
                raise Fenced(f"{method} {target} was not sent: this replica does not lead")
            fields = [*self._route.headers.items(), *self.credentials.headers, *headers.items()]
            head = "".join([f"{name}: {value}\r\n" for name, value in fields])
            head = f"{method} {self._prefix}{target} HTTP/1.1\r\n{head}Content-Length: {len(body)}"
            replies.set_response_params(read_until_eof=True)
            stream.write(f"{head}\r\n\r\n".encode() + body)
            async with asyncio.timeout(timeout):
                message, content = await replies.read()
                reply = Reply(message.code, message.reason, await content.read(), message.headers)
            if reply.status >= 200:  # or the next write would take the final reply for its own
                connection.release()
            return reply
        except _FAULTS as error:
            raise self._failure(f"{method} {target}", error, sent=bool(connection)) from None
        finally:
            if connection:
                connection.close()  # unless it was released

    async def aclose(self, keep: int = 0) -> None:
        with anyio.CancelScope(shield=True):
            while len(self._clients) > keep:
                await self._clients.pop(0).close()

    async def _session(self, target: str) -> aiohttp.ClientSession:
        if not target.isprintable() or " " in target:
            raise ValueError(f"{target!r} is not a quoted path")
        self.credentials.refresh_if_due()
        if self._certificates is not self.credentials.certificates:
            self._clients.append(ApiClient(self.credentials.configuration))
            self._certificates, rest = self.credentials.certificates, self._clients[-1].rest_client
            # As in kubectl, an authority may be an intermediate. The library has no such setting.
            vars(rest.pool_manager.connector)["_ssl"].verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            proxy, name = URL(rest.proxy) if rest.proxy else None, rest.server_hostname
            self._route = aiohttp.ClientRequest(
                "GET", self._server, proxy=proxy, server_hostname=name
            )
            self._route.headers.update(_HEADERS, Accept="application/json")
            has_no_tunnel = proxy and self._server.scheme == "http"
            self._prefix = (str(self._server) if has_no_tunnel else self._server.raw_path).rstrip(
                "/"
            )
            await self.aclose(keep=2)
        return self._clients[-1].rest_client.pool_manager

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
            return Unknown(f"{request.partition('?')[0]}: {cause}")
        return Unreachable(f"no connection to {self._server}: {cause}")
