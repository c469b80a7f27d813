"""Finding credentials where kubectl would, and keeping them fresh."""

import asyncio
import logging
import math
import os
import re
import ssl
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from yarl import URL

from reconciler.kube.kubeconfig import Cluster, Kubeconfig, KubeconfigError, User, source_of
from reconciler.kube.login import Login, Proof, impersonation_headers

log = logging.getLogger(__name__)  # structlog would add 0.1 s to the start of each command

REFRESH_SECONDS = 60.0
LOAD_TIMEOUT_SECONDS = 60.0  # an exec plugin may wait for someone to log in
TOKEN_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")
AUTHORITY_FILE = TOKEN_FILE.with_name("ca.crt")
RELOAD_GAP_SECONDS = 1.0  # so that a storm of 401s does not become one of plugin runs


class _Loaded(NamedTuple):
    cluster: Cluster
    proof: Proof
    impersonation: list[tuple[str, str]]


# Loads the credentials again. The flag says that the server rejected the last ones.
Reload = Callable[[bool], Awaitable[_Loaded]]
Acting = Mapping[str, object]  # fields of a User that flags override


class NoCredentials(Exception):
    """No usable credentials were found. The text says what was tried and what to do."""


class Credentials:
    """The headers and TLS context for one server. Read them anew for each request.

    `headers` has the authorization and any impersonation, and a name can repeat in it.
    """

    def __init__(self, source: str, namespace: str, loaded: _Loaded, reload: Reload) -> None:
        self.source = source
        self.namespace = namespace
        self.server = loaded.cluster.server
        self.server_name = loaded.cluster.tls_server_name
        self.proxy_url = loaded.cluster.proxy_url
        self._reload = reload
        self._certificates: tuple[bytes, ...] | None = None
        self._refreshing: asyncio.Task[None] | None = None
        self._refresh_at = time.monotonic() + REFRESH_SECONDS
        self._rejected_at = -math.inf
        self._adopt(loaded)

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
            fields = {"source": self.source, "error": _describe(error)}
            log.warning("cannot refresh credentials", extra=fields)
        finally:
            self._refresh_at = time.monotonic() + REFRESH_SECONDS
            self._refreshing = None

    def _adopt(self, loaded: _Loaded) -> None:
        cluster, proof, headers = loaded
        if cluster.server != self.server:
            raise KubeconfigError(f"they are now for another server, {cluster.server}")
        if proof.authorization:
            headers = [("Authorization", proof.authorization), *headers]
        for name, value in headers:
            if not value.isprintable():
                what = "the token" if name == "Authorization" else name
                raise KubeconfigError(f"{what} has a line break or a control character in it")
        authority = cluster.authority()
        certificates = (authority, proof.certificate, proof.key)
        if certificates != self._certificates:
            # A new context retires the old certificate's connections.
            self.tls = _tls_context(authority, proof, insecure=cluster.insecure_skip_tls_verify)
            self._certificates = certificates
        self.authorization = proof.authorization
        self.headers = headers


async def find_credentials(
    kubeconfig: Path | None,
    context: str | None = None,
    as_user: str | None = None,
    as_groups: Sequence[str] = (),
) -> Credentials:
    """Those of the given file; else of KUBECONFIG or ~/.kube/config, else the pod's own."""
    flags = {"as_user": as_user, "as_groups": list(as_groups)}
    acting = {key: value for key, value in flags.items() if value}
    tried = []
    try:
        files = Kubeconfig(kubeconfig)
        if files.is_empty and not (kubeconfig or context):
            try:
                return await _from_service_account(acting)
            except (KubeconfigError, OSError) as error:
                tried.append(
                    f"in-cluster service account: {error if _in_pod() else 'not in a pod'}"
                )
        with anyio.fail_after(LOAD_TIMEOUT_SECONDS):
            return await _from_kubeconfig(files, kubeconfig, context, acting)
    except Exception as error:  # the library lets any error of an auth-provider through
        tried.insert(0, f"kubeconfig {source_of(kubeconfig)}: {_describe(error)}")
        raise NoCredentials(
            "Found no usable Kubernetes credentials. Tried:\n"
            + "".join(f"  - {attempt}\n" for attempt in tried)
            + "Set KUBECONFIG to a file that works with kubectl, or run in a pod that mounts "
            "its service account's token."
        ) from error


async def _from_service_account(acting: Acting) -> Credentials:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port and port.isdecimal()):
        raise KubeconfigError("KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
    server = str(URL.build(scheme="https", host=host, port=int(port)))
    cluster = Cluster.model_construct(server=server, certificate_authority=str(AUTHORITY_FILE))

    async def load(rejected: bool) -> _Loaded:
        if not (token := (await anyio.Path(TOKEN_FILE).read_text()).strip()):
            raise KubeconfigError(f"{TOKEN_FILE} is empty")
        user = User.model_validate({}).model_copy(update=acting)
        return _Loaded(cluster, Proof(f"Bearer {token}"), impersonation_headers(user))

    return Credentials("in-cluster service account", _default_namespace(), await load(False), load)


async def _from_kubeconfig(
    files: Kubeconfig, path: Path | None, context: str | None, acting: Acting
) -> Credentials:
    first = files.choose(context)
    login = Login(first)

    async def load(rejected: bool) -> _Loaded:
        nonlocal login
        if rejected:
            # By name, so that `kubectl config use-context` does not change who we are.
            login = Login(Kubeconfig(path).choose(first.name))
        impersonation = impersonation_headers(login.choice.user.model_copy(update=acting))
        return _Loaded(login.choice.cluster, await login.prove(), impersonation)

    source = f"kubeconfig {source_of(path)} (context {first.name})"
    namespace = first.context.namespace or _default_namespace()
    return Credentials(source, namespace, await load(False), load)


def _in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def _default_namespace() -> str:
    if _in_pod():
        file = TOKEN_FILE.with_name("namespace")
        with suppress(OSError):
            return os.environ.get("POD_NAMESPACE") or file.read_text().strip()
    return "default"


def _tls_context(authority: bytes, proof: Proof, *, insecure: bool) -> ssl.SSLContext:
    if insecure and authority:
        raise KubeconfigError("it has both a certificate authority and insecure-skip-tls-verify")
    context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    # As in kubectl, an authority may be an intermediate one, and need not pass strict mode.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if proof.certificate:
        with tempfile.NamedTemporaryFile(buffering=0) as pair:  # ssl reads keys only from files
            pair.write(proof.certificate + b"\n" + proof.key)
            context.load_cert_chain(pair.name)
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _describe(error: Exception) -> str:
    # The library quotes the whole kubeconfig entry that is at fault, with its secrets.
    text = re.sub(r"\{'.*\}", "{...}", " ".join(str(error).split()))
    return text or type(error).__name__
