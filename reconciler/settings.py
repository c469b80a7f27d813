"""The daemon's settings, read from RECONCILER_* environment variables.

Each setting is also a value of the chart: `RECONCILER_LEASE_SECONDS` is `settings.leaseSeconds`. A
bad value stops start-up, with the variable's name. A name that is close to a real one gets a
warning. Where a ConfigMap key sets the same thing, the variable wins.
"""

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
    """The namespace of the Lease and the ConfigMaps. By default it is the pod's own, or `default`
    outside a pod. The chart sets it."""
    config_prefix: str = Field("yunikorn", pattern=_DNS_LABEL)
    """The config is read from the ConfigMaps `PREFIX-configs` and `PREFIX-defaults`."""
    bind_address: IPvAnyAddress = IPv4Address("127.0.0.1")
    """The address on which both ports listen. The chart sets `0.0.0.0`. Use `::` in an IPv6
    cluster."""
    http_port: Port = 9080
    """The port of the probes, the metrics, the REST API and the dashboard."""
    webhook_port: Port = 9089
    """The port of the admission webhooks."""
    webhook_cert_dir: DirectoryPath | None = None
    """The folder of `tls.crt` and `tls.key`, which are read again when they change. Without it, no
    webhooks are served. The chart sets it."""
    route_all_namespaces: bool = False
    """Route pods to this scheduler as YuniKorn's webhook does, without a namespace opting in. That
    includes pods which name a third scheduler."""
    require_token: bool = False
    """Ask the API's callers for a token, and show each the namespaces in which they may list pods.
    The chart turns it on. Without it, anyone who reaches the port sees everything."""
    metrics_require_token: bool = False
    """With `RECONCILER_REQUIRE_TOKEN`, serve the metrics only to callers who may `get` the
    non-resource URL `/metrics`."""
    lease_seconds: int = Field(15, ge=2, le=3600)
    """How long a silent leader keeps the Lease. It stops writing well before that."""
    log_level: LogLevel = "info"
    """Logs are JSON lines on standard error. The ConfigMap key `log.level` also sets the level."""
    concurrent_writes: int = Field(64, ge=1, le=1024)
    """How many Bindings may be in flight. As many writes of placeholders may be in flight beside
    them."""
    status_writes_per_second: float = Field(500, gt=0)
    """The cap on writes of conditions and events together."""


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
