"""What in a config that is valid here YuniKorn 1.9 would refuse, or read differently."""

import re
from collections.abc import Iterator, Mapping

from reconciler.lifecycle.differences import Difference
from reconciler.model.config.configmaps import Config
from reconciler.model.config.document import YamlNode, read_documents
from reconciler.model.config.findings import Findings, clip, quote

_QUANTITY = re.compile(r"[0-9]+\s*(k|[MGTPE]|[KMGTPE]i|(m))?")
_AMOUNTS = ("max", "guaranteed", "maxresources")
_FLAGS = ("enabled", "quotapreemptionenabled", "parent", "create")
_YAML_WORDS = ("y", "n", "yes", "no", "on", "off")  # these may be quoted too
_GO_BOOLEANS = ("1", "t", "T", "true", "True", "TRUE", "0", "f", "F", "false", "False", "FALSE")
_SWITCHES = (
    "service.disableGangScheduling",
    "admissionController.filtering.generateUniqueAppId",
)
_ITS_PROPERTIES = (
    *("application.sort.policy", "application.sort.priority", "priority.policy", "priority.offset"),
    *("preemption.policy", "preemption.delay", "quota.preemption.delay"),
    *("application.unschedasks.backoff", "application.unschedasks.backoff.delay"),
)
_DAYS = re.compile(r"[0-9.]d")


def of_config_for_yunikorn(config: Config) -> Iterator[Difference]:
    for key, text in config.data.items():
        is_bad = key in _SWITCHES and text not in _GO_BOOLEANS
        if is_bad or (key == "service.volumeBindTimeout" and _DAYS.search(text)):
            yield _refused(key, f"{quote(text)} is not as Go writes it, such as true or 24h")
        elif key.startswith("reconciler.") or key == "calendar.yaml":
            yield Difference("config", f"{clip(key)}: YuniKorn ignores this key")
    for document in (read_documents(config.partition.text, Findings()) or [])[:1]:
        yield from _of_value("", document)


def _of_value(key: str, node: YamlNode) -> Iterator[Difference]:
    value, place = node.value, f"line {node.line}"
    if isinstance(value, list):
        for item in value:
            yield from _of_value(key, item)
    elif isinstance(value, dict) and key in _AMOUNTS:
        yield from _of_amounts(value)
    elif isinstance(value, dict) and key == "properties":
        yield from _of_properties(value)
    elif isinstance(value, dict):
        for name, child in value.items():
            yield from _of_value(name, child)
    elif value and key == "maxapplications" and node.style:
        yield _refused(place, "write maxapplications without quotes")
    elif value and key in _FLAGS and not _is_boolean(value, quoted=bool(node.style)):
        yield _refused(place, f"write {key} as true or false, without quotes")


def _is_boolean(text: str, *, quoted: bool) -> bool:
    words = _YAML_WORDS if quoted else ("true", "false", *_YAML_WORDS)
    return any(text in (word, word.title(), word.upper()) for word in words)


def _of_amounts(amounts: Mapping[str, YamlNode]) -> Iterator[Difference]:
    for name, node in amounts.items():
        place, text = f"line {node.line}", str(node.value).strip()
        quantity = _QUANTITY.fullmatch(text)
        if quantity is None or (quantity[2] and name != "vcore"):
            forms = "a whole number with a unit, such as vcore: 2500m or memory: 1536Mi"
            yield _refused(place, f"write {clip(name)}: {clip(text)} as {forms}")
        elif name == "cpu" or "@" in name:
            remedy = "; write vcore" if name == "cpu" else ""
            message = f"{place}: under YuniKorn {clip(name)} limits and guarantees nothing{remedy}"
            yield Difference("config", message, blocks=name == "cpu")


def _of_properties(properties: Mapping[str, YamlNode]) -> Iterator[Difference]:
    for name, node in properties.items():
        text = str(node.value)
        has_days = name.endswith("delay") and _DAYS.search(text)
        if name not in _ITS_PROPERTIES or has_days or text.lower() == "responsive":
            message = f"line {node.line}: YuniKorn ignores the property {clip(name)}: {clip(text)}"
            yield Difference("config", message)


def _refused(place: str, remedy: str) -> Difference:
    return Difference("config", f"{place}: YuniKorn cannot start with this; {remedy}", blocks=True)
