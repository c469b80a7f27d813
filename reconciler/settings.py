"""The daemon's settings, read from RECONCILER_* environment variables."""

import os
from difflib import get_close_matches
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, DirectoryPath, Field, IPvAnyAddress, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from reconciler.model.tuning import Tuning

PREFIX = "RECONCILER_"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_DNS_LABEL = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"

Port = Annotated[int, Field(ge=1, le=65535)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]


class BadSettings(Exception):
    """Its text names each variable at fault."""


def _own_namespace() -> str:
    return _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else "default"


class Settings(BaseSettings, Tuning):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    namespace: str = Field(default_factory=_own_namespace, pattern=_DNS_LABEL)
    config_prefix: str = Field("yunikorn", pattern=_DNS_LABEL)
    bind_address: IPvAnyAddress = IPv4Address("127.0.0.1")
    http_port: Port = 9080
    webhook_port: Port = 9089
    webhook_cert_dir: DirectoryPath | None = None
    route_all_namespaces: bool = False
    require_token: bool = False
    metrics_require_token: bool = False
    lease_seconds: int = Field(15, ge=2, le=3600)
    log_level: LogLevel = "info"
    concurrent_writes: int = Field(64, ge=1, le=1024)
    status_writes_per_second: float = Field(500, gt=0)


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = (
            f"{PREFIX}{str(each['loc'][0]).upper()} is {each['input']!r}: {each['msg']}"
            for each in error.errors()
        )
        raise BadSettings("; ".join(faults)) from error


def misspelt_variables() -> dict[str, str]:
    """Variables that we do not read, each with the one that was probably meant."""
    known = [name.upper() for name in Settings.model_fields]
    given = (name.removeprefix(PREFIX) for name in os.environ if name.startswith(PREFIX))
    return {
        PREFIX + name: PREFIX + close[0]
        for name in given
        if name not in known and (close := get_close_matches(name, known, n=1, cutoff=0.75))
    }
