"""The aiohttp session under a client: proxy, keepalive, the write fence, and no resends."""

import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from reconciler.kube.errors import Fenced, Unknown, Unreachable

# A peer that has vanished is noticed in about 20 seconds. Not every platform has every option.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 3}


def open_session(proxy: str | None, may_write: Callable[[], bool] | None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=_FencedConnector(may_write),
        proxy=proxy,
        headers={"Accept": "application/json", "User-Agent": "gang-reconciler"},
        skip_auto_headers=["Accept-Encoding"],  # gzip costs both ends more than it saves
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=[_never_resend_writes],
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


class _FencedConnector(aiohttp.TCPConnector):
    """Decides the two failures that are certain to have sent nothing."""

    def __init__(self, may_write: Callable[[], bool] | None) -> None:
        super().__init__(limit=0, socket_factory=_keepalive_socket)
        self._may_write = may_write

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        try:
            connection = await super().connect(req, *args, **kwargs)
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or "timed out"
            raise Unreachable(f"no connection to {req.url.origin()}: {cause}") from error
        if req.method != "GET" and self._may_write is not None and not self._may_write():
            connection.release()
            raise Fenced(f"{req.method} {req.url.path} was not sent: this replica does not lead")
        return connection


async def _never_resend_writes(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT or DELETE on these errors, and the write then conflicts with itself."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method == "GET":
            raise
        raise Unknown(f"{request.method} {request.url.path}: {error}") from error


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    sock = socket.socket(family, kind, protocol)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock
