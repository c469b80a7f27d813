"""A file as an operator has it: queues, a calendar, ConfigMaps, their data, or Helm values."""

import re
from dataclasses import replace

import orjson
import yaml

from reconciler.model.config.calendar import KEY as CALENDAR_KEY
from reconciler.model.config.calendar import windows_in
from reconciler.model.config.configmaps import DEFAULTS_NAME, OVERRIDES_NAME, read_config
from reconciler.model.config.document import MAX_BYTES, TOO_LARGE, YamlNode, read_documents
from reconciler.model.config.findings import Finding, Findings, clip, quote
from reconciler.model.config.validate import DEFAULT_PARTITION, Report, report_on
from reconciler.model.json import Json

_BODY = ("data", "binaryData")
_MANIFEST_KEYS = ("apiVersion", "kind", "metadata", "immutable", *_BODY)
# At the top of values for YuniKorn's chart, for a chart that includes it, or for ours.
_HELM_KEYS = frozenset(
    (
        *("yunikornDefaults", "configuration", "embedAdmissionController", "admissionController"),
        *("enableWebService", "yunikorn", "image", "config", "settings", "webhooks"),
    )
)
_RESOLVER = yaml.resolver.Resolver()
_JSON_ESCAPE = re.compile(r"\\\\|(\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2}))")


def read_file(content: bytes) -> Report:
    """Validate whichever of the forms this is. Lines in the report are lines of this file."""
    if len(content) > MAX_BYTES:
        return Report(None, (Finding(None, "", TOO_LARGE),))
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        return Report(None, (Finding(line, "", "the file is not UTF-8; save it as UTF-8"),))
    if not text:
        warning = Finding(None, "", "the file is empty, which means the default queues")
        return Report(DEFAULT_PARTITION, (), (warning,))

    if text.lstrip().startswith("{"):
        text = _JSON_ESCAPE.sub(_join_surrogates, text)

    findings = Findings()
    documents = read_documents(text, findings)
    keys = _entries(documents[0]) if documents else {}
    if not documents or "partitions" in keys:
        return report_on(documents, text, findings)
    if "windows" in keys:
        calendar = windows_in(documents[0], None, findings)
        partition = None if findings.errors else DEFAULT_PARTITION
        return Report(partition, findings.errors, findings.warnings, calendar, text, False)
    if "kind" in keys or "apiVersion" in keys:
        return _read_configmaps(_find_configmaps(documents, findings), findings)
    if any(key in keys for key in _BODY):
        return _read_configmaps(documents[:1], findings)
    if not _HELM_KEYS.isdisjoint(keys):
        return _read_helm_values(documents[0], findings)
    if any("." in key for key in keys):
        return _read_configmaps([YamlNode({"data": documents[0]}, 1)], findings)
    return report_on(documents, text, findings)


def _read_helm_values(document: YamlNode, findings: Findings) -> Report:
    """Validate the `yunikorn-defaults` that the chart would make of these values."""
    values = _entries(_entries(document).get("yunikorn", document))
    ours, theirs = _entries(values.get("config")), _entries(values.get("yunikornDefaults"))
    data = {"queues.yaml": values["configuration"]} if _text(values.get("configuration")) else {}
    data |= theirs | _entries(ours.get("data"))
    if (queues := ours.get("queues")) and queues.value:
        data["queues.yaml"] = queues
    if not data:
        message = (
            "these are Helm values, and neither yunikornDefaults nor config has a config. "
            f"Validate the ConfigMap {OVERRIDES_NAME} instead"
        )
        return Report(None, (Finding(document.line, "", message),))
    return _read_configmaps([YamlNode({"data": YamlNode(data, 1)}, 1)], findings)


def _join_surrogates(escape: re.Match[str]) -> str:
    """Decode a surrogate pair. JSON is read as YAML for its line numbers, and YAML lacks those."""
    return str(orjson.loads(f'"{escape[1]}"')) if escape[1] else escape[0]


def _entries(node: YamlNode | None) -> dict[str, YamlNode]:
    return node.value if node and isinstance(node.value, dict) else {}


def _text(node: YamlNode | None) -> str:
    return node.value if node and isinstance(node.value, str) else ""


