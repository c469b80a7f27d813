"""How a replica is reached. Its identity in the Lease says where: `host_1a2b3c4d@10.0.3.7:9080`."""

import re
import secrets
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from yarl import URL

REPLICA_HEADER = "X-Reconciler-Replica"
VERSION_HEADER = "X-Reconciler-Version"
TOKEN_HEADER = "X-Reconciler-Token"  # the API server's proxy drops `Authorization`
_IDENTITY = re.compile(r"(?P<host>[\w.-]+)_[0-9a-f]+@\[?(?P<ip>[0-9a-f.:]+)\]?:(?P<port>\d{1,5})")


class Address(NamedTuple):
    host: str  # in a cluster, the name of the replica's pod
    ip: IPv4Address | IPv6Address
    port: int

    @property
    def url(self) -> URL:
        return URL.build(scheme="http", host=str(self.ip), port=self.port)


def new_identity(bound_to: IPv4Address | IPv6Address, port: int) -> str:
    """Return an identity for the Lease, with this replica's address.

    It has no address if the replica listens on all of them and its host name resolves to none.
    """
    host = socket.gethostname()
    name = f"{host}_{secrets.token_hex(4)}"
    ip = str(bound_to)
    if bound_to.is_unspecified:
        family = socket.AF_INET if bound_to.version == 4 else socket.AF_INET6
        try:
            ip = str(socket.getaddrinfo(host, None, family)[0][4][0])
        except OSError:
            return name
    return f"{name}@[{ip}]:{port}" if ":" in ip else f"{name}@{ip}:{port}"


def address_in(identity: str) -> Address | None:
    match = _IDENTITY.fullmatch(identity)
    if match is None or int(match["port"]) > 65535:
        return None
    try:
        return Address(match["host"], ip_address(match["ip"]), int(match["port"]))
    except ValueError:
        return None
