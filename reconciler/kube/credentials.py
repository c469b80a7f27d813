"""Finding credentials through kubernetes-asyncio, and keeping them fresh."""

import asyncio
import math
import os
import re
import ssl
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio
import structlog
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException, load_incluster_config, load_kube_config

log = structlog.get_logger()

REFRESH_SECONDS = 60.0
LOAD_TIMEOUT_SECONDS = 60.0  # an exec plugin may wait for someone to log in
RELOAD_GAP_SECONDS = 1.0  # so that a storm of 401s does not become one of plugin runs

# Loads the credentials again. The flag says that the server rejected the last ones.
Reload = Callable[[bool], Awaitable[Configuration]]


class NoCredentials(Exception):
    """No usable credentials were found. The text says what was tried and what to do."""


class Credentials:
    """The token and TLS context for one server. Read them anew for each request."""

    def __init__(self, source: str, configuration: Configuration, reload: Reload) -> None:
        self.source = source
        self.server = str(configuration.host)
        self.server_name: str | None = configuration.tls_server_name
        self.proxy_url: str | None = configuration.proxy
        self._reload = reload
        self._certificates: list[bytes] | None = None
        self._refreshing: asyncio.Task[None] | None = None
        self._refresh_at = time.monotonic() + REFRESH_SECONDS
        self._rejected_at = -math.inf
        self._adopt(configuration)

    def refresh_if_due(self) -> None:
        """Refresh in the background, so that no request waits for a slow plugin."""
        if time.monotonic() >= self._refresh_at and self._refreshing is None:
            self._refreshing = asyncio.create_task(self._refresh(rejected=False))

    async def replace_rejected(self) -> None:
        """Look for new credentials, after a 401."""
        if self._refreshing is None and time.monotonic() - self._rejected_at > RELOAD_GAP_SECONDS:
            self._rejected_at = time.monotonic()
            self._refreshing = asyncio.create_task(self._refresh(rejected=True))
        if self._refreshing is not None:
            await asyncio.wait([self._refreshing])

    def close(self) -> None:
        if self._refreshing is not None:
            self._refreshing.cancel()

    async def _refresh(self, *, rejected: bool) -> None:
        try:
            with anyio.fail_after(LOAD_TIMEOUT_SECONDS):
                self._adopt(await self._reload(rejected))
        except Exception as error:  # the library lets any error of a file or plugin through
            log.warning("cannot refresh credentials", source=self.source, error=_describe(error))
        finally:
            self._refresh_at = time.monotonic() + REFRESH_SECONDS
            self._refreshing = None

    def _adopt(self, configuration: Configuration) -> None:
        if configuration.host != self.server:
            raise ConfigException(f"they are now for another server, {configuration.host}")
        authorization: str = configuration.api_key.get("BearerToken", "").strip()
        if not authorization.isprintable():
            raise ConfigException("the token has a line break or a control character in it")
        files = (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
        certificates = [Path(file).read_bytes() for file in files if file]
        if certificates != self._certificates:
            # A new context retires the old certificate's connections.
            self.tls = _tls_context(configuration)
            self._certificates = certificates
        self.authorization = authorization


async def find_credentials(kubeconfig: Path | None) -> Credentials:
    """Those of the given file; else the pod's own, else those of KUBECONFIG or ~/.kube/config."""
    tried = []
    if kubeconfig is None:
        try:
            return await _from_service_account()
        except (ConfigException, OSError) as error:
            in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
            tried.append(f"in-cluster service account: {error if in_pod else 'not in a pod'}")
    paths = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    try:
        with anyio.fail_after(LOAD_TIMEOUT_SECONDS):
            return await _from_kubeconfig(paths)
    except Exception as error:  # the library lets any error of a file or plugin through
        tried.append(f"kubeconfig {paths}: {_describe(error)}")
        raise NoCredentials(
            "Found no usable Kubernetes credentials. Tried:\n"
            + "".join(f"  - {attempt}\n" for attempt in tried)
            + "Set KUBECONFIG to a file that works with kubectl, or run in a pod that mounts "
            "its service account's token."
        ) from error


async def _from_service_account() -> Credentials:
    async def load(rejected: bool) -> Configuration:
        configuration = Configuration()
        load_incluster_config(configuration, try_refresh_token=False)
        return configuration

    return Credentials("in-cluster service account", await load(False), load)


async def _from_kubeconfig(paths: str) -> Credentials:
    _require_content(paths)
    first = Configuration()
    loader = await load_kube_config(paths, client_configuration=first)
    # Pinned, so that `kubectl config use-context` does not change who we are.
    context = (loader.current_context or {})["name"]

    async def reload(rejected: bool) -> Configuration:
        nonlocal loader
        configuration = Configuration()
        if rejected:  # the old loader would offer its plugin's token until that expires
            loader = await load_kube_config(paths, context, configuration)
        else:
            await loader.load_and_set(configuration)
        return configuration

    return Credentials(f"kubeconfig {paths} (context {context})", first, reload)


def _require_content(paths: str) -> None:
    """Name the two commonest faults, which the library reports obscurely."""
    files = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    found = [file for file in files if file.exists()]
    if not found:
        raise ConfigException("no such file")
    for file in found:
        if not file.read_bytes().strip():
            raise ConfigException(f"{file} is empty")


def _tls_context(configuration: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python 3.13's strict mode rejects cluster CAs that kubectl accepts.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _describe(error: Exception) -> str:
    if isinstance(error, FileNotFoundError) and error.filename is None:  # uvloop names no file
        return "its user's exec command is not installed, or not on PATH"
    # The library quotes the whole kubeconfig entry that is at fault, with its secrets.
    text = re.sub(r"\{'.*\}", "{...}", " ".join(str(error).split()))
    return text or type(error).__name__
