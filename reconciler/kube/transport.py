"""One HTTP exchange with the API server, on aiohttp's connection pool and response parser.

ClientSession is left out. Its general machinery (cookies, redirects, URL and header objects) is
over a third of a request's CPU cost, and it resends a PUT or DELETE whose reply was lost.
"""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from urllib.request import (  # type: ignore[attr-defined]
    getproxies_environment,
    proxy_bypass_environment,
)

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from reconciler.kube.credentials import Credentials
from reconciler.kube.errors import Fenced, Unknown, Unreachable

# A peer that has vanished is noticed in about 20 seconds. Not every platform has every option.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 3}


class Transport:
    def __init__(
        self,
        credentials: Credentials,
        proxy: str | None,
        may_write: Callable[[], bool] | None,
        connect_seconds: float,
    ) -> None:
        self._credentials = credentials
        self._proxy = URL(proxy) if proxy else None
        self._may_write = may_write
        self._connect_timeout = aiohttp.ClientTimeout(connect=connect_seconds)
        self._loop = asyncio.get_running_loop()
        self._pool = aiohttp.TCPConnector(limit=0, socket_factory=_keepalive_socket)
        self._server = URL(credentials.server)
        self._route = self._new_route()
        # Without TLS there is no tunnel, so a proxy needs the whole URL in the request line.
        untunnelled = proxy and self._server.scheme == "http"
        self._prefix = (str(self._server) if untunnelled else self._server.raw_path).rstrip("/")
        self._fixed_headers = (
            f"Host: {self._server.host_port_subcomponent}\r\n"
            "User-Agent: gang-reconciler\r\n"
            "Accept: application/json\r\n"
        )

    @asynccontextmanager
    async def exchange(
        self, method: str, target: str, body: bytes, timeout: float
    ) -> AsyncIterator[tuple[RawResponseMessage, aiohttp.StreamReader]]:
        """Send a request once, and yield its reply's head and body. `timeout` covers both."""
        request = self._head(method, target, len(body)) + body
        connection = await self._connect()
        protocol, wire = connection.protocol, connection.transport
        if protocol is None or wire is None:
            connection.close()
            raise Unreachable(f"{self._server} closed the connection at once")
        # No await comes between this check and the write.
        if method != "GET" and self._may_write is not None and not self._may_write():
            connection.release()
            raise Fenced(f"{method} {target} was not sent: this replica does not lead")

        timed_out = False

        def give_up() -> None:
            nonlocal timed_out
            timed_out = True
            wire.abort()

        timer = self._loop.call_later(timeout, give_up)
        try:
            protocol.set_response_params(read_until_eof=True)
            wire.write(request)
            yield await protocol.read()
        except BaseException as error:
            wire.abort()
            connection.close()
            if isinstance(error, aiohttp.ClientError | HttpProcessingError | OSError):
                cause = "no reply in time" if timed_out else f"connection lost ({error})"
                raise Unknown(f"{method} {target.partition('?')[0]}: {cause}") from error
            raise
        else:
            connection.release()
        finally:
            timer.cancel()

    async def close(self) -> None:
        await self._pool.close()

    def _head(self, method: str, target: str, length: int) -> bytes:
        if not target.isprintable() or " " in target:
            raise ValueError(f"{target!r} is not a quoted path")
        self._credentials.refresh_if_due()
        head = f"{method} {self._prefix}{target} HTTP/1.1\r\n{self._fixed_headers}"
        if authorization := self._credentials.authorization:
            head += f"Authorization: {authorization}\r\n"
        if length:
            subtype = "strategic-merge-patch+json" if method == "PATCH" else "json"
            head += f"Content-Type: application/{subtype}\r\nContent-Length: {length}\r\n"
        return f"{head}\r\n".encode()

    async def _connect(self) -> Connection:
        if self._route.ssl is not self._credentials.tls:
            self._route = self._new_route()
        try:
            return await self._pool.connect(self._route, [], self._connect_timeout)
        except aiohttp.ClientHttpProxyError as error:  # its text has the proxy's password
            raise Unreachable(f"the proxy to {self._server} answered {error.status}") from None
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            cause = str(error) or "timed out"
            raise Unreachable(f"no connection to {self._server}: {cause}") from error

    def _new_route(self) -> aiohttp.ClientRequest:
        """A request that is never sent. It tells the pool where to connect, and how."""
        return aiohttp.ClientRequest(
            "GET",
            self._server,
            loop=self._loop,
            proxy=self._proxy,
            ssl=self._credentials.tls,
            server_hostname=self._credentials.server_name,
        )


def proxy_from_environment(server: str) -> str | None:
    """The proxy for this server. aiohttp's `trust_env` would look it up on every request."""
    url = URL(server)
    host = url.host or ""
    proxies = getproxies_environment()
    direct = ["127.0.0.0/8", "::1", *proxies.get("no", "").split(",")]
    if (
        host == "localhost"
        or proxy_bypass_environment(f"{host}:{url.port}", proxies)
        or any(_in_network(host, network.strip()) for network in direct)
    ):
        return None
    proxy = proxies.get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _in_network(host: str, network: str) -> bool:
    """Clusters list their Service range in NO_PROXY, and urllib does not read ranges."""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    return False


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    sock = socket.socket(family, kind, protocol)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock
