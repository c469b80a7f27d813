"""A standby passes requests on to the leader, which alone knows what waits.

Only the leader knows why a pod waits and what is reserved. So a standby forwards most requests to
it, with the caller's token. The leader's address is part of its identity in the Lease, as in
`host_1a2b3c4d@10.0.3.7:9080`, and a NetworkPolicy must let replicas reach each other there.

When no leader answers, a route that needs one answers 503 with the cause. For the other routes the
standby gives its own answer, which lacks reservations and held slots. Add `?local` to get a
replica's own answer.
"""

from contextlib import suppress
from functools import wraps

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from reconciler.web.address import REPLICA_HEADER, TOKEN_HEADER, VERSION_HEADER, address_in
from reconciler.web.site import SITE

SESSION = web.AppKey("session", aiohttp.ClientSession)

_LOCAL = "local"  # set on each forwarded request, so that none is forwarded twice
_ASKED = ("Authorization", TOKEN_HEADER, "Accept", "Accept-Encoding")
_ANSWERED = (
    "Content-Type",
    "Content-Encoding",
    "X-Total-Count",
    "WWW-Authenticate",
    REPLICA_HEADER,
    VERSION_HEADER,
)


class _NoLeader(Exception):
    """No leader can answer. The text is the cause."""


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(connect=2, sock_read=5),
        auto_decompress=False,
        skip_auto_headers=["Accept-Encoding"],
    )


def from_the_leader(handler: Handler, *, only: bool = False) -> Handler:
    """Wrap a handler so that a standby forwards its requests to the leader.

    When no leader answers, the handler runs here, unless it is for the leader `only`.
    """

    @wraps(handler)
    async def handle(request: web.Request) -> web.StreamResponse:
        if request.app[SITE].replica.leading is None:
            try:
                return await _forward(request)
            except _NoLeader as cause:
                if only and request.app[SITE].replica.leading is None:
                    text = f"Only the leader knows this, and {cause}"
                    raise web.HTTPServiceUnavailable(
                        text=text, headers={"Retry-After": "2"}
                    ) from cause
        return await handler(request)

    return handle


async def _forward(request: web.Request) -> web.StreamResponse:
    replica = request.app[SITE].replica
    holder = replica.lease_holder()
    if holder == replica.identity:
        raise _NoLeader("this replica holds the Lease but is not scheduling yet")
    if _LOCAL in request.query:
        raise _NoLeader(f"{replica.identity} is a standby")
    if holder is None:
        raise _NoLeader("no replica holds the Lease")
    if (address := address_in(holder)) is None:
        raise _NoLeader(f"the holder of the Lease, {holder}, gives no address")
    url = URL(f"{address.url}{request.rel_url}", encoded=True).update_query({_LOCAL: ""})
    headers = {name: request.headers[name] for name in _ASKED if name in request.headers}
    try:
        reply = await request.app[SESSION].get(url, headers=headers, allow_redirects=False)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _NoLeader(f"the holder of the Lease, {holder}, does not answer: {error}") from error
    async with reply:
        if reply.status == 503:
            raise _NoLeader(f"the holder of the Lease, {holder}, is not scheduling yet")
        return await _relay(request, reply)


async def _relay(request: web.Request, reply: aiohttp.ClientResponse) -> web.StreamResponse:
    headers = {name: reply.headers[name] for name in _ANSWERED if name in reply.headers}
    response = web.StreamResponse(status=reply.status, headers=headers)
    with suppress(aiohttp.ClientError, TimeoutError, ConnectionError):
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            await response.write(chunk)
        return response
    if request.transport is not None:  # so that half a reply is not taken for a whole one
        request.transport.abort()
    return response
