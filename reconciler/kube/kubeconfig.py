"""Reading and merging kubeconfig files by kubectl's rules.

The Python clients have rules of their own, by which the same files can lead to another cluster.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

T = TypeVar("T")


class KubeconfigError(Exception):
    """Its text never quotes a secret."""


def _beside_its_file(path: str, info: ValidationInfo) -> str:
    assert isinstance(info.context, Path)
    return str(info.context.parent / path)


def _command(name: str, info: ValidationInfo) -> str:
    return _beside_its_file(name, info) if os.sep in name else name  # a bare name is on PATH


FilePath = Annotated[str, AfterValidator(_beside_its_file)]


class _Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"), coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value not in (None, "")}


class _Named(_Section):
    name: str = ""


class Variable(_Section):
    name: str
    value: str = ""


class Extension(_Named):
    extension: Any = None


class Cluster(_Section):
    server: str = ""
    tls_server_name: str | None = None
    insecure_skip_tls_verify: bool = False
    certificate_authority: FilePath | None = None
    certificate_authority_data: Base64Bytes = b""
    proxy_url: str | None = None
    disable_compression: bool = False
    extensions: list[Extension] = []

    def authority(self) -> bytes:
        return _content(self.certificate_authority_data, self.certificate_authority)


class Exec(_Section):
    apiVersion: str
    command: Annotated[str, AfterValidator(_command)]
    args: list[str] = []
    env: list[Variable] = []
    installHint: str = ""
    provideClusterInfo: bool = False
    interactiveMode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class User(_Section):
    token: str = ""
    tokenFile: FilePath | None = None
    username: str = ""
    password: str = ""
    client_certificate: FilePath | None = None
    client_certificate_data: Base64Bytes = b""
    client_key: FilePath | None = None
    client_key_data: Base64Bytes = b""
    exec: Exec | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}

    def certificate(self) -> bytes:
        return _content(self.client_certificate_data, self.client_certificate)

    def key(self) -> bytes:
        return _content(self.client_key_data, self.client_key)


class Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _NamedCluster(_Named):
    cluster: Cluster = Cluster()


class _NamedUser(_Named):
    user: User = User.model_validate({})


class _NamedContext(_Named):
    context: Context = Context()


class _File(_Section):
    current_context: str = ""
    clusters: list[_NamedCluster] = []
    users: list[_NamedUser] = []
    contexts: list[_NamedContext] = []

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        for section in ("clusters", "users", "contexts"):
            names = [entry.name for entry in getattr(self, section)]
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"two {section} are named {repeated[0]!r}")
        return self


@dataclass(frozen=True, slots=True)
class Choice:
    """One context, with the entries that it names."""

    name: str
    context: Context
    cluster: Cluster
    user: User
    user_file: Path | None


def source_of(explicit: Path | None) -> str:
    return str(explicit or os.environ.get("KUBECONFIG") or "~/.kube/config")


class Kubeconfig:
    """The files that exist, of those that are listed."""

    def __init__(self, explicit: Path | None) -> None:
        names = [str(explicit)] if explicit else source_of(None).split(os.pathsep)
        paths = [Path(name).expanduser().absolute() for name in names if name]
        self._files = {path: _read(path) for path in paths if path.exists()}

    @property
    def is_empty(self) -> bool:
        return not any(file.current_context or file.clusters for file in self._files.values())

    def choose(self, name: str | None) -> Choice:
        """The first file to set a value or to use a name wins, and an entry is taken whole."""
        if not self._files:
            raise KubeconfigError("no such file")
        last_first = [*reversed(self._files.items())]
        contexts = {each.name: each.context for _, file in last_first for each in file.contexts}
        clusters = {each.name: each.cluster for _, file in last_first for each in file.clusters}
        users = {each.name: (each.user, path) for path, file in last_first for each in file.users}
        current = (file.current_context for file in self._files.values())
        name = name or next(filter(None, current), None)
        if not name:
            raise KubeconfigError(f"it {'is empty, and ' * self.is_empty}has no current-context")
        context = _entry("context", name, contexts)
        user, user_file = users.get(context.user, (User.model_validate({}), None))
        return Choice(name, context, _entry("cluster", context.cluster, clusters), user, user_file)


def _entry(what: str, name: str, entries: dict[str, T]) -> T:
    if name not in entries:
        known = ", ".join(sorted(entries)) or "none"
        raise KubeconfigError(f"it has no {what} {name!r}; there is: {known}")
    return entries[name]


def _read(path: Path) -> _File:
    try:
        with path.open("rb") as stream:  # from a stream, an error quotes no line of the file
            return _File.model_validate(yaml.load(stream, yaml.CSafeLoader) or {}, context=path)
    except yaml.YAMLError as error:
        raise KubeconfigError(str(error)) from error
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))} {each['msg']}" for each in error.errors())
        raise KubeconfigError(f"{path}: {'; '.join(faults)}") from None


def _content(data: bytes, file: str | None) -> bytes:
    return data or (Path(file).read_bytes() if file else b"")
