"""Loading a kubeconfig with the library, corrected where kubectl reads it otherwise."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import anyio
import msgspec
import orjson
import yaml

from reconciler.kube.library import Configuration, exec_provider, kube_config

Section = dict[str, Any]

RENEW_AHEAD_SECONDS = 120.0  # longer than the time between two refreshes
_INSECURE, _AUTHORITY = "insecure-skip-tls-verify", "certificate-authority"
_PATHS = (_AUTHORITY, "client-certificate", "client-key", "tokenFile")
_FOR_PLUGINS = ("server", "tls-server-name", _INSECURE, "proxy-url", "disable-compression")
_BEFORE_PLUGINS = {"username", "auth-provider", "client-certificate", "client-certificate-data"}


def source_of(explicit: Path | None) -> str:
    return str(explicit or os.environ.get("KUBECONFIG") or "~/.kube/config")


def read_files(explicit: Path | None) -> dict[Path, Section]:
    """Return the listed files that exist. The library's reader fails on an empty one."""
    names, files = [str(explicit)] if explicit else source_of(None).split(os.pathsep), {}
    for path in filter(Path.exists, (Path(name).expanduser().absolute() for name in names if name)):
        with path.open("rb") as stream:  # from a stream, an error quotes no line of the file
            files[path] = msgspec.convert(yaml.load(stream, yaml.CSafeLoader) or {}, Section)
    return files


