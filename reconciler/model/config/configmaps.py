"""The whole config, from the ConfigMap `yunikorn-configs` over `yunikorn-defaults`."""

import base64
import gzip
import hashlib
import io
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import orjson

from reconciler.model.config.calendar import KEY as CALENDAR_KEY
from reconciler.model.config.calendar import Calendar, read_calendar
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
    calendar: Calendar = ()


@dataclass(frozen=True, slots=True)
class ConfigReport:
    config: Config | None  # None exactly when there are errors
    errors: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()
    calendar_errors: tuple[Finding, ...] = ()  # with these, the config has no windows
    calendar_text: str = field(default="", repr=False)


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
    calendar, faults, remarks = _calendar(data, None if findings.stored else report.partition)
    warnings += remarks
    if errors or report.partition is None:
        return ConfigReport(None, errors, warnings, faults, data.get(CALENDAR_KEY, ""))
    checksum = hashlib.sha256(orjson.dumps(data, option=orjson.OPT_SORT_KEYS)).hexdigest().upper()
    config = Config(report.partition, service, data, checksum, calendar)
    return ConfigReport(config, (), warnings, faults, data.get(CALENDAR_KEY, ""))


def with_calendar_of(configmap: Json, other: Json | None) -> Json:
    """Return the ConfigMap with the other's calendar, or with none, in place of its own."""
    parts = {}
    for part in ("data", "binaryData"):
        own, theirs = (((each or {}).get(part) or {}).items() for each in (configmap, other))
        kept = {key: text for key, text in own if not _is_calendar(key)}
        parts[part] = kept | {key: text for key, text in theirs if _is_calendar(key)}
    return configmap | parts


def _is_calendar(key: str) -> bool:
    return key in (CALENDAR_KEY, f"{CALENDAR_KEY}.gz")


def _calendar(
    data: Mapping[str, str], partition: Partition | None
) -> tuple[Calendar, tuple[Finding, ...], tuple[Finding, ...]]:
    """Return the windows, the errors and the warnings. With errors there are no windows."""
    findings = Findings()
    calendar = read_calendar(data.get(CALENDAR_KEY, ""), partition, findings)
    errors, warnings = (
        tuple(replace(each, source=CALENDAR_KEY) for each in found)
        for found in (findings.errors, findings.warnings)
    )
    return () if errors else calendar, errors, warnings


def keys_of(configmap: Json | None, findings: Findings) -> dict[str, str]:
    configmap = configmap or {}
    keys = {key: text or "" for key, text in (configmap.get("data") or {}).items()}
    free = MAX_BYTES
    for key, encoded in (configmap.get("binaryData") or {}).items():
        if key.lower().endswith(".gz"):
            try:
                with gzip.open(io.BytesIO(base64.b64decode(encoded or ""))) as packed:
                    content = packed.read(free + 1)
                free -= len(content)
                if free < 0:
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
