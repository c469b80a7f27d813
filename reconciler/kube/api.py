"""Calls to the API server, in raw JSON. Each returns the reply or raises an ApiError.

A request is repeated only when the server has said that it did nothing: after a 429 with a
Retry-After, and after a 401 if there are newer credentials. A cancelled write may still land.
"""

import asyncio
import socket
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

import anyio
import orjson
from aiohttp import ClientResponse

from reconciler.decoding.objects import Page, decode, read_page
from reconciler.kube import protobuf
from reconciler.kube.errors import ApiError, Refused, Unknown, Unreachable
from reconciler.kube.transport import Headers, Reply, Transport

Json = dict[str, Any]
Params = Mapping[str, str | int]
T = TypeVar("T")

ATTEMPTS = 4
LONGEST_RETRY_AFTER_SECONDS = 10.0  # a longer wait is the caller's to decide on

_JSON = "application/json"
_WANT_JSON = {"Accept": _JSON}
_VERBS = {  # the method, and the media type of the body or, if there is none, of the reply
    "get": ("GET", _JSON),
    "create": ("POST", _JSON),
    "replace": ("PUT", _JSON),
    "patch": ("PATCH", "application/strategic-merge-patch+json"),
    "merge": ("PATCH", "application/merge-patch+json"),  # custom resources refuse a strategic one
    "delete": ("DELETE", _JSON),
    "fetch": ("GET", protobuf.MEDIA),
    "amend": ("PUT", protobuf.MEDIA),
}
# A watch whose peer has vanished ends in about 20 seconds. Not every platform has every option.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 3}


