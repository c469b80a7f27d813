"""A pool of connections to the API server, on which each request is sent at most once.

General HTTP clients resend a PUT or DELETE whose reply was lost, and leave no moment between
taking a connection and writing in which to check the Lease. Their cost is also most of a bind's.
"""

import asyncio
import socket
import time
from collections.abc import Callable

from yarl import URL

from reconciler.kube.credentials import Credentials
from reconciler.kube.errors import Fenced, Unreachable
from reconciler.kube.proxies import proxy_headers, tunnel
from reconciler.kube.wire import Broken, Wire

# A peer that has vanished is noticed in about 20 seconds. Not every platform has every option.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 3}
_IDLE_SECONDS = 15.0  # after longer, a load balancer may be about to close the connection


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
        self._connect_seconds = connect_seconds
        self._server = URL(credentials.server)
        self._tls = credentials.tls
        self._current: set[Wire] = set()  # opened with that certificate
        self._idle: list[tuple[float, Wire]] = []  # the last one used is last
        self._prefix = self._server.raw_path.rstrip("/")
        self._fixed_headers = (
            f"Host: {self._server.host_port_subcomponent}\r\nUser-Agent: gang-reconciler\r\n"
        )
        if self._proxy and self._server.scheme == "http":  # no tunnel: the proxy reads requests
            self._prefix = str(self._server).rstrip("/")
            self._fixed_headers += proxy_headers(self._proxy)

    async def send(
        self,
        method: str,
        target: str,
        body: bytes,
        timeout: float,
        *,
        streaming: bool = False,
        media: str = "json",
        headers: str = "",
    ) -> Wire:
        """Returns the connection to read the reply from. It must be given back with `release`."""
        request = self._head(method, target, len(body), media, headers) + body
        wire = self._take_idle() or await self._connect()
        # No await comes between this check and the write.
        if method != "GET" and self._may_write is not None and not self._may_write():
            self.release(wire)
            raise Fenced(f"{method} {target} was not sent: this replica does not lead")
        wire.send(request, timeout, streaming=streaming)
        return wire

    def release(self, wire: Wire) -> None:
        if wire.reusable and wire in self._current:
            self._idle.append((time.monotonic(), wire))
        else:
            self._discard(wire)

    def close(self) -> None:
        """Connections that are in use are closed when they are given back."""
        self._current.clear()
        while self._idle:
            self._idle.pop()[1].close()

    def _head(self, method: str, target: str, length: int, media: str, headers: str) -> bytes:
        if not target.isprintable() or " " in target:
            raise ValueError(f"{target!r} is not a quoted path")
        self._credentials.refresh_if_due()
        head = f"{method} {self._prefix}{target} HTTP/1.1\r\n{self._fixed_headers}{headers}"
        for name, value in self._credentials.headers:
            head += f"{name}: {value}\r\n"
        # `media` is that of the body, or of the reply to a request that has none.
        head += f"Accept: application/{'json' if length else media}\r\n"
        if length:
            head += f"Content-Type: application/{media}\r\nContent-Length: {length}\r\n"
        return f"{head}\r\n".encode()

    def _take_idle(self) -> Wire | None:
        if self._tls is not self._credentials.tls:
            self._tls = self._credentials.tls
            self.close()
        while self._idle:
            since, wire = self._idle.pop()
            if wire.reusable and time.monotonic() < since + _IDLE_SECONDS:
                return wire
            self._discard(wire)
        return None

    def _discard(self, wire: Wire) -> None:
        self._current.discard(wire)
        wire.close()

    async def _connect(self) -> Wire:
        tls = self._tls
        try:
            async with asyncio.timeout(self._connect_seconds):
                wire = await self._dial()
        except (OSError, Broken) as error:
            cause = str(error) or "timed out"
            raise Unreachable(f"no connection to {self._server}: {cause}") from error
        if wire.fault is not None:
            raise Unreachable(f"{self._server} closed the connection at once")
        if tls is self._tls:
            self._current.add(wire)
        return wire

    async def _dial(self) -> Wire:
        server, proxy, tls = self._server, self._proxy, self._tls
        name = self._credentials.server_name or server.raw_host or ""
        peer = proxy or server
        secure = peer.scheme == "https"
        transport, wire = await asyncio.get_running_loop().create_connection(
            Wire,
            peer.raw_host or "",
            peer.port or 0,
            ssl=tls if secure else None,
            server_hostname=(peer.raw_host if proxy else name) if secure else None,
        )
        try:
            if wire.fault is None:
                _keep_alive(transport.get_extra_info("socket"))
                if proxy and server.scheme == "https":
                    return await tunnel(wire, proxy, server, tls, name, self._connect_seconds)
        except BaseException:
            transport.abort()
            raise
        return wire


def _keep_alive(sock: socket.socket) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
