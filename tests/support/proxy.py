"""A TLS proxy on loopback, in front of the real API server, that injects faults.

    async with fault_proxy(plane) as proxy:
        kubeconfig = plane.write_kubeconfig(tmp_path / "kubeconfig", port=proxy.port)

        proxy.on("POST", "/binding$", times=3).answer(429, retry_after=1)
        proxy.on("POST", "/pods$", body="placeholder").drop_reply()
        with proxy.on("PUT", "/leases/", times=None).delay(2):
            ...  # until the block ends

        third = proxy.on_write(3).hold_reply()  # a crash point: landed, but not yet known to have
        await third.reached()

        with proxy.silence_watches(NODES):
            ...

A request obeys the oldest rule that takes it. To give two clients different faults, give each
a proxy of its own.
"""

import asyncio
import re
import ssl
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp
import anyio
import orjson
from aiohttp import web
from yarl import URL

WRITES = "POST|PUT|PATCH|DELETE"
WAIT_SECONDS = 60
SPOILERS = {
    "reply lost": lambda rule: rule.drop_reply(),
    "request lost": lambda rule: rule.drop_request(),
    "409": lambda rule: rule.answer(409),
    "429": lambda rule: rule.answer(429, retry_after=1),
    "500": lambda rule: rule.answer(500),
    "slow": lambda rule: rule.delay(0.7),
}

_REQUEST_HEADERS = ("Authorization", "Accept", "Content-Type", "User-Agent")
_REPLY_HEADERS = ("Content-Type", "Retry-After")


@dataclass
class Request:
    method: str  # WATCH for a watch, so that GET means a read or a list
    path: str
    query: dict[str, str]
    body: bytes
    at: float  # on the monotonic clock
    status: int | None = None  # the API server's answer; None while it has given none

    @property
    def json(self):
        return orjson.loads(self.body)

    def matches(self, method, path, body=None):
        """Each is a regular expression: for all of the method, and for any part of the others."""
        return bool(
            re.fullmatch(method, self.method)
            and re.search(path, self.path)
            and (body is None or re.search(body, self.body.decode(errors="replace")))
        )


class _Fault:
    """In force until `lift` is called, or the `with` block that it opens ends."""

    def __init__(self):
        self._lifted = asyncio.Event()

    def lift(self):
        """End the fault, and let what it holds go on, even if the client has gone."""
        self._lifted.set()

    @property
    def lifted(self):
        return self._lifted.is_set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lift()


