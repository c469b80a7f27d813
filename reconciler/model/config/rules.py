"""Placement rules as a file writes them, checked against the queue tree."""

import re
from collections.abc import Iterator

from reconciler.model.config.access import NAME_RULES, NAMES
from reconciler.model.config.findings import Findings, quote
from reconciler.model.config.patterns import PatternError, Patterns
from reconciler.model.config.queues import QueueTreeChecker
from reconciler.model.config.schema import Section
from reconciler.model.config.tree import (
    MAX_QUEUE_DEPTH,
    QUEUE_NAME,
    QUEUE_NAME_RULE,
    ROOT,
    Filter,
    PlacementRule,
    is_absolute,
    lineage,
)

_KINDS = ("provided", "user", "tag", "fixed")
_TAGS = ("namespace", "namespace.parentqueue")
_PATTERN_SYNTAX = re.compile(r"[\^$*+?()\[{}|]")


def all_rules(partition: Section) -> Iterator[Section]:
    for rule in partition.sections("placementrules"):
        while rule:
            yield rule
            rule = rule.section("parent")


def count_patterns(rule: Section) -> int:
    return sum(_is_pattern(rule.section("filter").get(key, [])) for key in ("users", "groups"))


def _is_pattern(names: list[str]) -> bool:
    return len(names) == 1 and _PATTERN_SYNTAX.search(names[0]) is not None


def read_rules(
    partition: Section, tree: QueueTreeChecker, findings: Findings
) -> tuple[PlacementRule, ...]:
    rules = []
    for index, section in enumerate(partition.sections("placementrules")):
        path = f"placementrules[{index}]"
        rules.append(rule := _read_rule(section, path, findings))
        _check_fixed_path(rule, section.at("value"), path, tree, findings)
    return tuple(rules) or (PlacementRule("provided"),)


def _read_rule(section: Section, path: str, findings: Findings) -> PlacementRule:
    written = section.get("name", "")
    name, value, line = written.lower(), section.get("value", "").lower(), section.at("value")
    if name == "test":
        findings.warn(section.at("name"), path, "the rule 'test' is internal to YuniKorn: skipped")
    elif name not in _KINDS and "name" not in section.rejected:
        message = f"name {quote(written)} is not one of {', '.join(_KINDS)}"
        findings.error(section.at("name"), path, message + findings.suggest(name, _KINDS))
    elif name in ("tag", "fixed") and not value:
        if "value" not in section.rejected:
            example = "namespace" if name == "tag" else "root.batch"
            findings.error(line, path, f"a {name} rule needs a value, such as {example}")
    elif name == "tag" and value not in _TAGS:
        message = f"tag {quote(value)} is never set; the tags are {' and '.join(_TAGS)}"
        findings.warn(line, path, message + findings.suggest(value, _TAGS))
    elif name == "fixed":
        if fault := _path_fault(value):
            findings.error(line, path, f"value {quote(value)} {fault}")
        if is_absolute(value) and "parent" in section:
            message = f"value {quote(value)} starts at root, so the rule cannot have a parent"
            findings.error(line, path, message)
    parent = section.get("parent")
    return PlacementRule(
        name=name,
        create=section.get("create", False),
        value=value,
        parent=None if parent is None else _read_rule(parent, f"{path}.parent", findings),
        filter=_read_filter(section.section("filter"), path, findings),
    )


def _path_fault(value: str) -> str | None:
    if value.count(".") >= MAX_QUEUE_DEPTH:
        return f"is over {MAX_QUEUE_DEPTH} levels deep"
    if not all(map(QUEUE_NAME.fullmatch, value.split("."))):
        return f"must be queue names joined by dots, each {QUEUE_NAME_RULE}"
    return None


def _read_filter(section: Section, path: str, findings: Findings) -> Filter:
    kind, line = section.get("type", ""), section.at("type")
    if kind.lower() not in ("", "allow", "deny"):
        findings.error(line, path, f"filter.type {quote(kind)} is not one of allow, deny")
    elif kind.lower() == "deny" and kind != "deny":
        findings.warn(line, path, f"filter.type {quote(kind)} denies; YuniKorn read it as allow")
    users, user_pattern = _read_names(section, "user", path, findings)
    groups, group_pattern = _read_names(section, "group", path, findings)
    return Filter(kind.lower() == "deny", users, groups, user_pattern, group_pattern)


def _read_names(
    section: Section, kind: str, path: str, findings: Findings
) -> tuple[frozenset[str], Patterns]:
    names, line = section.get(f"{kind}s", []), section.at(f"{kind}s")
    if _is_pattern(names):
        try:
            return frozenset(), Patterns.compile(names[0])
        except PatternError as error:
            message = f"filter.{kind}s: {quote(names[0])} is not a usable regular expression"
            findings.error(line, path, f"{message}: {error}")
            return frozenset(), Patterns()
    for name in names:
        if not NAMES[kind].fullmatch(name):
            message = f"filter.{kind}s: {quote(name)} is not a name ({NAME_RULES[kind]})"
            if len(names) == 1:
                findings.error(line, path, f"{message} or a regular expression")
            else:
                findings.warn(
                    line, path, f"{message}; in a longer list it is matched as plain text"
                )
    return frozenset(names), Patterns()


def _check_fixed_path(
    rule: PlacementRule, line: int, path: str, tree: QueueTreeChecker, findings: Findings
) -> None:
    """Check the queue that a chain's leading fixed rules spell, outermost parent first."""
    chain = [rule]
    while chain[-1].parent:
        chain.append(chain[-1].parent)
    values: list[str] = []
    while chain and chain[-1].name == "fixed":
        values.append(chain.pop().value)
    if not values or any(map(_path_fault, values)) or any(map(is_absolute, values[1:])):
        return
    target = ".".join(values if is_absolute(values[0]) else [ROOT, *values])
    nearest = next(each for each in lineage(target) if each in tree.specs)
    says_parent = nearest == ROOT or tree.sections[nearest].get("parent", False)
    # YuniKorn cannot find a queue written with capitals, and passes the rule if it may create one.
    overlooked = rule.create and any(
        (name := tree.sections[each].get("name", "")) != name.lower() for each in lineage(nearest)
    )
    report = findings.warn if overlooked else findings.error

    if nearest != target:
        if tree.specs[nearest].leaf:
            report(
                line, path, f"{quote(target)} is below the leaf {nearest}; give it `parent: true`"
            )
        elif not rule.create:
            report(line, path, f"queue {quote(target)} does not exist; add it, or `create: true`")
    elif chain:
        if not says_parent:
            report(line, path, f"queue {target} is this rule's parent, so it needs `parent: true`")
    elif not tree.specs[target].leaf:
        report = report if says_parent else findings.warn
        report(line, path, f"queue {target} is a parent, and only leaves take applications")
