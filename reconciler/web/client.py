"""Asking a running scheduler, at a URL or through the API server of a kubeconfig."""

import socket
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode

import aiohttp
import orjson
from yarl import URL

from reconciler.kube.api import Api
from reconciler.kube.connection import Connection, NoCredentials, context_namespace, find_cluster
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import CONFIG_MAPS, LEASES, PODS, Kind
from reconciler.kube.transport import Reply
from reconciler.model.json import Json
from reconciler.web.address import (
    REPLICA_HEADER,
    TOKEN_HEADER,
    VERSION_HEADER,
    Address,
    address_in,
)
from reconciler.web.sign_in import SHORTEST_SECONDS, Identity, request_token, sign_in_name, who_am_i

_TIMEOUT_SECONDS = 20
_SERVICES = Kind("v1", "Service", "services")


class NoAnswer(Exception):
    """A question has failed. The text says what was tried and what to do."""


class NotFound(NoAnswer):
    """The scheduler itself has answered 404."""


class Forbidden(NoAnswer):
    """The scheduler itself has answered 403."""


class _Installed(NamedTuple):
    """What the chart publishes about itself in kube-public, if the API needs a token."""

    namespace: str
    service: str  # NAME:PORT


@dataclass(slots=True)
class Scheduler:
    """A client of a running scheduler.

    Without a URL, each question starts from the Lease `name`, so a watch follows a failover.

    The kubeconfig's credentials go only to the API server. The scheduler gets a sign-in token.
    """

    url: str | None
    kubeconfig: Path | None
    context: str | None
    as_user: str | None
    as_groups: Sequence[str]
    name: str
    namespace: str | None
    token: str | None
    warn: Callable[[str], None]
    other_version: str | None = None  # the scheduler's, once it is known to differ from ours
    _connection: Connection | None = None
    _installed: _Installed | None = None
    _signed_in: tuple[str, float] = ("", 0)  # a token, and when to get the next

    def users_namespace(self) -> str:
        """Return the namespace that kubectl would use."""
        try:
            return context_namespace(self.kubeconfig, self.context)
        except NoCredentials as error:
            if self.context:
                raise NoAnswer(f"Cannot use --context with the kubeconfig: {error}") from error
            return "default"  # a URL needs no kubeconfig, and `ask` says what is wrong with one

    async def connection(self) -> Connection:
        if self._connection is None:
            self._connection = await find_cluster(
                self.kubeconfig, self.context, as_user=self.as_user, as_groups=self.as_groups
            )
        return self._connection

    async def ask(self, *route: str, **query: str | list[str] | None) -> Json:
        """Get the route under /ws/v1/reconciler that has these parts."""
        path = "/ws/v1/reconciler/" + "/".join(quote(part, safe="") for part in route)
        if given := {name: value for name, value in query.items() if value}:
            path += f"?{urlencode(given, doseq=True)}"
        reply = await self.get(path)
        with suppress(orjson.JSONDecodeError):
            answer = orjson.loads(reply.body)
            if isinstance(answer, dict) and reply.status == 200:
                return answer
            if isinstance(answer, dict) and "message" in answer:
                raise _complaint(reply.status, answer)
        where = self.url or "The API server's proxy"
        raise NoAnswer(
            f"{where} answers {reply.status} {reply.reason}, and not as this scheduler does"
        )

    async def get(self, path: str) -> Reply:
        """Return the scheduler's reply, whatever its status. `path` is quoted, with any query."""
        if self.token and (self.as_user or self.as_groups):
            raise NoAnswer("--as needs the kubeconfig's credentials, so leave out --token")
        reply = await (self._at_url(self.url, path) if self.url else self._by_kubeconfig(path))
        if reply.status == 401:
            self._signed_in = "", 0
        theirs = reply.headers.get(VERSION_HEADER.lower(), "older")
        if REPLICA_HEADER.lower() in reply.headers and theirs != self.other_version:
            self._compare_version(theirs)
        return reply

    async def sign_in(self, seconds: int) -> str:
        """Return a new token that proves who the user is, to this scheduler only."""
        async with self._api() as api:
            return await self._new_token(api, seconds)

    async def _at_url(self, url: str, path: str) -> Reply:
        base = url.strip().rstrip("/").removesuffix("/ws/v1")
        url = (base if "://" in base else f"http://{base}") + path
        reply = await _get(url, self.token or self._signed_in[0])
        if reply.status != 401 or self.token:
            return reply
        self._signed_in = "", 0
        async with self._api("Or give --token, which the scheduler asks for.") as api:
            return await _get(url, await self._current_token(api))

    async def _by_kubeconfig(self, path: str) -> Reply:
        async with self._api() as api:
            installed = await self._find_installed(api)
            home = installed.namespace if installed else self.namespace
            home, leader = await _find_leader(api, self.name, home)
            token = self.token or (installed and await self._current_token(api))
            if leader.ip.is_loopback and leader.host == socket.gethostname():  # as in the demo
                return await _get(f"{leader.url}{path}", token)
            if installed:  # RBAC can name a Service, while a pod's name changes
                proxy = f"{_SERVICES.path(home)}/{quote(installed.service, safe=':')}/proxy"
            else:
                proxy = f"{PODS.path(home, leader.host)}:{leader.port}/proxy"
            try:
                return await api.get_raw(proxy + path, _headers(token))
            except ValueError as error:
                raise NoAnswer(f"Cannot send the token: {error}") from error

    @asynccontextmanager
    async def _api(
        self, otherwise: str = "Or give the scheduler's address with --url."
    ) -> AsyncIterator[Api]:
        try:
            connection = await self.connection()
        except NoCredentials as error:
            raise NoAnswer(f"{error}\n{otherwise}") from error
        try:
            async with connection.client(timeout=_TIMEOUT_SECONDS) as api:
                yield api
        except Refused as error:
            raise NoAnswer(f"The API server at {connection.server} refuses: {error}") from error
        except ApiError as error:
            where = connection.server
            raise NoAnswer(f"Cannot reach the API server at {where}: {error}") from error

    async def _find_installed(self, api: Api) -> _Installed | None:
        if self._installed is None:
            try:
                said = await api.get(CONFIG_MAPS.path("kube-public", sign_in_name(self.name)))
            except Refused as refusal:
                if refusal.code not in (403, 404):
                    raise
                return None
            data = said.get("data", {})
            if data.keys() >= {*_Installed._fields} and self.namespace in (None, data["namespace"]):
                self._installed = _Installed(data["namespace"], data["service"])
        return self._installed

    async def _current_token(self, api: Api) -> str:
        if time.time() >= self._signed_in[1]:
            token = await self._new_token(api, SHORTEST_SECONDS)
            self._signed_in = token, time.time() + SHORTEST_SECONDS / 2
        return self._signed_in[0]

    async def _new_token(self, api: Api, seconds: int) -> str:
        if (installed := await self._find_installed(api)) is None:
            raise NoAnswer(
                f"Cannot sign in: the ConfigMap kube-public/{sign_in_name(self.name)} is missing, "
                "or not for you to read. Check --scheduler-name, or give --token."
            )
        user = Identity.from_user_info(await who_am_i(api))
        return await request_token(api, installed.namespace, self.name, user, seconds)

    def _compare_version(self, theirs: str) -> None:
        if theirs != (ours := version("gang-reconciler")):
            self.other_version = theirs
            self.warn(
                f"this command's version is {ours}, and the scheduler's is {theirs}. "
                "Install the one that matches."
            )


