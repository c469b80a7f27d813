"""Finding credentials where kubectl would, and keeping them fresh."""

import asyncio
import logging
import math
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import anyio
import msgspec
from yarl import URL

from reconciler.kube.kubeconfig import Context, Section, read_files, source_of
from reconciler.kube.library import ApiClient, Configuration, incluster_config
from reconciler.kube.proxies import proxy_from_environment

log = logging.getLogger(__name__)  # structlog would add 0.1 s to the start of each command

REFRESH_SECONDS = 60.0
LOAD_TIMEOUT_SECONDS = 60.0  # an exec plugin may wait for someone to log in
TOKEN_FILE = Path(incluster_config.SERVICE_TOKEN_FILENAME)
AUTHORITY_FILE = Path(incluster_config.SERVICE_CERT_FILENAME)
RELOAD_GAP_SECONDS = 1.0  # so that a storm of 401s does not become one of plugin runs


class NoCredentials(Exception):
    """No usable credentials were found. The text says what was tried and what to do."""


class Credentials:
    """The library's `configuration` for one server, and the `headers` that say who we are.

    A renewal replaces both, and `certificates` if those changed. Read them for each request.
    """

    def __init__(self, kubeconfig: Path | None, user_overrides: Section) -> None:
        self.source, self.namespace, self.server = "in-cluster service account", "default", ""
        self.certificates: list[bytes] | None = None
        self._kubeconfig, self._overrides = kubeconfig, user_overrides
        self._context: Context | None = None
        self._refreshing: asyncio.Task[None] | None = None
        self._refreshed_at, self._rejected_at = time.monotonic(), -math.inf

    async def find(self, context: str | None) -> None:
        """Load those of the given file; else of KUBECONFIG or ~/.kube/config, else the pod's."""
        tried, source = [], f"kubeconfig {source_of(self._kubeconfig)}"
        if in_pod := "KUBERNETES_SERVICE_HOST" in os.environ:
            with suppress(OSError):
                file = TOKEN_FILE.with_name("namespace")
                self.namespace = os.environ.get("POD_NAMESPACE") or file.read_text().strip()
        try:
            files = read_files(self._kubeconfig)
            said = [each.get("current-context") or each.get("clusters") for each in files.values()]
            if not any([self._kubeconfig, context, *said]):
                try:
                    return await self._load()
                except Exception as error:
                    tried.append(f"{self.source}: {_describe(error) if in_pod else 'not in a pod'}")
            self._context = Context(files, context)
            self.source = f"{source} (context {self._context.name})"
            self.namespace = str(self._context.fields.get("namespace", self.namespace))
            await self._load()
        except Exception as error:  # the library lets any error of a file or provider through
            raise NoCredentials(
                "Found no usable Kubernetes credentials. Tried:\n"
                + "".join(f"  - {each}\n" for each in [f"{source}: {_describe(error)}", *tried])
                + "Set KUBECONFIG to a file that works with kubectl, or run in a pod that mounts "
                "its service account's token."
            ) from error

    def refresh_if_stale(self) -> None:
        """Refresh in the background, so that no request waits for a slow plugin."""
        if time.monotonic() >= self._refreshed_at + REFRESH_SECONDS and self._refreshing is None:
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
            if rejected and self._context:
                # By name, so that `kubectl config use-context` does not change who we are.
                self._context = Context(read_files(self._kubeconfig), self._context.name)
            await self._load()
        except Exception as error:
            fields = {"source": self.source, "error": _describe(error)}
            log.warning("cannot refresh credentials", extra=fields)
        finally:
            self._refreshed_at, self._refreshing = time.monotonic(), None

    async def _load(self) -> None:
        loaded, context = Configuration(), self._context
        if context is None:
            pod = incluster_config.InClusterConfigLoader(str(TOKEN_FILE), str(AUTHORITY_FILE))
            pod.load_and_set(loaded)
        else:
            with anyio.fail_after(LOAD_TIMEOUT_SECONDS):
                await context.load(loaded)
        server = str(loaded.host)
        if self.server not in ("", server):
            raise ValueError(f"they are now for another server, {server}")
        loaded.proxy = loaded.proxy or proxy_from_environment(server)
        if loaded.proxy and URL(loaded.proxy).scheme not in ("https", "http"):
            raise ValueError(
                f"the proxy for {server} is not an http:// or https:// one, and SOCKS is not "
                "supported. Change proxy-url or HTTPS_PROXY, or list the server in NO_PROXY."
            )
        loaded.trust_env = False  # or aiohttp reads ~/.netrc and the environment for each request
        loaded.connection_pool_maxsize = 0  # `Api` limits its calls, and watches come on top
        loaded.disable_strict_ssl_verification = True  # as in kubectl
        headers = [("Authorization", each.strip()) for each in loaded.api_key.values()]
        headers += _impersonation((context.user if context else {}) | self._overrides)
        if spoilt := [name for name, value in headers if not value.isprintable()]:
            raise ValueError(f"its {spoilt[0]} has a line break or a control character in it")
        files = filter(None, [loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file])
        certificates = [await anyio.Path(file).read_bytes() for file in files]
        if certificates != self.certificates:
            await ApiClient(loaded).close()  # raises if they are no good, and the old ones stay
            self.certificates = certificates
        self.configuration, self.headers, self.server = loaded, headers, server


def _impersonation(user: Section) -> list[tuple[str, str]]:
    """Return the headers for `as` and its like. The library would act as the real user."""
    headers = [("Impersonate-Uid", str(user["as-uid"]))] if "as-uid" in user else []
    groups = msgspec.convert(user.get("as-groups", []), list[str])
    headers += [("Impersonate-Group", group) for group in groups]
    for key, values in msgspec.convert(user.get("as-user-extra", {}), dict[str, list[str]]).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if headers and "as" not in user:
        raise ValueError("as-uid, as-groups and as-user-extra need `as` to name a user")
    return [("Impersonate-User", str(user["as"])), *headers] if "as" in user else []


def _describe(error: Exception) -> str:
    # The library quotes the whole kubeconfig entry that is at fault, with its secrets.
    return re.sub(r"\{'.*\}", "{...}", " ".join(str(error).split())) or type(error).__name__
