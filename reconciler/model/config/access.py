"""Who may use a queue, and how much of it: ACLs, and user and group limits."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reconciler.model.config.amounts import Amounts, as_resources, check_within, read_amounts
from reconciler.model.config.findings import Findings, quote
from reconciler.model.config.schema import Section
from reconciler.model.config.tree import WILDCARD, Acl, Limit

NAMES = {
    "user": re.compile(r"[_a-zA-Z][a-zA-Z0-9:#/_.@-]*[$]?"),
    "group": re.compile(r"[_a-zA-Z][a-zA-Z0-9:_.-]*"),
}
NAME_RULES = {
    "user": "a letter or _, then letters, digits or : # / _ . @ -",
    "group": "a letter or _, then letters, digits or : _ . -",
}
_DROPPED_BY_YUNIKORN = {"user": re.compile(r"[:#/]"), "group": re.compile(r"[:.]")}
_NO_ACL = Acl()


def read_acl(queue: Section, key: str, path: str, findings: Findings) -> Acl:
    if not (text := queue.get(key, "")):
        return _NO_ACL
    line = queue.at(key)
    if len(text.split()) > 2 or text.count(" ") > 1:
        form = 'users, one space, then groups, as in "ana,raj ops,dev"'
        findings.error(line, path, f"{key}: {quote(text)} has too many spaces; write {form}")
        return _NO_ACL
    users, _, groups = (part.strip() for part in text.partition(" "))
    if WILDCARD in (users, groups):
        return Acl(everyone=True)
    if users.endswith(",") and groups:
        message = f"{key}: {quote(groups)} follows a space, so it names groups and not users"
        findings.warn(line, path, message)

    def names(kind: str, listed: str) -> frozenset[str]:
        kept = set()
        for name in filter(None, listed.split(",")):
            if not NAMES[kind].fullmatch(name):
                rule = "* must stand alone" if name == WILDCARD else NAME_RULES[kind]
                findings.warn(line, path, f"{key}: {kind} {quote(name)} is ignored ({rule})")
                continue
            if _DROPPED_BY_YUNIKORN[kind].search(name):
                message = f"{key}: {kind} {quote(name)} is let in; YuniKorn ignored such a name"
                findings.warn(line, path, message)
            kept.add(name)
        return frozenset(kept)

    return Acl(users=names("user", users), groups=names("group", groups))


@dataclass(frozen=True, slots=True)
class WrittenLimit:
    limit: Limit
    amounts: Amounts
    section: Section
    path: str


# One queue's limits, by "user" or "group" and then by name, in config order.
QueueLimits = Mapping[str, Mapping[str, WrittenLimit]]


def read_limits(queue: Section, maximum: Amounts, path: str, findings: Findings) -> QueueLimits:
    limits: dict[str, dict[str, WrittenLimit]] = {"user": {}, "group": {}}
    for index, section in enumerate(queue.sections("limits")):
        field = f"limits[{index}]"
        written = _read_limit(section, field, path, findings)
        check_within(written.amounts, f"{field}.maxresources", maximum, "the max", path, findings)
        count, most = written.limit.max_applications, queue.get("maxapplications", 0)
        if most and count > most:
            message = f"{field}.maxapplications {count} is above the queue's own ({most})"
            findings.error(section.at("maxapplications"), path, message)
        for kind, named in limits.items():
            for name in section.get(f"{kind}s", ()):
                if fault := _name_fault(kind, name, named):
                    message = f"{field}: {kind} {quote(name)} {fault}"
                    findings.error(section.at(f"{kind}s"), path, message)
                named.setdefault(name, written)
    return limits


def _read_limit(section: Section, field: str, path: str, findings: Findings) -> WrittenLimit:
    resources, count = section.section("maxresources"), section.get("maxapplications", 0)
    amounts = read_amounts(resources, path, f"{field}.maxresources", findings)
    if not (section.get("users") or section.get("groups") or section.rejected):
        findings.error(section.line, path, f"{field} names nobody; give users or groups")
    if not (resources or count or section.rejected):
        message = f"{field} limits nothing; give maxresources, or maxapplications above 0"
        findings.error(section.line, path, message)
    if resources and len(amounts) == len(resources) and not any(a.value for a in amounts.values()):
        findings.error(resources.line, path, f"{field}.maxresources needs a value above 0")
    return WrittenLimit(Limit(as_resources(amounts), count), amounts, section, path)


def _name_fault(kind: str, name: str, earlier: Mapping[str, WrittenLimit]) -> str | None:
    if name != WILDCARD and not NAMES[kind].fullmatch(name):
        return f"is not * or a name ({NAME_RULES[kind]})"
    if name in earlier:
        return "already has a limit in this queue"
    if WILDCARD in earlier:
        return "comes after *, which must be last"
    if kind == "group" and name == WILDCARD and not earlier:
        return "needs a named group before it; to limit the whole queue, use resources.max"
    return None


def check_limits_above(
    limits: QueueLimits, ancestors: Sequence[QueueLimits], findings: Findings
) -> None:
    """Check each limit against the same name's above it, or else the nearest `*`.

    The ancestors come nearest first.
    """
    for kind, named in limits.items():
        levels = [ancestor[kind] for ancestor in ancestors if ancestor[kind]]
        for name, own in named.items():
            above = [level[name] for level in levels if name in level]
            above = above or [level[WILDCARD] for level in levels if WILDCARD in level][:1]
            if not above:
                continue
            who = f"{kind} {quote(name)}"
            for bound in above:
                subject = f"{who}: maxresources"
                check_within(own.amounts, subject, bound.amounts, "the limit", own.path, findings)
            count, most = own.limit.max_applications, above[0].limit.max_applications
            if most and not 0 < count <= most and not own.section.rejected:
                findings.error(
                    own.section.at("maxapplications"),
                    own.path,
                    f"{who}: maxapplications is {count or 'unlimited'}, but the limit of "
                    f"{above[0].path} allows only 1 to {most}",
                )
