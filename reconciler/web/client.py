"""Asking a running scheduler, at a URL or through the API server of a kubeconfig."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import orjson
from yarl import URL

from reconciler.kube.connection import Connection
from reconciler.kube.credentials import Credentials, NoCredentials, find_credentials
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import LEASES, PODS
from reconciler.kube.kubeconfig import Kubeconfig, KubeconfigError
from reconciler.kube.proxies import proxy_from_environment
from reconciler.model.json import Json
from reconciler.web.address import TOKEN_HEADER, Address, address_in

_TIMEOUT_SECONDS = 20


class NoAnswer(Exception):
    """Its text says what was tried and what to do."""


class NotFound(NoAnswer):
    """The scheduler itself says so."""


@dataclass(slots=True)
class Scheduler:
    """Without a URL, each question goes to the holder of the Lease `name`, through its pod's
    proxy. So a command that keeps asking follows a failover."""

    url: str | None
    kubeconfig: Path | None
    context: str | None
    name: str
    namespace: str | None
    token: str | None
    _credentials: Credentials | None = None

    def users_namespace(self) -> str:
        """The one that kubectl would use."""
        try:
            return Kubeconfig(self.kubeconfig).choose(self.context).context.namespace or "default"
        except (KubeconfigError, OSError) as error:
            if self.context:
                raise NoAnswer(f"Cannot use --context with the kubeconfig: {error}") from error
            return "default"  # a URL needs no kubeconfig, and `ask` says what is wrong with one

    async def connection(self) -> Connection:
        return Connection(await self._current_credentials())

    async def ask(self, *route: str, **query: str | list[str] | None) -> Json:
        """Get the route under /ws/v1/reconciler that has these parts."""
        path = "/ws/v1/reconciler/" + "/".join(quote(part, safe="") for part in route)
        if given := {name: value for name, value in query.items() if value}:
            path += f"?{urlencode(given, doseq=True)}"
        if self.url:
            base = self.url.strip().rstrip("/").removesuffix("/ws/v1")
            return await _get((base if "://" in base else f"http://{base}") + path, self.token, [])
        try:
            credentials = await self._current_credentials()
            connection = Connection(credentials)
        except NoCredentials as error:
            raise NoAnswer(f"{error}\nOr give the scheduler's address with --url.") from error
        namespace, leader = await _find_leader(connection, self.name, self.namespace)
        if leader.ip.is_loopback and leader.host == socket.gethostname():  # as in the demo
            return await _get(f"{leader.url}{path}", self.token, [])
        proxy = f"{PODS.path(namespace, leader.host)}:{leader.port}/proxy"
        return await _get(
            credentials.server.rstrip("/") + proxy + path,
            self.token,
            credentials.headers,
            ssl=credentials.tls,
            server_hostname=credentials.server_name,
            proxy=credentials.proxy_url or proxy_from_environment(credentials.server),
        )

    async def _current_credentials(self) -> Credentials:
        if self._credentials is None:
            self._credentials = await find_credentials(self.kubeconfig, self.context)
        return self._credentials


async def _find_leader(
    connection: Connection, name: str, namespace: str | None
) -> tuple[str, Address]:
    try:
        async with connection.client(timeout=_TIMEOUT_SECONDS) as api:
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
    except ApiError as error:
        raise NoAnswer(f"Cannot reach the API server at {connection.server}: {error}") from error
    held = {
        lease["metadata"]["namespace"]: address
        for lease in leases
        if (address := address_in(lease["spec"].get("holderIdentity") or ""))
    }
    if not held:
        raise NoAnswer(
            f"No scheduler holds a Lease named {name} on {connection.server}. If one is running "
            "under another name, give --scheduler-name."
        )
    if len(held) > 1:
        raise NoAnswer(
            f"Namespaces {', '.join(held)} each have a Lease named {name}. "
            "Choose with --scheduler-namespace."
        )
    return held.popitem()


async def _get(url: str, token: str | None, headers: list[tuple[str, str]], **options: Any) -> Json:
    if token:
        headers = [*headers, (TOKEN_HEADER, token.strip())]
    timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
    try:
        async with aiohttp.request(
            "GET",
            URL(url, encoded=True),
            headers=headers,
            timeout=timeout,
            allow_redirects=False,
            **options,
        ) as reply:
            body = await reply.read()
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise NoAnswer(f"Cannot get {url}: {str(error) or 'no answer in time'}") from error
    with suppress(orjson.JSONDecodeError):
        answer = orjson.loads(body)
        if isinstance(answer, dict) and reply.status == 200:
            return answer
        if isinstance(answer, dict) and "message" in answer:
            missing = reply.status == 404 and answer.get("kind") != "Status"
            raise (NotFound if missing else NoAnswer)(_complaint(reply.status, answer))
    raise NoAnswer(f"{url} answers {reply.status} {reply.reason}, and not as this scheduler does")


def _complaint(status: int, answer: Json) -> str:
    if answer.get("kind") == "Status":
        return (
            f"The API server cannot pass the question on to the scheduler: {answer['message']}. "
            "With `kubectl port-forward` to it, you can give --url instead."
        )
    if status == 401:
        return f"{answer['message']}. Give one with --token, such as from `kubectl create token`."
    if status == 403:
        return f"{answer['message']}. Ask for a binding to the scheduler's viewer ClusterRole."
    if answer["message"] == "404: Not Found":
        return "The scheduler has no such route. Upgrade it to this command's version."
    return str(answer["message"])
