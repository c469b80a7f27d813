"""Requests on the library's ApiClient. No write is sent twice, or once the Lease has lapsed."""

import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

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
        if not target.isprintable() or " " in target:
            raise ValueError(f"{target!r} is not a quoted path")
        body = None if method == "GET" else _GuardedBody(data, self._may_write)
        try:
            rest = (await self._current_client()).rest_client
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
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            request = f"{method} {target.partition('?')[0]}"
            if body and body.fenced:
                raise Fenced(f"{request} was not sent: this replica does not lead") from None
            raise self._failure(request, error, sent=not body or body.consumed) from None

    async def aclose(self, keep: int = 0) -> None:
        with anyio.CancelScope(shield=True):
            while len(self._clients) > keep:
                await self._clients.pop(0).close()

    async def _current_client(self) -> ApiClient:
        self.credentials.refresh_if_stale()
        if self._certificates is not self.credentials.certificates:
            self._certificates = self.credentials.certificates
            self._clients.append(ApiClient(self.credentials.configuration))
            # As in kubectl, an authority may be an intermediate. The library has no such setting.
            connector = self._clients[-1].rest_client.pool_manager.connector
            vars(connector)["_ssl"].verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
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
