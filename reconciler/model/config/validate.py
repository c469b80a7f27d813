"""Read a queues.yaml. Whatever is returned as a partition can be applied as it is."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import lru_cache

from reconciler.model.config.amounts import warn_if_unknown
from reconciler.model.config.calendar import Calendar
from reconciler.model.config.document import YamlNode, read_documents
from reconciler.model.config.findings import Finding, Findings, clip, quote
from reconciler.model.config.queues import QueueTreeChecker
from reconciler.model.config.rules import all_rules, count_patterns, read_rules
from reconciler.model.config.schema import Section, decode
from reconciler.model.config.tree import Partition
from reconciler.model.config.values import resource_name

MAX_QUEUES = 20_000
"""Queues."""
MAX_PARTITIONS = 100
"""Partitions."""
MAX_RULES = 1000
"""Placement rules, with their parent rules."""
MAX_FILTER_PATTERNS = 200
"""Regular expressions in the filters of all rules."""
DEFAULT_TEXT = """\
partitions:
  - name: default
    placementrules:
      - name: tag
        value: namespace
        create: true
    queues:
      - name: root
        submitacl: "*"
"""
_CHECKSUM = re.compile(r"checksum: \S*")


@dataclass(frozen=True, slots=True)
class Report:
    partition: Partition | None  # None exactly when there are errors
    errors: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()
    # Of a file:
    calendar: Calendar = ()
    calendar_text: str = ""
    has_queues: bool = True  # or it is a calendar alone


# The webhook has usually just read the text that a reload reads, and a change to another key of
# the ConfigMap should not pay for the tree again.
@lru_cache(maxsize=2)
def read_queues(text: str, stored: bool = False) -> Report:
    """Validate the text of a queues.yaml. An empty text means the default config."""
    text, findings = text or DEFAULT_TEXT, Findings(stored=stored)
    return report_on(read_documents(text, findings), text, findings)


def report_on(documents: list[YamlNode] | None, text: str, findings: Findings) -> Report:
    """Do the rest of `read_queues`, for a caller that has read the YAML already."""
    partition = None if documents is None else _read_file(documents, findings)
    if partition is None or findings.errors:
        return Report(None, findings.errors, findings.warnings)
    checksum = hashlib.sha256(_CHECKSUM.sub("", text, count=1).encode()).hexdigest().upper()
    return Report(replace(partition, checksum=checksum, text=text), (), findings.warnings)


def _read_file(documents: list[YamlNode], findings: Findings) -> Partition | None:
    if len(documents) > 1:
        findings.warn(documents[1].line, "", "only the first YAML document is read")
    document = decode(documents[0], findings) if documents else Section(1)
    if document is None or document.rejected:
        return None
    if excess := _past_a_bound(document.sections("partitions")):
        findings.error(document.at("partitions"), "", excess)
        return None
    partitions: dict[str, Partition] = {}
    for section in document.sections("partitions"):
        name, line = section.get("name", "").lower() or "default", section.at("name")
        if name in partitions:
            findings.error(line, "", f"there are two partitions named {quote(name)}, in any case")
        elif name != "default":
            findings.warn(line, "", f"partition {quote(name)} has no effect; only default is used")
        partitions[name] = _read_partition(section, findings)
    if "default" not in partitions:
        message = "there is no partition named default under `partitions`, so nothing could run"
        findings.error(document.at("partitions"), "", message)
        return None
    return replace(partitions["default"], document=document)


def _past_a_bound(partitions: list[Section]) -> str | None:
    rules = [rule for partition in partitions for rule in all_rules(partition)]
    counts = (
        ("partitions", len(partitions), MAX_PARTITIONS),
        ("queues", sum(map(_count_queues, partitions)), MAX_QUEUES),
        ("placement rules", len(rules), MAX_RULES),
        ("regular expressions", sum(map(count_patterns, rules)), MAX_FILTER_PATTERNS),
    )
    for what, count, most in counts:
        if count > most:
            return f"there are {count:,} {what}; the most is {most:,}"
    return None


def _count_queues(owner: Section) -> int:
    return sum(1 + _count_queues(queue) for queue in owner.sections("queues"))


def _read_partition(section: Section, findings: Findings) -> Partition:
    tree = QueueTreeChecker(section, findings)
    resolver = section.section("usergroupresolver")
    if kind := resolver.get("type"):
        message = f"type {quote(kind)} has no effect: groups come from the pod's user.info"
        findings.warn(resolver.at("type"), "usergroupresolver", message)
    preemption, sorting = section.section("preemption"), section.section("nodesortpolicy")
    return Partition(
        queues=tree.specs,
        rules=read_rules(section, tree, findings),
        binpacking=_read_binpacking(sorting, findings),
        weights=_read_weights(sorting.section("resourceweights"), findings),
        preemption_enabled=preemption.get("enabled", True),
        quota_preemption_enabled=preemption.get("quotapreemptionenabled", False),
    )


def _read_binpacking(sorting: Section, findings: Findings) -> bool | None:
    kind, kinds = sorting.get("type", ""), ("fair", "binpacking")
    if kind and kind not in kinds:
        message = (
            f"type {quote(kind)} is not one of fair, binpacking{findings.suggest(kind, kinds)}"
        )
        findings.error(sorting.at("type"), "nodesortpolicy", message)
    return kind == "binpacking" if kind else None


def _read_weights(written: Section, findings: Findings) -> dict[str, float]:
    for name, weight in written.items():
        warn_if_unknown(name, written.at(name), "nodesortpolicy", "resourceweights", findings)
        if "@" in name:
            message = f"resourceweights.{clip(name)} has no effect: a node has only one model"
            findings.warn(written.at(name), "nodesortpolicy", message)
        if weight < 0:
            message = f"resourceweights.{clip(name)}: {weight:g} is negative; the least is 0"
            findings.error(written.at(name), "nodesortpolicy", message)
    weights = {resource_name(name): weight for name, weight in written.items()}
    return weights | ({"cpu": written["vcore"]} if "vcore" in written else {})


def _default_partition() -> Partition:
    partition = read_queues(DEFAULT_TEXT).partition
    assert partition is not None
    return partition


DEFAULT_PARTITION = _default_partition()
