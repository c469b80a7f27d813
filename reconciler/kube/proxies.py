"""Which proxy, if any, stands between us and the API server, and how to get through it."""

import asyncio
import ipaddress
import ssl
from base64 import b64encode
from contextlib import suppress
from urllib.request import (  # type: ignore[attr-defined]
    getproxies_environment,
    proxy_bypass_environment,
)

from yarl import URL

from reconciler.kube.errors import Unreachable
from reconciler.kube.wire import Wire


def proxy_headers(proxy: URL) -> str:
    if proxy.user is None:
        return ""
    login = b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
    return f"Proxy-Authorization: Basic {login}\r\n"


async def tunnel(
    to_proxy: Wire, proxy: URL, server: URL, tls: ssl.SSLContext, name: str, timeout: float
) -> Wire:
    """Turn a connection to the proxy into one to the server, whose certificate must bear `name`."""
    address = f"{server.host_subcomponent}:{server.port}"
    request = f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{proxy_headers(proxy)}\r\n"
    to_proxy.send(request.encode(), timeout, streaming=True)
    await to_proxy.read()
    if to_proxy.code != 200:
        raise Unreachable(f"the proxy to {server} answered {to_proxy.code}")
    wire, plain = Wire(), to_proxy.detach("it carries a tunnel")
    secured = await asyncio.get_running_loop().start_tls(plain, wire, tls, server_hostname=name)
    assert secured is not None
    wire.connection_made(secured)
    return wire


def proxy_from_environment(server: str) -> str | None:
    """Called once: looking it up for each request would double the cost of a bind."""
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