class Context:
    """One context and what it names. Raises ValueError, with a text that quotes no secret."""

    def __init__(self, files: dict[Path, Section], name: str | None) -> None:
        # The library takes the last file's current context, which can be another cluster.
        names = [name, *(file.get("current-context") for file in files.values())]
        if not any(files.values()):
            raise ValueError("it is empty" if files else "no such file")
        if not any(names):
            raise ValueError("it has no current-context")
        self.name, self._files = str(next(filter(None, names))), files
        self.fields, _ = self._find("context", self.name)
        self.cluster, _ = self._find("cluster", str(self.fields.get("cluster", "")))
        self.user, self._user_file = self._find("user", str(self.fields.get("user", "")))
        self._issued: Section = {}
        self._renew_at = 0.0

    async def load(self, configuration: Configuration) -> None:
        """Files are read each time. A plug-in's answer is kept until it is about to expire."""
        if not isinstance(self.cluster.get(_INSECURE, False), bool):  # "false" would count as true
            raise ValueError(f"{_INSECURE} must be true or false, with no quotes")
        if not (server := str(self.cluster.get("server", ""))).startswith(("https://", "http://")):
            raise ValueError(f"its server is {server!r}. Begin it with https://.")
        user = await self._log_in() if server.startswith("https") else {}  # no secret in the clear
        chosen = {"context": {"cluster": "it", "user": "it"}, "cluster": self.cluster, "user": user}
        alone = {f"{what}s": [{"name": "it", what: entry}] for what, entry in chosen.items()}
        loader = kube_config.KubeConfigLoader(alone, "it", config_persister=self._save_user_file)
        await loader.load_and_set(configuration)
        if configuration.ssl_ca_cert and not configuration.verify_ssl:
            raise ValueError(f"it has both a certificate authority and {_INSECURE}")
        if "auth-provider" in user and not configuration.api_key:
            raise ValueError("its user's auth-provider is not oidc; use an exec plug-in")

    def _find(self, what: str, name: str) -> tuple[Section, Path]:
        """Return the first entry of that name, with absolute paths, and its file."""
        known = set()
        for path, file in self._files.items():
            entries = msgspec.convert(file.get(f"{what}s") or [], list[Section])
            known.update(names := [str(each.get("name")) for each in entries])
            if names.count(name) > 1:
                raise ValueError(f"two {what}s are named {name!r}")
            if name in names:
                entry = msgspec.convert(entries[names.index(name)].get(what) or {}, Section)
                given = {key: value for key, value in entry.items() if value not in (None, "")}
                return given | {k: str(path.parent / given[k]) for k in _PATHS if k in given}, path
        if what == "user":
            return {}, Path()  # kubectl goes on with no credentials
        raise ValueError(
            f"it has no {what} {name!r}; there is: {', '.join(sorted(known)) or 'none'}"
        )

    async def _log_in(self) -> Section:
        """Return the user with only what kubectl prefers. The library has the reverse order."""
        user = dict(self.user)
        plugin, file = user.pop("exec", None), user.pop("tokenFile", None)
        if file and ("token" not in user or await anyio.Path(file).exists()):
            user["token"] = await anyio.Path(file).read_text(encoding="utf-8-sig")
        if token := str(user.pop("token", "")).strip():
            return {key: user[key] for key in user if key != "auth-provider"} | {"token": token}
        if plugin is None or _BEFORE_PLUGINS & user.keys():
            return user
        if time.time() >= self._renew_at:
            status = await self._run_plugin(plugin)
            expiry = datetime.fromisoformat(status.get("expirationTimestamp") or "9999-01-01T00Z")
            self._renew_at = expiry.timestamp() - RENEW_AHEAD_SECONDS
            self._issued = {"token": status.get("token") or ""}
            if certificate := status.get("clientCertificateData"):
                # The library would keep a file open for each certificate, until we exit.
                self._pair = NamedTemporaryFile(buffering=0)  # noqa: SIM115
                self._pair.write(f"{certificate}\n{status.get('clientKeyData')}".encode())
                self._issued["client-certificate"] = self._pair.name
        return self._issued

    async def _run_plugin(self, plugin: Section) -> Section:
        """Return the status that it prints. The library would hide its prompts, and the cluster."""
        parsed = exec_provider.ExecProvider(kube_config.ConfigNode("exec", plugin))
        command, version, mode = parsed.args[0], parsed.api_version, plugin.get("interactiveMode")
        spec: Section = {"interactive": mode != "Never" and bool(sys.stdin and sys.stdin.isatty())}
        if mode == "Always" and not spec["interactive"]:
            raise ValueError(f"{command} needs a terminal (interactiveMode: Always)")
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = _cluster_info(self.cluster)
        request = orjson.dumps({"kind": "ExecCredential", "apiVersion": version, "spec": spec})
        variables = {**parsed.env, "KUBERNETES_EXEC_INFO": request.decode()}
        program = self._user_file.parent / command if os.sep in command else command
        try:
            result = await anyio.run_process(
                [program, *map(str, parsed.args[1:])],
                stdin=None if spec["interactive"] else subprocess.DEVNULL,
                stderr=None,  # where it asks someone to log in
                env={name: str(value) for name, value in variables.items()},
            )
        except FileNotFoundError as error:
            hint = plugin.get("installHint") or ""
            raise ValueError(f"its exec command is not installed: {command} {hint}") from error
        except subprocess.CalledProcessError as error:
            raise ValueError(f"{command} exited with {error.returncode}") from None
        with suppress(ValueError, LookupError, TypeError):
            reply = orjson.loads(result.stdout)
            status = msgspec.convert(reply["status"], dict[str, str | None])
            has_pair = status.get("clientCertificateData") and status.get("clientKeyData")
            if reply["apiVersion"] == version and (status.get("token") or has_pair):
                return status
        raise ValueError(f"{command} printed no ExecCredential of {version} with a token or keys")

    def _save_user_file(self, _: object) -> None:
        """Store an auth-provider's new refresh token for kubectl, as each may work only once."""
        content = read_files(self._user_file)[self._user_file]
        for each in content["users"]:
            if each["name"] == self.fields["user"]:
                each["user"]["auth-provider"] = self.user["auth-provider"]
        self._user_file.write_text(yaml.safe_dump(content), encoding="utf-8")


def _cluster_info(cluster: Section) -> Section:
    info = {key: cluster[key] for key in _FOR_PLUGINS if cluster.get(key)}
    if authority := kube_config.FileOrData(cluster, _AUTHORITY).as_data():
        info[f"{_AUTHORITY}-data"] = authority
    extensions = {each["name"]: each.get("extension") for each in cluster.get("extensions", ())}
    return info | {"config": extensions.get("client.authentication.k8s.io/exec")}