class Rule(_Fault):
    """Which requests to take, and what to do to them. With no action, it only counts them."""

    def __init__(self, pattern, skip, times):
        super().__init__()
        self.hits = []  # the requests that have come as far as the fault
        self._pattern = pattern
        self._skip = skip
        self._left = times
        self._hit = asyncio.Event()
        self._discarded = False
        self._action = self._pass_on

    def answer(self, code, *, retry_after=None, message="injected by the fault proxy"):
        """Answer with this status. The API server never sees the request."""
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        reason = HTTPStatus(code).phrase.replace(" ", "")
        status = _status(code, reason, message)
        return self._reply(lambda: web.json_response(status, status=code, headers=headers))

    def expire(self):
        """Answer a watch as the server does when its version is too old: 410 inside a 200."""
        event = {"type": "ERROR", "object": _status(410, "Expired", "too old resource version")}
        return self._reply(lambda: web.Response(body=orjson.dumps(event) + b"\n"))

    def drop_request(self):
        """Cut the connection. The API server never sees the request."""
        return self._reply(lambda: None)

    def drop_reply(self):
        """Pass the request on, then cut the connection in place of the reply."""

        async def action(request, forward):
            await self._pass_on(request, forward)

        return self._do(action)

    def delay(self, seconds):
        """Pass the request on after a delay, even if the client has given up by then."""

        async def action(request, forward):
            self._record(request)
            await asyncio.sleep(seconds)
            return await forward()

        return self._do(action)

    def hold(self):
        """Keep the request from the API server until `lift`, or for ever after `discard`."""

        async def action(request, forward):
            self._record(request)
            await self._lifted.wait()
            return None if self._discarded else await forward()

        return self._do(action)

    def hold_reply(self):
        """Pass the request on, and keep its reply until `lift`, or for ever after `discard`."""

        async def action(request, forward):
            reply = await self._pass_on(request, forward)
            await self._lifted.wait()
            return None if self._discarded else reply

        return self._do(action)

    def discard(self):
        """End the rule, and cut the connections of what it holds."""
        self._discarded = True
        self.lift()

    async def reached(self, count=1, *, timeout=WAIT_SECONDS):
        """Wait until this many requests have come as far as the fault, and return the last.

        That is after the API server's answer for `drop_reply`, `hold_reply` and no action.
        """
        with anyio.move_on_after(timeout):
            while len(self.hits) < count:
                self._hit.clear()
                await self._hit.wait()
        if len(self.hits) < count:
            raise TimeoutError(f"{len(self.hits)} of {count} requests matched {self._pattern}")
        return self.hits[count - 1]

    def _takes(self, request):
        if self.lifted or self._left == 0 or not request.matches(*self._pattern):
            return False
        if self._skip:
            self._skip -= 1
            return False
        if self._left is not None:
            self._left -= 1
        return True

    async def _pass_on(self, request, forward):
        reply = await forward()
        self._record(request)
        return reply

    def _reply(self, make_reply):
        async def action(request, forward):
            self._record(request)
            return make_reply()

        return self._do(action)

    def _do(self, action):
        self._action = action
        return self

    def _record(self, request):
        self.hits.append(request)
        self._hit.set()


class _SlowWatches(_Fault):
    def __init__(self, applies_to, seconds):
        super().__init__()
        self._applies_to = applies_to
        self._seconds = seconds

    async def keep_back(self, watch, arrived_at):
        if self._applies_to(watch):
            with anyio.move_on_after(arrived_at + self._seconds - time.monotonic()):
                await self._lifted.wait()


@dataclass(eq=False)
class _Watch:
    request: Request
    client: web.BaseRequest

    def is_of(self, kind):
        return kind is None or self.request.path.endswith(f"/{kind.plural}")


