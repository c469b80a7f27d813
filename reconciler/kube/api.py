"""Calls to the API server, in raw JSON. Each returns the reply or raises an ApiError.

A request is repeated only when the server has said that it did nothing: after a 429 with a
Retry-After, and after a 401 if there are newer credentials. A cancelled write may still land.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import anyio
import orjson

from reconciler.kube import protobuf
from reconciler.kube.credentials import Credentials
from reconciler.kube.decoding import Page, decode, read_page
from reconciler.kube.errors import ApiError, Refused, Unknown, Unreachable
from reconciler.kube.transport import Transport
from reconciler.kube.wire import Broken, Wire

Json = dict[str, Any]
Params = Mapping[str, str | int]
T = TypeVar("T")

ATTEMPTS = 4
LONGEST_RETRY_AFTER_SECONDS = 10.0  # a longer wait is the caller's to decide on

_METHODS = {
    "get": "GET",
    "create": "POST",
    "replace": "PUT",
    "patch": "PATCH",
    "merge": "PATCH",
    "delete": "DELETE",
    "fetch": "GET",
    "amend": "PUT",
}
# Custom resources refuse a strategic merge patch.
_MEDIA = {
    "patch": "strategic-merge-patch+json",
    "merge": "merge-patch+json",
    "fetch": protobuf.MEDIA,
    "amend": protobuf.MEDIA,
}


class Reply(NamedTuple):
    status: int
    reason: str
    body: bytes
    headers: Mapping[str, str]  # by lower-case name


class Api:
    """Made by `Connection.client`."""

    def __init__(
        self,
        transport: Transport,
        credentials: Credentials,
        connections: int,
        timeout: float,
        observe: Callable[[str, str], None] | None,
    ) -> None:
        self._transport = transport
        self._credentials = credentials
        self._turns = asyncio.Semaphore(connections)
        self._timeout = timeout
        self._observe = observe or (lambda verb, outcome: None)

    async def get(self, path: str, params: Params | None = None) -> Json:
        return await self._call("get", path, params, None, decode)

    async def get_raw(self, target: str, headers: Mapping[str, str]) -> Reply:
        """Return the reply to a GET whatever its status, as from a pod behind the server's proxy.

        `target` is a quoted path, with any query.
        """
        if not all(value.isprintable() for value in headers.values()):
            raise ValueError("a header has a control character in it")
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        wire = await self._transport.send("GET", target, b"", self._timeout, headers=lines)
        try:
            body = await wire.read()
            return Reply(wire.code, wire.reason.decode(errors="replace"), body, wire.headers)
        except Broken as error:
            raise Unknown(f"GET {target}: {error}") from error
        finally:
            self._transport.release(wire)

    async def page(self, path: str, params: Params) -> Page:
        return await self._call("get", path, params, None, read_page)

    async def create(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        params = {"dryRun": "All"} if dry_run else None
        return await self._call("create", path, params, body, decode)

    async def replace(self, path: str, body: Json) -> Json:
        return await self._call("replace", path, None, body, decode)

    async def patch(self, path: str, body: Json) -> Json:
        """Apply a strategic merge patch."""
        return await self._call("patch", path, None, body, decode)

    async def send(self, verb: str, path: str, body: Json) -> Json:
        """A write that is not sent again after a 429, since it may no longer be wanted then.

        The verb `amend` adds to the metadata of one version, and leaves the rest byte for byte.
        """
        if verb == "amend":
            encoded = await self._call("fetch", path, None, None, bytes, patient=False)
            try:
                amended = protobuf.with_metadata(encoded, body["metadata"])
            except ValueError as error:
                raise Unreachable(f"GET {path}: cannot use the reply: {error}") from error
            return await self._call(verb, path, None, amended, decode, patient=False)
        return await self._call(verb, path, None, body, decode, patient=False)

    async def delete(
        self,
        path: str,
        *,
        uid: str | None = None,
        resource_version: int | str | None = None,
        grace_seconds: int | None = None,
    ) -> Json:
        """Delete an object, provided that it still has the given UID and resourceVersion."""
        version = None if resource_version is None else str(resource_version)
        options = {
            "preconditions": {"uid": uid, "resourceVersion": version},
            "gracePeriodSeconds": grace_seconds,
            "propagationPolicy": "Background",  # a Job's default is to orphan its pods
        }
        return await self._call("delete", path, None, options, decode)

    async def watch(
        self, path: str, params: Params, *, timeout: float
    ) -> AsyncGenerator[list[bytes], None]:
        """Yield the lines of a watch in batches, as they arrive, until the server ends it."""
        target = _target(path, {**params, "watch": "true"})
        try:
            wire = await self._transport.send("GET", target, b"", timeout, streaming=True)
            try:
                chunk = await wire.read()
                if wire.code != 200:
                    raise _failure(wire, chunk)
                self._observe("watch", "ok")
                unfinished: list[bytes] = []
                while chunk or not wire.complete:
                    unfinished.append(chunk)
                    if b"\n" in chunk:
                        *lines, rest = b"".join(unfinished).split(b"\n")
                        unfinished = [rest]
                        yield lines
                    chunk = await wire.read()
            except Broken as error:
                raise Unknown(f"GET {path}: {error}") from error
            finally:
                self._transport.release(wire)
        except ApiError as error:
            self._observe("watch", type(error).__name__.lower())
            if isinstance(error, Refused) and error.code == 401:
                await self._credentials.replace_rejected()
            raise

    async def _call(
        self,
        verb: str,
        path: str,
        params: Params | None,
        body: Json | bytes | None,
        read: Callable[[bytes], T],
        patient: bool = True,
    ) -> T:
        method = _METHODS[verb]
        data = b"" if body is None else body if isinstance(body, bytes) else orjson.dumps(body)
        try:
            text = await self._persist(verb, _target(path, params), data, patient)
            try:
                reply = read(text)
            except ValueError as error:
                raise Unknown(f"{method} {path}: the reply is not JSON: {error}") from error
        except ApiError as error:
            self._observe(verb, type(error).__name__.lower())
            raise
        self._observe(verb, "ok")
        return reply

    async def _persist(self, verb: str, target: str, data: bytes, patient: bool) -> bytes:
        credentials = self._credentials
        for _ in range(ATTEMPTS - 1):
            used = credentials.authorization, credentials.tls
            try:
                return await self._attempt(verb, target, data)
            except Refused as refusal:
                pause = refusal.retry_after
                if refusal.code == 401:
                    await credentials.replace_rejected()
                    if (credentials.authorization, credentials.tls) == used:
                        raise
                elif refusal.code == 429 and pause is not None and patient:
                    if pause > LONGEST_RETRY_AFTER_SECONDS:
                        raise
                    await anyio.sleep(pause)
                else:
                    raise
        return await self._attempt(verb, target, data)

    async def _attempt(self, verb: str, target: str, data: bytes) -> bytes:
        method, media = _METHODS[verb], _MEDIA.get(verb, "json")
        async with self._turns:
            wire = await self._transport.send(method, target, data, self._timeout, media=media)
            try:
                body = await wire.read()
                if not 200 <= wire.code < 300:
                    raise _failure(wire, body)
            except Broken as error:
                raise Unknown(f"{method} {target.partition('?')[0]}: {error}") from error
            finally:
                self._transport.release(wire)
        return body


def status_error(status: Json) -> ApiError:
    """The error that a Kubernetes Status object stands for."""
    code, reason, message = status["code"], status.get("reason", ""), status.get("message", "")
    retry_after = (status.get("details") or {}).get("retryAfterSeconds")
    if not 300 <= code < 500:
        return Unknown(f"{code} {reason}: {message}", retry_after)
    return Refused(code, reason, message, retry_after)


def _failure(head: Wire, body: bytes) -> ApiError:
    # Flow control and load balancers answer in plain text or HTML, not with a Status.
    reason, message = (each.decode(errors="replace").strip() for each in (head.reason, body[:500]))
    status = {"reason": reason, "message": message}
    with suppress(orjson.JSONDecodeError):
        parsed = orjson.loads(body)
        if isinstance(parsed, dict) and parsed.get("kind") == "Status":
            status |= parsed
    error = status_error({**status, "code": head.code})
    if head.retry_after.isdigit():
        error.retry_after = float(head.retry_after)
    return error


def _target(path: str, params: Params | None) -> str:
    return f"{path}?{urlencode(params)}" if params else path
