"""Choosing a proxy by kubectl's rules. aiohttp reads no ranges or wildcards in NO_PROXY."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL


def proxy_from_environment(server: str) -> str | None:
    url = URL(server)
    proxy = _variable(f"{url.scheme}_proxy")
    direct = ["127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(",")]
    if not proxy or url.host == "localhost" or any(_covers(each.strip(), url) for each in direct):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _covers(entry: str, server: URL) -> bool:
    """Whether an entry of NO_PROXY names the server. `.a.b` names only the hosts under `a.b`."""
    host = server.raw_host or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{server.port}").strip("[]").removeprefix("*")
    domain = name.removeprefix(".")
    return entry == "*" or host == name or bool(domain and host.endswith(f".{domain}"))
