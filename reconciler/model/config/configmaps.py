"""The whole config, from the ConfigMap `yunikorn-configs` over `yunikorn-defaults`."""

import base64
import gzip
import hashlib
import io
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import orjson

from reconciler.model.config.document import MAX_BYTES
from reconciler.model.config.findings import Finding, Findings, clip
from reconciler.model.config.service import POLICY_GROUP, Service, read_service
from reconciler.model.config.tree import Partition
from reconciler.model.config.validate import read_queues
from reconciler.model.json import Json

DEFAULTS_NAME = "yunikorn-defaults"
OVERRIDES_NAME = "yunikorn-configs"


@dataclass(frozen=True, slots=True)
class Config:
    partition: Partition
    service: Service
    data: Mapping[str, str] = field(repr=False)  # the merged keys; `read_data` reads them back
    checksum: str  # of the merged keys


@dataclass(frozen=True, slots=True)
class ConfigReport:
    config: Config | None  # None exactly when there are errors
    errors: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()


def read_config(
    defaults: Json | None, overrides: Json | None, *, stored: bool = False
) -> ConfigReport:
    findings = Findings(stored=stored)
    return _read(keys_of(defaults, findings) | keys_of(overrides, findings), findings)


def read_data(data: Mapping[str, str]) -> ConfigReport:
    return _read(dict(data), Findings())


def _read(data: dict[str, str], findings: Findings) -> ConfigReport:
    key = f"{data.get(POLICY_GROUP, '').strip() or 'queues'}.yaml"
    if key not in data and key != "queues.yaml":
        findings.warn(None, POLICY_GROUP, f"there is no key {clip(key)}: the default queues apply")
    service = read_service(data, key, findings)
    report = read_queues(data.get(key, ""), findings.stored)
    errors = (*findings.errors, *(replace(each, source=key) for each in report.errors))
    warnings = (*findings.warnings, *(replace(each, source=key) for each in report.warnings))
    if errors or report.partition is None:
        return ConfigReport(None, errors, warnings)
    checksum = hashlib.sha256(orjson.dumps(data, option=orjson.OPT_SORT_KEYS)).hexdigest().upper()
    return ConfigReport(Config(report.partition, service, data, checksum), (), warnings)


def keys_of(configmap: Json | None, findings: Findings) -> dict[str, str]:
    configmap = configmap or {}
    keys = {key: text or "" for key, text in (configmap.get("data") or {}).items()}
    room = MAX_BYTES
    for key, encoded in (configmap.get("binaryData") or {}).items():
        if key.lower().endswith(".gz"):
            try:
                with gzip.open(io.BytesIO(base64.b64decode(encoded or ""))) as packed:
                    content = packed.read(room + 1)
                room -= len(content)
                if room < 0:
                    findings.error(None, key, f"binaryData unpacks to over {MAX_BYTES >> 20} MiB")
                    break
                keys[key[: -len(".gz")]] = content.decode()
            except (ValueError, OSError, EOFError, zlib.error) as error:
                # Go no further: what a broken stream unpacked has not been counted.
                findings.error(None, key, f"this is not base64 of gzip of UTF-8 text: {error}")
                break
        elif key.endswith(".yaml"):
            # Where `kubectl create configmap --from-file` puts a file that is not UTF-8.
            message = f"this is in binaryData; save it as UTF-8 in data, or gzip it as {key}.gz"
            findings.error(None, key, message)
        else:
            findings.warn(None, key, "a key in binaryData has no effect unless it ends in .gz")
    return keys
