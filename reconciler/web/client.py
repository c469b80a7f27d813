"""Asking a running scheduler, at a URL or through the API server of a kubeconfig."""

import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
import orjson
from kubernetes_asyncio.config import list_kube_config_contexts
from yarl import URL

from reconciler.kube.connection import Connection
from reconciler.kube.credentials import NoCredentials, find_credentials
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import LEASES, PODS
from reconciler.kube.proxies import proxy_from_environment
from reconciler.model.json import Json
from reconciler.web.address import TOKEN_HEADER, Address, address_in

_TIMEOUT_SECONDS = 20


class NoAnswer(Exception):
    """Its text says what was tried and what to do."""


def current_namespace(kubeconfig: Path | None) -> str:
    # A URL needs no kubeconfig, and `ask_the_leader` says what is wrong with one.
    with suppress(Exception):
        _, current = list_kube_config_contexts(str(kubeconfig) if kubeconfig else None)
        if current and (namespace := current["context"].get("namespace")):
            return str(namespace)
    return "default"


async def ask_at(url: str, path: str, token: str | None) -> Json:
    base = url.strip().rstrip("/").removesuffix("/ws/v1")
    return await _get((base if "://" in base else f"http://{base}") + path, token, {})


async def ask_the_leader(
    kubeconfig: Path | None, name: str, namespace: str | None, path: str, token: str | None
) -> Json:
    """Find it by its Lease, which is called `name`, and go through its pod's proxy."""
    try:
        credentials = await find_credentials(kubeconfig)
        connection = Connection(credentials)
    except NoCredentials as error:
        raise NoAnswer(f"{error}\nOr give the scheduler's address with --url.") from error
    namespace, leader = await _find_leader(connection, name, namespace)
    if leader.ip.is_loopback and leader.host == socket.gethostname():  # as in the demo
        return await ask_at(str(leader.url), path, token)
    proxy = f"{PODS.path(namespace, leader.host)}:{leader.port}/proxy"
    return await _get(
        credentials.server.rstrip("/") + proxy + path,
        token,
        {"Authorization": credentials.authorization} if credentials.authorization else {},
        ssl=credentials.tls,
        server_hostname=credentials.server_name,
        proxy=credentials.proxy_url or proxy_from_environment(credentials.server),
    )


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
        raise NoAnswer(
            f"Cannot read the scheduler's Lease: {error}. {advice}, or --url."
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


async def _get(url: str, token: str | None, headers: dict[str, str], **options: Any) -> Json:
    if token:
        headers[TOKEN_HEADER] = token.strip()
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
            raise NoAnswer(_complaint(reply.status, answer))
    raise NoAnswer(f"{url} answers {reply.status} {reply.reason}, and not as this scheduler does")


def _complaint(status: int, answer: Json) -> str:
    if answer.get("kind") == "Status":
        return (
            f"The API server cannot pass the question on to the scheduler: {answer['message']}. "
            "With `kubectl port-forward` to it, you can give --url instead."
        )
    if status == 401:
        return f"{answer['message']}. Give one with --token, such as from `kubectl create token`."
    return str(answer["message"])