async def _find_leader(api: Api, name: str, namespace: str | None) -> tuple[str, Address]:
    try:
        if namespace:
            leases = [await api.get(LEASES.path(namespace, name))]
        else:
            by_name = {"fieldSelector": f"metadata.name={name}"}
            leases = (await api.get(LEASES.path(), by_name))["items"]
    except Refused as error:
        advice = "Check --scheduler-namespace" if namespace else "Give --scheduler-namespace"
        if error.code == 403 and namespace:
            advice = "Ask for a binding to the scheduler's viewer Role"
        raise NoAnswer(
            f"Cannot read the scheduler's Lease: {error}. {advice}, or use --url."
        ) from error
    leaders = {
        lease["metadata"]["namespace"]: address
        for lease in leases
        if (address := address_in(lease["spec"].get("holderIdentity") or ""))
    }
    if not leaders:
        raise NoAnswer(
            f"No scheduler holds a Lease named {name} in this cluster. If one is running under "
            "another name, give --scheduler-name."
        )
    if len(leaders) > 1:
        raise NoAnswer(
            f"Namespaces {', '.join(leaders)} each have a Lease named {name}. "
            "Choose with --scheduler-namespace."
        )
    return leaders.popitem()


def _headers(token: str | None) -> dict[str, str]:
    return {TOKEN_HEADER: token.strip()} if token else {}


async def _get(url: str, token: str | None) -> Reply:
    try:
        async with aiohttp.request(
            "GET",
            URL(url, encoded=True),
            headers=_headers(token),
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
            allow_redirects=False,
        ) as reply:
            return Reply(reply.status, reply.reason or "", await reply.read(), reply.headers)
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise NoAnswer(f"Cannot get {url}: {str(error) or 'no answer in time'}") from error


def _complaint(status: int, answer: Json) -> NoAnswer:
    message = str(answer["message"])
    if answer.get("kind") == "Status":
        return NoAnswer(
            f"The API server cannot pass the question on to the scheduler: {message}. "
            "With `kubectl port-forward` to it, you can give --url instead."
        )
    if status == 401:
        return NoAnswer(f"{message}. Give one with --token.")
    return {403: Forbidden, 404: NotFound}.get(status, NoAnswer)(message)