def _find_configmaps(documents: list[YamlNode], findings: Findings) -> list[YamlNode]:
    """Return our ConfigMaps among the manifests, the defaults first."""
    objects = []
    for document in documents:
        items = _entries(document).get("items")
        objects += items.value if items and isinstance(items.value, list) else [document]
    configmaps = [each for each in objects if _text(_entries(each).get("kind")) == "ConfigMap"]
    ours: dict[str, YamlNode] = {}
    for configmap in configmaps:
        name = _text(_entries(_entries(configmap).get("metadata")).get("name"))
        if name in ours:
            findings.error(configmap.line, "", f"there are two ConfigMaps named {name}")
        elif name in (DEFAULTS_NAME, OVERRIDES_NAME):
            ours[name] = configmap
        elif len(configmaps) == 1:
            message = f"the scheduler reads {OVERRIDES_NAME} and {DEFAULTS_NAME}, not {quote(name)}"
            findings.warn(configmap.line, "", message)
            return configmaps
    if not ours:
        kinds = ", ".join(dict.fromkeys(_text(_entries(each).get("kind")) for each in objects))
        message = f"there is no ConfigMap named {OVERRIDES_NAME}; the kinds here are {quote(kinds)}"
        findings.error(documents[0].line, "", message)
    return [ours[name] for name in (DEFAULTS_NAME, OVERRIDES_NAME) if name in ours]


def _read_configmaps(manifests: list[YamlNode], findings: Findings) -> Report:
    places: dict[str, YamlNode] = {}
    configmaps = (_as_json(each, places, findings) for each in manifests)
    report = read_config(next(configmaps, None), next(configmaps, None))
    faults = (*report.errors, *report.calendar_errors)
    errors = (*findings.errors, *(_relocate(each, places) for each in faults))
    warnings = (*findings.warnings, *(_relocate(each, places) for each in report.warnings))
    if report.config is None or errors:
        return Report(None, errors, warnings)
    node = places.get(CALENDAR_KEY)
    above = node.start if node and node.style == "|" else 0
    calendar = tuple(replace(each, line=each.line + above) for each in report.config.calendar)
    return Report(report.config.partition, (), warnings, calendar, report.calendar_text)


def _as_json(manifest: YamlNode, places: dict[str, YamlNode], findings: Findings) -> Json:
    """Return the ConfigMap as the API server would store it, and note keys' `places`."""
    entries = _entries(manifest)
    for key, node in entries.items():
        if key not in _MANIFEST_KEYS:
            hint = findings.suggest(key, _MANIFEST_KEYS) or "; does it belong under data?"
            findings.error(node.line, "", f"a ConfigMap has no key {quote(key)}{hint}")
    configmap: Json = {part: {} for part in _BODY}
    for part in _BODY:
        body = entries.get(part)
        if body and not isinstance(body.value, dict | None):
            findings.error(body.line, "", f"{part} must be a mapping, not {body.describe()}")
        for key, node in _entries(body).items():
            if isinstance(node.value, list | dict):
                message = f"the value must be text, not {node.describe()}; put | after the colon"
                findings.error(node.line, clip(key), message)
                continue
            if "kind" in entries and not _is_string(node):
                message = f"put {node.describe()} in quotes: a ConfigMap holds only strings"
                findings.error(node.line, clip(key), message)
            configmap[part][key] = _text(node)
            places[key] = node
            if part == "binaryData" and key.lower().endswith(".gz"):
                places[key[: -len(".gz")]] = YamlNode(None, node.line)
    return configmap


def _is_string(node: YamlNode) -> bool:
    """Return whether kubectl would send this scalar as a string."""
    if node.style or node.value is None:
        return True
    tag = _RESOLVER.resolve(yaml.ScalarNode, node.value, (True, False))  # type: ignore[no-untyped-call]
    return not tag.endswith((":bool", ":int", ":float"))


def _relocate(finding: Finding, places: dict[str, YamlNode]) -> Finding:
    node = places.get(finding.source or finding.path)
    if node is None:
        return finding
    if finding.line is None:
        return replace(finding, line=node.line, source="")
    if node.style == "|":
        return replace(finding, line=node.start + finding.line, source="")
    # Quoted or packed, the text's lines are not lines of the file.
    message = f"{finding.message} (line {finding.line} of {finding.source})"
    return Finding(node.line, finding.path, message)