class Api:
    """Made by `Connection.client`."""

    def __init__(
        self, transport: Transport, calls: int, timeout: float, observe: Callable[[str, str], None]
    ) -> None:
        self._transport, self._credentials = transport, transport.credentials
        self._turns, self._timeout, self._observe = asyncio.Semaphore(calls), timeout, observe

    async def get(self, path: str, params: Params | None = None) -> Json:
        return await self._call("get", _target(path, params), None, decode)

    async def get_raw(self, target: str, headers: Headers) -> Reply:
        """Return the reply to a GET whatever its status, as from a pod behind the proxy."""
        return await self._attempt("GET", target, headers, b"")

    async def page(self, path: str, params: Params) -> Page:
        return await self._call("get", _target(path, params), None, read_page)

    async def create(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        return await self._call("create", f"{path}?dryRun=All" if dry_run else path, body, decode)

    async def replace(self, path: str, body: Json) -> Json:
        return await self._call("replace", path, body, decode)

    async def patch(self, path: str, body: Json) -> Json:
        """Apply a strategic merge patch."""
        return await self._call("patch", path, body, decode)

    async def send(self, verb: str, path: str, body: Json) -> Json:
        """A write that is not sent again after a 429, since it may no longer be wanted then.

        The verb `amend` adds to the metadata of one version, and leaves the rest byte for byte.
        """
        if verb == "amend":
            encoded = await self._call("fetch", path, None, bytes, patient=False)
            try:
                amended = protobuf.with_metadata(encoded, body["metadata"])
            except ValueError as error:
                raise Unreachable(f"GET {path}: cannot use the reply: {error}") from error
            return await self._call(verb, path, amended, decode, patient=False)
        return await self._call(verb, path, body, decode, patient=False)

    async def delete(
        self, path: str, *, uid: str | None = None, grace_seconds: int | None = None
    ) -> Json:
        """Delete an object, provided that it still has the given UID."""
        options = {
            "preconditions": {"uid": uid},
            "gracePeriodSeconds": grace_seconds,
            "propagationPolicy": "Background",  # a Job's default is to orphan its pods
        }
        return await self._call("delete", path, options, decode)

    async def watch(
        self, path: str, params: Params, *, timeout: float
    ) -> AsyncGenerator[list[bytes], None]:
        """Yield the lines of a watch in batches, as they arrive, until the server ends it."""
        target = _target(path, {**params, "watch": "true"})
        try:
            async with self._transport.request("GET", target, _WANT_JSON, b"", timeout) as reply:
                if reply.status != 200:
                    raise _failure(await _whole(reply))
                _keep_alive(reply)
                self._observe("watch", "ok")
                unfinished: list[bytes] = []
                async for chunk in reply.content.iter_any():
                    unfinished.append(chunk)
                    if b"\n" in chunk:
                        *lines, rest = b"".join(unfinished).split(b"\n")
                        unfinished = [rest]
                        yield lines
        except ApiError as error:
            self._observe("watch", type(error).__name__.lower())
            if isinstance(error, Refused) and error.code == 401:
                await self._credentials.replace_rejected()
            raise

    async def _call(
        self, verb: str, path: str, body: object, read: Callable[[bytes], T], patient: bool = True
    ) -> T:
        method, media = _VERBS[verb]
        headers = {"Accept": media} if body is None else {"Content-Type": media, **_WANT_JSON}
        data = b"" if body is None else body if isinstance(body, bytes) else orjson.dumps(body)
        try:
            for tries_left in reversed(range(ATTEMPTS)):
                used = self._credentials.headers, self._credentials.certificates
                reply = await self._attempt(method, path, headers, data)
                if 200 <= reply.status < 300:
                    break
                failure = _failure(reply)
                if not (tries_left and await self._wait_to_repeat(failure, used, patient)):
                    raise failure
            try:
                value = read(reply.body)
            except ValueError as error:
                raise Unknown(f"{method} {path}: the reply is not JSON: {error}") from error
        except ApiError as error:
            self._observe(verb, type(error).__name__.lower())
            raise
        self._observe(verb, "ok")
        return value

    async def _wait_to_repeat(self, failure: ApiError, used: object, patient: bool) -> bool:
        """Wait for new credentials or for the end of a pause. Return False if neither helps."""
        code, pause = isinstance(failure, Refused) and failure.code, failure.retry_after
        if code == 401:
            await self._credentials.replace_rejected()
            return (self._credentials.headers, self._credentials.certificates) != used
        if code == 429 and patient and pause is not None and pause <= LONGEST_RETRY_AFTER_SECONDS:
            await anyio.sleep(pause)
            return True
        return False

    async def _attempt(self, method: str, target: str, head: Headers, body: bytes) -> Reply:
        transport, is_direct = self._transport, not self._credentials.configuration.proxy
        async with self._turns:
            if method == "POST" and target.endswith("/binding") and is_direct:
                return await transport.bind(target, body, self._timeout)
            async with transport.request(method, target, head, body, self._timeout) as reply:
                return await _whole(reply)


async def _whole(reply: ClientResponse) -> Reply:
    return Reply(reply.status, reply.reason or "", await reply.read(), reply.headers)


def status_error(status: Json) -> ApiError:
    """The error that a Kubernetes Status object stands for."""
    code, reason, message = status["code"], status.get("reason", ""), status.get("message", "")
    retry_after = (status.get("details") or {}).get("retryAfterSeconds")
    if not 300 <= code < 500:
        return Unknown(f"{code} {reason}: {message}", retry_after)
    return Refused(code, reason, message, retry_after)


def _failure(reply: Reply) -> ApiError:
    # Flow control and load balancers answer in plain text or HTML, not with a Status.
    status = {"reason": reply.reason, "message": reply.body[:500].decode(errors="replace").strip()}
    with suppress(orjson.JSONDecodeError):
        parsed = orjson.loads(reply.body)
        if isinstance(parsed, dict) and parsed.get("kind") == "Status":
            status |= parsed
    error = status_error({**status, "code": reply.status})
    if (pause := reply.headers.get("Retry-After", "")).isdecimal():
        error.retry_after = float(pause)
    return error


def _keep_alive(reply: ClientResponse) -> None:
    stream = reply.connection and reply.connection.transport
    if stream and (peer := stream.get_extra_info("socket")):
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in _KEEPALIVE.keys() & vars(socket):
            peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _KEEPALIVE[option])


def _target(path: str, params: Params | None) -> str:
    return f"{path}?{urlencode(params)}" if params else path
