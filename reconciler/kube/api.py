"""Calls to the API server, in raw JSON. Each returns the reply or raises an ApiError.

A request is repeated only when the server has said that it did nothing: after a 429 with a
Retry-After, and after a 401 if there are newer credentials. A cancelled write may still land.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import aiohttp
import anyio
import orjson
from yarl import URL

from reconciler.kube.credentials import Credentials
from reconciler.kube.errors import ApiError, Refused, Unknown

Json = dict[str, Any]
Params = Mapping[str, str | int]

TIMEOUT_SECONDS = 30.0
ATTEMPTS = 4
LONGEST_RETRY_AFTER_SECONDS = 10.0  # a longer wait is the caller's to decide on

_METHODS = {"get": "GET", "create": "POST", "replace": "PUT", "patch": "PATCH", "delete": "DELETE"}


class Api:
    """Made by `Connection.client`."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        credentials: Credentials,
        connections: int,
        timeout: float,
        observe: Callable[[str, str], None] | None,
    ) -> None:
        self._session = session
        self._credentials = credentials
        # Calls queue here and not in aiohttp's pool, where the wait would use up their timeout.
        self._turns = asyncio.Semaphore(connections)
        self._timeout = _time_limit(timeout)
        self._observe = observe or (lambda verb, outcome: None)

    async def get(self, path: str, params: Params | None = None) -> Json:
        return await self._call("get", path, params, None)

    async def create(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        return await self._call("create", path, {"dryRun": "All"} if dry_run else None, body)

    async def replace(self, path: str, body: Json) -> Json:
        return await self._call("replace", path, None, body)

    async def patch(self, path: str, body: Json) -> Json:
        """Apply a strategic merge patch."""
        return await self._call("patch", path, None, body)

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
        return await self._call("delete", path, None, options)

    async def watch(
        self, path: str, params: Params, *, timeout: float
    ) -> AsyncGenerator[list[bytes], None]:
        """Yield the lines of a watch in batches, as they arrive, until the server ends it."""
        url = self._url(path, {**params, "watch": "true"})
        try:
            try:
                async with await self._send("GET", url, None, _time_limit(timeout)) as response:
                    if response.status != 200:
                        raise await _failure(response)
                    self._observe("watch", "ok")
                    # aiohttp's readline has a length limit, and costs a call for each line.
                    unfinished: list[bytes] = []
                    async for chunk in response.content.iter_any():
                        unfinished.append(chunk)
                        if b"\n" in chunk:
                            *lines, rest = b"".join(unfinished).split(b"\n")
                            unfinished = [rest]
                            yield lines
            except (aiohttp.ClientError, OSError) as error:
                raise _no_reply("GET", url, error) from error
        except ApiError as error:
            self._observe("watch", type(error).__name__.lower())
            if isinstance(error, Refused) and error.code == 401:
                await self._credentials.replace_rejected()
            raise

    async def _call(self, verb: str, path: str, params: Params | None, body: Json | None) -> Json:
        data = None if body is None else orjson.dumps(body)
        try:
            reply = await self._persist(_METHODS[verb], self._url(path, params), data)
        except ApiError as error:
            self._observe(verb, type(error).__name__.lower())
            raise
        self._observe(verb, "ok")
        return reply

    async def _persist(self, method: str, url: URL, data: bytes | None) -> Json:
        credentials = self._credentials
        for _ in range(ATTEMPTS - 1):
            used = credentials.authorization, credentials.tls
            try:
                return await self._attempt(method, url, data)
            except Refused as refusal:
                pause = refusal.retry_after
                if refusal.code == 401:
                    await credentials.replace_rejected()
                    if (credentials.authorization, credentials.tls) == used:
                        raise
                elif refusal.code == 429 and pause is not None:
                    if pause > LONGEST_RETRY_AFTER_SECONDS:
                        raise
                    await anyio.sleep(pause)
                else:
                    raise
        return await self._attempt(method, url, data)

    async def _attempt(self, method: str, url: URL, data: bytes | None) -> Json:
        try:
            async with self._turns, await self._send(method, url, data, self._timeout) as response:
                if response.status >= 300:
                    raise await _failure(response)
                reply: Json = orjson.loads(await response.read())
                return reply
        except (aiohttp.ClientError, OSError, orjson.JSONDecodeError) as error:
            raise _no_reply(method, url, error) from error

    async def _send(
        self, method: str, url: URL, data: bytes | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        credentials = self._credentials
        credentials.refresh_if_due()
        headers = {"Authorization": credentials.authorization} if credentials.authorization else {}
        if data is not None:
            headers["Content-Type"] = (
                "application/strategic-merge-patch+json"
                if method == "PATCH"
                else "application/json"
            )
        return await self._session.request(
            method,
            url,
            data=data,
            headers=headers,
            timeout=timeout,
            allow_redirects=False,
            ssl=credentials.tls,
            server_hostname=credentials.server_name,
        )

    def _url(self, path: str, params: Params | None) -> URL:
        query = f"?{urlencode(params)}" if params else ""
        return URL(f"{self._credentials.server}{path}{query}", encoded=True)


def status_error(status: Json) -> ApiError:
    """The error that a Kubernetes Status object stands for."""
    code, reason, message = status["code"], status.get("reason", ""), status.get("message", "")
    retry_after = (status.get("details") or {}).get("retryAfterSeconds")
    if code >= 500:
        return Unknown(f"{code} {reason}: {message}", retry_after)
    return Refused(code, reason, message, retry_after)


async def _failure(response: aiohttp.ClientResponse) -> ApiError:
    # Flow control and load balancers answer in plain text or HTML, not with a Status.
    text = await response.text("utf-8", errors="replace")
    status = {"reason": response.reason or "", "message": text[:500].strip()}
    with suppress(orjson.JSONDecodeError):
        body = orjson.loads(text)
        if isinstance(body, dict) and body.get("kind") == "Status":
            status |= body
    error = status_error({**status, "code": response.status})
    if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
        error.retry_after = float(retry_after)
    return error


def _no_reply(method: str, url: URL, error: Exception) -> Unknown:
    return Unknown(f"{method} {url.path}: {str(error) or 'no reply in time'}")


def _time_limit(seconds: float) -> aiohttp.ClientTimeout:
    # Connecting gives up first, so that it is reported as Unreachable and not as Unknown.
    return aiohttp.ClientTimeout(total=seconds, connect=min(seconds / 3, 10))
