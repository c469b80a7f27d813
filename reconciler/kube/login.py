"""Turning a kubeconfig's user into what is shown to the server, as kubectl does."""

import os
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
import orjson
import yaml
from pydantic import AwareDatetime, BaseModel, ValidationError

from reconciler.kube.kubeconfig import Choice, Cluster, Exec, KubeconfigError, User

RENEW_AHEAD_SECONDS = 120.0  # longer than the time between two refreshes
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, slots=True)
class Proof:
    authorization: str = field(default="", repr=False)
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)


class _Issued(BaseModel):
    token: str = ""
    clientCertificateData: str = ""
    clientKeyData: str = ""
    expirationTimestamp: AwareDatetime | None = None

    @property
    def expires_soon(self) -> bool:
        expiry = self.expirationTimestamp
        return expiry is not None and expiry.timestamp() < time.time() + RENEW_AHEAD_SECONDS


class _ExecCredential(BaseModel):
    apiVersion: str
    status: _Issued


class Login:
    """Files are read each time. A plug-in's answer is kept until it is about to expire."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice
        self._issued: _Issued | None = None

    async def prove(self) -> Proof:
        cluster, user = self.choice.cluster, self.choice.user
        if not cluster.server.startswith("https://"):
            return Proof()  # no secret travels in the clear
        proof = Proof(_written_authorization(user), user.certificate(), user.key())
        if user.auth_provider and not proof.authorization:
            return Proof(await _ask_provider(self.choice), proof.certificate, proof.key)
        if user.exec is None or proof.authorization or proof.certificate:
            return proof
        if self._issued is None or self._issued.expires_soon:
            self._issued = await _run_plugin(user.exec, cluster)
        issued = self._issued
        return Proof(
            issued.token and f"Bearer {issued.token}",
            issued.clientCertificateData.encode(),
            issued.clientKeyData.encode(),
        )


def impersonation_headers(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if headers and not user.as_user:
        raise KubeconfigError("as-uid, as-groups and as-user-extra need `as` to name a user")
    return [("Impersonate-User", user.as_user), *headers] if user.as_user else []


def _written_authorization(user: User) -> str:
    token = user.token
    if user.tokenFile and (not token or Path(user.tokenFile).exists()):
        token = Path(user.tokenFile).read_text(encoding="utf-8-sig")
    if token := token.strip():
        return f"Bearer {token}"
    if user.username:
        return f"Basic {b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    return ""


async def _run_plugin(plugin: Exec, cluster: Cluster) -> _Issued:
    interactive = plugin.interactiveMode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactiveMode == "Always" and not interactive:
        raise KubeconfigError(f"{plugin.command} needs a terminal (interactiveMode: Always)")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provideClusterInfo:
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.apiVersion, "spec": spec}
    variables = {each.name: each.value for each in plugin.env}
    try:
        result = await anyio.run_process(
            [plugin.command, *plugin.args],
            stdin=None if interactive else subprocess.DEVNULL,
            stderr=None,  # where it asks someone to log in
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": orjson.dumps(request).decode()},
            check=False,
        )
    except FileNotFoundError as error:
        raise KubeconfigError(
            f"its user's exec command is not installed, or not on PATH: {plugin.command} "
            f"{plugin.installHint}"
        ) from error
    if result.returncode:
        raise KubeconfigError(f"{plugin.command} exited with {result.returncode}")
    with suppress(ValidationError):
        reply = _ExecCredential.model_validate_json(result.stdout)
        issued = reply.status
        has_pair = issued.clientCertificateData and issued.clientKeyData
        if reply.apiVersion == plugin.apiVersion and (issued.token or has_pair):
            return issued
    raise KubeconfigError(
        f"{plugin.command} printed no ExecCredential of {plugin.apiVersion} with a token, or "
        "with a certificate and its key"
    )


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": b64encode(cluster.authority()).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    extensions = {each.name: each.extension for each in cluster.extensions}
    given = {key: value for key, value in info.items() if value}
    return given | {"config": extensions.get(_PLUGIN_EXTENSION)}


async def _ask_provider(choice: Choice) -> str:
    """The older `auth-provider`, such as oidc, which the library knows how to renew."""
    # Imported here, since it takes longer to load than all the rest of the daemon.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    provider = choice.user.auth_provider

    def save(_: object) -> None:
        """A refresh token may work only once, so kubectl must get the new one."""
        assert choice.user_file is not None
        content = yaml.load(choice.user_file.read_bytes(), yaml.CSafeLoader)
        for each in content["users"]:
            if each["name"] == choice.context.user:
                each["user"]["auth-provider"] = provider
        choice.user_file.write_text(yaml.safe_dump(content), encoding="utf-8")

    alone = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": choice.cluster.server}}],
        "users": [{"name": "it", "user": {"auth-provider": provider}}],
    }
    configuration = Configuration()
    await KubeConfigLoader(alone, "it", config_persister=save).load_and_set(configuration)
    if "BearerToken" not in configuration.api_key:
        raise KubeconfigError("its user's auth-provider is not oidc; use an exec plug-in")
    return str(configuration.api_key["BearerToken"])