class FaultProxy:
    def __init__(self, upstream, session):
        self.port = None
        self.requests = []  # all that it has seen, in order of arrival
        self._upstream = upstream
        self._session = session
        self._rules = []
        self._slowdowns = []
        self._watches = set()
        self._exchanges = set()

    def on(self, method, path="", *, body=None, skip=0, times=1):
        """A rule for the next `times` matches (None: until lifted) after the first `skip`."""
        self._rules.append(Rule((method, path, body), skip, times))
        return self._rules[-1]

    def on_write(self, nth, *, times=1, ignoring="leases|events|selfsubjectaccessreviews"):
        """A rule for the nth write from now, counted from 1, leaving out some resources."""
        return self.on(WRITES, f"^(?!.*/({ignoring})(/|$))", skip=nth - 1, times=times)

    def seen(self, method, path="", *, body=None):
        return [request for request in self.requests if request.matches(method, path, body)]

    def cut_watches(self, kind=None):
        """Cut the open watches of a kind, or all. What was kept back from them is lost."""
        for watch in self._watches:
            if watch.is_of(kind):
                _cut(watch.client)

    def expire_watches(self, kind):
        """Make the client list this kind again: cut its watch, and answer the next with 410."""
        rule = self.on("WATCH", f"/{kind.plural}$").expire()
        self.cut_watches(kind)
        return rule

    def lag_watches(self, kind, seconds):
        """Deliver the events of a kind (None: of all) this much later, until lifted."""
        return self._slow(lambda watch: watch.is_of(kind), seconds)

    def silence_watches(self, kind=None, *, only_open=False):
        """Deliver nothing until lifted. With `only_open`, a new watch escapes: a dead socket."""
        now_open = set(self._watches)
        return self._slow(
            lambda watch: watch.is_of(kind) and (not only_open or watch in now_open), float("inf")
        )

    def lift_all(self):
        for fault in (*self._rules, *self._slowdowns):
            fault.lift()

    def _slow(self, applies_to, seconds):
        self._slowdowns.append(_SlowWatches(applies_to, seconds))
        return self._slowdowns[-1]

    async def _handle(self, client):
        is_watch = client.query.get("watch") in ("true", "1")
        request = Request(
            "WATCH" if is_watch else client.method,
            client.path,
            dict(client.query),
            await client.content.read(),
            time.monotonic(),
        )
        self.requests.append(request)
        rule = next((rule for rule in self._rules if rule._takes(request)), None)

        watch = _Watch(request, client)
        upstream_watch = None

        async def forward():
            nonlocal upstream_watch
            try:
                reply = await self._session.request(
                    client.method,
                    URL(self._upstream + client.raw_path, encoded=True),
                    data=request.body or None,
                    headers=_pick(client.headers, _REQUEST_HEADERS),
                )
                request.status = reply.status
                headers = _pick(reply.headers, _REPLY_HEADERS)
                if is_watch and reply.ok:
                    upstream_watch = reply
                    return web.StreamResponse(headers=headers)
                return web.Response(status=reply.status, body=await reply.read(), headers=headers)
            except aiohttp.ClientError:
                return None

        exchange = rule._action(request, forward) if rule else forward()
        if not is_watch:
            # A request that has been sent goes on its way whatever becomes of its sender.
            task = asyncio.create_task(exchange)
            self._exchanges.add(task)
            task.add_done_callback(self._exchanges.discard)
            return _or_cut(await asyncio.shield(task), client)
        self._watches.add(watch)
        try:
            response = await exchange
            if response is not None and upstream_watch is not None:
                await self._relay(watch, upstream_watch, response)
            return _or_cut(response, client)
        finally:
            self._watches.discard(watch)
            if upstream_watch is not None:
                upstream_watch.close()

    async def _relay(self, watch, upstream, response):
        arrivals = asyncio.Queue()  # of chunks; b"" is a clean end and None a broken one

        async def read():
            end = None
            with suppress(aiohttp.ClientError):
                async for chunk in upstream.content.iter_any():
                    arrivals.put_nowait((time.monotonic(), chunk))
                end = b""
            arrivals.put_nowait((time.monotonic(), end))

        reader = asyncio.create_task(read())
        try:
            with suppress(ConnectionError):
                await response.prepare(watch.client)
                while True:
                    arrived_at, chunk = await arrivals.get()
                    for slowdown in self._slowdowns:
                        if not slowdown.lifted:
                            await slowdown.keep_back(watch, arrived_at)
                    if chunk is None:
                        _cut(watch.client)
                    if not chunk:
                        return
                    await response.write(chunk)
        finally:
            reader.cancel()


@asynccontextmanager
async def fault_proxy(plane):
    """Serve with the control plane's own certificate, so that its CA vouches for the proxy too."""
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(plane.cert_file, plane.key_file)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            ssl=ssl.create_default_context(cafile=plane.ca_file), limit=0
        ),
        timeout=aiohttp.ClientTimeout(),
        skip_auto_headers=["Accept-Encoding"],
    )
    proxy = FaultProxy(f"https://127.0.0.1:{plane.port}", session)
    server = web.Server(proxy._handle, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.01)
    try:
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=serving).start()
        proxy.port = runner.addresses[0][1]
        yield proxy
    finally:
        with anyio.CancelScope(shield=True):
            proxy.cut_watches()
            await runner.cleanup()
            for exchange in proxy._exchanges:
                exchange.cancel()
            await asyncio.gather(*proxy._exchanges, return_exceptions=True)
            await session.close()


def _status(code, reason, message):
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    }


def _pick(headers, names):
    return {name: headers[name] for name in names if name in headers}


def _cut(client):
    if client.transport is not None:
        client.transport.abort()


def _or_cut(response, client):
    if response is not None:
        return response
    _cut(client)
    return web.Response()
